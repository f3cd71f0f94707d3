#include <string.h>

#include "daemon/store/message.h"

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
