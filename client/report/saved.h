/*
 * A report in a file. The format is stored, so every later version must read all that this one writes:
 * docs/gate.md describes it and how it may grow, and tests/report/saved/ holds samples. Nothing in a
 * file is trusted.
 *
 *   saved_format.c   what the JSON holds
 *   saved.c          the file around it: limits, syntax, and replacing it safely
 *   comparison.c     compares two
 */
#pragma once

#include "base/machine/machine.h"
#include "client/report/report.h"

#define SAVED_FORMAT "pmud-report"
#define SAVED_VERSION 1

/* A later version may raise these, and never lower them. */
#define SAVED_MAX_BYTES ((size_t)32 << 20)
#define SAVED_MAX_ROWS 20000
#define SAVED_MAX_RUNS 100000
/* json-c takes up to a kilobyte for an object, and far less for any other value. */
#define SAVED_MAX_OBJECTS 400000
#define SAVED_MAX_VALUES 4000000

/* What tells kinds of machine apart. It holds no host name. */
struct saved_machine {
        char architecture[65], kernel[65];
        char cpu_id[CPU_ID_MAX]; /* as machine_cpu_id() has it; "" if that is not known */
        char pmus[256];          /* the core PMUs, with commas between them */
        uint32_t cpus;
};

enum saved_kind {
        SAVED_REGIONS,
        SAVED_COUNTS,
};

/* It starts as zeros. */
struct saved_report {
        enum saved_kind kind;
        struct saved_machine machine;
        uint32_t exit_code; /* of the command's last run; 0 without a command */
        bool is_merged;     /* its regions are merged by name */
        struct report report;
        struct metric_list metrics; /* of a loaded report's metric rows: each only gives its saved value */
};

void saved_machine_describe(struct saved_machine *ret, const struct machine *machine);
/* Whether they have one kind of processor. The kernel and the number of CPUs may differ. */
bool saved_machines_are_alike(const struct saved_machine *a, const struct saved_machine *b);

/* Fails if saved_write() could not write there, so that no command is run for nothing. */
int saved_check_path(const char *path, struct pmud_error *error);
/* Replaces the file in one step, and leaves it as it was after any failure. */
int saved_write(const struct saved_report *saved, const char *path, struct pmud_error *error);
/* "-" is standard input. The caller clears `ret`, after a failure too. */
int saved_read(struct saved_report *ret, const char *path, struct pmud_error *error);
void saved_clear(struct saved_report *saved);
/* How often its command was run: 1 without -r. */
size_t saved_runs(const struct saved_report *saved);

/* As saved_write() and saved_read(), in memory. `path` is only for messages, and the caller frees `*ret`. */
int saved_print(const struct saved_report *saved, char **ret, const char *path, struct pmud_error *error);
int saved_parse(struct saved_report *ret, const char *text, size_t size, const char *path,
                struct pmud_error *error);

/* Writes or reads all keys of the root but "format" and "version". */
struct slot;
void saved_code(const struct slot *root, struct saved_report *saved);

/*
 * Two saved reports, row against row. docs/gate.md gives the rules.
 *
 *   judged   a row that can fail the gate: of a counter that the user picked, or any if they picked none
 *   noise    how large a change unchanged code could show, going by the repeated runs
 *   gate     the verdict on the whole. It fails on a regression, and wherever one could have gone unseen
 */

/* The chance that any judged mean of unchanged code lies outside its noise, if the runs are independent. */
#define FALSE_ALARM_CHANCE 0.01

enum row_verdict {
        VERDICT_NO_CHANGE,
        VERDICT_LOWER,
        VERDICT_HIGHER,
        VERDICT_REGRESSION, /* judged, and higher by more than the limit */
        VERDICT_INCOMPLETE, /* spans were dropped, or a count misses a part of the time */
        VERDICT_MISSING,    /* only the old report has it */
        VERDICT_NEW,
        VERDICT_NO_SPANS, /* in either report */
};

/* In the counter's unit. What is not known is NAN. */
struct change {
        double before, after, noise;
};

struct compared_row {
        const struct row *before, *after; /* one of them may be NULL */
        struct change mean, quantiles[N_RUN_QUANTILES];
        enum row_verdict verdict;
        bool is_judged, fails;
};

struct remark {
        const char *kind; /* a stable word */
        bool fails;
        char text[768];
        struct loss_note loss; /* if its count is above 0, its words follow the text */
};

/* Set the first block, and zero the rest. */
struct comparison {
        const char *events; /* the judged counters' names, with commas; NULL for all */
        double limit;       /* 0.01 is 1%; NAN for no gate */

        struct compared_row *rows;
        size_t n_rows;
        struct remark *remarks;
        size_t n_remarks;
        size_t n_judged; /* rows that have a mean on both sides */
        bool fails;      /* or would, if there were a gate */
};

/* The reports must be of one kind. Their threads are merged in place, and the result points into them. */
int comparison_make(struct comparison *comparison, struct saved_report *before, struct saved_report *after);
void comparison_clear(struct comparison *comparison);

/* A region's label, the name of a process or thread, or a cgroup's path. "" for others. */
static inline const char *target_label(const struct target *target)
{
        return target->kind == TARGET_CGROUP ? target->cgroup : target->label;
}

static inline const struct row *compared_row_any(const struct compared_row *row)
{
        return row->after ?: row->before;
}

/* As a part of the old value: INFINITY for a rise from 0. */
double change_part(const struct change *change);
double change_noise_part(const struct change *change);
bool change_is_noise(const struct change *change);

/* The JSON value of `verdict`. */
const char *verdict_name(enum row_verdict verdict);
