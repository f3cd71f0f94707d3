/*
 * Results in little memory. A row, an explanation and a reader's position have room for the longest names and
 * the most counters, some KiB each, and a machine may have 50,000 regions.
 */
#pragma once

#include "client/report/regions.h"

/*
 * Has the processor start to load those bytes. That never faults, so it gives no page to a hole of a file.
 * It must be inline, since gcc drops a call of a function that only prefetches.
 */
static inline __attribute__((always_inline)) void prefetch_bytes(const void *start, size_t size)
{
        for (size_t at = 0; at < size; at += 64)
                __builtin_prefetch((const void *)((uintptr_t)start + at));
}

/* A copy of a struct that leaves out its words of zeros. The owner frees it. */
struct sparse_copy;

#define SPARSE_COPY_MAX (64 << 10)

/* `size` is a multiple of 8, and at most that. NULL without memory. */
struct sparse_copy *sparse_copy_new(const void *data, size_t size);
/* Fills as many bytes as were copied. */
void sparse_copy_read(const struct sparse_copy *copy, void *ret, size_t size);

/*
 * "Packed" rows are those of regions that are not merged, with all that they have in common stored once. They
 * are a report's `packed`, in place of its `rows`. Read them through report_row(), which serves for both.
 */

/* Packs the report's rows, which must be complete, sorted and of one region. 0 or -ENOMEM. */
int report_pack_rows(struct report *report);
/* Call this after the last of those. It sorts as region_targets_compare() does. 0 or -ENOMEM. */
int report_sort_packed(struct report *report);
/* Takes NULL. */
void packed_rows_free(struct packed_rows *packed);

/* Where a packed row is unpacked. It needs no setup, and owns nothing. */
struct row_buffer {
        _Alignas(struct row) char row[sizeof(struct row) + sizeof(struct distribution)];
        struct explanation explanation;
        struct worst_span worst[PMUD_KEPT_SPANS];
};

size_t report_count_rows(const struct report *report);
/* The result lasts until the buffer is used again. */
const struct row *report_row(const struct report *report, size_t index, struct row_buffer *buffer);
/* Whether that row is its region's first. */
bool report_row_starts_region(const struct report *report, size_t index);
/* False if that row has no explanation, or surely none with places. */
bool report_row_may_have_places(const struct report *report, size_t index);
/* That row's counter and target, for which it need not be unpacked. */
const struct named_counter *report_row_counter(const struct report *report, size_t index);
struct target report_row_target(const struct report *report, size_t index);
