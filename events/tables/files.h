/* Event files, in perf's JSON format: an operator's, pmud's own, and the vendors' tables. */
#pragma once

#include <json.h>

#include "events/names/internal.h"
#include "events/tables/file_members.h"

#define EVENT_FILE_MAX (32 << 20)
#define EVENT_FILES_MAX 1024
#define RECIPE_SUM_MAX 8

struct file_entry {
        struct pmu_alias alias; /* a recipe's terms are its addends, separated by ';' */
        char *pmus;             /* patterns for names and families; NULL for the core */
        char *compat;           /* a regular expression for the PMU's identifier, or NULL */
        char *class;            /* events of one class can share a counter; or NULL */
        char *problem;          /* why the event is left out, and only its name is kept; or NULL */
        uint64_t code;          /* what a member of a class adds to config */
        uint64_t cores;         /* a bit for each kind of core that the file is for */
        size_t order;           /* of two entries with one name, the earlier holds */
        bool mapped;            /* from one of perf's tables, which a mapfile chose */
        bool recipe;
        double bytes_per_count, bytes_per_unit; /* a recipe has at most one; 0 is none */
};

struct event_files {
        struct file_entry *entries; /* by name, then order */
        size_t count;
        char cpu_id[CPU_ID_MAX];           /* of the first kind of core */
        bool has_table;                    /* a mapfile had a line for this CPU */
        struct metric_definition *metrics; /* in the order of loading */
        size_t n_metrics;
};

/* What an entry's meaning depends on, beside its members. */
struct entry_context {
        bool intel;  /* the cores are Intel's, on which event 0 is no event */
        bool system; /* it is in one of perf's sys/ folders */
        bool no_description;
};

/* metric_file.c: keeps an object that defines a metric. 0, -EINVAL with what is wrong, or -ENOMEM. */
int metric_file_add(struct event_files *files, struct members *members, const struct entry_context *context,
                    uint64_t cores, bool mapped, char *problem, size_t size);
/* Drops all but the first `count` metrics. */
void metric_file_drop(struct event_files *files, size_t count);

/*
 * file_entry.c: 1 for an event, 0 for a metric or the like, -EINVAL for an object without a name, or -ENOMEM.
 * `problem` says what is wrong with it, or is "".
 */
int file_entry_read(struct file_entry *entry, struct members *members, const struct entry_context *context,
                    char *problem, size_t size);
void file_entry_clear(struct file_entry *entry);
/* A member as text, also if it is a number; NULL if it is absent or null. */
const char *json_text(json_object *object, const char *key);

/* file_load.c: the catalog's entries, loaded on first use. Never NULL, but empty without memory. */
const struct event_files *event_files_get(struct catalog *catalog);
void event_files_free(struct event_files *files);
/* Whether an extended regular expression matches all of `text`, or all up to a '-'. */
bool regex_matches(const char *expression, const char *text);

/* file_find.c: the entries of one name lie from the result up to `end`. */
const struct file_entry *event_files_find(struct catalog *catalog, const char *name,
                                          const struct file_entry **end);
bool file_entry_fits(const struct catalog *catalog, const struct file_entry *entry, const struct pmu *pmu);
/* The first entry of this name that fits the PMU and is no recipe, or NULL. */
const struct file_entry *file_entry_find(struct catalog *catalog, const struct pmu *pmu, const char *name,
                                         bool with_class);
/* Whether libpfm4 may know bits of this event that the entry lacks. */
bool file_entry_may_lack_bits(const struct file_entry *entry, const struct pmu *pmu);
/* Fails with why the entry is left out. */
int file_entry_fail(const struct file_entry *entry, struct pmud_error *error);
