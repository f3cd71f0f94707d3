/* The slow paths of scopes. A scope keeps its start values itself, so scopes nest and recurse freely. */
#include "client/libpmud/scope.h"

static void begin(struct pmud_scope *scope, unsigned number, uintptr_t stack)
{
        struct pmud_region *region = number ? pmud_scope_require(number) : NULL;

        scope->site = (struct pmud_site){ region ? pmud_scope_thread_offset() : 0, number };
        if (!region) {
                pmud_scope_miss(number);
                return;
        }

        struct pmud_lease_handle *lease = region_handle(region)->lease;
        /* If the counters cannot be read, the epoch stays one of this lease's that it never reaches. */
        scope->epoch = lease->epoch | UINT32_MAX;
        read_for_span(lease, scope->start, &scope->epoch, stack);
}

void pmud_scope_begin(struct pmud_scope *scope, const char *name)
{
        begin(scope, pmud_scope_number(name), CALLER_STACK);
}

void pmud_scope_begin_slow(struct pmud_scope *scope, struct pmud_site *site, const char *name)
{
        unsigned number = __atomic_load_n(&site->number, __ATOMIC_ACQUIRE);

        if (!number)
                __atomic_store_n(&site->number, number = pmud_scope_number(name), __ATOMIC_RELEASE);
        if (!PMUD_LOAD(site->thread))
                PMUD_STORE(site->thread, pmud_scope_thread_offset());
        begin(scope, number, CALLER_STACK);
}

void pmud_scope_end_slow(const struct pmud_scope *scope, uintptr_t number, const uint64_t *now)
{
        if (pmud_scope_began_before_fork(scope->epoch))
                return;

        /* A coroutine may have come to a thread that has no such region yet. */
        struct pmud_region *region = pmud_scope_find(number) ?: pmud_scope_require(number);
        if (!region) {
                pmud_scope_miss(number);
                return;
        }
        pmud_scope_publish_missed(number, region);
        if (epochs_share_lease(scope->epoch, region_handle(region)->lease->epoch))
                pmud_region_end_from(region, scope->start, scope->epoch, now, NULL, CALLER_STACK);
        else
                pmud_region_drop(region, PMUD_DROP_OTHER_THREAD, 1);
}
