/*
 * Feeds, on the test PMU of tests/lab/test-pmu/ with two sockets of two CPUs. On socket S an event rises by
 * config * 1000 * (S + 1) a second. Each case loads the module and has a daemon of its own.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "tests/harness/leases.h"
#include "tests/harness/root.h"
#include "tests/harness/wire.h"

#define RU0101_RATE (INT64_C(0x101) * 1000) /* on socket 0 */
#define EIGHT "ru0101,ru0102,ru0103,ru0104,ru0105,ru0106,ru0107,ru0108"

#define check_within_a_percent(value, wanted) \
        check_range((int64_t)(value), (int64_t)(0.99 * (double)(wanted)), (int64_t)(1.01 * (double)(wanted)))

static void set_up(const char *shape, const char *configuration)
{
        output_of("rmmod pmud_test_pmu 2>/dev/null; insmod /pmud-test-pmu.ko shape=%s", shape);
        start_daemon(configuration);
        become(NOBODY);
}

static long kernel_events(void)
{
        return strtol(output_of("cat /sys/module/pmud_test_pmu/refcnt"), NULL, 10);
}

static double stat_rate(int children)
{
        const char *verb = text(
                "stat -e ru0101 -o /proc/self/fd/1 -- sh -c 'for i in $(seq %d); do sleep 30 & done; wait'",
                children);

        return strtod(pmuctl(verb, "map(select(.event == \"ru0101\") | .value) | add"), NULL) / 30;
}

static void stat_counts_a_socket_once_for_four_children(void)
{
        set_up("nehalem", ADMIT_ALL);
        check_within_a_percent(stat_rate(1), 3 * RU0101_RATE);
        check_within_a_percent(stat_rate(4), 3 * RU0101_RATE);
}

/* The configs are summed over a socket's boxes. */
static void check_bandwidth(const char *shape, int64_t bytes, int64_t read_configs, int64_t write_configs)
{
        char *rest;

        set_up(shape, ADMIT_ALL);
        rest = (char *)output_of(
                "pmuctl bandwidth --json -i 1000 -n 1 | jq -s 'sort_by(.domain, .event)[].rate'");
        for (int socket = 0; socket < 2; socket++) {
                check_within_a_percent(strtod(rest, &rest), read_configs * 1000 * (socket + 1) * bytes);
                check_within_a_percent(strtod(rest, &rest), write_configs * 1000 * (socket + 1) * bytes);
        }
        check_text(rest, "");
}

static void bandwidth_of_nehalem(void)
{
        check_bandwidth("nehalem", 64, 0x0f2c, 0x0f2f);
}

static void bandwidth_of_intel_imc(void)
{
        check_bandwidth("imc", 64, INT64_C(3) * 0x304, INT64_C(3) * 0xc04);
}

static void bandwidth_of_power8_nest(void)
{
        check_bandwidth("nest", 128, 0x118 + 0x120 + 0x128 + 0x130, 0x198 + 0x1a0 + 0x1a8 + 0x1b0);
}

static void a_ninth_event_is_refused_and_the_holders_named(void)
{
        struct pmud_feed *feed, *again;
        const char *said;

        set_up("nehalem", ADMIT_ALL);
        feed = must_subscribe(EIGHT, 0);
        check_equal(status_of(&said, "pmuctl watch -n 1 ru0109"), 5);
        check_contains(said, text("feed %ju", (uintmax_t)pmud_feed_id(feed)));
        check_text(pmuctl("counters",
                          "map(select(.pmu == \"uncore\" and .id == %ju and .uid == 65534)) | "
                          "group_by(.domain) | map(length)",
                          (uintmax_t)pmud_feed_id(feed)),
                   "[8,8]");

        again = must_subscribe("uncore/event=0x01,umask=0x01/", 0);
        check_equal(kernel_events(), 16);
        pmud_feed_close(feed);
        check_soon(kernel_events() == 2);
        output_of("pmuctl watch -n 1 ru0109");
        pmud_feed_close(again);
        check_soon(kernel_events() == 0);
}

