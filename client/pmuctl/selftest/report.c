#include "client/pmuctl/selftest/report.h"
#include "client/pmuctl/format.h"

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

static const char *const outcome_names[] = {
        [OUTCOME_FAILED] = "failed",
        [OUTCOME_PASSED] = "passed",
        [OUTCOME_SKIPPED] = "skipped",
};

void report_init(struct report *report)
{
        *report = (struct report){
                .cores = table_new(TABLE_LIST, core_columns, ARRAY_SIZE(core_columns)),
                .checks = table_new(TABLE_LIST, check_columns, ARRAY_SIZE(check_columns)),
        };
}

void report_clear(struct report *report)
{
        table_freep(&report->cores);
        table_freep(&report->checks);
}

static void add_text_if_known(struct table *table, const char *text)
{
        table_text(table, text[0] ? text : NULL);
}

void report_add_core(struct report *report, const struct target *target)
{
        const Pmud__Wire__Core *core = target->core;
        struct table *table = report->cores;

        table_text(table, core->pmu);
        table_text(table, core->cpus);
        add_text_if_known(table, target->cpu_id);
        table_uint_if(table, core->has_counters, core->counters);
        table_texts(table, core->fixed, core->n_fixed);
        table_text(table, core->method);
        table_bool(table, core->excludes_kernel);
}

static void add_figures(struct table *table, const struct result *result)
{
        struct formatted least = format_count(result->least);

        table_uint(table, result->least);
        if (result->most == NO_LIMIT)
                table_shown_as(table, "%s or more", least.text);
        else if (result->most == result->least)
                table_shown_as(table, "%s", least.text);
        else
                table_shown_as(table, "%s to %s", least.text, format_count(result->most).text);
        table_uint_if(table, result->most != NO_LIMIT, result->most);
        table_uint(table, result->seen);
        table_shown_as(table, "%s", format_count(result->seen).text);
}

void report_add_check(struct report *report, const char *name, const char *pmu, const struct cpus *cpus,
                      const struct result *result)
{
        struct table *table = report->checks;

        report->outcomes[result->outcome]++;
        table_text(table, name);
        table_text(table, pmu);
        inspection_cell_cpus(table, cpus);
        table_text(table, outcome_names[result->outcome]);
        if (result->outcome == OUTCOME_FAILED)
                table_shown_as(table, "FAILED");
        if (result->has_figures)
                add_figures(table, result);
        else
                for (int i = 0; i < 3; i++)
                        table_null(table);
        add_text_if_known(table, result->note);
}

static void add_verdict(struct table *table, const unsigned *outcomes, bool ok)
{
        const char *verdict = outcomes[OUTCOME_FAILED] > 0 ? "FAILED" : "no count could be checked";

        table_bool(table, ok);
        table_shown_as(table, "%s (%u passed, %u failed, %u skipped)", ok ? "ok" : verdict,
                       outcomes[OUTCOME_PASSED], outcomes[OUTCOME_FAILED], outcomes[OUTCOME_SKIPPED]);
        table_uint(table, outcomes[OUTCOME_PASSED]);
        table_uint(table, outcomes[OUTCOME_FAILED]);
        table_uint(table, outcomes[OUTCOME_SKIPPED]);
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

int report_print(struct report *report, const struct options *options, const struct host *host,
                 const char *daemon_version, bool ok, struct pmud_error *error)
{
        CLEANUP(table_freep)
        struct table *table = table_new(TABLE_RECORD, summary_columns, ARRAY_SIZE(summary_columns));
        struct table *parts[] = { report->cores, report->checks };

        add_verdict(table, report->outcomes, ok);
        table_text(table, daemon_version);
        table_text(table, PMUD_VERSION);
        add_host(table, host);
        for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
                table_nest(table, parts[i]);

        int r = table_print(table, options, error);
        for (size_t i = 0; r >= 0 && !options->json && i < ARRAY_SIZE(parts); i++)
                if (table_rows(parts[i]) > 0) {
                        fputc('\n', options->out);
                        r = table_print(parts[i], options, error);
                }
        return r;
}
