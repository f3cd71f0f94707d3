/*
 * Checks of the values: against loops of known length, inline reads against read(2), and one lease whose
 * thread moves between CPUs, and between kinds of core where there are several.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "client/pmuctl/output/output.h"
#include "client/pmuctl/selftest/selftest.h"

#define INLINE_ROUNDS 16
#define SLEEP_US 1000
#define EXTRA_CALLS 10
/* A call takes about 20 instructions in user mode, and several hundred in the kernel. */
#define MOST_USER_INSTRUCTIONS_PER_CALL 80

/* Two loops that differ only in their number of turns. */
struct loops {
        void (*run)(unsigned long turns);
        unsigned long short_turns, extra_turns;
};

static void make_system_calls(unsigned long calls)
{
        struct rusage usage;

        while (calls-- > 0)
                syscall(SYS_getrusage, RUSAGE_THREAD, &usage);
}

static const struct loops plain_loops = { loop_run, SHORT_TURNS, EXTRA_TURNS };
static const struct loops calling_loops = { make_system_calls, 1, EXTRA_CALLS };

/* What each run of the two loops counted, in ascending order. */
struct runs {
        uint64_t of_short[RUNS], of_long[RUNS];
};

/* Not inlined, so that both loops have the very same instructions around them. */
static __attribute__((noinline)) bool count_loop(struct pmud_lease *lease, const struct loops *loops,
                                                 unsigned long turns, uint64_t *ret, struct outcome *outcome)
{
        uint64_t start = 0, end = 0;
        int first = pmud_read_ordered(lease, &start);

        loops->run(turns);
        int second = pmud_read_ordered(lease, &end);
        *ret = end - start;
        return read_succeeded(first ?: second, outcome);
}

static bool count_loops(const struct tested_core *core, const char *event, const struct loops *loops,
                        struct runs *runs, struct outcome *outcome)
{
        CLEANUP(lease_closep) struct pmud_lease *lease = lease_require(core, event, outcome);

        if (!lease)
                return false;
        for (unsigned i = 0; i < RUNS; i++)
                if (!count_loop(lease, loops, loops->short_turns, &runs->of_short[i], outcome) ||
                    !count_loop(lease, loops, loops->short_turns + loops->extra_turns, &runs->of_long[i],
                                outcome))
                        return false;
        qsort(runs->of_short, RUNS, sizeof(uint64_t), compare_uint64);
        qsort(runs->of_long, RUNS, sizeof(uint64_t), compare_uint64);
        return true;
}

static void compare_loops(const struct tested_core *core, const struct runs *runs, uint64_t least,
                          uint64_t most, struct outcome *outcome)
{
        uint64_t of_short = runs->of_short[0], of_long = runs->of_long[0];

        outcome_compare(outcome, least, most, of_long > of_short ? of_long - of_short : 0);
        outcome_note(outcome, "the loops counted %s and %s%s", format_count(of_short).text,
                     format_count(of_long).text,
                     core->about->excludes_kernel ? "" : ", kernel mode included");
        if (of_short == 0)
                outcome_fail(outcome, "the counter stood still");
}

void check_cycles(const struct tested_core *core, struct outcome *outcome)
{
        struct runs runs;

        if (count_loops(core, "cycles", &plain_loops, &runs, outcome))
                compare_loops(core, &runs, EXTRA_TURNS / MOST_TURNS_PER_CYCLE,
                              (uint64_t)EXTRA_TURNS * MOST_CYCLES_PER_TURN, outcome);
}

/* QEMU's RISC-V cores have no vendor, and give QEMU's version as both their architecture and revision. */
static bool is_qemu_riscv(const char *cpu_id)
{
        char architecture[32], revision[32];

        return sscanf(cpu_id, "0x0-%31[^-]-%31s", architecture, revision) == 2 &&
               strcmp(architecture, revision) == 0 && strcmp(revision, "0x0") != 0;
}

/*
 * Without -icount, QEMU grants `instructions` and does not count them. Only its known symptom on a machine
 * known to be QEMU is excused: the same counts on silicon are a failure.
 */
static const char *emulator_symptom(const struct tested_core *core, const struct runs *runs)
{
        if (core->host->is_qemu_virt && runs->of_long[RUNS - 1] == 0)
                return "stays at 0";
        if (is_qemu_riscv(core->cpu_id) &&
            (runs->of_short[0] != runs->of_short[RUNS / 2] || runs->of_long[0] != runs->of_long[RUNS / 2]))
                return "follows the host's clock";
        return NULL;
}

void check_instructions(const struct tested_core *core, struct outcome *outcome)
{
        uint64_t expected = (uint64_t)EXTRA_TURNS * loop_turn_length;
        struct runs runs;

        if (expected == 0) {
                outcome_skip(outcome, "pmuctl has no loop of known length for this architecture");
                return;
        }
        if (!count_loops(core, "instructions", &plain_loops, &runs, outcome))
                return;

        const char *symptom = emulator_symptom(core, &runs);
        if (symptom)
                outcome_skip(outcome, "the count %s, as it does in QEMU without -icount", symptom);
        else
                compare_loops(core, &runs, expected - expected / TOLERANCE, expected + expected / TOLERANCE,
                              outcome);
}

