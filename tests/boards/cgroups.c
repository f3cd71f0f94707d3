/* Counting by cgroup. The cases named units_* need systemd; the others mount cgroups themselves. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cgroup.h"
#include "tests/harness/leases.h"
#include "tests/harness/root.h"

#define TURNS 5000000
#define LOOP ((int64_t)TURNS * SPIN_LENGTH)
#define DAEMON "$(pmuctl status --json | jq .pid)"

static void enter(const char *cgroup)
{
        const char *folder = text(CGROUP_ROOT "/%s", cgroup);

        mkdir(folder, 0755);

        CLEANUP(closep) int fd = open(text("%s/cgroup.procs", folder), O_WRONLY | O_CLOEXEC);
        /* The pauses are switches, so that the move takes no work along to the wrong cgroup. */
        usleep(1000);
        if (write(fd, "0", 1) != 1)
                exit(EXIT_FAILURE);
        usleep(1000);
}

/* The rest of this program's uses as a command. */

static _Noreturn void spin_on_demand(const char *times)
{
        const char *fifo = text("/run/spin-%s", times);

        for (;;) {
                close(open(fifo, O_RDONLY | O_CLOEXEC));
                spin(TURNS * strtol(times, NULL, 10));
                close(open(fifo, O_WRONLY | O_CLOEXEC));
        }
}

static void switch_often(long rounds)
{
        int there[2], back[2];
        char byte = 0;

        if (pipe(there) < 0 || pipe(back) < 0)
                exit(EXIT_FAILURE);
        move_to(0, sched_getcpu());

        bool child = fork() == 0;
        enter(child ? "ping" : "pong");
        while (rounds-- > 0 && write(child ? back[1] : there[1], &byte, 1) == 1 &&
               read(child ? there[0] : back[0], &byte, 1) == 1)
                continue;
        wait(NULL);
}

static void visit_many(long count)
{
        enter("many");
        for (long i = 0; i < count; i++)
                enter(text("many/%ld", i));
}

static void serve_in(const char *cgroup)
{
        struct pmud_lease *lease;
        struct pmud_region *region;

        enter(cgroup);
        if (pmud_lease_open(&lease, "page-faults", NULL, NULL) < 0 ||
            pmud_region_open(&region, lease, "in-container", NULL) < 0)
                exit(EXIT_FAILURE);
        pmud_region_begin(region);
        pmud_region_end(region);
        dprintf(STDOUT_FILENO, "ready\n");
        pause();
}

static char self[PATH_MAX];

static void mount_cgroups(void)
{
        if (access(CGROUP_ROOT "/cgroup.procs", F_OK) < 0)
                check_call(mount("none", CGROUP_ROOT, "cgroup2", 0, NULL));
        output_of("echo +pids >" CGROUP_ROOT "/cgroup.subtree_control");
        enter("case");
}

/* The report stays in the file "out". */
static void count(const char *arguments)
{
        output_of("pmuctl stat --json -o out %s", arguments);
}

static int64_t value_of(const char *cgroup, const char *event)
{
        return strtoll(output_of("jq -e '.[] | select(.cgroup == \"%s\" and .event == \"%s\") | .value' out",
                                 cgroup, event),
                       NULL, 10);
}

static void check_loops(int64_t instructions, int64_t loops)
{
        note("%jd instructions for %jd", (intmax_t)instructions, (intmax_t)(loops * LOOP));
        check_range(instructions, loops * LOOP * 99 / 100, loops * LOOP * 101 / 100);
}

static const char *refusal_of(const char *command, int code)
{
        const char *output;

        check_equal(status_of(&output, "%s", command), code);
        return output;
}

static void says_what_the_machine_lacks(void)
{
        const char *const command = "pmuctl stat -e task-clock --cgroup /a true";

        check_contains(refusal_of(command, 6), "version 2");
        check_call(mount("none", CGROUP_ROOT, "cgroup2", 0, NULL));
        check_contains(refusal_of(command, 6), "subtree_control");
        mount_cgroups();
        check_contains(refusal_of(command, 2), "no cgroup matches");
        check_contains(refusal_of("pmuctl stat -e ticks --cgroup /a true", 2), "cannot be split");
        become(NOBODY - 1);
        check_contains(refusal_of(command, 4), "`cgroups` under [allow]");
}

