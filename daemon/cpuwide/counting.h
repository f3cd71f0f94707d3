/*
 * A "counting" is one holder's count of all cgroups. It has one pinned group on each CPU, whose counts it
 * splits by cgroup (split.h), so its counters and fds do not depend on how many cgroups there are. Its
 * counters are in the ledger like a feed's. The holder gets no fd: it asks for "readings", each of which has
 * what every cgroup has counted since the one before. That is also how it learns of a revocation.
 *
 * A counting is not saved for a restart, since its rings would overflow meanwhile. It ends with its
 * connection, and the holder starts another.
 */
#pragma once

#include "daemon/cpuwide/cpu_group.h"
#include "daemon/cpuwide/cpuwide.h"

struct reading_row {
        char *path;
        struct amounts amounts;
};

/* The reading that is being taken, or waits to be collected. Its cgroups are in the rows. */
struct reading {
        sd_event_source *timer; /* NULL unless it is waiting for the CPUs' samples */
        unsigned polls;
        bool is_ready;

        struct amounts unattributed;
        uint64_t elapsed_ns, lost_records, gaps;
        unsigned late_cpus; /* that gave no sample */
};

struct counting {
        struct holding holding;
        struct cpuwide_parts parts;
        unsigned clocks;   /* a bit for each event that is a clock: it has no part, and is the groups' time */
        bool has_defaults; /* the holder has named no events */
        bool was_warned;   /* that its events take the counters of guests */

        struct cpu_group **groups;
        size_t n_groups;
        struct cpus running; /* the CPUs that have a group */
        bool lost;           /* some CPU should have one, and has none */
        sd_event_source *upkeep;

        struct split_totals totals;
        struct reading reading;
        uint64_t all_gaps;        /* of earlier readings, with those that lost records */
        uint64_t read_ns;         /* when the last reading was taken */
        struct reading_row *rows; /* that reading, for its later pages */
        size_t n_rows;
};

/* NULL for any other holding. */
static inline struct counting *counting_of(const struct holding *holding)
{
        return holding && holding->kind == &counting_kind ? (struct counting *)holding : NULL;
}

/* Puts a page of a reading into the reply; or retry_ms, until the reading is ready. */
int counting_read(struct counting *counting, const Pmud__Wire__ReadCgroups *request, Pmud__Wire__Reply *reply,
                  struct frame *arena, struct pmud_error *error);
/*
 * Where the counting takes the counters of KVM guests, fails if its events are the default ones, and
 * otherwise puts a warning into the reply, once. Each reading calls it too, since guests may start at any
 * time.
 */
int counting_check_guests(struct counting *counting, Pmud__Wire__Reply *reply, struct pmud_error *error);
/* Follows hotplug, and replaces the groups that have stopped and given no sample since `n_samples_seen`. */
void counting_repair(struct counting *counting);
void counting_drop_rows(struct counting *counting);
