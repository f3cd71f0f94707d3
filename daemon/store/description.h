/* A holder's label and its events. A lease shares them with its regions, which may outlast it. */
#pragma once

#include <pmud.h>

#include "daemon/store/message.h"

struct description {
        unsigned references;
        char label[PMUD_MAX_NAME + 1];
        size_t n_events;
        struct pmud_page_counter events[];
};

/* Checks the length of a label or a region's name, which may be NULL. */
int description_check_name(const char *name, struct pmud_error *error);

/* With one reference. The events are zeroed if `events` is NULL. NULL without memory. */
struct description *description_new(const char *label, const struct pmud_page_counter *events,
                                    size_t n_events);
/* The reverse of description_copy(), for what a restart finds. */
struct description *description_load(const char *label, ProtobufCBinaryData counters);
void description_put(struct description *description);

/* Copies the counters into a field of a message. False when the arena is spent. */
bool description_copy(const struct description *description, ProtobufCBinaryData *counters,
                      struct frame *arena);
/* Writes as much of "cycles,instructions" as fits, and returns `buffer`. */
char *description_names(const struct description *description, char *buffer, size_t size);
