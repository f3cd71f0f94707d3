#include <linux/perf_event.h>
#include <math.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/cgroups.h"
#include "client/pmuctl/sources/source.h"
#include "client/report/report.h"
#include "proto/page.h"

/* The first request walks all cgroups, and opens a group on each CPU. */
#define OPEN_TIMEOUT_MS 10000
#define LATE_TRIES 100
/* Long enough for a scrape to see a cgroup's last counts. */
#define KEEP_ENDED_NS (300 * NS_PER_S)

struct gain {
        struct cgroup_counts *counts;
        const Pmud__Wire__Cgroup *row;
};

/* Returns the sum for that path, and adds one if there is none. NULL if there is no room. */
static struct cgroup_sum *find_sum(struct cgroup_counts *counts, const char *path)
{
        size_t low = 0;

        for (size_t high = counts->n_sums; low < high;) {
                size_t middle = (low + high) / 2;
                int order = strcmp(path, counts->sums[middle]->path);

                if (order == 0)
                        return counts->sums[middle];
                if (order < 0)
                        high = middle;
                else
                        low = middle + 1;
        }

        CLEANUP(freep) struct cgroup_sum *sum = calloc(1, sizeof(*sum));
        CLEANUP(freep) char *copy = strdup(path);
        if (counts->n_sums == CGROUP_SUMS_MAX || !sum || !copy || !APPEND(counts->sums, counts->n_sums)) {
                counts->all_left_out++;
                return NULL;
        }
        *sum = (struct cgroup_sum){ take_pointer(&copy), .active_ns = clock_ns(CLOCK_MONOTONIC) };
        memmove(counts->sums + low + 1, counts->sums + low,
                (counts->n_sums - 1 - low) * sizeof(struct cgroup_sum *));
        return counts->sums[low] = take_pointer(&sum);
}

static void add_counts(struct cgroup_sum *sum, const uint64_t *values, size_t n_values)
{
        for (size_t i = 0; i < MIN(n_values, PMUD_MAX_EVENTS); i++) {
                add_saturating(&sum->counts[i], values[i]);
                add_saturating(&sum->totals[i], values[i]);
        }
        sum->active_ns = clock_ns(CLOCK_MONOTONIC);
}

static void add_existing(void *counts, const char *path)
{
        find_sum(counts, path);
}

/* Gives the chosen cgroups that have not run a sum too. An open does that by itself. */
static void cgroup_counts_add_existing(struct cgroup_counts *counts)
{
        if (counts->choice.n_items > 0)
                cgroup_choice_visit_existing(&counts->choice, add_existing, counts);
}

static void add_gain(void *context, const char *path)
{
        const struct gain *gain = context;
        struct cgroup_sum *sum = find_sum(gain->counts, path);

        if (sum)
                add_counts(sum, gain->row->counts, gain->row->n_counts);
}

/* Starts counting; again, after a failure. Without `events` the daemon chooses. */
static int cgroup_counts_open(struct cgroup_counts *counts, const char *socket, const char *events,
                              const char *cpus, struct pmud_error *error)
{
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Subscribe request = PMUD__WIRE__SUBSCRIBE__INIT;

        request.events = (char *)(events ?: "");
        request.label = program_invocation_short_name;
        request.cpus = (char *)cpus;

        int r = pmud_connection_get(&connection, socket, error)
                        ?: pmud_connection_call(connection,
                                                &REQUEST(COUNT_CGROUPS, .count_cgroups = &request), -1,
                                                OPEN_TIMEOUT_MS, &reply, error);
        if (r < 0)
                return r;

        const Pmud__Wire__Grant *grant = frame_reply(&reply)->grant;
        size_t n;
        const struct pmud_page_counter *granted = grant ? pmud_counters_of(grant->counters, &n) : NULL;
        if (!granted)
                return pmud_fail_protocol(error);
        counts->connection = take_pointer(&connection);
        counts->holding = grant_ref(grant);
        counts->n_counters = n;
        counts->standstill = standstill_start(socket);
        for (size_t i = 0; i < n; i++)
                counts->counters[i] = named_counter_of(&granted[i]);
        text_copy(counts->note, sizeof(counts->note), frame_reply(&reply)->note ?: "");
        if (frame_reply(&reply)->warning)
                say("%s", frame_reply(&reply)->warning);
        cgroup_counts_add_existing(counts);
        return 0;
}