/* Over the next second, the feed either says that it had a break or has counted both sockets in full. */
static bool has_break(struct pmud_feed *feed, uint64_t *value, uint64_t *time_ns)
{
        uint64_t before = *value, since = *time_ns;
        int r;

        sleep_ms(1000);
        r = pmud_feed_read(feed, value, time_ns);
        check_range(r, 0, PMUD_GAP);
        check(*value >= before);
        if (r == 0) {
                int64_t wanted = 3 * RU0101_RATE * (int64_t)(*time_ns - since) / (int64_t)NS_PER_S;

                /* Moving the events to another CPU loses some milliseconds, which this must see. */
                check_range(*value - before, wanted - wanted / 2000, wanted + wanted / 2000);
        }
        return r == PMUD_GAP;
}

static void hotplug_loses_nothing_silently(void)
{
        struct pmud_feed *feed;
        uint64_t value, time_ns;

        set_up("nehalem", ADMIT_ALL);
        feed = must_subscribe("ru0101", 0);
        check_equal(pmud_feed_read(feed, &value, &time_ns), 0);
        check(!has_break(feed, &value, &time_ns));

        set_cpu_online(2, false);
        has_break(feed, &value, &time_ns);
        check(!has_break(feed, &value, &time_ns));
        set_cpu_online(2, true);
        has_break(feed, &value, &time_ns);
        check(!has_break(feed, &value, &time_ns));

        /* With its last CPU, a socket's events end. */
        set_cpu_online(2, false);
        set_cpu_online(3, false);
        sleep_ms(500);
        set_cpu_online(3, true);
        set_cpu_online(2, true);
        check(has_break(feed, &value, &time_ns));
        check(!has_break(feed, &value, &time_ns));
        check_equal(kernel_events(), 2);
}

/* cpu-clock rises by a second each second on every CPU, so a CPU that is left out shows. */
static void a_cpu_wide_feed_follows_hotplug(void)
{
        uint64_t before[2], after[2], since, until;
        struct pmud_feed *feed;

        start_daemon("");
        feed = must_subscribe("cpu-clock,instructions", 0);
        for (int online = 0; online <= 1; online++) {
                set_cpu_online(1, online);
                sleep_ms(300);
                check_equal(pmud_feed_read(feed, before, &since), PMUD_GAP);
                sleep_ms(1000);
                check_equal(pmud_feed_read(feed, after, &until), 0);
                check_within_a_percent(after[0] - before[0], (until - since) * (3 + online));
                check_text(pmuctl("cpus", "map(.free)"), online ? "[5,5,5,5]" : "[5,5,5]");
        }
}

/* The states of the rows that `pmuctl watch` has printed for a CPU or socket, without repeats. */
static const char *states_of(int domain)
{
        return output_of("jq -r 'select(.domain == %d) | .state' /tmp/watched | uniq | xargs", domain);
}

static void an_offline_cpu_leaves_the_others_their_values(void)
{
        start_daemon("");
        output_of("pmuctl watch --json -C 0-1 -i 500 -n 12 cpu-clock >/tmp/watched 2>&1 &");
        sleep_ms(1750);
        set_cpu_online(1, false);
        sleep_ms(1500);
        set_cpu_online(1, true);
        sleep_ms(4000);
        check_text(states_of(0), "counting");
        check_text(states_of(1), "counting lost gap counting");
        check_text(output_of("jq -s 'map(select((.value != null) != (.state == \"counting\"))) | length' "
                             "/tmp/watched"),
                   "0");
        check_text(output_of("jq -s 'map(select(.domain == 0 and (.rate / 1e9 - 1 | fabs) < 0.01)) | length' "
                             "/tmp/watched"),
                   "12");
}

static void each_cpu_has_a_status_and_an_epoch(void)
{
        struct pmud_options options = patient_options(0);
        uint64_t before[2], after[2], epochs[2], since, until;
        struct pmud_feed *feed;
        int statuses[2];

        start_daemon("");
        options.cpus = "0-1";
        check_equal(pmud_feed_open(&feed, "cpu-clock", &options, NULL), 0);
        check_equal(pmud_feed_read_each(feed, before, &since, statuses, epochs), 0);
        for (int online = 0; online <= 1; online++) {
                set_cpu_online(1, online);
                sleep_ms(1000);
                check_equal(pmud_feed_read_each(feed, after, &until, statuses, epochs), 0);
                check(statuses[0] == 0 && epochs[0] == 0);
                check_within_a_percent(after[0] - before[0], until - since);
                check_equal(statuses[1], online ? 0 : -EBUSY);
                check(epochs[1] > 0);

                /* The other two reads cannot say which CPU is missing, so they must give nothing. */
                check_equal(pmud_feed_read_domains(feed, after, NULL, NULL), online ? PMUD_GAP : -EBUSY);
                check_equal(pmud_feed_read(feed, after, NULL), online ? 0 : -EBUSY);
        }
}

