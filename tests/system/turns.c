/*
 * turns WAIT: an event loop that knows nothing of pmud. It waits 11 times with that function, so it has 10
 * turns, and takes 20 page faults in each. Half-way through a turn it looks at its fd without waiting.
 */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>

#include <errno.h>
#include <pmud.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TURNS 10
#define PAGES 10

/* What a build with _FORTIFY_SOURCE calls. */
int checked_poll(struct pollfd *fds, nfds_t count, int ms, size_t size) __asm__("__poll_chk");
int checked_ppoll(struct pollfd *fds, nfds_t count, void *time, void *mask,
                  size_t size) __asm__("__ppoll_chk");

static const char *how;
static int ready, epoll;

static bool is(const char *name)
{
        return strcmp(how, name) == 0;
}

static int wait_once(int turn)
{
        struct pollfd fd = { ready, POLLIN };
        struct epoll_event event;
        fd_set set;

        FD_ZERO(&set);
        FD_SET(ready, &set);
        if (is("epoll_wait") || is("thread") || is("lease"))
                return epoll_wait(epoll, &event, 1, turn % 2 ? 0 : -1); /* as a loop with work left does */
        if (is("epoll_pwait"))
                return epoll_pwait(epoll, &event, 1, 1000, NULL);
#if __GLIBC_PREREQ(2, 35)
        if (is("epoll_pwait2"))
                return epoll_pwait2(epoll, &event, 1, &(struct timespec){ 0, 1000 }, NULL);
#endif
        if (is("poll"))
                return poll(&fd, 1, -1);
        if (is("ppoll"))
                return ppoll(&fd, 1, &(struct timespec){ 1, 0 }, NULL);
        if (is("__poll_chk"))
                return checked_poll(&fd, 1, -1, sizeof(fd));
        if (is("__ppoll_chk"))
                return checked_ppoll(&fd, 1, NULL, NULL, sizeof(fd));
        if (is("select"))
                return select(ready + 1, &set, NULL, NULL, &(struct timeval){ 0, 1000 });
        if (is("pselect"))
                return pselect(ready + 1, &set, NULL, NULL, NULL, NULL);
        /* A wait that fails keeps its errno. */
        return epoll_wait(ready, &event, 1, -1) < 0 && errno == EINVAL;
}

static void touch_pages(void)
{
        volatile char *pages =
                mmap(NULL, PAGES * (size_t)getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        for (size_t i = 0; i < PAGES; i++)
                pages[i * getpagesize()] = 1;
}

static void *loop(void *name)
{
        struct pmud_lease *lease;

        if (name)
                prctl(PR_SET_NAME, name);
        for (int turn = 0; turn <= TURNS; turn++) {
                if (wait_once(turn) != 1)
                        exit(EXIT_FAILURE);
                touch_pages();
                poll(&(struct pollfd){ ready, POLLIN }, 1, 0);
                select(0, NULL, NULL, NULL, &(struct timeval){ 0 });
                /* libpmud's own waits for the daemon end no turn. */
                if (is("lease") && pmud_lease_open(&lease, "ticks", NULL, NULL) < 0)
                        exit(EXIT_FAILURE);
                touch_pages();
        }
        return NULL;
}

int main(int argc, char **argv)
{
        pthread_t thread;

        how = argc > 1 ? argv[1] : "poll";
        ready = eventfd(1, 0);
        epoll = epoll_create1(0);
        epoll_ctl(epoll, EPOLL_CTL_ADD, ready, &(struct epoll_event){ EPOLLIN });
        if (is("thread"))
                return pthread_create(&thread, NULL, loop, "worker-12") || pthread_join(thread, NULL);
        loop(NULL);
        return 0;
}
