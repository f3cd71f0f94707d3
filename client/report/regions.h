/*
 * Reports of regions.
 *
 *   files.c         the region files that a reader has mapped. The daemon's description of one is
 *                   trusted, and what the process writes into it is not
 *   region.c        reads the spans of one record of such a file
 *   baseline.c      judges the spans that their threads could not; it has its own header
 *   places.c        names the places of slow spans, with addresses.c and objects.c; each has its own header
 *   addresses.c     unwinds and names a process's stacks, with unwind.c, modules.c, symbols.c and elf_files.c
 *   captures.c      gives them stacks, with span_stacks.c; they have a header too
 *   explanation.c   adds up slow spans, and says what they amount to
 *   regions.c       makes a report with a row for each region and counter, or each name and counter if merged
 */
#pragma once

#include "client/report/baseline.h"
#include "client/report/captures.h"
#include "client/report/standstill.h"
#include "proto/pmud.pb-c.h"
#include "proto/region_file.h"

/* For tdestroy(3), where the tree does not own its items. */
static inline void keep_node(void *item)
{
}

/* One counter of the page, as far as readings of only the new spans have had it. */
struct region_position {
        bool is_set;
        uint32_t clears;
        uint64_t removed; /* by resets, before the spans of `summary` */
        struct histogram summary;
};

/* The counters of a record. Records of one file that have the same ones share this. */
struct counter_set {
        unsigned references;
        unsigned count;
        uint32_t use_ticks; /* a bit for each counter: see counter_uses_ticks() */
        uint32_t repeats;   /* a bit for each that comes earlier in the list too */
        struct named_counter counters[];
};

/* Gives up one reference. */
void counter_set_free(struct counter_set *set);

/* `kept` is empty in all states but the first. */
struct slow_reading {
        enum {
                SLOW_READ,
                SLOW_UNREAD, /* its thread was writing at every try */
        } state;
        bool was_cleared; /* since the reading before */
        struct slow_spans kept;
};

/* One record of a file. Those with the same `target.thread` and name share their rows. */
struct region {
        struct {
                uint32_t pid, tid, thread;
                char region[PMUD_MAX_NAME + 1];
        } target; /* the rest of its target is the file's */
        unsigned n_counters;
        const struct named_counter *counters; /* those of `counter_set` */
        struct counter_set *counter_set;      /* one reference */
        struct mapped_file *file;
        uint64_t page_at;
        const struct pmud_region_page *page; /* as of the last mapped_file_refresh(), like the tid */
        struct region *earlier, *later;      /* the neighbours among the records that share its rows */
        uint32_t continued;                  /* a bit for each counter that an earlier such record has too */

        /* For readings of only the new spans. Each is NULL until it is needed. */
        struct region_position *positions; /* one for each counter */
        struct sparse_copy *slow_position;
        struct baseline *baseline; /* one reference; only while the region is not merged with others */

        struct region_stacks *stacks; /* NULL until a span is noted */
};

struct target region_target(const struct region *region);

/* Whether the record has this counter earlier too. Its spans must not go into their row twice. */
static inline bool region_repeats(const struct region *region, unsigned counter)
{
        return region->counter_set->repeats & 1U << counter;
}

/* The counters whose values may be false, since the daemon has found a fault of the ticks. */
uint32_t region_untimed(const struct region *region);

struct region_report;

/*
 * Reads each counter's spans, and with `explain` the slow ones: all so far, or with `only_new` those that no
 * earlier reading had. `spans` start as zeros, and the caller clears them. What is dropped goes into the
 * report's losses, and
 * `*stalled` gets a bit for each counter that stood still. 0 or -ENOMEM.
 */
int region_read(struct region_report *regions, struct region *region, struct histogram *spans,
                struct slow_reading *slow, uint32_t *stalled);
/* The slow spans so far. There are none while the region's thread has yet to carry out a reset. */
void region_read_all_slow(const struct region *region, struct slow_reading *ret);

/* Whether the stacks of a file's process are taken. */
struct file_watch {
        bool is_on, is_settled; /* while it is settled, nobody asks again on this stream */
        uint32_t progress;      /* that of the file's invitations, when it was last asked */
        uint64_t retry_ns;
        unsigned n_tries;
        char *why_not; /* the cause and the next step, or NULL */
        uint64_t lost_notes;
};

