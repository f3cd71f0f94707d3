/*
 * How a name becomes an event; for this folder and events/metrics/. list.c splits the text into events,
 * resolve.c asks each source in turn what a name means on each PMU, and terms.c encodes the answer and the
 * user's own terms in the PMU's fields.
 *
 *   catalog   all the event names of one machine
 *   source    one place where names are defined: the kernel's generic events, sysfs, event files, libpfm4
 *   meaning   a source's answer for one name on one PMU
 *   part      the encoding of an event on one PMU; an event has one for each kind of core, or each box
 */
#pragma once

#include "base/array.h"
#include "base/text.h"
#include "events/names/names.h"
#include "events/tables/tables.h"

#define BOTH_MODES (EVENT_USER | EVENT_KERNEL)
#define INTEL_EVENT_CODE 0xffff /* in config: the event select and the unit mask */
#define ADVICE_FOR_TABLES "install pmud-events, or put perf's JSON event files for the CPU in " EVENTS_FOLDER

struct catalog {
        const struct machine *machine;
        const struct name_source *const *name_sources; /* in the order of lookup; NULL ends them */
        /* The machine's PMUs, cores first, with a stand-in if it has no core PMU. */
        const struct pmu **pmus;
        size_t n_pmus, n_cores;
        bool hybrid; /* it has several kinds of core with a driver */
        const struct pmu *software;
        struct pmu stand_in;
        /* The event files and libpfm4's models are each loaded on first use. */
        struct event_files files;
        struct vendor *vendor;
};

/* What a name means on one PMU. Its strings are borrowed. */
struct meaning {
        struct pmu_alias alias;
        bool generic; /* `type` and `config` are the kernel's own numbers, and there are no terms */
        uint32_t type;
        uint64_t config;
        char text[96]; /* room for terms that a source generates */
};

/* The state of resolving one event. */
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
        /* Replaces `find`, for bare names only, in a source that chooses the PMUs and adds the parts. */
        int (*resolve)(struct request *request, const char *name);
        /* Appends to the error for an unknown name why this source could not help. May be NULL. */
        void (*explain)(struct catalog *catalog, const char *name, struct pmud_error *error);
};

extern const struct name_source generic_source, alias_source, raw_source, recipe_source, file_source,
        local_metric_source, vendor_source, perf_metric_source;

/* The two sources of metrics end the search with this error, and list.c then adds the metric's events. */
#define NAME_IS_METRIC (-EISDIR)

#define fail_syntax(error, ...) pmud_fail(error, -EINVAL, "bad-syntax", __VA_ARGS__)
#define fail_unknown(error, ...) pmud_fail(error, -ENOENT, "unknown-event", __VA_ARGS__)

/* catalog.c */
/* The event files, which the first call loads. */
const struct event_files *catalog_files(struct catalog *catalog);
/* Whether this PMU is the first of its family. A family's events are listed only once. */
bool catalog_first_of_family(const struct catalog *catalog, size_t index);
/* Visits an alias: as NAME on a core PMU, and as FAMILY/NAME/ on any other. */
void catalog_visit_alias(const struct pmu *pmu, const struct pmu_alias *alias, const char *source,
                         catalog_visitor *visit, void *context);

/* list.c */
void event_clear(struct event *event);
/* Resolves one event that is neither `auto` nor a metric. After a failure there is nothing to clear. */
int catalog_resolve_one(struct catalog *catalog, const char *text, bool needs_driver, struct event *event,
                        struct pmud_error *error);
/* Takes ownership of the event. An event that comes from `auto` or from a metric is listed only once. */
int event_list_add(struct event_list *list, struct event *event, struct pmud_error *error);

/*
 * A list of events may name a metric, so events/metrics/ provides this one function. It adds the metric's
 * events as item `number`. Returns -ENOENT, with `error` untouched, if the name is no metric.
 */
int event_list_add_metric(struct event_list *list, struct catalog *catalog, const char *name, unsigned modes,
                          unsigned number, struct pmud_error *error);

/* resolve.c */
/* Fills the event from one name. The caller clears it, also after a failure. */
int resolve_event(struct catalog *catalog, const char *name, struct event *event, struct pmud_error *error);
/* The modifier for these modes: "u", "k" or "uk", or "" for none. */
const char *modes_modifier(unsigned modes);
/* Adds the modes that "u", "uk" or "k=1" asks for. False if the text is something else. */
bool modifier_to_modes(const char *text, unsigned *modes);
/* Why pmud refuses one of perf's or libpfm4's modifiers or terms; NULL if it is none of theirs. */
const char *modifier_refusal(const char *text);
/* The same, but not for perf's single letters, which libpfm4 uses as unit masks. */
const char *modifier_word_refusal(const char *text);
int modifier_fail(const char *text, struct pmud_error *error);
/* Checks that the event can count in the modes that its modifiers ask for. */
int event_check_modes(struct event *event, struct pmud_error *error);

/* generic.c: looks up a name that means the same on every machine. */
bool generic_find(const char *name, struct meaning *meaning);

/* terms.c */
/* Adds a part for `pmu` from a meaning, which may be NULL, and the request's terms. */
int request_add_part(struct request *request, const struct pmu *pmu, const struct meaning *meaning);
/* The config words of an alias by itself, with no terms of the user's. */
int alias_encode(struct catalog *catalog, const struct pmu *pmu, const struct pmu_alias *alias,
                 uint64_t config[3], struct pmud_error *error);

/* quirks.c */
/* Whether the PMU itself says that it lacks the event with this encoding. */
bool part_is_absent(const struct event_part *part);
/* If the encoding counts only while sampled, an event to count instead; else NULL. */
const char *sampled_alternative(struct catalog *catalog, const struct pmu *pmu, uint64_t config,
                                bool sets_ldlat);

/* suggest.c: each fails with what is wrong with an unknown name, and the nearest known ones. */
int suggest_event(struct catalog *catalog, const char *name, struct pmud_error *error);
int suggest_term(struct catalog *catalog, const struct pmu *pmu, const char *name, struct pmud_error *error);
int suggest_pmu(struct catalog *catalog, const char *name, struct pmud_error *error);
/* Fails with why a PMU cannot count the event: it has no driver, or it lacks the event. */
int fail_absent(const struct pmu *pmu, const char *name, struct pmud_error *error);
