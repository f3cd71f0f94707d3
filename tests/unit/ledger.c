/*
 * The ledger against a reference that hands out registers one by one, its refusals, and the users' accounts.
 */
#include <string.h>

#include "daemon/policy/ledger.h"
#include "daemon/policy/policy.h"
#include "tests/harness/harness.h"
#include "tests/harness/random.h"

#define CYCLES (1U << FIXED_CYCLES)
#define INSTRUCTIONS (1U << FIXED_INSTRUCTIONS)
#define N_CPUS 4

/* Events are letters: c, i and r have fixed counters, g is any other, and I is i when it is read inline. */
#define FIXED_LETTERS "cir"
#define EVENT(letter) ((struct pmud_encoding){ .config = { (letter) } })

static struct ledger ledger;
static int where;

static void reset(void)
{
        ledger = (struct ledger){ 0 };
}

static struct capacity capacity_of(unsigned counters, unsigned fixed, unsigned fixed_only)
{
        return (struct capacity){
                counters, fixed, fixed_only, EVENT('g'), { EVENT('c'), EVENT('i'), EVENT('r') }
        };
}

static struct demand demand_of(const char *letters)
{
        struct demand demand = { 0 };

        for (; *letters; letters++) {
                demand.names[demand.count] = letters;
                demand.events[demand.count++] = EVENT(*letters);
        }
        return demand;
}

struct lease {
        pid_t tid; /* 0 while it holds nothing */
        struct claim claim;
        struct assignment counters[PMUD_MAX_EVENTS];
};

static void hold(struct lease *lease, pid_t tid, unsigned kind, struct demand demand)
{
        *lease = (struct lease){ tid, { .counters = lease->counters, .count = demand.count } };
        for (unsigned i = 0; i < demand.count; i++)
                lease->counters[i] = (struct assignment){ kind, demand.events[i] };
        check_equal(ledger_enter(&ledger, &lease->claim, tid), 0);
}

static bool fits(const struct capacity *capacity, pid_t tid, const char *list, const char *letters)
{
        struct demand demand = demand_of(letters);
        struct cpus cpus;

        check_equal(pmud_cpus_parse(&cpus, list), 0);
        return ledger_check(&ledger, capacity, 0, ledger_find(&ledger, tid), &cpus, &demand, &where) == 0;
}

static struct shortage refused(const struct capacity *capacity, pid_t tid, const char *list,
                               const char *letters)
{
        struct demand demand = demand_of(letters);
        struct shortage shortage;
        struct load load;

        check(!fits(capacity, tid, list, letters));
        ledger_load(&ledger, capacity, 0, where, ledger_find(&ledger, tid), &load);
        shortage_explain(&shortage, capacity, &load, &demand);
        return shortage;
}

static void test_threads_do_not_compete(void)
{
        struct capacity arm = capacity_of(6, CYCLES, 0);
        struct shortage shortage;
        struct lease six;

        hold(&six, 10, 0, demand_of("iiiiii"));
        shortage = refused(&arm, 10, "0-3", "g");
        check(shortage.needed == 1 && shortage.free == 0 && !shortage.conflict && !shortage.never);
        check(fits(&arm, 10, "0-3", "c"));
        check(!fits(&arm, 10, "0-3", "cc"));
        check(fits(&arm, 11, "0-3", "gggggg"));
        check_equal(ledger_free(&ledger, &arm, 0), 6);

        ledger_leave(&ledger, &six.claim);
        ledger_leave(&ledger, &six.claim);
        check(fits(&arm, 10, "0-3", "gggggg"));
        check(!ledger.by_tid);
}

static void test_the_fullest_cpu_within_reach_decides(void)
{
        struct capacity amd = capacity_of(6, 0, 0);
        struct cpu_claim feeds[2];
        struct shortage shortage;

        pmud_cpus_parse(&amd.watchdog, "0-2");
        ledger.reserve = 1;
        ledger_enter_feed(&ledger, &feeds[0], 2, &amd.general_event);
        ledger_enter_feed(&ledger, &feeds[1], 2, &amd.general_event);
        check_equal(ledger_free(&ledger, &amd, 0), 4);
        check_equal(ledger_free(&ledger, &amd, 3), 5);
        check(fits(&amd, 1, "0-1,3", "gggg"));
        check(fits(&amd, 1, "3", "ggggg"));
        shortage = refused(&amd, 1, "0-3", "ggg");
        check(where == 2 && shortage.needed == 3 && shortage.free == 2 && !shortage.never);
        shortage = refused(&amd, 1, "0", "ggggg");
        check(shortage.never && shortage.fits_without_watchdog && shortage.held[0] == 1);

        ledger.reserve = 32;
        check_equal(ledger_free(&ledger, &amd, 0), 0);
}

