/* One PMU: what its name implies, its fields and its aliases. */
#include <string.h>

#include "base/machine/internal.h"
#include "base/machine/traits.h"

/* Boxes end in "_3", or outside the core in an address, as smmuv3_pmcg_ff88840 does. */
static size_t family_length(const char *name, bool core)
{
        const char *mark = strrchr(name, '_');

        if (!mark || mark == name || !mark[1])
                return strlen(name);

        size_t length = strlen(mark + 1);
        bool number = strspn(mark + 1, DIGITS) == length;
        bool address = !core && length > 3 && strspn(mark + 1, HEX_DIGITS) == length && strpbrk(mark, DIGITS);
        return number || address ? (size_t)(mark - name) : strlen(name);
}

struct pmu *machine_add_pmu(struct machine *machine, const char *name, bool core)
{
        const struct pmu_traits *traits = pmu_traits;
        struct pmu *pmu = calloc(1, sizeof(*pmu)), **slot;

        if (!pmu)
                return NULL;
        while (traits->names && !name_matches(traits->names, name))
                traits++;

        if (traits->flags & TRAIT_SOFTWARE)
                pmu->kind = PMU_SOFTWARE;
        else if (traits->flags ? traits->flags & TRAIT_CORE : core)
                pmu->kind = PMU_CORE;
        else
                pmu->kind = PMU_UNCORE;
        pmu->traces = traits->flags & TRAIT_TRACES;
        pmu->per_core = traits->flags & TRAIT_PER_CORE;
        pmu->resets_box = traits->flags & TRAIT_RESETS_BOX;
        pmu->ceiling = traits->ceiling;
        pmu->has_cpumask = traits->flags & TRAIT_GLOBAL;
        if (pmu->has_cpumask)
                pmud_cpus_add(&pmu->cpus, pmud_cpus_next(&machine->online, 0));
        else
                pmu->cpus = machine->online;

        pmu->name = strdup(name);
        pmu->family = traits->family ? strdup(traits->family)
                                     : strndup(name, family_length(name, pmu->kind == PMU_CORE));
        slot = pmu->name && pmu->family ? APPEND(machine->pmus, machine->n_pmus) : NULL;
        if (!slot) {
                pmu_free(pmu);
                return NULL;
        }
        return *slot = pmu;
}

void pmu_free(struct pmu *pmu)
{
        for (size_t i = 0; i < pmu->n_formats; i++)
                free(pmu->formats[i].name);
        for (size_t i = 0; i < pmu->n_aliases; i++)
                pmu_alias_clear(&pmu->aliases[i]);
        free(pmu->formats);
        free(pmu->aliases);
        free(pmu->routes);
        free(pmu->name);
        free(pmu->family);
        free(pmu->compatible);
        free(pmu->kernel_option);
        free(pmu->node);
        free(pmu);
}

int pmu_add_format(struct pmu *pmu, const char *name, unsigned word, uint64_t mask)
{
        CLEANUP(freep) char *copy = strdup(name);
        struct pmu_format *format = copy ? APPEND(pmu->formats, pmu->n_formats) : NULL;

        if (!format)
                return -ENOMEM;
        *format = (struct pmu_format){ take_pointer(&copy), word, mask };
        return 0;
}

const struct pmu_format *pmu_find_format(const struct pmu *pmu, const char *name)
{
        static const struct pmu_format words[] = {
                { "config", 0, UINT64_MAX },
                { "config1", 1, UINT64_MAX },
                { "config2", 2, UINT64_MAX },
        };

        for (size_t i = 0; i < pmu->n_formats; i++)
                if (name_is(pmu->formats[i].name, name))
                        return &pmu->formats[i];
        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
                if (name_is(words[i].name, name))
                        return &words[i];
        return NULL;
}

bool pmu_field_mask(const struct pmu *pmu, const char *field, uint64_t mask[3])
{
        const struct pmu_format *format = pmu_find_format(pmu, field);

        mask[0] = mask[1] = mask[2] = 0;
        if (!format || !format->mask)
                return false;
        mask[format->word] = format->mask;
        return true;
}

int pmu_alias_copy(struct pmu_alias *copy, const struct pmu_alias *alias)
{
        *copy = *alias;
        copy->name = strdup(alias->name);
        copy->terms = strdup(alias->terms);
        copy->unit = alias->unit ? strdup(alias->unit) : NULL;
        copy->description = alias->description ? strdup(alias->description) : NULL;
        if (copy->name && copy->terms && !copy->unit == !alias->unit &&
            !copy->description == !alias->description)
                return 0;
        pmu_alias_clear(copy);
        return -ENOMEM;
}

void pmu_alias_clear(struct pmu_alias *alias)
{
        free(alias->name);
        free(alias->terms);
        free(alias->unit);
        free(alias->description);
        *alias = (struct pmu_alias){ 0 };
}

int pmu_add_alias(struct pmu *pmu, const struct pmu_alias *alias)
{
        struct pmu_alias *copy = APPEND(pmu->aliases, pmu->n_aliases);

        if (!copy)
                return -ENOMEM;

        int r = pmu_alias_copy(copy, alias);
        if (r < 0)
                pmu->n_aliases--;
        return r;
}

static int compare_aliases(const void *a, const void *b)
{
        return name_compare(((const struct pmu_alias *)a)->name, ((const struct pmu_alias *)b)->name);
}

void pmu_sort_aliases(struct pmu *pmu)
{
        if (pmu->n_aliases)
                qsort(pmu->aliases, pmu->n_aliases, sizeof(*pmu->aliases), compare_aliases);
}

const struct pmu_alias *pmu_find_alias(const struct pmu *pmu, const char *name)
{
        const struct pmu_alias key = { .name = (char *)name };

        return pmu->n_aliases ? bsearch(&key, pmu->aliases, pmu->n_aliases, sizeof(key), compare_aliases)
                              : NULL;
}
