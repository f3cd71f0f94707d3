/*
 * Two saved reports, row against row. docs/gate.md gives the rules.
 *
 *   judged   of a counter that the user picked, or of any if they picked none
 *   noise    how large a change equal code could show, going by the repeated runs
 *   gate     the verdict on the whole. It fails on a regression, and wherever one could have gone unseen
 */
#pragma once

#include "client/report/saved.h"

/* That any judged mean of equal code lies outside its noise, if the runs are independent. */
#define FALSE_ALARM_CHANCE 0.01

enum verdict {
        VERDICT_NO_CHANGE,
        VERDICT_LOWER,
        VERDICT_HIGHER,
        VERDICT_REGRESSION, /* judged, and higher by more than the limit */
        VERDICT_INCOMPLETE, /* spans were dropped, or a count misses a part of the time */
        VERDICT_MISSING,    /* only the old report has it */
        VERDICT_NEW,
        VERDICT_NO_SPANS, /* in either */
};

/* In the counter's unit. What is not known is NAN. */
struct change {
        double before, after, noise;
};

struct compared_row {
        const struct row *before, *after; /* one of them may be NULL */
        struct change mean, quantiles[N_RUN_QUANTILES];
        enum verdict verdict;
        bool is_judged, fails;
};

struct remark {
        const char *kind; /* a stable word */
        bool fails;
        char text[768];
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
const char *verdict_name(enum verdict verdict);
