/*
 * A region has room for a few places. When it is full, a new place displaces the least one, and inherits its
 * excess for the sake of that comparison alone (the "space-saving" algorithm). So a place that keeps losing
 * time gets in however late it comes, and no place is ever shown with more than it lost.
 */
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "proto/place.h"

_Static_assert(sizeof(struct pmud_place_thread) == sizeof(struct recorder_thread),
               "one is a copy of the other");

/* What the first argument of a call that can block is: PMUD_PLACE_FD, PMUD_PLACE_LOCK, or 0 for neither. */
static unsigned kind_of_argument(int call)
{
        switch (call) {
#ifdef SYS_futex_time64
        case SYS_futex_time64:
#endif
        case SYS_futex:
                return PMUD_PLACE_LOCK;
#ifdef SYS_recv
        case SYS_recv:
        case SYS_send:
#endif
#ifdef SYS_fcntl64
        case SYS_fcntl64:
#endif
        case SYS_read:
        case SYS_readv:
        case SYS_pread64:
        case SYS_preadv:
        case SYS_preadv2:
        case SYS_write:
        case SYS_writev:
        case SYS_pwrite64:
        case SYS_pwritev:
        case SYS_pwritev2:
        case SYS_recvfrom:
        case SYS_recvmsg:
        case SYS_recvmmsg:
        case SYS_sendto:
        case SYS_sendmsg:
        case SYS_sendmmsg:
        case SYS_accept:
        case SYS_accept4:
        case SYS_connect:
        case SYS_fsync:
        case SYS_fdatasync:
        case SYS_fallocate:
        case SYS_ftruncate:
        case SYS_getdents64:
        case SYS_flock:
        case SYS_fcntl:
        case SYS_ioctl:
                return PMUD_PLACE_FD;
        default:
                return 0;
        }
}

static bool is_same_thread(const struct pmud_place_thread *a, const struct pmud_place_thread *b)
{
        bool is_same = a->pid == b->pid && a->tid == b->tid;

        /* Not memcmp(): in a program with MemorySanitizer, that would call the tokens uninitialised. */
        for (size_t i = 0; !a->tid && i < sizeof(uint64_t); i++)
                is_same &= a->name[i] == b->name[i];
        return is_same;
}

bool pmud_place_is_same(const struct pmud_place *a, const struct pmud_place *b)
{
        return a->cause == b->cause && a->call == b->call && a->object == b->object && a->inode == b->inode &&
               !((a->flags ^ b->flags) & PLACE_KINDS) &&
               (a->cause == PMUD_CAUSE_BLOCKED || is_same_thread(&a->thread, &b->thread));
}

static bool is_nobody(const struct pmud_place_thread *thread)
{
        return is_same_thread(thread, &(struct pmud_place_thread){ 0 });
}

/* A timer that cuts a wait in two must not hide who ended it. */
static void merge(struct pmud_place *place, const struct pmud_place *more, bool is_longer)
{
        place->flags |=
                more->flags | (is_same_thread(&place->thread, &more->thread) ? 0 : PMUD_PLACE_OTHER_WAKERS);
        if (is_nobody(&place->thread) || (is_longer && !is_nobody(&more->thread)))
                place->thread = more->thread;
        add_saturating(&place->excess, more->excess);
}

/* A span's places so far, the largest first. */
struct found {
        struct pmud_place *places;
        unsigned count;
        double ns_per_tick;
};

static void add_found(struct found *found, struct pmud_place place, uint64_t ns)
{
        unsigned at = 0;

        if ((int64_t)ns <= 0)
                return;
        place.excess = (uint64_t)((double)ns / found->ns_per_tick);
        while (at < found->count && !pmud_place_is_same(&found->places[at], &place))
                at++;
        if (at < found->count) {
                merge(&found->places[at], &place, place.excess > found->places[at].excess);
                place = found->places[at];
        } else
                found->count++;
        for (; at > 0 && found->places[at - 1].excess < place.excess; at--)
                found->places[at] = found->places[at - 1];
        found->places[at] = place;
}

static void add_blocked(struct found *found, const struct recorder_wait *wait)
{
        struct pmud_place place = { .call = PMUD_NO_CALL, .cause = PMUD_CAUSE_BLOCKED };

        if (wait->call >= 0) {
                place.call = (uint16_t)wait->call;
                place.flags = PLACE_OWN_WIDTH;
        }
        place.flags |=
                wait->flags & RECORDER_WAIT_IN_FAULT ? PMUD_PLACE_IN_FAULT : kind_of_argument(wait->call);
        if (place.flags & PMUD_PLACE_LOCK)
                place.object = (uintptr_t)wait->argument;
        if (place.flags & PMUD_PLACE_FD) {
                place.object = (uint32_t)wait->argument;
                place.inode = wait->inode;
        }
        if (!(wait->flags & RECORDER_WAIT_BY_INTERRUPT))
                memcpy(&place.thread, &wait->waker, sizeof(place.thread));
        add_found(found, place, wait->woken_ns - wait->left_ns);
}

