#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "client/report/watcher.h"
#include "proto/connection.h"

/* News is taken in batches of this size, so that a busy machine cannot keep a caller from its other work. */
#define MAX_PACKETS 256

/* Where a region with that id is, or would go. */
static size_t position(const struct watcher *watcher, uint64_t id)
{
        size_t low = 0, high = watcher->n_regions;

        while (low < high) {
                size_t middle = low + (high - low) / 2;

                if (watcher->regions[middle]->target.region_id < id)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low;
}

static struct region *find(const struct watcher *watcher, uint64_t id)
{
        size_t at = position(watcher, id);

        return at < watcher->n_regions && watcher->regions[at]->target.region_id == id ? watcher->regions[at]
                                                                                       : NULL;
}

static struct region *insert(struct watcher *watcher, const Pmud__Wire__Region *description, int fd)
{
        size_t at = position(watcher, description->id);
        struct region *region;

        if (region_new(&region, description, fd) < 0)
                return NULL;
        if (!APPEND(watcher->regions, watcher->n_regions)) {
                region_free(region);
                return NULL;
        }

        memmove(&watcher->regions[at + 1], &watcher->regions[at],
                (watcher->n_regions - 1 - at) * sizeof(struct region *));
        watcher->regions[at] = region;
        region->seen_before = description->id <= watcher->greatest_earlier_id;
        if (description->id > watcher->greatest_id)
                watcher->greatest_id = description->id;
        return region;
}

/* Takes a page of the listing, or news. */
static int update(struct frame *frame, void *context, struct pmud_error *error)
{
        struct watcher *watcher = context;
        const Pmud__Wire__Reply *reply = frame_reply(frame);

        for (size_t i = 0; i < reply->n_regions; i++) {
                const Pmud__Wire__Region *description = reply->regions[i];
                struct region *region = find(watcher, description->id);

                if (!region && i < frame->n_fds)
                        region = insert(watcher, description, frame->fds[i]);
                if (!region) {
                        watcher->lost.regions++;
                        continue;
                }
                region->resets = description->resets;
                region->ended |= description->ended;
                region->listed = true;
        }
        for (size_t i = 0; i < reply->n_ended_regions; i++) {
                struct region *region = find(watcher, reply->ended_regions[i]);

                if (region)
                        region->ended = true;
        }
        return 0;
}

/* For poll(2). */
static int ms_until(uint64_t deadline_ns)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        return deadline_ns > now ? (int)MIN((deadline_ns - now) / NS_PER_MS + 1, INT_MAX) : 0;
}

int watcher_list(struct watcher *watcher, struct pmud_error *error)
{
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;
        int r = 0;

        if (!watcher->connection) {
                watcher->connect_ns = clock_ns(CLOCK_MONOTONIC);
                watcher->greatest_earlier_id = watcher->greatest_id;
                r = pmud_connection_get_for_watcher(&watcher->connection, watcher->socket, update, watcher,
                                                    error);
        }
        for (size_t i = 0; i < watcher->n_regions; i++)
                watcher->regions[i]->listed = false;

        query.topic = PMUD__WIRE__QUERY__TOPIC__REGIONS;
        query.has_offsets = query.offsets = true;
        query.has_pid = watcher->pid != 0;
        query.pid = watcher->pid;
        query.has_descendants = query.descendants = watcher->descendants;
        query.has_ended = query.ended = watcher->ended;
        query.has_watch = query.watch = watcher->follow;
        if (r >= 0)
                r = pmud_connection_list(watcher->connection, query, 0, update, watcher, error);
        if (r < 0) {
                pmud_connection_put(take_pointer(&watcher->connection));
                return r;
        }

        for (size_t i = 0; i < watcher->n_regions; i++)
                watcher->regions[i]->ended |= !watcher->regions[i]->listed;
        return 0;
}

bool watcher_wait(struct watcher *watcher, int fd, uint64_t deadline_ns)
{
        int news_fd = watcher->connection ? pmud_connection_fd(watcher->connection) : -1, r = 0;
        struct pollfd fds[] = { { .fd = fd, .events = POLLIN }, { .fd = news_fd, .events = POLLIN } };
        uint64_t retry_ns = watcher->connect_ns + NS_PER_S;

        poll(fds, ARRAY_SIZE(fds), ms_until(news_fd < 0 ? MIN(retry_ns, deadline_ns) : deadline_ns));
        for (unsigned packets = 0; fds[1].revents && r >= 0 && packets < MAX_PACKETS; packets++)
                r = pmud_connection_take_news(watcher->connection);
        if (r < 0 && r != -EAGAIN) {
                pmud_connection_put(take_pointer(&watcher->connection));
                watcher->lost.connections++;
        }
        if (!watcher->connection && clock_ns(CLOCK_MONOTONIC) >= retry_ns)
                watcher_list(watcher, NULL);
        return fds[0].revents != 0;
}

void watcher_prune(struct watcher *watcher)
{
        size_t kept = 0;

        for (size_t i = 0; i < watcher->n_regions; i++)
                if (watcher->regions[i]->ended)
                        region_free(watcher->regions[i]);
                else
                        watcher->regions[kept++] = watcher->regions[i];
        watcher->n_regions = kept;
}

void watcher_clear(struct watcher *watcher)
{
        pmud_connection_put(take_pointer(&watcher->connection));
        while (watcher->n_regions > 0)
                region_free(watcher->regions[--watcher->n_regions]);
        free(take_pointer(&watcher->regions));
}
