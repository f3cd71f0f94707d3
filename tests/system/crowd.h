/* Regions in numbers, for the cases that need many. */
#pragma once

#include "tests/system/listing.h"

/* What the file of a lease with one counter takes of the quota, with that many regions. */
static inline size_t file_memory(size_t n_regions)
{
        return getpagesize() + n_regions * region_record_size(1);
}

static inline void add_spans(struct pmud_region *region, unsigned count)
{
        while (count-- > 0) {
                pmud_region_begin(region);
                pmud_region_end(region);
        }
}

/* Opens the region that is named by that number, and adds as many spans. */
static inline struct pmud_region *open_numbered(struct pmud_lease *lease, unsigned number)
{
        struct pmud_region *region;
        struct pmud_error error;
        char name[16];

        snprintf(name, sizeof(name), "%u", number);
        if (pmud_region_open(&region, lease, name, &error) < 0)
                fail("region %u: %s", number, error.message);
        add_spans(region, number);
        return region;
}

static inline struct pmud_lease *open_with_regions(const char *events, unsigned count)
{
        struct pmud_lease *lease = must_open(events, 0);

        for (unsigned number = 1; number <= count; number++)
                open_numbered(lease, number);
        return lease;
}

/* pmuctl lists that many regions of one counter, and each has the spans that its name says. */
#define check_numbered_regions(count)                                                                      \
        check_text(output_of("$PMUCTL regions --json | jq -c '[length, all(.region == \"\\(.count)\")]'"), \
                   text("[%u,true]", (unsigned)(count)))
