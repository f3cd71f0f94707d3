/*
 * A source is what pmuctl opens, samples into a report, and closes: a command, running processes, CPUs, a
 * feed, cgroups or regions. One loop drives all sources. It runs the command, if there is one, sleeps until a
 * report is due, samples each source, and calls the verb to show the result.
 */
#pragma once

#include "client/pmuctl/options.h"
#include "client/pmuctl/sources/child.h"
#include "client/report/standstill.h"

#define NO_DEADLINE UINT64_MAX
#define LOOP_MAX_SOURCES 3
#define SOURCE_MAX_FDS 2

struct source;

/* What wakes the loop for a source. It starts with fds of -1, and NO_DEADLINE. */
struct source_wait {
        int fds[SOURCE_MAX_FDS];
        uint64_t wake_ns; /* in CLOCK_MONOTONIC */
};

struct source_kind {
        size_t size; /* of a source's state */

        /* Runs in the forked command before its exec, with the source as its context. May be NULL. */
        void (*prepare_child)(int channel, const void *source);
        /* Starts counting. The command has been forked by then, and waits. */
        int (*open)(struct source *source, struct pmud_error *error);
        /* Adds rows for what was counted since the previous sample, or since the open. */
        int (*sample)(struct source *source, struct pmud_error *error);
        /* Also called after an open that failed. */
        void (*close)(struct source *source);

        /* For a kind with work to do between samples. `update` is called after each wake-up. */
        void (*set_wait)(const struct source *source, struct source_wait *wait);
        int (*update)(struct source *source, struct pmud_error *error);

        /* For a kind that supports `reopens`: whether this failure of the first open should end pmuctl. */
        bool (*is_fatal)(const struct source *source, int code);
};

/* Set the first block, and zero the rest. */
struct source {
        const struct source_kind *kind;
        void *state; /* the kind's struct; zeros, but for the choices that its header describes */
        const char *events;
        struct report *report;
        bool appends; /* a sample keeps the rows that the report has */
        bool reopens; /* a failure only sets `error`, and a later sample tries to open it again */
        bool is_off;  /* the loop skips it */

        struct loop *loop;
        const struct options *options;
        bool needs_close, is_counting;
        bool has_ended;          /* set by `update` once there is nothing left to count */
        struct pmud_error error; /* why a source that reopens is not counting */
        uint64_t retry_ns, daemon_started_ns;
};

/*
 * A loop ends with its command, with a source that has ended, at a signal or after `count` reports. With
 * nothing to wait for, it makes one report at once.
 */
struct loop {
        const struct options *options;
        struct source *sources;
        size_t n_sources;
        bool is_periodic;    /* a report for each interval of -i, or each second; else one at the end */
        bool ends_at_signal; /* without a command, SIGINT, SIGTERM and SIGHUP end the loop and not pmuctl */
        bool ends_command;   /* a command that outlasts the last report gets SIGTERM */
        /* Called after each sample. Returns an exit code or a negative errno. If NULL, nothing is sampled. */
        int (*report)(struct loop *loop, struct pmud_error *error);
        void *context;

        /*
         * For a verb with input of its own. The loop also wakes up for `fd` and at `wake_ns`, and calls
         * `serve` after each wake-up. If that returns false, the loop ends with no further report.
         */
        bool (*serve)(struct loop *loop, bool is_readable);
        int fd;
        uint64_t wake_ns;

        unsigned count, n_reports; /* a count of 0 is no limit */
        struct child child;
        int signals;
        bool has_ended; /* before its count was reached */

        /* Of the latest sample. */
        bool is_last;
        uint64_t start_ns, sample_ns; /* when the loop began, and when it sampled */
        uint64_t elapsed_ns;          /* since the sample before */
        struct standstill standstill; /* for the counters of a command or of processes */
};

/* The ticks since the sample before, at `scale` ns each. The kernel's clock is right even where the TSC is
 * not. */
static inline uint64_t loop_elapsed_ticks(const struct loop *loop, double scale)
{
        return (uint64_t)((double)loop->elapsed_ns / scale + 0.5);
}

#define LOOP_INIT(...)                                                                            \
        {                                                                                         \
                __VA_ARGS__, .fd = -1, .wake_ns = NO_DEADLINE, .child = CHILD_INIT, .signals = -1 \
        }

/* Forks the command and opens the sources. The caller closes the loop in any case. */
int loop_open(struct loop *loop, struct pmud_error *error);
/*
 * Returns a negative errno, the command's exit code if that is not 0, or else the first exit code of `report`
 * that is not 0. A command that could not be started makes no report.
 */
int loop_run_to_end(struct loop *loop, struct pmud_error *error);
/* Samples all sources now, without a call of `report`. */
int loop_sample(struct loop *loop, struct pmud_error *error);
void loop_close(struct loop *loop);

/* Whether anything can happen between the open and the first report. */
bool loop_waits(const struct loop *loop);

/* The same steps for one source of an open loop. */
int source_open(struct source *source, struct pmud_error *error);
int source_sample(struct source *source, struct pmud_error *error);
void source_close(struct source *source);

/* These have a private state. feed.h, cgroups.h and watcher.h declare the other kinds. */
extern const struct source_kind source_command, source_process, source_cpus;
