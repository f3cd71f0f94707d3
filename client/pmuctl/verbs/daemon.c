/* The verbs about the daemon and its CPUs: status, cpus and access. */
#include <inttypes.h>
#include <string.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verbs/verbs.h"
#include "proto/costs.h"

static const struct column status_columns[] = {
        { "version", "Version" },
        { "pid", "PID" },
        { "socket", "Socket" },
        { "started_ns", "Started" },
        { "leases", "Leases" },
        { "feeds", "Feeds" },
        { "regions", "Regions" },
        { "clients", "Clients" },
        { "connections", "Connections" },
        { "stack_viewers", "Stack viewers" },
        { "grants", "Grants" },
        { "refused", "Refusals" },
        { "feed_counters" },
        { "samples" },
        { "ticks_hz", "Ticks" },
        { "uncore_pmus", "Uncore PMUs" },
        { "note", "Core PMU" },
        { "scopes_method", "Scopes" },
        { "scopes_note" },
        { "fault_ns", "Page fault" },
        { "interrupt_ns", "Interrupt" },
        { "syscall_ns", "System call" },
        { "counter_read_ns", "Counter read" },
        { "counter_switch_ns", "Counter switch" },
        { "reads_trap" },
        { "cores" },
        { "refusals" },
        { "accounts" },
};

static const struct column core_columns[] = {
        { "pmu", "CORE PMU" },
        { "cpus", "CPUS" },
        { "counters", "COUNTERS", COLUMN_RIGHT },
        { "fixed", "FIXED", COLUMN_OPTIONAL },
        { "method", "METHOD" },
        { "excludes_kernel" },
        { "note", "NOTE", COLUMN_OPTIONAL | COLUMN_WRAP },
};

static const struct column refusal_columns[] = {
        { "reason", "REFUSED AS" },
        { "count", "TIMES", COLUMN_RIGHT },
};

static const struct column account_columns[] = {
        { "uid", "USER" },
        { "connections", "CONNECTIONS", COLUMN_RIGHT },
        { "leases", "LEASES", COLUMN_RIGHT },
        { "feeds", "FEEDS", COLUMN_RIGHT },
        { "memory", "MEMORY", COLUMN_RIGHT },
        { "region_files", "REGION-FILES", COLUMN_RIGHT },
};

static struct table *list_cores(const Pmud__Wire__Status *status)
{
        struct table *table = TABLE(TABLE_LIST, core_columns);

        for (size_t i = 0; i < status->n_cores; i++) {
                const Pmud__Wire__Core *core = status->cores[i];

                table_text(table, core->pmu);
                table_text(table, core->cpus);
                table_uint_if(table, core->has_counters, core->counters);
                table_texts(table, core->fixed, core->n_fixed);
                table_text(table, core->method);
                table_bool(table, core->excludes_kernel);
                table_text(table, core->note);
        }
        return table;
}

static struct table *list_refusals(const Pmud__Wire__Status *status)
{
        struct table *table = TABLE(TABLE_LIST, refusal_columns);

        for (size_t i = 0; i < status->n_refusals; i++) {
                table_text(table, status->refusals[i]->reason);
                table_uint(table, status->refusals[i]->count);
        }
        return table;
}

static struct table *list_accounts(const Pmud__Wire__Status *status)
{
        struct table *table = TABLE(TABLE_LIST, account_columns);

        for (size_t i = 0; i < status->n_accounts; i++) {
                const Pmud__Wire__Account *account = status->accounts[i];

                table_uid(table, true, account->uid);
                table_uint(table, account->connections);
                table_uint(table, account->leases);
                table_uint(table, account->feeds);
                table_uint(table, account->memory);
                table_shown_as(table, "%s", format_quantity((double)account->memory, "B").text);
                table_uint_if(table, account->has_region_files, account->region_files);
        }
        return table;
}

static void add_cost(struct table *table, uint32_t ns, const char *remark)
{
        table_uint_if(table, ns != 0, ns);
        if (ns != 0)
                table_shown_as(table, "%s%s", format_quantity(ns, "ns").text, remark);
}

/* How scopes get the events of the operating system, and the costs by which they are judged. */
static void add_scopes(struct table *table, const Pmud__Wire__Status *status)
{
        struct machine_costs costs = status_costs(status);

        table_text(table, status->recorder ? "recorder" : "ring");
        if (status->recorder)
                table_shown_as(table, "get the recorder");
        else if (status->recorder_note)
                table_shown_as(table, "get the rings, since %s", status->recorder_note);
        else
                table_shown_as(table, "get the rings");
        table_text(table, status->recorder_note);

        add_cost(table, costs.fault_ns, "");
        add_cost(table, costs.interrupt_ns, " or more");
        add_cost(table, costs.syscall_ns, "");
        add_cost(table, costs.read_ns,
                 pmud_costs_reads_trap(&costs)
                         ? ", so the PMU is virtual: reads trap, and auto leaves its events out"
                         : "");
        add_cost(table, costs.switch_ns, " more for a thread with cycles and instructions");
        table_bool(table, pmud_costs_reads_trap(&costs));
}

static struct table *describe_daemon(const Pmud__Wire__Status *status, const char *socket)
{
        struct table *table = TABLE(TABLE_RECORD, status_columns);

