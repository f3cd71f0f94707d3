/*
 * pmuctl regions shows the distributions of regions, and pmuctl explain why their slow spans were slow. Both
 * report on the spans so far, on each interval, on the runs of a command, or on a saved file.
 */
#include <signal.h>
#include <sys/param.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/metrics.h"
#include "client/pmuctl/sources/watcher.h"
#include "client/pmuctl/verbs/saved.h"
#include "client/pmuctl/verbs/verbs.h"

#define LOSSES_OF_PAST_SPANS                                                                              \
        (1U << LOSS_BAD_NAME | 1U << LOSS_TOO_MANY_NAMES | 1U << LOSS_NO_ROOM | 1U << LOSS_NAMED_EVENTS | \
         1U << LOSS_STALLED | 1U << LOSS_UNSTABLE_TICKS)

struct region_job {
        const struct options *options;
        struct explanation_style *style; /* NULL for distributions */
        struct region_source source;
        struct metric_choice metrics;
        const char *events; /* for the command's scopes; NULL leaves the choice to them */
        char events_with_metrics[EVENT_LIST_MAX + 1];
        struct report report;
        FILE *folded;
        struct trace *trace; /* NULL without --trace */
};

static void job_clear(struct region_job *job)
{
        report_clear(&job->report);
        region_report_clear(&job->source.regions);
        metric_choice_close(&job->metrics);
}

static bool is_periodic(const struct options *options)
{
        return options->interval_ms != 0 || options->count != 0;
}

/* Whether the report waits for the command's exit code, or for its other runs. */
static bool is_held_back(const struct options *options)
{
        return options->save || options->repeat;
}

static int check_usage(const struct options *options, struct pmud_error *error)
{
        if (options->repeat && (!options->command || is_periodic(options)))
                return fail_usage(error, "--repeat makes one report of several runs of a command; %s",
                                  options->command ? "leave out the intervals" : "add -- COMMAND");
        if (options->command && (options->pid || options->reset))
                return fail_usage(error, "a command's regions are its own and start empty; leave out --%s",
                                  options->pid ? "pid" : "reset");
        if (options->loop && !options->command)
                return fail_usage(error, "--loop is for a command; add -- COMMAND, or start the program with "
                                         "LD_PRELOAD=" PRELOAD_NAME " and PMUD_LOOP=1");
        if (options->events && !options->command)
                return fail_usage(error, "--events is for a command, and a running program has its own; "
                                         "add -- COMMAND, or start the program with PMUD_EVENTS set");
        return 0;
}

static int check_pid(const struct options *options, struct pmud_error *error)
{
        if (options->pid && kill((pid_t)options->pid, 0) < 0 && errno == ESRCH)
                return pmud_fail(error, -ESRCH, "no-such-process",
                                 "there is no process %u; pmuctl list shows those that hold leases",
                                 options->pid);
        return 0;
}

static void say_no_regions(const struct options *options)
{
        if (options->load)
                say("%s holds no regions; see that its program ran, and has a PMUD_SCOPE", options->load);
        else if (options->loop)
                say("--loop saw no wait: the command called no epoll_wait, poll or select of the C library that "
                    "could block. It may wait in read, accept or io_uring, make its own system calls as Go "
                    "does, or start its server without LD_PRELOAD; count it whole with pmuctl stat");
        else if (options->command)
                say("the command has opened no region; put PMUD_SCOPE(\"name\") into the code to watch, as in "
                    "libpmud(3). If it has one, pmuctl check --pid PID tells why it records nothing");
        else if (options->pid)
                say("no regions that you may see in process %u; pmuctl check --pid %u tells why",
                    options->pid, options->pid);
        else
                say("no regions that you may see; put PMUD_SCOPE(\"name\") into the code to watch, as in "
                    "libpmud(3). If it has one, pmuctl check --pid PID tells why it records nothing");
}

/* Returns EXIT_FAILURE if regions are missing from the report. */
static int print(const struct region_job *job, const struct report *report, bool is_merged,
                 struct pmud_error *error)
{
        const struct options *options = job->options;
        struct output_options output = options->output;

        output.merged = is_merged;

        int r = job->style ? explanations_print(report, job->style, &output, error)
                           : distributions_print(report, is_periodic(options), &output, error);
        if (job->style && job->folded) {
                folded_write(report, job->style->region, job->folded);
                fflush(job->folded);
        }
        if (job->style && job->trace)
                trace_add(job->trace, report, job->style->region);
        if (report_count_rows(report) == 0 && !options->json && report->lost.n_notes == 0)
                say_no_regions(options);
        return r >= 0 && losses_are_failures(&report->lost) ? EXIT_FAILURE : r;
}

