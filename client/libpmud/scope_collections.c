/*
 * Times the garbage collections that a language's runtime tells of, with no system call. collections.c
 * keeps them.
 */
#include <sys/param.h>

#include "base/arch/arch.h"
#include "client/libpmud/scope.h"

/* The collection that is going on. */
static __thread struct {
        uint64_t begun;           /* in ticks; 0 if there is none */
        uint64_t away_ns;         /* as of then; 0 if it is not known */
        uint64_t capture_from_ns; /* that the thread's entry had then */
} current __attribute__((tls_model("initial-exec")));

/* NULL if the thread has no entry. */
static const struct entry *own_entry(void)
{
        const struct table *table = pmud_scope_table();
        const struct entry *entry = table ? &lease_unless_forked(table->set.lease)->entry : NULL;

        return entry && entry->shared && !entry_has_stopped(entry) ? entry : NULL;
}

/* Returns the ticks now, and sets `*away_ns` to the thread's time off the CPU until then, from any start. */
static uint64_t read_times(const struct entry *entry, uint64_t *away_ns)
{
        const volatile struct recorder_entry *shared = entry ? entry->shared : NULL;
        uint32_t sequence;
        uint64_t ticks;

        *away_ns = 0;
        if (!shared)
                return pmud_ticks();
        do {
                sequence = shared->sequence;
                *away_ns = shared->back_ns - shared->running_ns;
                ticks = pmud_ticks();
        } while (shared->sequence != sequence);
        return ticks;
}

void pmud_collection_begin(void)
{
        if (!pmud_arch_has_ticks())
                return;

        const struct entry *entry = own_entry();
        current.begun = read_times(entry, &current.away_ns);
        /* No stacks are taken meanwhile, since their samples would give the same time a second place. */
        current.capture_from_ns = entry ? entry_watch(entry)->capture_from_ns : 0;
        if (current.capture_from_ns)
                entry_watch(entry)->capture_from_ns = 0;
}

void pmud_collection_end(void)
{
        if (!current.begun)
                return;

        const struct entry *entry = own_entry();
        uint64_t away_ns, length = read_times(entry, &away_ns) - current.begun;

        /* Time off the CPU has other causes, and places of its own. */
        if (entry && current.away_ns && away_ns > current.away_ns) {
                struct region_set *set = &pmud_scope_table()->set;

                pmud_region_set_learn(set);
                if (set->roles.ns_per_tick > 0)
                        length -=
                                MIN((uint64_t)((double)(away_ns - current.away_ns) / set->roles.ns_per_tick),
                                    length);
        }
        if (entry && current.capture_from_ns && pmud_this_thread.n_watched > 0)
                entry_watch(entry)->capture_from_ns = current.capture_from_ns;
        if ((int64_t)length > 0)
                pmud_collections_add(current.begun, length);
        current.begun = 0;
}
