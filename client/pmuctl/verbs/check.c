/* pmuctl check. For the caller it opens, counts and closes; for another user or process it asks the daemon.
 */
#include <linux/perf_event.h>
#include <math.h>
#include <pwd.h>
#include <string.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/feed.h"
#include "client/pmuctl/sources/scopes.h"
#include "client/pmuctl/verbs/verbs.h"

#define DEFAULT_EVENTS "cycles"
#define TRIAL_LOOPS 1000000
#define MOST_LOOPS_PER_COUNT 1000 /* of an event of the core that always moves */
#define TRIAL_FEED_US 20000

/* A code of 0 with a reason other than "ok" is a grant with a drawback. */
struct check_result {
        struct pmud_error error;
        char method[16];
        const char *scopes; /* of the process that --pid names */
        struct scope_state state;
        /* What its threads get and why, in words; empty if that is not known. */
        char os_events[sizeof(((struct pmud_error *)NULL)->message) + 64];
        const char *hardware_events;
};

static const struct column columns[] = {
        { "ok", "Works" },      { "events", "Events" },           { "method", "Method" },
        { "reason", "Reason" }, { "message", "Because" },         { "fix", "Fix" },
        { "scopes", "Scopes" }, { "scopes_method", "OS events" }, { "hardware_events", "Counters" },
        { "threads" },
};

/* The rates are per second of the thread's CPU time. */
static const struct column thread_columns[] = {
        { "tid", "THREAD", COLUMN_RIGHT },
        { "gets_counters", "COUNTERS" },
        { "switch_rate", "SWITCHES/CPU-S", COLUMN_RIGHT },
        { "span_rate", "SPANS/CPU-S", COLUMN_RIGHT },
        { "overhead", "THEIR COST", COLUMN_RIGHT },
};

/* Whether any running code must raise this counter. A rare event may rightly stay at zero. */
static bool always_moves(const struct pmud_counter *counter)
{
        uint32_t event = (uint32_t)counter->config; /* the upper half names a kind of core */

        if (strcmp(counter->method, "ticks") == 0)
                return true;
        if (counter->type == PERF_TYPE_SOFTWARE)
                return event == PERF_COUNT_SW_CPU_CLOCK || event == PERF_COUNT_SW_TASK_CLOCK;
        return counter->type == PERF_TYPE_HARDWARE && counter->user &&
               (event == PERF_COUNT_HW_CPU_CYCLES || event == PERF_COUNT_HW_REF_CPU_CYCLES ||
                event == PERF_COUNT_HW_INSTRUCTIONS || event == PERF_COUNT_HW_BRANCH_INSTRUCTIONS);
}

static void note_still(const char *name, struct pmud_error *verdict)
{
        pmud_error_append(verdict, " (%s did not occur in this short trial)", name);
}

static int fail_still(const char *name, struct pmud_error *verdict)
{
        return pmud_fail(
                verdict, -EOPNOTSUPP, "counts-nothing",
                "%s was granted but stands still, as when a hypervisor only pretends to have a PMU, or its "
                "host holds the counters; give this VM a real PMU, or count ticks and software events",
                name);
}

static int judge_still(const struct pmud_counter *counter, struct pmud_error *verdict)
{
        if (always_moves(counter))
                return fail_still(counter->name, verdict);
        note_still(counter->name, verdict);
        return 0;
}

static int fail_taken(struct pmud_error *verdict)
{
        return pmud_fail(verdict, -EBUSY, "busy",
                         "the counters were granted, and taken away during the trial; "
                         "pmuctl counters, as root, shows who holds them");
}

/* For a lease whose registers are read with no system call. */
static void note_traps(const struct options *options, struct check_result *verdict)
{
        struct machine_costs costs = ask_costs(options);

        if (!pmud_costs_reads_trap(&costs))
                return;
        strcpy(verdict->method, "trap");
        pmud_fail(
                &verdict->error, 0, "reads-trap",
                "it counts with no system call, but the PMU is virtual: each read traps and takes %s, and a "
                "context switch %s more; keep its events to long spans",
                format_quantity(costs.read_ns, "ns").text, format_quantity(costs.switch_ns, "ns").text);
}

