/*
 * A thread's part while a viewer takes its process's stacks: it tells the recorder when its open spans become
 * long, and which of them were slow. proto/stacks.h defines the terms. Only a first scope makes a system call
 * here.
 */
#include <poll.h>

#include "client/libpmud/scope_watch.h"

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

bool pmud_watch_begin(struct table *table, unsigned number, const uint64_t *start, uint64_t age_ticks,
                      uint32_t *first)
{
        const struct lease *lease = lease_unless_forked(table->set.lease);
        volatile struct recorder_watch *watch = entry_watch(&lease->entry);

        if (!watch || !watch->is_watched)
                return false;
        if (table->set.roles.counters[ROLE_ELAPSED] != 1) {
                watch_stop(watch);
                return false;
        }
        return watch_open(lease, __builtin_ctz(lease->clocks), region_of(table->regions[number]),
                          pmud_entry_time_of(lease, start), age_ticks, first);
}

uint32_t pmud_watch_end(uint32_t first)
{
        volatile struct recorder_watch *watch = own_watch();

        watch_close(watch);
        return watch ? watch->n_captures : first;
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
