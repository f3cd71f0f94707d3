#include "daemon/store/description.h"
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

struct description *description_load(const char *label, ProtobufCBinaryData counters)
{
        size_t count;
        const struct pmud_page_counter *events = pmud_counters_of(counters, &count);

        return events ? description_new(label, events, count) : NULL;
}

void description_put(struct description *description)
{
        if (description && --description->references == 0)
                free(description);
}

bool description_copy(const struct description *description, ProtobufCBinaryData *counters,
                      struct frame *arena)
{
        size_t size = description->n_events * sizeof(description->events[0]);
        uint8_t *copy = pmud_frame_alloc(arena, size);

        if (copy)
                *counters = (ProtobufCBinaryData){ size, memcpy(copy, description->events, size) };
        return copy;
}

char *description_names(const struct description *description, char *buffer, size_t size)
{
        buffer[0] = '\0';
        for (size_t i = 0; i < description->n_events; i++)
                pmud_text_join(buffer, size, ",", "%s", description->events[i].name);
        return buffer;
}
