/* What only one board can show. */
#include <setjmp.h>
#include <signal.h>

#include "tests/harness/arch.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define ILLEGAL_INSTRUCTIONS "cpu/event=4,firmware=2/"
#define TLB_MISSES "dTLB-load-misses,dTLB-load-misses,dTLB-load-misses,dTLB-load-misses"
#define ARMV7_CYCLES "r11" /* on a general counter */
#define MODULE_CPUS "/sys/module/pmud/parameters/cpus"

/* The premise of all the other cases. */
static void kernel_gives_nobody_nothing(void)
{
        check_equal(getuid(), NOBODY);
        check_text(output_of("cat /proc/sys/kernel/perf_event_paranoid"), "3");
        check_equal(open_own_counter(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, -1), -1);
        check_equal(errno, EACCES);
}

static sigjmp_buf after_fault;

static void skip_fault(int signal)
{
        siglongjmp(after_fault, 1);
}

/* QEMU's PMU has no cache events, and says so. The driver would take their codes all the same. */
static void arm64_refuses_an_event_that_the_pmu_lacks(void)
{
        check_text(must_refuse("L1D_CACHE_REFILL", 0, -EOPNOTSUPP)->reason, "no-such-counter");
        check_contains(must_refuse("cycles,r3", 0, -EOPNOTSUPP)->message, "lacks this event");
        pmud_lease_close(must_open("r11", 0));
}

/* The kernel's page names the cycle counter's register for these. */
static void riscv_firmware_counters_go_by_read(void)
{
        struct pmud_lease *lease = must_open(ILLEGAL_INSTRUCTIONS ":uk", 0);
        uint64_t before = must_read(lease, 0);

        check_text(must_describe(lease, 0).method, "read");
        spin(100000);
        check_equal(must_read(lease, 0), before);
        signal(SIGILL, skip_fault);
        for (volatile int i = 0; i < 10; i++)
                if (sigsetjmp(after_fault, 1) == 0)
                        __asm__ volatile(".4byte 0");
        check_equal(must_read(lease, 0), before + 10);
        must_refuse(ILLEGAL_INSTRUCTIONS ":uk", PMUD_REQUIRE_INLINE, -EOPNOTSUPP);
}

static void open_and_close_on_both_harts(void *unused)
{
        for (int i = 0; i < 20; i++) {
                struct pmud_lease *lease = must_open("cycles", PMUD_REQUIRE_INLINE);

                move_to(0, nth_cpu(1));
                move_to(0, nth_cpu(0));
                must_read(lease, 0);
                pmud_lease_close(lease);
        }
}

/* Unmapping a running counter closes its register on every hart that the process ever ran on. */
static void riscv_a_close_does_not_trap_another_reader(void)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_REQUIRE_INLINE | PMUD_NO_GUARD);

        move_to(0, nth_cpu(1));
        root_start(open_and_close_on_both_harts, NULL, 0);
        check_equal(read_while_root_is_busy(lease).gaps, 0);
}

/* The ninth would land on the fixed counter, which counts the kernel whatever is asked. */
static void riscv_keeps_cycles_off_the_unfiltered_counter(void)
{
        must_open(TLB_MISSES "," TLB_MISSES, 0);
        check_contains(must_refuse("cycles", 0, -EBUSY)->message, "0 of 8 are free");
}

static void riscv_says_which_selector_firmware_lacks(void)
{
        const struct pmud_error *error = must_refuse("cycles,r4200", 0, -EOPNOTSUPP);

        check_contains(error->message, "r4200");
        check_contains(error->message, "riscv,pmu");
}

static void fu540_marks_kernel_mode(void)
{
        struct pmud_lease *lease = must_open("cycles,instructions", PMUD_REQUIRE_INLINE);

        check(must_describe(lease, 0).user && must_describe(lease, 0).kernel);
        check_contains(output_of("pmuctl show %ju", (uintmax_t)pmud_lease_id(lease)), "kernel");
        must_refuse("cycles", 0, -EBUSY);
}

static void fu540_can_be_forbidden_to_count_the_kernel(void)
{
        start_daemon(ADMIT_ALL "[counters]\nimplicit-kernel = no");
        become(NOBODY);
        check_contains(must_refuse("cycles", 0, -EACCES)->message, "kernel");
}

static void fu540_says_that_firmware_cannot_program_a_selector(void)
{
        const struct pmud_error *error = must_refuse("r4200", 0, -EOPNOTSUPP);

        check_contains(error->message, "firmware");
        check_contains(error->message, "riscv,pmu");
}

