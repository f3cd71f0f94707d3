/*
 * bench-libperf [KEY...]: the same figures for libperf, with each event mapped so that it is read with no
 * system call. tests/bench/run builds it, since it needs Linux's source.
 */
#include <perf/core.h>
#include <perf/evsel.h>
#include <perf/threadmap.h>

#include "tests/bench/woken.h"
#include "tests/harness/manual.h"

static struct perf_counts_values results[2];

/* Returns NULL unless the counter can be read inline. */
static struct perf_evsel *open_counter(uint64_t config)
{
        struct perf_event_attr attr = {
                .type = PERF_TYPE_HARDWARE,
                .config = config,
                .config1 = CONFIG1_INLINE,
                .exclude_kernel = 1,
        };
        struct perf_thread_map *self = perf_thread_map__new_dummy();
        struct perf_evsel *counter = perf_evsel__new(&attr);
        kernel_page *page = NULL;

        MUST(self && counter);
        perf_thread_map__set_pid(self, 0, 0);
        if (perf_evsel__open(counter, NULL, self) == 0 && perf_evsel__mmap(counter, 0) == 0)
                page = perf_evsel__mmap_base(counter, 0, 0);
        return page && page->cap_user_rdpmc && page->index ? counter : NULL;
}

static struct perf_evsel *cycles, *instructions;

#define READ(counter, i) MUST(perf_evsel__read(counter, 0, 0, &results[i]) == 0)

static double read_one(const char *unused)
{
        return MEASURE(CALLS, READ(cycles, 0));
}

static double read_two(const char *unused)
{
        return MEASURE(CALLS, READ(cycles, 0); READ(instructions, 1));
}

static double woken_read_two(const char *unused)
{
        return MEASURE_WOKEN(READ(cycles, 0); READ(instructions, 1));
}

/* libperf has no regions. These are a region's reads, with nothing recorded. */
#define READ_TWICE()           \
        READ(cycles, 0);       \
        READ(instructions, 1); \
        READ(cycles, 0);       \
        READ(instructions, 1)

static double woken_read_twice(const char *unused)
{
        return MEASURE_WOKEN(READ_TWICE());
}

static double whole_read_twice(const char *unused)
{
        return MEASURE_WHOLE(READ_TWICE());
}

static const struct row rows[] = {
        { "libperf-1", read_one },
        { "libperf-2", read_two },
        { "libperf-woken", woken_read_two },
        { "libperf-twice", woken_read_twice },
        { "whole-libperf", whole_read_twice },
};

int main(int argc, char **argv)
{
        start_partner();
        plain_switch(NULL);
        libperf_init(NULL);
        cycles = open_counter(PERF_COUNT_HW_CPU_CYCLES);
        instructions = open_counter(PERF_COUNT_HW_INSTRUCTIONS);
        return cycles && instructions ? print_rows(argv + 1, rows, ARRAY_SIZE(rows)) : 0;
}