static void test_an_event_that_only_its_fixed_counter_takes(void)
{
        struct capacity fu540 = capacity_of(2, CYCLES | INSTRUCTIONS, CYCLES | INSTRUCTIONS);
        struct shortage shortage;
        struct lease lease;

        check(fits(&fu540, 1, "0", "ggci"));
        hold(&lease, 1, 0, demand_of("ci"));
        shortage = refused(&fu540, 1, "0", "gi");
        check(shortage.conflict && shortage.misfit == 1 && !shortage.never);
        check(shortage.held[0] == 0 && shortage.held[1] == 1 && shortage.held_by_demand == 0);
        ledger_leave(&ledger, &lease.claim);
}

/*
 * As Arm's driver with two general counters and the instruction counter, which it keeps from inline events.
 */
static int ask_arm_driver(const struct pmud_encoding *events, unsigned count)
{
        unsigned fit = 0, general = 0;

        for (bool taken = false; fit < count; fit++)
                if (events[fit].config[0] == 'i' && !taken)
                        taken = true;
                else if (++general > 2)
                        break;
        return (int)fit;
}

static void test_the_kernel_outranks_the_count_of_counters(void)
{
        struct capacity arm = capacity_of(2, INSTRUCTIONS, 0);
        struct shortage shortage;
        struct lease lease;

        arm.ask_kernel = ask_arm_driver;
        check(fits(&arm, 1, "0", "ggi"));
        shortage = refused(&arm, 1, "0", "ggI");
        check(shortage.needed == 3 && shortage.free == 2 && shortage.never);

        hold(&lease, 1, 0, demand_of("i"));
        shortage = refused(&arm, 1, "0", "ggi");
        check(shortage.held[0] == 0 && *shortage.holds_fixed_of[0] == 'i' && !shortage.never);
        ledger_leave(&ledger, &lease.claim);
}

struct registers {
        const struct capacity *capacity;
        int general;
        unsigned fixed;
};

/* Whether the event finds a register. */
static bool place(struct registers *left, struct pmud_encoding event)
{
        const char *letter = strchr(FIXED_LETTERS, (int)event.config[0]);
        unsigned fixed = letter ? 1U << (letter - FIXED_LETTERS) : 0;

        if (left->fixed & fixed) {
                left->fixed &= ~fixed;
                return true;
        }
        return !(left->capacity->fixed_only & fixed) && left->general-- > 0;
}

static struct pmud_encoding random_event(void)
{
        return EVENT("gggcir"[random_below(6)]);
}

struct history {
        struct lease leases[16];
        struct cpu_claim claims[2 * N_CPUS]; /* two on each CPU */
        struct pmud_encoding fed[2 * N_CPUS];
};

static bool fits_by_reference(const struct capacity *capacity, const struct history *history, pid_t tid,
                              unsigned kind, int cpu, const struct demand *more)
{
        struct registers left = { capacity, (int)capacity->counters, capacity->fixed };
        bool placed = !pmud_cpus_has(&capacity->watchdog, cpu) || place(&left, EVENT('c'));

        for (int i = 2 * cpu; i < 2 * cpu + 2; i++)
                placed &= !history->claims[i].event || place(&left, history->fed[i]);
        for (unsigned i = 0; i < ledger.reserve && left.general > 0; i++)
                left.general--;
        for (const struct lease *lease = history->leases; lease < history->leases + 16; lease++)
                for (size_t i = 0; lease->tid == tid && i < lease->claim.count; i++)
                        placed &= lease->counters[i].kind != kind || place(&left, lease->counters[i].event);
        for (unsigned i = 0; i < more->count; i++)
                placed &= place(&left, more->events[i]);
        return placed;
}

