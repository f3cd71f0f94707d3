/* From what a client types to the attrs that the kernel would get. */
#include <string.h>

#include "daemon/policy/plan.h"
#include "tests/harness/fixtures/root.h"
#include "tests/harness/harness.h"
#include "tests/harness/random.h"

#define ANY_BIT (1 << 21)

/* Beside root_server's, with the Arm and RISC-V fields that policy knows by name. */
/* clang-format off */
static const char more_files[] =
        "@cpu/format/any=config:21\n"
        "@cpu/format/long=config1:0\n"
        "@cpu/format/rdpmc=config1:1\n"
        "@cpu/format/firmware=config:62-63\n"
        "@cpu/events/both-threads=event=0x3c,any=1\n"
        "@breakpoint/type=5\n"
        "@kprobe/type=6\n"
        "@uprobe/type=7\n"
        "@intel_pt/type=8\n"
        "@intel_pt/format/tsc=config:10\n"
        "@ibs_op/type=9\n"
        "@arm_spe_0/type=12\n";
/* clang-format on */

static char *root;
static struct machine *machine;
static struct catalog *catalog;
static struct event_list list;
static struct pmud_error error;
static struct cores cores;
static struct target thread;
static struct plan_request request;
static struct plan plan;

static void load(void)
{
        root = root_new();
        root_write(root, root_server, strlen(root_server));
        root_write(root, more_files, strlen(more_files));
        check(machine_load(&machine, &(struct machine_source){ .sysroot = root }, &error) >= 0);
        check(catalog_new(&catalog, machine, &error) >= 0);
}

static void unload(void)
{
        event_list_clear(&list);
        catalog_free(catalog);
        machine_free(machine);
        root_free(root);
}

static void reset(void)
{
        load();
        cores = (struct cores){ { { .pmu = machine_find_pmu(machine, "cpu"), .method = PMUD_METHOD_RDPMC } },
                                1,
                                machine->online };
        thread = (struct target){ TARGET_THREAD, 0, machine->online };
        request = (struct plan_request){ &list,
                                         { RIGHT(LEASE), true },
                                         &thread,
                                         .same_arch = true,
                                         .has_ticks = true,
                                         .ticks_hz = 2 * NS_PER_S };
}

static int make(const char *events)
{
        event_list_clear(&list);

        int r = catalog_parse(catalog, events, &list, &error);
        return r < 0 ? r : plan_make(&plan, &request, &cores, &error);
}

static struct perf_event_attr attr_of(const char *event)
{
        struct perf_event_attr attr;

        if (make(event) < 0)
                fail("%s: %s", event, error.message);
        check(plan_attr(&plan, 0, 0, &attr) || plan_attr(&plan, 0, GROUP_SOFTWARE, &attr));
        return attr;
}

static void check_refused(const char *events, int code, const char *reason)
{
        int r = make(events);

        if (r != code || strcmp(error.reason, reason) != 0)
                fail("%s: %d, not %d (%s); %s", events, r, code, reason, r < 0 ? error.message : "");
}

static void make_with_rings(const char *events)
{
        request.rings = request.ring_clock = true;
        request.clocksource = request.clocksource ?: "tsc";
        if (make(events) < 0)
                fail("%s: %s", events, error.message);
}

static void test_only_a_client_that_asks_gets_rings(void)
{
        struct perf_event_attr attr = attr_of("page-faults");

        check(attr.sample_period == 0 && !attr.use_clockid && plan.counters[0].method == PMUD_METHOD_READ);
        make_with_rings("cs,task-clock");
        check(plan.counters[0].method == PMUD_METHOD_RING && plan.counters[0].parts == 0);
        check(plan.counters[1].flags & PMUD_COUNTS_CLOCK);
        check_equal(attr_of("page-faults").sample_period, 1);
        check_equal(attr_of("page-faults").sample_type, PERF_SAMPLE_READ);

        request.flags = PMUD_NO_INLINE;
        struct perf_event_attr plain = attr_of("page-faults");
        check_bytes(&plain, &attr, sizeof(attr));
        check_equal(attr_of("task-clock").config, PERF_COUNT_SW_TASK_CLOCK);
}

