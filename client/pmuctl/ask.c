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
