/* The names of event files, and sums such as a+b of those that can share one counter. */
#include <inttypes.h>
#include <string.h>

#include "events/tables/files.h"

/* SiFive's selectors are a class and a mask of that class's events; the counter steps on any of them. */
static int find_sum(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                    struct pmud_error *error)
{
        char copy[EVENT_NAME_MAX + 1], *rest = copy;
        const struct file_entry *first = NULL;
        const char *stranger = NULL;
        uint64_t config = 0;

        snprintf(copy, sizeof(copy), "%s", name);
        for (char *word; (word = strsep(&rest, "+"));) {
                const struct file_entry *entry = file_entry_find(catalog, pmu, word = word_trim(word), true);

                if (!entry) {
                        stranger = stranger ?: word;
                        continue;
                }
                if (entry->problem)
                        return file_entry_fail(entry, error);
                first = first ?: entry;
                if (strcmp(first->class, entry->class) != 0)
                        return fail_syntax(
                                error,
                                "%s is of the class \"%s\" and %s of the class \"%s\", "
                                "and a counter takes events of one class; put a comma between them to use two counters",
                                first->alias.name, first->class, entry->alias.name, entry->class);
                config |= entry->code;
        }
        if (!first)
                return 0;
        if (stranger && (!*stranger || generic_find(stranger, meaning)))
                return fail_syntax(
                        error, "\"%s\" cannot share a counter with %s; join only events of the class \"%s\"",
                        stranger, first->alias.name, first->class);
        if (stranger)
                return suggest_event(catalog, stranger, error);
        snprintf(meaning->text, sizeof(meaning->text), "config=0x%" PRIx64, config);
        meaning->alias.terms = meaning->text;
        return 1;
}

/* The kernel drops the bits of a filter that its fields do not cover, and would count something else. */
static int check_filter(struct catalog *catalog, const struct pmu *pmu, const struct pmu_alias *alias,
                        struct pmud_error *error)
{
        uint64_t config[3];
        int r = alias_encode(catalog, pmu, alias, config, error);

        for (size_t i = 0; i < pmu->n_formats; i++)
                config[pmu->formats[i].word] &= ~pmu->formats[i].mask;
        if (r < 0 || !config[1])
                return r;
        return pmud_fail(
                error, -EOPNOTSUPP, "no-such-counter",
                "%s needs a filter that the driver of %s does not offer; choose an event without one",
                alias->name, pmu->name);
}

static int use_entry(struct catalog *catalog, const struct pmu *pmu, const struct file_entry *entry,
                     struct meaning *meaning, struct pmud_error *error)
{
        int r = 0;

        if (entry->problem)
                return file_entry_fail(entry, error);
        /* vendor.c chooses between the two codes. */
        if (file_entry_may_lack_bits(entry, pmu))
                r = vendor_source.find(catalog, pmu, entry->alias.name, meaning, error);
        if (r != 0)
                return r;
        if (entry->mapped && strstr(entry->alias.terms, "config1=") &&
            (r = check_filter(catalog, pmu, &entry->alias, error)) < 0)
                return r;
        meaning->alias = entry->alias;
        return 1;
}

static int find(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                struct pmud_error *error)
{
        const struct file_entry *entry = file_entry_find(catalog, pmu, name, false);

        if (entry)
                return use_entry(catalog, pmu, entry, meaning, error);
        if (pmu->kind != PMU_CORE)
                return 0;
        /* A file that defines a name for one kind of core must not take libpfm4's away from the others. */
        for (size_t i = 0; i < catalog->n_cores; i++)
                if (file_entry_find(catalog, catalog->pmus[i], name, false))
                        return vendor_source.find(catalog, pmu, name, meaning, error);
        return strchr(name, '+') ? find_sum(catalog, pmu, name, meaning, error) : 0;
}

static void list(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        const struct event_files *files = event_files_get(catalog);

        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];
                const char *last = "";

                for (size_t j = 0; j < files->count && catalog_leads_family(catalog, i); j++) {
                        const struct file_entry *entry = &files->entries[j];
                        const struct pmu_alias *alias = &entry->alias;

                        if (entry->recipe || name_is(alias->name, last) ||
                            !file_entry_fits(catalog, entry, pmu))
                                continue;
                        last = alias->name;
                        catalog_visit_alias(pmu, alias, "file", visit, context);
                }
        }
}

/* Says so if the name is that of another machine's PMU. */
static void explain(struct catalog *catalog, const char *name, struct pmud_error *error)
{
        const struct file_entry *end, *entry = event_files_find(catalog, name, &end);

        if (entry == end || !entry->pmus || entry->compat)
                return;

        const char *last = strrchr(entry->pmus, '|');
        char pmu[NAME_MAX + 1];
        last = last ? last + 1 : entry->pmus;
        name_fold_copy(pmu, sizeof(pmu), last, strlen(last));

        const char *module = machine_missing_module(catalog->machine, pmu);
        pmud_error_append(error, " (the event files have it for the PMU %s, which this machine lacks",
                          name_after(entry->pmus, "cpu_") ? name_after(pmu, "uncore_") ?: pmu : pmu);
        if (module)
                pmud_error_append(error, "; load its driver with `modprobe %s`", module);
        pmud_error_append(error, ")");
}

const struct name_source file_source = { find, list, .explain = explain };