static void check_clock_goes_by_read(const char *why)
{
        make_with_rings("task-clock,cs");
        check_equal(plan.counters[0].method, PMUD_METHOD_READ);
        check(plan.counters[1].method == PMUD_METHOD_RING && plan.counters[1].parts == 1);
        check_contains(plan.no_inline.message, why);
}

static void test_task_clock_says_why_it_goes_by_read(void)
{
        request.rules.no_kernel_mode = true;
        check_clock_goes_by_read("privilege");
        request.clocksource = "hpet";
        check_clock_goes_by_read("hpet");
        request.same_arch = false;
        check_clock_goes_by_read("time base");
}

static void test_interrupts_are_a_sum_that_needs_its_right(void)
{
        struct tracepoints tracepoints = { { [TRACED_INTERRUPTS] = { 2, { 70, 71 } } } };

        request.tracepoints = &tracepoints;
        check_refused("interrupts", -EACCES, "no-interrupts");
        request.rules.rights |= RIGHT(INTERRUPTS);
        make_with_rings("interrupts");
        check(plan.counters[0].method == PMUD_METHOD_RING && plan.counters[0].parts == 2);
        check_equal(plan.counters[0].generic, GENERIC_INTERRUPTS);
        check_equal(attr_of("interrupts").config, 70);

        request.flags = PMUD_NO_INLINE;
        check_equal(attr_of("interrupts").sample_period, 0);
        check(plan.counters[0].method == PMUD_METHOD_READ && plan.counters[0].parts == 2);
        check_refused("tracepoint/config=0/", -EACCES, "not-a-counter");
        check_refused("interrupts:u", -EINVAL, "bad-syntax");
}

static void test_faults_include_system_calls_and_need_no_right(void)
{
        static const char *const names[] = { "page-faults", "faults", "minor-faults", "major-faults",
                                             "software/config=2/" };

        for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
                struct perf_event_attr attr = attr_of(names[i]);

                check(!attr.exclude_kernel && !attr.exclude_user);
                check_equal(plan.counters[0].id.encoding.excludes, 0);
        }
        check(attr_of("page-faults:u").exclude_kernel && attr_of("alignment-faults").exclude_kernel);
        check_refused("page-faults:k", -EACCES, "no-kernel-mode");

        request.rules.no_kernel_mode = true;
        check(attr_of("page-faults").exclude_kernel);
        check_equal(plan.counters[0].id.encoding.excludes, PMUD_EXCLUDES_KERNEL);
}

static void test_what_the_recorder_counts_has_no_kernel_event(void)
{
        struct perf_event_attr attr;

        request.recorder = true;
        check_refused("interrupts", -EACCES, "no-interrupts");
        request.rules.rights |= RIGHT(INTERRUPTS);
        request.flags = PMUD_REQUIRE_INLINE;
        make_with_rings("task-clock,cs,page-faults,interrupts,ticks");
        check(plan.groups == 0 && !plan.has_rings && !plan.has_clock);
        for (unsigned i = 0; i < 4; i++) {
                check(plan.counters[i].method == PMUD_METHOD_RECORDER && plan.counters[i].parts == 0);
                check_equal(plan.counters[i].id.encoding.excludes, 0);
        }

        make_with_rings("task-clock,cycles");
        check_equal(plan.groups, 1);
        make_with_rings("page-faults,page-faults:u,minor-faults");
        check(!plan_attr(&plan, 0, GROUP_SOFTWARE, &attr));
        check(plan.counters[1].method == PMUD_METHOD_RING && plan.counters[2].method == PMUD_METHOD_RING);
}

