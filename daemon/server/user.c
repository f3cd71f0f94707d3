/* Keeps one user from taking the daemon's time, by requests that are not bounded by a quota or by fds that
 * block. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>

#include "daemon/server/internal.h"

#define TIME_SHARE 4
#define BURST_NS (400 * NS_PER_MS)
#define PAUSE_MAX_NS (200 * NS_PER_MS)

struct unused_fds {
        size_t count;
        int fds[FRAME_MAX_FDS + 1];
};

int user_get(struct user **ret, struct server *server, uid_t uid, sd_event_io_handler_t on_turn)
{
        struct user *user;

        LIST_FOREACH(user, &server->users, link)
                if (user->uid == uid) {
                        *ret = user;
                        return 0;
                }

        if (!(user = malloc(sizeof(*user))))
                return -ENOMEM;
        *user = (struct user){ .server = server, .uid = uid, .epoll = epoll_create1(EPOLL_CLOEXEC) };
        LIST_INSERT_HEAD(&server->users, user, link);

        int r = user->epoll < 0 ? -errno
                                : sd_event_add_io(server->broker.loop, &user->turn, user->epoll, EPOLLIN,
                                                  on_turn, user);
        if (r < 0)
                user_free(user);
        else
                *ret = user;
        return r;
}

void user_free(struct user *user)
{
        LIST_REMOVE(user, link);
        sd_event_source_disable_unref(user->turn);
        sd_event_source_disable_unref(user->pause);
        closep(&user->epoll);
        free(user);
}

/* If the user cannot be switched on again, the pause stays, and fires once more. */
static int resume(struct user *user)
{
        if (sd_event_source_set_enabled(user->turn, SD_EVENT_ON) >= 0) {
                user->pause = sd_event_source_disable_unref(user->pause);
                user->closes_fds = false;
        }
        return 0;
}

static int on_pause_over(sd_event_source *pause, uint64_t now, void *user)
{
        return resume(user);
}

static int on_closed(sd_event_source *pause, int fd, uint32_t events, void *user)
{
        return resume(user);
}

void user_charge_time(struct user *user, uint64_t since_ns)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC),
                 *until = &user->server->charged_until_ns[user->uid % USER_SLOTS];

        /* Each request moves that time on by a multiple of what it took. Once it is too far ahead, the user
         * waits. */
        *until = (*until > since_ns ? *until : since_ns) + TIME_SHARE * (now - since_ns);
        if (*until > now + BURST_NS + PAUSE_MAX_NS)
                *until = now + BURST_NS + PAUSE_MAX_NS;
        if (*until > now + BURST_NS + NS_PER_MS && !user->pause &&
            sd_event_add_time(user->server->broker.loop, &user->pause, CLOCK_MONOTONIC,
                              (*until - BURST_NS) / 1000, 1, on_pause_over, user) >= 0) {
                sd_event_source_set_enabled(user->pause, SD_EVENT_ON);
                sd_event_source_set_enabled(user->turn, SD_EVENT_OFF);
        }
}

static void *close_all(void *context)
{
        struct unused_fds *unused = context;

        for (size_t i = 0; i < unused->count; i++)
                close(unused->fds[i]);
        free(unused);
        return NULL;
}

/* A file may be on the client's own FUSE mount, where not even a signal ends the wait. */
static bool may_block(int fd)
{
        return fd >= 0 && fcntl(fd, F_GET_SEALS) < 0 &&
               getsockopt(fd, SOL_SOCKET, SO_TYPE, &(int){ 0 }, &(socklen_t){ sizeof(int) }) < 0;
}

/* The closing thread closes a pipe's other end last, and that ends the pause. */
static void pause_until_closed(struct user *user, struct unused_fds *unused)
{
        sd_event_source *pause;
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0)
                return;
        unused->fds[unused->count++] = ends[1];
        if (sd_event_add_io(user->server->broker.loop, &pause, ends[0], EPOLLIN, on_closed, user) < 0) {
                close(ends[0]);
                return;
        }
        sd_event_source_disable_unref(user->pause);
        user->pause = pause;
        user->closes_fds = true;
        sd_event_source_set_io_fd_own(user->pause, true);
        sd_event_source_set_enabled(user->turn, SD_EVENT_OFF);
}

void user_close_unused_fds(struct user *user, struct frame *frame)
{
        struct unused_fds *unused = NULL;
        sigset_t all, before;
        pthread_t closer;

        for (size_t i = 0; i < frame->n_fds; i++)
                if (may_block(frame->fds[i]) && (unused = unused ?: calloc(1, sizeof(*unused))))
                        unused->fds[unused->count++] = take_fd(&frame->fds[i]);
        if (!unused)
                return;

        pause_until_closed(user, unused);
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        if (pthread_create(&closer, NULL, close_all, unused) == 0)
                pthread_detach(closer);
        else
                close_all(unused);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
}
