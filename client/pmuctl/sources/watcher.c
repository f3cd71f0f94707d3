#include <poll.h>
#include <string.h>

#include "base/array.h"
#include "client/pmuctl/sources/watcher.h"
#include "proto/connection.h"

/* News is taken in batches of this size, so that a busy machine cannot keep a caller from its other work. */
#define MAX_PACKETS 256
#define MAX_NEWS 4096
#define RECONNECT_NS NS_PER_S
#define MAX_LISTINGS 3 /* in a row, while the daemon goes on leaving news out */

/* Where a region with that id is, or would go. */
static size_t position(const struct watcher *watcher, uint64_t id)
{
        size_t low = 0, high = watcher->set.n_regions;

        while (low < high) {
                size_t middle = low + (high - low) / 2;

                if (watcher->set.regions[middle]->target.region_id < id)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low;
}

static struct region *find(const struct watcher *watcher, uint64_t id)
{
        size_t at = position(watcher, id);

        return at < watcher->set.n_regions && watcher->set.regions[at]->target.region_id == id
                       ? watcher->set.regions[at]
                       : NULL;
}

static struct region *insert(struct watcher *watcher, const Pmud__Wire__Region *description, int fd)
{
        size_t at = position(watcher, description->id);
        struct region *region;

        if (region_new(&region, description, fd) < 0)
                return NULL;
        if (!APPEND(watcher->set.regions, watcher->set.n_regions)) {
                region_free(region);
                return NULL;
        }

        memmove(&watcher->set.regions[at + 1], &watcher->set.regions[at],
                (watcher->set.n_regions - 1 - at) * sizeof(struct region *));
        watcher->set.regions[at] = region;
        region->seen_before = description->id <= watcher->greatest_earlier_id;
        if (description->id > watcher->greatest_id)
                watcher->greatest_id = description->id;
        return region;
}

static void mark_ended(struct watcher *watcher, struct region *region)
{
        region->ended = watcher->set.any_ended = true;
}

static void note_missed(struct watcher *watcher, const Pmud__Wire__Missed *missed)
{
        watcher->missed.to_list = true;
        if (missed->regions == 0)
                return;
        watcher->missed.regions += missed->regions;
        watcher->missed.first_id = watcher->missed.first_id ?: missed->first_id;
        watcher->missed.last_id = missed->last_id;
}

/* `fd` is -1 if it could not be received. */
static void update_region(struct watcher *watcher, const Pmud__Wire__Region *description, int fd)
{
        struct region *region = find(watcher, description->id);

        if (!region) {
                if (watcher->missed.regions > 0 && description->id >= watcher->missed.first_id &&
                    description->id <= watcher->missed.last_id)
                        watcher->missed.regions--;
                else if (description->ended && watcher->has_listed && watcher->follow)
                        return; /* it has been read for the last time, or had ended before we looked */
                region = fd < 0 ? NULL : insert(watcher, description, fd);
        }
        if (!region) {
                watcher->set.lost.counts[LOSS_UNMAPPED_REGIONS]++;
                return;
        }
        region->resets = description->resets;
        region->target.tid =
                description->tid; /* a scope's page passes from a thread that has ended to the next */
        region->listed = true;
        if (description->ended)
                mark_ended(watcher, region);
}

/* Takes a page of the listing, or news. */
static int update(struct frame *frame, void *context, struct pmud_error *error)
{
        struct watcher *watcher = context;
        const Pmud__Wire__Reply *reply = frame_reply(frame);

        for (size_t i = 0; i < reply->n_regions; i++)
                update_region(watcher, reply->regions[i], i < frame->n_fds ? frame->fds[i] : -1);
        for (size_t i = 0; i < reply->n_ended_regions; i++) {
                struct region *region = find(watcher, reply->ended_regions[i]);

                if (region)
                        mark_ended(watcher, region);
        }
        if (reply->missed)
                note_missed(watcher, reply->missed);
        watcher->n_news += reply->n_regions + reply->n_ended_regions;
        return 0;
}

static int list_once(struct watcher *watcher, struct pmud_error *error)
{
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;

        query.topic = PMUD__WIRE__QUERY__TOPIC__REGIONS;
        query.has_pid = watcher->pid != 0;
        query.pid = watcher->pid;
        query.has_descendants = query.descendants = watcher->descendants;
        query.has_ended = query.ended = watcher->ended || watcher->missed.regions > 0;
        query.has_watch = query.watch = watcher->follow;

        watcher->missed.to_list = false;
        for (size_t i = 0; i < watcher->set.n_regions; i++)
                watcher->set.regions[i]->listed = false;

        int r = pmud_connection_list(watcher->connection, query, 0, update, watcher, error);
        if (r < 0)
                return r;
        for (size_t i = 0; i < watcher->set.n_regions; i++)
                if (!watcher->set.regions[i]->listed)
                        mark_ended(watcher, watcher->set.regions[i]);
        watcher->has_listed = true;
        return 0;
}

static void give_up_missed(struct watcher *watcher)
{
        watcher->set.lost.counts[LOSS_MISSED_REGIONS] += watcher->missed.regions;
        watcher->missed.regions = watcher->missed.first_id = watcher->missed.last_id = 0;
}

static void disconnect(struct watcher *watcher)
{
        pmud_connection_put(take_pointer(&watcher->connection));
        give_up_missed(watcher);
        watcher->set.lost.counts[LOSS_CONNECTIONS] += watcher->has_listed;
        watcher->has_listed = watcher->missed.to_list = false;
        watcher->set.is_offline = watcher->follow;
}

int watcher_list(struct watcher *watcher, struct pmud_error *error)
{
        int r = 0;

        watcher->set.is_offline = false;
        if (!watcher->connection) {
                watcher->connect_ns = clock_ns(CLOCK_MONOTONIC);
                watcher->greatest_earlier_id = watcher->greatest_id;
                r = pmud_connection_get_for_watcher(&watcher->connection, watcher->socket, update, watcher,
                                                    error);
        }
        for (unsigned i = 0; r >= 0 && i < MAX_LISTINGS && (i == 0 || watcher->missed.to_list); i++)
                r = list_once(watcher, error);
        give_up_missed(watcher);
        if (r < 0)
                disconnect(watcher);
        return r;
}

int watcher_wait_on(const struct watcher *watcher, uint64_t *wake_ns)
{
        if (!watcher->connection) {
                *wake_ns = watcher->connect_ns + RECONNECT_NS;
                return -1;
        }
        if (watcher->missed.to_list)
                *wake_ns = 0;
        return pmud_connection_fd(watcher->connection);
}

bool watcher_take_news(struct watcher *watcher, int timeout_ms)
{
        uint64_t due_ns = NO_DEADLINE;
        struct pollfd news = { watcher_wait_on(watcher, &due_ns), POLLIN };
        size_t before = watcher->n_news;
        int r = 0;

        poll(&news, 1, due_ns == NO_DEADLINE ? timeout_ms : 0);
        for (unsigned packets = 0;
             news.revents && r >= 0 && packets < MAX_PACKETS && watcher->n_news - before < MAX_NEWS;
             packets++)
                r = pmud_connection_take_news(watcher->connection);
        if (r < 0 && r != -EAGAIN)
                disconnect(watcher);
        if (watcher->connection ? watcher->missed.to_list
                                : clock_ns(CLOCK_MONOTONIC) >= watcher->connect_ns + RECONNECT_NS)
                watcher_list(watcher, NULL);
        return watcher->n_news != before;
}

void watcher_clear(struct watcher *watcher)
{
        pmud_connection_put(take_pointer(&watcher->connection));
        region_set_clear(&watcher->set);
}
