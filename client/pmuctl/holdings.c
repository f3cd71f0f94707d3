#include <inttypes.h>

#include "base/text.h"
#include "client/pmuctl/holdings.h"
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

struct table *holding_counters(const Pmud__Wire__Holding *holding)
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

struct table *holdings_table_new(enum table_shape shape)
{
        return TABLE(shape, holding_columns);
}

void holdings_table_add(struct table *table, const Pmud__Wire__Holding *holding)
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

int parse_id(const struct options *options, uint64_t *ret, struct pmud_error *error)
{
        return parse_number(options->arguments[0], "id", 0, UINT64_MAX, ret, error);
}

int holding_find(const struct options *options, struct frame *reply, Pmud__Wire__Holding **ret,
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

char *holding_event_names(const Pmud__Wire__Holding *holding, char *buffer, size_t size)
{
        size_t n;
        const struct pmud_page_counter *counters = pmud_counters_of(holding->counters, &n);

        buffer[0] = '\0';
        for (size_t i = 0; i < n; i++)
                pmud_text_join(buffer, size, ",", "%s", counters[i].name);
        return buffer;
}
