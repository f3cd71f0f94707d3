/* pmuctl stat: chooses a source and its events, and makes the runs that -r and --passes ask for. */
#include <ctype.h>

#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/cgroups.h"
#include "client/pmuctl/sources/metrics.h"
#include "client/pmuctl/sources/source.h"
#include "client/pmuctl/sources/unsupported.h"
#include "client/pmuctl/verbs/saved.h"
#include "client/pmuctl/verbs/verbs.h"
#include "client/report/report.h"

#define HARDWARE_EVENTS "cycles,instructions"

/* What stat can count. With any source but the first, a command only says for how long to count. */
static const struct stat_source {
        const struct source_kind *kind;
        enum report_target_kind target;
        uint64_t options;            /* any of these chooses it */
        const char *software_events; /* counted when none are named, with HARDWARE_EVENTS */
} sources[] = {
        { &source_command, TARGET_COMMAND, 0, "task-clock,page-faults" },
        { &source_process, TARGET_PROCESS, OPTION_PID | OPTION_TIDS, "task-clock,page-faults" },
        { &source_cpus, TARGET_CPU, OPTION_ALL_CPUS | OPTION_CPUS, "cpu-clock,page-faults" },
        { &source_cgroups, TARGET_CGROUP, OPTION_UNIT | OPTION_CGROUP,
          "task-clock,context-switches,page-faults" },
};

struct stat_job {
        const struct stat_source *source;
        struct options options; /* the user's, with the default events and those of -d added */
        char events[EVENT_LIST_MAX + 1];
        struct unsupported unsupported; /* these are no longer among the options' events */
        struct metric_choice choice;
        struct passes passes; /* none without metrics */
};

static void job_clear(struct stat_job *job)
{
        passes_clear(&job->passes);
        metric_choice_close(&job->choice);
}

static int choose_source(struct stat_job *job, struct pmud_error *error)
{
        for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
                if (!(job->options.given & sources[i].options))
                        continue;
                if (job->source)
                        return fail_usage(error, "the options name two kinds of target; count one at a time");
                job->source = &sources[i];
        }
        if (!job->source && !job->options.command)
                return fail_usage(error,
                                  "no command is given; run pmuctl stat COMMAND, or name a process with -p");
        job->source = job->source ?: &sources[0];
        return 0;
}

static int check_options(const struct options *options, struct pmud_error *error)
{
        if (options->passes && !options->metrics && !options->detail)
                return fail_usage(error, "--passes shares out the events of metrics; name some with -M");
        if ((options->passes || options->repeat) && !options->command)
                return fail_usage(error,
                                  "--%s runs a command again, and none is given; add one, such as sleep 1",
                                  options->passes ? "passes" : "repeat");
        if ((options->passes || options->repeat) && options->interval_ms)
                return fail_usage(error, "-I follows one run, and --%s makes several; leave one of them out",
                                  options->passes ? "passes" : "repeat");
        if (options->count && !options->interval_ms)
                return fail_usage(error, "--interval-count counts the reports of -I; add -I MS");
        if (options->null && options->command && isdigit((unsigned char)options->command[0][0]) &&
            options->interval_ms)
                return fail_usage(error, "-n is --null here, as in perf; end -I with --interval-count N");
        if (options->output.per_thread && !options->pids && !options->tids)
                return fail_usage(error, "--per-thread is for a running process; name one with -p");
        if (options->output.per_cpu && !options->all_cpus && !options->cpus)
                return fail_usage(error, "-A is for whole CPUs; add -a or -C");
        if (options->output.separator && options->json)
                return fail_usage(error, "-x and --json are two formats; choose one");
        return 0;
}

static int choose_default_events(struct stat_job *job, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(&job->options, &reply, error);

        if (r < 0)
                return r;

        const Pmud__Wire__Status *status = frame_reply(&reply)->status;
        bool spares_guests = status->n_cores > 0 && status->kvm_guests &&
                             (job->source->target == TARGET_CPU || job->source->target == TARGET_CGROUP);
        if (spares_guests)
                say("leaving out " HARDWARE_EVENTS
                    ", since KVM guests need the counters; -e takes them all the same");
        snprintf(job->events, sizeof(job->events), "%s%s", job->source->software_events,
                 status->n_cores > 0 && !spares_guests ? "," HARDWARE_EVENTS : "");
        job->options.events = job->events;
        return 0;
}

