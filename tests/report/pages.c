#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "proto/frame.h"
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

int file_create(struct region_file_header **ret, size_t size)
{
        int fd = memfd_create("file", MFD_ALLOW_SEALING);

        if (ftruncate(fd, (off_t)size) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0 ||
            (*ret = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED)
                abort();
        (*ret)->version = PROTOCOL_VERSION;
        return fd;
}

uint64_t file_add_record(struct region_file_header *header, uint64_t offset, uint32_t thread,
                         const char *name, unsigned counters)
{
        struct region_record *record = (struct region_record *)((char *)header + offset);
        uint64_t counters_at =
                offset + roundup(region_record_size(__builtin_popcount(counters)), REGION_FILE_ALIGNMENT);
        struct pmud_page_counter *events = (struct pmud_page_counter *)((char *)header + counters_at);

        *record = (struct region_record){ header->newest, counters_at, .thread = thread };
        text_copy(record->name, sizeof(record->name), name);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
                if (counters & 1U << i)
                        events[record->n_counters++] = describe(i, name);
        header->newest = offset;
        header->n_regions++;
        return counters_at + roundup(record->n_counters * sizeof(*events), REGION_FILE_ALIGNMENT);
}

struct page file_page(struct region_file_header *header, uint64_t offset)
{
        struct region_record *record = (struct region_record *)((char *)header + offset);
        struct pmud_region_page *head = (void *)((char *)record + region_page_distance(record->name));

        return (struct page){ head, pmud_slow_page_of(head, record->n_counters), header,
                              .n_counters = record->n_counters };
}

static struct mapped_file *add_to_set(struct region_set *set, int fd, Pmud__Wire__RegionFile *description)
{
        static uint64_t last_id;

        description->id = ++last_id;
        description->pid = 100;
        set->memory_quota = set->memory_quota ?: UINT64_MAX;

        struct mapped_file *file = region_set_add(set, description);
        if (!file)
                abort();
        mapped_file_update(file, description, fd);
        return file;
}

struct mapped_file *file_add_to_set(struct region_set *set, int fd, const char *label)
{
        Pmud__Wire__RegionFile description = PMUD__WIRE__REGION_FILE__INIT;

        description.label = (char *)label;
        return add_to_set(set, fd, &description);
}

struct page page_add(struct region_set *set, const char *name, const char *service, unsigned counters)
{
        size_t n = __builtin_popcount(counters);
        size_t size =
                REGION_FILE_HEADER_SIZE + region_record_size(n) + (n + 1) * sizeof(struct pmud_page_counter);
        Pmud__Wire__RegionFile description = PMUD__WIRE__REGION_FILE__INIT;
        struct region_file_header *header;
        CLEANUP(closep) int fd = file_create(&header, size);

        file_add_record(header, REGION_FILE_HEADER_SIZE, 0, name, counters);
        description.has_lease = true;
        description.tid = 100 + (uint32_t)set->n_files;
        description.label = "app";
        description.service = (char *)service;

        struct page page = file_page(header, REGION_FILE_HEADER_SIZE);
        page.file = add_to_set(set, fd, &description);
        page.size = size;
        return page;
}

void page_unmap(struct page *page)
{
        munmap(page->header, page->size);
}

void scrape_write(struct series_set *series, struct region_set *set, FILE *out)
{
        CLEANUP(region_report_clear)
        struct region_report regions = {
                .merge = true, .by_service = true, .by_spelling = true, .explain = true, .only_new = true
        };

        if (region_report_add_all(&regions, set) < 0)
                abort();
        series_add(series, &regions.report, true);
        series_write(series, out);
}

void page_record(const struct page *page, uint64_t count, const uint64_t *values)
{
        struct pmud_region_counter *counters = (struct pmud_region_counter *)(page->head + 1);

        for (size_t i = 0; i < page->n_counters; i++) {
                if (page->head->count == 0)
                        counters[i].min = values[i];
                counters[i].sum += count * values[i];
                *pmud_counter_admit(page->head, page->n_counters, i, values[i]) += count;
        }
        page->head->count += count;
}

void page_keep(const struct page *page, unsigned slot, struct pmud_slow_span head, const uint64_t *values)
{
        struct slow_span span = { head };

        memcpy(span.values, values, page->n_counters * sizeof(*values));
        pmud_kept_store(page->head, page->n_counters, slot, &span);
}