static int print_sample(struct loop *loop, struct pmud_error *error)
{
        const struct region_job *job = loop->context;

        return is_held_back(job->options) ? 0 : print(job, &job->report, job->source.regions.merge, error);
}

/* Reads the regions once, for each interval, or for one run of the command. */
static int read_regions(struct region_job *job, struct pmud_error *error)
{
        const struct options *options = job->options;
        struct region_source *regions = &job->source;
        struct source source = { &source_regions, regions, job->events, &job->report };
        CLEANUP(loop_close)
        struct loop loop = LOOP_INIT(options, &source, 1, .is_periodic = is_periodic(options),
                                     .report = print_sample, .context = job);
        int r = loop_open(&loop, error);

        /* From inside a container, a process that the daemon knows may be out of sight. */
        if (r >= 0 && regions->watcher.set.n_files == 0)
                r = check_pid(options, error);
        /* Drop the spans from before the first interval, and their losses. The other losses go on. */
        if (r >= 0 && loop.is_periodic && !options->command) {
                r = loop_sample(&loop, error);
                losses_merge(&regions->watcher.set.lost, &job->report.lost, ~LOSSES_OF_PAST_SPANS);
        }
        r = r < 0 ? r : loop_run_to_end(&loop, error);

        /* A further run leaves these regions out. Orphans may keep them open, or their end be unseen yet. */
        regions->regions.after_id = MAX(regions->regions.after_id, regions->watcher.greatest_id);
        return r;
}

/* What the command's scopes will ask for. */
static const char *scope_events(const struct options *options)
{
        const char *inherited = getenv("PMUD_EVENTS");

        return options->events ?: inherited && *inherited ? inherited : "auto";
}

/*
 * A scope never fails its program, so a bad list of events would only show as an empty report after the whole
 * run. It is checked first. The events of -M join those that the command would have had, and must fit too.
 */
static int choose_events(struct region_job *job, struct pmud_error *error)
{
        const struct options *options = job->options;
        int r = 0;

        job->events = options->metrics ? job->events_with_metrics : options->events;
        if (options->metrics)
                r = metric_choice_require(&job->metrics, error)
                            ?: metric_choice_events(&job->metrics, scope_events(options), true, job->events_with_metrics, error)
                            ?: check_room(options, job->events, error);
        if (r < 0 || !job->events)
                return r;

        r = ask_check(options, job->events, 0, error);
        if (r >= 0 || (exit_code(error) != EXIT_DENIED && exit_code(error) != EXIT_BUSY))
                return r;
        /* The command may become another user, and counters may come free. */
        say("%s", error->message);
        *error = (struct pmud_error){ 0 };
        return 0;
}

/*
 * Without -e or -M nothing was checked before the run, since the command may have no scopes. Now that it has
 * ended, `pmuctl check --pid` can no longer tell why it opened no region.
 */
static void say_if_scopes_are_refused(const struct region_job *job)
{
        const struct options *options = job->options;
        struct pmud_error error = { 0 };

        if (job->source.regions.after_id == 0 && !job->events &&
            ask_check(options, scope_events(options), 0, &error) < 0)
                say("scopes with PMUD_EVENTS=%s are refused: %s", scope_events(options), error.message);
}

/* Adds the runs that --add-runs keeps. Returns how many there are, or a negative errno. */
static int take_earlier_runs(const struct options *options, struct region_report *all,
                             struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report earlier = { 0 };
        int r = report_file_load_earlier(&earlier, SAVED_REGIONS, options, error);

        if (r < 0 || earlier.report.time_ns == 0)
                return r;

        size_t runs = saved_runs(&earlier);
        return region_report_add_report(all, &earlier.report, runs == 1 ? 1 : 0) ?: (int)runs;
}

/* A run that fails is the last. It did other work than those before it, so it is left out, as in stat. */
static int repeat_command(struct region_job *job, struct region_report *all, struct pmud_error *error)
{
        const struct options *options = job->options;
        int earlier = take_earlier_runs(options, all, error), status = 0;

        if (earlier < 0)
                return earlier;
        for (unsigned run = earlier + 1, last = earlier + options->repeat; status == 0 && run <= last;
             run++) {
                status = read_regions(job, error);
                if (status > 0 && last > 1 && (run > 1 || job->report.time_ns))
                        say("%s ended with %d in run %u of %u, and is not run again%s", options->command[0],
                            status, run, last, run > 1 ? "; that run is left out" : "");
                if ((status == 0 || (status > 0 && run == 1)) &&
                    region_report_add_report(all, &job->report, run) < 0)
                        return pmud_fail_memory(error);
                report_clear(&job->report);
        }
        return status;
}