/* If there is nothing else to count, the list stays as it is, so that the open is refused with the reason. */
static int leave_out_unsupported(struct stat_job *job, struct pmud_error *error)
{
        struct unsupported *unsupported = &job->unsupported;
        int r = unsupported_find(unsupported, &job->options, error);

        if (r < 0 || !unsupported->items)
                return r;
        if (unsupported->rest[0])
                job->options.events = unsupported->rest;
        else if (job->options.metrics && metric_choice_require(&job->choice, NULL) == 0)
                job->options.events = NULL;
        else
                unsupported->items = 0;
        return 0;
}

/* The events that -d adds, which are those of perf. */
static const struct {
        unsigned level; /* how often -d is given */
        const char *name;
} detail_events[] = {
        { 1, "L1-dcache-loads" },  { 1, "L1-dcache-load-misses" }, { 1, "LLC-loads" },
        { 1, "LLC-load-misses" },  { 2, "L1-icache-loads" },       { 2, "L1-icache-load-misses" },
        { 2, "dTLB-loads" },       { 2, "dTLB-load-misses" },      { 2, "iTLB-loads" },
        { 2, "iTLB-load-misses" }, { 3, "L1-dcache-prefetches" },  { 3, "L1-dcache-prefetch-misses" },
};

/* Lists the events of -d that this machine counts, which may be none, and says which it left out. */
static int details_choose(const struct options *options, char list[EVENT_LIST_MAX + 1],
                          struct pmud_error *error)
{
        char lacking[512] = "";

        list[0] = '\0';
        for (size_t i = 0; i < ARRAY_SIZE(detail_events) && detail_events[i].level <= options->detail; i++) {
                /* Only the kernel knows which of them its driver has. Any other refusal comes again later. */
                int r = ask_check(options, detail_events[i].name, 0, error);

                if (r == -ECONNREFUSED || r == -ETIMEDOUT)
                        return r;
                if (r == -EOPNOTSUPP || r == -ENOENT)
                        pmud_text_join(lacking, sizeof(lacking), ", ", "%s", detail_events[i].name);
                else
                        pmud_text_join(list, EVENT_LIST_MAX + 1, ",", "%s", detail_events[i].name);
        }
        if (lacking[0])
                say("-d leaves out what this machine does not count: %s", lacking);
        return 0;
}

/* With --passes the events of -d are shared out as a metric's are. Otherwise they follow those of -e. */
static int add_details(struct stat_job *job, struct pmud_error *error)
{
        struct inspection *inspection = &job->choice.inspection;
        struct options *options = &job->options;
        char details[EVENT_LIST_MAX + 1], typed[EVENT_LIST_MAX + 1];
        int r = details_choose(options, details, error);

        if (r < 0 || !details[0])
                return r;
        if (options->passes)
                return (options->metrics ? 0 : inspection_open(inspection, options, error))
                               ?: catalog_parse(inspection->catalog, details, &job->passes.details, error);

        event_list_trim(typed, options->events ?: "");
        if (snprintf(job->events, sizeof(job->events), "%s%s%s", typed, typed[0] ? "," : "", details) >
            EVENT_LIST_MAX)
                return fail_usage(error, "the list of events is too long for -d; name fewer");
        options->events = job->events;
        return 0;
}

static int choose_events(struct stat_job *job, struct pmud_error *error)
{
        const struct options *options = &job->options;
        enum metric_target of = job->source->kind != &source_cpus          ? METRIC_OF_COMMAND
                                : options->cpus || options->output.per_cpu ? METRIC_OF_CPUS
                                                                           : METRIC_OF_SOCKETS;
        int r = metric_choice_open(&job->choice, options, of, error);

        if (options->null && !options->events && !options->metrics)
                job->options.events = "ticks";
        if (r == 0 && !options->events)
                r = options->metrics ? metric_choice_require(&job->choice, error)
                                     : choose_default_events(job, error);
        if (r == 0 && options->events)
                r = leave_out_unsupported(job, error);
        if (r == 0 && options->detail)
                r = add_details(job, error);
        return r < 0 || !job->choice.inspection.catalog
                       ? r
                       : passes_plan(&job->passes, &job->choice, options, error);
}

