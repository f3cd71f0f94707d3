/*
 * Events that the kernel counts only in a group behind another one, their "leader". Intel's topdown-* are
 * fractions of `slots`, and the kernel turns them into sums if `slots` leads them. The leader's modes are
 * those of the whole group, so each choice of modes has a leader of its own.
 */
#include "events/names/internal.h"
#include "events/names/names.h"

static const struct event_quirk *find_quirk(const struct event *event, const struct pmu *pmu, unsigned effect)
{
        for (size_t i = 0; event->kind == EVENT_CORE && i < event->n_parts; i++)
                if (event->parts[i].pmu == pmu && !type_is_generic(event->parts[i].type))
                        return event_quirk_find(pmu, event->parts[i].config, effect);
        return NULL;
}

bool event_has_leader(const struct event *event)
{
        for (size_t i = 0; i < event->n_parts; i++)
                if (find_quirk(event, event->parts[i].pmu, QUIRK_HAS_LEADER))
                        return true;
        return false;
}

int event_list_find_leader(const struct event_list *list, size_t index, const struct pmu *pmu)
{
        const struct event *event = &list->events[index];

        for (size_t i = 0; find_quirk(event, pmu, QUIRK_HAS_LEADER) && i < list->n_events; i++)
                if (find_quirk(&list->events[i], pmu, QUIRK_LEADS) &&
                    (list->events[i].modes ?: EVENT_USER) == (event->modes ?: EVENT_USER))
                        return (int)i;
        return -1;
}

static int add_leader(struct event_list *list, struct catalog *catalog, size_t index, const struct pmu *pmu,
                      struct pmud_error *error)
{
        const struct event *event = &list->events[index];
        const struct event_quirk *quirk = find_quirk(event, pmu, QUIRK_HAS_LEADER);
        char name[EVENT_NAME_MAX + 1];

        if (!quirk || event_list_find_leader(list, index, pmu) >= 0)
                return 0;
        if (list->n_events == PMUD_MAX_EVENTS)
                return pmud_fail(error, -E2BIG, "too-many-events",
                                 "\"%s\" needs %s too, and a list may have at most %d events; ask for fewer",
                                 event->name, quirk->alias, PMUD_MAX_EVENTS);
        snprintf(name, sizeof(name), "%s%s%s", quirk->alias, event->modes & EVENT_KERNEL ? ":" : "",
                 modes_modifier(event->modes));

        int r = catalog_resolve_one(catalog, name, true, &list->events[list->n_events], error);
        list->n_events += r == 0;
        return r;
}

int event_list_add_leaders(struct event_list *list, struct catalog *catalog, struct pmud_error *error)
{
        int r = 0;

        for (size_t i = 0; i < list->n_events; i++)
                for (size_t j = 0; r == 0 && j < list->events[i].n_parts; j++)
                        r = add_leader(list, catalog, i, list->events[i].parts[j].pmu, error);
        return r;
}