        table_text(table, status->version);
        table_uint_if(table, status->pid != 0, status->pid);
        table_text(table, socket);
        table_time(table, status->started_ns);
        table_uint(table, status->leases);
        table_uint(table, status->feeds);
        if (status->feeds > 0)
                table_shown_as(table, "%" PRIu32 " (counters behind them: %" PRIu32 ")", status->feeds,
                               status->feed_counters);
        table_uint(table, status->regions);
        table_uint(table, status->clients);
        table_uint(table, status->connections);
        table_uint(table, status->stack_viewers);
        table_uint(table, status->grants);
        table_uint(table, status_refusals(status));
        table_uint(table, status->feed_counters);
        table_uint(table, status->samples);
        table_uint_if(table, status->ticks_hz != 0, status->ticks_hz);
        if (status->ticks_hz != 0)
                table_shown_as(table, "%g MHz", (double)status->ticks_hz / 1e6);
        table_uint(table, status->uncore_pmus);
        table_text(table, status->note);
        add_scopes(table, status);
        return table;
}

static int run_status(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(options, &reply, error);

        if (r < 0)
                return r;

        const Pmud__Wire__Status *status = frame_reply(&reply)->status;
        CLEANUP(table_freep) struct table *table = describe_daemon(status, pmud_socket_path(options->socket));
        struct table *parts[] = { list_cores(status), list_refusals(status), list_accounts(status) };

        for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
                table_nest(table, parts[i]);
        r = table_print(table, &options->output, error);
        for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
                if (r >= 0 && !options->json && table_rows(parts[i]) > 0) {
                        fputc('\n', options->output.out);
                        r = table_print(parts[i], &options->output, error);
                }
                table_freep(&parts[i]);
        }
        return r;
}

const struct verb verb_status = {
        .name = "status",
        .summary = "is it running, and what can this machine do (the default)",
        .help = "Shows the daemon, what it has granted and refused, each core PMU with its counters and\n"
                "read method, and what each user holds. Only root sees other users' accounts. It says\n"
                "whether scopes get the recorder or the rings, and what a page fault, an interrupt and\n"
                "hardware counters cost here.\n",
        .options = OPTION_JSON,
        .run = run_status,
};

static const struct column cpu_columns[] = {
        { "cpu", "CPU", COLUMN_RIGHT },   { "pmu", "PMU" },       { "counters", "COUNTERS", COLUMN_RIGHT },
        { "free", "FREE", COLUMN_RIGHT }, { "access", "ACCESS" },
};

struct listing {
        struct table *table;
        const struct cpus *only;
};

static int add_cpus(struct frame *page, void *context, struct pmud_error *error)
{
        const struct listing *listing = context;
        struct table *table = listing->table;

        for (size_t i = 0; i < frame_reply(page)->n_cpus; i++) {
                const Pmud__Wire__Cpu *cpu = frame_reply(page)->cpus[i];

                if (listing->only && !pmud_cpus_has(listing->only, (int)cpu->cpu))
                        continue;
                table_uint(table, cpu->cpu);
                table_text(table, cpu->pmu);
                table_uint_if(table, cpu->has_counters, cpu->counters);
                table_uint_if(table, cpu->has_free, cpu->free);
                table_bool(table, cpu->access);
                table_shown_as(table, "%s", cpu->access ? "on" : "off");
        }
        return 0;
}

/* `only` may be NULL. With `survey`, the daemon first looks for counters that other programs hold. */
static int capacity_print(const struct options *options, const struct cpus *only, bool survey,
                          struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, cpu_columns);
        Pmud__Wire__Query query = QUERY(CPUS);

        query.has_survey = query.survey = survey;
        int r = ask_pages(options, query, add_cpus, &(struct listing){ table, only }, error);
        return r < 0 ? r : table_print(table, &options->output, error);
}

static int parse_cpus(const char *text, struct cpus *ret, struct pmud_error *error)
{
        if (pmud_cpus_parse(ret, text) < 0 || pmud_cpus_empty(ret))
                return fail_usage(error,
                                  "bad list of CPUs \"%.64s\"; write it like 0-3,8, with numbers below %d",
                                  text, CPUS_MAX);
        return 0;
}

static int run_cpus(const struct options *options, struct pmud_error *error)
{
        struct cpus only;
        int r = options->cpus ? parse_cpus(options->cpus, &only, error) : 0;

        return r < 0 ? r : capacity_print(options, options->cpus ? &only : NULL, true, error);
}

const struct verb verb_cpus = {
        .name = "cpus",
        .summary = "counters and access per CPU",
        .help = "Shows each online CPU's general counters, how many of them a new thread could lease there,\n"
                "and whether inline reads are granted there. For root, the daemon first looks for counters\n"
                "that other programs hold, which interrupts each CPU briefly.\n",
        .options = OPTION_JSON | OPTION_CPUS,
        .run = run_cpus,
};

static int run_access(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__SetAccess access = PMUD__WIRE__SET_ACCESS__INIT;
        const char *word = options->arguments[0];
        struct cpus cpus;

        access.on = strcasecmp(word, "on") == 0;
        access.cpus = options->arguments[1];
        if (!access.on && strcasecmp(word, "off") != 0)
                return fail_usage(error, "\"%.64s\" is neither on nor off; run pmuctl access on|off CPUS",
                                  word);

        bool all = strcmp(access.cpus, "all") == 0;
        int r = all ? 0 : parse_cpus(access.cpus, &cpus, error);
        if (r >= 0)
                r = ask(options, &REQUEST(SET_ACCESS, .set_access = &access), &reply, error);
        return r < 0 ? r : capacity_print(options, all ? NULL : &cpus, false, error);
}

const struct verb verb_access = {
        .name = "access",
        .synopsis = "on|off CPUS",
        .summary = "grant inline reads on these CPUs, or stop",
        .help = "Sets whether inline reads are granted on CPUS, such as 0-3,8. It is for root. A thread "
                "that\n"
                "may run on a CPU that is off is served by read(2). Off is refused while an inline lease\n"
                "depends on one of the CPUs. To keep the setting, put it in pmud.conf.\n",
        .options = OPTION_JSON,
        .min_arguments = 2,
        .max_arguments = 2,
        .run = run_access,
};
