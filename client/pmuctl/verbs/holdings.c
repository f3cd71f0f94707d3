/* The verbs about who holds what: list, show, revoke, counters and refusals. */
#include <inttypes.h>

#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verbs/verbs.h"
#include "proto/page.h"

static const struct column holding_columns[] = {
        { "id", "ID", COLUMN_RIGHT },
        { "kind", "KIND" },
        { "uid", "USER" },
        { "pid", "PID", COLUMN_RIGHT },
        { "tid", "TID", COLUMN_RIGHT },
        { "label", "LABEL" },
        { "method", "METHOD" },
        { "state", "STATE" },
        { "events", "EVENTS", COLUMN_WRAP },
        { "cpus", "CPUS", COLUMN_DETAIL },
        { "since_ns", "SINCE", COLUMN_DETAIL },
        { "gaps", "GAPS", COLUMN_DETAIL },
        { "regions", "REGIONS", COLUMN_DETAIL },
        { "interval_ns", "INTERVAL", COLUMN_DETAIL },
        { "note", "NOTE", COLUMN_DETAIL },
        { "counters" },
};

static const struct column counter_columns[] = {
        { "event", "EVENT" },
        { "pmu", "PMU" },
        { "type", "TYPE", COLUMN_RIGHT },
        { "config", "CONFIG" },
        { "modes", "MODES", COLUMN_OPTIONAL },
        { "method", "METHOD" },
        { "scale", "SCALE", COLUMN_RIGHT },
        { "unit", "UNIT", COLUMN_OPTIONAL },
};

static struct table *holding_counters(const Pmud__Wire__Holding *holding)
{
        struct table *table = TABLE(TABLE_LIST, counter_columns);
        size_t n;
        const struct pmud_page_counter *counters = pmud_counters_of(holding->counters, &n);

        for (const struct pmud_page_counter *counter = counters; n-- > 0; counter++) {
                bool has_encoding = counter->id.pmu[0] || counter->parts > 0;

                table_text(table, counter->name);
                table_text(table, counter->id.pmu[0] ? counter->id.pmu : NULL);
                table_uint_if(table, has_encoding, counter->id.encoding.type);
                table_hex(table, has_encoding, counter->id.encoding.config[0]);
                table_text(table, modes_name(counts_user(counter), counts_kernel(counter)));
                table_text(table, holding->method ? pmud_method_name(counter->method) : NULL);
                table_double(table, counter->scale);
                table_text(table, counter->unit);
        }
        return table;
}

/* In text, a list has a row for each holding and the main columns; a record has every field of one. */
static struct table *holdings_table_new(enum table_shape shape)
{
        return TABLE(shape, holding_columns);
}

static void holdings_table_add(struct table *table, const Pmud__Wire__Holding *holding)
{
        CLEANUP(table_freep) struct table *counters = holding_counters(holding);
        char names[PMUD_MAX_EVENTS * 256];

        table_uint(table, holding->id);
        table_text(table, holding->kind);
        table_uid(table, holding->has_uid, holding->uid);
        table_uint_if(table, holding->pid != 0, holding->pid);
        table_uint_if(table, holding->tid != 0, holding->tid);
        table_text(table, holding->label);
        table_text(table, holding->method);
        table_text(table, holding->state);
        table_text(table, holding_event_names(holding, names, sizeof(names)));
        table_text(table, holding->cpus);
        table_time(table, holding->since_ns);
        table_uint_if(table, holding->has_gaps, holding->gaps);
        table_uint_if(table, holding->has_regions, holding->regions);
        table_uint_if(table, holding->has_interval_ms, holding->interval_ms * NS_PER_MS);
        if (holding->has_interval_ms)
                table_shown_as(table, "%" PRIu32 " ms", holding->interval_ms);
        table_text(table, holding->note);
        table_nest(table, counters);
}

static int parse_id(const struct options *options, uint64_t *ret, struct pmud_error *error)
{
        return parse_number(options->arguments[0], "id", 0, UINT64_MAX, ret, error);
}

/* Asks for the holding whose id is the verb's argument. `*ret` points into `reply`, which the caller clears.
 */
static int holding_find(const struct options *options, struct frame *reply, Pmud__Wire__Holding **ret,
                        struct pmud_error *error)
{
        Pmud__Wire__Query query = QUERY(HOLDINGS);
        int r = parse_id(options, &query.id, error);

        query.has_id = true;
        if (r >= 0)
                r = ask_query(options, &query, reply, error);
        if (r < 0)
                return r;
        if (frame_reply(reply)->n_holdings == 0) {
                pmud_fail(error, -ENOENT, "unknown-id",
                          "you can see no lease or feed %" PRIu64 "; pmuctl list shows those that you can",
                          query.id);
                return -ENOENT;
        }
        *ret = frame_reply(reply)->holdings[0];
        return 0;
}

