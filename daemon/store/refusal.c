#include "daemon/store/refusal.h"
#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "daemon/policy/ledger.h"

int refuse_selector(struct pmud_error *error, const char *what)
{
        return pmud_fail(error, -EOPNOTSUPP, "no-selector",
                         "firmware cannot program a counter's selector for %s; "
                         "give OpenSBI a riscv,pmu node that lists the event (docs/hifive.md has one)",
                         what);
}

static void name_holder(const struct refused *refused, struct holder holder, struct pmud_error *error)
{
        switch (holder.kind) {
        case HOLDER_WATCHDOG:
                pmud_error_append(error, "the NMI watchdog");
                break;
        case HOLDER_FEEDS:
                pmud_error_append(error, "feeds on CPU %d", refused->cpu);
                break;
        case HOLDER_RESERVE:
                pmud_error_append(error, "the reserve for other tools");
                break;
        case HOLDER_LEASE:
                holding_name(&lease_of_claim(holder.claim)->holding, refused->caller, error);
                pmud_error_append(error, "%s", refused->whose);
                break;
        case HOLDER_REQUEST:
                pmud_error_append(error, "the events before it");
        }
}

/* Adds ": 3 are held by X" or, if `listed` holders came before, ", 3 by X". Returns whether it added any. */
static bool list_holder(const struct refused *refused, unsigned listed, unsigned count, struct holder holder,
                        struct pmud_error *error)
{
        if (count == 0)
                return false;
        if (listed > 0)
                pmud_error_append(error, ", %u by ", count);
        else
                pmud_error_append(error, ": %u %s held by ", count, count == 1 ? "is" : "are");
        name_holder(refused, holder, error);
        return true;
}

static void list_holders(const struct refused *refused, const struct shortage *shortage,
                         struct pmud_error *error)
{
        const struct holder *holders = refused->load->holders;
        unsigned listed = 0, count = 0, end = refused->load->count;

        for (unsigned i = 0; i < end; i++) {
                count += shortage->held[i];
                if (i + 1 < end && holders[i + 1].kind == holders[i].kind &&
                    holders[i + 1].claim == holders[i].claim)
                        continue;
                listed += list_holder(refused, listed, count, holders[i], error);
                count = 0;
        }
        listed += list_holder(refused, listed, shortage->held_by_demand, (struct holder){ HOLDER_REQUEST },
                              error);

        for (unsigned i = 0; i < end; i++)
                if (shortage->holds_fixed_of[i]) {
                        pmud_error_append(error, "%s the fixed counter for \"%s\" is held by ",
                                          listed++ > 0 ? ", and" : ":", shortage->holds_fixed_of[i]);
                        name_holder(refused, holders[i], error);
                }
}

int refuse_shortage(const struct refused *refused, struct pmud_error *error)
{
        const struct core *core = refused->core;
        struct shortage shortage;

        shortage_explain(&shortage, &core->capacity, refused->load, refused->demand);
        if (shortage.conflict)
                pmud_fail(
                        error, -EBUSY, "busy",
                        "\"%s\" can use only some of the counters or filter registers of %s, and those are taken",
                        refused->demand->names[shortage.misfit], core->name);
        else if (core->capacity.counters == 0 && pmud_arch_traits(pmud_arch.method)->placed_by_firmware)
                return refuse_selector(error, "any event but cycles and instructions");
        else
                pmud_fail(error, -EBUSY, "busy", "need %u counter%s on %s, %u of %u are free",
                          shortage.needed, shortage.needed == 1 ? "" : "s", core->name, shortage.free,
                          core->capacity.counters);

        list_holders(refused, &shortage, error);
        if (!shortage.never)
                pmud_error_append(error,
                                  "; ask for fewer events, or end a holder that `pmuctl counters` shows");
        else
                pmud_error_append(
                        error, "; waiting will not help, so ask for fewer events%s",
                        shortage.fits_without_watchdog
                                ? ", or have root free the watchdog's counter (sysctl kernel.nmi_watchdog=0)"
                                : "");
        return -EBUSY;
}
