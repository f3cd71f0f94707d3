#include <string.h>

#include "daemon/broker/message.h"
#include "proto/names.h"
#include "proto/page.h"

void *message_new(struct frame *arena, const ProtobufCMessageDescriptor *type)
{
        void *message = pmud_frame_alloc(arena, type->sizeof_message);

        if (message)
                protobuf_c_message_init(type, message);
        return message;
}

void *message_array(struct frame *arena, const ProtobufCMessageDescriptor *type, size_t count)
{
        void **messages = pmud_frame_alloc(arena, (count + 1) * sizeof(void *));

        for (size_t i = 0; messages && i < count; i++)
                if (!(messages[i] = message_new(arena, type)))
                        return NULL;
        return messages;
}

char *message_text(struct frame *arena, const char *text)
{
        char *copy = pmud_frame_alloc(arena, strlen(text) + 1);

        return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

char *message_cpus(struct frame *arena, const struct cpus *cpus)
{
        char text[CPUS_TEXT_MAX];

        return message_text(arena, pmud_cpus_format(cpus, text, sizeof(text)));
}

Pmud__State__Saved *message_unpack(struct frame *arena, const uint8_t *bytes, size_t size)
{
        if (!bytes || pmud_frame_decode(&pmud__state__saved__descriptor, bytes, size, arena) < 0)
                return NULL;
        return (Pmud__State__Saved *)arena->message;
}

char *message_event_names(struct frame *arena, const Pmud__Wire__Holding *description)
{
        char names[1024];

        return description ? message_text(arena, holding_event_names(description, names, sizeof(names)))
                           : NULL;
}

void message_describe_counter(Pmud__Wire__Event *event, const struct pmud_page_counter *counter)
{
        event->name = (char *)counter->name;
        event->unit = (char *)counter->unit;
        event->pmu = counter->pmu[0] ? (char *)counter->pmu : NULL;
        event->method = (char *)pmud_method_name(counter->method);
        PUT(event, scale, counter->scale);
        PUT(event, user, !!(counter->flags & PMUD_COUNTS_USER));
        PUT(event, kernel, !!(counter->flags & PMUD_COUNTS_KERNEL));
        PUT(event, parts, counter->parts);
        if (event->pmu || counter->parts > 0) {
                PUT(event, type, counter->type);
                PUT(event, config, counter->config[0]);
        }
}

void message_save_encoding(Pmud__State__Encoding *saved, const char *pmu, const struct encoding *encoding)
{
        pmud__state__encoding__init(saved);
        saved->pmu = (char *)pmu;
        saved->type = encoding->type;
        saved->excludes = encoding->excludes;
        saved->config = encoding->config[0];
        saved->config1 = encoding->config[1];
        saved->config2 = encoding->config[2];
}

struct encoding message_load_encoding(const Pmud__State__Encoding *saved)
{
        return (struct encoding){ saved->type,
                                  saved->excludes,
                                  { saved->config, saved->config1, saved->config2 } };
}
