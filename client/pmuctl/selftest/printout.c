/* The printout of pmuctl selftest: the machine, its core PMUs, and a row for each check. */
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/selftest/selftest.h"

static const struct column summary_columns[] = {
        { "ok", "Result" },
        { "passed" },
        { "failed" },
        { "skipped" },
        { "version", "pmud" },
        { "pmuctl_version", "pmuctl" },
        { "kernel", "Kernel" },
        { "architecture", "Architecture" },
        { "processor", "Processor" },
        { "board", "Board" },
        { "virtual", "Virtual" },
        { "reads_trap" },
        { "counter_read_ns", "Counter read" },
        { "nmi_watchdog", "nmi_watchdog" },
        { "perf_event_paranoid", "perf_event_paranoid" },
        { "access_switch" },
        { "access_value", "Access switch" },
        { "cores" },
        { "checks" },
};

static const struct column core_columns[] = {
        { "pmu", "CORE PMU" },
        { "cpus", "CPUS" },
        { "cpu_id", "CPU ID" },
        { "counters", "COUNTERS", COLUMN_RIGHT },
        { "fixed", "FIXED" },
        { "method", "METHOD" },
        { "excludes_kernel", "EXCLUDES KERNEL" },
};

static const struct column check_columns[] = {
        { "check", "CHECK" },
        { "pmu", "PMU" },
        { "cpus", "CPUS" },
        { "result", "RESULT" },
        { "expected_min", "EXPECTED", COLUMN_RIGHT },
        { "expected_max" },
        { "seen", "SEEN", COLUMN_RIGHT },
        { "note", "NOTE", COLUMN_WRAP },
};

static const char *const verdict_names[] = {
        [VERDICT_FAILED] = "failed",
        [VERDICT_PASSED] = "passed",
        [VERDICT_SKIPPED] = "skipped",
};

void printout_init(struct printout *printout)
{
        *printout = (struct printout){
                .cores = TABLE(TABLE_LIST, core_columns),
                .checks = TABLE(TABLE_LIST, check_columns),
        };
}

void printout_clear(struct printout *printout)
{
        table_freep(&printout->cores);
        table_freep(&printout->checks);
}

static void add_text_if_known(struct table *table, const char *text)
{
        table_text(table, text[0] ? text : NULL);
}

void printout_add_core(struct printout *printout, const struct tested_core *core)
{
        const Pmud__Wire__Core *about = core->about;
        struct table *table = printout->cores;

        table_text(table, about->pmu);
        table_text(table, about->cpus);
        add_text_if_known(table, core->cpu_id);
        table_uint_if(table, about->has_counters, about->counters);
        table_texts(table, about->fixed, about->n_fixed);
        table_text(table, about->method);
        table_bool(table, about->excludes_kernel);
}

static void add_figures(struct table *table, const struct outcome *outcome)
{
        table_count(table, outcome->least);
        if (outcome->most == NO_LIMIT)
                table_shown_as(table, "%s or more", format_count(outcome->least).text);
        else if (outcome->most != outcome->least)
                table_shown_as(table, "%s to %s", format_count(outcome->least).text,
                               format_count(outcome->most).text);
        table_uint_if(table, outcome->most != NO_LIMIT, outcome->most);
        table_count(table, outcome->seen);
}

void printout_add_check(struct printout *printout, const char *name, const char *pmu, const struct cpus *cpus,
                        const struct outcome *outcome)
{
        struct table *table = printout->checks;

        printout->verdicts[outcome->verdict]++;
        table_text(table, name);
        table_text(table, pmu);
        table_cpus(table, cpus);
        table_text(table, verdict_names[outcome->verdict]);
        if (outcome->verdict == VERDICT_FAILED)
                table_shown_as(table, "FAILED");
        if (outcome->has_figures)
                add_figures(table, outcome);
        else
                for (int i = 0; i < 3; i++)
                        table_null(table);
        add_text_if_known(table, outcome->note);
}

static void add_verdict(struct table *table, const unsigned *verdicts, bool ok)
{
        const char *verdict = verdicts[VERDICT_FAILED] > 0 ? "FAILED" : "no count could be checked";

        table_bool(table, ok);
        table_shown_as(table, "%s (%u passed, %u failed, %u skipped)", ok ? "ok" : verdict,
                       verdicts[VERDICT_PASSED], verdicts[VERDICT_FAILED], verdicts[VERDICT_SKIPPED]);
        table_uint(table, verdicts[VERDICT_PASSED]);
        table_uint(table, verdicts[VERDICT_FAILED]);
        table_uint(table, verdicts[VERDICT_SKIPPED]);
}

static void add_host(struct table *table, const struct host *host)
{
        add_text_if_known(table, host->system.release);
        add_text_if_known(table, host->system.machine);
        add_text_if_known(table, host->processor);
        add_text_if_known(table, host->board);
        table_bool(table, host->is_virtual);
        if (!host->is_virtual)
                table_shown_as(table, "no sign of it");
        table_bool(table, pmud_costs_reads_trap(&host->costs));
        table_unless_0(table, host->costs.read_ns);
        if (host->costs.read_ns)
                table_shown_as(table, "%s%s", format_quantity(host->costs.read_ns, "ns").text,
                               pmud_costs_reads_trap(&host->costs)
                                       ? ", so the PMU is virtual: each read traps"
                                       : "");
        table_double(table, host->watchdog);
        table_double(table, host->paranoid);
        table_text(table, host->switch_path);
        add_text_if_known(table, host->switch_value);
        if (host->switch_path)
                table_shown_as(table, "%s is %s", host->switch_path,
                               host->switch_value[0] ? host->switch_value : "empty or unreadable");
        else
                table_shown_as(table, "none");
}

int printout_print(struct printout *printout, const struct options *options, const struct host *host,
                   const char *daemon_version, bool ok, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_RECORD, summary_columns);
        struct table *parts[] = { printout->cores, printout->checks };

        add_verdict(table, printout->verdicts, ok);
        table_text(table, daemon_version);
        table_text(table, PMUD_VERSION);
        add_host(table, host);
        for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
                table_nest(table, parts[i]);

        int r = table_print(table, &options->output, error);
        for (size_t i = 0; r >= 0 && !options->json && i < ARRAY_SIZE(parts); i++)
                if (table_rows(parts[i]) > 0) {
                        fputc('\n', options->output.out);
                        r = table_print(parts[i], &options->output, error);
                }
        return r;
}
