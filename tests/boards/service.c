/* The units, under systemd. The cases run in order, on one service. */
#include <grp.h>
#include <linux/capability.h>
#include <string.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"

#define MAIN_PID "$(systemctl show -P MainPID pmud)"

static void become_member(void)
{
        const struct group *pmu = getgrnam("pmu");

        check(pmu);
        check_call(setgroups(1, &pmu->gr_gid));
        check_call(setgid(NOBODY));
        check_call(setuid(NOBODY));
}

static void starts(void)
{
        output_of("systemctl start pmud");
        check_text(output_of("systemctl is-active pmud"), "active");
        check_text(output_of("cat %s", access_switch()), "1");
        check(strcmp(output_of("systemctl show -P WatchdogUSec pmud"), "0") != 0);
}

static const char *status_field(const char *name)
{
        return output_of("awk '$1 == \"%s:\" { print $2 }' /proc/" MAIN_PID "/status", name);
}

static void runs_with_least_privilege(void)
{
        uint64_t allowed = UINT64_C(1) << CAP_BPF | UINT64_C(1) << CAP_PERFMON | UINT64_C(1) << CAP_SYS_ADMIN;

        check_text(output_of("stat -c %%U /proc/" MAIN_PID), "pmud");
        check_equal(strtoull(status_field("CapPrm"), NULL, 16) & ~allowed, 0);
        check_text(status_field("NoNewPrivs"), "1");
        check_text(status_field("Seccomp"), "2");
}

static void gives_up_sys_admin_where_the_kernel_allows(void)
{
        root_set("/proc/sys/kernel/perf_event_paranoid", "2");
        output_of("systemctl restart pmud");
        check_equal(strtoull(status_field("CapPrm"), NULL, 16),
                    UINT64_C(1) << CAP_BPF | UINT64_C(1) << CAP_PERFMON);
        check_against_kernel(must_open("cycles", PMUD_REQUIRE_INLINE));
        root_set("/proc/sys/kernel/perf_event_paranoid", "3");
        output_of("systemctl restart pmud");
}

/* On x86 the switch is a file that only root may read. */
static void shows_access_as_it_is(void)
{
        check_text(pmuctl("cpus", "map(.access) | unique"), "[true]");
        root_set(access_switch(), "0");
        check_text(pmuctl("cpus", "map(.access) | unique"), "[false]");
        check_contains(pmuctl("status", ".cores[0].note"), text("%s is 0", access_switch()));
        root_set(access_switch(), "1");
        check_text(pmuctl("cpus", "map(.access) | unique"), "[true]");
        check_contains(output_of("su -s /bin/sh pmud -c 'echo 1 >%s' 2>&1; true", access_switch()),
                       "Permission denied");
}

static void is_rated_2_5_or_better(void)
{
        note("%s", output_of("systemd-analyze security --threshold=25 pmud >rating && tail -n 1 rating"));
}

static void serves_a_member_of_pmu(void)
{
        struct pmud_lease *lease;

        become_member();
        lease = must_open("cycles", PMUD_REQUIRE_INLINE);
        check_against_kernel(lease);
        check_text(pmuctl("list", "map([.uid, .pid, .label])"),
                   text("[[65534,%d,\"test-service\"]]", getpid()));
        must_refuse("cycles:k", 0, -EACCES);
        forbid_system_calls();
        must_read(lease, 0);
}

/* The service may not read tracefs, so this takes the ids that its root step has copied. */
static void counts_interrupts_for_a_member_of_pmu(void)
{
        become_member();

        struct pmud_lease *lease = must_open("interrupts,softirqs", PMUD_REQUIRE_INLINE);
        while (must_read(lease, 0) == 0)
                continue;
}

static void tells_others_how_to_join(void)
{
        const struct pmud_error *error = must_refuse("cycles", 0, -EACCES);

        check_contains(error->message, "usermod");
        check_contains(error->message, "pmu");
        check_text(pmuctl("refusals", "map(select(.pid == %d) | .reason)[]", getpid()), error->reason);
}

/* The values of one field, in the journal's entries about this process. */
static const char *journal(const char *field)
{
        return root_output_of(text("journalctl --sync; journalctl -o json PMUD_PID=%d | "
                                   "jq -rs 'map(.%s // \"-\") | join(\" \")'",
                                   getpid(), field));
}

