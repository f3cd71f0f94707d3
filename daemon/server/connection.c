/*
 * Connections, and whose request is served next. Each user has one epoll for all their connections, and that
 * epoll is one source in the daemon's event loop. A "turn" serves one request of one user, so however many
 * connections a user floods, another waits for one request at most. Sending never waits.
 */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"
#include "daemon/recorder/recorder.h"
#include "daemon/server/internal.h"

/* Fds in flight count against the daemon's own limit, whoever leaves them unread. */
#define UNREAD_FDS_MAX 16384
#define EMPTY_QUEUE_BYTES 64 /* less than any packet takes */
/* The most connections of all the users who have no right at all, since one person may control many uids. */
#define WITHOUT_RIGHTS_MAX 2048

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

int send_error(int fd, uint32_t serial, const struct pmud_error *error)
{
        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Error sent = PMUD__WIRE__ERROR__INIT;

        sent.code = error->code;
        sent.reason = (char *)error->reason;
        sent.message = (char *)error->message;
        reply.serial = serial;
        reply.error = &sent;
        PUT(&reply, version, PROTOCOL_VERSION);
        return pmud_frame_send(fd, &reply.base, NULL, 0);
}

void connection_hang_up(struct connection *connection)
{
        connection->hung_up = true;
        shutdown(connection->fd, SHUT_RDWR);
}

static void release_holdings(struct connection *connection)
{
        watch_free(take_pointer(&connection->watch));
        recorder_close_stacks(&connection->server->broker, take_pointer(&connection->viewer));
        listing_end(&connection->listing);
        helper_free(take_pointer(&connection->helper));
        pmud_frame_clear(&connection->postponed);
        if (connection->pending)
                holding_end(take_pointer(&connection->pending));
        while (!LIST_EMPTY(&connection->bound))
                holding_end(LIST_FIRST(&connection->bound));
}

/* Frees the connection, but leaves its socket open. */
static void connection_free(struct connection *connection)
{
        struct user *user = connection->user;

        release_holdings(connection);
        if (user) {
                LIST_REMOVE(connection, link);
                user->unread_fds -= connection->unread_fds;
                connection->server->n_connections--;
                if (LIST_EMPTY(&user->connections))
                        user_free(user);
        }
        connection->server->n_without_rights -= connection->without_rights;
        charge_refund(&connection->charge);
        free(connection->who.groups);
        free(connection);
}

static void connection_close(struct connection *connection)
{
        int fd = connection->fd;

        /* Closing alone would leave the socket in the epoll, if the client made the pair and holds this end
         * too. */
        epoll_ctl(connection->user->epoll, EPOLL_CTL_DEL, fd, NULL);
        connection_free(connection);
        close(fd);
}

/* A connection stays charged while fds wait unread in its queue, or hanging up would be a way round their
 * limit. */
static void connection_end(struct connection *connection)
{
        if (connection_has_unread_fds(connection)) {
                release_holdings(connection);
                if (connection->draining)
                        return;
                connection->draining = true;
                connection_hang_up(connection);
                if (connection_wait_for_reader(connection, true) == 0)
                        return;
        }
        connection_close(connection);
}

void connections_close(struct server *server)
{
        for (struct user *user = LIST_FIRST(&server->users), *next_user; user; user = next_user) {
                next_user = LIST_NEXT(user, link);
                for (struct connection *connection = LIST_FIRST(&user->connections), *next; connection;
                     connection = next) {
                        next = LIST_NEXT(connection, link);
                        connection_close(connection);
                }
        }
}

static int receive(int fd, struct frame *request)
{
        int r = -ECONNRESET;

        /* If a client closed with a reply unread, the kernel reports that once, before its last requests. */
        for (int tries = 0; tries < 2 && r == -ECONNRESET; tries++)
                r = pmud_frame_receive(fd, &pmud__wire__request__descriptor, FRAME_REQUEST_MAX, request);
        return r;
}

static void handle_bad_packet(struct connection *connection, int r)
{
        struct pmud_error error;

        if (r == -EAGAIN || r == -EINTR || r == -ENOMEM)
                return;

        if (r == -EMSGSIZE)
                pmud_fail(&error, -E2BIG, "too-long", "a request has more than %d bytes; ask through libpmud",
                          FRAME_REQUEST_MAX);
        else if (r == -EBADMSG)
                pmud_fail(&error, -EINVAL, "protocol",
                          "that is no request of pmud's protocol; ask through libpmud");
        if (r == -EMSGSIZE || r == -EBADMSG)
                send_error(connection->fd, 0, &error);
        connection->hung_up = true;
}

static void wait_for_events(struct connection *connection, uint32_t events)
{
        epoll_ctl(connection->user->epoll, EPOLL_CTL_MOD, connection->fd,
                  &(struct epoll_event){ events, { .ptr = connection } });
}

/* The postponed open needs a turn though no new request has come, so wait for EPOLLOUT too. */
static void on_helper_done(void *connection)
{
        wait_for_events(connection, EPOLLIN | EPOLLOUT);
}

/* If the helper thread cannot start, the open is served without it. */
static void postpone(struct connection *connection, struct frame *request)
{
        connection->postponed = *request;
        *request = (struct frame){ 0 };
        /* epoll always reports a hang-up, and this limits that to once. */
        wait_for_events(connection, EPOLLONESHOT);
        if (helper_start(connection->helper, connection->server->broker.loop, on_helper_done, connection) < 0)
                on_helper_done(connection);
}