/* Without -I the rows stay in the report, where those of further passes join them. */
static int take_sample(struct loop *loop, struct pmud_error *error)
{
        const struct stat_job *job = loop->context;
        struct report *report = loop->sources->report;

        /* The typed events belong to the first pass. */
        if (report->passes == 0 && unsupported_add_rows(&job->unsupported, job->source->target, report) < 0)
                return pmud_fail_memory(error);
        report->elapsed_ns += loop->elapsed_ns;
        if (!loop->is_periodic)
                return 0;

        int r = report_add_command_metrics(report, &job->choice.list) < 0
                        ? pmud_fail_memory(error)
                        : counts_print(report, loop->sample_ns - loop->start_ns, &job->options.output, error);
        report_clear(report);
        return r;
}

/* Returns the command's exit code, or 0 without one. A command that could not be started adds no rows. */
static int count_once(struct stat_job *job, const char *events, struct report *report,
                      struct pmud_error *error)
{
        CLEANUP(freep) void *state = calloc(1, job->source->kind->size);
        struct source source = { job->source->kind, state, events, report, .appends = true };
        CLEANUP(loop_close)
        struct loop loop = LOOP_INIT(&job->options, &source, 1, .is_periodic = job->options.interval_ms != 0,
                                     .ends_at_signal = true, .ends_command = true, .report = take_sample,
                                     .context = job);

        if (!state)
                return pmud_fail_memory(error);
        return loop_open(&loop, error) ?: loop_run_to_end(&loop, error);
}

/* A command that fails is not run again, and the metrics that needed the later passes are unavailable. */
static int count_passes(struct stat_job *job, struct report *report, struct pmud_error *error)
{
        const struct options *options = &job->options;
        const struct passes *passes = &job->passes;
        unsigned done = 0;
        int status = 0;

        if (passes->count == 0)
                return count_once(job, options->events, report, error);
        while (status == 0 && done < passes->count) {
                char events[EVENT_LIST_MAX + 1];
                size_t first = report->n_rows;

                passes_events(passes, done++, options, events);
                status = count_once(job, events, report, error);
                for (size_t i = first; passes->count > 1 && i < report->n_rows; i++)
                        report->passes = report->rows[i]->pass = done;
        }
        if (status > 0 && done < passes->count && report->n_rows > 0)
                say("%s ended with %d in pass %u of %zu, and is not run again", options->command[0], status,
                    done, passes->count);
        if (status >= 0 && report->n_rows > 0 && report_add_command_metrics(report, &job->choice.list) < 0)
                return pmud_fail_memory(error);
        return status;
}

static int take_earlier_runs(const struct options *options, struct report *all, struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report earlier = { 0 };
        int r = report_file_load_earlier(&earlier, SAVED_COUNTS, options, error);

        if (r < 0 || earlier.report.n_rows == 0)
                return r;
        earlier.report.time_ns = 0;
        if (earlier.report.runs.count == 0)
                return report_add_run(all, &earlier.report);
        *all = earlier.report;
        earlier.report = (struct report){ 0 };
        return 0;
}

/* A run that fails is the last. It did other work than those before it, so it is left out of their mean. */
static int count_runs(struct stat_job *job, struct report *all, struct pmud_error *error)
{
        const struct options *options = &job->options;
        int status = take_earlier_runs(options, all, error);

        for (unsigned done = 0; status == 0 && done < options->repeat; done++) {
                CLEANUP(report_clear) struct report report = { 0 };

                status = count_passes(job, &report, error);
                if (status > 0 && (options->repeat > 1 || all->runs.count > 0) &&
                    (all->runs.count > 0 || report.n_rows > 0))
                        say("%s ended with %d in run %u of %u, and is not run again%s", options->command[0],
                            status, done + 1, options->repeat,
                            all->runs.count > 0 ? "; that run is left out" : "");
                if (status < 0 || (status > 0 && all->runs.count > 0))
                        break;

                int r = report_add_run(all, &report);
                if (r == -EINVAL)
                        return pmud_fail(
                                error, -EAGAIN, "changed",
                                "run %u has other threads, CPUs or events than the first, so there is "
                                "no mean; count without %s",
                                (unsigned)all->runs.count + 1, options->add_runs ? "--add-runs" : "-r");
                if (r < 0)
                        return pmud_fail_memory(error);
        }
        return status;
}

