/*
 * An explanation is what the slow spans of one or more threads' regions add up to: totals by cause, and the
 * worst spans whole. It belongs to the row of the counter that the spans were judged on, which is its own
 * first counter. Merged threads need not have the same other counters, so each value says whether it is
 * known.
 *
 * A span's "excess" is by how much that counter exceeded a typical span's. All values are raw, as on a page.
 */
#pragma once

#include "client/report/report.h"
#include "proto/slow.h"

#define RECENT_NS (60 * NS_PER_S)

/* What a counter tells about a span. */
enum meaning {
        MEANS_OTHER,
        MEANS_TIME,
        MEANS_TIME_ON_CPU,
        MEANS_SWITCHES,
        MEANS_FAULTS,
        MEANS_INTERRUPTS,
        MEANS_CYCLES,
        MEANS_INSTRUCTIONS,
        N_MEANINGS,
};

enum finding {
        FINDING_NO_SPANS,
        FINDING_NOT_KEPT,    /* the program keeps no slow spans, or they could not be read */
        FINDING_TOO_FEW,     /* to tell what is typical */
        FINDING_NONE_SLOW,   /* beside its own thread's others, and yet the spans differ */
        FINDING_EVEN,        /* no span stands out */
        FINDING_NEARLY_EVEN, /* the slow spans lose little, in all or each */
        FINDING_UNEVEN,
};

struct mean {
        double sum, weight;
};

struct cause {
        uint64_t count, excess;
        /* By counter: of these spans, and of a typical span of their threads. */
        struct mean values[PMUD_MAX_EVENTS], typical[PMUD_MAX_EVENTS];
};

struct worst_span {
        struct pmud_slow_span head; /* its tid is never 0 */
        uint32_t pid;
        uint32_t known; /* a bit for each of `values` */
        uint64_t values[PMUD_MAX_EVENTS];
};

struct explanation {
        /* The row's spans: those that were judged, with their sum, and those that were not. */
        uint64_t judged, judged_sum;
        uint64_t not_kept; /* by programs that were built against version 1.1 or older */
        uint64_t unread;   /* their thread never held still, or died in mid-write */
        uint64_t pending;  /* in a window: among a thread's first, whose causes are not final */

        struct named_counter *counters;
        size_t n_counters;
        struct mean typical[PMUD_MAX_EVENTS];
        struct cause causes[PMUD_CAUSES];
        /* The worst of all and of recent time, PMUD_KEPT_SPANS at most, the worst first. */
        struct worst_span *worst;
        size_t n_worst;
};

struct region;
struct slow_reading;

/* Adds a reading of a region, and the spans that go with it, to the row of its first counter. 0 or -ENOMEM.
 */
int explanation_add(struct row *row, const struct region *region, const struct slow_reading *slow,
                    const struct pmud_summary *spans);
void explanation_free(struct explanation *explanation);

static inline double mean_of(struct mean mean)
{
        return mean.weight > 0 ? mean.sum / mean.weight : 0;
}

enum meaning counter_meaning(const struct named_counter *counter);
/* The number of the first counter with that meaning, or -1. */
int explanation_find(const struct explanation *explanation, enum meaning meaning);

/* After the last explanation_add(): medians are rounded, which may put the time on the CPU above the time. */
void explanation_cap_typical(struct explanation *explanation);

/* Of all causes. */
uint64_t explanation_slow(const struct explanation *explanation);
double explanation_excess(const struct explanation *explanation);
/* The part of the judged spans' sum that is excess, from 0 to 1. */
double explanation_share(const struct explanation *explanation);
/* Whether that part is too small to matter to throughput. */
bool explanation_is_trivial(const struct explanation *explanation);
/* Lists the causes that have spans, the one with the most excess first, and returns their number. */
size_t explanation_rank(const struct explanation *explanation, enum pmud_cause causes[PMUD_CAUSES]);
/* Of the counters that have no meaning of their own, the one that rose most in those spans, or -1. */
int explanation_most_risen(const struct explanation *explanation, enum pmud_cause cause);

/* For a row that has an explanation. docs/explain.md gives the rules. */
enum finding row_finding(const struct row *row);
/* The JSON value of `finding`. */
const char *finding_name(enum finding finding);

bool span_is_recent(const struct worst_span *span, uint64_t now_ns);