static void logs_with_fields(void)
{
        struct pmud_lease *lease;
        const char *reason;

        become_member();
        lease = must_open("cycles", 0);
        reason = must_refuse("cycles:k", 0, -EACCES)->reason;
        root_output_of(text("pmuctl revoke %ju", (uintmax_t)pmud_lease_id(lease)));
        check_text(journal("PMUD_UID"), "65534 65534 65534");
        check_contains(journal("PMUD_REASON"), reason);
        check_contains(journal("PMUD_EVENTS"), "cycles cycles:k");
}

static void limits_the_rate_of_its_log(void)
{
        become(NOBODY - 1);
        for (int i = 0; i < 200; i++)
                must_refuse("cycles", 0, -EACCES);
        check_equal(strlen(journal("PMUD_ACTION")) + 1, 50 * strlen("refused "));
}

static int reload(const char *configuration)
{
        return (int)strtol(
                root_output_of(text("printf '%s' >/etc/pmud.conf; systemctl reload pmud 2>&-; echo $?",
                                    configuration)),
                NULL, 10);
}

static void reloads_its_policy(void)
{
        struct pmud_lease *lease;

        must_refuse("cycles", 0, -EACCES);
        check_equal(reload("[allow]\\nlease = nobody\\n"), 0);
        lease = must_open("cycles", 0);

        reload("[allow]\\nlease = root\\nno such line\\n");
        check_contains(root_output_of("journalctl --sync; journalctl -o cat -u pmud -n 10"),
                       "/etc/pmud.conf:3");
        must_open("cycles", 0);

        check_equal(reload(""), 0);
        must_refuse("cycles", 0, -EACCES);
        must_read(lease, 0);
}

/* 20 times each, or $RESTARTS. A start under systemd takes an emulator seconds. */
static void restart_and_kill(void *unused)
{
        long times = strtol(getenv("RESTARTS") ?: "20", NULL, 10);

        for (long i = 0; i < times; i++)
                output_of("systemctl restart pmud");
        for (long i = 0; i < times; i++)
                output_of("kill -KILL " MAIN_PID " && systemctl start pmud && pmuctl status");
}

#define LISTED "map([.id, .kind, .pid, .tid, .label, .events, .method, .state])"

static void keeps_all_through_restarts_and_kills(void)
{
        struct pmud_lease *lease = must_open("instructions", PMUD_REQUIRE_INLINE);
        uint64_t epoch = pmud_lease_epoch(lease), spans = 0, outer, counted, inner;
        uint64_t first, first_ns, value, time_ns;
        CLEANUP(freep) char *listed = NULL;
        struct pmud_region *region;
        struct pmud_feed *feed;
        int own_counter;

        check_equal(pmud_region_open(&region, lease, "loop", NULL), 0);
        feed = must_subscribe("cpu-clock", 0);
        check_equal(pmud_feed_read(feed, &first, &first_ns), 0);
        check(listed = strdup(pmuctl("list", LISTED)));
        check_call(own_counter = open_own_counter(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, -1));

        outer = kernel_count(&own_counter, 1);
        counted = must_read(lease, 0);
        inner = kernel_count(&own_counter, 1);
        root_start(restart_and_kill, NULL, 0);
        for (; root_is_busy(); spans++, sleep_ms(1)) {
                pmud_region_begin(region);
                must_read(lease, 0);
                pmud_region_end(region);
        }
        inner = kernel_count(&own_counter, 1) - inner;
        counted = must_read(lease, 0) - counted;
        outer = kernel_count(&own_counter, 1) - outer;
        check_range(counted, inner, outer);
        check_equal(pmud_lease_epoch(lease), epoch);
        note("%ju reads, %ju instructions", (uintmax_t)spans, (uintmax_t)counted);

        check_text(pmuctl("list", LISTED), listed);
        check_text(pmuctl("regions", "map([.count, .dropped])"), text("[[%ju,0]]", (uintmax_t)spans));
        check_equal(pmud_feed_refresh(feed, NULL), 0);
        check_equal(pmud_feed_read(feed, &value, &time_ns), 0);
        /* cpu-clock counts nanoseconds, and the shortest restart takes far more than the slack. */
        check_range((int64_t)(value - first - (time_ns - first_ns)), -NS_PER_MS, NS_PER_MS);
        pmud_feed_close(feed);
        pmud_lease_close(lease);
        check_text(pmuctl("list", "length"), "0");
}

