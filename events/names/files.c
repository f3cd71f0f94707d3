/* The two sources of names from event files: single events, and recipes such as mem-read. */
#include <inttypes.h>

#include "events/names/catalog.h"

/* Encodes a+b on one counter. SiFive's selectors are a class and a mask, and count any event in the mask. */
static int find_sum(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                    struct pmud_error *error)
{
        char copy[EVENT_NAME_MAX + 1], *rest = copy;
        const struct file_entry *first = NULL;
        const char *unknown = NULL; /* the first word that is no event with a class */
        uint64_t config = 0;

        snprintf(copy, sizeof(copy), "%s", name);
        for (char *word; (word = strsep(&rest, "+"));) {
                const struct file_entry *entry =
                        file_entry_find(catalog_files(catalog), pmu, word = word_trim(word), true);

                if (!entry) {
                        unknown = unknown ?: word;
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
        if (unknown && (!*unknown || generic_find(unknown, meaning)))
                return fail_syntax(
                        error, "\"%s\" cannot share a counter with %s; join only events of the class \"%s\"",
                        unknown, first->alias.name, first->class);
        if (unknown)
                return suggest_event(catalog, unknown, error);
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

        if (r < 0 || !(config[1] & ~pmu_format_bits(pmu, 1)))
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
        if (entry->from_perf && strstr(entry->alias.terms, "config1=") &&
            (r = check_filter(catalog, pmu, &entry->alias, error)) < 0)
                return r;
        meaning->alias = entry->alias;
        return 1;
}

static int find_entry(struct catalog *catalog, const struct pmu *pmu, const char *name,
                      struct meaning *meaning, struct pmud_error *error)
{
        const struct file_entry *entry = file_entry_find(catalog_files(catalog), pmu, name, false);

        if (entry)
                return use_entry(catalog, pmu, entry, meaning, error);
        if (pmu->kind != PMU_CORE)
                return 0;
        /* If a file defines the name for another kind of core only, this kind still gets libpfm4's event. */
        for (size_t i = 0; i < catalog->n_cores; i++)
                if (file_entry_find(catalog_files(catalog), catalog->pmus[i], name, false))
                        return vendor_source.find(catalog, pmu, name, meaning, error);
        return strchr(name, '+') ? find_sum(catalog, pmu, name, meaning, error) : 0;
}

static void list_entries(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        const struct event_files *files = catalog_files(catalog);

        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];
                const char *last = "";

                for (size_t j = 0; j < files->count && catalog_first_of_family(catalog, i); j++) {
                        const struct file_entry *entry = &files->entries[j];
                        const struct pmu_alias *alias = &entry->alias;

                        if (entry->recipe || name_is(alias->name, last) ||
                            !file_entry_fits(&catalog->files, entry, pmu))
                                continue;
                        last = alias->name;
                        catalog_visit_alias(pmu, alias, "file", visit, context);
                }
        }
}

/* Says so if the name is that of another machine's PMU. */
static void explain(struct catalog *catalog, const char *name, struct pmud_error *error)
{
        const struct file_entry *end, *entry = event_files_find(catalog_files(catalog), name, &end);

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

const struct name_source file_source = { find_entry, list_entries, .explain = explain };

/* One pass over a recipe's events: it adds them to `request`, or if that is NULL checks that they exist. */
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

/* Walks every PMU that the recipe fits. Returns 0 if there is none, or if one of them lacks an addend. */
static int walk_pmus(const struct catalog *catalog, const struct walk *walk, const struct pmu **first)
{
        *first = NULL;
        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];
                char copy[ALIAS_TEXT_MAX], *rest = copy;

                if (!file_entry_fits(&catalog->files, walk->recipe, pmu))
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

static bool recipe_fits(const struct catalog *catalog, const struct file_entry *entry,
                        const struct pmu **first)
{
        return entry->recipe && !entry->problem && walk_pmus(catalog, &(struct walk){ entry }, first) > 0;
}

/* A name has one recipe for each kind of hardware. The first that fits the machine is used. */
static int resolve_recipe(struct request *request, const char *name)
{
        struct catalog *catalog = request->catalog;
        const struct file_entry *end;
        const struct pmu *first;
        bool known = false;

        for (const struct file_entry *entry = event_files_find(catalog_files(catalog), name, &end);
             entry != end; entry++) {
                if (entry->recipe && entry->problem)
                        return file_entry_fail(entry, request->error);
                if (recipe_fits(catalog, entry, &first))
                        return walk_pmus(catalog, &(struct walk){ entry, request }, &first);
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

static void list_recipes(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        const struct event_files *files = catalog_files(catalog);
        const char *last = "";

        for (size_t i = 0; i < files->count; i++) {
                const struct pmu_alias *alias = &files->entries[i].alias;
                const struct pmu *first;

                if (name_is(alias->name, last) || !recipe_fits(catalog, &files->entries[i], &first))
                        continue;
                last = alias->name;
                visit(context, &(struct catalog_entry){ alias->name, alias->name, first->family, "recipe",
                                                        alias->description ?: alias->terms });
        }
}

const struct name_source recipe_source = { .list = list_recipes, .resolve = resolve_recipe };