static void include_descendants_that_come_and_go(void)
{
        mount_cgroups();
        count(text("-e instructions --cgroup /top,left,/other -- sh -c 'cd " CGROUP_ROOT "; mkdir top other; "
                   "%s --in top/left 1; %s --in top/right 2; rmdir top/left top/right top'",
                   self, self));
        check_loops(value_of("/top", "instructions"), 3);
        check_loops(value_of("/top/left", "instructions"), 1);
        check_equal(value_of("/other", "instructions"), 0);
        check_text(
                output_of("pmuctl stat -x, -e instructions -G other true 2>&1 | head -n 1 | cut -d, -f 1-4"),
                "0,,instructions,/other");
}

static void need_no_pmu_for_cpu_time(void)
{
        mount_cgroups();
        count(text("--cgroup /timed -- %s --in timed 5", self));
        /* An instruction takes a nanosecond here, and the kernel's come on top. */
        check_range(value_of("/timed", "task-clock"), 5 * LOOP, 6 * LOOP);
        check_contains(output_of("(sleep 0.3; %s --in timed 1) & pmuctl top --services", self), "\n/timed ");
}

static void take_no_more_fds_for_many_cgroups(void)
{
        mount_cgroups();
        count(text("-e task-clock --cgroup '/many/*' -- sh -c 'cd /proc/" DAEMON
                   "; ls fd | wc -l >/tmp/before; "
                   "%s --many 300; ls fd | wc -l >/tmp/after'",
                   self));
        /* Meanwhile the daemon may close what earlier cases left, or detach its recorder. */
        check_range(strtol(output_of("cat after"), NULL, 10), 1,
                    strtol(output_of("cat before"), NULL, 10) + 30);
        /* That is more than one page of a reading. */
        check_text(output_of("jq 'map(select(.scope == \"cgroup\" and .value > 0)) | length' out"), "300");
}

static void show_lost_records(void)
{
        mount_cgroups();
        count(text("-e task-clock --cgroup /ping -- sh -c \"kill -STOP " DAEMON "; %s --switch 10000; "
                   "kill -CONT " DAEMON "\"",
                   self));
        check_text(output_of("jq -c 'map([.scope, .state, .value > 0])' out"),
                   "[[\"cgroup\",\"gap\",false],[\"unattributed\",\"whole\",true]]");
        /* A daemon that runs keeps up with as many. */
        count(text("-e context-switches --cgroup /ping -- %s --switch 10000", self));
        check_range(value_of("/ping", "context-switches"), 4990, 10100);
}

static void are_in_the_ledger_until_revoked(void)
{
        const char *all = strdupa(general_events(board_free()));

        mount_cgroups();
        output_of("mkdir " CGROUP_ROOT "/held");

        struct pmud_lease *lease = must_open(all, PMUD_REQUIRE_INLINE);
        check_contains(refusal_of(text("pmuctl stat -e '%s' --cgroup /held true", general_events(1)), 5),
                       "lease");
        check_counts_exactly(lease, board_free() - 1);
        pmud_lease_close(lease);

        output_of(
                "mkfifo end; (pmuctl stat --json -o out -e '%s' --cgroup /held cat end; : >ended) >said 2>&1 &",
                general_events(1));
        check_soon(strcmp(pmuctl("list", "map([.kind, .state])"), "[[\"cgroups\",\"running\"]]") == 0);
        check_text(pmuctl("counters", "map(select(.kind == \"cgroups\")) | length"), "1");
        must_refuse(all, 0, -EBUSY);
        output_of("pmuctl revoke $(pmuctl list --json | jq '.[0].id'); : >end");
        check_counts_exactly(must_open(all, PMUD_REQUIRE_INLINE), board_free() - 1);
        check_soon(access("ended", F_OK) == 0);
        check_contains(output_of("cat said"), "revoked");
        check_text(output_of("jq -c 'map([.state, .value])' out"), "[[\"gap\",null]]");
}