static const char *expanded(const char *events)
{
        const char *names = "";

        event_list_clear(&list);
        if (catalog_parse(catalog, events, &list, &error) < 0)
                return error.reason;
        for (size_t i = 0; i < list.n_events; i++)
                names = text("%s%s%s%s", names, i ? " " : "", list.events[i].name,
                             list.events[i].optional ? "?" : "");
        return names;
}

static void test_auto_expands_without_duplicates(void)
{
        check_text(expanded("auto,auto"),
                   "ticks task-clock context-switches page-faults interrupts? cycles? instructions?");
        check_text(expanded("cs,auto,cpu-cycles:u,faults:k,task-clock:k,ticks"),
                   "cs ticks task-clock:k page-faults interrupts? cpu-cycles:u instructions? faults:k");
        check_equal(list.events[7].item, 3);
        check_text(
                expanded("auto,r1,r2,r3,r4,r5,r6,r7,r8,r9,ra,rb"),
                "ticks task-clock context-switches page-faults interrupts? r1 r2 r3 r4 r5 r6 r7 r8 r9 ra rb");
        check_text(expanded("r1,r2,r3,r4,r5,r6,r7,r8,r9,ra,rb,rc,rd,auto"), "too-many-events");
        check_text(expanded("auto:k"), "bad-syntax");
        check_text(expanded("{auto,cs}:k"), "bad-syntax");
}

static void test_the_any_bit_is_refused_however_it_is_spelt(void)
{
        static const char *const spellings[] = {
                "r20003c",
                "r20003C:u",
                "cpu/event=0x3c,any/",
                "cpu/event=0x3c,ANY=1/",
                "cpu/config=0x20003c/",
                "cpu/config=2097212/",
                "cpu/r20003c/",
                "cpu/instructions,any=1/",
                "both-threads",
                "cpu/both-threads,name=cycles/",
                "cycles,r20003c",
                "UNHALTED_CORE_CYCLES:t=1",
        };

        request.rules.rights = ~0U;
        for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
                check_refused(spellings[i], -EACCES, "any-thread");
        check_equal(attr_of("cpu/both-threads,any=0/").config, 0x3c);
}

static void test_nothing_traces_or_samples_even_for_root(void)
{
        static const char *const spellings[] = {
                "sched:sched_switch",
                "tracepoint/config=1/",
                "mem:0x1000",
                "breakpoint/config=0/",
                "kprobe/config=0/",
                "uprobe/config1=4096/",
                "intel_pt/tsc/",
                "ibs_op/config=0/",
                "arm_spe_0/config=1/",
                "software/config=10/",
                "bpf-output",
                "cycles:p",
                "cycles:S",
                "cpu/event=1,period=9/",
                "cpu/event=1,freq=9/",
        };

        request.rules.rights = ~0U;
        for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
                if (make(spellings[i]) == 0)
                        fail("%s is granted", spellings[i]);
}

/* Should the parser ever let one through, policy looks at the encoding itself. */
static void test_policy_refuses_a_tracing_encoding_under_any_name(void)
{
        const struct event_part parts[] = {
                { .type = PERF_TYPE_TRACEPOINT },
                { .type = PERF_TYPE_BREAKPOINT },
                { .type = PERF_TYPE_SOFTWARE, .config = { PERF_COUNT_SW_BPF_OUTPUT } },
                { machine_find_pmu(machine, "kprobe"), 6 },
                { machine_find_pmu(machine, "intel_pt"), 8 },
        };
        struct perf_event_attr attr;

        for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
                for (enum event_kind kind = EVENT_SOFTWARE; kind <= EVENT_UNCORE; kind++)
                        check_equal(attr_make(&attr, &(struct event){ "cycles", kind }, &parts[i], NULL,
                                              &(struct attr_rules){ ~0U }, NULL),
                                    -EACCES);
}

