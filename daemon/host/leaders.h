/*
 * A "leader" is a dummy kernel event that heads a group of counters on a thread. It is pinned, so the group
 * is never multiplexed. The daemon keeps the leaders and hands out only the counters, so closing a leader
 * takes the group's priority back whatever the client does. The first leader also tells when its thread ends
 * or execs. Only the leader of rings is not pinned: software events always have room.
 */
#pragma once

#include <pmud/layout.h>

#include "daemon/host/page.h"

/* One for each kind of core, and one for software events. */
#define LEADERS_MAX (PMUD_MAX_KINDS + 1)

struct leaders {
        int fds[LEADERS_MAX];
        unsigned count;
        struct page first_page; /* only a mapped event reports its thread's end */
};

/*
 * Opens one more on that thread, or on the daemon's own with 0. Returns its fd, which stays with `leaders`.
 */
int leaders_add(struct leaders *leaders, pid_t tid, bool for_rings);
/* The same with a copy of one that is open already. */
int leaders_add_copy(struct leaders *leaders, int leader);
int leaders_map_first(struct leaders *leaders, struct pmud_error *error);
/* Whether the thread has ended or called exec. With no leader, only whether it is still in that process. */
bool leaders_thread_is_over(const struct leaders *leaders, pid_t pid, pid_t tid);
void leaders_close(struct leaders *leaders);
