#include <math.h>

#include "base/arch/arch.h"
#include "base/text.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/options.h"
#include "client/pmuctl/sources/metrics.h"

static void warn(void *context, const char *message)
{
        say("warning: %s", message);
}

int inspection_open(struct inspection *inspection, const struct options *options, struct pmud_error *error)
{
        const struct machine_source source = { .sysroot = options->sysroot,
                                               .dtb = options->dtb,
                                               .warn = warn };
        int r = machine_load(&inspection->machine, &source, error);

        return r < 0 ? r : catalog_new(&inspection->catalog, inspection->machine, error);
}

void inspection_close(struct inspection *inspection)
{
        catalog_free(inspection->catalog);
        machine_free(inspection->machine);
}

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

struct planner {
        struct passes *passes;
        const struct options *options;
        struct pmud_error shortage; /* the daemon's words for the first set that did not fit */
};

/* The events of a socket come from a feed, where they are known by name. */
static bool has_event(const struct pass *pass, const struct event *event)
{
        for (size_t i = 0; i < pass->n_events; i++)
                if (events_are_same(pass->events[i], event) &&
                    (event->kind != EVENT_UNCORE || strcasecmp(pass->events[i]->name, event->name) == 0))
                        return true;
        return event->kind == EVENT_TICKS;
}

static bool takes_counter(const struct event *event)
{
        return event->kind == EVENT_CORE && !event_has_leader(event);
}

static bool fits(struct planner *planner, const struct pass *pass)
{
        const struct passes *passes = planner->passes;
        char list[EVENT_LIST_MAX + 1] = "";
        struct pmud_error error;
        unsigned typed = 0, with_leader = 0; /* a bit for each typed item, and for each choice of modes */

        /* A typed event may have a name= in place of its text, so it is picked from the list as it was typed.
         */
        for (size_t i = 0; i < pass->n_events; i++)
                if (pass->events[i] == &passes->typed.events[i] && !pass->events[i]->from_auto &&
                    takes_counter(pass->events[i]))
                        typed |= 1U << pass->events[i]->item;
        if (typed) {
                char picked[EVENT_PICKED_MAX];

                event_list_pick(planner->options->events, typed, picked, NULL);
                event_list_trim(list, picked);
        }
        for (size_t i = 0; i < pass->n_events; i++) {
                const struct event *event = pass->events[i];

                if (event_has_leader(event))
                        with_leader |= 1U << (event->modes ?: EVENT_USER);
                else if (takes_counter(event) && (event != &passes->typed.events[i] || event->from_auto))
                        pmud_text_join(list, sizeof(list), ",", "%s", event->name);
        }
        /* The daemon may add a leader, and there is one counter for it. */
        if (__builtin_popcount(with_leader) > 1 || pass->n_events + !!with_leader > PMUD_MAX_EVENTS)
                return false;
        if (!list[0] || check_room(planner->options, list, &error) == 0)
                return true;
        if (!planner->shortage.code)
                planner->shortage = error;
        return false;
}

/* Adds all of the events to the pass, or none. */
static bool try_adding(struct planner *planner, struct pass *pass, const struct event *events, size_t count)
{
        struct pass grown = *pass;

        for (size_t i = 0; i < count; i++) {
                if (has_event(&grown, &events[i]))
                        continue;
                if (grown.n_events == PMUD_MAX_EVENTS)
                        return false;
                grown.events[grown.n_events++] = &events[i];
        }
        if (grown.n_events > pass->n_events && !fits(planner, &grown))
                return false;
        *pass = grown;
        return true;
}

static bool place_together(struct planner *planner, const struct event *events, size_t count)
{
        struct passes *passes = planner->passes;

        for (size_t i = 0; i < passes->count; i++) {
                size_t present = 0;

                while (present < count && has_event(&passes->list[i], &events[present]))
                        present++;
                if (present == count)
                        return true;
        }
        for (size_t i = 0; i <= passes->count && i < PASSES_MAX; i++)
                if (try_adding(planner, &passes->list[i], events, count)) {
                        passes->count += i == passes->count;
                        return true;
                }
        return false;
}

