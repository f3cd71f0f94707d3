#include <poll.h>
#include <signal.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/watcher.h"

/* News is taken in batches of this size, so that a busy machine cannot keep a caller from its other work. */
#define MAX_PACKETS 256
#define MAX_NEWS 4096
#define RECONNECT_NS NS_PER_S
#define MAX_LISTINGS 3 /* in a row, while the daemon goes on leaving news out */

static struct mapped_file *find(const struct watcher *watcher, uint64_t id)
{
        size_t at = region_set_position(&watcher->set, id);

        return at < watcher->set.n_files && watcher->set.files[at]->id == id ? watcher->set.files[at] : NULL;
}

static void mark_ended(struct watcher *watcher, struct mapped_file *file)
{
        file->ended = watcher->set.any_ended = true;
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

/* Whether a file that the set lacks has spans that this reader should read, and has not read yet. */
static bool is_wanted(struct watcher *watcher, const Pmud__Wire__RegionFile *description, bool is_news)
{
        uint64_t id = description->id;

        if (description->is_sum)
                return !watcher->has_ever_listed;
        if (watcher->missed.regions > 0 && id >= watcher->missed.first_id && id <= watcher->missed.last_id) {
                watcher->missed.regions--;
                return true;
        }
        if (is_news || !description->ended || !watcher->follow)
                return true;
        /* Any other has been read for the last time, or had ended before we looked. */
        return !watcher->has_listed && id > watcher->greatest_earlier_id;
}

/* `fd` is -1 if there is none, or it could not be received. */
static void update_file(struct watcher *watcher, const Pmud__Wire__RegionFile *description, int fd,
                        bool is_news)
{
        struct region_set *set = &watcher->set;
        struct mapped_file *file =
                find(watcher, description->id) ?: region_set_find_again(set, description->id, fd);

        if (!file && !is_wanted(watcher, description, is_news))
                return;
        if (!file && (file = region_set_add(set, description)))
                file->has_unread_past = !is_news && !watcher->has_ever_listed;
        if (!file) {
                set->lost.counts[LOSS_UNMAPPED_REGIONS]++;
                return;
        }
        mapped_file_update(file, description, fd);
        file->listed = true;
        if (description->id > watcher->greatest_id)
                watcher->greatest_id = description->id;
        if (description->ended)
                mark_ended(watcher, file);
}

/* Takes a page of the listing, or news. */
static int update(struct frame *frame, void *context, struct pmud_error *error)
{
        struct watcher *watcher = context;
        const Pmud__Wire__Reply *reply = frame_reply(frame);

        if (reply->has_ticks_hz)
                watcher->set.ticks_hz = reply->ticks_hz;
        if (reply->has_memory_quota)
                watcher->set.memory_quota = reply->memory_quota;
        for (size_t i = 0, n_fds = 0; i < reply->n_region_files; i++) {
                const Pmud__Wire__RegionFile *description = reply->region_files[i];
                int fd = !description->refusal && n_fds < frame->n_fds ? frame->fds[n_fds++] : -1;

                update_file(watcher, description, fd, reply->serial == 0);
        }
        for (size_t i = 0; i < reply->n_ended_files; i++) {
                struct mapped_file *file = find(watcher, reply->ended_files[i]);

                if (file)
                        mark_ended(watcher, file);
        }
        if (reply->missed)
                note_missed(watcher, reply->missed);
        watcher->n_news += reply->n_region_files + reply->n_ended_files;
        return 0;
}

/*
 * A daemon that has started afresh may find a running process's scopes at any time, and give their file a new
 * id. That file stays in the set, so that its spans are not read a second time.
 */
static bool may_be_found_again(const struct watcher *watcher, const struct mapped_file *file)
{
        return file->reader.header && !file->is_of_lease && file->id <= watcher->greatest_earlier_id &&
               file->target.pid > 0 && (kill((pid_t)file->target.pid, 0) == 0 || errno == EPERM);
}

void watcher_end_unlisted(struct watcher *watcher)
{
        struct region_set *set = &watcher->set;

        if (!watcher->has_listed)
                return;
        set->any_unlisted = false;
        for (size_t i = 0; i < set->n_files; i++)
                if (!set->files[i]->listed && may_be_found_again(watcher, set->files[i]))
                        set->any_unlisted = true;
                else if (!set->files[i]->listed)
                        mark_ended(watcher, set->files[i]);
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
        for (size_t i = 0; i < watcher->set.n_files; i++)
                watcher->set.files[i]->listed = false;

        int r = pmud_connection_list(watcher->connection, query, 0, update, watcher, error);
        if (r < 0)
                return r;
        watcher->has_listed = watcher->has_ever_listed = true;
        watcher_end_unlisted(watcher);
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
        watcher->set.any_unlisted = watcher->set.n_files > 0;
        watcher->is_offline = watcher->follow;
}

/* It asks on another connection, since news on the watcher's would change the set while it is being read. */
static void resolve_token(const char *socket, uint64_t token, struct named_thread *ret)
{
        Pmud__Wire__Resolve resolve = PMUD__WIRE__RESOLVE__INIT;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };

        resolve.n_tokens = 1;
        resolve.tokens = &token;
        if (ask(&(struct options){ .socket = socket }, &REQUEST(RESOLVE, .resolve = &resolve), &reply, NULL) <
                    0 ||
            frame_reply(&reply)->n_strangers == 0)
                return;

        const Pmud__Wire__Stranger *stranger = frame_reply(&reply)->strangers[0];
        ret->pid = stranger->pid;
        ret->tid = stranger->tid;
        text_copy(ret->name, sizeof(ret->name), stranger->name);
}

int watcher_list(struct watcher *watcher, struct pmud_error *error)
{
        int r = 0;

        watcher->set.resolve = resolve_token;
        watcher->set.socket = watcher->socket;
        watcher->is_offline = false;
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
