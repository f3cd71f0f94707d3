/* pmuctl metrics: one scrape of the daemon's figures and the regions, as export would serve them. */
#include <inttypes.h>
#include <string.h>

#include "base/array.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/watcher.h"
#include "client/pmuctl/verbs/saved.h"
#include "client/pmuctl/verbs/verbs.h"

/* The samples of one metric, gathered because the format wants them together and each only once. */
struct samples {
        struct sample {
                char *labels;
                uint64_t value;
        } * all;
        size_t n;
        bool out_of_memory;
};

enum {
        REFUSALS,
        USER_LEASES,
        USER_GAPS,
        USER_FEEDS,
        CPU_COUNTERS,
        CPU_FREE,
        N_FAMILIES,
};

static const struct {
        const char *name, *type, *help;
} families[N_FAMILIES] = {
        [REFUSALS] = { "pmud_refusals_total", "counter", "Requests turned away since the daemon started." },
        [USER_LEASES] = { "pmud_user_leases", "gauge", "Leases, by holder." },
        [USER_GAPS] = { "pmud_user_lease_gaps", "gauge", "Breaks in counting that present leases have had." },
        [USER_FEEDS] = { "pmud_user_feeds", "gauge", "Subscriptions to feeds, by holder." },
        [CPU_COUNTERS] = { "pmud_cpu_counters", "gauge", "General counters of a CPU." },
        [CPU_FREE] = { "pmud_cpu_counters_free", "gauge",
                       "Counters that a new thread could lease on a CPU." },
};

/* Takes `labels`. */
static void add_sample(struct samples *samples, char *labels, uint64_t value)
{
        if (labels && APPEND(samples->all, samples->n)) {
                samples->all[samples->n - 1] = (struct sample){ labels, value };
                return;
        }
        free(labels);
        samples->out_of_memory = true;
}

static int compare_samples(const void *a, const void *b)
{
        return strverscmp(((const struct sample *)a)->labels, ((const struct sample *)b)->labels);
}

static void write_samples(FILE *out, const char *name, struct samples *samples)
{
        uint64_t sum = 0;

        qsort(samples->all, samples->n, sizeof(samples->all[0]), compare_samples);
        for (size_t i = 0; i < samples->n; i++) {
                sum += samples->all[i].value;
                if (i + 1 < samples->n && strcmp(samples->all[i].labels, samples->all[i + 1].labels) == 0)
                        continue;
                fprintf(out, "%s{%s} %" PRIu64 "\n", name, samples->all[i].labels, sum);
                sum = 0;
        }
}

static void add_holding(struct samples *samples, const Pmud__Wire__Holding *holding)
{
        struct formatted user = format_user(holding->uid);

        if (strcmp(holding->kind, "feed") == 0 || strcmp(holding->kind, "cgroups") == 0) {
                add_sample(&samples[USER_FEEDS],
                           prometheus_labels("user", user.text, "label", holding->label ?: "", "state",
                                             holding->state ?: "", NULL),
                           1);
                return;
        }
        add_sample(&samples[USER_LEASES],
                   prometheus_labels("user", user.text, "label", holding->label ?: "", "method",
                                     holding->method ?: "", "state", holding->state ?: "", NULL),
                   1);
        add_sample(&samples[USER_GAPS],
                   prometheus_labels("user", user.text, "label", holding->label ?: "", NULL), holding->gaps);
}

static int add_page(struct frame *page, void *context, struct pmud_error *error)
{
        const Pmud__Wire__Reply *reply = frame_reply(page);
        struct samples *samples = context;

        for (size_t i = 0; i < reply->n_holdings; i++)
                add_holding(samples, reply->holdings[i]);
        for (size_t i = 0; i < reply->n_cpus; i++) {
                const Pmud__Wire__Cpu *cpu = reply->cpus[i];
                char number[16];

                if (!cpu->has_counters || !cpu->has_free)
                        continue;
                snprintf(number, sizeof(number), "%" PRIu32, cpu->cpu);
                add_sample(&samples[CPU_COUNTERS],
                           prometheus_labels("cpu", number, "pmu", cpu->pmu ?: "", NULL), cpu->counters);
                add_sample(&samples[CPU_FREE], prometheus_labels("cpu", number, "pmu", cpu->pmu ?: "", NULL),
                           cpu->free);
        }
        return 0;
}