/* A region file, or processes that were refused and have none. */
struct mapped_file {
        struct region_set *set;
        uint64_t id;          /* by which the daemon knows it now */
        struct target target; /* what its regions have in common; it keeps the first id */
        bool is_of_lease, is_nested, is_sum;
        bool ended;           /* nothing writes to it any more */
        bool has_unread_past; /* older than the reader and not read yet, so past resets are no loss */
        bool listed;          /* named by the latest listing, or by news since */

        struct region_reader reader; /* zeros if the file could not be mapped */
        ino_t inode;
        struct region **regions;
        size_t n_regions;
        void *latest; /* the latest record of each thread and name, for tsearch(3) */

        uint64_t n_refused;
        struct pmud_error refusal;
        uint64_t counted[N_LOSSES]; /* what readings of only the new losses have returned so far */
        uint32_t counted_resets;

        struct thread_id *ids; /* of a nested process's threads, sorted by the id in its own namespace */
        size_t n_ids;
        bool ids_are_current; /* /proc has been read since the last refresh */

        struct place_names *names; /* NULL until a place is named */
        struct file_watch watch;
};

/* The files that a reader has mapped. Set the first block, and zero the rest. */
struct region_set {
        uint64_t ticks_hz;
        uint64_t memory_quota; /* the bytes of one user's files that are read */
        bool with_places;      /* explanations get places, for which pmuctl looks into /proc and ELF files */
        token_resolver *resolve;      /* may be NULL */
        const char *socket;           /* for `resolve` */
        struct standstill standstill; /* may stay zeros */

        struct mapped_file **files; /* by rising id */
        size_t n_files;
        bool any_ended;    /* among `files` */
        bool any_unlisted; /* some may be known to the daemon by another id */
        struct user_memory *users;
        size_t n_users;
        struct losses lost;         /* those that belong to no file */
        struct baselines baselines; /* for merged reports of only the new spans */
};

/* Where the file with that id is, or would go. */
size_t region_set_position(const struct region_set *set, uint64_t id);
/* Returns the file that `fd` refers to, if the set has it under another id, and gives it this one. */
struct mapped_file *region_set_find_again(struct region_set *set, uint64_t id, int fd);
/* Adds a file, for mapped_file_update(). NULL without memory. */
struct mapped_file *region_set_add(struct region_set *set, const Pmud__Wire__RegionFile *description);
/* Frees the files that have ended, once the caller has read them for the last time. */
void region_set_prune(struct region_set *set);
void region_set_clear(struct region_set *set);

/* Takes the refusal, or maps `fd` unless the file is mapped. `fd` stays the caller's, and may be -1. */
void mapped_file_update(struct mapped_file *file, const Pmud__Wire__RegionFile *description, int fd);
/* Finds the new records, and brings all of the file's up to date. Call it before reading any. 0 or -ENOMEM.
 */
int mapped_file_refresh(struct mapped_file *file, struct region_set *set);
/* Gives back the memory that reading the file has added to this process. It can be read again. */
void mapped_file_drop_pages(const struct mapped_file *file);
/* Unmaps a file that has ended and frees its regions, ahead of region_set_prune(). */
void mapped_file_release(struct mapped_file *file, struct region_set *set);
/* Adds all that the file has lost, or what no earlier call with `only_new` has added. */
void mapped_file_add_losses(struct mapped_file *file, bool only_new, struct losses *lost);
/* The viewer's id for a thread whose id the process has written, or 0 if it is not known. */
uint32_t mapped_file_thread(struct mapped_file *file, uint32_t written);

/*
 * An explanation is what the slow spans of one or more threads' regions add up to: totals by cause, and the
 * worst spans whole. It belongs to the row of the counter that the spans were judged on, which is its own
 * first counter. Merged threads need not have the same other counters, so each value says whether it is
 * known.
 *
 * A span's "excess" is by how much that counter exceeded a typical span's, with its late start. All values
 * are raw, as on a page.
 */

