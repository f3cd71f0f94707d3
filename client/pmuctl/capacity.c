#include "client/pmuctl/capacity.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"

static const struct column columns[] = {
        { "cpu", "CPU", COLUMN_RIGHT },   { "pmu", "PMU" },       { "counters", "COUNTERS", COLUMN_RIGHT },
        { "free", "FREE", COLUMN_RIGHT }, { "access", "ACCESS" },
};

struct listing {
        struct table *table;
        const struct cpus *only;
};

static int add_page(struct frame *page, void *context, struct pmud_error *error)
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

int capacity_print(const struct options *options, const struct cpus *only, bool survey,
                   struct pmud_error *error)
{
        CLEANUP(table_freep) struct table *table = TABLE(TABLE_LIST, columns);
        Pmud__Wire__Query query = QUERY(CPUS);

        query.has_survey = query.survey = survey;
        int r = ask_pages(options, query, add_page, &(struct listing){ table, only }, error);
        return r < 0 ? r : table_print(table, OUTPUT_OF(options), error);
}

int parse_cpus(const char *text, struct cpus *ret, struct pmud_error *error)
{
        if (pmud_cpus_parse(ret, text) < 0 || pmud_cpus_empty(ret))
                return fail_usage(error,
                                  "bad list of CPUs \"%.64s\"; write it like 0-3,8, with numbers below %d",
                                  text, CPUS_MAX);
        return 0;
}