/* Stops counting, and keeps the sums. */
static void cgroup_counts_close(struct cgroup_counts *counts)
{
        if (counts->connection)
                pmud_connection_tell(counts->connection, PMUD__WIRE__REQUEST__BODY_CLOSE, &counts->holding, 0,
                                     NULL);
        pmud_connection_put(take_pointer(&counts->connection));
}

static void free_sum(struct cgroup_sum *sum)
{
        free(sum->path);
        free(sum);
}

static void cgroup_counts_clear(struct cgroup_counts *counts)
{
        cgroup_counts_close(counts);
        while (counts->n_sums > 0)
                free_sum(counts->sums[--counts->n_sums]);
        free(counts->sums);
        cgroup_choice_clear(&counts->choice);
        *counts = (struct cgroup_counts){ 0 };
}

static void add_page(struct cgroup_counts *counts, const Pmud__Wire__Cgroups *page)
{
        for (size_t i = 0; i < page->n_counted; i++)
                if (page->counted[i]->path[0] == '/')
                        cgroup_choice_visit_owners(&counts->choice, page->counted[i]->path, add_gain,
                                                   &(struct gain){ counts, page->counted[i] });
        add_counts(&counts->unattributed, page->unattributed, page->n_unattributed);
        counts->elapsed_ns += page->elapsed_ns;
        counts->unattributed_ns += page->unattributed_ns;
        counts->all_lost_records += page->lost_records;
        counts->all_gaps += page->gaps;
        counts->has_gap |= page->lost_records > 0 || page->gaps > 0;
        if (page->has_late_cpus)
                counts->was_late = page->late_cpus > 0;
}

static int take_reading(struct cgroup_counts *counts, struct pmud_error *error)
{
        Pmud__Wire__ReadCgroups request = PMUD__WIRE__READ_CGROUPS__INIT;

        for (request.holding = &counts->holding;;) {
                CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
                int r = pmud_connection_call(counts->connection,
                                             &REQUEST(READ_CGROUPS, .read_cgroups = &request), -1, 0, &frame,
                                             error);
                if (r < 0)
                        return r;

                const Pmud__Wire__Reply *reply = frame_reply(&frame);
                if (reply->warning)
                        say("%s", reply->warning);
                if (!reply->cgroups && reply->retry_ms > 0) {
                        usleep(MIN(reply->retry_ms, 1000) * 1000);
                        continue;
                }
                if (!reply->cgroups || (reply->has_next && reply->next <= request.after))
                        return pmud_fail_protocol(error);
                add_page(counts, reply->cgroups);
                if (!reply->has_next)
                        return 0;
                request.has_after = true;
                request.after = reply->next;
        }
}

/* Judges all sums together, since one cgroup may well run only in the kernel. */
static void find_stalled(struct cgroup_counts *counts)
{
        struct judged_count judged[PMUD_MAX_EVENTS] = { 0 };
        uint64_t ran_ns = 0;

        for (unsigned i = 0; i < counts->n_counters; i++) {
                judged[i].counter = &counts->counters[i];
                for (size_t at = 0; at < counts->n_sums; at++)
                        add_saturating(&judged[i].count, counts->sums[at]->counts[i]);
                if (counts->counters[i].generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK))
                        ran_ns = judged[i].count;
        }
        for (unsigned i = 0; i < counts->n_counters; i++)
                judged[i].ran_ns = ran_ns;
        standstill_begin_reading(&counts->standstill);
        counts->stalled = standstill_find(&counts->standstill, judged, counts->n_counters);
        counts->all_gaps += counts->stalled != 0;
}

