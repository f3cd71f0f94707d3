/* Sets up a catalog: the PMUs on which names are looked for, and the sources that are asked. */
#include "events/tables/files.h"

/* This is the documented order in which a name is looked up. */
static const struct name_source *const name_sources[] = {
        &generic_source,    &alias_source,  &raw_source,           &recipe_source, &file_source,
        &own_metric_source, &vendor_source, &mapped_metric_source, NULL,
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
        *ret = take_pointer(&catalog);
        return 0;
}

void catalog_drop_descriptions(struct catalog *catalog)
{
        catalog->no_descriptions = true;
}

void catalog_free(struct catalog *catalog)
{
        if (!catalog)
                return;
        event_files_free(catalog->files);
        free(catalog->vendor);
        free(catalog->pmus);
        free(catalog);
}
