/* What the daemon asks of names and pmuctl does not: whether an event can be opened, and what has changed. */
#include <string.h>

#include "events/names/names.h"
#include "tests/harness/fixtures/root.h"
#include "tests/harness/harness.h"

struct fixture {
        char *root;
        struct machine *machine;
        struct catalog *catalog;
        struct event_list list;
        struct pmud_error error;
};

static void change(struct fixture *fixture, const char *files)
{
        root_write(fixture->root, files, strlen(files));
}

static void load(struct fixture *fixture, const char *files, const char *more)
{
        *fixture = (struct fixture){ root_new() };
        change(fixture, files);
        change(fixture, more);
        check_equal(
                machine_load(&fixture->machine, &(struct machine_source){ .sysroot = fixture->root }, NULL),
                0);
        check_equal(catalog_new(&fixture->catalog, fixture->machine, NULL), 0);
}

static void unload(struct fixture *fixture)
{
        event_list_clear(&fixture->list);
        catalog_free(fixture->catalog);
        machine_free(fixture->machine);
        root_free(fixture->root);
}

static int parse(struct fixture *fixture, const char *text)
{
        event_list_clear(&fixture->list);
        return catalog_parse(fixture->catalog, text, &fixture->list, &fixture->error);
}

static void expect_refusal(struct fixture *fixture, const char *text, int code, const char *reason,
                           const char *words)
{
        check_equal(parse(fixture, text), code);
        check_equal(fixture->list.n_events, 0);
        check_text(fixture->error.reason, reason);
        if (!strstr(fixture->error.message, words))
                fail("\"%s\" is not in \"%s\"", words, fixture->error.message);
}

static void without_a_core_pmu_only_core_events_are_refused(void)
{
        CLEANUP(unload) struct fixture fixture;

        load(&fixture, "#online=0-1\n@software/type=1", "");
        expect_refusal(&fixture, "task-clock,cycles", -EOPNOTSUPP, "no-pmu", "virtual machine");
        expect_refusal(&fixture, "r01c2", -EOPNOTSUPP, "no-pmu", "virtual machine");
        expect_refusal(&fixture, "cpu/event=0xc0/", -EOPNOTSUPP, "no-pmu", "virtual machine");
        expect_refusal(&fixture, "cylces", -ENOENT, "unknown-event", "cycles");
        check_equal(parse(&fixture, "ticks,cs"), 0);
        check_equal(fixture.list.events[0].kind, EVENT_TICKS);
        check(fixture.list.events[1].kernel_only);
}

static void a_sum_is_refused_when_one_box_has_no_driver(void)
{
        CLEANUP(unload) struct fixture fixture;

        load(&fixture, root_server, "@uncore_imc_1/type=");
        expect_refusal(&fixture, "mem-read", -EOPNOTSUPP, "no-driver", "uncore_imc_1");
        check_equal(parse(&fixture, "imc_0/cas_count_read/"), 0);
}

static void a_core_without_a_driver_is_left_out(void)
{
        CLEANUP(unload) struct fixture fixture;

        load(&fixture, "#online=0-1\n@cpu_core/type=4\n@cpu_core/cpus=0", "@cpu_atom/cpus=1");
        check_equal(parse(&fixture, "cycles:k=0"), 0);
        check_equal(fixture.list.events[0].modes, EVENT_USER);
        check_equal(fixture.list.events[0].n_parts, 1);
        check_text(fixture.list.events[0].parts[0].pmu->name, "cpu_core");
}

static void hotplug_and_new_pmus_are_noticed(void)
{
        static const char *const changes[] = { "#online=0-2", "@uncore_imc_1/cpumask=0,3", "@new/type=30",
                                               "@uncore_qpi_0/type=31" };

        for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
                CLEANUP(unload) struct fixture fixture;

                load(&fixture, root_server, "");
                check(!machine_changed(fixture.machine));
                change(&fixture, changes[i]);
                check(machine_changed(fixture.machine));
        }
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE(without_a_core_pmu_only_core_events_are_refused),
                UNIT_CASE(a_sum_is_refused_when_one_box_has_no_driver),
                UNIT_CASE(a_core_without_a_driver_is_left_out),
                UNIT_CASE(hotplug_and_new_pmus_are_noticed),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
