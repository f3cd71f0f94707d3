/* Leases and feeds as list, show and revoke print them, with the same JSON keys. */
#pragma once

#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"

/* In text, a list has a row for each and the main columns; a record has every field of one. */
struct table *holdings_table_new(enum table_shape shape);
void holdings_table_add(struct table *table, const Pmud__Wire__Holding *holding);

/* Writes as much of "cycles,instructions" as fits, and returns `buffer`. */
char *holding_event_names(const Pmud__Wire__Holding *holding, char *buffer, size_t size);
/* A row for each counter of a lease or feed. */
struct table *holding_counters(const Pmud__Wire__Holding *holding);

/* Reads the id that is the verb's argument. */
int parse_id(const struct options *options, uint64_t *ret, struct pmud_error *error);

/* Asks for the lease or feed with that id. `*ret` points into `reply`, which the caller clears. */
int holding_find(const struct options *options, struct frame *reply, Pmud__Wire__Holding **ret,
                 struct pmud_error *error);