static int add_holdings(struct frame *page, void *table, struct pmud_error *error)
{
        for (size_t i = 0; i < frame_reply(page)->n_holdings; i++)
                holdings_table_add(table, frame_reply(page)->holdings[i]);
        return 0;
}

/* Says what other users hold: the totals less the caller's account, which come in one reply. */
static int print_others(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(options, &reply, error);

        if (r < 0)
                return r;

        const Pmud__Wire__Status *status = frame_reply(&reply)->status;
        int64_t leases = status->leases, feeds = status->feeds;
        for (size_t i = 0; i < status->n_accounts; i++) {
                leases -= (int64_t)status->accounts[i]->leases;
                feeds -= (int64_t)status->accounts[i]->feeds;
        }
        if (leases > 0 || feeds > 0)
                fprintf(options->output.out, "Other users hold %d lease%s and %d feed%s.\n", (int)leases,
                        leases == 1 ? "" : "s", (int)feeds, feeds == 1 ? "" : "s");
        return 0;
}

static int run_list(const struct options *options, struct pmud_error *error)
{
        if (options->n_arguments > 0)
                return fail_usage(error, "list shows leases and feeds; for events, run pmuctl events %.64s",
                                  options->arguments[0]);

        CLEANUP(table_freep) struct table *table = holdings_table_new(TABLE_LIST);
        int r = ask_pages(options, QUERY(HOLDINGS), add_holdings, table, error);

        if (r < 0)
                return r;

        bool is_empty = table_rows(table) == 0;
        if (is_empty && !options->json)
                fputs("No leases or feeds to show.\n", options->output.out);
        r = table_print(table, &options->output, error);
        if (r < 0 || options->json || (r = print_others(options, error)) < 0)
                return r;
        if (is_empty)
                fputs("For the events that can be counted, as `perf list` shows them, run pmuctl events.\n",
                      options->output.out);
        return 0;
}

const struct verb verb_list = {
        .name = "list",
        .summary = "leases and feeds, and who holds them",
        .help = "Lists your leases and feeds, and counts those of other users. Root sees them all.\n"
                "A feed has a row for each subscriber. The counters of a running `pmuctl stat` have a row of\n"
                "the kind \"command\", and count as one lease; as does each thread of stat -p, of the kind\n"
                "\"process\", and each counter under pmuctl run, of the kind \"forwarded\".\n"
                "For the events that can be counted, see pmuctl events.\n",
        .max_arguments = 1,
        .options = OPTION_JSON,
        .run = run_list,
};

static int run_show(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Holding *holding;
        int r = holding_find(options, &reply, &holding, error);

        if (r < 0)
                return r;

        CLEANUP(table_freep)
        struct table *table = holdings_table_new(options->json ? TABLE_LIST : TABLE_RECORD);
        holdings_table_add(table, holding);
        r = table_print(table, &options->output, error);
        if (r < 0 || options->json)
                return r;

        CLEANUP(table_freep) struct table *counters = holding_counters(holding);
        fputc('\n', options->output.out);
        return table_print(counters, &options->output, error);
}

const struct verb verb_show = {
        .name = "show",
        .synopsis = "ID",
        .summary = "one lease or feed in full",
        .help = "Shows one lease or feed, with the encoding and the read method of each counter.\n"
                "It never reads the counters, since that would interrupt their thread.\n",
        .options = OPTION_JSON,
        .min_arguments = 1,
        .max_arguments = 1,
        .run = run_show,
};

static int run_revoke(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame found = { 0 };
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Ref ref = PMUD__WIRE__REF__INIT;
        Pmud__Wire__Holding *holding = NULL;
        int r = parse_id(options, &ref.id, error);

        if (r < 0)
                return r;

        /* Ask even for a holding that the caller cannot see, so that the refusal is the daemon's. */
        r = holding_find(options, &found, &holding, error);
        if (r < 0 && r != -ENOENT && r != -EACCES)
                return r;
        r = ask(options, &REQUEST(REVOKE, .revoke = &ref), &reply, error);
        if (r < 0)
                return r;

        CLEANUP(table_freep) struct table *table = holdings_table_new(TABLE_LIST);
        if (holding) {
                holding->state = "revoked";
                holdings_table_add(table, holding);
        }
        return table_print(table, &options->output, error);
}

