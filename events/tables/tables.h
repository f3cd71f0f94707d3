/*
 * Event files, in perf's JSON format, which define events, recipes and metrics. They come from three places,
 * and are loaded in this order: the operator's files, pmud's own (the *.json of this folder), and the
 * vendors' tables.
 *
 *   entry        an event or a recipe, as a file defines it
 *   recipe       a name for a sum of events over a family of PMUs, such as mem-read
 *   definition   a metric, as a file defines it
 *
 * A name may have several entries or definitions, for different hardware.
 */
#pragma once

#include "base/machine/machine.h"
#include "base/machine/words.h"

#define EVENTS_FOLDER PMUD_SYSCONFDIR "/pmud/events"

struct file_entry {
        struct pmu_alias alias; /* a recipe's terms are its addends, separated by ';' */
        const char *pmus;       /* patterns for PMUs' names and families; NULL for the core */
        const char *compat;     /* a regular expression for the PMU's identifier, or NULL */
        const char *class;      /* events of one class can share a counter; or NULL */
        const char *problem;    /* if set, the event cannot be used, and this says why */
        uint64_t code;          /* the bits that a member of a class adds to config */
        uint64_t cores;         /* a bit for each kind of core that the file is for */
        size_t order;           /* of loading; of two entries with one name, the earlier wins */
        double mean_latency;    /* at retirement, in cycles, as its vendor measured it; or NAN */
        bool from_perf;         /* from one of perf's tables, which a mapfile chose */
        bool recipe;
        double bytes_per_count, bytes_per_unit; /* a recipe has at most one; 0 is none */
};

/* Only definitions that apply to this machine are kept. */
struct metric_definition {
        const char *name, *text, *groups, *description, *unit;
        const char *unavailable; /* if `text` is NULL: why the name has no formula on this machine */
        const struct pmu *core;  /* set if it is for just one of several kinds of core */
        double scale;
        bool from_perf;
};

struct event_files {
        /* The caller sets these four, and zeroes the rest. */
        const struct machine *machine;
        const struct pmu *const *cores; /* a PMU for each kind of core */
        size_t n_cores;
        bool no_descriptions; /* saves a third of the memory */

        bool loaded;
        bool has_table;             /* a mapfile had a line for this CPU */
        char cpu_id[CPU_ID_MAX];    /* of the first kind of core */
        struct file_entry *entries; /* by name, then order */
        size_t count;
        struct metric_definition *metrics; /* in the order of loading */
        size_t n_metrics;
        char **strings; /* owns every string of the entries and definitions */
        size_t n_strings;
};

/* Loads the files, unless that is done already. What cannot be read is left out with a warning. */
void event_files_load(struct event_files *files);
void event_files_clear(struct event_files *files);

/* The entries of one name lie from the result up to `end`. */
const struct file_entry *event_files_find(const struct event_files *files, const char *name,
                                          const struct file_entry **end);
bool file_entry_fits(const struct event_files *files, const struct file_entry *entry, const struct pmu *pmu);
/* The first entry of this name that fits the PMU and is no recipe, or NULL. */
const struct file_entry *file_entry_find(const struct event_files *files, const struct pmu *pmu,
                                         const char *name, bool with_class);
/* Whether libpfm4 may know bits of this event that the entry lacks. */
bool file_entry_may_lack_bits(const struct file_entry *entry, const struct pmu *pmu);
/* Fails with the entry's `problem`. */
int file_entry_fail(const struct file_entry *entry, struct pmud_error *error);

/*
 * On Intel's cores, event select 0 is no event. With a few unit masks, every kernel takes it for an event of
 * a fixed counter. Returns patterns for the names of that event, or NULL for any other config.
 */
const char *fixed_counter_names(uint64_t config);

/* How a typed name is compared with a definition. */
struct metric_match {
        bool as_group; /* with its groups, and not with its name */
        bool exact;    /* else neither letter case nor a dash for an underscore matters */
};

bool metric_definition_matches(const struct metric_definition *definition, const char *typed,
                               struct metric_match match, const struct pmu *core);
/*
 * The matching definition that takes precedence, or NULL. `core` may be NULL for any kind. With `perf_first`,
 * those of perf's tables go before the operator's and pmud's own.
 */
const struct metric_definition *metric_definition_best(const struct event_files *files, const char *typed,
                                                       struct metric_match match, const struct pmu *core,
                                                       bool perf_first);
/* The metric that a user means by a name, or a member of the group that they mean; `match` says which. */
const struct metric_definition *metric_definition_find(const struct event_files *files, const char *typed,
                                                       const struct pmu *core, struct metric_match *match);

/* Whether an extended regular expression matches all of `text`, or all up to a '-'. */
bool regex_matches(const char *expression, const char *text);
