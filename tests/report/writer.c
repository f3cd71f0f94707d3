#include "tests/report/writer.h"
#include "client/libpmud/region.h"

#define N_COUNTERS 4

const struct roles writer_roles = { { 1, 2, 3, 4 }, .ns_per_tick = 2, .fault_ns = WRITER_FAULT_NS };
static struct slow_log writer;

void writer_start(struct pmud_region_page *page)
{
        writer = (struct slow_log){ pmud_slow_page_of(page, N_COUNTERS), page, &writer_roles, N_COUNTERS };
}

void writer_add(const uint64_t *values, const struct off_cpu *off)
{
        pmud_slow_log_add(&writer, values, off, true);
}