#define RECENT_NS (60 * NS_PER_S)
#define FEWEST_SPANS 5 /* that tell what is typical */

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
        FINDING_UNREAD,      /* the slow spans could not be read */
        FINDING_TOO_FEW,     /* too few spans to tell what is typical */
        FINDING_NONE_SLOW,   /* the spans differ, but none stands out from those that it was compared with */
        FINDING_EVEN,        /* no span stands out */
        FINDING_NEARLY_EVEN, /* the slow spans lose little, in all or each */
        FINDING_UNEVEN,
};

struct mean {
        double sum, weight;
};

struct cause {
        uint64_t count, excess, late, with_wakeups; /* as in struct pmud_cause_total */
        /* For each counter: its mean in these spans, and its value in a typical span of their threads. */
        struct mean values[PMUD_MAX_EVENTS], typical[PMUD_MAX_EVENTS];
};

struct worst_span {
        struct pmud_slow_span head; /* its tid is 0 if that is not known */
        uint32_t pid;
        uint32_t known; /* a bit for each of `values` */
        uint64_t values[PMUD_MAX_EVENTS];
        bool is_named; /* `thread` is final: since it was saved, the tid may have been reused */
        char thread[16];
        struct place places[PMUD_SPAN_PLACES];
        struct timeline *timeline; /* one reference; may be NULL */
};

/* The region with the highest median of the first counter. `count` is 0 if there is none. */
struct slowest_thread {
        uint32_t pid, tid;
        uint64_t count, typical;
        bool has_causes; /* it has more counters than the first */
};

struct explanation {
        /* The row's spans: those that were judged, with their sum, and those that were not. */
        uint64_t judged, judged_sum;
        uint64_t unread; /* their thread was writing at every try, or died in mid-write */

        struct baseline *baseline; /* until explanation_complete() */
        struct slowest_thread slowest_thread;

        struct named_counter *counters;
        size_t n_counters;
        struct mean typical[PMUD_MAX_EVENTS];
        struct cause causes[PMUD_CAUSES];
        struct places places; /* of all causes */
        struct stack_totals stacks;
        uint64_t lost_captures; /* samples and waits of slow spans that were lost, or could not be unwound */
        /* Whether any of its processes was watched for stacks; and why one was not, with the next step, or
         * "". */
        bool was_watched;
        char why_no_stacks[256];
        /* The worst of all and of recent time, PMUD_KEPT_SPANS at most, the worst first. */
        struct worst_span *worst;
        size_t n_worst;
};

/* Adds a region's slow spans, read together with `spans`, to its first counter's row. 0 or -ENOMEM. */
int explanation_add(struct row *row, const struct region *region, const struct slow_reading *slow,
                    const struct histogram *spans);
/*
 * Adds the totals by cause and the worst spans of one reading; `places` has PMUD_SPAN_PLACES for each span.
 * `*explanation` may be NULL at first. 0 or -ENOMEM.
 */
int explanation_add_slow(struct explanation **explanation, uint32_t pid, const struct named_counter *counters,
                         unsigned n_counters, const struct slow_spans *slow, const struct place *places);
/* Adds each counter's median of so many spans to the typical values. 0 or -ENOMEM. */
int explanation_add_typical(struct explanation *explanation, const struct named_counter *counters,
                            unsigned n_counters, const uint64_t *medians, const uint64_t *counts);
/* Adds another row's explanation to this row's. `now_ns` decides which spans are recent. 0 or -ENOMEM. */
int explanation_merge(struct row *row, const struct explanation *other, uint64_t now_ns);
void explanation_free(struct explanation *explanation);

static inline double mean_of(struct mean mean)
{
        return mean.weight > 0 ? mean.sum / mean.weight : 0;
}

enum meaning counter_meaning(const struct named_counter *counter);
/* The number of the first counter with that meaning, or -1. */
int explanation_find(const struct explanation *explanation, enum meaning meaning);

/* Call this last. Medians are rounded, so it limits the typical time on the CPU to the typical time. */
void explanation_cap_typical(struct explanation *explanation);

