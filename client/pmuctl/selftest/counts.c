/* Checks of the values: against loops of known length, and inline reads against read(2). */
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "client/pmuctl/output/format.h"
#include "client/pmuctl/selftest/arch/loop.h"
#include "client/pmuctl/selftest/checks.h"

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
        if (is_qemu_riscv(core->cpu_id) && runs->of_short[0] != runs->of_short[RUNS / 2] &&
            runs->of_long[0] != runs->of_long[RUNS / 2])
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
        /* The first that is granted. The longer lists reach general counters as well as fixed ones. */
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
