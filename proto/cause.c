/*
 * A span's "excess" is by how much it outlasted a typical one, with its late start. It is divided among the
 * causes in steps, each of which takes from what the last has left:
 *
 *   1. the late start, and time off the CPU, which are measured;
 *   2. time in the program's own code, from the cycles or instructions that it took;
 *   3. faults and interrupts, at what one takes on this machine;
 *   4. the rest, which was spent running or is unknown.
 */
#include <linux/perf_event.h>
#include <sys/param.h>

#include "base/counter.h"
#include "proto/cause.h"

/* What a fault and an interrupt are taken to cost where no daemon has measured it. */
#define ASSUMED_FAULT_NS 1000
#define ASSUMED_INTERRUPT_NS 2000
/* Medians are within 1/32 of the truth, so a smaller difference between two is none. */
#define NOTICEABLE (1.0 / 8)
#define SECOND_SHARE 0.2

static int role_of(const struct pmud_page_counter *counter)
{
        bool in_user_mode = counts_user(counter);

        if (counter->generic == GENERIC_INTERRUPTS)
                return ROLE_INTERRUPTS;
        if (counter->generic == GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES) && in_user_mode)
                return ROLE_CYCLES;
        if (counter->generic == GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS) && in_user_mode)
                return ROLE_INSTRUCTIONS;
        if (!(counter->flags & PMUD_COUNTS_SOFTWARE))
                return counter->parts == 0 ? ROLE_ELAPSED : -1;

        switch (counter->id.encoding.type == PERF_TYPE_SOFTWARE ? counter->id.encoding.config[0]
                                                                : PERF_COUNT_SW_DUMMY) {
        case PERF_COUNT_SW_TASK_CLOCK:
        case PERF_COUNT_SW_CPU_CLOCK:
                return ROLE_ON_CPU;
        case PERF_COUNT_SW_CONTEXT_SWITCHES:
                return ROLE_SWITCHES;
        case PERF_COUNT_SW_PAGE_FAULTS:
        case PERF_COUNT_SW_PAGE_FAULTS_MIN:
                return ROLE_FAULTS;
        default:
                return -1;
        }
}

void pmud_roles_set(struct roles *roles, enum role role, unsigned number, double scale, bool with_kernel)
{
        if (roles->counters[role])
                return;
        roles->counters[role] = number + 1;
        if (role == ROLE_ELAPSED)
                roles->ns_per_tick = scale;
        if (role == ROLE_CYCLES || role == ROLE_INSTRUCTIONS)
                roles->with_kernel |= with_kernel;
}

void pmud_roles_add(struct roles *roles, const struct pmud_page_counter *counter, unsigned number)
{
        int role = role_of(counter);

        if (role >= 0)
                pmud_roles_set(roles, role, number, counter->scale, counts_kernel(counter));
}

/* One span under judgement. Times are in nanoseconds, and a role that no counter has is 0. */
struct inquiry {
        const struct roles *roles;
        double value[N_ROLES], typical[N_ROLES];
        double left; /* of the excess */
        double shares[PMUD_CAUSES];
        unsigned given; /* a bit for each cause that has a share */
};

static bool has(const struct inquiry *inquiry, enum role role)
{
        return inquiry->roles->counters[role];
}

static bool is_first(const struct inquiry *inquiry, enum role role)
{
        return inquiry->roles->counters[role] == 1;
}

static double rise(const struct inquiry *inquiry, enum role role)
{
        return MAX(inquiry->value[role] - inquiry->typical[role], 0);
}

static void give(struct inquiry *inquiry, enum pmud_cause cause, double most)
{
        if (most > 0 && inquiry->left > 0) {
                double share = MIN(most, inquiry->left);

                inquiry->given |= 1u << cause;
                inquiry->shares[cause] += share;
                inquiry->left -= share;
        }
}

/* The part of `time` that is beyond `*usual`, which it uses up. */
static double beyond(uint64_t time, double *usual)
{
        double within = MIN((double)time, *usual);

        *usual -= within;
        return (double)time - within;
}