/* The watchdog is what restarts it here. The board skips the minute that this takes. */
static void a_hung_daemon_is_replaced_by_one_that_knows_the_ledger(void)
{
        struct pmud_lease *lease = must_open(general_events(board_free()), PMUD_REQUIRE_INLINE);
        uintmax_t id = pmud_lease_id(lease);
        uint64_t value;

        output_of("kill -STOP " MAIN_PID);
        sleep_ms(70000);
        check_contains(must_refuse(general_events(1), 0, -EBUSY)->message, text("lease %ju", id));
        check_counts_exactly(lease, board_free() - 1);

        output_of("pmuctl revoke %ju", id);
        check_equal(pmud_read_one(lease, 0, &value), -ECANCELED);
        lease = must_open(general_events(board_free()), PMUD_REQUIRE_INLINE);
        check_counts_exactly(lease, board_free() - 1);
        pmud_lease_close(lease);
        /* Only its log and an empty fd batch are left. */
        check_soon(strcmp(output_of("systemctl show -P NFileDescriptorStore pmud"), "2") == 0);
}

static void reads_stay_right_with_no_daemon(void)
{
        struct pmud_lease *lease = must_open(general_events(1), PMUD_REQUIRE_INLINE);
        uint64_t value;

        output_of("systemctl stop pmud.socket pmud.service");
        check_range(pmud_read(lease, &value), 0, PMUD_GAP);
        check_counts_exactly(lease, 0);

        outsider_take_all_but(0);
        check_equal(pmud_read(lease, &value), -EBUSY);
        outsider_leave();
        check_equal(read_when_back(lease, &value), PMUD_GAP);
        check_counts_exactly(lease, 0);
        check_contains(must_refuse("cycles", 0, -ECONNREFUSED)->message, "systemctl");
}

static void a_client_starts_it_through_the_socket(void)
{
        output_of("systemctl stop pmud && systemctl start pmud.socket");
        check_text(output_of("systemctl show -P ActiveState pmud"), "inactive");
        become_member();
        check_against_kernel(must_open("cycles", PMUD_REQUIRE_INLINE));
}

static void run_scope(void)
{
        struct pmud_span span;

        pmud_span_begin(&span, "early");
        pmud_span_end(&span);
}

static void run_scope_once(void *unused)
{
        run_scope();
}

static void stay_as_a_stranger(void *has_run)
{
        become(NOBODY - 2);
        run_scope();
        *(volatile bool *)has_run = true;
        pause();
}

#define EARLY_SPANS "map(select(.region == \"early\" and .event == \"ticks\") | .count) | add"

static void finds_scopes_that_ran_before_it_and_keeps_them_through_a_restart(void)
{
        volatile bool *has_run = shared_memory(sizeof(*has_run));

        output_of("systemctl stop pmud.socket pmud.service");
        start_child(stay_as_a_stranger, (void *)has_run);
        check_soon(*has_run);
        become_member();
        run_scope();

        root_output_of("systemctl start pmud");
        check_soon(strcmp(pmuctl("regions --merge", EARLY_SPANS), "1") == 0);
        check_contains(root_output_of("pmuctl refusals --json | jq -c 'map([.uid, .reason])'"),
                       text("[%d,\"not-admitted\"]", NOBODY - 2));

        in_child(run_scope_once, NULL);
        check_soon(strcmp(pmuctl("regions --merge", EARLY_SPANS), "2") == 0);
        root_output_of("systemctl restart pmud");
        check_text(pmuctl("regions --merge", EARLY_SPANS), "2");
}

static const char *scrape(void)
{
        return output_of("until wget -qO metrics http://127.0.0.1:9841/metrics 2>/dev/null; do "
                         "systemctl is-active -q pmud-export || exit; sleep 0.1; done; "
                         "grep -v '^#\\|_bucket' metrics");
}

static void own_a_region(void *unused)
{
        struct pmud_region *region;

        become_member();
        check_equal(pmud_region_open(&region, must_open("cycles", 0), "rx", NULL), 0);
        pmud_region_begin(region);
        pmud_region_end(region);
}

static void the_exporter_sees_all_regions_without_privilege(void)
{
        output_of("systemctl restart pmud; systemctl start pmud-export");
        check_contains(scrape(), "\npmud_up 1\n");
        in_child(own_a_region, NULL);
        check_contains(
                scrape(),
                "pmud_region_span_count{service=\"lab.service\",user=\"nobody\",label=\"test-service\","
                "region=\"rx\",event=\"cycles\"} 1\n");
        check(!strstr(scrape(), "pmud_feed_total") && !strstr(scrape(), "pmud_refusals_total"));
        check_text(output_of("netstat -ltn | awk '/LISTEN/ { print $4 }'"), "127.0.0.1:9841");
        check_text(output_of("cd /proc/$(systemctl show -P MainPID pmud-export); stat -c %%U .; "
                             "awk '/^CapPrm/ { print $2 }' status"),
                   "pmud-export\n0000000000000000");
}

