/*
 * How a name becomes an event. list.c cuts the text into events, resolve.c asks each source in turn what a
 * name means on each PMU, and terms.c lays the answer and the user's own terms into the PMU's fields.
 *
 *   catalog   all the event names of one machine
 *   source    one place where names are defined: the kernel's generic events, sysfs, event files, libpfm4
 *   meaning   a source's answer for one name on one PMU
 *   part      the encoding of an event on one PMU; an event has one for each kind of core, or each box
 */
#pragma once

#include "base/array.h"
#include "base/counter.h"
#include "base/machine/words.h"
#include "events/names/names.h"

#define EVENTS_FOLDER PMUD_SYSCONFDIR "/pmud/events"
#define TABLES_FOLDER PMUD_DATADIR "/pmud/events"
#define ADVICE_FOR_TABLES "install pmud-events, or put perf's JSON event files for the CPU in " EVENTS_FOLDER

struct catalog {
        const struct machine *machine;
        const struct name_source *const *name_sources; /* in the order of lookup; NULL ends them */
        /* The machine's PMUs, cores first, with a stand-in if it has no core PMU. */
        const struct pmu **pmus;
        size_t n_pmus, n_cores;
        bool hybrid;
        bool no_descriptions;
        const struct pmu *software;
        struct pmu stand_in;
        /* The event files and libpfm4's models are each loaded on first use. */
        struct event_files *files;
        struct vendor *vendor;
};

/* What a name means on one PMU. Its strings are borrowed. */
struct meaning {
        struct pmu_alias alias;
        bool generic; /* `type` and `config` are the kernel's own numbers, and there are no terms */
        uint32_t type;
        uint64_t config;
        char text[96]; /* for terms that a source makes up */
};

/* One event on its way from text to encoding. */
struct request {
        struct catalog *catalog;
        struct event *event;
        struct terms terms; /* those that the user wrote */
        struct pmud_error *error;
};

struct name_source {
        /* 1 if the name means something on this PMU, 0 if not, or an error that ends the search. */
        int (*find)(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                    struct pmud_error *error);
        void (*list)(struct catalog *catalog, catalog_visitor *visit, void *context);
        /* In place of `find`, for bare names that choose their own PMUs: adds the parts itself. */
        int (*resolve)(struct request *request, const char *name);
        /* Appends to the error for an unknown name why this source could not help. May be NULL. */
        void (*explain)(struct catalog *catalog, const char *name, struct pmud_error *error);
};

extern const struct name_source generic_source, alias_source, raw_source, recipe_source, file_source,
        own_metric_source, vendor_source, mapped_metric_source;

/* The two sources of metrics end the search with this error, and list.c then adds the metric's events. */
#define NAME_IS_METRIC (-EISDIR)

#define fail_syntax(error, ...) pmud_fail(error, -EINVAL, "bad-syntax", __VA_ARGS__)
#define fail_unknown(error, ...) pmud_fail(error, -ENOENT, "unknown-event", __VA_ARGS__)

/* list.c */
void event_clear(struct event *event);
/* One event that is neither `auto` nor a metric. It is left cleared after a failure. */
int catalog_resolve_one(struct catalog *catalog, const char *text, bool needs_driver, struct event *event,
                        struct pmud_error *error);

/* metric_list.c: adds the events of item `number`. -ENOENT, with `error` untouched, if it is no metric. */
int event_list_add_metric(struct event_list *list, struct catalog *catalog, const char *name, unsigned modes,
                          unsigned number, struct pmud_error *error);

/* auto.c: this takes the event over. One of `auto` or of a metric is in the list only once. */
int event_list_add(struct event_list *list, struct event *event, struct pmud_error *error);
int event_list_add_auto(struct event_list *list, struct catalog *catalog, struct pmud_error *error);

/* listing.c */
/* Whether this PMU is the first of its family, whose events are listed only once. */
bool catalog_leads_family(const struct catalog *catalog, size_t index);
/* Visits an alias under the name by which this PMU's family is asked for it. */
void catalog_visit_alias(const struct pmu *pmu, const struct pmu_alias *alias, const char *source,
                         catalog_visitor *visit, void *context);

/* resolve.c: fills the event from one name, which it cuts up. */
int resolve_event(struct catalog *catalog, char *text, struct event *event, struct pmud_error *error);

/* generic.c: the names that mean the same on every machine. */
bool generic_find(const char *name, struct meaning *meaning);

/* absent.c: whether the PMU itself says that it lacks the event with this encoding. */
bool part_is_absent(const struct event_part *part);

/* terms.c: adds a part for `pmu` from a meaning, which may be NULL, and the request's terms. */
int request_add_part(struct request *request, const struct pmu *pmu, const struct meaning *meaning);
/* The config words of an alias by itself, with no terms of the user's. */
int alias_encode(struct catalog *catalog, const struct pmu *pmu, const struct pmu_alias *alias,
                 uint64_t config[3], struct pmud_error *error);

/* modifiers.c */
/* "k" or "uk"; "" for user mode alone, which is the default. */
static inline const char *modes_modifier(unsigned modes)
{
        if (!(modes & EVENT_KERNEL))
                return "";
        return modes & EVENT_USER ? "uk" : "k";
}
/* Adds the modes that "u", "uk" or "k=1" asks for. False if the text is something else. */
bool modifier_to_modes(const char *text, unsigned *modes);
/* Why one of perf's or libpfm4's modifiers or terms is not served; NULL if it is none of theirs. */
const char *modifier_refusal(const char *text);
/* The same, leaving out perf's single letters, which libpfm4 has as unit masks. */
const char *modifier_word_refusal(const char *text);
int modifier_fail(const char *text, struct pmud_error *error);
int event_check_modes(struct event *event, struct pmud_error *error);

/* suggest.c: each fails with what is wrong with an unknown name, and the nearest known ones. */
int suggest_event(struct catalog *catalog, const char *name, struct pmud_error *error);
int suggest_term(struct catalog *catalog, const struct pmu *pmu, const char *name, struct pmud_error *error);
int suggest_pmu(struct catalog *catalog, const char *name, struct pmud_error *error);
/* Fails with why a PMU cannot count the event: it has no type, or else it lacks the event. */
int catalog_fail_absent(const struct catalog *catalog, const struct pmu *pmu, const char *name,
                        struct pmud_error *error);
