/*
 * A thread's part while a viewer takes its process's stacks: it tells the recorder when its open spans become
 * long, and which of them were slow. proto/stacks.h defines the terms. Only a first scope makes a system call
 * here.
 */
#include <poll.h>
#include <sys/param.h>

#include "base/arch/arch.h"
#include "client/libpmud/scope.h"

/* A span is long at twice the typical length, or at the limit for slow spans if that is less, but not before:
 */
#define LONG_NS 100000
/* The recorder looks at a watched thread far more often than this. */
#define UNWATCHED_AFTER_NS 1000000000
#define AWAIT_STEP_NS 200000

#define self pmud_this_thread

/* NULL if the thread has no entry. */
static volatile struct recorder_watch *own_watch(void)
{
        return entry_watch(&lease_unless_forked(self.table->set.lease)->entry);
}

void pmud_watch_await(void)
{
        uint64_t until_ns = PMUD_LOAD(self.process->entries.watched_by_ns);
        const volatile struct recorder_watch *watch = until_ns ? own_watch() : NULL;

        /* The recorder sets the flag when the thread sleeps. */
        while (watch && !watch->is_watched && clock_ns(CLOCK_MONOTONIC) < until_ns)
                ppoll(NULL, 0, &(struct timespec){ .tv_nsec = AWAIT_STEP_NS }, NULL);
}

/* In ticks. 0 for a region that has judged no spans yet, or that a resumed task has yet to make. */
static uint64_t long_above(const struct region *region)
{
        return region ? MIN(region->slow.page->slow_above, 2 * region->slow.page->typical[0]) : 0;
}

bool pmud_watch_begin(struct table *table, unsigned number, const uint64_t *start, uint64_t age_ticks,
                      uint32_t *first)
{
        const struct lease *lease = lease_unless_forked(table->set.lease);
        volatile struct recorder_watch *watch = entry_watch(&lease->entry);

        if (!watch || !watch->is_watched)
                return false;

        uint64_t now_ns = pmud_entry_time_of(lease, start);
        if ((int64_t)(now_ns - watch->seen_ns) > UNWATCHED_AFTER_NS ||
            table->set.roles.counters[ROLE_ELAPSED] != 1) {
                watch->is_watched = false;
                watch->capture_from_ns = self.n_watched = 0;
                return false;
        }

        uint64_t rate = SLOT_FIELD(&lease->handle->slots[__builtin_ctz(lease->clocks)], SLOT_RATE);
        uint64_t long_ns =
                MAX(pmud_clock_scale(long_above(region_of(table->regions[number])), rate), LONG_NS);
        uint64_t from_ns = now_ns + long_ns - MIN(pmud_clock_scale(age_ticks, rate), long_ns);

        *first = watch->n_captures;
        if (self.n_watched++ == 0 || from_ns < watch->capture_from_ns)
                watch->capture_from_ns = from_ns;
        return true;
}

uint32_t pmud_watch_end(uint32_t first)
{
        volatile struct recorder_watch *watch = own_watch();

        self.n_watched -= self.n_watched > 0;
        if (!watch)
                return first;
        if (self.n_watched == 0)
                watch->capture_from_ns = 0;
        return watch->n_captures;
}

void pmud_watch_note(const struct region *region, struct span_note *note, const uint64_t *end)
{
        volatile struct recorder_watch *watch = own_watch();

        if (!watch)
                return;
        note->region = region ? region->page_at : 0;
        note->end_ns = end ? pmud_entry_time_of(lease_unless_forked(self.table->set.lease), end) : 0;
        watch->notes[watch->n_notes % RECORDER_NOTES] = *note;
        watch->n_notes++;
}
