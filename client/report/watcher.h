/*
 * The regions that the caller may see, mapped, and kept current over a connection of their own. The daemon
 * pushes each new region's page, so a thread that lives for a millisecond is not missed.
 *
 * The daemon keeps that news for a slow reader, up to a bound. Beyond it, it says which regions it has left
 * out; the watcher then lists the regions again, and counts as lost those that the daemon no longer has.
 */
#pragma once

#include "base/error.h"
#include "client/report/regions.h"

/* Set the choices in the first block, and zero the rest. */
struct watcher {
        const char *socket;
        uint32_t pid;     /* only this process's; 0 for all */
        bool descendants; /* only those of processes that we started */
        bool ended;       /* also those of ended leases, while their process lives */
        bool follow;      /* ask for news; without it there is only the listing */

        struct connection *connection; /* NULL while there is none */
        struct region_set set;
        uint64_t greatest_id, greatest_earlier_id; /* seen so far, and before this connection */
        uint64_t connect_ns;                       /* when it last tried to connect */
        bool has_listed;                           /* on this connection */
        size_t n_news;                             /* regions and ends heard of so far */
        struct {
                bool to_list;                        /* news was left out since the last listing began */
                uint64_t regions, first_id, last_id; /* those that no listing has yet made up for */
        } missed;
};

#define NO_DEADLINE UINT64_MAX

/*
 * Connects if need be, and lists the regions. Those that the daemon no longer names have ended. After a
 * failure there is no connection, but the pages stay readable.
 */
int watcher_list(struct watcher *watcher, struct pmud_error *error);
/*
 * Sleeps until news has come, `fd` (or -1) is readable, a signal is caught or CLOCK_MONOTONIC reaches the
 * deadline, and returns whether `fd` is readable. A lost connection is made again, once a second.
 */
bool watcher_wait(struct watcher *watcher, int fd, uint64_t deadline_ns);
/* Takes some news if it comes at once, and returns whether it did. */
bool watcher_catch_up(struct watcher *watcher);
void watcher_clear(struct watcher *watcher);
