#include <assert.h>
#include <inttypes.h>

#include "daemon/policy/policy.h"

static struct account *account_find(const struct accounts *accounts, uid_t uid)
{
        struct account *account;

        LIST_FOREACH(account, accounts, link)
                if (account->uid == uid)
                        break;
        return account;
}

int charge_add(struct charge *charge, struct accounts *accounts, const struct policy *policy, uid_t uid,
               enum resource resource, uint64_t amount, struct pmud_error *error)
{
        struct account *account = account_find(accounts, uid);
        uint64_t used = account ? account->used[resource] - account->spare[resource] : 0;

        if (policy && used + amount > policy->quota[resource])
                return pmud_fail(error, -EDQUOT, "quota",
                                 "user %u holds %" PRIu64 " of the %" PRIu64
                                 " %s that the quota allows, and needs %" PRIu64
                                 " more; close some, or have root raise `%s` under [quota] in " POLICY_PATH,
                                 uid, used, policy->quota[resource],
                                 resource == RESOURCE_MEMORY ? "bytes of shared memory"
                                                             : resource_names[resource],
                                 amount, resource_names[resource]);

        while (policy && account && account->used[resource] + amount > policy->quota[resource]) {
                struct charge *oldest = TAILQ_FIRST(&account->spare_charges);

                oldest->give_up(oldest);
                account = account_find(accounts, uid); /* that may have been its last charge */
        }

        if (!account) {
                if (!(account = calloc(1, sizeof(*account))))
                        return pmud_fail_memory(error);
                account->uid = uid;
                TAILQ_INIT(&account->spare_charges);
                LIST_INSERT_HEAD(accounts, account, link);
        }
        account->n_charges += !charge->account;
        account->used[resource] += amount;
        charge->account = account;
        charge->amounts[resource] += amount;
        return 0;
}

void charge_make_spare(struct charge *charge, void (*give_up)(struct charge *charge))
{
        if (charge->give_up)
                return;
        charge->give_up = give_up;
        TAILQ_INSERT_TAIL(&charge->account->spare_charges, charge, link);
        for (unsigned resource = 0; resource < N_RESOURCES; resource++)
                charge->account->spare[resource] += charge->amounts[resource];
}

void charge_refund(struct charge *charge)
{
        struct account *account = charge->account;

        if (!account)
                return;

        account->n_charges--;
        if (charge->give_up)
                TAILQ_REMOVE(&account->spare_charges, charge, link);
        for (unsigned resource = 0; resource < N_RESOURCES; resource++) {
                account->used[resource] -= charge->amounts[resource];
                account->spare[resource] -= charge->give_up ? charge->amounts[resource] : 0;
                assert(account->n_charges > 0 || account->used[resource] == 0);
        }
        if (account->n_charges == 0) {
                LIST_REMOVE(account, link);
                free(account);
        }
        *charge = (struct charge){ 0 };
}
