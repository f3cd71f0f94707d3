#include <math.h>

#include "base/util.h"
#include "client/report/ratio.h"

#define HARDWARE(event) GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event)
#define CACHE_READS(cache, result)                                                                      \
        GENERIC_ID(PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | \
                                               PERF_COUNT_HW_CACHE_RESULT_##result << 16)

static const struct ratio ratios[] = {
        { "instructions per cycle", HARDWARE(INSTRUCTIONS), HARDWARE(CPU_CYCLES), false },
        { "cache miss ratio", HARDWARE(CACHE_MISSES), HARDWARE(CACHE_REFERENCES), true },
        { "branch miss ratio", HARDWARE(BRANCH_MISSES), HARDWARE(BRANCH_INSTRUCTIONS), true },
        { "L1 data load miss ratio", CACHE_READS(L1D, MISS), CACHE_READS(L1D, ACCESS), true },
        { "L1 instruction miss ratio", CACHE_READS(L1I, MISS), CACHE_READS(L1I, ACCESS), true },
        { "last-level load miss ratio", CACHE_READS(LL, MISS), CACHE_READS(LL, ACCESS), true },
        { "data TLB load miss ratio", CACHE_READS(DTLB, MISS), CACHE_READS(DTLB, ACCESS), true },
        { "instruction TLB miss ratio", CACHE_READS(ITLB, MISS), CACHE_READS(ITLB, ACCESS), true },
};

static const struct ratio *find_ratio(const struct named_counter *a, const struct named_counter *b)
{
        if (a->id.encoding.excludes != b->id.encoding.excludes || strcmp(a->id.pmu, b->id.pmu) != 0)
                return NULL;
        for (size_t i = 0; i < ARRAY_SIZE(ratios); i++)
                if (ratios[i].dividend == a->generic && ratios[i].divisor == b->generic)
                        return &ratios[i];
        return NULL;
}

const struct ratio *ratio_find(const char *name)
{
        for (size_t i = 0; i < ARRAY_SIZE(ratios); i++)
                if (strcmp(ratios[i].name, name) == 0)
                        return &ratios[i];
        return NULL;
}

void ratios_add(struct row *const *rows, const double *values, size_t n)
{
        for (size_t i = 0; i < n; i++)
                for (size_t j = 0; rows[i] && j < n; j++) {
                        const struct ratio *ratio =
                                rows[j] ? find_ratio(&rows[i]->counter, &rows[j]->counter) : NULL;

                        rows[i]->ratio = ratio ?: rows[i]->ratio;
                        if (ratio && !isnan(values[i]) && values[j] > 0) {
                                rows[i]->dividend += values[i];
                                rows[i]->divisor += values[j];
                                break;
                        }
                }
}

double row_ratio(const struct row *row)
{
        return row->divisor > 0 ? row->dividend / row->divisor : NAN;
}

double row_instructions_per_cycle(const struct row *row)
{
        return row->counter.generic == HARDWARE(INSTRUCTIONS) ? row_ratio(row) : NAN;
}
