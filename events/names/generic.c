/* The events that the kernel numbers the same way on every machine, under perf's names and PAPI's. */
#include "events/names/catalog.h"

#define HARDWARE(event) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event, "PERF_COUNT_HW_" #event
#define SOFTWARE(event) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##event, "PERF_COUNT_SW_" #event

static const struct generic {
        uint32_t type, config;
        const char *constant; /* libpfm4 uses the kernel's constants as names */
        const char *names[3];
        const char *description;
} generics[] = {
        { HARDWARE(CPU_CYCLES), { "cycles", "cpu-cycles", "PAPI_TOT_CYC" }, "Clock cycles of the core" },
        { HARDWARE(INSTRUCTIONS), { "instructions", "PAPI_TOT_INS" }, "Instructions retired" },
        { HARDWARE(CACHE_REFERENCES), { "cache-references" }, "Cache accesses; the chip decides the level" },
        { HARDWARE(CACHE_MISSES), { "cache-misses" }, "Cache misses; the chip decides the level" },
        { HARDWARE(BRANCH_INSTRUCTIONS),
          { "branches", "branch-instructions", "PAPI_BR_INS" },
          "Branches retired" },
        { HARDWARE(BRANCH_MISSES), { "branch-misses", "PAPI_BR_MSP" }, "Branches predicted wrongly" },
        { HARDWARE(BUS_CYCLES), { "bus-cycles" }, "Cycles of the bus clock" },
        { HARDWARE(STALLED_CYCLES_FRONTEND),
          { "stalled-cycles-frontend", "idle-cycles-frontend" },
          "Cycles in which fetch and decode delivered nothing" },
        { HARDWARE(STALLED_CYCLES_BACKEND),
          { "stalled-cycles-backend", "idle-cycles-backend" },
          "Cycles in which execution could accept nothing" },
        { HARDWARE(REF_CPU_CYCLES), { "ref-cycles", "PAPI_REF_CYC" }, "Cycles at a fixed reference rate" },
        { SOFTWARE(CPU_CLOCK), { "cpu-clock" }, "Nanoseconds by the CPU's clock" },
        { SOFTWARE(TASK_CLOCK), { "task-clock" }, "Nanoseconds for which the thread ran" },
        { SOFTWARE(PAGE_FAULTS), { "page-faults", "faults" }, "Page faults of any kind" },
        { SOFTWARE(CONTEXT_SWITCHES), { "context-switches", "cs" }, "Times that the thread left a CPU" },
        { SOFTWARE(CPU_MIGRATIONS), { "cpu-migrations", "migrations" }, "Moves to another CPU" },
        { SOFTWARE(PAGE_FAULTS_MIN), { "minor-faults" }, "Page faults served without I/O" },
        { SOFTWARE(PAGE_FAULTS_MAJ), { "major-faults" }, "Page faults that waited for I/O" },
        { SOFTWARE(ALIGNMENT_FAULTS), { "alignment-faults" }, "Unaligned accesses that the kernel fixed up" },
        { SOFTWARE(EMULATION_FAULTS), { "emulation-faults" }, "Instructions that the kernel emulated" },
        { SOFTWARE(CGROUP_SWITCHES),
          { "cgroup-switches" },
          "Context switches to a thread of another cgroup" },
        { PERF_TYPE_TRACEPOINT,
          TRACED_INTERRUPTS,
          NULL,
          { "interrupts" },
          "Interrupts that were served on the thread's time" },
        { PERF_TYPE_TRACEPOINT,
          TRACED_SOFTIRQS,
          NULL,
          { "softirqs" },
          "Softirqs that ran on the thread's time" },
};

/*
 * A cache event is CACHE[-OPERATION][-RESULT]. Each table is in the kernel's order, longer spellings
 * first.
 */
struct spelling {
        const char *names[6];
        const char *description;
        unsigned operations;
};

enum {
        LOAD = 1 << PERF_COUNT_HW_CACHE_OP_READ,
        STORE = 1 << PERF_COUNT_HW_CACHE_OP_WRITE,
        PREFETCH = 1 << PERF_COUNT_HW_CACHE_OP_PREFETCH,
};

static const struct spelling caches[] = {
        { { "L1-dcache", "l1-data", "l1-d", "l1d", "PERF_COUNT_HW_CACHE_L1D" },
          "level 1 data cache",
          LOAD | STORE | PREFETCH },
        { { "L1-icache", "l1-instruction", "l1-i", "l1i", "PERF_COUNT_HW_CACHE_L1I" },
          "level 1 instruction cache",
          LOAD | PREFETCH },
        { { "LLC", "PERF_COUNT_HW_CACHE_LL" }, "last-level cache", LOAD | STORE | PREFETCH },
        { { "dTLB", "d-tlb", "data-tlb", "PERF_COUNT_HW_CACHE_DTLB" }, "data TLB", LOAD | STORE | PREFETCH },
        { { "iTLB", "i-tlb", "instruction-tlb", "PERF_COUNT_HW_CACHE_ITLB" }, "instruction TLB", LOAD },
        { { "branch", "bpu", "btb", "bpc", "PERF_COUNT_HW_CACHE_BPU" }, "branch predictor", LOAD },
        { { "node", "PERF_COUNT_HW_CACHE_NODE" }, "local memory node", LOAD | STORE | PREFETCH },
};