/* What a typical span waits is taken for pauses and blocking, since a wait for a CPU is seldom usual. */
static void give_off_cpu(struct inquiry *inquiry, const struct pmud_slow_span *span)
{
        double usual = inquiry->typical[ROLE_ELAPSED] - inquiry->typical[ROLE_ON_CPU];
        double unrecorded =
                inquiry->value[ROLE_ELAPSED] - inquiry->value[ROLE_ON_CPU] -
                (double)(span->paused_ns + span->blocked_ns + span->preempted_ns + span->throttled_ns);

        if (usual < inquiry->typical[ROLE_ELAPSED] * NOTICEABLE)
                usual = 0;

        double paused = beyond(span->paused_ns, &usual);
        double blocked = beyond(span->blocked_ns, &usual);
        double preempted = beyond(span->preempted_ns, &usual);

        give(inquiry, PMUD_CAUSE_THROTTLED, beyond(span->throttled_ns, &usual));
        give(inquiry, PMUD_CAUSE_PREEMPTED, preempted);
        give(inquiry, PMUD_CAUSE_BLOCKED, blocked);
        give(inquiry, PMUD_CAUSE_PAUSED, paused);
        if (!(span->flags & PMUD_SPAN_ALL_SWITCHES) && has(inquiry, ROLE_ON_CPU) &&
            (!has(inquiry, ROLE_SWITCHES) || inquiry->value[ROLE_SWITCHES] > 0))
                give(inquiry, PMUD_CAUSE_OFF_CPU, unrecorded - usual);
}

/* Shares out `time`, which went into more cycles or instructions. */
static void give_own_code(struct inquiry *inquiry, double time)
{
        const double *typical = inquiry->typical;
        double cycles = rise(inquiry, ROLE_CYCLES);

        time = MIN(time, inquiry->left);
        if (!has(inquiry, ROLE_CYCLES))
                give(inquiry, PMUD_CAUSE_MORE_INSTRUCTIONS, time);
        else if (typical[ROLE_INSTRUCTIONS] == 0 || cycles == 0)
                give(inquiry, PMUD_CAUSE_ON_CPU, time);
        else {
                double for_more =
                        rise(inquiry, ROLE_INSTRUCTIONS) * typical[ROLE_CYCLES] / typical[ROLE_INSTRUCTIONS];
                double part = MIN(for_more / cycles, 1);

                give(inquiry, PMUD_CAUSE_MORE_INSTRUCTIONS, time * part);
                give(inquiry, PMUD_CAUSE_STALLS, time * (1 - part));
        }
}

/* The time of the extra cycles, or instructions. Either span's time for one is too long by its kernel's part.
 */
static double own_code_time(const struct inquiry *inquiry)
{
        enum role work = has(inquiry, ROLE_CYCLES) ? ROLE_CYCLES : ROLE_INSTRUCTIONS;
        enum role time = has(inquiry, ROLE_ON_CPU) ? ROLE_ON_CPU : ROLE_ELAPSED;

        if (inquiry->typical[work] == 0 || inquiry->value[work] == 0)
                return 0;
        return rise(inquiry, work) * MIN(inquiry->typical[time] / inquiry->typical[work],
                                         inquiry->value[time] / inquiry->value[work]);
}

static void give_kernel(struct inquiry *inquiry, const struct pmud_slow_span *span)
{
        /* A longer span meets more of the usual interrupts, which are then no cause. */
        double longer = inquiry->typical[ROLE_ON_CPU] > 0
                                ? inquiry->value[ROLE_ON_CPU] / inquiry->typical[ROLE_ON_CPU]
                                : 1;
        double interrupts = inquiry->value[ROLE_INTERRUPTS] - inquiry->typical[ROLE_INTERRUPTS] * longer;

        give(inquiry, PMUD_CAUSE_PAGE_FAULTS,
             rise(inquiry, ROLE_FAULTS) * (span->fault_ns ?: ASSUMED_FAULT_NS));
        give(inquiry, PMUD_CAUSE_INTERRUPTS, interrupts * (span->interrupt_ns ?: ASSUMED_INTERRUPT_NS));
}

