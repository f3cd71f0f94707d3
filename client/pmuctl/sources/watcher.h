/*
 * The region files that the caller may see, mapped, and kept current over a connection of their own. The
 * daemon pushes each new file, so a process that lives for a millisecond is not missed.
 *
 * The daemon keeps that news for a slow reader, up to a bound. Beyond it, it says which files it has left
 * out; the watcher then lists the files again, and counts as lost those that the daemon no longer has.
 */
#pragma once

#include "client/pmuctl/sources/source.h"
#include "client/pmuctl/sources/stacks.h"

/* Set the choices in the first block, and zero the rest. */
struct watcher {
        const char *socket;
        uint32_t pid;     /* only this process's; 0 for all */
        bool descendants; /* only those of processes that we started */
        bool ended;       /* also those of ended leases and workers, while their process or master lives */
        bool follow;      /* ask for news; without it there is only the listing */

        struct connection *connection; /* NULL while there is none */
        struct region_set set;
        uint64_t greatest_id, greatest_earlier_id; /* seen so far, and before this connection */
        uint64_t connect_ns;                       /* when it last tried to connect */
        bool has_listed;                           /* on this connection */
        bool has_ever_listed; /* sums have been taken, and later ones hold spans that were read already */
        bool is_offline;      /* it should hear of new files, and has no connection */
        size_t n_news;        /* files and ends heard of so far */
        struct {
                bool to_list;                        /* news was left out since the last listing began */
                uint64_t regions, first_id, last_id; /* those that no listing has yet made up for */
        } missed;
};

/*
 * Connects if need be, and lists the files. After a failure there is no connection, but the files stay
 * readable.
 */
int watcher_list(struct watcher *watcher, struct pmud_error *error);
/* Returns an fd to wait on or -1, and may set `*wake_ns`: when to call watcher_take_news(). */
int watcher_wait_on(const struct watcher *watcher, uint64_t *wake_ns);
/* Takes the news that comes within that time, and returns whether any did. Reconnects once a second. */
bool watcher_take_news(struct watcher *watcher, int timeout_ms);
/* Ends the files that the daemon no longer names, but not those that a later daemon may yet find. */
void watcher_end_unlisted(struct watcher *watcher);
void watcher_clear(struct watcher *watcher);

/* Set the choices of `regions`, and the next four fields. */
struct region_source {
        struct region_report regions;
        struct series_set *series; /* gets the regions as they end, in place of the next sample */
        bool waits_for_daemon;     /* the open succeeds without one, and only sets the source's `error` */
        bool with_places;          /* for the watcher's set */
        bool with_stacks;          /* of the processes that the viewer may debug; needs `with_places` */
        struct watcher watcher;
        struct stack_watch stacks;
        uint64_t naming_ns; /* when the places of a command are next looked up */
};

/* The regions of --pid, of the command, or all. A command's scopes count the source's `events`, if it has
 * any. */
extern const struct source_kind source_regions;