static int run_held_back(struct region_job *job, struct pmud_error *error)
{
        const struct options *options = job->options;
        CLEANUP(region_report_clear) struct region_report all = job->source.regions;
        const struct report *report = options->repeat ? &all.report : &job->report;
        int status = options->repeat ? repeat_command(job, &all, error) : read_regions(job, error);

        /* A command that could not be started leaves no report, and an earlier file as it was. */
        if (status < 0 || report->time_ns == 0)
                return status;

        int saved = report_file_save(report, SAVED_REGIONS, all.merge, status, options, error);
        int r = print(job, report, all.merge, error);
        return r < 0 ? r : saved ?: status ?: r;
}

static void set_machine(struct explanation_style *style, const struct saved_machine *machine)
{
        style->lacks_pmu = !machine->pmus[0];
        style->has_one_cpu = machine->cpus == 1;
}

static int show_saved(struct region_job *job, struct pmud_error *error)
{
        const struct options *options = job->options;
        CLEANUP(saved_clear) struct saved_report saved = { 0 };
        struct region_report *regions = &job->source.regions;
        int r = report_file_load(&saved, SAVED_REGIONS, options, error)
                        ?: metric_choice_open(&job->metrics, options, METRIC_OF_THREAD, error);

        if (r < 0)
                return r;
        if (job->style)
                set_machine(job->style, &saved.machine);
        if (region_report_add_report(regions, &saved.report, 0) < 0)
                return pmud_fail_memory(error);

        /* The metrics that were saved are results, which cannot be merged any further. */
        struct report shown = regions->report;
        if (!options->metrics) {
                shown.metrics = saved.report.metrics;
                shown.n_metrics = saved.report.n_metrics;
        }
        return print(job, &shown, regions->merge || saved.is_merged, error);
}

static int run_job(struct region_job *job, struct pmud_error *error)
{
        const struct options *options = job->options;
        struct region_report *regions = &job->source.regions;

        regions->only_new = is_periodic(options);
        regions->merge |= options->repeat > 0;
        regions->explain |= options->save != NULL;
        regions->packs = !is_held_back(options);
        job->source.with_places = regions->explain;
        job->source.with_stacks = job->style && (options->command || regions->only_new);
        regions->metrics = &job->metrics.list;
        if (options->load)
                return show_saved(job, error);

        int r = metric_choice_open(&job->metrics, options, METRIC_OF_THREAD, error);
        if (r >= 0 && options->command)
                r = choose_events(job, error);
        if (r >= 0 && options->loop)
                r = preload_into(options->command[0], true, error);
        if (r < 0)
                return r;

        r = is_held_back(options) ? run_held_back(job, error) : read_regions(job, error);
        if (r >= 0 && options->command)
                say_if_scopes_are_refused(job);
        return r;
}

static int reset(const struct options *options, struct pmud_error *error)
{
        Pmud__Wire__ResetRegions which = PMUD__WIRE__RESET_REGIONS__INIT;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };

        which.has_pid = options->pid != 0;
        which.pid = options->pid;
        return ask(options, &REQUEST(RESET_REGIONS, .reset_regions = &which), &reply, error);
}

static int run_regions(const struct options *options, struct pmud_error *error)
{
        CLEANUP(job_clear) struct region_job job = { options, .source.regions.merge = options->merge };
        int r = check_usage(options, error);

        if (r >= 0 && options->reset) {
                r = reset(options, error);
                if (!is_periodic(options) && !options->json)
                        return r < 0 ? r : check_pid(options, error);
        }
        return r < 0 ? r : run_job(&job, error);
}

const struct verb verb_regions = {
        .name = "regions",
        .synopsis = "[-- COMMAND...]",
        .summary = "distributions of regions: p50, p99, max",
        .help = "Shows each region's spans so far, a row per event, without disturbing its thread.\n"
                "With -i or -n: the spans of each interval. With a command: those of the command and its\n"
                "children, when it has ended or crashed; -e sets the events of its scopes. --merge adds up\n"
                "the regions of one user, label and name, with ended threads and workers. -r merges N runs, and\n"
                "--save then keeps each one's mean, from which pmuctl diff tells the noise.\n"
                "-M adds metrics, from each region's sums; a command's scopes then count their events too.\n"
                "--loop needs no change to the command: each turn of its event loop is a span.\n\n"
                "Quantiles are within 3.2%. EMPTY is what an empty span measures, and is part of every\n"
                "value. DROPPED spans had a gap, a write or a stop in them, and are part of none.\n"
                "A thread records ticks before it has its other events, so a region's COUNTs may differ.\n",
        .options = OPTION_JSON | OPTION_PID | OPTION_MERGE | OPTION_RESET | OPTION_HISTOGRAM |
                   OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT | OPTION_COMMAND | OPTION_EVENTS |
                   OPTION_METRICS | OPTION_REPEAT | OPTION_SAVE | OPTION_ADD_RUNS | OPTION_LOAD | OPTION_LOOP,
        .run = run_regions,
};

