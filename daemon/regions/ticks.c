/*
 * Keeps false times out of reports and leases. Inline code reads the time base unchecked, so the daemon
 * checks it (daemon/kernel/time_base.h): before it takes, lists or ends a file, before it grants `ticks`, and
 * on a timer while anything uses them.
 *
 * At a fault it marks every live file for good, since a histogram cannot give back its false values, and
 * viewers count those times as dropped. The leases that use ticks are revoked.
 */
#include "daemon/kernel/log.h"
#include "daemon/regions/internal.h"

#define CHECK_NS (250 * NS_PER_MS)

enum ticks_fault ticks_check(struct regions *all)
{
        struct broker *broker = all->broker;
        bool was_unstable = broker->time_base.is_unstable;
        struct shared_file *file;
        char name[64];

        if (!pmud_arch.ticks_may_vary)
                return TICKS_SOUND;

        enum ticks_fault fault = time_base_check(&broker->time_base,
                                                 hardware_clocksource(&broker->hardware, name, sizeof(name)));
        if (fault == TICKS_SOUND || (fault == TICKS_UNSTABLE && was_unstable))
                return fault;

        log_message(LOG_WARNING, "times are dropped, and leases of them revoked: %s",
                    ticks_fault_text(fault));
        TAILQ_FOREACH(file, &all->list, link)
                if (header_of(file) && !file->ended)
                        PMUD_STORE(header_of(file)->ticks_fault, fault);
        /* The timer revokes them, since a caller may be in the middle of ending one. */
        all->revoke_up_to = broker->last_id;
        return fault;
}

void ticks_watch(struct regions *all)
{
        if (pmud_arch.ticks_may_vary)
                timer_start(all->ticks_timer, CHECK_NS);
}

void ticks_check_file(struct shared_file *file)
{
        struct region_file_header *header = header_of(file);
        /* A file that has a rate already has it from an earlier daemon. */
        uint64_t earlier_hz = PMUD_LOAD(header->invitations.ticks_hz);

        if (!pmud_arch.ticks_may_vary || file->origin.is_sum)
                return;
        if (ticks_check(file->all) == TICKS_UNSTABLE)
                PMUD_STORE(header->ticks_fault, TICKS_UNSTABLE);
        else if (earlier_hz && time_base_rates_differ(pmud_ticks_hz(), earlier_hz))
                PMUD_STORE(header->ticks_fault, TICKS_CHANGED);
        PMUD_STORE(header->invitations.ticks_hz, pmud_ticks_hz());
        ticks_watch(file->all);
}

static bool any_uses_ticks(const struct pmud_page_counter *counters, size_t n_counters)
{
        for (size_t i = 0; i < n_counters; i++)
                if (counter_uses_ticks(&counters[i]))
                        return true;
        return false;
}

int ticks_admit(struct regions *all, const struct pmud_page_counter *counters, size_t n_counters,
                struct pmud_error *error)
{
        if (!any_uses_ticks(counters, n_counters))
                return 0;
        if (all->broker->time_base.is_unstable)
                return pmud_fail(
                        error, -EOPNOTSUPP, "unstable-ticks",
                        "ticks would give false times, since the kernel does not hold the TSC stable; "
                        "count cycles or task-clock, or have root choose the clocksource tsc");
        ticks_watch(all);
        return 0;
}

int ticks_on_timer(sd_event_source *timer, uint64_t due, void *context)
{
        struct regions *all = context;
        struct broker *broker = all->broker;
        const struct caller daemon = { geteuid(), getpid(), RIGHT(ADMINISTER) };
        bool are_used = !TAILQ_EMPTY(&all->inviting);

        ticks_check(all);
        for (struct holding *lease = TAILQ_FIRST(&broker->holdings), *next; lease; lease = next) {
                next = TAILQ_NEXT(lease, link);
                if (are_used && lease->id > all->revoke_up_to)
                        break;
                if (lease->kind->target != TARGET_THREAD ||
                    !any_uses_ticks(lease->description->events, lease->description->n_events))
                        continue;
                /* One that still awaits its grant cannot be revoked until the next time. */
                if (lease->id > all->revoke_up_to || holding_revoke(broker, &daemon, lease->id, NULL) < 0)
                        are_used = true;
        }
        if (are_used)
                ticks_watch(all);
        return 0;
}