static const struct spelling operations[] = {
        { { "loads", "load", "read" }, "Loads" },
        { { "stores", "store", "write" }, "Stores" },
        { { "prefetches", "prefetch", "speculative-read", "speculative-load" }, "Prefetches" },
};

static const struct spelling results[] = {
        { { "refs", "reference", "ops", "access" } },
        { { "misses", "miss" } },
};

/* Takes one spelling, and the dash after it, off the front of `*name`. Returns its row or -1. */
static int take_spelling(const char **name, const struct spelling *table, size_t count)
{
        for (size_t row = 0; row < count; row++)
                for (const char *const *word = table[row].names; *word; word++) {
                        const char *rest = name_after(*name, *word);

                        if (rest && (!*rest || (strchr("-:.", *rest) && rest[1]))) {
                                *name = *rest ? rest + 1 : rest;
                                return (int)row;
                        }
                }
        return -1;
}

static bool find_cache_event(const char *name, uint64_t *config)
{
        int cache = take_spelling(&name, caches, ARRAY_SIZE(caches));

        if (cache < 0)
                return false;

        int operation = take_spelling(&name, operations, ARRAY_SIZE(operations));
        int result = take_spelling(&name, results, ARRAY_SIZE(results));
        if (*name || (operation < 0 && result < 0))
                return false;
        if (operation < 0)
                operation = PERF_COUNT_HW_CACHE_OP_READ;
        if (result < 0)
                result = PERF_COUNT_HW_CACHE_RESULT_ACCESS;
        *config = cache | operation << 8 | result << 16;
        return caches[cache].operations & 1U << operation;
}

static const struct generic *find_named(const char *name)
{
        for (const struct generic *generic = generics; generic < generics + ARRAY_SIZE(generics); generic++)
                for (size_t i = 0; i < ARRAY_SIZE(generic->names) && generic->names[i]; i++)
                        if (name_is(generic->names[i], name))
                                return generic;
        for (size_t i = 0; name_after(name, "PERF_") && i < ARRAY_SIZE(generics); i++)
                if (generics[i].constant && name_is(generics[i].constant, name))
                        return &generics[i];
        return NULL;
}

const char *event_generic_name(uint32_t type, uint64_t config)
{
        for (const struct generic *generic = generics; generic < generics + ARRAY_SIZE(generics); generic++)
                if (generic->type == type && generic->config == config)
                        return generic->names[0];
        return NULL;
}

bool generic_find(const char *name, struct meaning *meaning)
{
        name = name_after(name, "perf::") ?: name;

        const struct generic *generic = find_named(name);
        uint64_t config = generic ? generic->config : 0;

        if (!generic && !find_cache_event(name, &config))
                return false;
        meaning->generic = true;
        meaning->type = generic ? generic->type : PERF_TYPE_HW_CACHE;
        meaning->config = config;
        return true;
}

static int find(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                struct pmud_error *error)
{
        if (pmu->kind == PMU_UNCORE || !generic_find(name, meaning))
                return 0;
        /* Intel's own L1I.MISSES wins over the generic event that has the same spelling. */
        if (meaning->type == PERF_TYPE_HW_CACHE && strchr(name, '.') && !name_after(name, "perf") &&
            file_entry_find(catalog_files(catalog), pmu, name, false))
                return 0;
        return type_is_software(meaning->type) ? pmu == catalog->software : pmu->kind == PMU_CORE;
}

static void list_cache_events(const char *pmu, catalog_visitor *visit, void *context)
{
        char name[64], description[96];
        const struct catalog_entry entry = { name, name, pmu, "generic", description };

        for (const struct spelling *cache = caches; cache < caches + ARRAY_SIZE(caches); cache++)
                for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
                        if (!(cache->operations & 1U << i))
                                continue;
                        for (int miss = 0; miss <= 1; miss++) {
                                snprintf(name, sizeof(name), "%s-%s%s", cache->names[0],
                                         operations[i].names[miss], miss ? "-misses" : "");
                                snprintf(description, sizeof(description), "%s that %s the %s",
                                         operations[i].description, miss ? "miss" : "reach",
                                         cache->description);
                                visit(context, &entry);
                        }
                }
}

static void list(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        const char *core = catalog->n_cores == 1 && catalog->pmus[0]->sources ? catalog->pmus[0]->name : NULL;

        visit(context,
              &(struct catalog_entry){ "ticks", "ticks", NULL, "generic",
                                       "The time base (TSC, CNTVCT, time CSR, TB); needs no counter" });
        for (const struct generic *generic = generics; generic < generics + ARRAY_SIZE(generics); generic++)
                for (size_t i = 0; i < ARRAY_SIZE(generic->names) && generic->names[i]; i++)
                        visit(context,
                              &(struct catalog_entry){ generic->names[i], generic->names[i],
                                                       type_is_software(generic->type) ? "software" : core,
                                                       "generic", generic->description });
        list_cache_events(core, visit, context);
}

const struct name_source generic_source = { find, list };
