/* The names of event files, and sums such as a+b of those that can share one counter. */
#include <inttypes.h>
#include <string.h>

#include "base/events/files.h"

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

static int find(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                struct pmud_error *error)
{
        const struct file_entry *entry = file_entry_find(catalog, pmu, name, false);

        if (entry) {
                int r = file_entry_yields(entry, pmu) ? vendor_source.find(catalog, pmu, name, meaning, error)
                                                      : 0;

                if (r == 0)
                        meaning->alias = entry->alias;
                return r ?: 1;
        }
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

const struct name_source file_source = { find, list };