static void check_only_counts(struct perf_event_attr attr)
{
        struct perf_event_attr plain = {
                .size = sizeof(plain),
                .type = attr.type,
                .config = attr.config,
                .config1 = attr.config1,
                .config2 = attr.config2,
                .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
                .exclude_kernel = 1,
                .exclude_hv = 1,
                .exclude_guest = 1, /* or a newer kernel could not lend the PMU to a virtual machine */
        };

        check_bytes(&attr, &plain, sizeof(attr));
        check(attr.type == PERF_TYPE_RAW && !(attr.config & ANY_BIT));
}

static void test_random_terms_only_ever_count_the_user_mode_of_one_thread(void)
{
        static const char *const terms[] = {
                "event",   "umask",  "any",  "inv",         "cmask",   "config",       "config1",
                "config2", "period", "long", "offcore_rsp", "percore", "both-threads", "instructions",
        };
        static const char *const modifiers[] = { "", "", "", "u", "k", "uk", "h", "p", "G", "D" };
        unsigned granted = 0, denied = 0;

        for (int i = 0; i < 20000; i++) {
                char text[256] = "cpu/";
                int used = 4;

                for (uint64_t n = 1 + random_below(3); n > 0; n--) {
                        used += sprintf(text + used, "%s", terms[random_below(ARRAY_SIZE(terms))]);
                        if (random_below(2))
                                used += sprintf(text + used, "=%#jx",
                                                (uintmax_t)(random_next() >> random_below(64)));
                        text[used++] = n > 1 ? ',' : '/';
                }
                sprintf(text + used, "%s", modifiers[random_below(ARRAY_SIZE(modifiers))]);

                int r = make(text);
                granted += r == 0;
                denied += r == -EACCES;
                if (r == 0)
                        check_only_counts(attr_of(text));
        }
        check(granted > 1000 && denied > 1000);
}

static void test_kernel_mode_needs_its_right(void)
{
        check_refused("cycles:k", -EACCES, "no-kernel-mode");
        check_refused("cycles,page-faults:uk", -EACCES, "no-kernel-mode");
        check_contains(error.message, "\"page-faults:uk\"");
        check(!(attr_of("context-switches").exclude_kernel));
        check_refused("context-switches:u", -EINVAL, "bad-syntax");

        request.rules.rights |= RIGHT(KERNEL);
        check(attr_of("cycles:k").exclude_user && !attr_of("cycles:k").exclude_kernel);
        check(!attr_of("cycles:uk").exclude_user && attr_of("cycles").exclude_kernel);
}

static void test_a_pmu_with_no_mode_filter(void)
{
        cores.kinds[0].filter = FILTER_NONE;
        struct perf_event_attr attr = attr_of("cycles");

        check(!(attr.exclude_kernel || attr.exclude_user || attr.exclude_hv || attr.exclude_guest));
        check_equal(plan.counters[0].flags, 0);
        check_equal(plan.counters[0].id.encoding.excludes, 0);
        check_refused("cycles:u", -EOPNOTSUPP, "no-mode-filter");
        check_refused("cycles:uk", -EACCES, "no-kernel-mode");
        request.rules.implicit_kernel = false;
        check_refused("cycles", -EACCES, "no-kernel-mode");
}

static void test_only_the_daemon_asks_for_a_register(void)
{
        check_equal(attr_of("cpu/event=8,long/").config1, 2);
        request.flags = PMUD_NO_INLINE;
        check_equal(attr_of("cpu/event=8,rdpmc/").config1, 0);
}

static void test_each_counter_has_its_method_and_its_demand(void)
{
        static const unsigned methods[] = { PMUD_METHOD_RDPMC, PMUD_METHOD_RDPMC, PMUD_METHOD_RDPMC,
                                            PMUD_METHOD_TICKS, PMUD_METHOD_READ,  PMUD_METHOD_READ };

        check_equal(make("cycles,cycles,r01c2,ticks,page-faults,cpu/firmware=2,event=5/"), 0);
        for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
                check_equal(plan.counters[i].method, methods[i]);
        check_equal(plan.demands[0].count, 3);
        check_text(plan.demands[0].names[2], "r01c2");
        /* With the bit that asks for a register, which keeps an event off Arm's instruction counter. */
        check(plan.demands[0].events[2].config[0] == 0x1c2 && plan.demands[0].events[2].config[1] == 2);
        check_text(counters_method(plan.counters, list.n_events), "mixed");
        check(plan.counters[3].scale == 0.5 && plan.page_flags == 0);

        request.flags = PMUD_REQUIRE_INLINE;
        check_refused("cycles,page-faults", -EOPNOTSUPP, "no-inline");
        check_refused("uncore_imc/cas_count_read/", -EOPNOTSUPP, "needs-feed");
}

