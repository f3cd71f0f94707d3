#include <pmud/layout.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#include "daemon/host/mover.h"
#include "daemon/host/perf.h"

/* There may be a mover for each connection, and a 32-bit daemon has no room for that many default stacks. */
#define STACK_SIZE ((size_t)256 * 1024)

struct mover {
        pid_t tid;
        unsigned kinds; /* a bit for each */
        struct perf_event_attr counters[PMUD_MAX_KINDS];
        int leaders[PMUD_MAX_KINDS]; /* the thread's alone while it runs */

        pthread_t thread;
        int done;                /* an eventfd, which the thread signals last */
        sd_event_source *source; /* NULL unless the thread runs */
        void (*on_done)(void *context);
        void *context;
};

bool mover_is_needed(void)
{
        return perf_kernel_is_before(6, 2);
}

struct mover *mover_new(pid_t tid)
{
        struct mover *mover = malloc(sizeof(*mover));

        if (mover) {
                *mover = (struct mover){ .tid = tid, .done = -1 };
                memset(mover->leaders, -1, sizeof(mover->leaders));
        }
        return mover;
}

void mover_add(struct mover *mover, unsigned kind, const struct perf_event_attr *counter)
{
        mover->kinds |= 1U << kind;
        mover->counters[kind] = *counter;
}

/* Failures go unreported: whoever opens the real counters meets them again, and can explain them. */
static void *move_leaders(void *context)
{
        struct mover *mover = context;

        for (unsigned kind = 0; kind < PMUD_MAX_KINDS; kind++) {
                int leader = mover->kinds & 1U << kind ? perf_open_leader(mover->tid) : -1;

                if (leader < 0)
                        continue;
                mover->leaders[kind] = leader;

                int counter = perf_open(&mover->counters[kind], mover->tid, -1, leader);
                closep(&counter);
        }
        eventfd_write(mover->done, 1);
        return NULL;
}

static void join(struct mover *mover)
{
        if (mover->source)
                pthread_join(mover->thread, NULL);
        mover->source = sd_event_source_disable_unref(mover->source);
}

static int on_signalled(sd_event_source *source, int fd, uint32_t events, void *context)
{
        struct mover *mover = context;

        join(mover);
        mover->on_done(mover->context);
        return 0;
}

/* The thread blocks all signals, since they are meant for the loop. */
static int start_thread(struct mover *mover)
{
        pthread_attr_t attributes;
        sigset_t all, before;
        int r = pthread_attr_init(&attributes);

        if (r != 0)
                return -r;
        pthread_attr_setstacksize(&attributes, STACK_SIZE);
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        r = pthread_create(&mover->thread, &attributes, move_leaders, mover);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&attributes);
        return -r;
}

int mover_start(struct mover *mover, sd_event *loop, void (*on_done)(void *context), void *context)
{
        mover->on_done = on_done;
        mover->context = context;
        if ((mover->done = eventfd(0, EFD_CLOEXEC)) < 0)
                return -errno;

        int r = sd_event_add_io(loop, &mover->source, mover->done, EPOLLIN, on_signalled, mover);
        if (r >= 0 && (r = start_thread(mover)) < 0)
                mover->source = sd_event_source_disable_unref(mover->source);
        return r;
}

bool mover_is_running(const struct mover *mover)
{
        return mover && mover->source;
}

int mover_leader(const struct mover *mover, pid_t tid, unsigned kind)
{
        return mover && mover->tid == tid && kind < PMUD_MAX_KINDS ? mover->leaders[kind] : -1;
}

void mover_free(struct mover *mover)
{
        if (!mover)
                return;
        join(mover);
        for (unsigned kind = 0; kind < PMUD_MAX_KINDS; kind++)
                closep(&mover->leaders[kind]);
        closep(&mover->done);
        free(mover);
}
