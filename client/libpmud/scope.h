/*
 * Scopes and spans: regions that need no set-up. lease.h and region.c define the other terms.
 *
 *   name's number   the same in every thread, from 1 on; it is the index into a thread's table of regions
 *   attach          what a thread does at its first use: it opens a lease, and inherits the regions of a
 *                   thread that has ended, if there is one (see daemon/broker/parking.h)
 *   note            the outcome of the last attach, kept where `pmuctl check --pid` finds it
 *
 *   scope.c, span.c   the slow paths of scopes, and spans as values
 *   scope_thread.c    attaching, and when to try again
 *   scope_names.c     from names to numbers
 *   scope_note.c      the note
 */
#pragma once

#include "client/libpmud/lease.h"

/* scope_thread.c */

/* A thread's lease and regions. */
struct scopes {
        SLIST_ENTRY(scopes) link; /* while they are parked */
        struct lease *lease;
        uint64_t layout; /* equal for leases that have the same counters */
        struct pmud_region *regions[PMUD_MAX_SCOPES + 2];
};

/* For a struct pmud_site. */
intptr_t pmud_scope_thread_offset(void);
/* The calling thread's region of that name, as it is. NULL if it has none. */
struct pmud_region *pmud_scope_find(unsigned number);
/* The same after attaching and opening it, if need be and if it is time for a try. */
struct pmud_region *pmud_scope_require(unsigned number);
/* Counts a span of that name for which there was no region, unless there is no daemon to tell. */
void pmud_scope_miss(unsigned number);
/* Adds such spans to the dropped ones of a region of that name. */
void pmud_scope_publish_missed(unsigned number, struct pmud_region *region);
/* The calling thread's, while it has a region. */
const struct scopes *pmud_scopes_of_thread(void);
/* Whether a span with this epoch is the parent process's. */
bool pmud_scope_began_before_fork(uint64_t epoch);

/* scope_names.c */

/* A name's number, or 0 if it can have none now. It takes a lock only for a new name. */
unsigned pmud_scope_number(const char *name);
const char *pmud_scope_name(unsigned number);

/* scope_note.c */

void pmud_scope_note(const struct pmud_error *outcome);
/* For a name that gets no number. No later outcome replaces this one. */
void pmud_scope_note_bad_name(const char *message);

/* pmud_lease_read_span(), for a caller that has not tried the inline path yet. */
static inline int read_for_span(struct pmud_lease_handle *lease, uint64_t *values, uint64_t *epoch,
                                uintptr_t stack)
{
        uint64_t before = lease->epoch;

        if (!pmud_arch_read_all(lease, true, values))
                return pmud_lease_read_span(lease, values, epoch, stack);
        *epoch = before;
        return 0;
}

/* No two leases of scopes have an epoch in common: each has its own upper half. */
static inline bool epochs_share_lease(uint64_t a, uint64_t b)
{
        return a >> 32 == b >> 32;
}