/* A feed of one event, and its last sample. */
struct reader {
        struct pmud_feed *feed;
        double rate; /* of both sockets */
        uint64_t value, time_ns;
};

static struct reader start_reader(const char *event, double rate_on_socket_0)
{
        struct reader reader = { must_subscribe(event, 0), 3 * rate_on_socket_0 };

        check_equal(pmud_feed_read(reader.feed, &reader.value, &reader.time_ns), 0);
        return reader;
}

/* Reads five times a second. A step without a gap has the true count, and no step has more. */
static unsigned count_gaps(struct reader *reader, unsigned steps)
{
        unsigned gaps = 0;

        while (steps-- > 0) {
                struct reader before = *reader;

                sleep_ms(200);

                int r = pmud_feed_read(reader->feed, &reader->value, &reader->time_ns);
                double wanted = reader->rate * (double)(reader->time_ns - before.time_ns) / 1e9;

                check_range(r, 0, PMUD_GAP);
                check_range(reader->value - before.value, r ? 0 : (int64_t)(0.99 * wanted),
                            (int64_t)(1.01 * wanted));
                gaps += r == PMUD_GAP;
        }
        return gaps;
}

static void opens_that_stall_other_events_cause_one_gap(void)
{
        set_up("nehalem,imc stall_us=500", ADMIT_ALL);

        struct reader first = start_reader("uncore_imc/cas_count_read/", 3 * 0x304 * 1000);
        check_equal(count_gaps(&first, 5), 0);

        struct reader second = start_reader("uncore/config=0x101/", RU0101_RATE);
        check_equal(count_gaps(&second, 5), 0);
        check_equal(count_gaps(&first, 5), 1);

        /* The daemon's own opens, as it replaces a socket's events, stall those that it has just opened. */
        set_cpu_online(2, false);
        check_range(count_gaps(&first, 2), 1, 2);
        check_equal(count_gaps(&first, 10), 0);
}

static void tries_for_a_full_box_get_rarer(void)
{
        output_of("rmmod pmud_test_pmu 2>/dev/null; insmod /pmud-test-pmu.ko shape=nehalem,imc stall_us=500");

        pid_t daemon = start_daemon("");
        struct pmud_feed *lost = must_subscribe("uncore/config=0x101/", 0);
        struct reader other = start_reader("uncore_imc/cas_count_read/", 3 * 0x304 * 1000);
        uint64_t value;

        /* A socket's events end with its CPUs, and another program fills the box before the daemon can. */
        check_call(kill(daemon, SIGSTOP));
        set_cpu_online(2, false);
        set_cpu_online(3, false);
        set_cpu_online(2, true);
        outsider_take(2, 8, strtoul(output_of("cat /sys/bus/event_source/devices/uncore/type"), NULL, 10), 1);
        check_call(kill(daemon, SIGCONT));
        sleep_ms(4000);
        check_equal(pmud_feed_read(lost, &value, NULL), -EBUSY);
        check_equal(pmud_feed_read(other.feed, &other.value, &other.time_ns), PMUD_GAP);
        check_range(count_gaps(&other, 25), 0, 2);

        outsider_leave();
        sleep_ms(14000);
        check_equal(pmud_feed_read(lost, &value, NULL), PMUD_GAP);
}

/* The counters of the two sockets would be full after four seconds and after two. */
static void a_counter_that_saturates_is_replaced_in_time(void)
{
        set_up("umc", ADMIT_ALL);

        struct reader reader = start_reader("mem-read", 0x10a * 0x1p38);
        check_range(count_gaps(&reader, 50), 1, 20);
        check(reader.value > UINT64_C(4) << 48);
}