static void hifive_leases_counters_3_and_4(void)
{
        static const char *const pairs[] = {
                "cache-misses,branches",
                "branch-misses,exception_taken+other_fp_retired",
                "addressgen_interlock+fp_interlock,icache_miss+data_tlb_miss",
        };

        check_text(pmuctl("cpus", "map(.counters)"), "[2]");
        for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
                struct pmud_lease *lease = must_open(pairs[i], PMUD_REQUIRE_INLINE);

                must_read(lease, 1);
                check_text(pmuctl("counters", "map(.register) | unique"), "[3,4]");
                must_refuse("branches", 0, -EBUSY);
                pmud_lease_close(lease);
        }
}

/* A register that is extended wrongly, or not at all, jumps by 2^32 on the way. */
static void read_past_32_bits(const char *event, unsigned flags)
{
        struct pmud_lease *lease = must_open(event, flags);
        uint64_t last = 0;

        while (last < UINT64_C(5) << 30) {
                uint64_t value = must_read(lease, 0);

                check_range(value - last, 1, UINT32_MAX);
                last = value;
                spin(200);
        }
        check_against_kernel(lease);
        pmud_lease_close(lease);
}

static void armv7_cycles_outgrow_32_bits(void)
{
        read_past_32_bits("cycles", board_is_inline ? PMUD_REQUIRE_INLINE : 0);
}

static void armv7_general_counters_outgrow_32_bits(void)
{
        read_past_32_bits(ARMV7_CYCLES, PMUD_REQUIRE_INLINE);
}

/* Each timer tick adjusts its period, and leaves its counter selected. At --shift 8 ticks are frequent. */
static void start_sampling(void *unused)
{
        struct perf_event_attr attr = { .type = PERF_TYPE_RAW, .config = 0x11, .freq = 1, .sample_freq = 10 };

        check_call(open_perf_event(&attr, -1, nth_cpu(0), -1));
}

static void armv7_reads_its_own_counter_while_the_kernel_selects_another(void)
{
        struct pmud_lease *lease = must_open(ARMV7_CYCLES, PMUD_REQUIRE_INLINE);
        uint64_t last;

        as_root(start_sampling, NULL, 0);
        last = must_read(lease, 0);
        for (unsigned i = 0; i < 500000; i++) {
                uint64_t value = must_read(lease, 0);

                check_range(value - last, 1, 1 << 24);
                last = value;
                spin(1 + i % 7);
        }
}

static void switch_the_module_off_and_on(void *unused)
{
        for (int i = 0; i < 50; i++) {
                await_reader();
                root_set(MODULE_CPUS, "\n");
                await_reader();
                root_set(MODULE_CPUS, "0-1");
        }
}

static void armv7_survives_the_module_being_switched(void)
{
        struct pmud_lease *lease = must_open("cycles", PMUD_GUARD | PMUD_REQUIRE_INLINE);
        uint64_t value;

        root_start(switch_the_module_off_and_on, NULL, 0);
        check(read_while_root_is_busy(lease).busy >= 50);
        check_range(read_when_back(lease, &value), 0, PMUD_GAP);
        check_against_kernel(lease);
}

static const struct test_case cases[] = {
        CASE(kernel_gives_nobody_nothing, 0),
        CASE(arm64_refuses_an_event_that_the_pmu_lacks, BY_NAME),
        CASE(riscv_firmware_counters_go_by_read, BY_NAME),
        CASE(riscv_a_close_does_not_trap_another_reader, BY_NAME | TWO_CPUS),
        CASE(riscv_keeps_cycles_off_the_unfiltered_counter, BY_NAME),
        CASE(riscv_says_which_selector_firmware_lacks, BY_NAME),
        CASE(fu540_marks_kernel_mode, BY_NAME),
        CASE(fu540_can_be_forbidden_to_count_the_kernel, BY_NAME | AS_ROOT),
        CASE(fu540_says_that_firmware_cannot_program_a_selector, BY_NAME),
        CASE(hifive_leases_counters_3_and_4, BY_NAME),
        CASE(armv7_cycles_outgrow_32_bits, BY_NAME | EXACT),
        CASE(armv7_general_counters_outgrow_32_bits, BY_NAME | EXACT),
        CASE(armv7_reads_its_own_counter_while_the_kernel_selects_another, BY_NAME | EXACT),
        CASE(armv7_survives_the_module_being_switched, BY_NAME | TWO_CPUS),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
