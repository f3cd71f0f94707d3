/* Intel's P and E cores: from a made-up sysfs, through the daemon's plan, to the library's summed read. */
#include "tests/model/scenarios.h"

#define EVENTS "cycles,instructions,cache-misses"
#define ANYWHERE "0-7"
#define P_CORES "0-3"

enum {
        P,
        E
};

#define FORMATS(pmu)                          \
        "@" pmu "/format/event=config:0-7\n"  \
        "@" pmu "/format/umask=config:8-15\n" \
        "@" pmu "/format/edge=config:18\n"    \
        "@" pmu "/format/cmask=config:24-31\n"

/* As on Alder Lake, the topdown names are metrics on P cores and plain events on E cores. */
/* clang-format off */
static const char root_hybrid[] =
        "#online=0-7\n"
        "@software/type=1\n"
        "@cpu_core/type=4\n"
        "@cpu_core/cpus=0-3\n"
        FORMATS("cpu_core")
        "@cpu_core/events/slots=event=0x00,umask=0x4\n"
        "@cpu_core/events/topdown-retiring=event=0x00,umask=0x80\n"
        "@cpu_core/events/topdown-mem-bound=event=0x00,umask=0x87\n"
        "@cpu_core/events/stores=event=0xd0,umask=0x82\n"
        "@cpu_core/events/mem-loads-aux=event=0x03,umask=0x82\n"
        "@cpu_atom/type=10\n"
        "@cpu_atom/cpus=4-7\n"
        FORMATS("cpu_atom")
        "@cpu_atom/events/topdown-retiring=event=0xc2,umask=0x0\n"
        "@cpu_atom/events/stores=event=0xd0,umask=0x6\n";
/* clang-format on */

/* E cores have fewer counters, so a P core's register number can fault there. */
static void boot(void)
{
        static const struct model_pmu pmus[] = { [P] = { 4, 8, 48, true }, [E] = { 10, 6, 48, true } };

        grant_boot(root_hybrid, pmus, ARRAY_SIZE(pmus));
}

static struct pmud_lease *open_lease(const char *events, const char *cpus, unsigned flags)
{
        boot();
        return grant_lease(events, cpus, flags);
}

static void change_kind(void)
{
        static unsigned kind;

        /* Now and then twice, so that the registers in use do not go round in step with the kinds. */
        if (model.switches % 5 == 0)
                model_reschedule();
        model_migrate(kind = !kind);
}

static void check_refused(const char *events, const char *cpus, unsigned flags, const char *reason,
                          const char *advice)
{
        struct pmud_error error = { 0 };
        const struct plan *plan;

        check_equal(grant_plan(&plan, events, cpus, flags, &error), -EOPNOTSUPP);
        check_text(error.reason, reason);
        check_contains(error.message, advice);
}

static void check_attr(const struct plan *plan, unsigned counter, unsigned kind, uint32_t type,
                       uint64_t config)
{
        struct perf_event_attr attr;

        check(plan_attr(plan, counter, kind, &attr));
        check_equal(attr.type, type);
        check_equal(attr.config, config);
        check(attr.exclude_kernel && !attr.exclude_user);
}

static void each_kind_of_core_gets_its_own_encoding(void)
{
        const struct plan *plan;

        boot();
        check_equal(grant_plan(&plan, "instructions,stores,L1-icache-load-misses", ANYWHERE, 0, NULL), 0);
        check_equal(plan->groups, 1 << P | 1 << E);
        check_equal(plan->page_flags, PMUD_LEASE_MAY_TRAP);
        for (unsigned i = 0; i < 3; i++)
                check_equal(plan->counters[i].method, PMUD_METHOD_RDPMC);
        check_attr(plan, 0, P, PERF_TYPE_HARDWARE, 0x400000001);
        check_attr(plan, 0, E, PERF_TYPE_HARDWARE, 0xa00000001);
        check_attr(plan, 1, P, 4, 0x82d0);
        check_attr(plan, 1, E, 10, 0x06d0);
        check_attr(plan, 2, P, PERF_TYPE_HW_CACHE, 0x400010001);
        check_attr(plan, 2, E, PERF_TYPE_HW_CACHE, 0xa00010001);
}

static void work_on_both_kinds_is_summed_with_no_system_call(void)
{
        struct pmud_lease *lease = open_lease(EVENTS, ANYWHERE, PMUD_REQUIRE_INLINE);
        unsigned system_calls = model.system_calls;

        for (unsigned i = 1; i <= 5000; i++) {
                model_work(1000);
                change_kind();
                model_work(1);
                check_read(lease, 0, 1001 * i);
        }
        check_equal(model.system_calls, system_calls);
}

static void a_migration_may_come_at_any_rdpmc(void)
{
        try_each_register_read(open_lease(EVENTS, ANYWHERE, 0), change_kind);
}

static void a_migration_may_come_at_any_instruction(void)
{
        try_each_instruction(open_lease("cycles,branches", ANYWHERE, 0), change_kind);
}

static void visit_taken_cores(unsigned flags)
{
        struct pmud_lease *lease = open_lease(EVENTS, ANYWHERE, flags);

        model_work(10);
        model_take(E, true);
        check_read(lease, 0, 10);

        model_migrate(E);
        model_work(500);
        model_migrate(P);
        model_take(E, false);
        check_read(lease, PMUD_GAP, 10);
        check_read(lease, 0, 10);

        /* The read has won the E cores' group back. */
        model_migrate(E);
        model_work(7);
        check_read(lease, 0, 17);
}