static void an_open_that_resets_its_box_is_a_gap(void)
{
        set_up("yitian", ADMIT_ALL);

        struct reader reads = start_reader("mem-read", 2 * 100000);
        check_equal(count_gaps(&reads, 3), 0);

        /* This recipe has two events in the box, so the second open resets the first. */
        struct reader writes = start_reader("mem-write", (1 + 3) * 100000);
        check_equal(writes.value, 0);
        check_equal(count_gaps(&writes, 3), 0);
        check_equal(count_gaps(&reads, 3), 1);

        set_cpu_online(2, false);
        check_equal(count_gaps(&reads, 5), 1);
        check_equal(count_gaps(&writes, 5), 1);
}

static void a_close_that_stops_its_box_is_a_gap(void)
{
        set_up("yitian", ADMIT_ALL);

        struct pmud_feed *writes = must_subscribe("mem-write", 0);
        struct reader reads = start_reader("mem-read", 2 * 100000);
        check_equal(count_gaps(&reads, 3), 0);
        pmud_feed_close(writes);
        check_equal(count_gaps(&reads, 5), 1);
}

static void a_dead_daemon_gives_no_old_value(void)
{
        pid_t daemon = start_daemon("");
        struct pmud_feed *feed = must_subscribe("cpu-clock", 0);
        uint64_t value;

        check_equal(pmud_feed_read(feed, &value, NULL), 0);
        check_call(kill(daemon, SIGKILL));
        sleep_ms(1200);
        check_equal(pmud_feed_read(feed, &value, NULL), -ESTALE);
}

static void a_snapshot_is_a_level(void)
{
        struct pmud_feed *feed;
        uint64_t values[2];

        set_up("snapshot", ADMIT_ALL);
        feed = must_subscribe("uncore_cache/occupancy/", 0);
        sleep_ms(500);
        check_equal(pmud_feed_read_domains(feed, values, NULL, NULL), 0);
        check(values[0] == 1000 && values[1] == 2000);
}

static void a_read_makes_no_system_call(void)
{
        uint64_t first, value;
        struct pmud_feed *feed;

        set_up("nehalem", ADMIT_ALL);
        feed = must_subscribe("ru0101", 1);
        forbid_system_calls();
        check_equal(pmud_feed_read(feed, &first, NULL), 0);
        for (value = first; value < first + RU0101_RATE / 10;) {
                int r = pmud_feed_read(feed, &value, NULL);

                check(r == 0 || r == -EAGAIN);
                value = r == 0 ? value : first;
        }
}

/* One event sixteen times: a sample is whole if all are equal, and change only with its time. */
static void no_sample_is_torn_under_a_1_ms_writer(void)
{
        uint64_t values[16], time_ns, last = 0, last_ns = 0;
        struct pmud_feed *feed;
        char events[128] = "ruffff";

        set_up("nehalem", ADMIT_ALL "[feeds]\nmin-interval-ms = 1\n");
        for (int i = 1; i < 16; i++)
                snprintf(events + strlen(events), sizeof(events) - strlen(events), ",ruffff");
        feed = must_subscribe(events, 1);
        for (unsigned samples = 0; samples < 2000;) {
                int r = pmud_feed_read(feed, values, &time_ns);

                if (r == -EAGAIN || r == -ESTALE) /* a busy host can hold the daemon up */
                        continue;
                check_equal(r, 0);
                for (int i = 1; i < 16; i++)
                        check_equal(values[i], values[0]);
                check(values[0] >= last && time_ns >= last_ns);
                check(last_ns == 0 || (values[0] == last) == (time_ns == last_ns));
                samples += time_ns != last_ns;
                last = values[0];
                last_ns = time_ns;
        }
}

static void scribble_over_own_page(void *unused)
{
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Subscribe subscribe = PMUD__WIRE__SUBSCRIBE__INIT;
        struct frame frame = { 0 };
        int socket = wire_connect(), page;
        char junk[256];

        subscribe.events = "ru0101";
        request.body_case = PMUD__WIRE__REQUEST__BODY_SUBSCRIBE;
        request.subscribe = &subscribe;
        wire_send(socket, &request, -1);
        check(wire_receive(socket, &frame) && frame.n_fds == 1);
        check_equal(write(frame.fds[0], "x", 1), -1);

        check_call(page = open(text("/proc/self/fd/%d", frame.fds[0]), O_RDWR | O_CLOEXEC));
        check_equal(ftruncate(page, 0), -1);
        memset(junk, 0xff, sizeof(junk));
        for (int i = 0; i < 3000; i++, sleep_ms(1))
                check(pwrite(page, junk, sizeof(junk), 0) > 0);
}

