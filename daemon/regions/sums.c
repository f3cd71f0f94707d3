/*
 * Adds up what ended workers have left, so that it takes bounded memory however many there were. There is one
 * sum for each master, user, label, service and container, and one more for each reason of a refusal.
 *
 * A sum of files is a region file that never changes: a new one replaces it. That waits while a listing is
 * under way, which could otherwise have a file in one page and its sum in the next.
 */
#include <sys/param.h>

#include "daemon/regions/internal.h"

#define INTERVAL_NS NS_PER_S
#define LISTING_MAX_NS (10 * NS_PER_S)
#define TIME_SHARE 4 /* adding up gets this fraction of the daemon's time */

/* Anyone can be refused, so the list takes only so many refusals; and as many again in sums. */
#define REFUSALS_PER_USER 256
#define REFUSALS_MAX 1024

void listing_begin(struct listing *listing, struct regions *all, const struct caller *caller)
{
        if (listing->since_ns)
                return;
        *listing = (struct listing){ .caller = *caller, .since_ns = clock_ns(CLOCK_MONOTONIC) };
        LIST_INSERT_HEAD(&all->listings, listing, link);
}

void listing_end(struct listing *listing)
{
        if (listing->since_ns)
                LIST_REMOVE(listing, link);
        *listing = (struct listing){ 0 };
}

/* Whether no listing has to keep that user's files as they are. One that has taken too long does not count.
 */
static bool may_replace(struct regions *all, uid_t uid)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        struct listing *listing;

        LIST_FOREACH(listing, &all->listings, link)
                if (caller_sees(&listing->caller, uid) && now - listing->since_ns < LISTING_MAX_NS)
                        return false;
        LIST_FOREACH(listing, &all->listings, link)
                listing->is_spoilt |= caller_sees(&listing->caller, uid);
        return true;
}

static bool refusals_exceed(const struct regions *all, uid_t uid, unsigned factor)
{
        const struct shared_file *file;
        unsigned own = 0, total = 0;

        TAILQ_FOREACH(file, &all->refused, refused_link) {
                own += file->origin.uid == uid;
                total++;
        }
        return own >= factor * REFUSALS_PER_USER || total >= factor * REFUSALS_MAX;
}

bool refusals_are_many(const struct regions *all, uid_t uid)
{
        return refusals_exceed(all, uid, 1);
}

static bool share_a_sum(const struct file_origin *a, const struct file_origin *b)
{
        return a->uid == b->uid && strcmp(a->label, b->label) == 0 &&
               strcmp(a->runs_in.service, b->runs_in.service) == 0 &&
               strcmp(a->runs_in.container, b->runs_in.container) == 0;
}

/* The origin of an empty sum that `part` belongs in. */
static struct file_origin origin_of_sum(const struct watched_process *master, const struct file_origin *part)
{
        struct file_origin origin = *part;

        origin.id = origin.inode = origin.processes = 0;
        origin.pid = master->pid;
        origin.is_sum = true;
        return origin;
}

void sums_add_refusal(struct watched_process *keeper, const struct file_origin *origin,
                      const struct pmud_error *refusal)
{
        CLEANUP(shared_file_unrefp) struct shared_file *made = NULL;
        struct shared_file *sum;

        TAILQ_FOREACH(sum, &keeper->all->refused, refused_link)
                if (sum->origin.is_sum && sum->keeper == keeper && share_a_sum(&sum->origin, origin) &&
                    strcmp(sum->refusal->reason, refusal->reason) == 0)
                        break;
        if (!sum) {
                struct file_origin empty = origin_of_sum(keeper, origin);

                if (refusals_exceed(keeper->all, origin->uid, 2) ||
                    !(sum = made = file_new(keeper->all, &empty, refusal)) ||
                    file_list(sum, keeper, NULL) < 0)
                        return;
                sum->ended = true;
        }
        sum->origin.processes += origin->processes;
        file_save(sum, -1, NULL, 0);
}

void sums_drop(struct shared_file *file, const struct pmud_error *why)
{
        struct pmud_error error;

        if (!why)
                pmud_fail(&error, -EDQUOT, "quota",
                          "the spans of ended workers did not fit into their user's quota; have root raise "
                          "`memory` and `region-files` under [quota] in " POLICY_PATH);
        sums_add_refusal(file->keeper, &file->origin, why ?: &error);
        file_forget(file);
}

void sums_add_later(struct shared_file *file)
{
        file_enqueue(file, &file->all->unsummed);
        timer_start(file->all->sum_timer, INTERVAL_NS);
}

int sums_make(sd_event_source *timer, uint64_t due, void *context)
{
        struct regions *all = context;

        for (struct shared_file *file = TAILQ_FIRST(&all->unsummed), *next; file; file = next) {
                next = TAILQ_NEXT(file, queue_link);
                if (file->refusal && may_replace(all, file->origin.uid))
                        sums_drop(file, file->refusal);
        }
        return 0;
}
