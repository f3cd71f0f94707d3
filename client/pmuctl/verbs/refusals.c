#include <inttypes.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verb.h"

static const struct column columns[] = {
        { "time_ns", "TIME" },  { "uid", "USER" },      { "pid", "PID", COLUMN_RIGHT },
        { "events", "EVENTS" }, { "reason", "REASON" }, { "message", "MESSAGE", COLUMN_WRAP },
};

static int add_page(struct frame *page, void *table, struct pmud_error *error)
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
                fprintf(options->out, "Not shown, as older or other users': %" PRIu64 ".\n", all - shown);
        else if (shown == 0)
                fputs("Nobody has been refused since the daemon started.\n", options->out);
        return 0;
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        int r = ask_pages(options, QUERY(REFUSALS), add_page, table, error);
        size_t shown = table_rows(table);

        if (r >= 0)
                r = table_print(table, OUTPUT_OF(options), error);
        return r < 0 || options->json ? r : print_rest(options, shown, error);
}

const struct verb verb_refusals = {
        .name = "refusals",
        .summary = "who was turned away lately, and why",
        .help = "Lists your latest refusals, and counts the rest. Root sees every user's.\n",
        .options = OPTION_JSON,
        .run = run,
};