static void exec_daemon(void *socket)
{
        check_call(execlp("pmud", "pmud", "--socket", socket, NULL));
}

/* Only this process and its children see the made-up files, so it starts a daemon of its own. */
static void pretend_to_be_a_kvm_host(void)
{
        char socket[] = "/tmp/kvm-host.sock";

        mount_cgroups();
        check_call(unshare(CLONE_NEWNS));
        check_call(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
        output_of("echo 'cpu  9 9 9 9 9 9 9 9 0 0' >stat && mount --bind stat /proc/stat");
        check_call(mount("none", "/sys/module", "tmpfs", 0, NULL));
        start_child(exec_daemon, socket);
        check_call(setenv("PMUD_SOCKET", socket, true));
        check_soon(status_of(NULL, "pmuctl status") == 0);
}

#define START_GUEST "echo 'cpu  9 9 9 9 9 9 9 9 1 0' >stat"
#define N_HELD "map(select(.kind == \"feed\" or .kind == \"cgroups\")) | length"
#define WARNING "their own counts may be too low"

/* What stat says, and then how many of the cores' counters it holds. Their list stays in the file "held". */
static const char *said_and_held(const char *arguments)
{
        return output_of("pmuctl stat -o out %s -- pmuctl counters --json 2>&1 >held; jq '" N_HELD "' held",
                         arguments);
}

static void leave_kvm_guests_their_counters(void)
{
        static const char *const targets[] = { "-a", "--cgroup /case" };

        pretend_to_be_a_kvm_host();
        check_text(said_and_held("-a"), "2");
        output_of(START_GUEST);
        for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
                check_contains(said_and_held(targets[i]), "leaving out cycles,instructions");
                check_text(output_of("jq '" N_HELD "' held"), "0");
                check_contains(said_and_held(text("%s -e instructions", targets[i])), WARNING);
                check_text(output_of("jq '" N_HELD "' held"), "1");
        }

        /* The last guest has ended. */
        output_of("mkdir /sys/module/kvm_amd; echo 0 >/sys/module/kvm_amd/refcnt");
        check_text(said_and_held("-a"), "2");
}

static void give_way_to_a_kvm_guest_that_starts_later(void)
{
        const char *const scrape = "wget -qO- http://127.0.0.1:9842/metrics";

        pretend_to_be_a_kvm_host();
        output_of("pmuctl export --listen 127.0.0.1:9842 --cgroups /case >exported 2>&1 &");
        check_soon(status_of(NULL, "grep serving exported") == 0);
        check_contains(output_of("%s", scrape), "event=\"instructions\"");
        check_contains(
                output_of("pmuctl stat -o out -e cycles --cgroup /case -- sh -c \"" START_GUEST "\" 2>&1"),
                WARNING);
        check_text(output_of("%s | grep ^pmud_cgroup_total | grep -o 'event=\"[^\"]*'", scrape),
                   "event=\"task-clock");
        check_text(pmuctl("counters", N_HELD), "0");
        check_contains(output_of("cat exported"), "KVM guests run here");
}

static void keep_the_regions_of_containers_apart(void)
{
        static const char *const cgroups[] = {
                "system.slice/a.service",
                "lxc/101/ns/system.slice/a.service",
                "jail/1/system.slice/a.service",
                "jail/2",
                ("kubepods/pod5c3a9e0f-1b2d-4e6f-8a9b-0c1d2e3f4a5b/"
                 "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"),
        };

        mount_cgroups();
        for (size_t i = 0; i < ARRAY_SIZE(cgroups); i++)
                output_of("mkdir -p " CGROUP_ROOT "/%s; %s --serve %s >>ready 2>&1 &", cgroups[i], self,
                          cgroups[i]);
        check_soon(strtoul(output_of("wc -l <ready"), NULL, 10) == ARRAY_SIZE(cgroups));
        check_text(
                output_of(
                        "pmuctl metrics | sed -n 's/^pmud_region_span_count{\\(.*\\),user=.*\"in-container\".* 1$/\\1/p' | "
                        "tr -d '\"' | sort | xargs"),
                "container=0123456789ab,pod_uid=5c3a9e0f-1b2d-4e6f-8a9b-0c1d2e3f4a5b container=jail/2 "
                "service=a.service service=a.service,container=101 service=a.service,container=jail/1");
}

