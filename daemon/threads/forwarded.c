#include <fcntl.h>
#include <inttypes.h>

#include "base/file.h"
#include "daemon/kernel/process.h"
#include "daemon/threads/forwarded.h"

#define SWEEP_US 1000000

static void describe(const struct holding *holding, Pmud__Wire__Holding *row, struct frame *arena)
{
        /* Only the program knows whether it is enabled, and how it is read. */
        row->state = "open";
        row->method = NULL;
}

static int refuse_to_revoke(struct holding *holding, struct pmud_error *error)
{
        return pmud_fail(error, -EOPNOTSUPP, "not-revocable",
                         "the program that holds forwarded counter %" PRIu64
                         " would not hear of a revocation, "
                         "and would show a part of the count as the whole; end it with `kill %d`",
                         holding->id, holding->pid);
}

static void clear(struct holding *holding)
{
        struct forwarded *forwarded = forwarded_of(holding);

        if (!forwarded->is_tracked)
                return;
        TAILQ_REMOVE(&holding->broker->forwarded, forwarded, link);
        close(forwarded->epoll);
}

const struct holding_kind forwarded_kind = { "forwarded", sizeof(struct forwarded), describe,
                                             refuse_to_revoke, clear };

/* A pending one is its connection's to end. Without /proc, the end of the process has to do. */
static bool is_closed(const struct forwarded *forwarded)
{
        const struct holding *holding = &forwarded->holding;
        char path[40], text[512];

        if (!holding->granted)
                return false;
        snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", forwarded->epoll);
        return pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0
                       ? !thread_belongs(holding->pid, holding->pid)
                       : !strstr(text, "tfd:");
}

void forwarded_sweep(struct broker *broker, unsigned most)
{
        struct forwarded *first_kept = NULL, *forwarded;

        while (most-- > 0 && (forwarded = TAILQ_FIRST(&broker->forwarded)) && forwarded != first_kept) {
                if (is_closed(forwarded)) {
                        holding_end(&forwarded->holding);
                        continue;
                }
                TAILQ_REMOVE(&broker->forwarded, forwarded, link);
                TAILQ_INSERT_TAIL(&broker->forwarded, forwarded, link);
                first_kept = first_kept ?: forwarded;
        }
}

/* The timer stops with the last holding, so that an idle daemon does not wake. */
static int on_sweep(sd_event_source *timer, uint64_t now, void *context)
{
        struct broker *broker = context;

        forwarded_sweep(broker, SWEEP_MANY);
        if (TAILQ_EMPTY(&broker->forwarded) || sd_event_source_set_time_relative(timer, SWEEP_US) < 0 ||
            sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT) < 0)
                broker->forwarded_check = sd_event_source_disable_unref(timer);
        return 0;
}

int forwarded_track(struct forwarded *forwarded, int *epoll, bool pinned)
{
        struct broker *broker = forwarded->holding.broker;
        int r = broker->forwarded_check
                        ? 0
                        : sd_event_add_time_relative(broker->loop, &broker->forwarded_check, CLOCK_MONOTONIC,
                                                     SWEEP_US, 0, on_sweep, broker);

        if (r < 0)
                return r;
        forwarded->is_tracked = true;
        forwarded->epoll = take_fd(epoll);
        forwarded->pinned = pinned;
        TAILQ_INSERT_TAIL(&broker->forwarded, forwarded, link);
        return 0;
}

/* A counter may stay open after its thread has ended, and the thread's number may then pass to anybody. */
static bool is_on_thread(const struct holding *holding, pid_t tid)
{
        return holding->target.tid == tid && thread_belongs(holding->pid, tid) &&
               !thread_started_after(tid, holding->token);
}

int forwarded_check_unpinned(struct broker *broker, const struct caller *caller, pid_t tid,
                             struct pmud_error *error)
{
        const struct forwarded *forwarded;

        TAILQ_FOREACH(forwarded, &broker->forwarded, link)
                if (forwarded->pinned && is_on_thread(&forwarded->holding, tid) && !is_closed(forwarded)) {
                        pmud_fail(error, -EBUSY, "busy", "the thread has pinned a counter of its own, ");
                        holding_name(&forwarded->holding, caller, error);
                        pmud_error_append(error, ", which would outrank a lease; open the lease first");
                        return -EBUSY;
                }
        return 0;
}