static void root_cannot_change_what_another_reads(void)
{
        struct pmud_feed *feed;
        uint64_t value, time_ns;

        set_up("nehalem", ADMIT_ALL);
        feed = must_subscribe("ru0101", 0);
        check_equal(pmud_feed_read(feed, &value, &time_ns), 0);
        root_start(scribble_over_own_page, NULL, 0);
        while (root_is_busy())
                check(!has_break(feed, &value, &time_ns));
}

static void policy_denies_feeds(void)
{
        set_up("nehalem,power", "[allow]\nfeeds = nobody\n");
        must_subscribe("ru0101", 0);
        check_text(pmuctl("check ru0101", "map([.ok, .method])"), "[[true,\"feed\"]]");
        must_refuse_feed("power/energy-pkg/", -EACCES);
        must_refuse_feed("ru0101,power/energy-pkg/", -EACCES);
        must_refuse_feed("cycles", -EACCES);
        check_equal(kernel_events(), 2);
}

static void policy_denies_all_by_default(void)
{
        set_up("nehalem", "");
        must_refuse_feed("ru0101", -EACCES);
        check_equal(status_of(NULL, "pmuctl bandwidth -n 1"), 4);
        check_equal(kernel_events(), 0);
}

static void a_feed_never_pushes_a_lease_out(void)
{
        struct pmud_lease *lease;

        start_daemon("");
        lease = must_open(general_events(board_free()), 0);
        check_contains(must_refuse_feed("instructions", -EBUSY)->message,
                       text("lease %ju", (uintmax_t)pmud_lease_id(lease)));
        check_counts_exactly(lease, 5);
        pmud_lease_close(lease);

        must_subscribe("instructions", 0);
        check_contains(must_refuse(general_events(board_free()), 0, -EBUSY)->message, "feed");
        check_text(pmuctl("cpus", "map(.free)"), "[5,5,5,5]");
}

static const struct test_case cases[] = {
        CASE(stat_counts_a_socket_once_for_four_children, AS_ROOT | EXACT),
        CASE(bandwidth_of_nehalem, AS_ROOT | EXACT),
        CASE(bandwidth_of_intel_imc, AS_ROOT | EXACT),
        CASE(bandwidth_of_power8_nest, AS_ROOT | EXACT),
        CASE(a_ninth_event_is_refused_and_the_holders_named, AS_ROOT | EXACT),
        CASE(hotplug_loses_nothing_silently, AS_ROOT | EXACT),
        CASE(a_cpu_wide_feed_follows_hotplug, AS_ROOT | EXACT),
        CASE(an_offline_cpu_leaves_the_others_their_values, AS_ROOT | EXACT),
        CASE(each_cpu_has_a_status_and_an_epoch, AS_ROOT | EXACT),
        CASE(opens_that_stall_other_events_cause_one_gap, AS_ROOT | EXACT),
        CASE(tries_for_a_full_box_get_rarer, AS_ROOT | EXACT),
        CASE(a_counter_that_saturates_is_replaced_in_time, AS_ROOT | EXACT),
        CASE(an_open_that_resets_its_box_is_a_gap, AS_ROOT | EXACT),
        CASE(a_close_that_stops_its_box_is_a_gap, AS_ROOT | EXACT),
        CASE(a_dead_daemon_gives_no_old_value, AS_ROOT | EXACT),
        CASE(a_snapshot_is_a_level, AS_ROOT | EXACT),
        CASE(a_read_makes_no_system_call, AS_ROOT | EXACT),
        CASE(no_sample_is_torn_under_a_1_ms_writer, AS_ROOT | NOT_EXACT),
        CASE(root_cannot_change_what_another_reads, AS_ROOT | EXACT),
        CASE(policy_denies_feeds, AS_ROOT | EXACT),
        CASE(policy_denies_all_by_default, AS_ROOT | EXACT),
        CASE(a_feed_never_pushes_a_lease_out, AS_ROOT | EXACT),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
