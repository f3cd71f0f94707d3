/* Takes a counting's readings, and hands them out in pages. */
#include "base/array.h"
#include "daemon/cpuwide/counting.h"

/* A CPU answers within a hurried tick, unless a hypervisor has it waiting. Other requests wait meanwhile. */
#define PAUSE_US 600
#define PAUSES_MAX 8
#define PAGE_ROWS 256
#define PAGE_BYTES 32768

/* Gets a new sample from each CPU, or a cgroup that is never switched out would be short. Returns how many
 * CPUs gave none. */
static unsigned sample_all(struct counting *counting)
{
        unsigned late = counting->n_groups;

        for (size_t i = 0; i < counting->n_groups; i++) {
                struct cpu_group *group = counting->groups[i];

                cpu_group_drain(group);
                group->n_samples_seen = group->split.n_samples;
                cpu_group_hurry(group, true);
        }
        for (unsigned pauses = 1; late > 0 && pauses <= PAUSES_MAX; pauses++) {
                usleep(PAUSE_US);
                late = 0;
                for (size_t i = 0; i < counting->n_groups; i++) {
                        struct cpu_group *group = counting->groups[i];

                        cpu_group_drain(group);

                        bool waits = group->split.n_samples == group->n_samples_seen;
                        late += waits;
                        cpu_group_hurry(group, waits && pauses < PAUSES_MAX);
                }
        }
        return late;
}

/* Moves the table's counts to the rows. What has no path, or finds no memory, is unattributed. */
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

static void take_reading(struct counting *counting, Pmud__Wire__Cgroups *page, struct amounts *unattributed)
{
        struct split_totals *totals = &counting->totals;
        unsigned late = sample_all(counting);
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        counting_repair(counting);
        take_rows(counting);
        *unattributed = totals->unattributed;
        page->unattributed = counts_with_clocks(counting, unattributed);
        page->n_unattributed = counting->holding.description->n_events;
        PUT(page, unattributed_ns, unattributed->ns);
        PUT(page, elapsed_ns, now - counting->read_ns);
        PUT(page, lost_records, totals->lost_records);
        PUT(page, gaps, totals->gaps);
        PUT(page, late_cpus, late);

        counting->read_ns = now;
        counting->all_gaps += totals->gaps + (totals->lost_records > 0);
        totals->unattributed = (struct amounts){ 0 };
        totals->lost_records = 0;
        /* A CPU that has no group now is missing from the start of the next reading too. */
        totals->gaps = counting->lost;
}

int counting_read(struct counting *counting, const Pmud__Wire__ReadCgroups *request, Pmud__Wire__Reply *reply,
                  struct frame *arena, struct pmud_error *error)
{
        uint64_t due_ns = counting->read_ns + counting->holding.broker->policy.min_interval_ms * NS_PER_MS;
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        if (!request->has_after && now < due_ns) {
                PUT(reply, retry_ms, (due_ns - now) / NS_PER_MS + 1);
                return 0;
        }

        Pmud__Wire__Cgroups *page = message_new(arena, &pmud__wire__cgroups__descriptor);
        struct amounts *unattributed = pmud_frame_alloc(arena, sizeof(*unattributed));
        if (!page || !unattributed ||
            !(page->counted = message_array(arena, &pmud__wire__cgroup__descriptor, PAGE_ROWS)))
                return pmud_fail_memory(error);
        if (!request->has_after)
                take_reading(counting, page, unattributed);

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
