/*
 * Regions, from the writer's side. They are built on leases, and scopes are built on them.
 *
 *   region_open.c   opening regions on a lease
 *   region.c        recording spans, and the other calls for a lease's regions
 *   slow.c          keeping a region's slow spans
 *   collections.c   keeping a thread's garbage collections
 *   region_file.c   the shared memory that holds the regions; proto/region_file.h has its format
 *
 * Apart from pmud_region_open(), nothing here calls malloc or takes a lock.
 */
#pragma once

#include "client/libpmud/lease.h"
#include "proto/region_file.h"

/* region_file.c */

#define MAX_MAPPINGS 40 /* each at least doubles an arena */

/* Zeroed memory that is handed out without a lock or a system call, and never given back. */
struct arena {
        struct mapping {
                char *start;
                size_t size, used;
                uint64_t offset; /* of `start` in the file, if there is one */
        } mappings[MAX_MAPPINGS];
        unsigned n_mappings;
        size_t size, used; /* of all mappings */
};

/* NULL if no mapping has room. `offset` may be NULL. A multiple of REGION_PAGE_SIZE starts at one. */
void *pmud_arena_take(struct arena *arena, size_t size, uint64_t *offset);
/* For one thread at a time. */
void pmud_arena_add(struct arena *arena, void *start, size_t size);

struct region_file {
        struct region_file_header *header;
        struct arena arena;
        uint64_t size; /* of the memfd */
};

/* Makes the file, maps up to `size` bytes of it, and returns its fd. */
int pmud_region_file_create(struct region_file *file, const char *name, size_t size,
                            struct pmud_error *error);
/* Maps up to `size` more bytes, for one thread at a time. It needs no fd. False if it mapped none. */
bool pmud_region_file_grow(struct region_file *file, size_t size);
void pmud_region_file_unmap(struct region_file *file);
/* For a file that is full and cannot grow. */
int pmud_region_file_fail_room(struct pmud_error *error);

/* slow.c: only an end that is recording (see region.c) calls these. */

/* What the writer knows of a region's slow spans, beyond their page. */
struct slow_log {
        struct pmud_slow_page *page;
        struct pmud_region_page *spans;
        const struct roles *roles;
        unsigned n_counters;
        uint64_t review_at;   /* the count of spans at which the medians and the limit are worked out again */
        uint64_t least_worst; /* the first counter of the least of the worst spans; 0 while there is room */
        uint64_t least_recent; /* the same for those of `second` */
        uint64_t second;       /* of CLOCK_REALTIME, in which the last slow span ended */
        unsigned recent;       /* where that second's spans are */
};

/* For a clear of the region's page. */
void pmud_slow_log_clear(struct slow_log *log);
/* After a signal handler has jumped out of one of these calls. */
void pmud_slow_log_repair(struct slow_log *log);
/* The first counter's value above which pmud_slow_log_add() must see a span. */
uint64_t pmud_slow_log_limit(const struct slow_log *log);
/* Looks at a span that has just been recorded. `exact_time`: the precise clock needs no system call. */
void pmud_slow_log_add(struct slow_log *log, const uint64_t *values, const struct off_cpu *off,
                       bool exact_time);

/* collections.c: these are about the calling thread, and their times are in ticks. */

/* Adds a garbage collection that began at `begun`, and was on the CPU for `length`. */
void pmud_collections_add(uint64_t begun, uint64_t length);
/* Says that a span or a piece begins now. Inline code does not, and its spans may miss more collections. */
void pmud_collections_note_begin(void);
/* The length of the collections in an open span that has these start values, of which the first is `ticks`.
 */
uint64_t pmud_collections_since(const struct lease *lease, const uint64_t *start);

/* region.c */

/* After the reasons that a region's page names: a gap, a write, a stop or a failed read. */
#define DROP_UNMEASURED PMUD_DROP_REASONS

/* Regions in one file that are written by one thread at a time, and have the same counters. */
struct region_set {
        struct region_file *file;
        struct pmud_lease_handle *lease;
        struct roles roles;
        uint64_t counters_at; /* in the file */
        unsigned n_counters;
        uint32_t thread, tid; /* for the records, and for the slow spans */
        SLIST_HEAD(, region) regions;
};

/* The private part of a region. Inline code sees the first two members. */
struct region {
        struct pmud_region_handle handle;
        struct pmud_region_work work;
        struct region_set *set;
        struct slow_log slow;
        /* Drops that are not on the page yet, by reason, since a pending reset would clear them there. */
        uint64_t waiting[DROP_UNMEASURED + 1];
        uint32_t waiting_resets; /* the file's count of resets when they were dropped */
        bool clearing;           /* taken by the thread that clears the page of an owner who has ended */
        uint64_t removed;        /* for the page, so that a clear can be repeated */
        /* For scope_quick.h: the buckets for 0 switches, faults and interrupts. Valid if the first is set. */
        uint64_t *zero_buckets[3];
        /* A PMUD_SCOPE is "nested" if it began while `work.open_scope` was set. */
        uintptr_t nested_scope; /* the address of the latest one, or 0 once that has ended */
        unsigned n_nested;      /* how many have not ended */
        unsigned number;        /* of a scope's name */
        SLIST_ENTRY(region) link;
        uint64_t page_at; /* the offset of its page in the file */
        const char *name;
};

static inline struct region *region_of(const struct pmud_region *public)
{
        return (struct region *)public;
}

/* Sets up a zeroed set for a lease's counters. False if the file has no room. */
bool pmud_region_set_init(struct region_set *set, struct region_file *file, const struct lease *lease);
/* Puts into its roles what the daemon has written into the header, which it may do at any time. */
void pmud_region_set_learn(struct region_set *set);
/* Gives all its regions to another thread. */
void pmud_region_set_take_over(struct region_set *set, uint32_t tid);

/* Gives a zeroed region its page. `name` must outlive the region. False if the file has no room. */
bool pmud_region_init(struct region *region, struct region_set *set, const char *name);
/* Measures what the span of `empty` records, and then shows the region to readers. */
void pmud_region_publish(struct region *region, struct region_set *set, void (*empty)(struct region *));

/*
 * The owner's end of a span that kept its own `start` and `epoch`. `now` is NULL if the counters are still to
 * be read, and `off` if the lease can tell the time off the CPU.
 */
void pmud_region_end_from(struct region *region, const uint64_t *start, uint64_t epoch, const uint64_t *now,
                          const struct off_cpu *off, uintptr_t stack);
/* Counts a dropped span. Any thread of the process may call it. */
void pmud_region_drop(struct region *region, unsigned reason);
/* The same for the owner, who first obeys a pending reset, so that the drop shows at once. */
void pmud_region_drop_own(struct region *region, unsigned reason, uintptr_t stack);