/* QEMU's POWER and RISC-V cores take a mode filter, and count the kernel's instructions all the same. */
static bool emulator_ignores_modes(const struct tested_core *core)
{
        return is_qemu_riscv(core->cpu_id) || strstr(core->host->board, "pSeries (emulated by qemu)");
}

void check_user_mode(const struct tested_core *core, struct outcome *outcome)
{
        struct runs runs;

        if (!core->about->excludes_kernel) {
                outcome_skip(outcome, "this PMU cannot leave the kernel out");
                return;
        }
        if (!core->counts_instructions) {
                outcome_skip(outcome, "it needs a right count of instructions");
                return;
        }
        if (!count_loops(core, "instructions", &calling_loops, &runs, outcome))
                return;

        compare_loops(core, &runs, EXTRA_CALLS, EXTRA_CALLS * MOST_USER_INSTRUCTIONS_PER_CALL, outcome);
        if (outcome->seen > outcome->most && emulator_ignores_modes(core))
                outcome_skip(outcome, "the kernel's instructions are counted too, as they are in QEMU");
        else if (outcome->seen > outcome->most)
                outcome_note(outcome, "the kernel's instructions are counted too");
}

static void compare_inline(const struct tested_core *core, bool across_sleep, struct outcome *outcome)
{
        /* The first that is granted is used. The longer ones take general counters too. */
        static const char *const lists[] = { "cycles,instructions,branches", "cycles,instructions",
                                             "cycles,cycles", "cycles" };
        CLEANUP(lease_closep) struct pmud_lease *lease = NULL;
        struct bracket bracket = { 0 };
        struct pmud_error error;
        const char *events = NULL;

        for (size_t i = 0; i < ARRAY_SIZE(lists) && !lease; i++)
                lease_open(&lease, core, events = lists[i], PMUD_REQUIRE_INLINE, &error);
        if (!lease) {
                outcome_refused(outcome, &error);
                return;
        }

        for (unsigned round = 0; round < INLINE_ROUNDS; round++) {
                uint64_t last = bracket.after;

                loop_run(SHORT_TURNS);
                if (across_sleep)
                        usleep(SLEEP_US);
                if (!lease_agrees_with_kernel(lease, &bracket, outcome))
                        return;
                if (bracket.value <= last) {
                        outcome_fail(outcome, "cycles stood still at %s", format_count(last).text);
                        return;
                }
        }
        outcome_compare(outcome, bracket.before, bracket.after, bracket.value);
        outcome_note(outcome, "the last of %d rounds of %s", INLINE_ROUNDS, events);
}

void check_inline(const struct tested_core *core, struct outcome *outcome)
{
        compare_inline(core, false, outcome);
}

/* The kernel takes the counters off the PMU meanwhile, and may bring them back in other registers. */
void check_inline_sleep(const struct tested_core *core, struct outcome *outcome)
{
        compare_inline(core, true, outcome);
}

/* Half of EXTRA_TURNS, so that a round of two CPUs is no longer than the long loop. */
#define ROUND_EXTRA_TURNS (EXTRA_TURNS / 2)

/* Forced moves stop after MOST_MOVES, or after MOVING_NS once there have been LEAST_MOVES. */
#define LEAST_MOVES (2 * PMUD_MAX_KINDS)
#define MOST_MOVES 1000
#define MOVING_NS (100 * NS_PER_MS)
#define HELPER_PAUSE_US 50

/* The daemon grants a lease for the CPUs that its thread may use at the open. */
static struct pmud_lease *open_for_cpus(const struct migration *migration, const char *event,
                                        struct outcome *outcome)
{
        struct cpus cpus = { 0 };

        for (unsigned i = 0; i < migration->n_cpus; i++)
                pmud_cpus_add(&cpus, migration->cpus[i]);

        int r = pmud_cpus_set_affinity(&cpus, 0);
        if (r < 0) {
                outcome_skip(outcome, "cannot move to these CPUs: %s", strerror(-r));
                return NULL;
        }
        return lease_require(migration->core, event, outcome);
}

/*
 * Counts one round, which moves to each CPU in turn and runs the loop there. On each, the count must advance
 * and agree with the kernel's. Not inlined, so that short and long rounds differ only in their loops.
 */
static __attribute__((noinline)) bool count_round(struct pmud_lease *lease, const struct migration *migration,
                                                  unsigned long turns, uint64_t *least,
                                                  struct outcome *outcome)
{
        uint64_t start = 0, arrived = 0, end = 0;
        struct bracket bracket;

