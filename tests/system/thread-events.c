/* What a thread gets, and what pmuctl says of it: the recorder or the rings, and hardware counters or none.
 */
#include <string.h>

#include "proto/connection.h"
#include "proto/region_file.h"
#include "tests/system/instance.h"

static const char *ask(const char *verb, const char *filter)
{
        return output_of("\"$PMUCTL\" %s --json | jq -cr '%s'", verb, filter);
}

static void status_shows_the_costs_and_the_method(void)
{
        start_instance();
        check_text(ask("status", ".fault_ns > 0 and .interrupt_ns > 0"), "true");
        check_text(ask("status", ".scopes_method"), daemon_status()->recorder ? "recorder" : "ring");
        check_text(
                ask("status",
                    "(.cores | any(.method | values != \"read\")) == (.counter_read_ns > 0 and .counter_switch_ns > 0)"),
                "true");
        stop_instance();
}

static void a_lease_that_the_recorder_serves_has_no_perf_event(void)
{
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        CLEANUP(closep) int status_page = wire_note_page();
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;

        need_own_counts();
        start_instance();
        check_served();

        unsigned events_before = count_fds(daemon_pid, "perf_event");
        open.events = "ticks,task-clock,context-switches,page-faults";
        open.has_recorder = open.recorder = open.has_rings = open.rings = true;
        check_equal(pmud_connection_get(&connection, NULL, NULL), 0);
        check_equal(pmud_connection_open(connection, &open, status_page, PATIENCE_MS, &grant, NULL), 0);
        check_equal(grant.n_fds, 1);
        check_text(ask("list", ".[0].counters | map(.method) | join(\",\")"),
                   "ticks,recorder,recorder,recorder");
        check_equal(count_fds(daemon_pid, "perf_event"), events_before);
        stop_instance();
}

static struct region_file_header *own_header(void)
{
        const char *start = output_of("grep -m1 'rw-s 00000000 .*" REGION_FILE_OF_SCOPES "' /proc/%d/maps",
                                      (int)getpid());

        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        return (struct region_file_header *)(uintptr_t)strtoull(start, NULL, 16);
}

/* The costs and verdicts are planted, since most machines that run this have no PMU. */
static void check_tells_what_each_thread_gets_and_why(void)
{
        need_own_counts();
        start_instance();
        check_call(setenv("PMUD_TIMEOUT_MS", text("%d", PATIENCE_MS), true));
        {
                PMUD_SCOPE("request");
        }

        struct region_file_header *header = own_header();
        char verb[32];

        snprintf(verb, sizeof(verb), "check --pid %d", (int)getpid());
        check_text(ask(verb, ".[0].scopes_method"), daemon_status()->recorder ? "recorder" : "ring");
        header->costs = (struct machine_costs){ 0 };
        check_contains(ask(verb, ".[0].hardware_events"), "no hardware counter");

        header->costs = (struct machine_costs){ .read_ns = 25, .switch_ns = 900 };
        check_contains(ask(verb, ".[0].hardware_events"), "with the rings no thread is judged");
        header->verdicts[0] =
                (struct thread_verdict){ { NS_PER_S, NS_PER_S / 2, 25000, 25000, getpid() }, AUTO_COSTLY };
        header->verdicts[1] =
                (struct thread_verdict){ { NS_PER_S, NS_PER_S, 1000, 1000, getpid() }, AUTO_CHEAP };
        header->verdicts[2] = (struct thread_verdict){ .verdict = UINT32_MAX };
        check_text(
                ask(verb,
                    text(".[0].threads | map([.tid == %d, .gets_counters, .switch_rate, .span_rate, .overhead] | join(\" \")) | join(\",\")",
                         (int)getpid())),
                "true false 50000 50000 0.05,true true 1000 1000 0.001");
        check_contains(output_of("\"$PMUCTL\" %s", verb), " 5.00%");
        header->costs.read_ns = 0;
        check_text(ask(verb, ".[0].threads | map(.gets_counters)"), "[false,false]");
        stop_instance();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(status_shows_the_costs_and_the_method),
                SYSTEM_CASE(a_lease_that_the_recorder_serves_has_no_perf_event),
                SYSTEM_CASE(check_tells_what_each_thread_gets_and_why),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
