#include <search.h>

#include "base/util.h"
#include "daemon/policy/ledger.h"

const char *const fixed_names[N_FIXED] = { "cycles", "instructions", "ref-cycles" };

unsigned capacity_fixed_event(const struct capacity *capacity, const struct pmud_encoding *event)
{
        unsigned i = 0;

        while (i < N_FIXED && (event->type != capacity->fixed_events[i].type ||
                               event->config[0] != capacity->fixed_events[i].config[0]))
                i++;
        return i;
}

int capacity_fit(const struct capacity *capacity, const struct pmud_encoding *events, unsigned count)
{
        unsigned fit = 0, general = 0, fixed_taken = 0;

        if (capacity->ask_kernel && count > 0)
                return capacity->ask_kernel(events, count);

        for (; fit < count; fit++) {
                unsigned fixed = capacity->fixed & 1U << capacity_fixed_event(capacity, &events[fit]);

                if (fixed & ~fixed_taken)
                        fixed_taken |= fixed;
                else if ((fixed & capacity->fixed_only) || ++general > capacity->counters)
                        break;
        }
        return (int)fit;
}

void load_add(struct load *load, const struct pmud_encoding *event, struct holder holder)
{
        if (load->count < LOAD_MAX) {
                load->events[load->count] = *event;
                load->holders[load->count++] = holder;
        }
}

static void load_add_demand(struct load *load, const struct demand *demand)
{
        for (unsigned i = 0; i < demand->count; i++)
                load_add(load, &demand->events[i], (struct holder){ HOLDER_REQUEST });
}

int load_check(const struct load *load, const struct capacity *capacity)
{
        int fit = capacity_fit(capacity, load->events, load->count);

        return fit < 0 ? fit : (unsigned)fit == load->count ? 0 : -EBUSY;
}

/* How many general counters are left beside the load's first `count` events. */
static unsigned load_free(const struct load *load, unsigned count, const struct capacity *capacity)
{
        struct pmud_encoding events[LOAD_MAX];
        unsigned total = count;

        memcpy(events, load->events, count * sizeof(*events));
        while (total < LOAD_MAX && total < count + capacity->counters)
                events[total++] = capacity->general_event;

        int fit = capacity_fit(capacity, events, total);
        return fit > (int)count ? fit - count : 0;
}

static int compare_tids(const void *a, const void *b)
{
        return ((const struct ledger_thread *)a)->tid - ((const struct ledger_thread *)b)->tid;
}

const struct ledger_thread *ledger_find(const struct ledger *ledger, pid_t tid)
{
        struct ledger_thread **found =
                tfind(&(struct ledger_thread){ .tid = tid }, &ledger->by_tid, compare_tids);

        return found ? *found : NULL;
}

int ledger_enter(struct ledger *ledger, struct claim *claim, pid_t tid)
{
        struct ledger_thread *thread = (struct ledger_thread *)ledger_find(ledger, tid);

        if (!thread) {
                if (!(thread = calloc(1, sizeof(*thread))))
                        return -ENOMEM;
                thread->tid = tid;
                if (!tsearch(thread, &ledger->by_tid, compare_tids)) {
                        free(thread);
                        return -ENOMEM;
                }
                LIST_INSERT_HEAD(&ledger->threads, thread, link);
        }
        claim->thread = thread;
        LIST_INSERT_HEAD(&thread->claims, claim, link);
        return 0;
}

void ledger_leave(struct ledger *ledger, struct claim *claim)
{
        struct ledger_thread *thread = take_pointer(&claim->thread);

        if (!thread)
                return;
        LIST_REMOVE(claim, link);
        if (LIST_EMPTY(&thread->claims)) {
                tdelete(thread, &ledger->by_tid, compare_tids);
                LIST_REMOVE(thread, link);
                free(thread);
        }
}

void ledger_enter_feed(struct ledger *ledger, struct cpu_claim *claim, int cpu,
                       const struct pmud_encoding *event)
{
        claim->event = event;
        LIST_INSERT_HEAD(&ledger->feeds[cpu], claim, link);
}

void ledger_leave_feed(struct cpu_claim *claim)
{
        if (take_pointer(&claim->event))
                LIST_REMOVE(claim, link);
}

void ledger_load(const struct ledger *ledger, const struct capacity *capacity, unsigned kind, int cpu,
                 const struct ledger_thread *thread, struct load *ret)
{
        const struct cpu_claim *feed;

        ret->count = 0;
        if (pmud_cpus_has(&capacity->watchdog, cpu))
                load_add(ret, &capacity->fixed_events[FIXED_CYCLES], (struct holder){ HOLDER_WATCHDOG });
        LIST_FOREACH(feed, &ledger->feeds[cpu], link)
                load_add(ret, feed->event, (struct holder){ HOLDER_FEEDS });

        /* A reserve that is larger than what is left must not take the fixed counters out of use too. */
        unsigned left = ledger->reserve > 0 ? load_free(ret, ret->count, capacity) : 0;
        for (unsigned i = 0; i < ledger->reserve && i < left; i++)
                load_add(ret, &capacity->general_event, (struct holder){ HOLDER_RESERVE });

        for (const struct claim *claim = thread ? LIST_FIRST(&thread->claims) : NULL; claim;
             claim = LIST_NEXT(claim, link))
                for (size_t i = 0; i < claim->count; i++)
                        if (claim->counters[i].kind == kind)
                                load_add(ret, &claim->counters[i].event,
                                         (struct holder){ HOLDER_LEASE, claim });
}

