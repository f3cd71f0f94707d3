/* Lists of metrics, and the metrics that are named in a list of events, where they stand for their inputs. */
#include "events/metrics/metrics.h"
#include "events/names/catalog.h"

/* One item of a list of metrics. */
struct metric_item {
        const char *name;
        const struct pmu *core; /* the kind of core that it names, or NULL */
        unsigned modes;
};

static int add_metric(struct metric_list *list, struct catalog *catalog,
                      const struct metric_definition *definition, const struct metric_item *item,
                      const struct metric_request *request, struct pmud_error *error)
{
        const struct pmu *core = item->core && definition->core ? item->core : NULL;
        const char *modifier = modes_modifier(item->modes);
        char name[2 * NAME_MAX];

        if (core)
                snprintf(name, sizeof(name), "%s/%s/%s", core->name, definition->name, modifier);
        else
                snprintf(name, sizeof(name), "%s%s%s", definition->name, *modifier ? ":" : "", modifier);
        for (size_t i = 0; i < list->count; i++)
                if (list->metrics[i].text == definition->text && strcmp(list->metrics[i].name, name) == 0)
                        return 0;
        if (list->count == METRIC_LIST_MAX)
                return pmud_fail(error, -E2BIG, "too-long", "there are more than %d metrics; ask for fewer",
                                 METRIC_LIST_MAX);

        struct metric *metric = APPEND(list->metrics, list->count);
        if (!metric)
                return pmud_fail_memory(error);
        *metric = (struct metric){
                strdup(name),       definition->unit, definition->description,
                definition->groups, definition->text, definition->from_perf ? "vendor" : "file"
        };
        if (!metric->name || metric_bind(metric, catalog, definition, item->modes, request) < 0)
                return pmud_fail_memory(error);
        return 0;
}

/* Whether no other definition of the same name and kind of core takes precedence over this one. */
static bool is_in_effect(const struct event_files *files, const struct metric_definition *definition,
                         bool perf_first)
{
        return metric_definition_best(files, definition->name, (struct metric_match){ .exact = true },
                                      definition->core, perf_first) == definition;
}

/* Adds the metric or the group of that name. -ENOENT, with `error` untouched, if there is neither. */
static int metric_list_add(struct metric_list *list, struct catalog *catalog, const struct metric_item *item,
                           const struct metric_request *request, struct pmud_error *error)
{
        const struct event_files *files = catalog_files(catalog);
        struct metric_match match;
        const struct metric_definition *best = metric_definition_find(files, item->name, item->core, &match);
        int r = 0;

        if (!best)
                return -ENOENT;
        if (item->core && catalog->n_cores > 1 && !best->core)
                return fail_syntax(error, "%s is one metric for all kinds of core; leave out %s/", item->name,
                                   item->core->name);
        if (!match.as_group)
                return add_metric(list, catalog, best, item, request, error);
        for (size_t i = 0; r == 0 && i < files->n_metrics; i++) {
                const struct metric_definition *member = &files->metrics[i];

                if (metric_definition_matches(member, item->name, match, best->core) &&
                    is_in_effect(files, member, member->from_perf))
                        r = add_metric(list, catalog, member, item, request, error);
        }
        return r;
}

int catalog_all_metrics(struct catalog *catalog, const struct metric_request *request,
                        struct metric_list *list, struct pmud_error *error)
{
        const struct event_files *files = catalog_files(catalog);
        int r = 0;

        for (int from_perf = 0; from_perf < 2; from_perf++)
                for (size_t i = 0; r == 0 && i < files->n_metrics; i++) {
                        const struct metric_definition *definition = &files->metrics[i];
                        struct metric_item item = { definition->name };
                        struct metric_match match;

                        if (definition->from_perf != from_perf || definition->unavailable ||
                            !is_in_effect(files, definition, false))
                                continue;
                        if (metric_definition_find(files, item.name, NULL, &match) != definition)
                                item.core = definition->core;
                        r = add_metric(list, catalog, definition, &item, request, error);
                }
        return r;
}

void metric_list_remove(struct metric_list *list, size_t index)
{
        metric_clear(&list->metrics[index]);
        list->count--;
        memmove(&list->metrics[index], &list->metrics[index + 1],
                (list->count - index) * sizeof(struct metric));
}

void metric_list_clear(struct metric_list *list)
{
        while (list->count > 0)
                metric_clear(&list->metrics[--list->count]);
        free(take_pointer(&list->metrics));
}

/* Splits NAME, NAME:MODES or PMU/NAME/MODES in place. False if the text is none of them. */
static bool read_item(const struct catalog *catalog, char *text, struct metric_item *item)
{
        char *open = strchr(text, '/'), *end = open ? strchr(open + 1, '/') : strchr(text, ':');

        *item = (struct metric_item){ open ? open + 1 : text };
        if (end) {
                const char *modifier = end + 1 + (open && end[1] == ':');

                *end = '\0';
                if ((*modifier || !open) &&
                    (strchr(modifier, '=') || !modifier_to_modes(modifier, &item->modes)))
                        return false;
        }
        if (!open)
                return true;
        *open = '\0';
        for (size_t i = 0; i < catalog->n_cores; i++)
                if (name_is(catalog->pmus[i]->name, text))
                        item->core = catalog->pmus[i];
        return end && item->core;
}

