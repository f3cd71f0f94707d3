#include <pmud/layout.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#include "daemon/kernel/perf.h"

/* There may be a helper for each connection, and a 32-bit daemon has no room for that many default stacks. */
#define STACK_SIZE ((size_t)256 * 1024)

struct helper {
        pid_t tid;
        unsigned kinds; /* a bit for each */
        struct perf_event_attr counters[PMUD_MAX_KINDS];
        int leaders[PMUD_MAX_KINDS]; /* only the thread may touch these while it runs */

        pthread_t thread;
        int done;                /* an eventfd, which the thread signals last */
        sd_event_source *source; /* NULL unless the thread runs */
        void (*on_done)(void *context);
        void *context;
};

bool helper_is_needed(void)
{
        return perf_kernel_is_before(6, 2);
}

struct helper *helper_new(pid_t tid)
{
        struct helper *helper = malloc(sizeof(*helper));

        if (helper) {
                *helper = (struct helper){ .tid = tid, .done = -1 };
                memset(helper->leaders, -1, sizeof(helper->leaders));
        }
        return helper;
}

void helper_add(struct helper *helper, unsigned kind, const struct perf_event_attr *counter)
{
        helper->kinds |= 1U << kind;
        helper->counters[kind] = *counter;
}

/* Failures are not reported here. Opening the real counters fails in the same way, and explains why. */
static void *prepare_leaders(void *context)
{
        struct helper *helper = context;

        for (unsigned kind = 0; kind < PMUD_MAX_KINDS; kind++) {
                int leader = helper->kinds & 1U << kind ? perf_open_leader(helper->tid) : -1;

                if (leader < 0)
                        continue;
                helper->leaders[kind] = leader;

                int counter = perf_open(&helper->counters[kind], helper->tid, -1, leader);
                closep(&counter);
        }
        eventfd_write(helper->done, 1);
        return NULL;
}

static void join(struct helper *helper)
{
        if (helper->source)
                pthread_join(helper->thread, NULL);
        helper->source = sd_event_source_disable_unref(helper->source);
}

static int on_signalled(sd_event_source *source, int fd, uint32_t events, void *context)
{
        struct helper *helper = context;

        join(helper);
        helper->on_done(helper->context);
        return 0;
}

int thread_start(pthread_t *ret, void *(*run)(void *context), void *context)
{
        pthread_attr_t attributes;
        sigset_t all, before;
        int r = pthread_attr_init(&attributes);

        if (r != 0)
                return -r;
        pthread_attr_setstacksize(&attributes, STACK_SIZE);
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        r = pthread_create(ret, &attributes, run, context);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&attributes);
        return -r;
}

int helper_start(struct helper *helper, sd_event *loop, void (*on_done)(void *context), void *context)
{
        helper->on_done = on_done;
        helper->context = context;
        if ((helper->done = eventfd(0, EFD_CLOEXEC)) < 0)
                return -errno;

        int r = sd_event_add_io(loop, &helper->source, helper->done, EPOLLIN, on_signalled, helper);
        if (r >= 0 && (r = thread_start(&helper->thread, prepare_leaders, helper)) < 0)
                helper->source = sd_event_source_disable_unref(helper->source);
        return r;
}

bool helper_is_running(const struct helper *helper)
{
        return helper && helper->source;
}

int helper_leader(const struct helper *helper, pid_t tid, unsigned kind)
{
        return helper && helper->tid == tid && kind < PMUD_MAX_KINDS ? helper->leaders[kind] : -1;
}

void helper_free(struct helper *helper)
{
        if (!helper)
                return;
        join(helper);
        for (unsigned kind = 0; kind < PMUD_MAX_KINDS; kind++)
                closep(&helper->leaders[kind]);
        closep(&helper->done);
        free(helper);
}
