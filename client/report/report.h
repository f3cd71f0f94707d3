/*
 * A report is results as data: a list of rows, with metrics and what was lost. A row says what one
 * counter counted for one target: a count, or for a region the distribution of its spans. pmuctl's sources
 * make reports and its output/ renders them; nothing here prints or asks the daemon.
 *
 *   report.h    counters and rows (report.c), what was lost (losses.c), metrics (metric.c), repeated runs
 *               and their noise (runs.c)
 *   regions.h   reading regions' pages into rows, and explaining their slow spans
 *   histogram.h a distribution of spans; packed.h keeps many rows in little memory
 *   standstill.h  finding the counts whose counter stood still
 *   saved.h     a report in a file; comparison.h compares two
 *
 * A new field also needs its line in saved_format.c.
 */
#pragma once

#include <string.h>

#include "base/cgroup.h"
#include "base/counter.h"
#include "base/util.h"
#include "client/report/histogram.h"
#include "events/metrics/metrics.h"

/* A counter as a report holds it: what tells it from other counters, and how its values are shown. */
struct named_counter {
        struct pmud_counter_id id;
        bool id_is_partial; /* loaded without config1 and config2, so its name must match too */
        uint32_t generic;   /* the GENERIC_ID of what it counts, or 0 */
        unsigned parts;     /* on how many kinds of core it counts; 0 if that is not known */
        bool is_level;      /* its value is a level, not a running total */
        char name[256];     /* as the user spelled it, which need not show the modes */
        double scale;
        char unit[32]; /* of count * scale, and a base unit: "B" where sysfs says MiB. "" for a plain count */
};

struct named_counter named_counter_of(const struct pmud_page_counter *granted);

/* Orders counters, and returns 0 for two spellings of one. */
int named_counter_compare(const struct named_counter *a, const struct named_counter *b);
/* Whether they have one name, unit and modes. Unlike an encoding, that holds across machines. */
bool named_counters_share_name(const struct named_counter *a, const struct named_counter *b);

/* "user", "kernel" or "user,kernel". NULL where modes mean nothing, as for ticks and uncore events. */
const char *named_counter_modes(const struct named_counter *counter);
const char *modes_name(bool user, bool kernel);

/* Whether it counts page faults, for which a name without a modifier means both modes. */
bool named_counter_is_fault(const struct named_counter *counter);
/*
 * Whether its modes are not those that its name implies, as with the cycles of "{cycles}:k", or the
 * page-faults of a daemon without privilege. An output that has only names must then add the modes.
 */
bool named_counter_hides_modes(const struct named_counter *counter);
/* What its name then lacks: ":u", ":k" or ":uk". Otherwise "". */
const char *named_counter_suffix(const struct named_counter *counter);

enum report_target_kind {
        TARGET_COMMAND, /* with its children */
        TARGET_PROCESS, /* one that was running already, or several */
        TARGET_THREADS, /* one or several that were named */
        TARGET_THREAD,  /* one of --per-thread; with no tid, all that the listed threads did not count */
        TARGET_CLOCK,   /* the time base, which runs whatever else does */
        TARGET_SOCKET,
        TARGET_CPU,
        TARGET_REGION,
        TARGET_CGROUP,       /* with its descendants */
        TARGET_UNATTRIBUTED, /* what was counted for no known cgroup */
        N_TARGET_KINDS,
};

#define ALL_DOMAINS (-1)

/* What was counted. Fields that its kind lacks are 0. */
struct target {
        enum report_target_kind kind;
        int domain;             /* the number of the socket or CPU, or ALL_DOMAINS for their sum */
        uint64_t region_id;     /* of a region's file; 0 for regions that are merged by name */
        uint32_t thread;        /* tells that file's regions of one name apart */
        uint32_t uid, pid, tid; /* the last two are 0 where a merge covers several */
        char label[PMUD_MAX_NAME + 1], region[PMUD_MAX_NAME + 1];
        struct cgroup_names runs_in; /* empty where a merge does not keep them apart */
        char cgroup[CGROUP_PATH_SIZE];
};

