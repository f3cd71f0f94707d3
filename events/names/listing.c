/* Lists a catalog's names, for `pmuctl events` and for suggestions. */
#include "events/names/internal.h"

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

void catalog_list(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        for (const struct name_source *const *source = catalog->name_sources; *source; source++)
                if ((*source)->list)
                        (*source)->list(catalog, visit, context);
}