static void test_random_histories_agree_with_the_reference(void)
{
        static struct history history;
        unsigned granted = 0, steps = 100000;

        for (unsigned step = 0; step < steps; step++) {
                struct lease *lease = &history.leases[random_below(ARRAY_SIZE(history.leases))];
                unsigned fixed = random_below(8), kind = random_below(2), feed = random_below(2 * N_CPUS);
                struct capacity capacity =
                        capacity_of(random_below(13), fixed, fixed & random_below(8) & random_below(8));
                struct cpus cpus = { { 1 + random_below((1 << N_CPUS) - 1) } };
                struct demand more = { 1 + random_below(3),
                                       { random_event(), random_event(), random_event() } };
                pid_t tid = (pid_t)(1 + random_below(6));
                bool fit = true;

                capacity.watchdog.words[0] = random_below(1 << N_CPUS);
                ledger.reserve = random_below(3);
                ledger_leave_feed(&history.claims[feed]);
                history.fed[feed] = random_event();
                if (random_below(2))
                        ledger_enter_feed(&ledger, &history.claims[feed], (int)feed / 2, &history.fed[feed]);
                ledger_leave(&ledger, &lease->claim);
                lease->tid = 0;

                CPUS_FOREACH(cpu, &cpus)
                        fit &= fits_by_reference(&capacity, &history, tid, kind, cpu, &more);
                check_equal(ledger_check(&ledger, &capacity, kind, ledger_find(&ledger, tid), &cpus, &more,
                                         &where),
                            fit ? 0 : -EBUSY);
                if (fit) {
                        granted++;
                        hold(lease, tid, kind, more);
                } else
                        check(pmud_cpus_has(&cpus, where) &&
                              !fits_by_reference(&capacity, &history, tid, kind, where, &more));
        }
        check_range(granted, steps / 5, steps - steps / 5);

        for (size_t i = 0; i < ARRAY_SIZE(history.leases); i++)
                ledger_leave(&ledger, &history.leases[i].claim);
        check(LIST_EMPTY(&ledger.threads) && !ledger.by_tid);
}

static void test_a_quota_is_per_user_and_its_refusal_names_the_key(void)
{
        struct policy policy = { .quota[RESOURCE_MEMORY] = 8192 };
        struct charge first = { 0 }, second = { 0 };
        struct accounts accounts = { 0 };
        struct pmud_error error;

        check_equal(charge_add(&first, &accounts, &policy, 1000, RESOURCE_MEMORY, 8192, &error), 0);
        check_equal(charge_add(&second, &accounts, &policy, 1000, RESOURCE_MEMORY, 1, &error), -EDQUOT);
        check_contains(error.message, "holds 8192 of the 8192 bytes");
        check_contains(error.message, "`memory` under [quota]");
        check(!second.account);
        check_equal(charge_add(&second, &accounts, &policy, 1001, RESOURCE_MEMORY, 1, &error), 0);
        check_equal(charge_add(&first, &accounts, NULL, 1000, RESOURCE_MEMORY, 1, &error), 0);

        charge_refund(&first);
        charge_refund(&second);
        charge_refund(&second);
        check(LIST_EMPTY(&accounts));
}

static void test_random_charges_balance(void)
{
        struct policy policy = { .quota = { 10, 20, 5, 40 } };
        uint64_t held[24][N_RESOURCES] = { 0 };
        struct charge charges[24] = { 0 };
        struct accounts accounts = { 0 };

        for (unsigned step = 0; step < 100000; step++) {
                size_t n = random_below(ARRAY_SIZE(charges));
                enum resource resource = random_below(N_RESOURCES);
                uint64_t amount = random_below(8), used = 0;
                uid_t uid = n % 3;

                if (random_below(4) == 0) {
                        charge_refund(&charges[n]);
                        memset(held[n], 0, sizeof(held[n]));
                        continue;
                }
                for (size_t i = uid; i < ARRAY_SIZE(charges); i += 3)
                        used += held[i][resource];

                bool within = used + amount <= policy.quota[resource];
                check_equal(charge_add(&charges[n], &accounts, &policy, uid, resource, amount, NULL),
                            within ? 0 : -EDQUOT);
                held[n][resource] += within ? amount : 0;
        }
        for (size_t n = 0; n < ARRAY_SIZE(charges); n++)
                charge_refund(&charges[n]);
        check(LIST_EMPTY(&accounts));
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE_WITH(test_threads_do_not_compete, reset, NULL),
                UNIT_CASE_WITH(test_the_fullest_cpu_within_reach_decides, reset, NULL),
                UNIT_CASE_WITH(test_an_event_that_only_its_fixed_counter_takes, reset, NULL),
                UNIT_CASE_WITH(test_the_kernel_outranks_the_count_of_counters, reset, NULL),
                UNIT_CASE_WITH(test_random_histories_agree_with_the_reference, reset, NULL),
                UNIT_CASE_WITH(test_a_quota_is_per_user_and_its_refusal_names_the_key, reset, NULL),
                UNIT_CASE_WITH(test_random_charges_balance, reset, NULL),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