#define N_RUN_QUANTILES 3
#define RUN_QUANTILES ((const double[N_RUN_QUANTILES]){ 0.5, 0.99, 0.999 })

/* A region's spans in one run of a repeated command. */
struct span_run {
        uint64_t count, sum, quantiles[N_RUN_QUANTILES];
};

struct distribution {
        struct span_run *runs; /* owned; none unless the command was repeated */
        size_t n_runs;
        unsigned threads;
        uint32_t records;  /* a hash of the records that it adds up: equal for rows of the same spans, or 0 */
        uint64_t overhead; /* what an empty span measures: the least of the merged regions' */
        struct histogram summary;
};

/* What each of several runs came to: NAN where that was not whole. */
struct run_values {
        double *values;
        size_t count;
};

/* A built-in metric that divides one count by another, such as IPC, with its two inputs. */
struct ratio {
        const struct metric *metric; /* NULL unless both were counted */
        double dividend, divisor;    /* 0 unless both counts were whole */
};

/* A row's `lost`, if its counter stood still while the kernel said that it ran. */
#define ROW_STALLED "stalled"

struct row {
        struct target target;
        struct named_counter counter;
        unsigned place; /* of the counter in the user's list of events */

        unsigned pass; /* in which run of a command it was counted, from 1; 0 if there was only one */

        uint64_t count, elapsed_ns;
        double share;           /* of elapsed_ns that `count` covers: 1 for all of it, 0 for none */
        struct run_values runs; /* if there are any, `count` and `elapsed_ns` are means */
        uint64_t running_ns; /* for how long it had a counter, summed over threads or CPUs; 0 if not known */
        bool is_late;        /* of a thread that was found late; what it did before is missing */
        bool is_unsupported; /* the machine cannot count the event, so its counter has only a name */
        uint64_t feed_total; /* the count since the feed, or the counting of cgroups, started */
        const char *lost;    /* as `feed` in struct losses, for this row's socket or CPU; or ROW_STALLED */

        struct ratio ratio; /* of which this row is the dividend */

        struct explanation *explanation; /* owned; only on a region's first counter, if asked for */
        struct row *next_counter; /* while a report of regions is made: the row that has mostly followed it */

        struct distribution spans[]; /* a region's row has one, in place of a count */
};

/* What one metric came to for one target. */
struct metric_row {
        struct target target;
        const struct metric *metric;
        unsigned place;  /* of the metric in the user's list */
        unsigned passes; /* from how many runs of a command its inputs come */
        /* EVENT_USER and EVENT_KERNEL, as the inputs without a modifier count; 0 until one is found. */
        unsigned plain_modes;
        unsigned fault_modes; /* the same for page faults, which have both by default */
        unsigned saved_modes; /* the modes of a loaded row, which has no inputs */
        uint64_t spans;       /* of a region: how many spans the inputs add up */
        enum {
                METRIC_HAS_INPUTS,
                METRIC_LACKS_INPUT,
                METRIC_HAS_PARTIAL_INPUT,
        } state;
        size_t faulty;          /* the input that the state is about */
        struct run_values runs; /* if there are any, the inputs are means */
        double inputs[];
};

/* Each kind has a name in losses.c, and its words and series in output/losses.c. */
enum loss {
        LOSS_MISSED_REGIONS,   /* files that began and ended while the reader was too far behind */
        LOSS_CONNECTIONS,      /* to the daemon; regions may have begun and ended meanwhile */
        LOSS_UNMAPPED_REGIONS, /* regions whose pages could not be mapped */
        LOSS_INVALID_REGIONS,  /* from a file's first invalid record on */
        LOSS_OVER_QUOTA,       /* regions beyond what a reader maps for one user */
        LOSS_BAD_NAME,         /* spans that have no region; these three are as in enum unplaced */
        LOSS_TOO_MANY_NAMES,
        LOSS_NO_ROOM,
        LOSS_REFUSED_PROCESSES, /* none of their spans can be read */
        LOSS_NAMED_EVENTS,      /* times that a thread lacked the events that the user had named */
        LOSS_UNSTABLE_TICKS,    /* spans whose times may be false */
        LOSS_NO_SERIES,         /* spans, once for each event, that Prometheus's histograms had no room for */
        LOSS_STALLED,           /* spans, once for each event, whose counter may have stood still */
        LOSS_RESET,             /* spans that a reset removed between two readings */
        N_LOSSES,
};