/* Events and metrics are chosen by files in /proc and /sys, which a unit's sandbox could hide. */
static void both_units_see_the_machine_as_it_is(void)
{
        output_of("systemctl restart pmud; systemctl start pmud-export");
        scrape();
        output_of(
                "look() { grep -c ^processor $1/proc/cpuinfo && for verb in pmus events 'events --metrics'; do "
                "pmuctl --sysroot $1/ $verb --json || return; done; }; look '' >outside || exit; "
                "for unit in pmud pmud-export; do "
                "look /proc/$(systemctl show -P MainPID $unit)/root >inside && cmp outside inside || exit; done");
}

/* What this program does as a unit's command. */
static _Noreturn void serve_spans(long count)
{
        struct pmud_region *region;
        struct pmud_lease *lease;

        if (pmud_lease_open(&lease, "ticks", NULL, NULL) < 0 ||
            pmud_region_open(&region, lease, "tx", NULL) < 0)
                exit(EXIT_FAILURE);
        while (count--) {
                pmud_region_begin(region);
                pmud_region_end(region);
        }
        for (;;)
                pause();
}

static void two_units_of_one_user_and_program_stay_apart(void)
{
        const char *const counts =
                "pmuctl metrics | sed -n 's/^pmud_region_span_count{\\(.*\\),user.*\"tx\".*}/\\1/p' | sort";
        const char *const apart = "service=\"web@3.service\" 3\nservice=\"web@5.service\" 5";

        output_of(
                "printf '[Unit]\\nDefaultDependencies=no\\n[Service]\\nUser=nobody\\nGroup=pmu\\n"
                "ExecStart=%%s --serve %%%%i\\n' $(readlink /proc/%d/exe) >/run/systemd/system/web@.service; "
                "systemctl start web@3 web@5",
                getpid());
        check_soon(strcmp(pmuctl("regions", "map(select(.region == \"tx\") | .count) | add"), "8") == 0);
        check_text(output_of("%s", counts), apart);
        check_text(pmuctl("explain tx", "map([.service, .count])"),
                   "[[\"web@3.service\",3],[\"web@5.service\",5]]");
        output_of("systemctl restart pmud");
        check_text(output_of("%s", counts), apart);
        output_of("systemctl stop web@3 web@5");
}

/* It needs the test PMU, for a memory controller. */
static void the_exporter_shows_bandwidth_once_it_is_admitted(void)
{
        output_of(
                "insmod /pmud-test-pmu.ko shape=imc; systemctl restart pmud; systemctl restart pmud-export");
        check(!strstr(scrape(), "pmud_feed_total"));
        output_of("usermod -aG pmu pmud-export; systemctl restart pmud-export");
        check_contains(scrape(), "pmud_feed_total{event=\"mem-read\",unit=\"bytes\",socket=\"0\"} ");
}

static const struct test_case cases[] = {
        CASE(starts, AS_ROOT),
        CASE(runs_with_least_privilege, AS_ROOT),
        CASE(gives_up_sys_admin_where_the_kernel_allows, AS_ROOT),
        CASE(shows_access_as_it_is, AS_ROOT),
        CASE(is_rated_2_5_or_better, AS_ROOT),
        CASE(serves_a_member_of_pmu, AS_ROOT),
        CASE(counts_interrupts_for_a_member_of_pmu, AS_ROOT | BY_NAME),
        CASE(tells_others_how_to_join, 0),
        CASE(logs_with_fields, AS_ROOT),
        CASE(limits_the_rate_of_its_log, AS_ROOT | EXACT),
        CASE(reloads_its_policy, 0),
        CASE(keeps_all_through_restarts_and_kills, AS_ROOT | EXACT),
        CASE(a_hung_daemon_is_replaced_by_one_that_knows_the_ledger, AS_ROOT | EXACT),
        CASE(reads_stay_right_with_no_daemon, AS_ROOT | EXACT),
        CASE(a_client_starts_it_through_the_socket, AS_ROOT),
        CASE(the_exporter_sees_all_regions_without_privilege, AS_ROOT),
        CASE(both_units_see_the_machine_as_it_is, AS_ROOT),
        CASE(two_units_of_one_user_and_program_stay_apart, AS_ROOT),
        CASE(the_exporter_shows_bandwidth_once_it_is_admitted, AS_ROOT),
        CASE(finds_scopes_that_ran_before_it_and_keeps_them_through_a_restart, AS_ROOT),
};

int main(int argc, char **argv)
{
        if (argc == 3 && strcmp(argv[1], "--serve") == 0)
                serve_spans(strtol(argv[2], NULL, 10));
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
