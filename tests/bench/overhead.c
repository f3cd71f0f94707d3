/* bench-overhead [KEY...]: what open counters add to a context switch and to a page fault, read or not. */
#include "tests/bench/counters.h"
#include "tests/bench/woken.h"

#define PAGES 256
/* The kernel takes its hooks out of the scheduler a second after the last event has closed. */
#define UNHOOK_SECONDS 2

static double time_switch(void)
{
        return MEASURE(WAKES, switch_out_and_in());
}

/* The first write to a page of anonymous memory. */
static double time_fault(void)
{
        size_t page = (size_t)sysconf(_SC_PAGESIZE), size = PAGES * page;
        char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uint64_t least = UINT64_MAX;

        MUST(memory != MAP_FAILED);
        madvise(memory, size, MADV_NOHUGEPAGE); /* fails where there are no huge pages */
        for (int run = 0; run < RUNS; run++) {
                uint64_t span = clock_ns(CLOCK_MONOTONIC);

                for (size_t at = 0; at < size; at += page)
                        ((volatile char *)memory)[at] = 1;
                span = clock_ns(CLOCK_MONOTONIC) - span;
                least = span < least ? span : least;
                MUST(madvise(memory, size, MADV_DONTNEED) == 0);
        }
        munmap(memory, size);
        return (double)least / PAGES;
}

static double plain_switch(const char *unused)
{
        static double figure;

        if (figure == 0) {
                sleep(UNHOOK_SECONDS);
                figure = time_switch();
        }
        return figure;
}

static double plain_fault(const char *unused)
{
        return time_fault();
}

static double added_by_lease(const char *events, unsigned flags)
{
        double plain = plain_switch(NULL);
        CLEANUP(close_lease) struct pmud_lease *lease = open_lease(events, flags);

        return lease ? time_switch() - plain : UNAVAILABLE;
}

static double added_to_switch(const char *events)
{
        return added_by_lease(events, 0);
}

/* Such a lease has plain counting events, which write no records. */
static double added_to_switch_by_read(const char *events)
{
        return added_by_lease(events, PMUD_NO_INLINE);
}

static double added_to_switch_directly(const char *unused)
{
        double plain = plain_switch(NULL);
        CLEANUP(close_direct) struct direct leader = open_direct(PERF_COUNT_HW_CPU_CYCLES, -1);
        CLEANUP(close_direct) struct direct sibling = open_direct(PERF_COUNT_HW_INSTRUCTIONS, leader.fd);

        return leader.page && sibling.page ? time_switch() - plain : UNAVAILABLE;
}

static double added_to_fault(const char *events)
{
        double plain = time_fault();
        CLEANUP(close_lease) struct pmud_lease *lease = open_lease(events, 0);

        return lease ? time_fault() - plain : UNAVAILABLE;
}

static const struct row rows[] = {
        { "switch", plain_switch },
        { "switch-lease", added_to_switch, TWO },
        { "switch-direct", added_to_switch_directly },
        { "switch-os", added_to_switch, OS_EVENTS },
        { "switch-os-read", added_to_switch_by_read, OS_EVENTS },
        { "fault", plain_fault },
        { "fault-os", added_to_fault, OS_EVENTS },
};

int main(int argc, char **argv)
{
        start_partner();
        return print_rows(argv + 1, rows, ARRAY_SIZE(rows));
}
