/*
 * The item `auto`, which stands for the events that tell why a span was slow. Some of them are "optional": a
 * machine or a policy may lack them, and whoever opens the list then leaves them out.
 */
#include "events/names/internal.h"

static const struct {
        const char *name;
        bool optional;
} members[] = {
        { "ticks" },
        { "task-clock" },
        { "context-switches" },
        { "page-faults" },
        { "interrupts", true },
        { "cycles", true },
        { "instructions", true },
};

static unsigned modes_counted(const struct event *event)
{
        if (event->kernel_only || event->any_mode || event->kind == EVENT_TICKS)
                return EVENT_USER | EVENT_KERNEL;
        return event->modes ?: EVENT_USER;
}

bool events_are_same(const struct event *a, const struct event *b)
{
        if (a->kind != b->kind || a->n_parts != b->n_parts || modes_counted(a) != modes_counted(b))
                return false;
        for (size_t i = 0; i < a->n_parts; i++)
                if (a->parts[i].pmu != b->parts[i].pmu || a->parts[i].type != b->parts[i].type ||
                    memcmp(a->parts[i].config, b->parts[i].config, sizeof(a->parts[i].config)) != 0)
                        return false;
        return true;
}

static bool is_typed(const struct event *event)
{
        return !event->from_auto && !event->from_metric;
}

static bool drop_last_optional(struct event_list *list)
{
        for (size_t i = list->n_events; i-- > 0;)
                if (list->events[i].optional) {
                        event_list_remove(list, i);
                        return true;
                }
        return false;
}

int event_list_add(struct event_list *list, struct event *event, struct pmud_error *error)
{
        for (struct event *other = list->events; other < list->events + list->n_events; other++) {
                if ((is_typed(event) && is_typed(other)) || !events_are_same(event, other))
                        continue;
                /* The first place and the user's own spelling are kept, and what a metric needs is not
                 * optional. */
                bool replaces = is_typed(event) || (event->from_metric && other->from_auto);
                event_clear(replaces ? other : event);
                if (replaces)
                        *other = *event;
                return 0;
        }

        if (list->n_events < PMUD_MAX_EVENTS || (!event->optional && drop_last_optional(list))) {
                list->events[list->n_events++] = *event;
                return 0;
        }
        event_clear(event);
        return event->optional ? 0
                               : pmud_fail(error, -E2BIG, "too-many-events",
                                           "a list may have at most %d events, and auto is four or more; "
                                           "ask for fewer",
                                           PMUD_MAX_EVENTS);
}

int event_list_add_auto(struct event_list *list, struct catalog *catalog, struct pmud_error *error)
{
        int r = 0;

        for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(members); i++) {
                struct event event;
                char name[32];

                snprintf(name, sizeof(name), "%s", members[i].name);
                if ((r = resolve_event(catalog, name, &event, error)) < 0) {
                        event_clear(&event);
                        break;
                }
                event.from_auto = true;
                event.optional = members[i].optional;
                r = event_list_add(list, &event, error);
        }
        return r;
}
