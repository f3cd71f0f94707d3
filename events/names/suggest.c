/* The messages for a name that no source knows, or whose PMU is missing. */
#include <sys/param.h>

#include "events/names/catalog.h"

#define FAR UINT_MAX
#define EDITS_MAX 4

/* The few names that are nearest to a misspelt one. */
struct nearest {
        const char *typed;
        size_t count;
        struct {
                unsigned distance;
                char name[EVENT_NAME_MAX + 1];
        } best[3];
};

static bool alike(char a, char b)
{
        return name_fold(a) == name_fold(b) || (strchr("-_.:", a) && strchr("-_.:", b));
}

/*
 * The edit distance of two words, with a swap as one edit; FAR if it is over `most`. Only the band round the
 * diagonal is filled, and most words are rejected after a few letters, so that a client's typo does not delay
 * the daemon.
 */
static unsigned edit_distance(const char *a, size_t rows, const char *b, size_t columns, unsigned most)
{
        unsigned table[3][EVENT_NAME_MAX + 2];

        if (rows > columns + most || columns > rows + most || columns > EVENT_NAME_MAX)
                return FAR;
        for (size_t i = 0; i <= rows; i++) {
                unsigned *row = table[i % 3], *above = table[(i + 2) % 3], *earlier = table[(i + 1) % 3];
                size_t first = i > most ? i - most : 0, last = MIN(columns, i + most);
                unsigned least = FAR;

                for (size_t j = first; j <= last; j++) {
                        unsigned cost = i + j;

                        if (i && j) {
                                cost = MIN(above[j - 1] + !alike(a[i - 1], b[j - 1]), above[j] + 1);
                                if (j > first)
                                        cost = MIN(cost, row[j - 1] + 1);
                                if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                                        cost = MIN(cost, earlier[j - 2] + 1);
                        }
                        row[j] = cost;
                        least = MIN(least, cost);
                }
                row[last + 1] = most + 1;
                if (least > most)
                        return FAR;
        }
        return table[rows % 3][columns] <= most ? table[rows % 3][columns] : FAR;
}

/* Keeps `name` if its `word`, the part that is compared, is among the nearest so far. */
static void nearest_offer(struct nearest *nearest, const char *word, const char *name)
{
        size_t length = strlen(nearest->typed), at = 0;
        unsigned distance =
                edit_distance(nearest->typed, length, word, strlen(word), MIN(EDITS_MAX, 1 + length / 5));

        /* The start of a name, such as an event without its unit mask, ranks behind any near miss. */
        if (distance == FAR && length >= 3 && name_after(word, nearest->typed))
                distance = EDITS_MAX + 1;
        if (distance == FAR)
                return;
        for (size_t i = 0; i < nearest->count; i++) {
                if (name_is(nearest->best[i].name, name))
                        return;
                at += nearest->best[i].distance <= distance;
        }
        if (at == ARRAY_SIZE(nearest->best))
                return;
        nearest->count = MIN(nearest->count + 1, ARRAY_SIZE(nearest->best));
        memmove(&nearest->best[at + 1], &nearest->best[at],
                (nearest->count - at - 1) * sizeof(nearest->best[0]));
        nearest->best[at].distance = distance;
        snprintf(nearest->best[at].name, sizeof(nearest->best[at].name), "%s", name);
}

/* Appends "; did you mean a, b or c?" and tells whether there was any. */
static bool nearest_append(const struct nearest *nearest, struct pmud_error *error)
{
        for (size_t i = 0; i < nearest->count; i++) {
                bool last = i + 1 == nearest->count;
                const char *separator = last ? " or " : ", ";

                pmud_error_append(error, "%s%s%s", i ? separator : "; did you mean ", nearest->best[i].name,
                                  last ? "?" : "");
        }
        return nearest->count > 0;
}

struct search {
        struct nearest nearest;
        const char *family; /* only this family's events, without their PMU; NULL for all */
};

static void offer_entry(void *context, const struct catalog_entry *entry)
{
        struct search *search = context;

        if (!search->family)
                nearest_offer(&search->nearest, entry->word, entry->name);
        else if (entry->pmu && strcmp(entry->pmu, search->family) == 0)
                nearest_offer(&search->nearest, entry->word, entry->word);
}

/* Other tools' names for things that are not one counter. */
static const char *explain_foreign(const char *name)
{
        static const struct {
                const char *names, *advice;
        } foreign[] = {
                { "PAPI_*", "PAPI defines this preset for each chip; give the native events that "
                            "`papi_avail -e` shows for it" },
                { "duration_time", "perf computes it without a counter; use ticks" },
                { "user_time|system_time",
                  "perf computes it without a counter; use task-clock for their sum" },
                { "block:*|irq:*|kmem:*|kvm:*|net:*|probe*:*|raw_syscalls:*|sched:*|syscalls:*|timer:*|mem:0x*",
                  "pmud serves no tracepoints, probes or breakpoints; use perf for those" },
        };

        for (size_t i = 0; i < ARRAY_SIZE(foreign); i++)
                if (name_matches(foreign[i].names, name))
                        return foreign[i].advice;
        return NULL;
}

