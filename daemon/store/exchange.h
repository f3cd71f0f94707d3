/* An "exchange" is one request and its reply, as the code that serves it sees them. */
#pragma once

#include "daemon/store/broker.h"

#define ROWS_MAX 1024 /* of one page of a listing */

LIST_HEAD(bound_holdings, holding);

struct exchange {
        struct broker *broker;
        struct caller caller;
        const Pmud__Wire__Request *request;
        struct frame *frame; /* the request's memory, and its fds */
        bool dry_run;        /* the request is only tried, for `pmuctl check` */

        struct connection *connection; /* only daemon/server/ looks inside */
        struct bound_holdings *bound;  /* the holdings that end with it */
        struct helper **helper;        /* its helper thread, if it has one; see holding_kind.open */

        Pmud__Wire__Reply reply;
        Pmud__Wire__Grant grant;
        struct frame arena; /* the reply's memory, and its fds */
        bool borrowed_fds;  /* those fds are not to be closed after sending */
        struct pmud_error error;

        size_t listed_bytes;
        uint64_t position; /* of the last row given to exchange_list_counter() */
};

/* Returns `code`. If that is an error, it records the exchange's error as a refusal. */
int exchange_refused(struct exchange *exchange, int code, const char *kind, const char *label,
                     const char *events);

static inline void exchange_add_fd(struct exchange *exchange, int fd)
{
        exchange->arena.fds[exchange->arena.n_fds++] = fd;
}

/*
 * A listing comes in pages. Each row has a rising "position", and the client asks for the rows after one.
 * This adds a row, which is NULL if there was no memory for it. False when the page is full.
 */
bool exchange_list(struct exchange *exchange, void *rows, size_t *n_rows, void *row, uint64_t position);
#define EXCHANGE_LIST(exchange, field, row, position) \
        exchange_list(exchange, &(exchange)->reply.field, &(exchange)->reply.n_##field, row, position)
/* Gives the row the next position, and lists a copy of it unless an earlier page had it. */
void exchange_list_counter(struct exchange *exchange, const Pmud__Wire__Counter *row,
                           const struct cpus *cpus);

/* Messages are built in an "arena": a frame's memory, all of which is freed when the frame is cleared. */

/* Sets an optional field that is not a string or a message. */
#define PUT(message, field, value) ((message)->has_##field = true, (message)->field = (value))
/* An array as the value of a field of bytes, which borrows it. */
#define BYTES(array, count) ((ProtobufCBinaryData){ (count) * sizeof(*(array)), (uint8_t *)(array) })

/* All of these return NULL when the arena is spent. */
void *message_new(struct frame *arena, const ProtobufCMessageDescriptor *type);
/* `count` new messages, as the array of pointers that a repeated field wants. */
void *message_array(struct frame *arena, const ProtobufCMessageDescriptor *type, size_t count);
char *message_text(struct frame *arena, const char *text);
char *message_cpus(struct frame *arena, const struct cpus *cpus);
