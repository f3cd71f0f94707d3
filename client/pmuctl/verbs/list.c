#include "client/pmuctl/holdings.h"
#include "client/pmuctl/verb.h"

static int add_page(struct frame *page, void *table, struct pmud_error *error)
{
        for (size_t i = 0; i < frame_reply(page)->n_holdings; i++)
                holdings_table_add(table, frame_reply(page)->holdings[i]);
        return 0;
}

/* The totals less the caller's account, both of one moment. */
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
                fprintf(options->out, "Other users hold %d lease%s and %d feed%s.\n", (int)leases,
                        leases == 1 ? "" : "s", (int)feeds, feeds == 1 ? "" : "s");
        return 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        if (options->n_arguments > 0)
                return fail_usage(error, "list shows leases and feeds; for events, run pmuctl events %.64s",
                                  options->arguments[0]);

        CLEANUP(table_freep) struct table *table = holdings_table_new(TABLE_LIST);
        int r = ask_pages(options, QUERY(HOLDINGS), add_page, table, error);

        if (r < 0)
                return r;

        bool is_empty = table_rows(table) == 0;
        if (is_empty && !options->json)
                fputs("No leases or feeds to show.\n", options->out);
        r = table_print(table, OUTPUT_OF(options), error);
        if (r < 0 || options->json || (r = print_others(options, error)) < 0)
                return r;
        if (is_empty)
                fputs("For the events that can be counted, as `perf list` shows them, run pmuctl events.\n",
                      options->out);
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
        .run = run,
};
