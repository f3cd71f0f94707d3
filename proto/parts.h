/*
 * Where things lie in a region. Its "head" has a fixed size: a struct pmud_region_page, the counters and a
 * struct pmud_slow_page. All else is in "parts": a row of a histogram, the total of a cause or a place, a
 * piece of a kept span. A part is taken from the room behind the head when it is first written, and the head
 * then has an "entry" for it: its distance from the region's page in words, or 0 while there is none.
 *
 * The room is enough for every part. A usual region needs a tenth of it, and the pages behind are never
 * touched.
 */
#pragma once

#include <sys/param.h>

#include <pmud.h>
#include <pmud/layout.h>

#define SPAN_SLOTS (PMUD_KEPT_SPANS + PMUD_FIRST_SPANS)

/* While a counter's max is below this, as that of faults mostly is, its one row has only so many buckets. */
#define FEW_BUCKETS 4

/* Most of a span's bytes are 0, so it is kept packed (see span_slots.c), in a list of these. */
struct span_piece {
        uint8_t bytes[30];
        uint16_t next; /* an entry */
};

static inline size_t pmud_cause_total_size(size_t n_counters)
{
        return sizeof(struct pmud_cause_total) + n_counters * sizeof(uint64_t);
}

static inline size_t pmud_slow_span_size(size_t n_counters)
{
        return sizeof(struct pmud_slow_span) + n_counters * sizeof(uint64_t);
}

/*
 * The most pieces that a span takes. Packing adds its weight and perhaps a word of padding. Two words then
 * take up to 17 bytes, and a piece holds 30.
 */
#define SPAN_PIECES(n_counters) \
        ((sizeof(struct pmud_slow_span) / sizeof(uint64_t) + (n_counters) + 2) * 17 / 2 / 30 + 1)

static inline size_t pmud_region_page_size(size_t n_counters)
{
        return sizeof(struct pmud_region_page) + n_counters * sizeof(struct pmud_region_counter);
}

static inline size_t pmud_slow_page_size(size_t n_counters)
{
        return offsetof(struct pmud_slow_page, typical) + n_counters * sizeof(uint64_t);
}

static inline size_t pmud_region_head_size(size_t n_counters)
{
        return pmud_region_page_size(n_counters) + pmud_slow_page_size(n_counters);
}

/* The bytes of a region's head and of its room. */
static inline size_t pmud_region_size(size_t n_counters)
{
        return pmud_region_head_size(n_counters) +
               n_counters * (PMUD_BUCKETS + FEW_BUCKETS) * sizeof(uint64_t) +
               PMUD_CAUSES * pmud_cause_total_size(n_counters) +
               PMUD_PLACES * sizeof(struct pmud_place_total) +
               SPAN_SLOTS * SPAN_PIECES(n_counters) * sizeof(struct span_piece);
}

static inline struct pmud_region_counter *pmud_region_counters(const struct pmud_region_page *page)
{
        return (struct pmud_region_counter *)(page + 1);
}

static inline struct pmud_slow_page *pmud_slow_page_of(const struct pmud_region_page *page, size_t n_counters)
{
        return (struct pmud_slow_page *)((char *)page + pmud_region_page_size(n_counters));
}

/* A part of `size` bytes in a region that nobody trusts. NULL if there is none, or it lies outside. */
static inline void *pmud_part_find(const struct pmud_region_page *page, size_t n_counters, size_t entry,
                                   size_t size)
{
        size_t offset = entry * sizeof(uint64_t);

        return entry && offset + size <= pmud_region_size(n_counters) ? (char *)page + offset : NULL;
}

/* For the region's writer: the entry of a new part, which is all zeros. `size` is a number of whole words. */
static inline uint16_t pmud_part_take(struct pmud_region_page *page, size_t n_counters, size_t size)
{
        size_t offset = pmud_region_head_size(n_counters) + page->used;
        size_t last = pmud_region_size(n_counters) - size;

        page->used += size;
        /* A jump out of a signal handler may waste a part, but must not give one to two entries. */
        PMUD_COMPILER_FENCE();
        return MIN(offset, last) / sizeof(uint64_t);
}

/* For the region's writer: the part of an entry, which is taken if there is none. */
static inline void *pmud_part_require(struct pmud_region_page *page, size_t n_counters, uint16_t *entry,
                                      size_t size)
{
        if (!*entry)
                PMUD_STORE(*entry, pmud_part_take(page, n_counters, size));
        /* Even after a stray write to the entry, the part lies inside. */
        return (char *)page + MIN(*entry * sizeof(uint64_t), pmud_region_size(n_counters) - size);
}
