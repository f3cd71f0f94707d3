#include "client/pmuctl/holdings.h"
#include "client/pmuctl/verb.h"

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Holding *holding;
        int r = holding_find(options, &reply, &holding, error);

        if (r < 0)
                return r;

        CLEANUP(table_freep)
        struct table *table = holdings_table_new(options->json ? TABLE_LIST : TABLE_RECORD);
        holdings_table_add(table, holding);
        r = table_print(table, OUTPUT_OF(options), error);
        if (r < 0 || options->json)
                return r;

        CLEANUP(table_freep) struct table *counters = holding_counters(holding);
        fputc('\n', options->out);
        return table_print(counters, OUTPUT_OF(options), error);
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
        .run = run,
};