/* Takes a reading. One that fails has a gap, and closes. -ECANCELED after a revocation or a restart. */
static int cgroup_counts_advance(struct cgroup_counts *counts, struct pmud_error *error)
{
        uint64_t left_out = counts->all_left_out;
        int r, tries = 0;

        for (size_t i = 0; i < counts->n_sums; i++)
                memset(counts->sums[i]->counts, 0, sizeof(counts->sums[i]->counts));
        memset(counts->unattributed.counts, 0, sizeof(counts->unattributed.counts));
        counts->elapsed_ns = counts->unattributed_ns = 0;
        counts->stalled = 0;
        /* Counts that a CPU delivered too late for the last reading arrive in this one, so neither is exact.
         */
        counts->has_gap = counts->was_late || !counts->connection;
        if (!counts->connection)
                return 0;

        do
                r = take_reading(counts, error);
        while (r == 0 && counts->was_late && ++tries < LATE_TRIES);
        counts->has_gap |= r < 0 || counts->was_late || counts->all_left_out > left_out;
        if (r < 0) {
                counts->all_gaps++;
                counts->was_late = false;
                cgroup_counts_close(counts);
        } else
                find_stalled(counts);
        return r;
}

/* Drops the sums of cgroups that have gone, and have counted nothing for that long. */
static void cgroup_counts_prune(struct cgroup_counts *counts, uint64_t idle_ns)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        size_t kept = 0;

        for (size_t i = 0; i < counts->n_sums; i++) {
                struct cgroup_sum *sum = counts->sums[i];

                if (now - sum->active_ns >= idle_ns && cgroup_exists(sum->path))
                        sum->active_ns = now;
                if (now - sum->active_ns < idle_ns)
                        counts->sums[kept++] = sum;
                else
                        free_sum(sum);
        }
        counts->n_sums = kept;
}

static int add_rows(const struct cgroup_counts *counts, const struct target *target,
                    const struct cgroup_sum *sum, struct report *report)
{
        struct row *rows[PMUD_MAX_EVENTS];
        bool whole = !counts->has_gap || target->kind == TARGET_UNATTRIBUTED;

        for (unsigned i = 0; i < counts->n_counters; i++) {
                rows[i] = report_add(
                        report, &(struct row){ *target, counts->counters[i], i, .count = sum->counts[i],
                                               .elapsed_ns = counts->elapsed_ns, .share = whole,
                                               .running_ns = whole ? counts->elapsed_ns : 0,
                                               .feed_total = sum->totals[i], .lost = whole ? NULL : "gap" });
                if (!rows[i])
                        return -ENOMEM;
                if (counts->stalled & 1U << i)
                        row_mark_stalled(rows[i]);
        }
        if (target->kind == TARGET_CGROUP)
                rows_add_ratios(rows, counts->n_counters);
        return 0;
}

int cgroup_counts_report(const struct cgroup_counts *counts, bool all_rows, struct report *report)
{
        int r = 0;

        for (size_t i = 0; r == 0 && i < counts->n_sums; i++) {
                struct target target = { TARGET_CGROUP };

                text_copy(target.cgroup, sizeof(target.cgroup), counts->sums[i]->path);
                pmud_cgroup_names_of_path(&target.runs_in, target.cgroup);
                r = add_rows(counts, &target, counts->sums[i], report);
        }
        if (counts->has_gap || counts->stalled)
                report->lost.feed = "gap";
        return r < 0 || (counts->unattributed_ns == 0 && !all_rows)
                       ? r
                       : add_rows(counts, &(struct target){ TARGET_UNATTRIBUTED }, &counts->unattributed,
                                  report);
}