static void write_status(FILE *out, const Pmud__Wire__Status *status)
{
        const struct {
                const char *name, *type, *help;
                uint64_t value;
        } figures[] = {
                { "pmud_start_time_seconds", "gauge", "When the daemon started.",
                  status->started_ns / NS_PER_S },
                { "pmud_clients", "gauge", "Processes that hold a lease or a feed.", status->clients },
                { "pmud_leases", "gauge", "Leases of all users.", status->leases },
                { "pmud_feeds", "gauge", "Subscriptions to feeds, of all users.", status->feeds },
                { "pmud_feed_counters", "gauge", "Kernel events behind all feeds.", status->feed_counters },
                { "pmud_regions", "gauge", "Regions of all users.", status->regions },
                { "pmud_grants_total", "counter", "Requests granted since the daemon started.",
                  status->grants },
        };

        for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
                prometheus_family(out, figures[i].name, figures[i].type, figures[i].help);
                fprintf(out, "%s %" PRIu64 "\n", figures[i].name, figures[i].value);
        }
}

static int gather(FILE *out, struct samples *samples, const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_connection_putp) struct connection *held = NULL;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        const Pmud__Wire__Status *status;
        int r = pmud_connection_get(&held, options->socket, error);

        if (r >= 0)
                r = ask_status(options, &reply, error);
        if (r < 0)
                return r;
        status = frame_reply(&reply)->status;
        write_status(out, status);
        for (size_t i = 0; i < status->n_refusals; i++)
                add_sample(&samples[REFUSALS], prometheus_labels("reason", status->refusals[i]->reason, NULL),
                           status->refusals[i]->count);

        r = ask_pages(options, QUERY(HOLDINGS), add_page, samples, error);
        return r < 0 ? r : ask_pages(options, QUERY(CPUS), add_page, samples, error);
}

int prometheus_write_daemon(FILE *out, const struct options *options, struct pmud_error *error)
{
        struct samples samples[N_FAMILIES] = { 0 };
        int r = gather(out, samples, options, error);

        for (size_t i = 0; i < N_FAMILIES; i++) {
                if (r >= 0 && samples[i].out_of_memory)
                        r = pmud_fail_memory(error);
                if (r >= 0)
                        prometheus_family(out, families[i].name, families[i].type, families[i].help);
                if (r >= 0 && samples[i].n > 0)
                        write_samples(out, families[i].name, &samples[i]);
                while (samples[i].n > 0)
                        free(samples[i].all[--samples[i].n].labels);
                free(samples[i].all);
        }
        return r;
}

static int write_regions(const struct report *report, FILE *out)
{
        CLEANUP(series_clear) struct series_set series = { 0 };

        series_add(&series, report, true);
        series_write(&series, out);
        losses_say(&series.lost);
        return losses_of_regions(&series.lost) ? EXIT_FAILURE : 0;
}

static int show_saved(const struct options *options, struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report saved = { 0 };
        int r = report_file_load(&saved, SAVED_REGIONS, options, error);

        return r < 0 ? r : write_regions(&saved.report, options->output.out);
}

static int run_metrics(const struct options *options, struct pmud_error *error)
{
        if (options->load)
                return show_saved(options, error);

        CLEANUP(report_clear) struct report report = { 0 };
        struct region_source regions = {
                { .merge = true, .by_service = true, .by_spelling = true, .explain = true }
        };
        struct source source = { &source_regions, &regions, NULL, &report };
        CLEANUP(loop_close) struct loop loop = LOOP_INIT(options, &source, 1);
        int r = loop_open(&loop, error) ?: loop_sample(&loop, error) ?: prometheus_write_daemon(options->output.out, options, error);

        return r < 0 ? r : write_regions(&report, options->output.out);
}

const struct verb verb_metrics = {
        .name = "metrics",
        .summary = "print the series for Prometheus, once",
        .help = "Prints leases, feeds, refusals, free counters, and the regions' histograms and slow\n"
                "spans in Prometheus's text format. A histogram holds the spans of ended threads and\n"
                "workers for as long as their process or master lives; pmuctl export keeps them for longer.\n"
                "With --load: only the regions of a saved report.\n"
                "It has nothing to do with the formulas of -M.\n",
        .options = OPTION_OUTPUT | OPTION_LOAD,
        .run = run_metrics,
};