static void share_out_time(struct inquiry *inquiry, const struct pmud_slow_span *span)
{
        bool switched =
                !has(inquiry, ROLE_SWITCHES) || inquiry->value[ROLE_SWITCHES] > 0 || span->paused_ns > 0;
        bool rest_is_on_cpu = has(inquiry, ROLE_ON_CPU) || !switched;

        if (is_first(inquiry, ROLE_ELAPSED))
                give_off_cpu(inquiry, span);
        if (!inquiry->roles->with_kernel)
                give_own_code(inquiry, own_code_time(inquiry));
        give_kernel(inquiry, span);
        if (inquiry->roles->with_kernel)
                give_own_code(inquiry, own_code_time(inquiry));
        give(inquiry, rest_is_on_cpu ? PMUD_CAUSE_ON_CPU : PMUD_CAUSE_UNKNOWN, inquiry->left);
}

static uint64_t share_of(const struct shares *shares, enum pmud_cause cause)
{
        return shares->within[cause] + shares->late[cause];
}

/* The two causes with the largest shares. */
struct ranking {
        enum pmud_cause first, second;
};

static struct ranking rank(const struct shares *shares)
{
        struct ranking ranking = { PMUD_CAUSE_NONE, PMUD_CAUSE_NONE };

#pragma GCC unroll 16
        for (enum pmud_cause cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                if (share_of(shares, cause) == 0)
                        continue;
                else if (share_of(shares, cause) > share_of(shares, ranking.first))
                        ranking = (struct ranking){ cause, ranking.first };
                else if (share_of(shares, cause) > share_of(shares, ranking.second))
                        ranking.second = cause;
        return ranking;
}

/* Divides `excess` in the proportions that the counters show. What rounding leaves goes to the largest. */
static void divide_within(const struct pmud_slow_span *span, const uint64_t *values,
                          const struct roles *roles, const uint64_t *typical, uint64_t excess,
                          struct shares *shares)
{
        struct inquiry inquiry = { roles };
        uint64_t left = excess;

#pragma GCC unroll 8
        for (enum role role = 0; role < N_ROLES; role++) {
                double scale = role == ROLE_ELAPSED ? roles->ns_per_tick : 1;

                if (!has(&inquiry, role))
                        continue;
                inquiry.value[role] = (double)values[roles->counters[role] - 1] * scale;
                inquiry.typical[role] = (double)typical[roles->counters[role] - 1] * scale;
                if (is_first(&inquiry, role))
                        inquiry.left = rise(&inquiry, role);
        }

        double whole = inquiry.left;
        bool kernel_rose =
                roles->with_kernel && rise(&inquiry, ROLE_FAULTS) + rise(&inquiry, ROLE_INTERRUPTS) > 0;
        if (is_first(&inquiry, ROLE_ELAPSED) || is_first(&inquiry, ROLE_ON_CPU))
                share_out_time(&inquiry, span);
        else if (is_first(&inquiry, ROLE_CYCLES) && !kernel_rose)
                give_own_code(&inquiry, whole);
        else if (is_first(&inquiry, ROLE_INSTRUCTIONS) && !kernel_rose)
                give(&inquiry, PMUD_CAUSE_MORE_INSTRUCTIONS, whole);

        for (unsigned given = inquiry.given; given; given &= given - 1) {
                enum pmud_cause cause = __builtin_ctz(given);
                double share = inquiry.shares[cause] / whole * (double)excess + 0.5;

                shares->within[cause] = share < (double)left ? (uint64_t)share : left;
                left -= shares->within[cause];
        }
        if (left > 0)
                shares->within[rank(shares).first ?: PMUD_CAUSE_UNKNOWN] += left;
}

void pmud_cause_divide(struct pmud_slow_span *span, const uint64_t *values, const struct roles *roles,
                       const uint64_t *typical, uint64_t excess, struct shares *ret)
{
        uint64_t late = span->flags & PMUD_SPAN_LATE ? MIN(span->late, excess) : 0;

        *ret = (struct shares){ 0 };
        divide_within(span, values, roles, typical, excess - late, ret);
        ret->late[PMUD_CAUSE_THROTTLED] = MIN(span->late_throttled, late);
        ret->late[PMUD_CAUSE_PREEMPTED] = late - ret->late[PMUD_CAUSE_THROTTLED];

        struct ranking largest = rank(ret);
        bool names_something = largest.second < PMUD_CAUSE_ON_CPU &&
                               (double)share_of(ret, largest.second) >= (double)excess * SECOND_SHARE;

        span->cause = largest.first ?: PMUD_CAUSE_UNKNOWN;
        span->second_cause = names_something ? largest.second : PMUD_CAUSE_NONE;
}
