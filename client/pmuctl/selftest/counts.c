/* Checks of the values: against loops of known length, and inline reads against read(2). */
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "client/pmuctl/format.h"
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
                                                 unsigned long turns, uint64_t *ret, struct result *result)
{
        uint64_t start = 0, end = 0;
        int first = pmud_read_ordered(lease, &start);

        loops->run(turns);
        int second = pmud_read_ordered(lease, &end);
        *ret = end - start;
        return read_succeeded(first ?: second, result);
}

static int compare_counts(const void *a, const void *b)
{
        return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bool count_loops(const struct target *target, const char *event, const struct loops *loops,
                        struct runs *runs, struct result *result)
{
        CLEANUP(lease_closep) struct pmud_lease *lease = lease_require(target, event, result);

        if (!lease)
                return false;
        for (unsigned i = 0; i < RUNS; i++)
                if (!count_loop(lease, loops, loops->short_turns, &runs->of_short[i], result) ||
                    !count_loop(lease, loops, loops->short_turns + loops->extra_turns, &runs->of_long[i],
                                result))
                        return false;
        qsort(runs->of_short, RUNS, sizeof(uint64_t), compare_counts);
        qsort(runs->of_long, RUNS, sizeof(uint64_t), compare_counts);
        return true;
}

static void compare_loops(const struct target *target, const struct runs *runs, uint64_t least, uint64_t most,
                          struct result *result)
{
        uint64_t of_short = runs->of_short[0], of_long = runs->of_long[0];

        result_compare(result, least, most, of_long > of_short ? of_long - of_short : 0);
        result_note(result, "the loops counted %s and %s%s", format_count(of_short).text,
                    format_count(of_long).text,
                    target->core->excludes_kernel ? "" : ", kernel mode included");
        if (of_short == 0)
                result_fail(result, "the counter stood still");
}

void check_cycles(const struct target *target, struct result *result)
{
        struct runs runs;

        if (count_loops(target, "cycles", &plain_loops, &runs, result))
                compare_loops(target, &runs, EXTRA_TURNS / MOST_TURNS_PER_CYCLE,
                              (uint64_t)EXTRA_TURNS * MOST_CYCLES_PER_TURN, result);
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
static const char *emulator_symptom(const struct target *target, const struct runs *runs)
{
        if (target->host->is_qemu_virt && runs->of_long[RUNS - 1] == 0)
                return "stays at 0";
        if (is_qemu_riscv(target->cpu_id) && runs->of_short[0] != runs->of_short[RUNS / 2] &&
            runs->of_long[0] != runs->of_long[RUNS / 2])
                return "follows the host's clock";
        return NULL;
}

void check_instructions(const struct target *target, struct result *result)
{
        uint64_t expected = (uint64_t)EXTRA_TURNS * loop_turn_length;
        struct runs runs;

        if (expected == 0) {
                result_skip(result, "pmuctl has no loop of known length for this architecture");
                return;
        }
        if (!count_loops(target, "instructions", &plain_loops, &runs, result))
                return;

        const char *symptom = emulator_symptom(target, &runs);
        if (symptom)
                result_skip(result, "the count %s, as it does in QEMU without -icount", symptom);
        else
                compare_loops(target, &runs, expected - expected / TOLERANCE, expected + expected / TOLERANCE,
                              result);
}

/* QEMU's POWER and RISC-V cores take a mode filter, and count the kernel's instructions all the same. */
static bool emulator_ignores_modes(const struct target *target)
{
        return is_qemu_riscv(target->cpu_id) || strstr(target->host->board, "pSeries (emulated by qemu)");
}

void check_user_mode(const struct target *target, struct result *result)
{
        struct runs runs;

        if (!target->core->excludes_kernel) {
                result_skip(result, "this PMU cannot leave the kernel out");
                return;
        }
        if (!target->counts_instructions) {
                result_skip(result, "it needs a right count of instructions");
                return;
        }
        if (!count_loops(target, "instructions", &calling_loops, &runs, result))
                return;

        compare_loops(target, &runs, EXTRA_CALLS, EXTRA_CALLS * MOST_USER_INSTRUCTIONS_PER_CALL, result);
        if (result->seen > result->most && emulator_ignores_modes(target))
                result_skip(result, "the kernel's instructions are counted too, as they are in QEMU");
        else if (result->seen > result->most)
                result_note(result, "the kernel's instructions are counted too");
}

static void compare_inline(const struct target *target, bool across_sleep, struct result *result)
{
        /* The first that is granted. The longer lists reach general counters as well as fixed ones. */
        static const char *const lists[] = { "cycles,instructions,branches", "cycles,instructions",
                                             "cycles,cycles", "cycles" };
        CLEANUP(lease_closep) struct pmud_lease *lease = NULL;
        struct bracket bracket = { 0 };
        struct pmud_error error;
        const char *events = NULL;

        for (size_t i = 0; i < ARRAY_SIZE(lists) && !lease; i++)
                lease_open(&lease, target, events = lists[i], PMUD_REQUIRE_INLINE, &error);
        if (!lease) {
                result_refused(result, &error);
                return;
        }

        for (unsigned round = 0; round < INLINE_ROUNDS; round++) {
                uint64_t last = bracket.after;

                loop_run(SHORT_TURNS);
                if (across_sleep)
                        usleep(SLEEP_US);
                if (!lease_agrees_with_kernel(lease, &bracket, result))
                        return;
                if (bracket.value <= last) {
                        result_fail(result, "cycles stood still at %s", format_count(last).text);
                        return;
                }
        }
        result_compare(result, bracket.before, bracket.after, bracket.value);
        result_note(result, "the last of %d rounds of %s", INLINE_ROUNDS, events);
}

void check_inline(const struct target *target, struct result *result)
{
        compare_inline(target, false, result);
}

/* The kernel takes the counters off the PMU meanwhile, and may bring them back in other registers. */
void check_inline_sleep(const struct target *target, struct result *result)
{
        compare_inline(target, true, result);
}
