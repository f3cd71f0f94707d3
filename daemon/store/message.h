/* Building messages in an "arena": a frame's memory, all of which is freed when the frame is cleared. */
#pragma once

#include "base/cpus.h"
#include "proto/frame.h"

/* Sets an optional field that is not a string or a message. */
#define PUT(message, field, value) ((message)->has_##field = true, (message)->field = (value))

/* All of these return NULL when the arena is spent. */
void *message_new(struct frame *arena, const ProtobufCMessageDescriptor *type);
/* `count` new messages, as the array of pointers that a repeated field wants. */
void *message_array(struct frame *arena, const ProtobufCMessageDescriptor *type, size_t count);
char *message_text(struct frame *arena, const char *text);
char *message_cpus(struct frame *arena, const struct cpus *cpus);