unsigned ledger_free(const struct ledger *ledger, const struct capacity *capacity, int cpu)
{
        struct load load;

        ledger_load(ledger, capacity, 0, cpu, NULL, &load);
        return load_free(&load, load.count, capacity);
}

int ledger_check(const struct ledger *ledger, const struct capacity *capacity, unsigned kind,
                 const struct ledger_thread *thread, const struct cpus *cpus, const struct demand *demand,
                 int *where)
{
        bool checked[2] = { false }; /* a CPU with no feeds: without the watchdog, and with it */
        struct load load;

        CPUS_FOREACH(cpu, cpus) {
                if (LIST_EMPTY(&ledger->feeds[cpu])) {
                        bool *alike = &checked[pmud_cpus_has(&capacity->watchdog, cpu)];

                        if (*alike)
                                continue;
                        *alike = true;
                }
                ledger_load(ledger, capacity, kind, cpu, thread, &load);
                load_add_demand(&load, demand);

                int r = load_check(&load, capacity);
                if (r < 0) {
                        *where = cpu;
                        return r;
                }
        }
        return 0;
}

static void remove_event(struct load *load, unsigned at)
{
        load->count--;
        memmove(&load->events[at], &load->events[at + 1], (load->count - at) * sizeof(load->events[0]));
        memmove(&load->holders[at], &load->holders[at + 1], (load->count - at) * sizeof(load->holders[0]));
}

/* A bit for each event of the demand that gets a fixed counter: it fits with every general one taken. */
static unsigned find_fixed(const struct capacity *capacity, struct load load, const struct demand *demand)
{
        unsigned fixed = 0;

        for (unsigned left = load_free(&load, load.count, capacity); left > 0; left--)
                load_add(&load, &capacity->general_event, (struct holder){ HOLDER_RESERVE });
        for (unsigned i = 0; i < demand->count && load.count < LOAD_MAX; i++) {
                load_add(&load, &demand->events[i], (struct holder){ HOLDER_REQUEST });
                if (load_check(&load, capacity) == 0)
                        fixed |= 1U << i;
                else
                        load.count--;
        }
        return fixed;
}

/*
 * Finds how many general counters each event of the load takes away. One that takes none is on a fixed
 * counter.
 */
static void find_holders(struct shortage *shortage, const struct capacity *capacity, const struct load *load,
                         const struct demand *demand, unsigned fixed)
{
        unsigned free_before = capacity->counters;

        for (unsigned i = 0; i < load->count; i++) {
                unsigned free_after = load_free(load, i + 1, capacity);

                if (free_after < free_before) {
                        shortage->held[i] = free_before - free_after;
                        free_before = free_after;
                        continue;
                }

                struct load without = *load;
                remove_event(&without, i);
                unsigned gained = find_fixed(capacity, without, demand) & ~fixed;
                if (gained)
                        shortage->holds_fixed_of[i] = demand->names[__builtin_ctz(gained)];
        }
}

/*
 * Finds the events that conflict with the last one of `all`, by removing each whose absence would not make it
 * fit.
 */
static void find_conflicts(struct shortage *shortage, const struct capacity *capacity,
                           const struct load *load, struct load all)
{
        for (unsigned i = all.count - 1; i-- > 0;) {
                struct load without = all;

                remove_event(&without, i);
                if (load_check(&without, capacity) < 0)
                        all = without;
                else if (i < load->count)
                        shortage->held[i] = 1;
                else
                        shortage->held_by_demand++;
        }
}

/* Whether the demand fits beside only those holders that have a bit in `kinds`. */
static bool fits_beside(const struct capacity *capacity, struct load load, unsigned kinds,
                        const struct demand *demand)
{
        for (unsigned i = load.count; i-- > 0;)
                if (!(kinds & 1U << load.holders[i].kind))
                        remove_event(&load, i);
        load_add_demand(&load, demand);
        return load_check(&load, capacity) == 0;
}

void shortage_explain(struct shortage *ret, const struct capacity *capacity, const struct load *load,
                      const struct demand *demand)
{
        unsigned fixed = find_fixed(capacity, *load, demand);
        struct load all = *load;

        load_add_demand(&all, demand);
        int fit = capacity_fit(capacity, all.events, all.count) - (int)load->count;
        *ret = (struct shortage){
                .needed = demand->count - __builtin_popcount(fixed),
                .free = load_free(load, load->count, capacity),
                .misfit = fit > 0 && (unsigned)fit < demand->count ? fit : 0,
                .never = !fits_beside(capacity, *load, 1U << HOLDER_WATCHDOG | 1U << HOLDER_RESERVE, demand),
                .fits_without_watchdog = fits_beside(capacity, *load, 1U << HOLDER_RESERVE, demand),
        };

        /* On a PMU with only fixed counters, an event that fits alone can only lack its own counter. */
        ret->conflict =
                fit >= 0 &&
                (ret->needed <= ret->free ||
                 (capacity->counters == 0 && capacity_fit(capacity, &demand->events[ret->misfit], 1) == 1));
        if (ret->conflict) {
                all.count = load->count + ret->misfit + 1;
                find_conflicts(ret, capacity, load, all);
        } else
                find_holders(ret, capacity, load, demand, fixed);
}
