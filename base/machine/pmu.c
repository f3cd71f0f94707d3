/* One PMU: what its name implies, its fields and its aliases. */
#include "base/machine/internal.h"

enum {
        TRAIT_CORE = 1 << 0,
        TRAIT_SOFTWARE = 1 << 1,
        TRAIT_TRACES = 1 << 2,
        TRAIT_GLOBAL = 1 << 3,   /* every CPU reads the same counter, even where no cpumask says so */
        TRAIT_PER_CORE = 1 << 4, /* its cpumask has a CPU of every core */
        /* An open zeroes all the box's counters, which the driver takes for wraps. A close stops them all. */
        TRAIT_RESETS_BOX = 1 << 5,
};

/* What sysfs does not say about a PMU, by its name. The first row that matches wins. */
static const struct pmu_traits {
        const char *names; /* shell patterns, separated by '|' */
        unsigned flags;
        const char *family; /* where it is not simply the name without "_N" */
        uint64_t ceiling;   /* the count at which a counter stops instead of wrapping, or 0 */
} pmu_traits[] = {
        { "cpu|cpu_core|cpu_atom|cpu_lowpower|cpum_cf|armv[5-9]_*|apple_*_pmu", TRAIT_CORE },
        { "software", TRAIT_SOFTWARE },
        { "tracepoint|kprobe|uprobe|breakpoint", TRAIT_SOFTWARE | TRAIT_TRACES },
        { "intel_pt|intel_bts|ibs_*|arm_spe*|cs_etm|hisi_ptt*|trace_imc|vpa_dtl|cpum_sf|cpum_cf_diag",
          TRAIT_TRACES },
        { "hv_24x7|hv_gpci", TRAIT_GLOBAL },
        { "cstate_core|cstate_module|core_imc|power_core", TRAIT_PER_CORE },
        { "ali_drw_*", TRAIT_RESETS_BOX },
        { "amd_umc_*", .ceiling = (UINT64_C(1) << 48) - 1 },

        { "CCI_400*", 0, "CCI_400" },
        { "CCI_500", 0, "CCI_500" },
        { "CCI_550", 0, "CCI_550" },
        { "l2c_310", 0, "l2c_310" },
        { "l2c_220", 0, "l2c_220" },
        { "hisi_sccl*_ddrc*", 0, "hisi_ddrc" },
        { "hisi_sccl*_hha*", 0, "hisi_hha" },
        { "hisi_sccl*_l3c*", 0, "hisi_l3c" },
        { "imx8_ddr[0-9]*", 0, "imx8_ddr" },
        { "imx9_ddr[0-9]*", 0, "imx9_ddr" },
        { "mmdc[0-9]*", 0, "mmdc" },
        { "l3c[0-9]*", 0, "l3c" },
        { "iob[0-9]*", 0, "iob" },
        { "mcb[0-9]*", 0, "mcb" },
        { "mc[0-9]*", 0, "mc" },
        { "nest_mcs[0-9]*_imc", 0, "nest_mcs_imc" },
        { "nest_mba[0-9]*_imc", 0, "nest_mba_imc" },
        { "nest_centaur[0-9]*_imc", 0, "nest_centaur_imc" },
        { "nest_phb[0-9]*_imc", 0, "nest_phb_imc" },
        { "nest_xlink[0-9]*_imc", 0, "nest_xlink_imc" },
        { "nest_alink[0-9]*_imc", 0, "nest_alink_imc" },
        { "nest_nvlink[0-9]*_imc", 0, "nest_nvlink_imc" },
        { 0 },
};

/* The length of a name without its box number ("_3") or, if uncore, its address (smmuv3_pmcg_ff88840). */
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

static void alias_clear(struct pmu_alias *alias)
{
        free(alias->name);
        free(alias->terms);
        free(alias->unit);
        free(alias->description);
}

void pmu_free(struct pmu *pmu)
{
        for (size_t i = 0; i < pmu->n_formats; i++)
                free(pmu->formats[i].name);
        for (size_t i = 0; i < pmu->n_aliases; i++)
                alias_clear(&pmu->aliases[i]);
        free(pmu->formats);
        free(pmu->aliases);
        free(pmu->routes);
        free(pmu->name);
        free(pmu->family);
        free(pmu->compatible);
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

uint64_t pmu_format_bits(const struct pmu *pmu, unsigned word)
{
        uint64_t bits = 0;

        for (size_t i = 0; i < pmu->n_formats; i++)
                if (pmu->formats[i].word == word)
                        bits |= pmu->formats[i].mask;
        return bits;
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

int pmu_add_alias(struct pmu *pmu, const struct pmu_alias *alias)
{
        struct pmu_alias copy = *alias;

        copy.name = strdup(alias->name);
        copy.terms = strdup(alias->terms);
        copy.unit = alias->unit ? strdup(alias->unit) : NULL;
        copy.description = alias->description ? strdup(alias->description) : NULL;
        if (!copy.name || !copy.terms || !copy.unit != !alias->unit ||
            !copy.description != !alias->description || !APPEND(pmu->aliases, pmu->n_aliases)) {
                alias_clear(&copy);
                return -ENOMEM;
        }
        pmu->aliases[pmu->n_aliases - 1] = copy;
        return 0;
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