static int try_lease(const struct options *options, const char *events, struct check_result *verdict)
{
        struct pmud_options wanted = { .size = sizeof(wanted), .socket = options->socket };
        uint64_t before[PMUD_MAX_EVENTS], after[PMUD_MAX_EVENTS];
        struct pmud_lease *lease;
        int r = pmud_lease_open(&lease, events, &wanted, &verdict->error);

        if (r < 0)
                return r;

        bool is_inline = pmud_lease_is_inline(lease), could_be_inline = false, of_core = false;
        snprintf(verdict->method, sizeof(verdict->method), "%s", is_inline ? "inline" : "read");
        pmud_fail(&verdict->error, 0, "ok", "a lease was granted and read %s",
                  is_inline ? "inline" : "by read(2)");

        r = pmud_read(lease, before);
        for (unsigned i = 0; i < TRIAL_LOOPS; i++)
                __asm__ volatile("" ::: "memory");
        if (r < 0 || pmud_read(lease, after) != 0)
                r = fail_taken(&verdict->error);

        for (unsigned i = 0; r >= 0 && i < pmud_lease_counters(lease); i++) {
                struct pmud_counter counter = { .size = sizeof(counter) };

                pmud_lease_describe(lease, i, &counter);
                could_be_inline |=
                        strcmp(counter.method, "read") == 0 &&
                        (counter.type != PERF_TYPE_SOFTWARE || counter.config != PERF_COUNT_SW_CPU_CLOCK);
                of_core |= strcmp(counter.method, pmud_method_name(pmud_arch.method)) == 0;
                if (after[i] == before[i] || (counter.type == PERF_TYPE_HARDWARE && always_moves(&counter) &&
                                              after[i] - before[i] < TRIAL_LOOPS / MOST_LOOPS_PER_COUNT))
                        r = judge_still(&counter, &verdict->error);
        }
        pmud_lease_close(lease);
        if (r >= 0 && is_inline && of_core)
                note_traps(options, verdict);
        if (r < 0 || !could_be_inline)
                return r < 0 ? r : 0;

        /* The refusal of an inline lease says what stands in the way. */
        struct pmud_error why;
        wanted.flags = PMUD_REQUIRE_INLINE;
        if (pmud_lease_open(&lease, events, &wanted, &why) == -EOPNOTSUPP)
                pmud_fail(&verdict->error, 0, why.reason, "it counts, but only by read(2): %s", why.message);
        pmud_lease_close(lease);
        return 0;
}

static int try_feed(const struct options *options, const char *events, struct check_result *verdict)
{
        CLEANUP(feed_delta_close) struct feed_delta delta = { 0 };
        CLEANUP(report_clear) struct report report = { 0 };
        int r = feed_delta_open(&delta, options->socket, events, options->cpus, &verdict->error);

        if (r < 0)
                return r;
        strcpy(verdict->method, "feed");
        usleep(TRIAL_FEED_US);
        r = feed_delta_advance(&delta, &verdict->error);
        if (r < 0)
                return r;
        for (unsigned i = 0; i < delta.n_counters; i++)
                if (feed_delta_report_sum(&delta, i, &report) < 0)
                        return pmud_fail_memory(&verdict->error);
        if (delta.stalled)
                return fail_still(delta.counters[__builtin_ctz(delta.stalled)].name, &verdict->error);
        if (report.lost.feed)
                return fail_taken(&verdict->error);

        pmud_fail(&verdict->error, 0, "ok", "a feed was granted and read");
        for (size_t i = 0; i < report.n_rows; i++)
                if (report.rows[i]->target.domain == ALL_DOMAINS && report.rows[i]->count == 0)
                        note_still(report.rows[i]->counter.name, &verdict->error);
        return 0;
}

static int parse_user(const char *text, uint32_t *ret, struct pmud_error *error)
{
        const struct passwd *user = getpwnam(text);
        uint64_t number;

        if (user)
                *ret = user->pw_uid;
        else if (parse_number(text, "user", 0, UINT32_MAX - 1, &number, NULL) == 0)
                *ret = (uint32_t)number;
        else
                return fail_usage(error, "there is no user \"%.64s\"; give a name or a number", text);
        return 0;
}