#define ALL_LOSSES ((1U << N_LOSSES) - 1)
#define MAX_LOSS_NOTES 12
#define MAX_LISTED_LOSSES (MAX_LOSS_NOTES + N_LOSSES)

/* One program's part of a loss. */
struct loss_note {
        enum loss kind;
        uint64_t count;
        bool has_program; /* false for the part that no note covers; the rest is then empty */
        uint32_t uid;
        char label[PMUD_MAX_NAME + 1];
        char detail[512]; /* a refusal's message, or an example of a name */
};

/* What is missing from a report. A count that is incomplete says so itself, in its share. */
struct losses {
        const char *feed; /* NULL, "gap" if the feed missed counts, or "lost" if it still does */
        uint64_t counts[N_LOSSES];
        struct loss_note notes[MAX_LOSS_NOTES]; /* on the first programs that `counts` includes */
        size_t n_notes;
};

/* The key in a saved report, and the JSON value of `loss`. */
const char *loss_name(enum loss kind);
/* Whether any of `counts` is above 0. */
bool losses_of_regions(const struct losses *lost);
/* The same, but for resets. Someone asked for those, so they are shown and fail no command. */
bool losses_are_failures(const struct losses *lost);
void losses_add(struct losses *lost, enum loss kind, uint64_t count, const struct target *program,
                const char *detail);
/* Adds the losses whose kinds have their bit set. */
void losses_merge(struct losses *lost, const struct losses *other, unsigned kinds);
/* Lists the notes, and for each kind what they leave over. Returns how many there are. */
size_t losses_list(const struct losses *lost, struct loss_note list[MAX_LISTED_LOSSES]);

/* It starts as zeros. */
struct report {
        uint64_t elapsed_ns;
        uint64_t time_ns; /* regions: when it was completed, in CLOCK_REALTIME */
        struct losses lost;
        struct row **rows;
        size_t n_rows;
        struct packed_rows *packed; /* in place of those, where a report of regions was asked to pack them */
        struct metric_row **metrics;
        size_t n_metrics;
        unsigned passes;        /* how often a command was run, if that was more than once */
        struct run_values runs; /* the elapsed_ns of each, where -r repeats the whole */
};

/* Adds a copy of `row`, with an empty distribution if it is a region's. NULL without memory. */
struct row *report_add(struct report *report, const struct row *row);
void report_clear(struct report *report);
void report_clear_rows(struct report *report);
void report_clear_metrics(struct report *report);

/* A sum over ALL_DOMAINS is followed by a row for each socket or CPU. Returns how many follow this row. */
size_t report_count_parts(const struct report *report, size_t row);

bool targets_are_same(const struct target *a, const struct target *b);

/* The JSON value of `scope` and `domain_kind`. */
const char *target_kind_name(enum report_target_kind kind);

static inline bool row_is_whole(const struct row *row)
{
        return row->share >= 1;
}

static inline bool row_is_stalled(const struct row *row)
{
        return row->lost && strcmp(row->lost, ROW_STALLED) == 0;
}

/* In the counter's unit, per second. NAN for a level, and for a count that is not whole. */
double row_rate(const struct row *row);

/*
 * Metrics. A metric row keeps its inputs and not its value, so that the value for merged regions comes from
 * their sums, and is not a mean of quotients. An input is found by its counter, however that was spelled.
 */

