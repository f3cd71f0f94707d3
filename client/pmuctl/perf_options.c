#include <string.h>

#include "base/util.h"
#include "client/pmuctl/options.h"
#include "client/pmuctl/perf_options.h"

#define BY_CPU "use -a -A for each CPU's counts"
#define ALL_SHOWN "-M shows each metric below its events; pick the rows out of --json"
#define BY_SHELL "put those steps in a script, around pmuctl stat"
#define BY_REGION "mark that part with PMUD_SCOPE and use pmuctl regions, or attach later with -p"

static const struct {
        char letter;
        const char *name, *nearest;
} unserved[] = {
        { 0, "all-kernel", "add :k to each event" },
        { 0, "all-user", "leave it out: events count in user mode unless they have :k" },
        { 0, "append", "use -o - and the shell's >>" },
        { 'B', "big-num", "leave it out: the table groups digits, and -x and --json do not" },
        { 0, "no-big-num", "use -x or --json for plain digits" },
        { 'b', "bpf-prog", "count the CPUs that it runs on, with -C and events that have :k" },
        { 0, "bpf-counters", "leave it out: pmud shares the counters of -a among all readers" },
        { 0, "for-each-cgroup", "use --cgroup, or pmuctl export --cgroups PATTERN" },
        { 0, "control", BY_REGION },
        { 0, "cputype", "name the PMU in the event, as in cpu_core/cycles/" },
        { 'D', "delay", BY_REGION },
        { 0, "filter", "pmud counts no tracepoints but the events interrupts and softirqs" },
        { 'g', "group", "leave it out: a count that was multiplexed is marked" },
        { 0, "hybrid-merge", "leave it out: an event is summed over the kinds of core" },
        { 0, "interval-clear", "use pmuctl top" },
        { 'i', "no-inherit", "use -t for one thread, or -I MS for an interval" },
        { 0, "iostat", "use pmuctl bandwidth" },
        { 0, "json-output", "use --json" },
        { 0, "log-fd", "use -o /dev/fd/N" },
        { 0, "metrics", "use -M METRICS; pmuctl events --metrics lists them" },
        { 0, "metric-only", ALL_SHOWN },
        { 0, "metric-no-group", "use --passes for metrics that do not fit the counters" },
        { 0, "metric-no-merge", "use --passes for metrics that do not fit the counters" },
        { 0, "no-merge", "use --json, whose \"domains\" has each socket's count" },
        { 'n', "null", "use -e ticks for the time alone, or --interval-count N to end -I" },
        { 0, "per-cache", BY_CPU },
        { 0, "per-cluster", BY_CPU },
        { 0, "per-core", BY_CPU },
        { 0, "per-die", BY_CPU },
        { 0, "per-node", BY_CPU },
        { 0, "per-socket", BY_CPU ", or pmuctl watch for each socket's uncore events" },
        { 0, "pfm-events", "use -e, which takes libpfm4's names too" },
        { 0, "post", BY_SHELL },
        { 0, "pre", BY_SHELL },
        { 0, "quiet", "use -o /dev/null" },
        { 0, "scale", "counts are never scaled; use --passes for metrics that do not fit the counters" },
        { 0, "no-scale", "leave it out: counts are never scaled" },
        { 0, "summary", "run it without -I for the totals" },
        { 'S', "sync", BY_SHELL },
        { 0, "table", "use -r with --json, whose \"runs\" has each run's value" },
        { 0, "td-level", "use -M topdown" },
        { 0, "timeout", "give sleep SECONDS as the command, or run yours under timeout(1)" },
        { 0, "topdown", "use -M topdown" },
        { 'T', "transaction", "name those events with -e; pmuctl events lists them" },
        { 'v', "verbose", "pmuctl encode EVENTS shows what is opened" },
};

int perf_option_refuse(const char *verb, int letter, const char *name, struct pmud_error *error)
{
        size_t length = name ? strcspn(name, "=") : 0;

        for (size_t i = 0; verb && strcmp(verb, "stat") == 0 && i < ARRAY_SIZE(unserved); i++) {
                if (letter && letter == unserved[i].letter)
                        return fail_usage(error, "stat does not take perf's -%c; %s", letter,
                                          unserved[i].nearest);
                if (name && length == strlen(unserved[i].name) &&
                    strncmp(name, unserved[i].name, length) == 0)
                        return fail_usage(error, "stat does not take perf's --%s; %s", unserved[i].name,
                                          unserved[i].nearest);
        }
        return 0;
}