static void a_visit_to_cores_whose_counters_are_taken_is_a_gap(void)
{
        visit_taken_cores(0);
}

/* Only the times then tell of the visit, and a refresh must not miss them. */
static void it_is_a_gap_though_each_event_gets_its_register_back(void)
{
        model_keep_registers();
        visit_taken_cores(0);
}

static void such_a_visit_is_a_gap_by_read_too(void)
{
        visit_taken_cores(PMUD_NO_INLINE);
}

static void an_event_of_one_kind_needs_a_thread_confined_to_it(void)
{
        boot();
        check_refused("cycles,mem-loads-aux", ANYWHERE, 0, "not-confined", "taskset -c 0-3");
        check_refused("cpu_atom/event=0xc0/", "3-4", 0, "not-confined", "taskset -c 4-7");
        check_refused("cpu_atom/event=0xc0/,cpu_core/event=0xc0/", "0", 0, "no-such-counter",
                      "lease them apart");
}

static void visit_e_cores(void)
{
        model_migrate(E);
}

static void a_confined_thread_that_is_moved_is_told_and_never_faults(void)
{
        struct pmud_lease *lease = open_lease("cycles,mem-loads-aux", P_CORES, PMUD_NO_RECOVER);

        for (unsigned i = 1; i <= MODEL_REGISTERS; i++) {
                model_work(10);
                trap_before_read(1, visit_e_cores);
                check_read(lease, -EBUSY, 0);
                model_work(500);
                model_migrate(P);
                check_read(lease, PMUD_GAP, 10 * i);

                model_migrate(E);
                model_work(500);
                model_migrate(P);
                check_read(lease, PMUD_GAP, 10 * i);
                check_read(lease, 0, 10 * i);
                model_reschedule();
        }
}

static void topdown_metrics_are_refused_however_they_are_spelt(void)
{
        static const char *const spellings[] = {
                "topdown-retiring",
                "cpu_core/topdown-mem-bound/",
                "slots,topdown-retiring",
                "r8000",
                "cpu_core/event=0,umask=0x83/",
                "cpu_core/config=0x8100/",
                "cpu_core/slots,umask=0x80/",
        };

        boot();
        for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
                check_refused(spellings[i], P_CORES, 0, "topdown-metric", "fractions of `slots`");
                check_refused(spellings[i], P_CORES, PMUD_NO_INLINE, "topdown-metric",
                              "count the plain events");
        }
}

static void topdown_events_of_e_cores_are_plain_counts(void)
{
        boot();
        model_migrate(E);

        struct pmud_lease *lease = grant_lease("cpu_atom/topdown-retiring/", "4-7", PMUD_REQUIRE_INLINE);
        model_work(42);
        check_read(lease, 0, 42);
}

/* There the name means a plain event, whatever it means on cores that the thread cannot reach. */
static void a_thread_on_e_cores_may_use_their_topdown_names(void)
{
        boot();
        model_migrate(E);

        struct pmud_lease *lease = grant_lease("topdown-retiring", "4-7", PMUD_REQUIRE_INLINE);
        model_work(42);
        check_read(lease, 0, 42);
}

static void slots_are_read_through_the_kernel(void)
{
        struct pmud_lease *lease = open_lease("cycles,slots", P_CORES, 0);
        unsigned register_reads = model.register_reads;

        check(!pmud_lease_is_inline(lease));
        model_work(42);
        check_read(lease, 0, 42);
        check_equal(model.register_reads - register_reads, 1);
        check_refused("slots", P_CORES, PMUD_REQUIRE_INLINE, "no-inline", "the kernel clears");
}

static void random_steps_give_no_wrong_number(void)
{
        try_random_steps(open_lease(EVENTS, ANYWHERE, 0), 2, UINT64_C(1) << 47);
}

static void random_steps_give_no_wrong_number_by_read(void)
{
        try_random_steps(open_lease(EVENTS, ANYWHERE, PMUD_NO_INLINE), 2, UINT64_C(1) << 47);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(each_kind_of_core_gets_its_own_encoding, 0),
                CASE(work_on_both_kinds_is_summed_with_no_system_call, 0),
                CASE(a_migration_may_come_at_any_rdpmc, 0),
                CASE(a_migration_may_come_at_any_instruction, 0),
                CASE(a_visit_to_cores_whose_counters_are_taken_is_a_gap, 0),
                CASE(it_is_a_gap_though_each_event_gets_its_register_back, 0),
                CASE(such_a_visit_is_a_gap_by_read_too, 0),
                CASE(an_event_of_one_kind_needs_a_thread_confined_to_it, 0),
                CASE(a_confined_thread_that_is_moved_is_told_and_never_faults, 0),
                CASE(topdown_metrics_are_refused_however_they_are_spelt, 0),
                CASE(topdown_events_of_e_cores_are_plain_counts, 0),
                CASE(a_thread_on_e_cores_may_use_their_topdown_names, 0),
                CASE(slots_are_read_through_the_kernel, 0),
                CASE(random_steps_give_no_wrong_number, 0),
                CASE(random_steps_give_no_wrong_number_by_read, 0),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
