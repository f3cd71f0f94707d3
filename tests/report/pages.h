/* Regions whose pages a test writes itself, as pmuctl would hold them. */
#pragma once

#include "client/report/regions.h"

/* The counters of such a region, in this order. A tick is 2 ns. */
enum {
        PAGE_TICKS = 1 << 0,
        PAGE_TASK_CLOCK = 1 << 1,
        PAGE_SWITCHES = 1 << 2,
        PAGE_FAULTS = 1 << 3,
        PAGE_INTERRUPTS = 1 << 4,
        PAGE_CYCLES = 1 << 5,
        PAGE_INSTRUCTIONS = 1 << 6,
        PAGE_CACHE_MISSES = 1 << 7,
        PAGE_BRANCH_MISSES = 1 << 8,
        PAGE_NAMED = 1 << 9,         /* a raw event that has the region's name */
        PAGE_NAMED_KERNEL = 1 << 10, /* and two more such, in kernel mode */
        PAGE_NAMED_AGAIN = 1 << 11,
};

struct page {
        struct pmud_region_page *head;
        struct pmud_slow_page *slow;
        struct region *region;
        size_t n_counters, size;
};

/* Adds an empty region to the set. Its tid is 100 more than its place there, and its pid is 100. */
struct page page_add(struct region_set *set, const char *name, const char *service, unsigned counters);
void page_unmap(struct page *page);

/* Records so many spans with these values. */
void page_record(const struct page *page, uint64_t count, const uint64_t *values);