static int check_all_found(const struct cgroup_counts *counts, struct pmud_error *error)
{
        const struct cgroup_choice *choice = &counts->choice;

        for (size_t item = 0; item < choice->n_items; item++) {
                size_t at = 0;

                while (at < counts->n_sums && !cgroup_choice_matches(choice, item, counts->sums[at]->path))
                        at++;
                if (at < counts->n_sums)
                        continue;
                if (choice->kind == CHOOSE_UNITS)
                        return pmud_fail(
                                error, -EINVAL, "no-such-cgroup",
                                "the system runs no unit \"%s\"; see systemctl list-units, and for a "
                                "user's unit use --cgroup",
                                choice->items[item]);
                return pmud_fail(error, -EINVAL, "no-such-cgroup",
                                 "no cgroup matches \"%s\"; see systemd-cgls, or /proc/PID/cgroup",
                                 choice->items[item]);
        }
        return 0;
}

static int parse_choice(struct cgroup_choice *choice, const struct options *options, struct pmud_error *error)
{
        if (options->units && options->cgroups)
                return fail_usage(error, "--unit and --cgroup are both given; name the unit in --cgroup too");
        cgroup_choice_clear(choice);
        if (!options->units && !options->cgroups)
                return 0;
        return cgroup_choice_parse(choice, options->units ? CHOOSE_UNITS : CHOOSE_PATTERNS,
                                   options->units ?: options->cgroups, error);
}

static int open_cgroups(struct source *source, struct pmud_error *error)
{
        const struct options *options = source->options;
        struct cgroup_counts *counts = source->state;
        int r = parse_choice(&counts->choice, options, error)
                        ?: cgroup_counts_open(counts, options->socket, source->events, options->cpus, error);

        if (r < 0 || source->reopens)
                return r;
        /* The cgroups need not exist yet if a command may start them. */
        if (!options->command && cgroup_exists("/"))
                r = check_all_found(counts, error);
        /* This reading drops what was counted during the open. */
        return r ?: cgroup_counts_advance(counts, error);
}

/* A failed reading ends the counting, so that all further rows show a gap. */
static int read_to_the_end(struct source *source, struct pmud_error *error)
{
        struct cgroup_counts *counts = source->state;
        struct pmud_error lost;

        if (cgroup_counts_advance(counts, &lost) < 0)
                say("%s", lost.code == -ECANCELED
                                  ? "the counters were revoked, or pmud has restarted; run this again"
                                  : lost.message);
        if (!source->loop->is_last)
                return 0;
        cgroup_counts_add_existing(counts);
        if (counts->connection)
                return check_all_found(counts, error);
        return counts->n_sums > 0
                       ? 0
                       : pmud_fail(error, -ECANCELED, "gone", "nothing was counted; run this again");
}

static int sample_cgroups(struct source *source, struct pmud_error *error)
{
        struct cgroup_counts *counts = source->state;
        int r = source->reopens ? cgroup_counts_advance(counts, error) : read_to_the_end(source, error);

        /* The loop opens again at once, and gets fewer events. */
        if (r < 0 && strcmp(error->reason, "kvm-guests") == 0)
                say("%s", error->message);
        if (source->reopens)
                cgroup_counts_prune(counts, KEEP_ENDED_NS);
        if (r < 0 || !source->report)
                return r;
        /* The runs of -r must all have the same rows. */
        return cgroup_counts_report(counts, source->options->repeat > 0, source->report) < 0
                       ? pmud_fail_memory(error)
                       : 0;
}

static void close_cgroups(struct source *source)
{
        cgroup_counts_clear(source->state);
}

static bool is_fatal_to_cgroups(const struct source *source, int code)
{
        return code == -ENOENT || code == -EINVAL || code == -E2BIG;
}

const struct source_kind source_cgroups = {
        .size = sizeof(struct cgroup_counts),
        .open = open_cgroups,
        .sample = sample_cgroups,
        .close = close_cgroups,
        .is_fatal = is_fatal_to_cgroups,
};
