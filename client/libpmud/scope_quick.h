/*
 * The usual begin and end in the library, for scopes and for tasks' spans. Like inline code, these try the
 * common case and leave all else to the caller.
 *
 * By default a thread records with the lease of its entry, whose counters are always the same and lie side by
 * side. Reading them straight from there takes half the instructions that their slots would, and no more
 * after a context switch. So inline code is shown no regions of such a thread, and its scopes come here.
 *
 * When `auto` adds cycles and instructions, those two follow the entry's counters, and come from their slots:
 * `n_added` is then N_ADDED, and otherwise 0. Only tasks' spans come here then. Scopes stay inline, where
 * each takes the same instructions.
 */
#pragma once

#include "base/arch/arch.h"
#include "client/libpmud/scope.h"

/* The lease of an entry lies in a struct held_lease, behind its handle, which saves loading a pointer. */
QUICK struct lease *entry_lease_of(const struct region *region)
{
        return &((struct held_lease *)region->handle.lease)->lease;
}

/*
 * After a context switch: whether the entry is still the thread's and up to date, and the thread has not
 * waited long for its CPU. The caller's read through the slots then deals with that wait.
 */
QUICK bool accept_switch(struct lease *lease, const struct recorder_entry *entry, uint32_t sequence)
{
        /* This comes first, so that each wait that it counts is in the totals. */
        uint64_t n_waits = entry->n_waits;

        PMUD_COMPILER_FENCE();
        uint64_t ready_ns = entry->preempted_ns + entry->throttled_ns;
        uint64_t waited_ns = ready_ns - pmud_this_thread.ready_ns;

        pmud_this_thread.ready_ns = ready_ns;
        /* The stop of an entry is written from another CPU. */
        pmud_barrier_after_reading();
        if (PMUD_UNLIKELY(waited_ns >= LATE_START_NS || entry->tid != pmud_this_thread.tid ||
                          entry->pending.left_ns > entry->back_ns))
                return false;
        /* None of these waits is the late start of a later span. */
        lease->totals.n_waits = n_waits;
        pmud_this_thread.accepted_sequence = sequence;
        return true;
}

QUICK bool read_added(const struct region *region, uint64_t *values)
{
        const struct pmud_slot *slots = region->handle.lease->slots;
        uintptr_t thread = pmud_arch_self();

        return pmud_arch_read_one(&slots[FIRST_ADDED], thread, &values[FIRST_ADDED]) &&
               pmud_arch_read_one(&slots[FIRST_ADDED + 1], thread, &values[FIRST_ADDED + 1]);
}

/*
 * Reads the lease of an entry. The values are those that its slots would give, once pmud_clock_bind() has
 * brought them up to date. False if that has more to do, as when the clock is to be synchronised or has run
 * ahead.
 */
QUICK bool read_entry_lease(const struct region *region, unsigned n_added, uint64_t *values)
{
        struct lease *lease = entry_lease_of(region);
        struct pmud_slot *slot = &region->handle.lease->slots[OWN_CLOCK];
        /* Fences keep the order here, since volatile loads take more instructions. */
        const struct recorder_entry *entry = (const struct recorder_entry *)lease->entry.shared;
        uint32_t sequence = entry->sequence;

        PMUD_COMPILER_FENCE();
        if (PMUD_UNLIKELY(sequence != pmud_this_thread.accepted_sequence) &&
            !accept_switch(lease, entry, sequence))
                return false;

        uint64_t ticks = pmud_arch_ticks();
        uint64_t clock = pmud_clock_scale(ticks, SLOT_FIELD(slot, SLOT_RATE)) + entry->running_ns -
                         entry->back_ns + lease->entry_clock.base;

        values[OWN_TICKS] = ticks;
        values[OWN_CLOCK] = clock;
        memcpy(&values[OWN_SWITCHES], &entry->switches, (N_OWN - OWN_SWITCHES) * sizeof(*values));
        if (n_added > 0) {
                memcpy(&values[OWN_PREEMPTED + n_added], &entry->preempted_ns, 2 * sizeof(*values));
                if (!read_added(region, values))
                        return false;
        }
        values[ENTRY_SEQUENCE_AT] = sequence;
        PMUD_COMPILER_FENCE();

        uint64_t deadline = SLOT_FIELD(slot, SLOT_DEADLINE), last = SLOT_FIELD(slot, SLOT_LAST);
        uint32_t sequence_now = entry->sequence;
        if (PMUD_UNLIKELY(ticks >= deadline || sequence_now != sequence || (int64_t)(clock - last) < 0))
                return false;
        SLOT_FIELD(slot, SLOT_LAST) = clock;
        return true;
}

_Static_assert(offsetof(struct recorder_entry, throttled_ns) - offsetof(struct recorder_entry, switches) ==
                       (OWN_THROTTLED - OWN_SWITCHES) * sizeof(uint64_t),
               "an entry has its totals in the order of the own counters");