static int fail_to_write(const char *path, struct pmud_error *error)
{
        return pmud_fail(error, -EIO, "system", "cannot write %s: %m; choose a place that you can write to",
                         path);
}

/* Returns `result`, unless that is no error and the file could not be written. */
static int close_file(FILE *file, const char *path, int result, struct pmud_error *error)
{
        bool has_failed = file && ferror(file);

        has_failed |= file && fclose(file) != 0;
        return has_failed && result >= 0 ? fail_to_write(path, error) : result;
}

/* Opens the files of --folded and --trace first, so that a long run is not in vain. */
static int run_job_with_files(struct region_job *job, struct pmud_error *error)
{
        const struct options *options = job->options;
        FILE *trace_file = NULL;
        struct trace trace;
        int r = 0;

        if (options->folded && !(job->folded = fopen(options->folded, "we")))
                r = fail_to_write(options->folded, error);
        else if (options->trace && !(trace_file = fopen(options->trace, "we")))
                r = fail_to_write(options->trace, error);
        if (trace_file)
                trace_begin(job->trace = &trace, trace_file);
        r = r ?: run_job(job, error);
        if (trace_file && trace_end(take_pointer(&job->trace)) < 0 && r >= 0)
                r = fail_to_write(options->trace, error);
        return close_file(trace_file, options->trace, close_file(job->folded, options->folded, r, error),
                          error);
}

static int run_explain(const struct options *options, struct pmud_error *error)
{
        struct explanation_style style = {
                .width = terminal_width(options->output.out),
                .is_window = is_periodic(options),
                .in_full = options->n_arguments > 0,
                .region = options->n_arguments > 0 ? options->arguments[0] : NULL,
        };
        CLEANUP(job_clear)
        struct region_job job = { options, &style,
                                  .source.regions = { .merge = true, .by_service = true, .explain = true } };
        struct saved_machine machine;

        if (!options->load && !options->json && describe_this_machine(&machine, NULL) >= 0)
                set_machine(&style, &machine);
        return check_usage(options, error) ?: run_job_with_files(&job, error);
}

static bool has_region(const char *socket, const char *name)
{
        const struct options options = { .socket = socket };
        CLEANUP(job_clear)
        struct region_job job = { &options, .source.regions = { .merge = true, .name = name } };
        struct source source = { &source_regions, &job.source, NULL, &job.report };
        CLEANUP(loop_close) struct loop loop = LOOP_INIT(&options, &source, 1);
        struct pmud_error error = { 0 };

        return loop_open(&loop, &error) >= 0 && loop_sample(&loop, &error) >= 0 && job.report.n_rows > 0;
}

/* A bare name is run only if an option needs a command, since a region may well be called "shutdown". */
static bool explains_command(const struct options *so_far, char **words)
{
        if (so_far->n_arguments > 0 || so_far->pid || so_far->load)
                return false;
        for (char **word = words + 1; *word; word++)
                if (strcmp(*word, "--") == 0)
                        return false;
        if (so_far->loop || so_far->events || so_far->repeat)
                return true;
        return strchr(*words, '/') && is_program(*words) && !has_region(so_far->socket, *words);
}

const struct verb verb_explain = {
        .name = "explain",
        .synopsis = "[REGION] [-- CMD]",
        .summary = "why the slow spans were slow, and what to try",
        .help = "Says for each region where its slowest spans (about 1%) lost their time and what to try\n"
                "next, and lists the worst of them beside a typical one. With REGION: only that one, with\n"
                "more of its spans. With -i or -n: the spans of each interval. With a command: those of\n"
                "the command and its children, when it has ended or crashed; -e sets the events of its\n"
                "scopes. A region's threads are merged, ended ones too. -M adds metrics of all spans.\n"
                "--loop needs no change to the command: each turn of its event loop is a span.\n\n"
                "A slow span's excess is divided among causes, which pmuctl(1) lists. With a command or -i,\n"
                "stacks show the code at which it was lost, in the processes that you may debug.\n",
        .options = OPTION_JSON | OPTION_PID | OPTION_INTERVAL | OPTION_COUNT | OPTION_OUTPUT |
                   OPTION_COMMAND | OPTION_EVENTS | OPTION_METRICS | OPTION_REPEAT | OPTION_SAVE |
                   OPTION_ADD_RUNS | OPTION_LOAD | OPTION_LOOP | OPTION_FOLDED | OPTION_TRACE,
        .max_arguments = 1,
        .starts_command = explains_command,
        .run = run_explain,
};
