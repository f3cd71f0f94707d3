#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/server/connection.h"
#include "daemon/server/user.h"

/* Fds in flight count against the daemon's own limit, whoever leaves them unread. */
#define UNREAD_FDS_MAX 16384
#define EMPTY_QUEUE_BYTES 64 /* less than any packet takes */

struct caller connection_caller(const struct connection *connection)
{
        const struct identity *who = &connection->who;

        return (struct caller){ who->credentials.uid, who->credentials.pid,
                                policy_rights(&connection->server->broker.policy, who) };
}

size_t connection_unread_bytes(const struct connection *connection)
{
        int queued = 0;

        return ioctl(connection->fd, SIOCOUTQ, &queued) < 0 ? 0 : (size_t)queued;
}

int connection_wait_for_reader(struct connection *connection, bool reader)
{
        struct epoll_event event = { reader ? EPOLLOUT | EPOLLET : EPOLLIN, { .ptr = connection } };

        return epoll_ctl(connection->user->epoll, EPOLL_CTL_MOD, connection->fd, &event) < 0 ? -errno : 0;
}

bool connection_has_unread_fds(struct connection *connection)
{
        if (connection->unread_fds > 0 && connection_unread_bytes(connection) < EMPTY_QUEUE_BYTES) {
                connection->user->unread_fds -= connection->unread_fds;
                connection->unread_fds = 0;
        }
        return connection->unread_fds > 0;
}

int connection_send(struct connection *connection, const Pmud__Wire__Reply *reply, const int *fds,
                    size_t n_fds)
{
        struct user *user = connection->user;
        struct connection *other;

        if (user->unread_fds + n_fds > UNREAD_FDS_MAX)
                LIST_FOREACH(other, &user->connections, link)
                        connection_has_unread_fds(other);
        if (user->unread_fds + n_fds > UNREAD_FDS_MAX)
                return -EAGAIN;

        int r = pmud_frame_send(connection->fd, &reply->base, fds, n_fds);
        if (r == 0) {
                connection->unread_fds += n_fds;
                user->unread_fds += n_fds;
        }
        return r;
}

void reply_set_error(Pmud__Wire__Reply *reply, Pmud__Wire__Error *words, const struct pmud_error *error)
{
        pmud__wire__error__init(words);
        words->code = error->code;
        words->reason = (char *)error->reason;
        words->message = (char *)error->message;
        reply->error = words;
}

void connection_turn_away(int fd, const struct pmud_error *error)
{
        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Error words;

        PUT(&reply, version, PROTOCOL_VERSION);
        reply_set_error(&reply, &words, error);
        pmud_frame_send(fd, &reply.base, NULL, 0);
}

void connection_hang_up(struct connection *connection)
{
        connection->hung_up = true;
        shutdown(connection->fd, SHUT_RDWR);
}
