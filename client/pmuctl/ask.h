/* Requests to the daemon. Each uses the process's connection if one is held, else one of its own. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/standstill.h"
#include "proto/connection.h"
#include "proto/costs.h"
#include "proto/page.h"

#define QUERY(name)                                                                    \
        ((Pmud__Wire__Query){ PROTOBUF_C_MESSAGE_INIT(&pmud__wire__query__descriptor), \
                              .topic = PMUD__WIRE__QUERY__TOPIC__##name })

/* One request. The caller clears `reply` in any case. */
int ask(const struct options *options, Pmud__Wire__Request *request, struct frame *reply,
        struct pmud_error *error);
int ask_query(const struct options *options, Pmud__Wire__Query *query, struct frame *reply,
              struct pmud_error *error);

/* Whether the daemon would grant these events to process `pid`, or with 0 to the caller. */
int ask_check(const struct options *options, const char *events, pid_t pid, struct pmud_error *error);

/* A whole listing, page by page. */
int ask_pages(const struct options *options, Pmud__Wire__Query query, page_handler *handle, void *context,
              struct pmud_error *error);

/* On success frame_reply(reply)->status is there. */
int ask_status(const struct options *options, struct frame *reply, struct pmud_error *error);
/* Zeros if the daemon names none. */
struct machine_costs status_costs(const Pmud__Wire__Status *status);
/* The same from a request of its own, and zeros if that fails. */
struct machine_costs ask_costs(const struct options *options);
/* Returns the state for counts that start now, and that the daemon at `socket` helps to judge. */
struct standstill standstill_start(const char *socket);
/* How many requests the daemon has refused, for all reasons together. */
uint64_t status_refusals(const Pmud__Wire__Status *status);
/* Writes as much of "cycles,instructions" as fits, and returns `buffer`. */
char *holding_event_names(const Pmud__Wire__Holding *holding, char *buffer, size_t size);
