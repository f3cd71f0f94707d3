#include "client/pmuctl/holdings.h"
#include "client/pmuctl/verb.h"

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame found = { 0 };
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Ref ref = PMUD__WIRE__REF__INIT;
        Pmud__Wire__Holding *holding = NULL;
        int r = parse_id(options, &ref.id, error);

        if (r < 0)
                return r;

        /* One that the caller cannot see is asked for all the same: the daemon words the refusal. */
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
        return table_print(table, OUTPUT_OF(options), error);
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
        .run = run,
};