/* The thread's region, if it is ready for inline code or for the lease of an entry. */
QUICK struct region *find_quickly(uintptr_t number)
{
        return region_of(pmud_this_thread.entry_regions[number]
                                 ?: pmud_this_thread.inline_part.regions[number]);
}

QUICK bool has_entry_lease(uintptr_t number)
{
        return pmud_this_thread.entry_regions[number];
}

QUICK bool begin_quickly(const struct region *region, bool of_entry, uint64_t *start, uint64_t *epoch)
{
        *epoch = region->handle.lease->epoch;
        return of_entry ? read_entry_lease(region, 0, start)
                        : pmud_read_all(region->handle.lease, true, start);
}

/* How far an end has got. */
enum progress {
        END_NOT_READ,
        END_READ, /* the counters are in the region's `now`, and the span is still to be recorded */
        END_DONE,
        /* These are for pmud_quick_finish(). The region is marked as recording. */
        END_EVENTFUL,      /* the span had a switch, a fault or an interrupt, or may have */
        END_NEEDS_LIBRARY, /* `now` has its ticks, its time on the CPU, and the added counters' reads */
        END_REFUSED,       /* plus the number of the counter whose value pmud_region_add() has refused */
};

/* What inline code does at an end. */
QUICK enum progress end_by_slots(struct region *region, const uint64_t *start, uint64_t epoch)
{
        if (!pmud_region_read_end(region->handle.lease, &region->work))
                return END_NOT_READ;
        return pmud_region_add_span(&region->handle, region->handle.lease, epoch, start, true) ? END_DONE
                                                                                               : END_READ;
}

/* Takes an end from end_by_entry() on to END_NOT_READ, END_READ or END_DONE. */
enum progress pmud_quick_finish(enum progress progress, struct region *region, const uint64_t *start,
                                uint64_t epoch);

/*
 * Most spans have no switch, fault or interrupt. Their time on the CPU is then their length, and those three
 * counters take one addition each. This makes no call, so that its caller needs no stack frame.
 */
QUICK enum progress end_by_entry(struct region *region, unsigned n_added, const uint64_t *start,
                                 uint64_t epoch)
{
        struct pmud_region_handle *handle = &region->handle;
        uint64_t ticks = pmud_arch_ticks() - start[OWN_TICKS];

        if (PMUD_UNLIKELY(region->work.recording))
                return END_NOT_READ;
        region->work.recording = pmud_arch_stack();
        PMUD_COMPILER_FENCE();

        if (n_added > 0 && !read_added(region, region->work.now))
                return END_EVENTFUL;

        /* This load comes after the read of the ticks, which would wait for its cache miss. */
        const struct recorder_entry *entry =
                (const struct recorder_entry *)entry_lease_of(region)->entry.shared;
        uint64_t *no_switches = region->zero_buckets[0], *no_faults = region->zero_buckets[1];
        uint64_t faults = entry->faults - start[OWN_FAULTS],
                 interrupts = entry->interrupts - start[OWN_INTERRUPTS];
        if (PMUD_UNLIKELY(!no_switches || (faults | interrupts) ||
                          entry->sequence != start[ENTRY_SEQUENCE_AT]))
                return END_EVENTFUL;

        uint64_t ns = pmud_clock_scale(ticks, SLOT_FIELD(&handle->lease->slots[OWN_CLOCK], SLOT_RATE));
        region->work.now[OWN_TICKS] = ticks;
        region->work.now[OWN_CLOCK] = ns;
        if (pmud_region_needs_library(handle, handle->lease, epoch, ticks))
                return END_NEEDS_LIBRARY;

        struct pmud_region_page *page = handle->page;
        struct pmud_region_counter *counters = pmud_region_counters(page);
        uint32_t sequence = page->sequence;

        /* If the library has to finish this end, it takes each value as `now` less `start`. */
        memset(handle->start, 0, FIRST_ADDED * sizeof(*start));
        memcpy(&handle->start[FIRST_ADDED], &start[FIRST_ADDED], n_added * sizeof(*start));
        memset(&region->work.now[OWN_SWITCHES], 0, (FIRST_ADDED - OWN_SWITCHES) * sizeof(*start));
        pmud_region_lock(handle, page, sequence);
        if (!pmud_region_add(page, &counters[OWN_TICKS], ticks))
                return END_REFUSED + OWN_TICKS;
        if (!pmud_region_add(page, &counters[OWN_CLOCK], ns))
                return END_REFUSED + OWN_CLOCK;
        /* In the order of the counters, which a repair relies on. */
        PMUD_COMPILER_FENCE();
        ++*(volatile uint64_t *)no_switches;
        ++*(volatile uint64_t *)no_faults;
        ++*(volatile uint64_t *)region->zero_buckets[2];
        for (unsigned i = FIRST_ADDED; i < FIRST_ADDED + n_added; i++)
                if (!pmud_region_add(page, &counters[i], region->work.now[i] - start[i]))
                        return END_REFUSED + i;
        pmud_region_unlock(page, sequence);
        PMUD_COMPILER_FENCE();
        region->work.recording = 0;
        return END_DONE;
}