const struct verb verb_revoke = {
        .name = "revoke",
        .synopsis = "ID",
        .summary = "take a lease or feed back",
        .help = "Ends a lease or feed of yours; root may end anyone's. Its next read returns -ECANCELED.\n"
                "A client that keeps its file descriptors can go on counting, but only on counters that\n"
                "yield to every lease and feed. A command runs on, and `pmuctl stat` shows no counts for it.\n",
        .options = OPTION_JSON,
        .min_arguments = 1,
        .max_arguments = 1,
        .run = run_revoke,
};

#define FIXED_REGISTERS (UINT32_C(1) << 30) /* rdpmc's numbers for these read better in hexadecimal */

static const struct column held_columns[] = {
        { "pmu", "PMU" },
        { "domain", "DOMAIN", COLUMN_RIGHT },
        { "cpus", "CPUS" },
        { "register", "REGISTER", COLUMN_RIGHT },
        { "event", "EVENT" },
        { "kind", "KIND" },
        { "id", "ID", COLUMN_RIGHT },
        { "uid", "USER" },
        { "label", "LABEL", COLUMN_OPTIONAL },
};

static int add_counters(struct frame *page, void *table, struct pmud_error *error)
{
        for (size_t i = 0; i < frame_reply(page)->n_counters; i++) {
                const Pmud__Wire__Counter *counter = frame_reply(page)->counters[i];

                table_text(table, counter->pmu);
                table_uint_if(table, counter->has_domain, counter->domain);
                table_text(table, counter->cpus);
                table_uint_if(table, counter->has_hardware_register, counter->hardware_register);
                if (counter->hardware_register >= FIXED_REGISTERS)
                        table_shown_as(table, "%#x", (unsigned)counter->hardware_register);
                table_text(table, counter->event);
                table_text(table, counter->kind);
                table_uint_if(table, counter->has_id, counter->id);
                table_uid(table, counter->has_uid, counter->uid);
                table_text(table, counter->label);
        }
        return 0;
}

static int run_counters(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, held_columns);
        Pmud__Wire__Query query = QUERY(COUNTERS);

        query.has_survey = query.survey = true;
        int r = ask_pages(options, query, add_counters, table, error);
        if (r < 0)
                return r;
        if (table_rows(table) == 0 && !options->json)
                fputs("No hardware counter is held.\n", options->output.out);
        return table_print(table, &options->output, error);
}

const struct verb verb_counters = {
        .name = "counters",
        .summary = "who holds which hardware counter",
        .help = "Lists each counter that is held, core and uncore, with its holder: a lease, a feed, the "
                "NMI\n"
                "watchdog, the policy's reserve or a program outside pmud. The register is the one that the\n"
                "lease's thread last noted. For root, the daemon first looks for outsiders, which "
                "interrupts\n"
                "each CPU briefly.\n",
        .options = OPTION_JSON,
        .run = run_counters,
};

static const struct column refusal_columns[] = {
        { "time_ns", "TIME" },  { "uid", "USER" },      { "pid", "PID", COLUMN_RIGHT },
        { "events", "EVENTS" }, { "reason", "REASON" }, { "message", "MESSAGE", COLUMN_WRAP },
};

static int add_refusals(struct frame *page, void *table, struct pmud_error *error)
{
        for (size_t i = 0; i < frame_reply(page)->n_refusals; i++) {
                const Pmud__Wire__Refusal *refusal = frame_reply(page)->refusals[i];

                table_time(table, refusal->time_ns);
                table_uid(table, refusal->has_uid, refusal->uid);
                table_uint_if(table, refusal->pid != 0, refusal->pid);
                table_text(table, refusal->events);
                table_text(table, refusal->reason);
                table_text(table, refusal->message);
        }
        return 0;
}

static int print_rest(const struct options *options, size_t shown, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = ask_status(options, &reply, error);

        if (r < 0)
                return r;

        uint64_t all = status_refusals(frame_reply(&reply)->status);
        if (all > shown)
                fprintf(options->output.out, "Not shown, as older or other users': %" PRIu64 ".\n",
                        all - shown);
        else if (shown == 0)
                fputs("Nobody has been refused since the daemon started.\n", options->output.out);
        return 0;
}

static int run_refusals(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, refusal_columns);
        int r = ask_pages(options, QUERY(REFUSALS), add_refusals, table, error);
        size_t shown = table_rows(table);

        if (r >= 0)
                r = table_print(table, &options->output, error);
        return r < 0 || options->json ? r : print_rest(options, shown, error);
}

const struct verb verb_refusals = {
        .name = "refusals",
        .summary = "who was turned away lately, and why",
        .help = "Lists your latest refusals, and counts the rest. Root sees every user's.\n",
        .options = OPTION_JSON,
        .run = run_refusals,
};
