/* A reply that lists things comes in pages. Each row has a rising "position", and the next page starts after
 * one. */
#pragma once

#include "daemon/server/exchange.h"

#define ROWS_MAX 1024

/* Adds a row, which is NULL if there was no memory for it. False when the page is full. */
bool listing_add(struct exchange *exchange, void *rows, size_t *n_rows, void *row, uint64_t position);
#define LISTING_ADD(exchange, field, row, position) \
        listing_add(exchange, &(exchange)->reply.field, &(exchange)->reply.n_##field, row, position)
