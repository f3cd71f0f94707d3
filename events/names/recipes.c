/*
 * Recipes: names for a sum of events over a family of PMUs, such as mem-read. A name has one recipe for each
 * kind of hardware, and the first that fits the machine holds.
 */
#include <string.h>

#include "events/tables/files.h"

/*
 * One pass over a recipe's events. It adds them to the request, or without one only checks that they exist.
 */
struct walk {
        const struct file_entry *recipe;
        struct request *request;
};

static int add_part(const struct walk *walk, const struct pmu *pmu, const struct pmu_alias *alias,
                    const char *more)
{
        const struct file_entry *recipe = walk->recipe;
        struct meaning meaning = { *alias };
        char terms[2 * ALIAS_TEXT_MAX];

        if (!walk->request)
                return 1;
        snprintf(terms, sizeof(terms), "%s,%s", alias->terms, more ?: "");
        meaning.alias.terms = terms;
        if (recipe->bytes_per_count || recipe->bytes_per_unit) {
                meaning.alias.scale = recipe->bytes_per_count ?: recipe->bytes_per_unit * alias->scale;
                meaning.alias.unit = "B";
        }
        return request_add_part(walk->request, pmu, &meaning) ?: 1;
}

/* An addend is "TERMS" or "PATTERN[,TERMS]", where the pattern stands for every alias that it matches. */
static int add_addend(const struct walk *walk, const struct pmu *pmu, char *addend)
{
        int r = 0;

        if (addend[strcspn(addend, ",=")] == '=')
                return add_part(walk, pmu,
                                &(struct pmu_alias){ walk->recipe->alias.name, addend, .scale = 1 }, NULL);

        const char *pattern = strsep(&addend, ",");
        for (size_t i = 0; i < pmu->n_aliases && r >= 0; i++)
                if (name_matches(pattern, pmu->aliases[i].name))
                        r = add_part(walk, pmu, &pmu->aliases[i], addend);
        return r;
}

/*
 * Walks every PMU that the recipe fits. 0 if there is none, or one lacks an addend: that sum would be wrong.
 */
static int follow(const struct catalog *catalog, const struct walk *walk, const struct pmu **first)
{
        *first = NULL;
        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];
                char copy[ALIAS_TEXT_MAX], *rest = copy;

                if (!file_entry_fits(catalog, walk->recipe, pmu))
                        continue;
                *first = *first ?: pmu;
                snprintf(copy, sizeof(copy), "%s", walk->recipe->alias.terms);
                for (char *addend; (addend = strsep(&rest, ";"));) {
                        int r = add_addend(walk, pmu, addend);

                        if (r <= 0)
                                return r;
                }
        }
        return *first != NULL;
}

static bool fits(const struct catalog *catalog, const struct file_entry *entry, const struct pmu **first)
{
        return entry->recipe && !entry->problem && follow(catalog, &(struct walk){ entry }, first) > 0;
}

static int resolve(struct request *request, const char *name)
{
        struct catalog *catalog = request->catalog;
        const struct file_entry *end;
        const struct pmu *first;
        bool known = false;

        for (const struct file_entry *entry = event_files_find(catalog, name, &end); entry != end; entry++) {
                if (entry->recipe && entry->problem)
                        return file_entry_fail(entry, request->error);
                if (fits(catalog, entry, &first))
                        return follow(catalog, &(struct walk){ entry, request }, &first);
                known |= entry->recipe;
        }
        if (!known)
                return 0;
        pmud_fail(request->error, -EOPNOTSUPP, "no-pmu", "this machine has no PMU that a recipe for %s fits",
                  name);

        const char *module = machine_missing_module(catalog->machine, NULL);
        if (module) {
                pmud_error_append(request->error,
                                  " (virtual machines have none); on hardware, run `modprobe %s`", module);
                return -EOPNOTSUPP;
        }
        for (size_t i = catalog->n_cores; i < catalog->n_pmus; i++)
                if (catalog->pmus[i]->kernel_option && !catalog->pmus[i]->traces) {
                        pmud_error_append(request->error, "; `pmuctl pmus` shows those that lack a driver");
                        return -EOPNOTSUPP;
                }
        pmud_error_append(request->error,
                          " (virtual machines have none); if `pmuctl pmus` shows the right one, "
                          "add a recipe for it in " EVENTS_FOLDER);
        return -EOPNOTSUPP;
}

static void list(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        const struct event_files *files = event_files_get(catalog);
        const char *last = "";

        for (size_t i = 0; i < files->count; i++) {
                const struct pmu_alias *alias = &files->entries[i].alias;
                const struct pmu *first;

                if (name_is(alias->name, last) || !fits(catalog, &files->entries[i], &first))
                        continue;
                last = alias->name;
                visit(context, &(struct catalog_entry){ alias->name, alias->name, first->family, "recipe",
                                                        alias->description ?: alias->terms });
        }
}

const struct name_source recipe_source = { .list = list, .resolve = resolve };