static int fail_unknown_metric(struct catalog *catalog, const char *name, struct pmud_error *error)
{
        struct event event;
        bool is_event = catalog_resolve_one(catalog, name, false, &event, NULL) == 0;

        if (is_event)
                event_clear(&event);
        return pmud_fail(error, -ENOENT, "unknown-metric",
                         is_event
                                 ? "\"%.64s\" is an event, not a metric; give it to -e"
                                 : "unknown metric \"%.64s\"; `pmuctl events --metrics` lists this machine's",
                         name);
}

int catalog_metrics(struct catalog *catalog, const char *text, const struct metric_request *request,
                    struct metric_list *list, struct pmud_error *error)
{
        char copy[EVENT_LIST_MAX + 1], *rest = copy;
        bool any = false;

        if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy))
                return pmud_fail(error, -E2BIG, "too-long",
                                 "the list of metrics is longer than the limit of %d bytes; shorten it",
                                 EVENT_LIST_MAX);
        for (char *word; (word = strsep(&rest, ",\n"));) {
                struct metric_item item;
                char typed[65];

                if (!*(word = word_trim(word)))
                        continue;
                any = true;
                text_copy(typed, sizeof(typed), word);
                if (!read_item(catalog, word, &item))
                        return fail_syntax(
                                error, "cannot read the metric \"%s\"; write NAME, NAME:uk or CORE-PMU/NAME/",
                                typed);

                int r = metric_list_add(list, catalog, &item, request, error);
                if (r < 0)
                        return r == -ENOENT ? fail_unknown_metric(catalog, item.name, error) : r;
        }
        return any ? 0 : fail_syntax(error, "the list of metrics is empty; name one, such as ipc");
}

static size_t count_events(const struct metric_list *metrics)
{
        const struct event *seen[METRIC_INPUTS_MAX];
        size_t count = 0;

        for (size_t n = 0; n < metrics->count; n++)
                for (size_t i = 0; i < metrics->metrics[n].n_inputs && count < ARRAY_SIZE(seen); i++) {
                        size_t at = 0;

                        while (at < count && !events_are_same(seen[at], &metrics->metrics[n].inputs[i]))
                                at++;
                        if (at == count)
                                seen[count++] = &metrics->metrics[n].inputs[i];
                }
        return count;
}

/* Moves the metrics' inputs to the list. */
static int take_inputs(struct event_list *list, struct metric_list *metrics, unsigned number,
                       struct pmud_error *error)
{
        int r = 0;

        for (size_t n = 0; n < metrics->count; n++)
                for (size_t i = 0; r == 0 && i < metrics->metrics[n].n_inputs; i++) {
                        struct event event = metrics->metrics[n].inputs[i];

                        metrics->metrics[n].inputs[i] = (struct event){ 0 };
                        event.from_metric = true;
                        event.item = number;
                        r = event_list_add(list, &event, error);
                }
        return r;
}

int event_list_add_metric(struct event_list *list, struct catalog *catalog, const char *name, unsigned modes,
                          unsigned number, struct pmud_error *error)
{
        /* No branch of a formula depends on the TSC's rate. */
        static const struct metric_request request = { METRIC_OF_THREAD, 1, .only_events = true };
        CLEANUP(metric_list_clear) struct metric_list metrics = { 0 };
        char copy[EVENT_NAME_MAX + 1];
        struct metric_item item;

        text_copy(copy, sizeof(copy), name);
        if (!read_item(catalog, copy, &item))
                return -ENOENT;
        item.modes |= modes;

        int r = metric_list_add(&metrics, catalog, &item, &request, error);
        if (r < 0)
                return r;

        size_t count = count_events(&metrics);
        if (count == 0 && metrics.count > 0 && metrics.metrics->why)
                return pmud_fail(error, metrics.metrics->why->code, metrics.metrics->why->reason,
                                 "%s is unavailable: %s", metrics.metrics->name,
                                 metrics.metrics->why->message);
        if (count == 0)
                return fail_syntax(error, "%s is a constant, and has no events; leave it out", name);

        r = take_inputs(list, &metrics, number, error);
        if (r == -E2BIG)
                return pmud_fail(error, r, "too-many-events",
                                 "%s stands for %zu%s events, and a list may have at most %d in all; "
                                 "ask for fewer, or use pmuctl stat --passes",
                                 name, count, count == METRIC_INPUTS_MAX ? " or more" : "", PMUD_MAX_EVENTS);
        return r;
}
