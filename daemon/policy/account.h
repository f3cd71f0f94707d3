/*
 * What each user holds, against the quotas. Whatever a client makes the daemon keep has a charge
 * embedded in it, so freeing the thing is the refund, and an account ends with its last charge.
 */
#pragma once

#include <sys/queue.h>

#include "daemon/policy/policy.h"

struct account {
        LIST_ENTRY(account) link;
        uid_t uid;
        size_t n_charges;
        uint64_t used[N_RESOURCES];
};

LIST_HEAD(accounts, account);

struct charge {
        struct account *account; /* NULL while nothing is charged */
        uint64_t amounts[N_RESOURCES];
};

/* Adds to a charge. -EDQUOT beyond the quota; with no policy there is none. */
int charge_add(struct charge *charge, struct accounts *accounts, const struct policy *policy, uid_t uid,
               enum resource resource, uint64_t amount, struct pmud_error *error);
void charge_refund(struct charge *charge);