/* The outputs choose their columns by the options that the report was made with. */
static struct output_options output_of_saved(const struct report *report, struct output_options output)
{
        output.repeated = report->runs.count > 1;
        for (size_t i = 0; i < report->n_rows; i += 1 + report_count_parts(report, i)) {
                const struct target *target = &report->rows[i]->target;

                output.per_thread |= target->kind == TARGET_THREAD;
                output.per_cpu |= target->kind == TARGET_CPU && target->domain != ALL_DOMAINS;
        }
        return output;
}

/* Without -M, the metrics are those that were saved. */
static int show_saved(const struct options *options, struct pmud_error *error)
{
        CLEANUP(metric_choice_close) struct metric_choice choice = { 0 };
        CLEANUP(saved_clear) struct saved_report saved = { 0 };
        int r = report_file_load(&saved, SAVED_COUNTS, options, error)
                        ?: metric_choice_open(&choice, options, METRIC_OF_COMMAND, error);

        if (r < 0)
                return r;
        if (options->metrics)
                report_clear_metrics(&saved.report);
        if (report_add_command_metrics(&saved.report, &choice.list) < 0)
                return pmud_fail_memory(error);

        struct output_options shown = output_of_saved(&saved.report, options->output);
        return counts_print(&saved.report, 0, &shown, error);
}

static int run(const struct options *options, struct pmud_error *error)
{
        if (options->load)
                return show_saved(options, error);

        CLEANUP(job_clear) struct stat_job job = { .options = *options };
        CLEANUP(report_clear) struct report report = { 0 };
        int r = choose_source(&job, error) ?: check_options(options, error) ?: choose_events(&job, error);

        if (r < 0)
                return r;

        int status = options->repeat ? count_runs(&job, &report, error) : count_passes(&job, &report, error);
        if (status < 0 || report.n_rows == 0)
                return status;
        r = report_file_save(&report, SAVED_COUNTS, false, status, options, error);
        return counts_print(&report, 0, &options->output, error) ?: r ?: status;
}

const struct verb verb_stat = {
        .name = "stat",
        .synopsis = "[COMMAND...]",
        .summary = "count a command, a running process or CPUs",
        .help = "Runs COMMAND and counts EVENTS for it and its children. By default they are\n"
                "task-clock,page-faults and, where there is a PMU, cycles,instructions.\n"
                "-p, -t, -a and -C count those instead, for as long as COMMAND runs, or until Ctrl-C.\n"
                "An event counts in user mode only, as MODES shows; add :uk to count the kernel too.\n"
                "Uncore events are counted once for each socket, whoever causes them. A count that was\n"
                "multiplexed or pushed out is \"unavailable\", with what was seen of it in a note.\n"
                "An event that the machine lacks is \"<not supported>\", and the others are counted.\n"
                "--unit and --cgroup count running services and containers, each with its descendants.\n"
                "-M counts the events of METRICS, which pmuctl events --metrics lists, and shows their values.\n"
                "If those do not fit the counters, --passes runs COMMAND once for each set that does.\n"
                "The table goes to stderr and JSON to stdout. The exit code is the command's.\n",
        .options = OPTION_JSON | OPTION_EVENTS | OPTION_METRICS | OPTION_PASSES | OPTION_OUTPUT |
                   OPTION_COMMAND | OPTION_REPEAT | OPTION_PID | OPTION_PID_LIST | OPTION_TIDS |
                   OPTION_PER_THREAD | OPTION_ALL_CPUS | OPTION_CPUS | OPTION_PER_CPU |
                   OPTION_INTERVAL_PRINT | OPTION_INTERVAL_COUNT | OPTION_SEPARATOR | OPTION_DETAILED |
                   OPTION_NULL | OPTION_UNIT | OPTION_CGROUP | OPTION_SAVE | OPTION_ADD_RUNS | OPTION_LOAD,
        .run = run,
};