static int place_metric(struct planner *planner, const struct metric *metric, struct pmud_error *error)
{
        if (place_together(planner, metric->inputs, metric->n_inputs))
                return 0;
        for (size_t i = 0; i < metric->n_inputs; i++) {
                struct pmud_error first = planner->shortage;

                planner->shortage.code = 0;
                if (place_together(planner, &metric->inputs[i], 1)) {
                        planner->shortage = first;
                        continue;
                }
                if (planner->passes->count == PASSES_MAX)
                        return pmud_fail(error, -E2BIG, "too-many-events",
                                         "these metrics need more than %d passes; ask for fewer", PASSES_MAX);
                *error = planner->shortage;
                return -EBUSY;
        }
        return 0;
}

/* An event that is in several passes counts once. */
static size_t count_events(const struct passes *passes)
{
        size_t count = 0;

        for (size_t i = 0; i < passes->count; i++)
                for (size_t j = 0; j < passes->list[i].n_events; j++) {
                        const struct event *event = passes->list[i].events[j];
                        size_t earlier = 0;

                        while (earlier < i && !has_event(&passes->list[earlier], event))
                                earlier++;
                        count += earlier == i && event->kind != EVENT_TICKS;
                }
        return count;
}

int passes_plan(struct passes *passes, const struct metric_choice *choice, const struct options *options,
                struct pmud_error *error)
{
        struct planner planner = { passes, options };
        struct pass *first = &passes->list[0];
        int r = options->events
                        ? catalog_parse(choice->inspection.catalog, options->events, &passes->typed, error)
                        : 0;

        passes->count = 1;
        for (; first->n_events < passes->typed.n_events; first->n_events++)
                first->events[first->n_events] = &passes->typed.events[first->n_events];
        for (size_t i = 0; r == 0 && i < choice->list.count; i++)
                r = place_metric(&planner, &choice->list.metrics[i], error);
        /* The events of -d come as pairs of accesses and misses, and a pair belongs in one pass. */
        for (size_t i = 0, n; r == 0 && i < passes->details.n_events; i += n) {
                struct event *event = &passes->details.events[i];

                n = 1 + (i + 1 < passes->details.n_events &&
                         (uint16_t)event[0].parts->config[0] == (uint16_t)event[1].parts->config[0]);
                r = place_metric(&planner, &(struct metric){ .inputs = event, .n_inputs = n }, error);
        }
        if (r < 0 || passes->count == 1 || options->passes)
                return r;

        /* Cut off the daemon's advice, which is meant for a lease. */
        char *advice = strstr(planner.shortage.message, "; ");
        if (!planner.shortage.code)
                pmud_fail(&planner.shortage, -E2BIG, "", "a run takes %d events, and one slots",
                          PMUD_MAX_EVENTS);
        else if (advice)
                *advice = '\0';
        return pmud_fail(error, -EBUSY, "busy",
                         "these metrics take %zu events, which cannot be counted at once (%s); "
                         "add --passes to run the command %zu times, or ask for fewer",
                         count_events(passes), planner.shortage.message, passes->count);
}

void passes_clear(struct passes *passes)
{
        event_list_clear(&passes->typed);
        event_list_clear(&passes->details);
}

void passes_events(const struct passes *passes, size_t number, const struct options *options,
                   char list[EVENT_LIST_MAX + 1])
{
        const struct pass *pass = &passes->list[number];
        size_t n_typed = number == 0 ? passes->typed.n_events : 0;

        event_list_trim(list, n_typed > 0 ? options->events : "");
        for (size_t i = n_typed; i < pass->n_events; i++)
                pmud_text_join(list, EVENT_LIST_MAX + 1, ",", "%s", pass->events[i]->name);
        if (!list[0])
                event_list_trim(list, "ticks");
}