static void serve(struct connection *connection)
{
        bool resumed = connection->helper;
        struct frame request = connection->postponed;
        uint64_t since = clock_ns(CLOCK_MONOTONIC);

        connection->postponed = (struct frame){ 0 };

        int r = resumed ? 0 : receive(connection->fd, &request);
        bool free_of_charge = r == -ECONNRESET || (r == 0 && request_serve(connection, &request));

        if (r < 0)
                handle_bad_packet(connection, r);
        user_close_unused_fds(connection->user, &request);
        if (resumed) {
                helper_free(take_pointer(&connection->helper));
                wait_for_events(connection, EPOLLIN);
        } else if (connection->helper)
                postpone(connection, &request);
        pmud_frame_clear(&request);
        if (!free_of_charge && !(connection_caller(connection).rights & RIGHT(ADMINISTER)))
                user_charge_time(connection->user, since);
}

static int on_turn(sd_event_source *source, int epoll, uint32_t events, void *user)
{
        struct epoll_event ready;

        /* A turn is one request. epoll goes round the user's connections in order. */
        if (epoll_wait(epoll, &ready, 1, 0) != 1)
                return 0;

        struct connection *connection = ready.data.ptr;
        if (helper_is_running(connection->helper))
                return 0;

        interrupt_begin();
        /* A watcher's request waits behind its news, so an answer means that all earlier news has come. */
        if (!connection->hung_up && (!connection->watch || watch_flush(connection->watch)))
                serve(connection);
        /* Keep the user's entry while it is paused, or reconnecting would lift the pause. */
        if (connection->hung_up && connection->user->pause)
                connection_hang_up(connection);
        else if (connection->hung_up)
                connection_end(connection);
        interrupt_end();
        return 0;
}

static int identify(struct identity *who, int fd)
{
        socklen_t size = 32 * sizeof(gid_t);

        if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) < 0 ||
            getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who->credentials,
                       &(socklen_t){ sizeof(who->credentials) }) < 0)
                return -errno;

        /* Too small a buffer sets the size that is needed. */
        for (;;) {
                free(who->groups);
                if (!(who->groups = malloc(size)))
                        return -ENOMEM;
                if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, who->groups, &size) == 0)
                        break;
                if (errno != ERANGE)
                        return -errno;
        }
        who->n_groups = size / sizeof(gid_t);
        return 0;
}

/* Whether the first request has come already, and shares the scopes of a process. */
static bool starts_with_scopes(int fd)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        char packet[1024];
        ssize_t size = recv(fd, packet, sizeof(packet), MSG_PEEK | MSG_DONTWAIT);

        if (size <= 0 || pmud_frame_decode(&pmud__wire__request__descriptor, packet, size, &frame) < 0)
                return false;

        const Pmud__Wire__Request *request = (const Pmud__Wire__Request *)frame.message;
        return request->body_case == PMUD__WIRE__REQUEST__BODY_SHARE && !request->share->lease;
}

static int admit(struct connection *connection, const struct caller *caller, struct pmud_error *error)
{
        struct server *server = connection->server;
        /* Root can always get in, to see what is wrong. */
        int r = charge_add(&connection->charge, &server->broker.accounts,
                           caller->uid == 0 ? NULL : &server->broker.policy, caller->uid,
                           RESOURCE_CONNECTIONS, 1, error);

        connection->without_rights = !caller->rights;
        server->n_without_rights += connection->without_rights;
        if (r == 0 && connection->without_rights && server->n_without_rights > WITHOUT_RIGHTS_MAX)
                r = policy_require(caller->rights, RIGHT_LEASE, NULL, error);
        return r;
}

/*
 * A process that shares its scopes does not wait, so it could not try again. Its request is served as soon as
 * the connection is accepted, whatever the quota on connections and the user's time. That is still only one
 * request in each turn of the event loop.
 */
static void serve_at_once(struct connection *connection, bool is_admitted)
{
        struct user *user = connection->user;

        serve(connection);
        if (!is_admitted || recv(connection->fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) == 0)
                connection_hang_up(connection);
        /* As in on_turn(), a paused user keeps a connection. This one is the first of the list. */
        if (connection->hung_up && (!user->pause || LIST_NEXT(connection, link)))
                connection_close(connection);
}

static int set_up(struct connection *connection, bool *shares, bool *is_admitted, struct pmud_error *error)
{
        struct epoll_event readable = { EPOLLIN, { .ptr = connection } };
        struct server *server = connection->server;
        int r = identify(&connection->who, connection->fd);

        if (r < 0)
                return pmud_fail_system(error, r, "learn who connects");

        struct caller caller = connection_caller(connection);
        r = user_get(&connection->user, server, caller.uid, on_turn);
        if (r < 0)
                return pmud_fail_system(error, r, "take another connection");
        LIST_INSERT_HEAD(&connection->user->connections, connection, link);
        server->n_connections++;

        *is_admitted = (r = admit(connection, &caller, error)) == 0;
        *shares = !connection->user->closes_fds && starts_with_scopes(connection->fd);
        if (r < 0 && !*shares) {
                refusals_add(&server->broker.refusals, &caller, "connection", NULL, NULL, error);
                /* If it has sent nothing yet, it may be about to share its scopes. */
                if (recv(connection->fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) < 0 ||
                    starts_with_scopes(connection->fd))
                        regions_refuse(&server->broker, &caller, NULL, error);
                return r;
        }
        if (epoll_ctl(connection->user->epoll, EPOLL_CTL_ADD, connection->fd, &readable) < 0)
                return pmud_fail_system(error, -errno, "take another connection");
        return 0;
}

int connection_new(struct server *server, int fd, struct pmud_error *error)
{
        struct connection *connection = calloc(1, sizeof(*connection));
        bool shares = false, is_admitted = false;

        if (!connection)
                return pmud_fail_memory(error);
        connection->server = server;
        connection->fd = fd;

        int r = set_up(connection, &shares, &is_admitted, error);
        if (r < 0)
                connection_free(connection);
        else if (shares)
                serve_at_once(connection, is_admitted);
        return r;
}
