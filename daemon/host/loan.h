/*
 * A counter's page is locked memory, and up to Linux 6.12 only its first mapping is charged. So for a client
 * that has none left, the daemon maps the pages first and keeps them for as long as the lease: a "loan".
 *
 * The kernel refunds a page to the process that unmaps it last. If that is the client, as after a revocation,
 * the daemon stays charged. Loans therefore stop at half of the daemon's limit, and leave the rest to
 * leaders.
 */
#pragma once

#include "daemon/host/page.h"

struct loan {
        struct page *pages;
        size_t count;
};

/* Whether this kernel and architecture allow loans at all. */
bool loans_work(void);
/* Whether the daemon can afford that many more pages. */
bool loan_is_affordable(size_t n_pages);
/* Maps the first pages of one counter. */
int loan_add(struct loan *loan, int counter, size_t n_pages);
void loan_end(struct loan *loan);
