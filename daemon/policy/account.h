/*
 * What each user holds, against the quotas. Whatever a client makes the daemon keep has a charge
 * embedded in it, so freeing the thing is the refund, and an account ends with its last charge.
 *
 * A "spare" charge is for something that nobody holds any more, and that is only kept while there is room.
 */
#pragma once

#include <sys/queue.h>

#include "daemon/policy/policy.h"

struct account {
        LIST_ENTRY(account) link;
        uid_t uid;
        size_t n_charges;
        uint64_t used[N_RESOURCES];
        uint64_t spare[N_RESOURCES];        /* the part of that which spare charges have */
        TAILQ_HEAD(, charge) spare_charges; /* oldest first */
};

LIST_HEAD(accounts, account);

struct charge {
        struct account *account; /* NULL while nothing is charged */
        uint64_t amounts[N_RESOURCES];
        void (*give_up)(struct charge *charge); /* only a spare one has this */
        TAILQ_ENTRY(charge) link;
};

/*
 * Adds to a charge that is not spare. -EDQUOT beyond the quota; with no policy there is none. The user's
 * spare charges are given up, oldest first, if that makes room.
 */
int charge_add(struct charge *charge, struct accounts *accounts, const struct policy *policy, uid_t uid,
               enum resource resource, uint64_t amount, struct pmud_error *error);
/* `give_up` must free the thing, and so refund the charge. */
void charge_make_spare(struct charge *charge, void (*give_up)(struct charge *charge));
void charge_refund(struct charge *charge);