/* Adds a row whose inputs are all 0. NULL without memory. */
struct metric_row *report_add_metric(struct report *report, const struct target *target,
                                     const struct metric_list *list, size_t place);

/*
 * Adds what a region's `n` counters came to in some spans. If several fit one input, the first is used. Spans
 * that lack an input are left out, unless all do.
 */
void metric_row_add(struct metric_row *metric, const struct named_counter *counters, const double *sums,
                    size_t n, uint64_t spans);

/* Each adds a row for every metric, to a report that has all its counts. 0 or -ENOMEM. */
int report_add_command_metrics(struct report *report, const struct metric_list *list);
int report_add_feed_metrics(struct report *report, const struct metric_list *list);

/* NAN if it is unavailable. */
double metric_row_value(const struct metric_row *row);
/* Why it is unavailable, or "". Returns `buffer`. */
char *metric_row_explain(const struct metric_row *row, char *buffer, size_t size);
/* As named_counter_suffix(): ":uk" if it counts the kernel only because its PMU has to, else "". */
static inline const char *metric_row_suffix(const struct metric_row *row)
{
        return row->plain_modes & EVENT_KERNEL ? ":uk" : "";
}
/* As named_counter_modes(), for the inputs that have modes. */
const char *metric_row_modes(const struct metric_row *row);

/* The built-in metrics that callers name. A ratio's two counters are on one PMU and in the same modes. */
enum ratio_kind {
        RATIO_CACHE_MPKI,
        RATIO_BRANCH_MPKI,
        RATIO_IPC,
};

/* Gives one target's counts, at most PMUD_MAX_EVENTS, their IPC and miss ratios. A row may be NULL. */
void rows_add_ratios(struct row *const *rows, size_t n);
/* The same from `values`, NAN where unknown. They add up, so merged rows take this once for each region. */
void rows_add_to_ratios(struct row *const *rows, const double *values, size_t n);
/* That ratio of one target's counts, whole or not. */
struct ratio ratio_of_rows(enum ratio_kind kind, struct row *const *rows, size_t n);
/* The metric of a row's ratio by its name, or NULL. */
const struct metric *ratio_find(const char *name);

/* In the metric's unit, which may be percent; as a plain quotient; and only if it is IPC. Otherwise NAN. */
double ratio_value(const struct ratio *ratio);
double ratio_quotient(const struct ratio *ratio);
double row_ipc(const struct row *row);

/* Repeated runs. The report of them all holds the means, with each run's value in a struct run_values. */

#define RUNS_MAX 10000

/* 0 or -ENOMEM. */
int runs_add(struct run_values *runs, double value);
/* Both are NAN if a run has no value. The deviation is that of a sample, and needs two runs. */
double runs_mean(const struct run_values *runs);
double runs_deviation(const struct run_values *runs);
/* The standard error of the mean, as a part of the mean: perf's "+-". */
double runs_spread(const struct run_values *runs);

/*
 * Adds a report of counts to `all`, which starts as zeros, and clears it. A count that is not whole in one
 * run is not whole in `all`. 0, -ENOMEM, or -EINVAL if the two have different rows.
 */
int report_add_run(struct report *all, struct report *run);

/* The runs of one of two reports. */
struct run_sample {
        size_t runs;
        double variance; /* of one run's value; it means nothing below two runs */
};

/* What Student's t exceeds in size with that chance, for one degree of freedom or more. */
double student_t(double chance, unsigned degrees);

/*
 * Welch's t interval: the difference of the two means that unchanged code exceeds, up or down, only with that
 * chance. A side with one run is taken to vary as the other does. NAN if neither was repeated.
 */
double noise_between(struct run_sample a, struct run_sample b, double chance);
/* The standard error of that difference. */
double error_between(struct run_sample a, struct run_sample b);
/* About how many runs of each side would tell `difference` from noise. Above RUNS_MAX if that many do not. */
size_t runs_to_show(double difference, struct run_sample a, struct run_sample b, double chance);
