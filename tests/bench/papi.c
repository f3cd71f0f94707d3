/* bench-papi [KEY...]: the same figures for PAPI, whose reads take their direct path where they can. */
#include <papi.h>

#include "tests/bench/woken.h"

#define TWO "perf::CYCLES,perf::INSTRUCTIONS"

static long long results[4];

static double loop_read(int set)
{
        return MEASURE(CALLS, MUST(PAPI_read(set, results) == PAPI_OK));
}

static double loop_woken_read(int set)
{
        return MEASURE_WOKEN(MUST(PAPI_read(set, results) == PAPI_OK));
}

static double loop_whole_reads(int set)
{
        return MEASURE_WHOLE(MUST(PAPI_read(set, results) == PAPI_OK);
                             MUST(PAPI_read(set, results) == PAPI_OK));
}

static double measure_set(const char *events, double (*loop)(int set))
{
        CLEANUP(freep) char *names = strdup(events);
        double figure = UNAVAILABLE;
        int set = PAPI_NULL, r = PAPI_create_eventset(&set);

        for (char *rest = names, *name; r == PAPI_OK && (name = strsep(&rest, ","));)
                r = PAPI_add_named_event(set, name);
        if (r == PAPI_OK && PAPI_start(set) == PAPI_OK) {
                figure = loop(set);
                MUST(PAPI_stop(set, results) == PAPI_OK && results[0] > 0);
        }
        PAPI_cleanup_eventset(set);
        PAPI_destroy_eventset(&set);
        return figure;
}

static double read_set(const char *events)
{
        return measure_set(events, loop_read);
}

static double woken_read_set(const char *events)
{
        return measure_set(events, loop_woken_read);
}

static double whole_reads(const char *events)
{
        return measure_set(events, loop_whole_reads);
}

static bool prepare_regions(const char *events)
{
        /* The first region starts counters that run to the end, so no other set can be tried after it. */
        static bool prepared;

        prepared = prepared || (read_set(events) != UNAVAILABLE && setenv("PAPI_EVENTS", events, 1) == 0);
        return prepared;
}

static inline void empty_region(void)
{
        MUST(PAPI_hl_region_begin("empty") == PAPI_OK);
        MUST(PAPI_hl_region_end("empty") == PAPI_OK);
}

static double region(const char *events)
{
        return prepare_regions(events) ? MEASURE(FEW_CALLS, empty_region()) : UNAVAILABLE;
}

static double woken_region(const char *events)
{
        return prepare_regions(events) ? MEASURE_WOKEN(empty_region()) : UNAVAILABLE;
}

static double whole_region(const char *events)
{
        return prepare_regions(events) ? MEASURE_WHOLE(empty_region()) : UNAVAILABLE;
}

static const struct row rows[] = {
        { "papi-1", read_set, "perf::CYCLES" },
        { "papi-2", read_set, TWO },
        { "papi-4", read_set, "perf::CYCLES,perf::INSTRUCTIONS,perf::INSTRUCTIONS:u=1,perf::CYCLES:u=1" },
        { "papi-woken", woken_read_set, TWO },
        { "whole-papi-reads", whole_reads, TWO },
        { "papi-region", region, TWO },
        { "papi-region-woken", woken_region, TWO },
        { "whole-papi", whole_region, TWO },
};

int main(int argc, char **argv)
{
        start_partner();
        plain_switch(NULL);
        MUST(PAPI_library_init(PAPI_VER_CURRENT) == PAPI_VER_CURRENT);
        /* At a normal exit PAPI would write its regions' report into the current directory. */
        _exit(print_rows(argv + 1, rows, ARRAY_SIZE(rows)));
}
