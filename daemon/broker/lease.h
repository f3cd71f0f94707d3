/*
 * A lease, as the daemon keeps it: the leaders, and none of the counters. Closing a leader is what takes a
 * reservation back, whatever its client does with the counters' fds.
 */
#pragma once

#include "daemon/broker/holding.h"
#include "daemon/host/page.h"
#include "daemon/policy/plan.h"

struct lease {
        struct holding holding;
        pid_t tid;
        struct claim claim;
        bool reads_registers;

        int leaders[N_GROUPS];
        unsigned n_leaders;
        struct page leader_page; /* the first leader's: only a mapped one tells when its thread ends */
        sd_event_source *end;
        bool polled; /* it has no leader, so it is on the broker's list */
        LIST_ENTRY(lease) leaderless;

        struct page page, note;
        bool unmapped; /* those two are still these fds */
        int page_fd, note_fd;
        uint32_t resets;
        LIST_HEAD(, region) regions;
        unsigned n_regions;
};

extern const struct holding_kind lease_kind;

/* NULL for a feed. */
static inline struct lease *lease_of(const struct holding *holding)
{
        return holding && holding->kind == &lease_kind ? (struct lease *)holding : NULL;
}

static inline const struct lease *lease_of_claim(const struct claim *claim)
{
        return (const struct lease *)((const char *)claim - offsetof(struct lease, claim));
}

size_t lease_page_size(size_t n_counters);
int lease_charge(struct lease *lease, const struct policy *policy, size_t n_counters,
                 struct pmud_error *error);
/* Enters its seats in the ledger. */
int lease_claim(struct lease *lease, const Pmud__State__Lease *saved, struct pmud_error *error);

/*
 * Maps its page, whose size is set, and its note. Or it takes the fds, and lease_map_pages is still to
 * come.
 */
int lease_take_pages(struct lease *lease, int *page, int *note, struct pmud_error *error);
int lease_map_pages(struct lease *lease, struct pmud_error *error);
int lease_map_leader(struct lease *lease, struct pmud_error *error);
/* Whether its thread has ended, or called exec. */
bool lease_is_over(const struct lease *lease);
/* From here on it ends by itself when it is over. */
int lease_watch(struct lease *lease, struct pmud_error *error);

void lease_restore(struct broker *broker, const Pmud__State__Saved *saved, struct saved_entry *saved_entry);
/* A lease with regions has its pages mapped. */
void lease_reset_regions(struct lease *lease);
/* As its thread last noted it, or -1. */
int64_t lease_register(const struct lease *lease, const Pmud__State__Seat *seat);
