#include <string.h>

#include "base/events/files.h"

/* The kernel always has it, whether or not a capture lists it. */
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

void catalog_free(struct catalog *catalog)
{
        if (!catalog)
                return;
        event_files_free(catalog->files);
        vendor_free(catalog->vendor);
        free(catalog->pmus);
        free(catalog);
}

int catalog_fail_absent(const struct catalog *catalog, const struct pmu *pmu, const char *name,
                        struct pmud_error *error)
{
        if (!pmu->sources)
                return pmud_fail(
                        error, -EOPNOTSUPP, "no-pmu",
                        "%s needs a core PMU, and this machine has none, as is usual in a virtual machine "
                        "without a virtual PMU; turn that on in the hypervisor, or count ticks and software "
                        "events such as task-clock",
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

bool catalog_leads_family(const struct catalog *catalog, size_t index)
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