int fail_absent(const struct pmu *pmu, const char *name, struct pmud_error *error)
{
        if (pmu->has_type)
                return pmud_fail(
                        error, -EOPNOTSUPP, "no-such-counter",
                        "%s cannot count \"%s\": it says that it lacks this event, which would read 0; "
                        "`pmuctl events` shows those that it has",
                        pmu->name, name);
        if (!pmu->sources)
                return pmud_fail(
                        error, -EOPNOTSUPP, "no-pmu",
                        "%s needs a core PMU, and this machine has none, "
                        "as is usual in a virtual machine without a virtual PMU; "
                        "turn that on in the hypervisor, or count ticks and software events such as task-clock",
                        name);
        if (pmu->sources & PMU_IN_SYSFS)
                return pmud_fail(
                        error, -EOPNOTSUPP, "no-driver",
                        "%s needs the PMU %s, which has no type in sysfs; see the kernel's log for its driver",
                        name, pmu->name);
        pmud_fail(error, -EOPNOTSUPP, "no-driver",
                  "%s needs the PMU %s, which is in the device tree but has no driver", name, pmu->name);
        if (pmu->kernel_option)
                pmud_error_append(error, "; load it, or boot a kernel with %s", pmu->kernel_option);
        return -EOPNOTSUPP;
}

int suggest_event(struct catalog *catalog, const char *name, struct pmud_error *error)
{
        const char *prefix = strstr(name, "::");
        struct search search = { .nearest.typed = prefix ? prefix + 2 : name };
        const char *advice = explain_foreign(name);

        if (!error)
                return -ENOENT;
        fail_unknown(error, "unknown event \"%s\"", name);
        if (advice) {
                pmud_error_append(error, ": %s", advice);
                return -ENOENT;
        }
        catalog_list(catalog, offer_entry, &search);
        if (!nearest_append(&search.nearest, error))
                pmud_error_append(error, "; `pmuctl events` lists the names");
        for (const struct name_source *const *source = catalog->name_sources; *source; source++)
                if ((*source)->explain)
                        (*source)->explain(catalog, name, error);
        return -ENOENT;
}

int suggest_term(struct catalog *catalog, const struct pmu *pmu, const char *name, struct pmud_error *error)
{
        struct search search = { .nearest.typed = name, .family = pmu->family };

        if (modifier_refusal(name))
                return modifier_fail(name, error);
        if (!pmu->has_type && pmu->n_formats == 0)
                return fail_absent(pmu, name, error);
        if (pmu_find_alias(pmu, name))
                return fail_syntax(error,
                                   "%s is an event of %s, not a field; "
                                   "give one event, without a value, between each pair of slashes",
                                   name, pmu->name);

        fail_unknown(error, "%s has no event or field \"%s\"", pmu->name, name);
        for (size_t i = 0; i < pmu->n_formats; i++)
                nearest_offer(&search.nearest, pmu->formats[i].name, pmu->formats[i].name);
        catalog_list(catalog, offer_entry, &search);
        if (nearest_append(&search.nearest, error))
                return -ENOENT;
        pmud_error_append(error, "; `pmuctl events %s` lists its events, and its fields are ", pmu->family);
        for (size_t i = 0; i < pmu->n_formats; i++)
                pmud_error_append(error, "%s, ", pmu->formats[i].name);
        pmud_error_append(error, "config, config1, config2");
        return -ENOENT;
}

int suggest_pmu(struct catalog *catalog, const char *name, struct pmud_error *error)
{
        const char *module = machine_missing_module(catalog->machine, name);
        struct nearest nearest = { .typed = name };

        fail_unknown(error, "this machine has no PMU \"%s\"", name);
        if (module) {
                pmud_error_append(error, "; load its driver with `modprobe %s`", module);
                return -ENOENT;
        }
        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];

                nearest_offer(&nearest, pmu->family, pmu->family);
                nearest_offer(&nearest, pmu->name, pmu->name);
                nearest_offer(&nearest, name_after(pmu->family, "uncore_") ?: pmu->family, pmu->family);
                if (pmu->kind == PMU_CORE && pmu->sources && name_is(name, "cpu"))
                        nearest_offer(&nearest, name, pmu->name);
        }
        if (!nearest_append(&nearest, error))
                pmud_error_append(error, "; `pmuctl pmus` lists those that it has");
        return -ENOENT;
}
