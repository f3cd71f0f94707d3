/* What serves the calling process's scopes, and what they have recorded. */
#pragma once

#include "tests/harness/harness.h"

#define TABLE_MAPPING "bpf-map"
#define PERF_MAPPING "[perf_event]"

static inline bool has_mapping(const char *name)
{
        CLEANUP(fclosep) FILE *maps = fopen("/proc/self/maps", "re");

        check(maps);
        for (char line[512]; fgets(line, sizeof(line), maps);)
                if (strstr(line, name))
                        return true;
        return false;
}

/* An object with the value of a jq expression for each event of the region. */
static inline const char *own_rows(const char *region, const char *expression)
{
        return pmuctl(text("regions --merge --pid %d", getpid()),
                      "map(select(.region == \"%s\") | {(.event): %s}) | add", region, expression);
}

/* The plan runs the cases that call this only on boards that must have it. */
static inline void need_recorder(void)
{
        if (!getenv("LAB_BOARD") && access("/sys/kernel/btf/vmlinux", F_OK) < 0)
                skip("this kernel has no BTF");
}

/* Runs spans with a sleep between them, until the thread counts the operating system's events. */
static inline void await_os_events(void)
{
        uint64_t end = clock_ns(CLOCK_MONOTONIC) + PATIENCE_MS * NS_PER_MS;

        do {
                check(clock_ns(CLOCK_MONOTONIC) < end);
                for (int i = 0; i < 20; i++, sleep_ms(10)) {
                        PMUD_SCOPE("waiting");
                }
        } while (!strstr(own_rows("waiting", ".count"), "context-switches"));
}

/* On a busy host the thread may seem to compute much, and then has a lease of hardware counters too. */
static inline void await_recorder(void)
{
        await_os_events();
        if (!has_mapping(TABLE_MAPPING))
                fail("the rings serve: %s", output_of("pmuctl status"));
}
