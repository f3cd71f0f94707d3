/*
 * A lease, from the client's side. `struct pmud_lease` is a page that holds the inline code's handle and
 * reads as zero in a forked child; all the rest is here.
 *
 *   lease.c    opening, closing, describing
 *   measure.c  getting values, from registers or by read(2), and noticing a loss
 *   read.c     what a loss, a gap, a stop or a write means to the caller
 */
#pragma once

#include <linux/perf_event.h>
#include <sys/queue.h>

#include "proto/connection.h"

/* One kernel event: a counter on one kind of core. */
struct part {
        int fd;
        const volatile struct perf_event_mmap_page *page; /* NULL when it goes by read(2) */
        int64_t uncounted; /* the most that its time_enabled can exceed all parts' time_running without a gap
                            */
};

struct lease_counter {
        const struct pmud_page_counter *published;
        struct part *parts;
        unsigned n_parts;
        unsigned method;
        uint64_t bias; /* added to the kernel's count: minus the baseline */
        uint64_t held; /* the value while the lease is stopped */
};

struct lease {
        LIST_ENTRY(lease) link;
        struct pmud_lease_handle *handle;
        uintptr_t owner; /* its thread pointer; 0 once it has ended, since the next thread may get the same */
        struct connection *connection;
        unsigned flags, timeout_ms;
        Pmud__Wire__Ref ref; /* its id is 0 while the daemon holds nothing */

        const struct pmud_lease_page *page;
        size_t page_size;
        struct pmud_note_page *note;

        struct lease_counter counters[PMUD_MAX_EVENTS];
        struct part *parts;
        unsigned n_counters, n_parts;
        /* A bit per counter. */
        unsigned all, hardware, in_registers, by_read, inline_ticks;
        unsigned gaps; /* not yet reported */

        bool protect; /* reads go through the readers that rseq and the guard cover */
        bool hybrid;
        bool stopped, lost, revoked;
        bool busy; /* in the slow path, where a signal handler must not follow */
        bool trapped;
        uint32_t trapped_at; /* the sum of the pages' sequence numbers then */
        uint64_t recover_after;

        SLIST_HEAD(, region) regions;
};

static inline struct pmud_lease_handle *lease_handle(const struct pmud_lease *lease)
{
        return (struct pmud_lease_handle *)lease;
}

/* NULL in a forked child. */
static inline struct lease *lease_unless_forked(const struct pmud_lease_handle *handle)
{
        return (struct lease *)(uintptr_t)handle->for_library[0];
}

/* NULL unless the caller is the owner. */
static inline struct lease *lease_if_owner(const struct pmud_lease_handle *handle)
{
        struct lease *lease = lease_unless_forked(handle);

        return lease && PMUD_LOAD(lease->owner) == pmud_arch_self() ? lease : NULL;
}

#define BIT(counter) (1U << (counter))

/* lease.c */

/* A lease with no counters yet, owned by the calling thread. */
int pmud_lease_new(struct lease **ret, unsigned flags, struct pmud_error *error);
/* Takes over the fds of a grant and maps its pages. */
int pmud_lease_adopt(struct lease *lease, struct frame *grant, struct pmud_error *error);
/* Starts the counters, from zero. -EBUSY if they do not run. */
int pmud_lease_begin(struct lease *lease, struct pmud_error *error);
void pmud_lease_free(struct lease *lease, bool forked);

/* measure.c */

/* Fills values[] for the `wanted` counters. 0, PMUD_GAP if time went uncounted since the last call, or
 * -EBUSY. */
int pmud_measure(struct lease *lease, unsigned wanted, uint64_t *values);
/* The values at which lost counters stand. */
int pmud_measure_lost(struct lease *lease, uint64_t *values);
/* Sends PERF_EVENT_IOC_ENABLE or _DISABLE to the groups of the `wanted` counters. */
int pmud_measure_switch(struct lease *lease, unsigned wanted, unsigned long request);
/* After groups were enabled: the time so far is no gap. */
void pmud_measure_rebase(struct lease *lease);
/* Adds to a counter's value from now on. */
void pmud_measure_shift(struct lease *lease, unsigned counter, uint64_t by);

/* read.c */

/* The owner's read of all counters for a region, which leaves gaps to be reported. 0 or an error. */
int pmud_lease_read_span(struct lease *lease, uint64_t *values);
/* Opens or shuts the inline path, to fit the lease's state. */
void pmud_lease_arm(struct lease *lease);

/* region.c */

void pmud_regions_free(struct lease *lease);