static void spin_for_good(void *ready)
{
        move_to(0, nth_cpu(1));
        enter("alone");
        for (*(volatile bool *)ready = true;;) {
                spin(1000);
                YIELD_CPU();
        }
}

static void cpus_count_a_cgroup_that_is_never_switched_out(void)
{
        volatile bool *ready = shared_memory(sizeof(*ready));

        mount_cgroups();
        move_to(0, nth_cpu(0));
        output_of("taskset -pc %d " DAEMON, nth_cpu(0));
        start_child(spin_for_good, (void *)ready);
        check_soon(*ready);
        /* That is less than a tick, so only the reading's own sample can tell. */
        count("-e task-clock --cgroup /alone sleep 0.03");

        int64_t elapsed = strtoll(output_of("jq '.[0].elapsed_ns' out"), NULL, 10);
        note("%jd of %jd ns", (intmax_t)value_of("/alone", "task-clock"), (intmax_t)elapsed);
        check_range(value_of("/alone", "task-clock"), elapsed * 8 / 10, elapsed * 12 / 10);
}

static void cpus_may_go_and_return(void)
{
        const char *online = strdupa(text("/sys/devices/system/cpu/cpu%d/online", nth_cpu(1)));

        mount_cgroups();
        set_cpu_online(nth_cpu(1), true);
        count(text("-e task-clock --cgroup /hot -- sh -c 'taskset -c %d %s --in hot 1; echo 0 >%s'",
                   nth_cpu(1), self, online));
        check(value_of("/hot", "task-clock") >= LOOP);
        count(text("-e task-clock --cgroup /hot -- sh -c 'echo 1 >%s'", online));
        check_text(output_of("jq -r '.[0].state' out"), "gap");

        /* It is counted again a second later. */
        count(text("-e task-clock --cgroup /hot -- sh -c 'echo 0 >%s; echo 1 >%s; sleep 3; "
                   "taskset -c %d %s --in hot 1'",
                   online, online, nth_cpu(1), self));
        check_text(output_of("jq -c '.[0] | [.state, .partial_value >= %jd]' out", (intmax_t)LOOP),
                   "[\"gap\",true]");
}

/* Runs a daemon that the kernel kills if it ever sleeps. */
static void exec_daemon_that_may_not_sleep(void *socket)
{
        struct sock_filter filter[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_nanosleep, 2, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_nanosleep, 1, 0),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        };

        check_call(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                         &(struct sock_fprog){ ARRAY_SIZE(filter), filter }));
        check_call(execlp("pmud", "pmud", "--socket", socket, NULL));
}

static void cpus_are_read_without_the_daemon_sleeping(void)
{
        char socket[] = "/tmp/never-sleeps.sock";

        mount_cgroups();
        set_cpu_online(nth_cpu(1), true);
        start_child(exec_daemon_that_may_not_sleep, socket);
        check_call(setenv("PMUD_SOCKET", socket, true));
        check_soon(status_of(NULL, "pmuctl status") == 0);

        /* The CPU that goes offline gives no sample, so the daemon waits for it as long as it ever does. */
        count(text("-e instructions --cgroup /awake -- sh -c '%s --in awake 1; "
                   "echo 0 >/sys/devices/system/cpu/cpu%d/online'",
                   self, nth_cpu(1)));
        check_loops(value_of("/awake", "instructions"), 1);
}

#define SPIN_ALL "sh -c 'for i in 1 2 3; do : >/run/spin-$i; done; for i in 1 2 3; do : </run/spin-$i; done'"

static void scrape(void)
{
        output_of("until wget -qO metrics http://127.0.0.1:9841/metrics 2>/dev/null; do "
                  "systemctl is-active -q pmud-export || exit; sleep 0.1; done");
}

static int64_t scraped(const char *series)
{
        return strtoll(output_of("grep -F '%s ' metrics | grep -v '^#' | grep -o '[0-9]*$'", series), NULL,
                       10);
}

