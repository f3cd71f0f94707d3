#include "daemon/broker/description.h"
#include "base/text.h"
#include "proto/page.h"

int description_check_name(const char *name, struct pmud_error *error)
{
        if (name && strlen(name) > PMUD_MAX_NAME)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "a label or a name has more than %d bytes; shorten it", PMUD_MAX_NAME);
        return 0;
}

struct description *description_new(const char *label, const struct pmud_page_counter *events,
                                    size_t n_events)
{
        struct description *description = calloc(1, sizeof(*description) + n_events * sizeof(*events));

        if (!description)
                return NULL;
        description->references = 1;
        description->n_events = n_events;
        text_copy(description->label, sizeof(description->label), label ?: "");
        if (events)
                memcpy(description->events, events, n_events * sizeof(*events));
        return description;
}

struct description *description_load(const char *label, Pmud__Wire__Event *const *events, size_t n_events)
{
        struct description *description =
                n_events <= PMUD_MAX_EVENTS ? description_new(label, NULL, n_events) : NULL;

        for (size_t i = 0; description && i < n_events; i++) {
                const Pmud__Wire__Event *event = events[i];
                struct pmud_page_counter *counter = &description->events[i];

                *counter = (struct pmud_page_counter){
                        .scale = event->scale,
                        .config = { event->config, event->config1, event->config2 },
                        .type = event->type,
                        .method = pmud_arch_traits_named(event->method ?: "")->method,
                        .flags = (event->user ? PMUD_COUNTS_USER : 0) |
                                 (event->kernel ? PMUD_COUNTS_KERNEL : 0),
                        .parts = event->parts,
                        .generic = event->generic,
                };
                text_copy(counter->name, sizeof(counter->name), event->name);
                text_copy(counter->pmu, sizeof(counter->pmu), event->pmu ?: "");
                text_copy(counter->unit, sizeof(counter->unit), event->unit ?: "");
        }
        return description;
}

void description_put(struct description *description)
{
        if (description && --description->references == 0)
                free(description);
}

Pmud__Wire__Event **description_events(const struct description *description, struct frame *arena)
{
        Pmud__Wire__Event **events =
                message_array(arena, &pmud__wire__event__descriptor, description->n_events);

        for (size_t i = 0; events && i < description->n_events; i++) {
                const struct pmud_page_counter *counter = &description->events[i];
                Pmud__Wire__Event *event = events[i];

                event->name = (char *)counter->name;
                event->unit = (char *)counter->unit;
                event->pmu = counter->pmu[0] ? (char *)counter->pmu : NULL;
                event->method = (char *)pmud_method_name(counter->method);
                PUT(event, scale, counter->scale);
                PUT(event, user, !!(counter->flags & PMUD_COUNTS_USER));
                PUT(event, kernel, !!(counter->flags & PMUD_COUNTS_KERNEL));
                PUT(event, parts, counter->parts);
                if (counter->generic)
                        PUT(event, generic, counter->generic);
                if (event->pmu || counter->parts > 0) {
                        PUT(event, type, counter->type);
                        PUT(event, config, counter->config[0]);
                        PUT(event, config1, counter->config[1]);
                        PUT(event, config2, counter->config[2]);
                }
        }
        return events;
}

char *description_names(const struct description *description, char *buffer, size_t size)
{
        buffer[0] = '\0';
        for (size_t i = 0; i < description->n_events; i++)
                pmud_text_join(buffer, size, ",", "%s", description->events[i].name);
        return buffer;
}
