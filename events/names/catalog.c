/*
 * A catalog: the PMUs on which names are looked for, and the order of the sources. The three smallest kinds
 * of source are here too: a PMU's aliases, raw codes, and the names of metrics.
 */
#include "events/names/catalog.h"

/* This is the documented order in which a name is looked up. */
static const struct name_source *const name_sources[] = {
        &generic_source,      &alias_source,  &raw_source,         &recipe_source, &file_source,
        &local_metric_source, &vendor_source, &perf_metric_source, NULL,
};

/* The kernel always has the software PMU, whether or not a capture lists it. */
static const struct pmu unlisted_software = {
        .name = "software",
        .family = "software",
        .kind = PMU_SOFTWARE,
        .has_type = true,
        .type = PERF_TYPE_SOFTWARE,
};

int catalog_new(struct catalog **ret, const struct machine *machine, struct pmud_error *error)
{
        CLEANUP(freep) struct catalog *catalog = calloc(1, sizeof(*catalog));
        size_t drivers = 0;

        *ret = NULL;
        if (catalog)
                catalog->pmus = calloc(machine->n_pmus + 2, sizeof(struct pmu *));
        if (!catalog || !catalog->pmus)
                return pmud_fail_memory(error);
        catalog->machine = machine;
        catalog->name_sources = name_sources;

        if (machine->n_pmus == 0 || machine->pmus[0]->kind != PMU_CORE) {
                catalog->stand_in = (struct pmu){
                        .name = "cpu", .family = "cpu", .kind = PMU_CORE, .cpus = machine->online
                };
                catalog->pmus[catalog->n_pmus++] = &catalog->stand_in;
        }
        for (size_t i = 0; i < machine->n_pmus; i++)
                catalog->pmus[catalog->n_pmus++] = machine->pmus[i];
        catalog->software = machine_find_pmu(machine, "software");
        if (!catalog->software)
                catalog->pmus[catalog->n_pmus++] = catalog->software = &unlisted_software;

        for (size_t i = 0; i < catalog->n_pmus && catalog->pmus[i]->kind == PMU_CORE; i++) {
                catalog->n_cores++;
                drivers += catalog->pmus[i]->has_type;
        }
        catalog->hybrid = drivers > 1;
        catalog->files = (struct event_files){ machine, catalog->pmus, catalog->n_cores };
        *ret = take_pointer(&catalog);
        return 0;
}

void catalog_drop_descriptions(struct catalog *catalog)
{
        catalog->files.no_descriptions = true;
}

const struct event_files *catalog_files(struct catalog *catalog)
{
        event_files_load(&catalog->files);
        return &catalog->files;
}

void catalog_free(struct catalog *catalog)
{
        if (!catalog)
                return;
        event_files_clear(&catalog->files);
        free(catalog->vendor);
        free(catalog->pmus);
        free(catalog);
}

bool catalog_first_of_family(const struct catalog *catalog, size_t index)
{
        return index == 0 || strcmp(catalog->pmus[index]->family, catalog->pmus[index - 1]->family) != 0;
}

void catalog_visit_alias(const struct pmu *pmu, const struct pmu_alias *alias, const char *source,
                         catalog_visitor *visit, void *context)
{
        struct catalog_entry entry = { alias->name, alias->name, pmu->sources ? pmu->family : NULL, source,
                                       alias->description ?: alias->terms };
        char name[2 * NAME_MAX + 3];

        if (pmu->kind != PMU_CORE) {
                snprintf(name, sizeof(name), "%s/%s/", pmu->family, alias->name);
                entry.name = name;
        }
        visit(context, &entry);
}

void catalog_list(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        for (const struct name_source *const *source = catalog->name_sources; *source; source++)
                if ((*source)->list)
                        (*source)->list(catalog, visit, context);
}

static int find_alias(struct catalog *catalog, const struct pmu *pmu, const char *name,
                      struct meaning *meaning, struct pmud_error *error)
{
        const struct pmu_alias *alias = pmu_find_alias(pmu, name);

        if (alias)
                meaning->alias = *alias;
        return alias != NULL;
}

static void list_aliases(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        struct meaning meaning;

        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];
                const struct pmu *before = catalog_first_of_family(catalog, i) ? NULL : catalog->pmus[i - 1];

                for (size_t j = 0; j < pmu->n_aliases && !pmu->traces; j++) {
                        const struct pmu_alias *alias = &pmu->aliases[j];
                        bool listed = (before && pmu_find_alias(before, alias->name)) ||
                                      (pmu->kind == PMU_CORE && generic_find(alias->name, &meaning));

                        if (!listed)
                                catalog_visit_alias(pmu, alias,
                                                    pmu->sources & PMU_IN_SYSFS ? "sysfs" : "device-tree",
                                                    visit, context);
                }
        }
}

const struct name_source alias_source = { find_alias, list_aliases };

/* r01c2 is a raw code of the core, or of a PMU that the user names; ru0101 one of the PMU named "uncore". */
static int find_raw(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                    struct pmud_error *error)
{
        const char *uncore = name_after(name, "ru"), *digits = uncore ?: name_after(name, "r");
        uint64_t config;
        int r = digits ? word_to_hex(digits, &config) : -EINVAL;

        if (r == -EINVAL)
                return 0;
        if (r < 0)
                return fail_syntax(error, "the raw event %s is too big; the maximum is 0xffffffffffffffff",
                                   name);
        if (uncore && !name_is(pmu->name, "uncore")) {
                if (machine_find_pmu(catalog->machine, "uncore"))
                        return 0;
                return pmud_fail(
                        error, -EOPNOTSUPP, "no-pmu",
                        "%s is a raw event on the PMU named \"uncore\", which this machine does not have; "
                        "name one from `pmuctl pmus`, as in PMU/config=0x%llx/",
                        name, (unsigned long long)config);
        }
        snprintf(meaning->text, sizeof(meaning->text), "config=0x%llx", (unsigned long long)config);
        meaning->alias.terms = meaning->text;
        return 1;
}

const struct name_source raw_source = { find_raw };

static int resolve_metric(struct request *request, const char *name, bool from_perf)
{
        struct metric_match match;
        const struct metric_definition *found =
                metric_definition_find(catalog_files(request->catalog), name, NULL, &match);

        return found && found->from_perf == from_perf ? NAME_IS_METRIC : 0;
}

static int resolve_local_metric(struct request *request, const char *name)
{
        return resolve_metric(request, name, false);
}

static int resolve_perf_metric(struct request *request, const char *name)
{
        return resolve_metric(request, name, true);
}

const struct name_source local_metric_source = { .resolve = resolve_local_metric };
const struct name_source perf_metric_source = { .resolve = resolve_perf_metric };