static int ask_daemon(const struct options *options, Pmud__Wire__Check *check, struct check_result *verdict)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        int r = ask(options, &REQUEST(CHECK, .check = check), &frame, &verdict->error);
        if (r < 0)
                return r;

        const Pmud__Wire__Reply *reply = frame_reply(&frame);
        snprintf(verdict->method, sizeof(verdict->method), "%s", reply->method ?: "");
        if (reply->note)
                return pmud_fail(&verdict->error, 0, "no-inline", "it would count, but only by read(2): %s",
                                 reply->note);
        return pmud_fail(&verdict->error, 0, "ok", "the daemon would grant it now");
}

static void explain_os_events(const struct options *options, struct check_result *verdict)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        const struct scope_state *state = &verdict->state;
        const char *how = state->by_recorder ? "from the recorder" : "from the rings", *why = NULL;
        struct pmud_error ignored;

        if (!state->by_recorder && !state->by_rings)
                return;
        if (!state->by_recorder && ask_status(options, &frame, &ignored) >= 0)
                why = frame_reply(&frame)->status->recorder_note
                              ?: "the process had no table of the recorder's when its threads asked";
        else if (state->by_recorder && state->by_rings)
                how = "from the recorder, and from the rings for threads that had no entry in its table";
        snprintf(verdict->os_events, sizeof(verdict->os_events), "%s%s%s", how, why ? ", since " : "",
                 why ?: "");
}

static const char *explain_hardware_events(const struct scope_state *state)
{
        if (state->events_are_named)
                return "those that PMUD_EVENTS names, whatever they cost";
        if (!state->costs.read_ns)
                return "no cycles or instructions, since pmud can read no hardware counter inline here; pmuctl status says why";
        if (pmud_costs_reads_trap(&state->costs))
                return "no cycles or instructions, since the PMU is virtual and each read traps; "
                       "PMUD_EVENTS=auto,cycles,instructions gives them all the same";
        if (!state->by_recorder && !state->by_rings)
                return "no cycles or instructions so far, since its threads have only ticks";
        if (!state->by_recorder)
                return "cycles and instructions for each thread with a lease, if the PMU has room and whatever they cost, "
                       "since with the rings no thread is judged; a list in PMUD_EVENTS can leave them out";
        if (state->n_threads == 0)
                return "no thread has been judged yet; cycles and instructions come after 100 ms, if they cost under 1% of its CPU time";
        for (size_t i = 0; i < state->n_threads; i++)
                if (state->threads[i].activity.is_command)
                        return "cycles and instructions from the first span, since it may wait for them (PMUD_TIMEOUT_MS)";
        return "cycles and instructions for a thread if they cost under 1% of its CPU time, until they cost 2%; "
               "PMUD_EVENTS=auto,cycles,instructions gives them to all";
}

/* Sets what the result says of scopes, and returns whether the process has used any. */
static bool has_scopes(const struct options *options, struct check_result *verdict)
{
        struct scope_state *state = &verdict->state;
        int r = scope_state_read(state, options->socket, options->pid);

        if (state->has_file) {
                explain_os_events(options, verdict);
                verdict->hardware_events = explain_hardware_events(state);
        }

        verdict->scopes =
                r == 0          ? (state->verdict.code ? "not all are recording" : "recording")
                : r == -ENODATA ? "none has run; the process has not reached a PMUD_SCOPE yet, or was built "
                                  "without one or with PMUD_DISABLE"
                : r == -EACCES  ? "unknown; to see them, run this as the process's user or as root"
                                : NULL;
        return r == 0;
}

/* A user who may read feeds and not lease is refused before the daemon has looked at the events. */
static bool needs_feed(const struct options *options, Pmud__Wire__Check *check,
                       const struct check_result *refusal)
{
        struct check_result foreseen = { 0 };

        if (strcmp(refusal->error.reason, "not-admitted") != 0)
                return strcmp(refusal->error.reason, "needs-feed") == 0;
        ask_daemon(options, check, &foreseen);
        return strcmp(foreseen.method, "feed") == 0;
}

/* For a message that names no next step. */
static const char *default_fix(const struct pmud_error *error)
{
        switch (exit_code(error)) {
        case EXIT_USAGE:
                return "pmuctl events lists the names";
        case EXIT_BUSY:
                return "ask for fewer events, or end a holder that pmuctl counters shows";
        default:
                return "pmuctl status shows what this machine can do";
        }
}

static void add_rate(struct table *table, uint64_t count, const struct thread_activity *activity)
{
        double rate = (double)count * NS_PER_S / (double)activity->running_ns;

        table_double(table, rate);
        if (isfinite(rate))
                table_shown_as(table, "%.0f", rate);
}

