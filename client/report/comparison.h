/*
 * Two saved reports, row against row. docs/gate.md gives the rules.
 *
 *   pairs.c        finds each row's partner in the other report
 *   verdicts.c     measures how a pair has changed, and judges it
 *   comparison.c   the gate, and its remarks
 *
 *   judged   a row that can fail the gate: of a counter that the user picked, or any if they picked none
 *   noise    how large a change unchanged code could show, going by the repeated runs
 *   floor    a rise, in the counter's unit, that is too small to fail whatever its percentage
 *   gate     the verdict on the whole. It fails on a regression, and wherever one could have gone unseen
 */
#pragma once

#include "client/report/saved.h"

/* The chance that any judged figure of unchanged code lies outside its noise, if the runs are independent. */
#define FALSE_ALARM_CHANCE 0.01

enum row_verdict {
        VERDICT_NO_CHANGE,
        VERDICT_LOWER,
        VERDICT_HIGHER,
        VERDICT_REGRESSION,    /* judged, and higher by more than the limit */
        VERDICT_INCONCLUSIVE,  /* it may be, and the runs are too few or too noisy to tell */
        VERDICT_COUNT_CHANGED, /* each run has more spans than before, or fewer, by more than the limit */
        VERDICT_INCOMPLETE,    /* spans were dropped, or a count misses a part of the time */
        VERDICT_MISSING,       /* only the old report has it */
        VERDICT_NEW,
        VERDICT_NO_SPANS, /* in either report */
        N_VERDICTS,
};

/* What is judged of a row. */
enum figure {
        FIGURE_MEAN,
        FIGURE_P99,
        FIGURE_COUNT,
        N_FIGURES,
};

/* In the counter's unit. What is not known is NAN. */
struct change {
        double before, after, noise;
        bool is_real; /* more than chance explains */
};

struct compared_row {
        const struct row *before, *after; /* one of them may be NULL */
        struct change mean, quantiles[N_RUN_QUANTILES];
        struct change count; /* of the spans in one run */
        double floor;
        enum row_verdict verdict;
        enum figure figure; /* that the verdict is about */
        size_t runs_needed; /* on each side, to settle an inconclusive verdict */
        bool is_judged, fails;
};

struct remark {
        const char *kind; /* a stable word */
        bool fails;
        char text[768];
        struct loss_note loss; /* if its count is above 0, its words follow the text */
};

/* A floor that the user gave. */
struct event_floor {
        const char *event; /* NULL for every event; it does not end with a NUL */
        size_t length;
        double value;
};

/* Set the first block, and zero the rest. */
struct comparison {
        const char *events;         /* the judged counters' names, with commas; NULL for all */
        double limit;               /* 0.01 is 1%; NAN for no gate */
        bool ignores[N_FIGURES];    /* the figures that are not judged */
        struct event_floor *floors; /* owned; the last that names a row's event holds */
        size_t n_floors;

        struct compared_row *rows;
        size_t n_rows;
        struct remark *remarks;
        size_t n_remarks;
        size_t old_runs, new_runs;
        size_t n_judged; /* rows that have a mean on both sides */
        bool fails;      /* or would, if there were a gate */
};

/* The reports must be of one kind. Their threads are merged in place, and the result points into them. */
int comparison_make(struct comparison *comparison, struct saved_report *before, struct saved_report *after);
void comparison_clear(struct comparison *comparison);

/* The two steps of comparison_make(): the first adds the rows, and the second gives each its verdict. */
int comparison_pair_rows(struct comparison *comparison, struct saved_report *before,
                         struct saved_report *after);
int comparison_judge_rows(struct comparison *comparison);

/* A region's label, the name of a process or thread, or a cgroup's path. "" for others. */
static inline const char *target_label(const struct target *target)
{
        return target->kind == TARGET_CGROUP ? target->cgroup : target->label;
}

static inline const struct row *compared_row_any(const struct compared_row *row)
{
        return row->after ?: row->before;
}

static inline bool row_has_data(const struct row *row)
{
        return row && (row->target.kind != TARGET_REGION || row->spans->summary.count > 0);
}

static inline bool compared_row_is_gated(const struct compared_row *row)
{
        return row->is_judged && row_has_data(row->before) && row_has_data(row->after);
}

/* The length of the first event in a list, which may have commas between its slashes. */
size_t first_name_length(const char *list);
/* Whether the event of either side has that name. */
bool compared_row_is_named(const struct compared_row *row, const char *name, size_t length);
/*
 * Whether both count faults under one name, and only one of them those of system calls. The other is from a
 * report of version 1, or from a daemon without privilege.
 */
bool differ_in_kernel_faults(const struct row *a, const struct row *b);

/* As a part of the old value: INFINITY for a rise from 0. */
double change_part(const struct change *change);
double change_noise_part(const struct change *change);

/* The JSON values of `verdict` and `figure`. */
const char *verdict_name(enum row_verdict verdict);
const char *figure_name(enum figure figure);
