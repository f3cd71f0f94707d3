#include <math.h>

#include "base/arch/arch.h"
#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/metric_choice.h"

int metric_choice_open(struct metric_choice *choice, const struct options *options, enum metric_target target,
                       struct pmud_error *error)
{
        if (!options->metrics)
                return 0;

        choice->request =
                (struct metric_request){ target, pmud_arch_has_ticks() ? (double)pmud_ticks_hz() : NAN };
        return inspection_open(&choice->inspection, options, error)
                       ?: catalog_metrics(choice->inspection.catalog, options->metrics, &choice->request,
                                          &choice->list, error);
}

void metric_choice_close(struct metric_choice *choice)
{
        metric_list_clear(&choice->list);
        inspection_close(&choice->inspection);
        *choice = (struct metric_choice){ 0 };
}

int metric_choice_require(const struct metric_choice *choice, struct pmud_error *error)
{
        const struct metric *first = choice->list.metrics;

        for (size_t i = 0; i < choice->list.count; i++)
                if (!choice->list.metrics[i].why)
                        return 0;
        return first ? pmud_fail(error, first->why->code, first->why->reason, "%s is unavailable: %s",
                                 first->name, first->why->message)
                     : 0;
}

/* A feed does not tell all of an encoding, so there an input is found by its name, and has to be listed by
 * it. */
static bool serves_as(const struct event *event, const struct event *input, bool in_lease)
{
        return events_are_same(event, input) && !event->optional &&
               (in_lease || strcasecmp(event->name, input->name) == 0);
}

int metric_choice_events(const struct metric_choice *choice, const char *events, bool with_ticks,
                         char list[EVENT_LIST_MAX + 1], struct pmud_error *error)
{
        CLEANUP(event_list_clear) struct event_list typed = { 0 };
        const struct event *listed[METRIC_INPUTS_MAX];
        size_t count = 0, n_optional = 0;
        int r = events ? catalog_encode(choice->inspection.catalog, events, &typed, error) : 0;

        if (r < 0)
                return r;
        for (; count < typed.n_events; count++) {
                listed[count] = &typed.events[count];
                n_optional += typed.events[count].optional;
        }
        event_list_trim(list, events ?: "");

        for (size_t i = 0; i < choice->list.count; i++)
                for (size_t j = 0; j < choice->list.metrics[i].n_inputs && count < ARRAY_SIZE(listed); j++) {
                        const struct event *input = &choice->list.metrics[i].inputs[j];
                        size_t at = 0;

                        while (at < count && !serves_as(listed[at], input, with_ticks))
                                at++;
                        if (at < count || (input->kind == EVENT_TICKS && !with_ticks))
                                continue;
                        listed[count++] = input;
                        pmud_text_join(list, EVENT_LIST_MAX + 1, ",", "%s", input->name);
                }
        if (count - n_optional > PMUD_MAX_EVENTS || strlen(list) == EVENT_LIST_MAX)
                return pmud_fail(error, -E2BIG, "too-many-events",
                                 "that takes %zu%s events, and a list may have at most %d; "
                                 "ask for fewer metrics, or use pmuctl stat --passes",
                                 count - n_optional, count == ARRAY_SIZE(listed) ? " or more" : "",
                                 PMUD_MAX_EVENTS);
        return count > 0 ? 0 : fail_usage(error, "these metrics have no events to count; choose others");
}

int check_room(const struct options *options, const char *events, struct pmud_error *error)
{
        struct pmud_error why = { 0 };
        int r = ask_check(options, events, 0, &why);

        /* The command will run on the CPUs that pmuctl is confined to. */
        if (strcmp(why.reason, "not-confined") == 0)
                r = ask_check(options, events, getpid(), &why);
        if (r != -EBUSY)
                return 0;
        *error = why;
        return r;
}
