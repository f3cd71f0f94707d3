/* Messages that are built or unpacked in a frame's arena, and go when it is cleared. */
#pragma once

#include <pmud/layout.h>

#include "base/counter.h"
#include "base/cpus.h"
#include "daemon/state/state.pb-c.h"
#include "daemon/state/store.h"
#include "proto/frame.h"

/* Sets an optional field that is not a string or a message. */
#define PUT(message, field, value) ((message)->has_##field = true, (message)->field = (value))

/* All of these return NULL when the arena is spent. */
void *message_new(struct frame *arena, const ProtobufCMessageDescriptor *type);
/* `count` new messages, as the array of pointers that a repeated field wants. */
void *message_array(struct frame *arena, const ProtobufCMessageDescriptor *type, size_t count);
char *message_text(struct frame *arena, const char *text);
char *message_cpus(struct frame *arena, const struct cpus *cpus);
Pmud__State__Saved *message_unpack(struct frame *arena, const uint8_t *bytes, size_t size);

static inline Pmud__State__Saved *record_unpack(struct frame *arena, const struct record *record)
{
        return message_unpack(arena, record->bytes, record->size);
}

/* The name stays the caller's. */
void message_save_encoding(Pmud__State__Encoding *saved, const char *pmu, const struct encoding *encoding);
struct encoding message_load_encoding(const Pmud__State__Encoding *saved);

/* "cycles,instructions"; NULL too if there is no description. */
char *message_event_names(struct frame *arena, const Pmud__Wire__Holding *description);
/* The strings stay the counter's. */
void message_describe_counter(Pmud__Wire__Event *event, const struct pmud_page_counter *counter);
