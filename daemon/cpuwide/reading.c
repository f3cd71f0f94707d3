/*
 * Takes the readings of a count by cgroup, and hands them out in pages.
 *
 * A reading needs a new sample from each CPU, or a cgroup that is never switched out would be counted short.
 * So a request speeds up each CPU's sampling timer, and is told to retry. A timer of the event loop polls the
 * rings, and takes the reading once all CPUs have answered or the polls are used up. The retry collects it.
 */
#include "base/array.h"
#include "daemon/cpuwide/counting.h"

/* A CPU gives a sample within one fast tick, unless its hypervisor keeps it waiting. */
#define POLL_US 600
#define POLLS_MAX 8
#define PAGE_ROWS 256
#define PAGE_BYTES 32768

/* Moves the table's counts to the rows. Those of a cgroup with no path, or with no memory for its row, are
 * unattributed. */
static void take_rows(struct counting *counting)
{
        struct cgroup_table *table = &counting->totals.table;

        for (size_t i = 0; i < table->count; i++)
                if (table->all[i]->has_run && !table->all[i]->path) {
                        cgroup_table_walk(table);
                        break;
                }

        counting_drop_rows(counting);
        for (size_t i = 0; i < table->count; i++) {
                struct cgroup *cgroup = table->all[i];

                if (!cgroup->has_run)
                        continue;

                CLEANUP(freep) char *path = cgroup->path ? strdup(cgroup->path) : NULL;
                struct reading_row *row = path ? APPEND(counting->rows, counting->n_rows) : NULL;
                if (row)
                        *row = (struct reading_row){ take_pointer(&path), cgroup->amounts };
                else
                        amounts_add(&counting->totals.unattributed, &cgroup->amounts);
                cgroup->amounts = (struct amounts){ 0 };
                cgroup->has_run = false;
        }
}

static uint64_t *counts_with_clocks(const struct counting *counting, struct amounts *amounts)
{
        for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                if (counting->clocks & 1U << i)
                        amounts->counts[i] = amounts->ns;
        return amounts->counts;
}

static void take_reading(struct counting *counting, unsigned late_cpus)
{
        struct split_totals *totals = &counting->totals;
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        counting_repair(counting);
        take_rows(counting);
        counting->reading = (struct reading){
                .is_ready = true,
                .unattributed = totals->unattributed,
                .elapsed_ns = now - counting->read_ns,
                .lost_records = totals->lost_records,
                .gaps = totals->gaps,
                .late_cpus = late_cpus,
        };

        counting->read_ns = now;
        counting->all_gaps += totals->gaps + (totals->lost_records > 0);
        totals->unattributed = (struct amounts){ 0 };
        totals->lost_records = 0;
        /* A CPU that has no group now is missing from the start of the next reading too. */
        totals->gaps = counting->lost;
}

static int on_poll(sd_event_source *timer, uint64_t usec, void *context)
{
        struct counting *counting = context;
        unsigned late = 0;

        for (size_t i = 0; i < counting->n_groups; i++) {
                struct cpu_group *group = counting->groups[i];

                cpu_group_drain(group);

                bool is_late = group->split.n_samples == group->n_samples_seen;
                late += is_late;
                cpu_group_tick_fast(group, is_late);
        }
        if (late > 0 && ++counting->reading.polls < POLLS_MAX &&
            sd_event_source_set_time(timer, clock_ns(CLOCK_MONOTONIC) / 1000 + POLL_US) >= 0 &&
            sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT) >= 0)
                return 0;

        /* The repair in there slows the timers of the late CPUs down again. */
        counting->reading.timer = sd_event_source_disable_unref(timer);
        take_reading(counting, late);
        return 0;
}

static int start_reading(struct counting *counting, struct pmud_error *error)
{
        int r = sd_event_add_time(counting->holding.broker->loop, &counting->reading.timer, CLOCK_MONOTONIC,
                                  clock_ns(CLOCK_MONOTONIC) / 1000 + POLL_US, 1, on_poll, counting);

        if (r < 0)
                return pmud_fail_system(error, r, "set a timer");
        for (size_t i = 0; i < counting->n_groups; i++) {
                struct cpu_group *group = counting->groups[i];

                cpu_group_drain(group);
                group->n_samples_seen = group->split.n_samples;
                cpu_group_tick_fast(group, true);
        }
        return 0;
}

/* Only a reading's first page has its totals. */
static void put_totals(struct counting *counting, Pmud__Wire__Cgroups *page)
{
        struct reading *reading = &counting->reading;

        page->unattributed = counts_with_clocks(counting, &reading->unattributed);
        page->n_unattributed = counting->holding.description->n_events;
        PUT(page, unattributed_ns, reading->unattributed.ns);
        PUT(page, elapsed_ns, reading->elapsed_ns);
        PUT(page, lost_records, reading->lost_records);
        PUT(page, gaps, reading->gaps);
        PUT(page, late_cpus, reading->late_cpus);
        reading->is_ready = false;
}

int counting_read(struct counting *counting, const Pmud__Wire__ReadCgroups *request, Pmud__Wire__Reply *reply,
                  struct frame *arena, struct pmud_error *error)
{
        uint64_t due_ns = counting->read_ns + counting->holding.broker->policy.min_interval_ms * NS_PER_MS;
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        if (!request->has_after && !counting->reading.is_ready) {
                PUT(reply, retry_ms, now < due_ns ? (due_ns - now) / NS_PER_MS + 1 : 1);
                if (now < due_ns || counting->reading.timer)
                        return 0;
                return counting_check_guests(counting, reply, error) ?: start_reading(counting, error);
        }

        Pmud__Wire__Cgroups *page = message_new(arena, &pmud__wire__cgroups__descriptor);
        if (!page || !(page->counted = message_array(arena, &pmud__wire__cgroup__descriptor, PAGE_ROWS)))
                return pmud_fail_memory(error);
        if (!request->has_after)
                put_totals(counting, page);

        size_t bytes = 0;
        for (uint64_t at = request->after; at < counting->n_rows; at++) {
                if (page->n_counted == PAGE_ROWS || bytes >= PAGE_BYTES) {
                        PUT(reply, next, at);
                        break;
                }

                Pmud__Wire__Cgroup *row = page->counted[page->n_counted++];
                row->path = counting->rows[at].path;
                row->counts = counts_with_clocks(counting, &counting->rows[at].amounts);
                row->n_counts = counting->holding.description->n_events;
                bytes += protobuf_c_message_get_packed_size(&row->base) + 4;
        }
        reply->cgroups = page;
        return 0;
}