static int64_t scraped_unit(int unit)
{
        return scraped(
                text("pmud_cgroup_total{service=\"spin%d.service\",cgroup=\"/system.slice/spin%d.service\","
                     "event=\"instructions\"}",
                     unit, unit));
}

static void units_get_their_instructions(void)
{
        int64_t before[4];

        output_of(
                "cd /run/systemd/system; for i in 1 2 3; do mkfifo /run/spin-$i; printf '[Unit]\\n"
                "DefaultDependencies=no\\n[Service]\\nExecStart=%s --spin %%s\\n' $i >spin$i.service; done; "
                "mkdir pmud-export.service.d; printf '[Service]\\nExecStart=\\nExecStart=%%s export "
                "--cgroups *.service\\n' $(which pmuctl) >pmud-export.service.d/cgroups.conf; "
                "printf '[allow]\\ncgroups = pmud-export\\n' >/etc/pmud.conf; systemctl daemon-reload; "
                "systemctl restart pmud; systemctl restart pmud-export spin1 spin2 spin3; " SPIN_ALL,
                self);
        scrape();
        for (int unit = 1; unit <= 3; unit++)
                before[unit] = scraped_unit(unit);

        count("-e instructions --unit spin1,spin2.service,spin3 " SPIN_ALL);
        scrape();
        for (int unit = 1; unit <= 3; unit++) {
                check_loops(value_of(text("/system.slice/spin%d.service", unit), "instructions"), unit);
                check_loops(scraped_unit(unit) - before[unit], unit);
        }
        check_equal(scraped("pmud_cgroup_gaps_total"), 0);
        check_contains(output_of("(sleep 0.5; " SPIN_ALL ") & pmuctl top --services -i 2000 -n 1 | tee top | "
                                 "grep -o '^spin.' | xargs"),
                       "spin3 spin2 spin1");
        note("%s", output_of("grep -A 3 ^SERVICE top"));

        /* The exporter's totals go on through a restart, which it counts as a gap. */
        scrape();
        before[3] = scraped_unit(3);
        output_of("systemctl restart pmud");
        scrape();
        output_of(SPIN_ALL);
        scrape();
        check_loops(scraped_unit(3) - before[3], 3);
        check_equal(scraped("pmud_cgroup_gaps_total"), 1);
}

static const struct test_case cases[] = {
        CASE(says_what_the_machine_lacks, AS_ROOT),
        CASE(leave_kvm_guests_their_counters, AS_ROOT | EXACT),
        CASE(give_way_to_a_kvm_guest_that_starts_later, AS_ROOT | EXACT),
        CASE(keep_the_regions_of_containers_apart, AS_ROOT),
        CASE(include_descendants_that_come_and_go, AS_ROOT | EXACT),
        CASE(need_no_pmu_for_cpu_time, AS_ROOT | EXACT),
        CASE(take_no_more_fds_for_many_cgroups, AS_ROOT),
        CASE(show_lost_records, AS_ROOT | EXACT),
        CASE(are_in_the_ledger_until_revoked, AS_ROOT | EXACT),
        CASE(cpus_count_a_cgroup_that_is_never_switched_out, AS_ROOT | EXACT | TWO_CPUS),
        CASE(cpus_may_go_and_return, AS_ROOT | EXACT | TWO_CPUS),
        CASE(cpus_are_read_without_the_daemon_sleeping, AS_ROOT | EXACT | TWO_CPUS),
        CASE(units_get_their_instructions, AS_ROOT | EXACT | BY_NAME),
};

int main(int argc, char **argv)
{
        long number = strtol(argv[argc - 1], NULL, 10);

        if (argc == 3 && strcmp(argv[1], "--spin") == 0)
                spin_on_demand(argv[2]);
        else if (argc == 3 && strcmp(argv[1], "--switch") == 0)
                switch_often(number);
        else if (argc == 3 && strcmp(argv[1], "--many") == 0)
                visit_many(number);
        else if (argc == 3 && strcmp(argv[1], "--serve") == 0)
                serve_in(argv[2]);
        else if (argc == 4 && strcmp(argv[1], "--in") == 0) {
                enter(argv[2]);
                spin(TURNS * number);
        } else if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0)
                return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
        return 0;
}
