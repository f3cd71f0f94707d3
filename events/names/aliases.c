/* The names that need nothing but the PMU itself: its aliases, and raw codes. */
#include "events/names/internal.h"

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
                const struct pmu *before = catalog_leads_family(catalog, i) ? NULL : catalog->pmus[i - 1];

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

/* r01c2 on any PMU that is asked by name, else on the core; ru0101 on the PMU named "uncore". */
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
