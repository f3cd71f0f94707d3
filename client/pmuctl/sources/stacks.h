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
        uint64_t open_ns;  /* before this time, it does not try to open one */
        uint64_t files_ns; /* when to go through the files again, even without news; 0 at the next update */
        size_t n_news;
        struct captures captures;
};

/*
 * Opens the stream if need be, watches new processes, and takes the records that wait. `n_news` is a number
 * that changes whenever the set gets a file. Returns 0 or -ENOMEM.
 */
int stack_watch_update(struct stack_watch *watch, struct region_set *set, size_t n_news);
/* Returns an fd to wait on or -1, and may lower `*wake_ns`: when to update again. */
int stack_watch_wait_on(const struct stack_watch *watch, uint64_t *wake_ns);
void stack_watch_clear(struct stack_watch *watch);
