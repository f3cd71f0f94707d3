#include "client/pmuctl/ask.h"
#include "base/text.h"

/* Longer than the default, since the daemon visits every CPU before it answers a survey. */
#define SURVEY_TIMEOUT_MS 5000

int ask(const struct options *options, Pmud__Wire__Request *request, struct frame *reply,
        struct pmud_error *error)
{
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        int r = pmud_connection_get(&connection, options->socket, error);

        return r < 0 ? r : pmud_connection_call(connection, request, -1, 0, reply, error);
}

int ask_query(const struct options *options, Pmud__Wire__Query *query, struct frame *reply,
              struct pmud_error *error)
{
        return ask(options, &REQUEST(QUERY, .query = query), reply, error);
}

int ask_check(const struct options *options, const char *events, pid_t pid, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Check check = PMUD__WIRE__CHECK__INIT;

        check.events = (char *)events;
        check.has_pid = pid != 0;
        check.pid = (uint32_t)pid;
        return ask(options, &REQUEST(CHECK, .check = &check), &reply, error);
}

int ask_pages(const struct options *options, Pmud__Wire__Query query, page_handler *handle, void *context,
              struct pmud_error *error)
{
        CLEANUP(pmud_connection_putp) struct connection *held = NULL;
        int r = pmud_connection_get(&held, options->socket, error);

        return r < 0 ? r
                     : pmud_connection_list(held, query, query.survey ? SURVEY_TIMEOUT_MS : 0, handle,
                                            context, error);
}

int ask_status(const struct options *options, struct frame *reply, struct pmud_error *error)
{
        int r = ask_query(options, &QUERY(STATUS), reply, error);

        return r < 0 || frame_reply(reply)->status ? r : pmud_fail_protocol(error);
}

struct machine_costs status_costs(const Pmud__Wire__Status *status)
{
        struct machine_costs costs = { 0 };

        if (status->costs.len == sizeof(costs))
                memcpy(&costs, status->costs.data, sizeof(costs));
        return costs;
}

struct machine_costs ask_costs(const struct options *options)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };

        return ask_status(options, &reply, NULL) < 0 ? (struct machine_costs){ 0 }
                                                     : status_costs(frame_reply(&reply)->status);
}

static bool ask_standstill(const char *socket, bool in_doubt, struct standstill_answer *ret)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Query query = QUERY(STATUS);

        query.has_in_doubt = query.in_doubt = in_doubt;
        if (ask_query(&(struct options){ .socket = socket }, &query, &reply, NULL) < 0 ||
            !frame_reply(&reply)->status)
                return false;

        const Pmud__Wire__Status *status = frame_reply(&reply)->status;
        struct machine_costs costs = status_costs(status);
        *ret = (struct standstill_answer){
                pmud_costs_reads_trap(&costs),
                status->has_cycles_stood_ns ? status->cycles_stood_ns : UINT64_MAX,
                status->has_instructions_stood_ns ? status->instructions_stood_ns : UINT64_MAX,
        };
        return true;
}

struct standstill standstill_start(const char *socket)
{
        struct standstill standstill = { ask_standstill, socket };

        standstill_begin_reading(&standstill);
        return standstill;
}

uint64_t status_refusals(const Pmud__Wire__Status *status)
{
        uint64_t all = 0;

        for (size_t i = 0; i < status->n_refusals; i++)
                all += status->refusals[i]->count;
        return all;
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
