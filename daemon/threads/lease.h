/*
 * A lease, as the daemon keeps it: the leaders of its groups, its claim in the ledger, and two shared pages.
 * The daemon writes the "lease page", which tells the client what its counters are and whether it is revoked.
 * The client writes the "status page", for pmuctl, and nobody trusts that. The counters' fds are the client's
 * alone.
 */
#pragma once

#include "daemon/kernel/perf.h"
#include "daemon/store/holding.h"

struct lease {
        struct holding holding;
        struct claim claim;
        struct leaders leaders;
        sd_event_source *end; /* the first leader's report of the thread's end */
        bool polled;          /* it has no leader, so it is on the broker's list */
        LIST_ENTRY(lease) leaderless;

        struct page page, status;
        bool unmapped; /* those two are still these fds */
        int page_fd, status_fd;
        struct premap premap;

        uint32_t resets; /* of its regions, as on the lease page */
        LIST_HEAD(, region) regions;
        unsigned n_regions;
        bool for_scopes;          /* see parking.h */
        uint64_t inherited_token; /* of the lease whose regions it has, or 0 */
};

extern const struct holding_kind lease_kind;

/* NULL for any other holding. */
static inline struct lease *lease_of(const struct holding *holding)
{
        return holding && holding->kind == &lease_kind ? (struct lease *)holding : NULL;
}

static inline const struct lease *lease_of_claim(const struct claim *claim)
{
        return (const struct lease *)((const char *)claim - offsetof(struct lease, claim));
}

/* Whether its thread has ended, or called exec. */
static inline bool lease_is_over(const struct lease *lease)
{
        return leaders_thread_is_over(&lease->leaders, lease->holding.pid, lease->holding.target.tid);
}

static inline size_t lease_page_size(size_t n_counters)
{
        return sizeof(struct pmud_lease_page) + n_counters * sizeof(struct pmud_page_counter);
}

/* What its two pages cost in a quota. */
static inline size_t lease_memory(size_t n_counters)
{
        return page_round(lease_page_size(n_counters)) + page_round(sizeof(struct pmud_note_page));
}

static inline bool lease_reads_registers(const struct lease *lease)
{
        const struct description *description = lease->holding.description;

        for (size_t i = 0; i < description->n_events; i++)
                if (description->events[i].parts > 0 && description->events[i].method != PMUD_METHOD_READ &&
                    description->events[i].method != PMUD_METHOD_RING)
                        return true;
        return false;
}

/* Maps the two pages; or takes their fds, and leaves that to lease_map_pages(). */
int lease_take_pages(struct lease *lease, int *page, int *status, struct pmud_error *error);
int lease_map_pages(struct lease *lease, struct pmud_error *error);
/* The status page, or a blank one if it cannot be mapped. */
const volatile struct pmud_note_page *lease_status(const struct lease *lease);
/* From here on the lease ends by itself when it is over. */
int lease_watch(struct lease *lease, struct pmud_error *error);

/* Empties the regions that the caller may reset, of one process or (0) of all. Ended ones are forgotten. */
void leases_reset_regions(struct broker *broker, const struct caller *caller, pid_t pid);
