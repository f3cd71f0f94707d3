/*
 * Answers the threads that ask in the header of a file of scopes; proto/region_file.h says why they must.
 *
 * Asking makes no system call, so the daemon has to look. One timer looks at every header once in each
 * "round", and more often at those that have changed lately.
 */
#include <sys/param.h>

#include "daemon/regions/internal.h"
#include "proto/page.h"

#define ROUND_NS (100 * NS_PER_MS)
#define BUSY_LOOK_NS (5 * NS_PER_MS)
#define BUSY_NS NS_PER_S /* for so long after a change, a header is looked at that often */
/* Programs install their filters early, so until then an invitation is only as long as a busy look. */
#define YOUNG_NS (10 * NS_PER_S)

/* The CPU time after which a look leaves the other askers to the next one. */
#define LOOK_MAX_NS (NS_PER_MS / 2)
/* All looks together get this fraction of the daemon's time, and a file whose askers are slow to find less.
 */
#define TIME_SHARE 10
#define SLOW_FILE_SHARE 100

void invitations_offer(struct shared_file *file)
{
        struct invitations *invitations = &header_of(file)->invitations;

        PMUD_STORE(invitations->ticks_hz, pmud_ticks_hz());
        __atomic_store_n(&invitations->offered, 1, __ATOMIC_RELEASE);
        file_enqueue(file, &file->all->inviting);
        timer_start(file->all->look_timer, ROUND_NS);
}

void invitations_withdraw(struct shared_file *file)
{
        uint64_t *until = &header_of(file)->invitations.invited_until;

        /* A store would take the cache line from the process's threads. */
        if (PMUD_LOAD(*until))
                __atomic_store_n(until, 0, __ATOMIC_SEQ_CST);
}

static void invite(struct shared_file *file, uint32_t asker, uint64_t length_ns)
{
        struct invitations *invitations = &header_of(file)->invitations;
        uint32_t filters = PMUD_LOAD(invitations->filters);
        /* The ticks come first, so that however long the daemon is delayed, no invitation outlasts its check.
         */
        uint64_t until = pmud_ticks() + length_ns / 1000 * pmud_ticks_hz() / 1000000;
        pid_t tid;

        if (filters > INT32_MAX ||
            thread_find(&tid, file->origin.pid, asker, file->origin.nested, NULL) < 0 ||
            thread_count_filters(file->origin.pid, tid) != (int)filters) {
                invitations_withdraw(file);
                return;
        }
        if (PMUD_LOAD(invitations->invited_tid) != asker) {
                invitations_withdraw(file);
                __atomic_store_n(&invitations->invited_tid, asker, __ATOMIC_RELEASE);
        }
        __atomic_store_n(&invitations->invited_until, until, __ATOMIC_RELEASE);
}

/* Returns whether a thread asks. */
static bool look_at(struct shared_file *file, uint64_t now)
{
        const struct invitations *invitations = &header_of(file)->invitations;
        uint32_t asker = PMUD_LOAD(invitations->asking_tid), progress = PMUD_LOAD(invitations->progress);

        if (asker != file->seen.asking_tid || progress != file->seen.progress)
                file->seen.busy_until_ns = now + BUSY_NS;
        file->seen.asking_tid = asker;
        file->seen.progress = progress;
        file->seen.round = file->all->round;
        if (!asker || now < file->seen.skipped_until_ns) {
                invitations_withdraw(file);
                return false;
        }

        bool is_short = now < file->seen.busy_until_ns || now < file->origin.id + YOUNG_NS;
        invite(file, asker, is_short ? BUSY_LOOK_NS : file->all->round_ns + ROUND_NS - now);
        return true;
}

int invitations_look(sd_event_source *timer, uint64_t due, void *context)
{
        struct regions *all = context;
        uint64_t now = clock_ns(CLOCK_BOOTTIME), start = clock_ns(CLOCK_THREAD_CPUTIME_ID), spent = 0;
        const struct shared_file *last = TAILQ_LAST(&all->inviting, file_queue);
        bool is_busy = false;

        if (now >= all->round_ns + ROUND_NS) {
                all->round++;
                all->round_ns = now;
        }
        for (struct shared_file *file = TAILQ_FIRST(&all->inviting), *next; file; file = next) {
                next = file == last ? NULL : TAILQ_NEXT(file, queue_link);
                if ((file->seen.round != all->round || now < file->seen.busy_until_ns) &&
                    look_at(file, now)) {
                        uint64_t cost = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start - spent;

                        /* The first asker's cost includes the walk up to it, so it must be large to count. */
                        if (cost > BUSY_LOOK_NS)
                                file->seen.skipped_until_ns = now + SLOW_FILE_SHARE * cost;
                        spent += cost;
                        file_enqueue(file, &all->inviting);
                }
                is_busy |= now < file->seen.busy_until_ns || spent > LOOK_MAX_NS;
                if (spent > LOOK_MAX_NS)
                        break;
        }

        spent = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
        if (last)
                timer_start(timer,
                            MAX(is_busy ? BUSY_LOOK_NS : all->round_ns + ROUND_NS - now, TIME_SHARE * spent));
        return 0;
}
