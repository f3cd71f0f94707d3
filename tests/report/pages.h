/* Regions whose pages a test writes itself, as pmuctl would hold them. */
#pragma once

#include "client/pmuctl/output/output.h"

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
        struct region_file_header *header; /* of a file of its own */
        struct mapped_file *file;
        size_t n_counters, size;
};

/* Adds an empty region to the set. Its tid is 100 more than its place there, and its pid is 100. */
struct page page_add(struct region_set *set, const char *name, const char *service, unsigned counters);
void page_unmap(struct page *page);

/* A sealed file that has a header and no records. Returns its fd. */
int file_create(struct region_file_header **ret, size_t size);
/* Links a record at `offset` into a file's list, with its counters in front of its end. Returns that end. */
uint64_t file_add_record(struct region_file_header *header, uint64_t offset, uint32_t thread,
                         const char *name, unsigned counters);
/* The page of the record at `offset`. */
struct page file_page(struct region_file_header *header, uint64_t offset);
/* Adds a file of scopes with that label to the set. Its pid is 100. */
struct mapped_file *file_add_to_set(struct region_set *set, int fd, const char *label);

/* One scrape of an exporter that reads the set. */
void scrape_write(struct series_set *series, struct region_set *set, FILE *out);

/* Records so many spans with these values. */
void page_record(const struct page *page, uint64_t count, const uint64_t *values);
/* Keeps a span with these values in a slot. */
void page_keep(const struct page *page, unsigned slot, struct pmud_slow_span head, const uint64_t *values);