static void test_a_counter_says_which_generic_event_it_is(void)
{
        cores.kinds[0].aliased[1] = 0xc0;
        check_equal(make("PAPI_TOT_INS,rc0,cpu/event=0xc0/,r1c0,L1-dcache-load-misses,page-faults"), 0);
        for (size_t i = 0; i < 3; i++)
                check_equal(plan.counters[i].generic, GENERIC_HARDWARE(INSTRUCTIONS));
        check_equal(plan.counters[3].generic, 0);
        check_equal(plan.counters[4].generic, GENERIC_READS(L1D, MISS));
        check_equal(plan.counters[5].generic, GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS));
}

static void test_a_cpu_that_is_off_means_read(void)
{
        pmud_cpus_add(&cores.no_access, 1);
        check_equal(make("cycles"), 0);
        check_text(counters_method(plan.counters, list.n_events), "read");

        request.flags = PMUD_REQUIRE_INLINE;
        check_refused("cycles", -EOPNOTSUPP, "access-off");
        check_contains(error.message, "pmuctl access on 1");
        pmud_cpus_remove(&thread.cpus, &cores.no_access);
        check_equal(make("cycles"), 0);
        request.same_arch = false;
        check_refused("cycles", -EOPNOTSUPP, "no-inline");
}

static void test_a_broken_pmu_refuses_only_its_own_events(void)
{
        pmud_fail(&cores.kinds[0].broken, -EOPNOTSUPP, "counts-nothing", "it counts nothing");
        check_refused("ticks,cycles", -EOPNOTSUPP, "counts-nothing");
        check_equal(make("ticks,task-clock"), 0);
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE_WITH(test_only_a_client_that_asks_gets_rings, reset, unload),
                UNIT_CASE_WITH(test_task_clock_says_why_it_goes_by_read, reset, unload),
                UNIT_CASE_WITH(test_interrupts_are_a_sum_that_needs_its_right, reset, unload),
                UNIT_CASE_WITH(test_faults_include_system_calls_and_need_no_right, reset, unload),
                UNIT_CASE_WITH(test_what_the_recorder_counts_has_no_kernel_event, reset, unload),
                UNIT_CASE_WITH(test_auto_expands_without_duplicates, reset, unload),
                UNIT_CASE_WITH(test_the_any_bit_is_refused_however_it_is_spelt, reset, unload),
                UNIT_CASE_WITH(test_nothing_traces_or_samples_even_for_root, reset, unload),
                UNIT_CASE_WITH(test_policy_refuses_a_tracing_encoding_under_any_name, reset, unload),
                UNIT_CASE_WITH(test_random_terms_only_ever_count_the_user_mode_of_one_thread, reset, unload),
                UNIT_CASE_WITH(test_kernel_mode_needs_its_right, reset, unload),
                UNIT_CASE_WITH(test_a_pmu_with_no_mode_filter, reset, unload),
                UNIT_CASE_WITH(test_only_the_daemon_asks_for_a_register, reset, unload),
                UNIT_CASE_WITH(test_each_counter_has_its_method_and_its_demand, reset, unload),
                UNIT_CASE_WITH(test_a_counter_says_which_generic_event_it_is, reset, unload),
                UNIT_CASE_WITH(test_a_cpu_that_is_off_means_read, reset, unload),
                UNIT_CASE_WITH(test_a_broken_pmu_refuses_only_its_own_events, reset, unload),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
