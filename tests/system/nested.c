/*
 * nested STEP...: makes waits at chosen depths of the stack, for the tests of `--loop`. A wait's name ends in
 * its depth, as in "poll2". All but "second" return at once.
 *
 *   epoll, other   on one epoll, and on another
 *   look           on the first epoll, with a time-out of zero
 *   poll, list     poll of one fd and of two; the first fd differs with the depth
 *   same           poll of the same two fds at any depth
 *   select         of two fds
 *   second         poll of one fd, for over a second
 *
 *   mark           takes 1,000 page faults, by which a test tells which steps were in one turn
 *   coroutine      polls on another stack, which lies above a thread's own
 *   renew          closes the first epoll, and makes a new one
 *   accept, watch  accepts a connection of its own; adds that to the first epoll
 *   fork, thread   the other steps are a child's, or a thread's
 *   name=NAME      names the thread
 *   pause          sleeps for good
 */
#include <alloca.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define DEPTHS 10
#define BYTES_PER_DEPTH 1024
#define PAGES 1000
#define COROUTINE_STACK_SIZE (256 * 1024)

static int ready[DEPTHS + 1], epoll, other, client;
static char *main_stack;

static bool is(const char *step, const char *name)
{
        return strncmp(step, name, strlen(name)) == 0;
}

static int new_epoll(void)
{
        int fd = epoll_create1(0);

        epoll_ctl(fd, EPOLL_CTL_ADD, ready[0], &(struct epoll_event){ EPOLLIN });
        return fd;
}

static __attribute__((noinline)) bool wait_here(const char *step, int depth)
{
        int first = is(step, "same") ? 0 : depth;
        struct pollfd fds[] = { { ready[first], is(step, "second") ? 0 : POLLIN },
                                { ready[DEPTHS], POLLIN } };
        struct epoll_event event;
        fd_set set;

        FD_ZERO(&set);
        FD_SET(ready[first], &set);
        FD_SET(ready[DEPTHS], &set);
        if (is(step, "epoll") || is(step, "look") || is(step, "other"))
                return epoll_wait(is(step, "other") ? other : epoll, &event, 1, is(step, "look") ? 0 : -1) ==
                       1;
        if (is(step, "select"))
                return select(ready[DEPTHS] + 1, &set, NULL, NULL, NULL) == 2;
        return poll(fds, is(step, "list") || is(step, "same") ? 2 : 1, 1100) >= 0;
}

static __attribute__((noinline)) void wait_at_depth(const char *step)
{
        int depth = step[strlen(step) - 1] - '0';

        if (depth < 0 || depth >= DEPTHS)
                exit(EXIT_FAILURE);

        volatile char *room = alloca(1 + (size_t)depth * BYTES_PER_DEPTH);
        room[0] = (char)wait_here(step, depth);
        if (!room[0])
                exit(EXIT_FAILURE);
}

static void mark(void)
{
        size_t page = (size_t)getpagesize();
        char *pages = mmap(NULL, PAGES * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        madvise(pages, PAGES * page, MADV_NOHUGEPAGE);
        for (size_t i = 0; i < PAGES; i++)
                ((volatile char *)pages)[i * page] = 1;
        munmap(pages, PAGES * page);
}

static void poll_once(void)
{
        wait_at_depth("poll0");
}

static void poll_in_coroutine(void)
{
        ucontext_t back, coroutine;

        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){ .ss_sp = main_stack, .ss_size = COROUTINE_STACK_SIZE };
        coroutine.uc_link = &back;
        makecontext(&coroutine, poll_once, 0);
        swapcontext(&back, &coroutine);
}

static void accept_own_connection(void)
{
        int listener = socket(AF_UNIX, SOCK_STREAM, 0);
        struct sockaddr_un name = { AF_UNIX };
        socklen_t size = sizeof(name);

        /* Without a path, the kernel chooses a name. */
        if (bind(listener, &name, sizeof(name.sun_family)) < 0 || listen(listener, 1) < 0 ||
            getsockname(listener, &name, &size) < 0 ||
            connect(socket(AF_UNIX, SOCK_STREAM, 0), &name, size) < 0)
                exit(EXIT_FAILURE);
        client = accept(listener, NULL, NULL);
}

static void go_on_in_child(void)
{
        int status = 0;

        if (fork() != 0)
                exit(wait(&status) < 0 || status != 0);
}

static void *run(void *steps)
{
        pthread_t thread;

        for (char **step = steps; *step; step++) {
                if (is(*step, "mark")) {
                        mark();
                } else if (is(*step, "coroutine")) {
                        poll_in_coroutine();
                } else if (is(*step, "renew")) {
                        close(epoll);
                        epoll = new_epoll();
                } else if (is(*step, "accept")) {
                        accept_own_connection();
                } else if (is(*step, "watch")) {
                        epoll_ctl(epoll, EPOLL_CTL_ADD, client, &(struct epoll_event){ EPOLLIN });
                } else if (is(*step, "fork")) {
                        go_on_in_child();
                } else if (is(*step, "thread")) {
                        exit(pthread_create(&thread, NULL, run, step + 1) || pthread_join(thread, NULL));
                } else if (is(*step, "name=")) {
                        prctl(PR_SET_NAME, strchr(*step, '=') + 1);
                } else if (is(*step, "pause")) {
                        pause();
                } else {
                        wait_at_depth(*step);
                }
        }
        return NULL;
}

int main(int argc, char **argv)
{
        main_stack = alloca(COROUTINE_STACK_SIZE);
        for (int i = 0; i <= DEPTHS; i++)
                ready[i] = eventfd(1, 0);
        epoll = new_epoll();
        other = new_epoll();
        run(argv + 1);
        return 0;
}
