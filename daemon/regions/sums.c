/*
 * Adds up what ended workers have left, so that it takes bounded memory however many there were. There is one
 * sum for each master, user, label, service and container, and one more for each reason of a refusal. The
 * files of a process with very many ended leases are added up in the same way, with it as their master.
 *
 * A sum of files is a region file that never changes: a new one replaces it. That waits while a listing is
 * under way, which could otherwise have a file in one page and its sum in the next.
 */
#include "daemon/regions/internal.h"

#define INTERVAL_NS NS_PER_S
#define LISTING_MAX_NS (10 * NS_PER_S)
/* After so much CPU time, the daemon serves requests for some times as long before it adds up the rest. */
#define TURN_NS (20 * NS_PER_MS)
#define OVERDUE_TURN_NS (200 * NS_PER_MS) /* after a listing has held it up */
#define PAUSE_FACTOR 2
#define PARTS_MAX 1024

/* Anyone can be refused, so the list takes only so many refusals; and as many again in sums. */
#define REFUSALS_PER_USER 256
#define REFUSALS_MAX 1024

void listing_begin(struct listing *listing, struct regions *all, const struct caller *caller)
{
        if (listing->since_ns)
                return;
        *listing = (struct listing){ .all = all, .caller = *caller, .since_ns = clock_ns(CLOCK_MONOTONIC) };
        LIST_INSERT_HEAD(&all->listings, listing, link);
}

void listing_end(struct listing *listing)
{
        if (!listing->since_ns)
                return;
        /* At once, or a viewer that lists all the time would hold them up for good. */
        if (listing->all->sums_are_overdue)
                sd_event_source_set_time(listing->all->sum_timer, 0);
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

        origin.id = origin.lease = origin.inode = origin.processes = 0;
        origin.pid = master->pid;
        origin.is_sum = true;
        memset(origin.forked_from, 0, sizeof(origin.forked_from));
        return origin;
}

void sums_add_refusal(struct watched_process *kept_for, const struct file_origin *origin,
                      const struct pmud_error *refusal)
{
        CLEANUP(shared_file_unrefp) struct shared_file *made = NULL;
        struct shared_file *sum;

        TAILQ_FOREACH(sum, &kept_for->all->refused, refused_link)
                if (sum->origin.is_sum && sum->kept_for == kept_for && share_a_sum(&sum->origin, origin) &&
                    strcmp(sum->refusal->reason, refusal->reason) == 0)
                        break;
        if (!sum) {
                struct file_origin empty = origin_of_sum(kept_for, origin);

                if (refusals_exceed(kept_for->all, origin->uid, 2) ||
                    !(sum = made = file_new(kept_for->all, &empty, refusal)) ||
                    file_list(sum, kept_for, NULL) < 0)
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
                pmud_fail(
                        &error, -EDQUOT, "quota",
                        "the spans of ended workers or leases did not fit into their user's quota; have root raise "
                        "`memory` and `region-files` under [quota] in " POLICY_PATH);
        /* The list may have no room for the loss, so it is also logged and tallied. */
        if (!file->refusal)
                refusals_add(&file->all->broker->refusals,
                             &(struct caller){ file->origin.uid, file->origin.pid }, "scopes",
                             file->origin.label, NULL, why ?: &error);
        sums_add_refusal(file->kept_for, &file->origin, why ?: &error);
        file_forget(file);
}

void sums_add_later(struct shared_file *file)
{
        file_enqueue(file, &file->all->unsummed);
        timer_start(file->all->sum_timer, INTERVAL_NS);
}

/* The files that a new sum replaces. */
struct parts {
        struct shared_file *files[PARTS_MAX];
        uint64_t ids[PARTS_MAX];
        size_t count;
};

static void add_part(struct sum_file *sum, struct parts *parts, struct shared_file *file)
{
        struct pmud_error error;

        parts->files[parts->count] = file;
        parts->ids[parts->count++] = file->origin.id;
        if (sum_file_add(sum, file->fd, &error) < 0)
                sums_add_refusal(file->kept_for, &file->origin, &error);
}

/* Adds the last sum that `first` belongs in, and as many of the files that wait for it as there is time for.
 */
static void add_parts(struct sum_file *sum, struct parts *parts, struct shared_file *first)
{
        struct shared_file *file;

        TAILQ_FOREACH(file, &first->kept_for->files, process_link)
                if (file->origin.is_sum && !file->refusal && share_a_sum(&file->origin, &first->origin))
                        break;
        if (file)
                add_part(sum, parts, file);

        uint64_t until = clock_ns(CLOCK_THREAD_CPUTIME_ID) + TURN_NS;
        for (file = first; file && parts->count < PARTS_MAX; file = TAILQ_NEXT(file, queue_link)) {
                if (file->kept_for != first->kept_for || file->refusal ||
                    !share_a_sum(&file->origin, &first->origin))
                        continue;
                add_part(sum, parts, file);
                if (clock_ns(CLOCK_THREAD_CPUTIME_ID) > until)
                        break;
        }
}

static void replace_sum(struct shared_file *first)
{
        struct watched_process *master = first->kept_for;
        struct file_origin origin = origin_of_sum(master, &first->origin);
        CLEANUP(shared_file_unrefp) struct shared_file *made = file_new(first->all, &origin, NULL);
        CLEANUP(sum_file_close) struct sum_file sum;
        struct parts parts = { 0 };
        struct pmud_error error;
        int r = sum_file_open(&sum, &error);

        if (r < 0 || !made) {
                if (!made)
                        pmud_fail_memory(&error);
                sums_drop(first, &error);
                return;
        }
        add_parts(&sum, &parts, first);

        /* The parts make room for their sum, and the quota must not give one of them up meanwhile. */
        for (size_t i = 0; i < parts.count; i++) {
                made->origin.processes += parts.files[i]->origin.processes;
                charge_refund(&parts.files[i]->charge);
        }
        made->ended = true;
        r = file_check(sum.fd, &made->origin.inode, &error) ?: file_open(made, sum.fd, &error);
        if (r == 0 && (r = file_list(made, master, &error)) == 0) {
                if (file_make_spare(made))
                        file_save(made, sum.fd, parts.ids, parts.count);
                else
                        sums_drop(made, NULL);
        }
        for (size_t i = 0; i < parts.count; i++)
                if (r < 0)
                        sums_drop(parts.files[i], &error);
                else
                        file_forget(parts.files[i]);
}

static struct shared_file *find_next_part(struct regions *all)
{
        struct shared_file *file;

        TAILQ_FOREACH(file, &all->unsummed, queue_link)
                if (may_replace(all, file->origin.uid))
                        break;
        return file;
}

int sums_make(sd_event_source *timer, uint64_t due, void *context)
{
        uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID), spent = 0;
        struct regions *all = context;
        uint64_t most = all->sums_are_overdue ? OVERDUE_TURN_NS : TURN_NS;

        for (struct shared_file *file; spent <= most && (file = find_next_part(all));) {
                if (file->refusal)
                        sums_drop(file, file->refusal);
                else
                        replace_sum(file);
                spent = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
        }
        all->sums_are_overdue = spent <= most && !TAILQ_EMPTY(&all->unsummed);
        if (!TAILQ_EMPTY(&all->unsummed))
                timer_start(timer, spent > most ? PAUSE_FACTOR * spent : INTERVAL_NS);
        return 0;
}
