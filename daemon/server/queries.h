/* What pmuctl asks. No answer reads a lease's events, so none disturbs its thread. */
#pragma once

#include "daemon/server/listing.h"

int query_serve(struct exchange *exchange, const Pmud__Wire__Query *query);

/* The topics that have files of their own. */
int status_serve(struct exchange *exchange);
int cpus_serve(struct exchange *exchange, const Pmud__Wire__Query *query);
int counters_serve(struct exchange *exchange, const Pmud__Wire__Query *query);