        if (!read_succeeded(pmud_read_ordered(lease, &start), outcome))
                return false;
        for (unsigned i = 0; i < migration->n_cpus; i++) {
                if (!move_to_cpu(migration->cpus[i], outcome) ||
                    !read_succeeded(pmud_read_ordered(lease, &arrived), outcome))
                        return false;
                loop_run(turns);
                if (!read_succeeded(pmud_read_ordered(lease, &end), outcome) ||
                    !lease_agrees_with_kernel(lease, &bracket, outcome))
                        return false;
                if (end <= arrived) {
                        outcome_fail(outcome, "the count stood still on CPU %d", migration->cpus[i]);
                        return false;
                }
        }
        if (end - start < *least)
                *least = end - start;
        return true;
}

void check_migration(const struct migration *migration, struct outcome *outcome)
{
        const char *event = migration->counts_instructions ? "instructions" : "cycles";
        CLEANUP(lease_closep) struct pmud_lease *lease = open_for_cpus(migration, event, outcome);
        uint64_t of_short = UINT64_MAX, of_long = UINT64_MAX;
        uint64_t turns = (uint64_t)migration->n_cpus * ROUND_EXTRA_TURNS, expected = turns * loop_turn_length;

        /* From the last CPU, so that the first round has as many moves as the others. */
        if (!lease || !move_to_cpu(migration->cpus[migration->n_cpus - 1], outcome))
                return;
        for (unsigned i = 0; i < RUNS; i++)
                if (!count_round(lease, migration, SHORT_TURNS, &of_short, outcome) ||
                    !count_round(lease, migration, SHORT_TURNS + ROUND_EXTRA_TURNS, &of_long, outcome))
                        return;

        /* The cycles of a move vary too much to be subtracted, so there only the whole round has a bound. */
        if (migration->counts_instructions)
                outcome_compare(outcome, expected - expected / TOLERANCE, expected + expected / TOLERANCE,
                                of_long > of_short ? of_long - of_short : 0);
        else
                outcome_compare(outcome, turns / MOST_TURNS_PER_CYCLE, NO_LIMIT, of_long);
        outcome_note(outcome, "%s, over %u moves with no gap", event, 2 * RUNS * migration->n_cpus);
}

/* A helper thread moves the reading thread between CPUs, at whatever point of a read it is. */
struct helper {
        const struct migration *migration;
        pid_t reader;
        atomic_uint reads;
        atomic_bool done; /* set by either thread */
        unsigned moves;
        int error;
};

static void *move_reader(void *context)
{
        struct helper *helper = context;
        uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + MOVING_NS;

        while (!helper->done && helper->moves < MOST_MOVES &&
               (helper->moves < LEAST_MOVES || clock_ns(CLOCK_MONOTONIC) < deadline)) {
                int cpu = helper->migration->cpus[helper->moves % helper->migration->n_cpus];

                if ((helper->error = pmud_cpus_pin(cpu, helper->reader)) < 0)
                        break;
                helper->moves++;

                /* Two more reads mean that a whole one took place on the new CPU. */
                for (unsigned reads = helper->reads; !helper->done && helper->reads - reads < 2;)
                        usleep(HELPER_PAUSE_US);
        }
        helper->done = true;
        return NULL;
}

void check_migration_in_read(const struct migration *migration, struct outcome *outcome)
{
        CLEANUP(lease_closep) struct pmud_lease *lease = open_for_cpus(migration, "cycles", outcome);
        struct helper helper = { .migration = migration, .reader = gettid() };
        uint64_t last = 0, value = 0;
        struct bracket bracket;
        pthread_t thread;
        int status = 0;

        if (!lease)
                return;
        if ((errno = pthread_create(&thread, NULL, move_reader, &helper)) != 0) {
                outcome_skip(outcome, "cannot start a thread: %m");
                return;
        }
        /* A wrong value shows as a step back: at once if it is too low, and at the next read if too high. */
        while (!helper.done && status == 0 && value >= last) {
                last = value;
                status = pmud_read_one(lease, 0, &value);
                atomic_fetch_add_explicit(&helper.reads, 1, memory_order_relaxed);
        }
        helper.done = true;
        pthread_join(thread, NULL);

        if (!read_succeeded(status, outcome) || !lease_agrees_with_kernel(lease, &bracket, outcome))
                return;
        if (value < last) {
                outcome_compare(outcome, last, NO_LIMIT, value);
                outcome_fail(outcome, "cycles went backwards after %u moves", helper.moves);
        } else if (helper.error < 0)
                outcome_skip(outcome, "cannot move a thread: %s", strerror(-helper.error));
        else if (value == 0)
                outcome_fail(outcome, "cycles stood still");
        else {
                outcome_compare(outcome, bracket.before, bracket.after, bracket.value);
                outcome_note(outcome, "after %s reads and %u forced moves with no gap or fault",
                             format_count(helper.reads).text, helper.moves);
        }
}
