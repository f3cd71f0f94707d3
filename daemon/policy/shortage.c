#include "daemon/policy/ledger.h"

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

/* An event holds the general counters that it makes fewer. One that holds none is on a fixed counter. */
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

/* Takes out each event whose absence would not help. Those that remain are all in the misfit's way. */
static void find_rivals(struct shortage *shortage, const struct capacity *capacity, const struct load *load,
                        struct load all)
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

        /*
         * On a PMU with fixed counters only, an event that fits alone can lack nothing but its own counter.
         */
        ret->conflict =
                fit >= 0 &&
                (ret->needed <= ret->free ||
                 (capacity->counters == 0 && capacity_fit(capacity, &demand->events[ret->misfit], 1) == 1));
        if (ret->conflict) {
                all.count = load->count + ret->misfit + 1;
                find_rivals(ret, capacity, load, all);
        } else
                find_holders(ret, capacity, load, demand, fixed);
}