static void add_ready(struct found *found, const struct recorder_wait *wait, uint8_t flags)
{
        struct pmud_place preempted = { .call = PMUD_NO_CALL, .cause = PMUD_CAUSE_PREEMPTED, .flags = flags };
        struct pmud_place throttled = {
                .object = wait->cgroup, .call = PMUD_NO_CALL, .cause = PMUD_CAUSE_THROTTLED, .flags = flags
        };

        memcpy(&preempted.thread, &wait->rival, sizeof(preempted.thread));
        add_found(found, preempted, wait->back_ns - wait->woken_ns - wait->throttled_ns);
        add_found(found, throttled, wait->throttled_ns);
}

unsigned pmud_places_find(struct pmud_place ret[MAX_SPAN_PLACES], const struct off_cpu *off,
                          double ns_per_tick)
{
        struct found found = { ret, 0, ns_per_tick };

        for (unsigned i = 0; i < MIN(off->n_earlier_places, PMUD_SPAN_PLACES); i++)
                add_found(&found, off->earlier_places[i], off->earlier_places[i].excess);
        for (unsigned i = 0; i < MIN(off->n_waits, RECORDER_WAITS); i++) {
                if (off->waits[i].flags & RECORDER_WAIT_BLOCKED)
                        add_blocked(&found, &off->waits[i]);
                add_ready(&found, &off->waits[i], 0);
        }
        if (off->late)
                add_ready(&found, off->late, PMUD_PLACE_LATE);
        if (off->collected > 0)
                add_found(&found,
                          (struct pmud_place){ .call = PMUD_NO_CALL,
                                               .cause = PMUD_CAUSE_ON_CPU,
                                               .flags = PMUD_PLACE_COLLECTION },
                          (uint64_t)((double)off->collected * ns_per_tick));
        return found.count;
}

static enum pmud_cause running_cause(const struct shares *shares)
{
        enum pmud_cause running = PMUD_CAUSE_ON_CPU;

        if (shares->within[PMUD_CAUSE_MORE_INSTRUCTIONS] > shares->within[running])
                running = PMUD_CAUSE_MORE_INSTRUCTIONS;
        if (shares->within[PMUD_CAUSE_STALLS] > shares->within[running])
                running = PMUD_CAUSE_STALLS;
        return running;
}

void pmud_places_limit(struct pmud_place *places, unsigned n, const struct shares *shares)
{
        struct shares left = *shares;

        for (struct pmud_place *place = places; place < places + n; place++) {
                if (place->flags & PMUD_PLACE_COLLECTION)
                        place->cause = running_cause(shares);

                uint64_t *share = (place->flags & PMUD_PLACE_LATE ? left.late : left.within) +
                                  (place->cause < PMUD_CAUSES ? place->cause : PMUD_CAUSE_NONE);

                place->excess = MIN(place->excess, *share);
                *share -= place->excess;
        }
}

void pmud_note_set_shares(struct span_note *note, const struct shares *shares, uint64_t collected)
{
        enum pmud_cause running = running_cause(shares);

        note->running_cause = running;
        note->running = shares->within[running] - MIN(collected, shares->within[running]);
        note->blocked = shares->within[PMUD_CAUSE_BLOCKED];
        note->faults = shares->within[PMUD_CAUSE_PAGE_FAULTS];
}

static uint64_t standing(const struct pmud_place_total *total)
{
        return total->place.excess + total->inherited;
}

void pmud_places_add(struct pmud_place_total *const *totals, unsigned count,
                     const struct pmud_place_total *more)
{
        struct pmud_place_total *least = totals[0];

        for (unsigned i = 0; i < count; i++) {
                struct pmud_place_total *total = totals[i];

                if (pmud_place_is_same(&total->place, &more->place)) {
                        merge(&total->place, &more->place, more->longest > total->longest);
                        total->count += more->count;
                        total->longest = MAX(total->longest, more->longest);
                        return;
                }
                if (standing(total) < standing(least))
                        least = total;
        }

        uint64_t inherited = standing(least);
        *least = *more;
        least->inherited = inherited;
}
