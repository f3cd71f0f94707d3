#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/array.h"
#include "tests/report/pages.h"

static const struct {
        const char *name, *pmu, *unit;
        uint32_t type;
        uint64_t config;
        bool kernel;
} kinds[] = {
        { "ticks", NULL, "ns" },
        { "task-clock", "software", "ns", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK },
        { "context-switches", "software", "", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES },
        { "page-faults", "software", "", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS },
        { "interrupts", "tracepoint", "", PERF_TYPE_TRACEPOINT, 0 },
        { "cycles", "cpu", "", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES },
        { "instructions", "cpu", "", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS },
        { "cache-misses", "cpu", "", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES },
        { "branch-misses", "cpu", "", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES },
        { NULL, "cpu", "", PERF_TYPE_RAW, 1 },
        { NULL, "cpu", "", PERF_TYPE_RAW, 1, true },
        { NULL, "cpu", "", PERF_TYPE_RAW, 2, true },
};

static struct pmud_page_counter describe(size_t kind, const char *name)
{
        uint32_t type = kinds[kind].type;
        struct pmud_page_counter event = {
                .id.encoding = { type,
                                 kinds[kind].kernel ? PMUD_EXCLUDES_USER : PMUD_EXCLUDES_KERNEL,
                                 { kinds[kind].config } },
                .scale = kinds[kind].pmu ? 1 : 2,
                .generic = type == PERF_TYPE_RAW ? 0 : GENERIC_ID(type, kinds[kind].config),
        };

        snprintf(event.name, sizeof(event.name), "%s", kinds[kind].name ?: name);
        snprintf(event.id.pmu, sizeof(event.id.pmu), "%s", kinds[kind].pmu ?: "");
        snprintf(event.unit, sizeof(event.unit), "%s", kinds[kind].unit);
        return event;
}

struct page page_add(struct region_set *set, const char *name, const char *service, unsigned counters)
{
        struct pmud_page_counter events[ARRAY_SIZE(kinds)];
        static uint64_t last_id;
        Pmud__Wire__Region description = PMUD__WIRE__REGION__INIT;
        CLEANUP(closep) int fd = memfd_create("page", MFD_ALLOW_SEALING);
        struct page page = { 0 };

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                if (counters & 1U << i)
                        events[page.n_counters++] = describe(i, name);
        description.id = ++last_id;
        description.pid = 100;
        description.tid = 100 + (uint32_t)set->n_regions;
        description.label = "app";
        description.name = (char *)name;
        description.service = (char *)service;
        description.counters =
                (ProtobufCBinaryData){ page.n_counters * sizeof(events[0]), (uint8_t *)events };

        page.size = pmud_region_size(page.n_counters, true);
        if (ftruncate(fd, (off_t)page.size) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0 ||
            (page.head = mmap(NULL, page.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED ||
            region_new(&page.region, &description, fd) < 0 || !APPEND(set->regions, set->n_regions))
                abort();
        set->regions[set->n_regions - 1] = page.region;
        page.slow = pmud_slow_page_of(page.head, page.n_counters);
        return page;
}

void page_unmap(struct page *page)
{
        munmap(page->head, page->size);
}

void page_record(const struct page *page, uint64_t count, const uint64_t *values)
{
        struct pmud_region_counter *counters = (struct pmud_region_counter *)(page->head + 1);

        for (size_t i = 0; i < page->n_counters; i++) {
                counters[i].min = page->head->count ? MIN(counters[i].min, values[i]) : values[i];
                counters[i].max = MAX(counters[i].max, values[i]);
                counters[i].sum += count * values[i];
                counters[i].buckets[pmud_bucket_of(values[i])] += count;
        }
        page->head->count += count;
}
