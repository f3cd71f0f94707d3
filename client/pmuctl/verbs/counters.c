#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/verb.h"

#define FIXED_REGISTERS (UINT32_C(1) << 30) /* rdpmc's numbers for these read better in hexadecimal */

static const struct column columns[] = {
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

static int add_page(struct frame *page, void *table, struct pmud_error *error)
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

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        Pmud__Wire__Query query = QUERY(COUNTERS);

        query.has_survey = query.survey = true;
        int r = ask_pages(options, query, add_page, table, error);
        if (r < 0)
                return r;
        if (table_rows(table) == 0 && !options->json)
                fputs("No hardware counter is held.\n", options->out);
        return table_print(table, OUTPUT_OF(options), error);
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
        .run = run,
};