/* The number of slow spans and their excess, over all causes. */
uint64_t explanation_slow(const struct explanation *explanation);
double explanation_excess(const struct explanation *explanation);
/* One cause's part of that excess, from 0 to 1. */
double explanation_part(const struct explanation *explanation, enum pmud_cause cause);
/* The part of the judged spans' sum, with the slow ones' late starts, that is excess, from 0 to 1. */
double explanation_share(const struct explanation *explanation);
/* Whether that part is too small to matter to throughput. */
bool explanation_is_trivial(const struct explanation *explanation);
/* Whether some time is called blocked that may have been a wait for a CPU after the wake-up. */
bool explanation_misses_wakeups(const struct explanation *explanation);
/* The part of a cause's excess that is at none of its places. */
uint64_t explanation_elsewhere(const struct explanation *explanation, enum pmud_cause cause);
/* Lists the causes that have spans or a share, the one with the most excess first, and returns their number.
 */
size_t explanation_rank(const struct explanation *explanation, enum pmud_cause causes[PMUD_CAUSES]);
/* Of the counters that have no meaning of their own, the one that rose most in those spans, or -1. */
int explanation_most_risen(const struct explanation *explanation, enum pmud_cause cause);

/* How many slow spans have only their time, and so the cause `unknown`. */
uint64_t explanation_only_timed(const struct explanation *explanation);

/* The thread whose spans are typically far longer than those of the whole row, or NULL. */
const struct slowest_thread *row_slow_thread(const struct row *row);
/* For a row that has an explanation. docs/scopes.md gives the rules. */
enum finding row_finding(const struct row *row);
/* The JSON value of `finding`. */
const char *finding_name(enum finding finding);

static inline uint64_t span_weight(const struct worst_span *span)
{
        return pmud_span_weight(&span->head, span->values[0]);
}

bool span_is_recent(const struct worst_span *span, uint64_t now_ns);
/* Looks up its thread's name, unless it has one. That is "" if the thread has ended or is hidden. */
void span_name_thread(struct worst_span *span);

/* A report of regions while it is made. Set the choices in the first block, and zero the rest. */
struct region_report {
        bool merge;
        bool by_service;       /* a merge keeps services and containers apart */
        bool by_spelling;      /* and two spellings of one counter */
        bool explain;          /* the rows of first counters get explanations */
        bool lists_only_worst; /* of a region's first spans, all are added up but only the worst is listed */
        bool packs;            /* rows that are not merged are packed: see packed.h */
        const char *name;      /* only the regions of this name; NULL for all */
        bool only_new;         /* each reading of a region adds only the spans since the one before */
        uint64_t after_id;     /* files up to this id are left out, as those of an earlier run */
        const struct metric_list *metrics; /* each region gets a row for each; may be NULL */
        size_t max_metrics;                /* rows of those; 0 is no limit */

        struct report report;
        uint64_t metrics_left_out;  /* readings of regions that found no row below `max_metrics` */
        void *index, *metric_index; /* of the rows, for tsearch(3) */
};

/* Adds the files that have ended, and frees them. 0 or -ENOMEM. */
int region_report_add_ended(struct region_report *regions, struct region_set *set);
/* Takes over the set's losses and sorts the rows, which completes the report. 0 or -ENOMEM. */
int region_report_complete(struct region_report *regions, struct region_set *set);
/* Adds all files, and completes the report. 0 or -ENOMEM. */
int region_report_add_all(struct region_report *regions, struct region_set *set);
/*
 * Adds the rows of a complete report, and leaves this one complete. They are run number `run`, from 1, of a
 * repeated command; with 0 they keep the runs that they have. Metrics are worked out anew. 0 or -ENOMEM.
 */
int region_report_add_report(struct region_report *regions, const struct report *other, unsigned run);
/* Returns the report, which the caller clears, and starts an empty one with the same choices. */
struct report region_report_take(struct region_report *regions);
/* The same, but the metrics stay and go on adding up. */
struct report region_report_take_rows(struct region_report *regions);
/* Frees the rows and keeps the choices. */
void region_report_clear(struct region_report *regions);

/* The order of a report's regions. Returns 0 for the rows of one region, or of one merge. */
int region_targets_compare(const struct target *a, const struct target *b);
/* Sorts the rows of a loaded report in that order. Returns one that is there twice, or NULL. */
const struct row *region_rows_sort(struct report *report);
