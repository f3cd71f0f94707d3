#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "client/pmuctl/grow.h"
#include "client/pmuctl/regions/watcher.h"
#include "proto/connection.h"

/* Of news in one go, so that a busy machine cannot keep a caller from its other work. */
#define MAX_PACKETS 256

/* Where a region with that id is, or would go. */
static size_t position(const struct watcher *watcher, uint64_t id)
{
        size_t low = 0, high = watcher->n_regions;

        while (low < high) {
                size_t middle = low + (high - low) / 2;

                if (watcher->regions[middle]->id < id)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low;
}

static struct region *find(const struct watcher *watcher, uint64_t id)
{
        size_t at = position(watcher, id);

        return at < watcher->n_regions && watcher->regions[at]->id == id ? watcher->regions[at] : NULL;
}

static struct region *insert(struct watcher *watcher, const Pmud__Wire__Region *description, int fd)
{
        size_t at = position(watcher, description->id);
        struct region *region;

        if (!GROW(watcher->regions, watcher->n_regions, watcher->capacity) ||
            region_new(&region, description, fd) < 0)
                return NULL;

        memmove(&watcher->regions[at + 1], &watcher->regions[at],
                (watcher->n_regions++ - at) * sizeof(struct region *));
        watcher->regions[at] = region;
        region->seen_before = region->id <= watcher->greatest_earlier_id;
        if (region->id > watcher->greatest_id)
                watcher->greatest_id = region->id;
        return region;
}

static void take_in(struct watcher *watcher, const struct frame *frame)
{
        const Pmud__Wire__Reply *reply = frame_reply(frame);

        for (size_t i = 0; i < reply->n_regions; i++) {
                const Pmud__Wire__Region *description = reply->regions[i];
                struct region *region = find(watcher, description->id);

                if (!region && i < frame->n_fds)
                        region = insert(watcher, description, frame->fds[i]);
                if (!region) {
                        watcher->unreadable++;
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
}

static int fail_connection(struct watcher *watcher, int code, struct pmud_error *error)
{
        const char *path = pmud_socket_path(watcher->socket);

        closep(&watcher->fd);
        if (code == -ETIMEDOUT)
                return pmud_fail(error, code, "timeout",
                                 "pmud at %s does not answer; see systemctl status pmud", path);
        return pmud_fail(error, -ECONNREFUSED, "no-daemon",
                         "lost the connection to pmud at %s (%s); see systemctl status pmud", path,
                         strerror(-code));
}

/* Takes in one packet and leaves it in `frame`. -EAGAIN, which is no failure, if none waits. */
static int receive(struct watcher *watcher, struct frame *frame, struct pmud_error *error)
{
        int r = pmud_frame_receive(watcher->fd, &pmud__wire__reply__descriptor, FRAME_MAX, frame);
        const Pmud__Wire__Error *refusal;

        if (r < 0)
                return r == -EAGAIN ? r : fail_connection(watcher, r, error);
        refusal = frame_reply(frame)->error;
        if (refusal) {
                closep(&watcher->fd);
                r = refusal->code < 0 && refusal->code != -EAGAIN ? refusal->code : -EIO;
                return pmud_fail(error, r, refusal->reason, "%s", refusal->message);
        }
        take_in(watcher, frame);
        return 0;
}

/* For poll(2). */
static int ms_until(uint64_t deadline_ns)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        return deadline_ns > now ? (int)MIN((deadline_ns - now) / NS_PER_MS + 1, INT_MAX) : 0;
}

static int ask(struct watcher *watcher, Pmud__Wire__Query *query, struct frame *frame,
               struct pmud_error *error)
{
        uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + DEFAULT_TIMEOUT_MS * NS_PER_MS;
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        int r;

        request.serial = ++watcher->serial;
        request.has_version = true;
        request.version = PROTOCOL_VERSION;
        request.body_case = PMUD__WIRE__REQUEST__BODY_QUERY;
        request.query = query;
        /* A daemon that has hung up may have left its reason, so that failure is for the loop to find. */
        r = pmud_frame_send(watcher->fd, &request.base, NULL, 0);
        if (r < 0 && r != -EPIPE && r != -ECONNRESET)
                return fail_connection(watcher, r, error);

        while (ms_until(deadline) > 0) {
                struct pollfd readable = { .fd = watcher->fd, .events = POLLIN };

                r = receive(watcher, frame, error);
                if (r == -EAGAIN)
                        poll(&readable, 1, ms_until(deadline));
                else if (r < 0 || frame_reply(frame)->serial == request.serial)
                        return r;
        }
        return fail_connection(watcher, -ETIMEDOUT, error);
}

int watcher_list(struct watcher *watcher, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;
        int r;

        if (watcher->fd < 0) {
                watcher->connect_ns = clock_ns(CLOCK_MONOTONIC);
                r = pmud_connect(watcher->socket, DEFAULT_TIMEOUT_MS, error);
                if (r < 0)
                        return r;
                watcher->fd = r;
                watcher->greatest_earlier_id = watcher->greatest_id;
        }
        for (size_t i = 0; i < watcher->n_regions; i++)
                watcher->regions[i]->listed = false;

        query.topic = PMUD__WIRE__QUERY__TOPIC__REGIONS;
        query.has_pid = watcher->pid != 0;
        query.pid = watcher->pid;
        query.has_descendants = query.descendants = watcher->descendants;
        query.has_ended = query.ended = watcher->ended;
        query.has_watch = query.watch = watcher->follow;
        do {
                r = ask(watcher, &query, &frame, error);
                if (r < 0)
                        return r;
                query.has_after = frame_reply(&frame)->has_next;
                query.after = frame_reply(&frame)->next;
        } while (query.has_after);

        for (size_t i = 0; i < watcher->n_regions; i++)
                watcher->regions[i]->ended |= !watcher->regions[i]->listed;
        return 0;
}

bool watcher_wait(struct watcher *watcher, int fd, uint64_t deadline_ns)
{
        struct pollfd fds[] = { { .fd = fd, .events = POLLIN }, { .fd = watcher->fd, .events = POLLIN } };
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        uint64_t retry_ns = watcher->connect_ns + NS_PER_S;

        poll(fds, ARRAY_SIZE(fds), ms_until(watcher->fd < 0 ? MIN(retry_ns, deadline_ns) : deadline_ns));
        if (fds[1].revents) {
                for (unsigned packets = 0; packets < MAX_PACKETS; packets++)
                        if (receive(watcher, &frame, NULL) < 0)
                                break;
                watcher->losses += watcher->fd < 0;
        }
        if (watcher->fd < 0 && clock_ns(CLOCK_MONOTONIC) >= retry_ns)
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
        closep(&watcher->fd);
        while (watcher->n_regions > 0)
                region_free(watcher->regions[--watcher->n_regions]);
        free(take_pointer(&watcher->regions));
        watcher->capacity = 0;
}
