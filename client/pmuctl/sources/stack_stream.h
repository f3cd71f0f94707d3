/* A viewer's stream of the records of proto/stacks.h. The daemon stops all its watches when it is closed. */
#pragma once

#include "base/error.h"
#include "proto/stacks.h"

struct stack_stream;

/* `socket` may be NULL for the default. The error says why there are no stacks. */
int stack_stream_open(struct stack_stream **ret, const char *socket, struct pmud_error *error);
/* Takes NULL too. */
void stack_stream_close(struct stack_stream *stream);

/*
 * Has the process's captures sent from now on, until it ends or calls exec. `file_id` is that of its file of
 * scopes. -EACCES if the caller may not debug it, -ESRCH if it has ended, and -EAGAIN while it has no table.
 */
int stack_stream_watch(struct stack_stream *stream, uint64_t file_id, uint32_t pid, struct pmud_error *error);

/* Returns an fd to poll, and may lower `*wake_ns`. When either is due, take records until there is none. */
int stack_stream_wait_on(const struct stack_stream *stream, uint64_t *wake_ns);
/* The next record, which has the size of its kind and is valid until the next call. NULL if there is none. */
const struct stack_record *stack_stream_next(struct stack_stream *stream);
/* Whether the daemon has gone. The records that it sent can still be taken. */
bool stack_stream_has_ended(struct stack_stream *stream);
