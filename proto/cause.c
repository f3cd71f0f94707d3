/*
 * A span's "excess" is by how much it outlasted a typical one. It is shared out among the causes in three
 * steps, each of which takes from what the last has left, and the cause with the largest share wins:
 *
 *   1. time off the CPU, which is measured;
 *   2. time in the program's own code, from the cycles or instructions that it took;
 *   3. the rest is the kernel's or unknown. Faults and interrupts get as much of it as they could have taken.
 */
#include <linux/perf_event.h>
#include <sys/param.h>

#include "base/counter.h"
#include "proto/cause.h"

/* The most that one fault or one interrupt is believed to take. */
#define FAULT_NS 20000
#define INTERRUPT_NS 10000
/* Where the time is known to be the kernel's, a fault may be one that clears a huge page. */
#define KERNEL_FAULT_NS 200000
/* Where the time might as well have been spent off the CPU, they get a tenth of that. */
#define DOUBT 0.1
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
        double share = MIN(MAX(most, 0), inquiry->left);

        inquiry->shares[cause] += share;
        inquiry->left -= share;
}

/* What a typical span waits is taken for blocking, since preemption is seldom the usual case. */
static void give_off_cpu(struct inquiry *inquiry, const struct off_cpu *off)
{
        double usual = inquiry->typical[ROLE_ELAPSED] - inquiry->typical[ROLE_ON_CPU];
        double preempted = (double)off->preempted_ns, blocked = (double)off->blocked_ns;
        double all = inquiry->value[ROLE_ELAPSED] - inquiry->value[ROLE_ON_CPU];

        if (usual < inquiry->typical[ROLE_ELAPSED] * NOTICEABLE)
                usual = 0;
        give(inquiry, PMUD_CAUSE_PREEMPTED, preempted - MAX(usual - blocked, 0));
        give(inquiry, PMUD_CAUSE_BLOCKED, blocked - usual);
        if (off->partial && (!has(inquiry, ROLE_SWITCHES) || inquiry->value[ROLE_SWITCHES] > 0))
                give(inquiry, PMUD_CAUSE_OFF_CPU, all - MAX(usual, preempted + blocked));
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

static void give_kernel(struct inquiry *inquiry, double fault_ns, double interrupt_ns)
{
        /* A longer span meets more of the usual interrupts, which are then no cause. */
        double longer = inquiry->typical[ROLE_ON_CPU] > 0
                                ? inquiry->value[ROLE_ON_CPU] / inquiry->typical[ROLE_ON_CPU]
                                : 1;
        double interrupts =
                MAX(inquiry->value[ROLE_INTERRUPTS] - inquiry->typical[ROLE_INTERRUPTS] * longer, 0);
        double faults = rise(inquiry, ROLE_FAULTS);
        double time = MIN(faults * fault_ns + interrupts * interrupt_ns, inquiry->left);

        if (time <= 0)
                return;

        /* If both could have taken all of it, their numbers decide. */
        double for_faults = MIN(MAX(time * faults / (faults + interrupts), time - interrupts * interrupt_ns),
                                faults * fault_ns);
        give(inquiry, PMUD_CAUSE_PAGE_FAULTS, for_faults);
        give(inquiry, PMUD_CAUSE_INTERRUPTS, time - for_faults);
}

static void share_out_time(struct inquiry *inquiry, const struct off_cpu *off)
{
        bool switched =
                !has(inquiry, ROLE_SWITCHES) || inquiry->value[ROLE_SWITCHES] > 0 || off->blocked_ns > 0;
        bool rest_is_on_cpu = has(inquiry, ROLE_ON_CPU) || !switched;
        bool kernel_is_apart = has(inquiry, ROLE_CYCLES) && !inquiry->roles->with_kernel;
        double trust = rest_is_on_cpu ? 1 : DOUBT;

        if (is_first(inquiry, ROLE_ELAPSED) && has(inquiry, ROLE_ON_CPU))
                give_off_cpu(inquiry, off);
        if (!inquiry->roles->with_kernel)
                give_own_code(inquiry, own_code_time(inquiry));
        give_kernel(inquiry, trust * (kernel_is_apart && rest_is_on_cpu ? KERNEL_FAULT_NS : FAULT_NS),
                    trust * INTERRUPT_NS);
        if (inquiry->roles->with_kernel)
                give_own_code(inquiry, own_code_time(inquiry));
        give(inquiry, rest_is_on_cpu ? PMUD_CAUSE_ON_CPU : PMUD_CAUSE_UNKNOWN, inquiry->left);
}

/* The cause with the largest share, leaving one out. */
static enum pmud_cause find_largest(const double *shares, enum pmud_cause but)
{
        enum pmud_cause largest = PMUD_CAUSE_NONE;

        for (enum pmud_cause cause = PMUD_CAUSE_NONE + 1; cause < PMUD_CAUSES; cause++)
                if (cause != but && shares[cause] > shares[largest])
                        largest = cause;
        return largest;
}

struct verdict pmud_cause_find(const struct roles *roles, const uint64_t *typical, const uint64_t *values,
                               const struct off_cpu *off)
{
        struct inquiry inquiry = { roles };

        for (enum role role = 0; role < N_ROLES; role++) {
                double scale = role == ROLE_ELAPSED ? roles->ns_per_tick : 1;

                if (!has(&inquiry, role))
                        continue;
                inquiry.value[role] = (double)values[roles->counters[role] - 1] * scale;
                inquiry.typical[role] = (double)typical[roles->counters[role] - 1] * scale;
                if (is_first(&inquiry, role))
                        inquiry.left = rise(&inquiry, role);
        }

        double excess = inquiry.left;
        bool kernel_rose =
                roles->with_kernel && rise(&inquiry, ROLE_FAULTS) + rise(&inquiry, ROLE_INTERRUPTS) > 0;
        if (is_first(&inquiry, ROLE_ELAPSED) || is_first(&inquiry, ROLE_ON_CPU))
                share_out_time(&inquiry, off);
        else if (is_first(&inquiry, ROLE_CYCLES) && !kernel_rose)
                give_own_code(&inquiry, excess);
        else if (is_first(&inquiry, ROLE_INSTRUCTIONS) && !kernel_rose)
                give(&inquiry, PMUD_CAUSE_MORE_INSTRUCTIONS, excess);

        enum pmud_cause first = find_largest(inquiry.shares, PMUD_CAUSE_NONE);
        enum pmud_cause second = find_largest(inquiry.shares, first);
        bool names_something = second < PMUD_CAUSE_ON_CPU && inquiry.shares[second] >= excess * SECOND_SHARE;

        return (struct verdict){ first ?: PMUD_CAUSE_UNKNOWN, names_something ? second : PMUD_CAUSE_NONE };
}
