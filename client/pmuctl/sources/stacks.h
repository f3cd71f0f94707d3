/* Watches the stacks of the processes in a set of region files, and hands the records to their regions. */
#pragma once

#include "client/report/regions.h"

/* Set the first field, and zero the rest. */
struct stack_watch {
        /* Opening a stream interrupts every CPU, so unless this is set it waits until a process has scopes.
         */
        bool opens_ahead;

        struct stack_stream *stream; /* NULL while there is none, and `error` says why */
        struct pmud_error error;
        uint64_t open_ns; /* before this time, it does not try to open one */
        uint64_t wake_ns; /* when there is something to try again; 0 for never */
        struct captures captures;
};

/* Opens the stream if need be, watches new processes, and takes the records that wait. 0 or -ENOMEM. */
int stack_watch_update(struct stack_watch *watch, struct region_set *set);
/* As `wait_on` of a source, but it only ever lowers `*wake_ns`. */
int stack_watch_wait_on(const struct stack_watch *watch, uint64_t *wake_ns);
void stack_watch_clear(struct stack_watch *watch);
