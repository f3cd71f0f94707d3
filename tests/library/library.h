/* What the tests of the library inside a host program share. */
#pragma once

#include <signal.h>
#include <sys/wait.h>

#include "proto/summary.h"
#include "tests/system/instance.h"

#define DAEMON_CASE(function)                                                                     \
        {                                                                                         \
                .name = #function, .run = (function), .flags = AS_ROOT, .set_up = start_instance, \
                .tear_down = stop_instance                                                        \
        }

/* The case starts its daemon, if it wants one. Until then $PMUD_SOCKET names a socket that is not there. */
#define OWN_DAEMON_CASE(function)                                                               \
        {                                                                                       \
                .name = #function, .run = (function), .flags = AS_ROOT, .set_up = choose_socket \
        }

#define WITH_THE_RECORDER "[counters]\nrecorder = yes\n"
#define WITHOUT_THE_RECORDER "[counters]\nrecorder = no\n"

static inline void never_start(void)
{
        pause();
}

static inline void end_process(pid_t pid, int signal)
{
        check_call(kill(pid, signal));
        check_call(waitpid(pid, NULL, 0));
}

static inline void choose_socket(void)
{
        need_own_counts();
        spawn_instance("", never_start);
        end_process(daemon_pid, SIGKILL);
}

/* Some programs run a second time, with $RINGS set. */
static inline const char *chosen_policy(void)
{
        return getenv("RINGS") ? WITHOUT_THE_RECORDER : WITH_THE_RECORDER;
}

static inline void start_chosen_instance(void)
{
        spawn_instance(chosen_policy(), NULL);
        await_instance();
}

/* The same, for a daemon that other clients may reach first. */
static inline void start_busy_instance(void)
{
        spawn_instance(chosen_policy(), NULL);
        check_soon(status_of(NULL, "\"$PMUCTL\" status") == 0);
}

/* Runs pmuctl through a jq filter, whatever its exit status. */
static inline const char *ask(const char *arguments, const char *filter)
{
        return output_of("{ \"$PMUCTL\" %s --json 2>/dev/null || true; } | jq -cr '%s'", arguments, filter);
}

static inline bool has_recorder(void)
{
        return sizeof(void *) == 8 && strcmp(ask("status", ".scopes_method"), "recorder") == 0;
}

static inline void run_scope(const char *name)
{
        PMUD_SCOPE(name);
}

static inline struct pmud_region *must_open_region(struct pmud_lease *lease, const char *name)
{
        struct pmud_region *region;
        struct pmud_error error;

        if (pmud_region_open(&region, lease, name, &error) < 0)
                fail("%s", error.message);
        return region;
}

static inline void empty_span(struct pmud_region *region)
{
        pmud_region_begin(region);
        pmud_region_end(region);
}

/* Valid until the next call. */
static inline const struct pmud_summary *spans_of(const struct pmud_region *region, unsigned counter)
{
        static struct pmud_summary summary;

        pmud_summary_clear(&summary);
        check_equal(pmud_summary_add(&summary, region, counter), 0);
        return &summary;
}

#define check_spans(region, n_counted, n_dropped)                     \
        do {                                                          \
                check_equal(spans_of(region, 0)->count, n_counted);   \
                check_equal(spans_of(region, 0)->dropped, n_dropped); \
        } while (0)

static inline void handle_signal(int number, void (*handler)(int), int flags)
{
        check_call(sigaction(number, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL));
}

/* A timer that signals the calling thread. */
static inline timer_t new_timer(int number)
{
        struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = number };
        timer_t timer;

        event._sigev_un._tid = gettid();
        check_call(timer_create(CLOCK_MONOTONIC, &event, &timer));
        return timer;
}

/* One signal at a time: with a period, a slow machine would run nothing but handlers. */
static inline void signal_after(timer_t timer, long ns)
{
        check_call(timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = ns }, NULL));
}