static struct table *list_threads(const struct scope_state *state)
{
        struct table *table = TABLE(TABLE_LIST, thread_columns);

        for (size_t i = 0; i < state->n_threads; i++) {
                const struct thread_activity *activity = &state->threads[i].activity;
                double overhead = activity->running_ns ? pmud_auto_overhead(&state->costs, activity) : NAN;

                table_unless_0(table, activity->tid);
                table_bool(table, state->threads[i].verdict == AUTO_CHEAP && state->costs.read_ns);
                add_rate(table, activity->switches, activity);
                add_rate(table, activity->spans, activity);
                table_double(table, overhead);
                if (isfinite(overhead))
                        table_shown_as(table, "%.2f%%", 100 * overhead);
        }
        return table;
}

static int print_verdict(const struct options *options, const char *events,
                         const struct check_result *verdict, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(options->json ? TABLE_LIST : TABLE_RECORD, columns);
        CLEANUP(table_freep) struct table *threads = list_threads(&verdict->state);
        const char *message = verdict->error.message, *cut = strstr(message, "; ");
        bool ok = verdict->error.code == 0;

        table_bool(table, ok);
        table_text(table, events);
        table_text(table, verdict->method[0] ? verdict->method : NULL);
        table_text(table, verdict->error.reason);
        table_text(table, message);
        if (cut) {
                table_shown_as(table, "%.*s", (int)(cut - message), message);
                table_text(table, cut + strlen("; "));
        } else
                table_text(table, ok ? NULL : default_fix(&verdict->error));
        table_text(table, verdict->scopes);
        table_text(table, verdict->state.by_recorder ? "recorder" : verdict->state.by_rings ? "ring" : NULL);
        if (verdict->os_events[0])
                table_shown_as(table, "%s", verdict->os_events);
        table_text(table, verdict->hardware_events);
        table_nest(table, threads);

        int r = table_print(table, &options->output, error);
        if (r >= 0 && !options->json && table_rows(threads) > 0) {
                fputc('\n', options->output.out);
                r = table_print(threads, &options->output, error);
        }
        return r < 0 || ok ? r : exit_code(&verdict->error);
}

static int run(const struct options *options, struct pmud_error *error)
{
        Pmud__Wire__Check check = PMUD__WIRE__CHECK__INIT;
        const char *const default_events = DEFAULT_EVENTS, *events = default_events;
        struct check_result verdict = { 0 };
        int r = options_events(options, &events, error);

        if (r >= 0 && options->user)
                r = parse_user(options->user, &check.uid, error);
        if (r < 0)
                return r;

        check.events = (char *)events;
        check.has_uid = options->user != NULL;
        check.has_pid = options->pid != 0;
        check.pid = options->pid;
        if (check.has_uid || check.has_pid) {
                if (options->cpus)
                        return fail_usage(error,
                                          "--cpus is checked only for yourself; leave out --user and --pid");
                if (check.has_pid && has_scopes(options, &verdict) && events == default_events) {
                        verdict.error = verdict.state.verdict;
                        events = verdict.state.events[0] ? verdict.state.events : NULL;
                } else
                        ask_daemon(options, &check, &verdict);
        } else if (options->cpus ||
                   (try_lease(options, events, &verdict) < 0 && needs_feed(options, &check, &verdict)))
                try_feed(options, events, &verdict);
        return print_verdict(options, events, &verdict, error);
}

const struct verb verb_check = {
        .name = "check",
        .synopsis = "[EVENTS]",
        .summary = "would this work for me, and if not, why",
        .help = "Opens a lease on EVENTS (" DEFAULT_EVENTS " by default) and sees it count. For events of a\n"
                "socket, or with -C, it tries a feed. If that fails, or the counters cannot be read\n"
                "inline, it names the cause and the fix. With --pid, or as root with --user, it asks the\n"
                "daemon what it would answer that process or user. With --pid and no EVENTS, for a\n"
                "process that uses PMUD_SCOPE, it says whether the scopes record, and if not, why; and\n"
                "what its threads get: the recorder or the rings, and hardware counters or not.\n",
        .options = OPTION_JSON | OPTION_EVENTS | OPTION_CPUS | OPTION_USER | OPTION_PID,
        .max_arguments = 1,
        .run = run,
};
