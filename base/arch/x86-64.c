/*
 * x86-64: a slot of a 48-bit register has no reader unless it is protected, since inline code runs rdpmc
 * itself. A read of all slots goes through the links of x86-64.S.
 */
#include "base/arch/asm.h"

#define METRICS_REGISTER (1U << 29) /* packed fractions, not a count */
#define USUAL_WIDTH 48

/* The kinds of link. A slot keeps its kind in SLOT_INNER. */
enum kind {
        REGISTER48,
        REGISTER,
        TICKS,
        RECORDS,
        SWITCHES,
        MANY_RINGS,
        WORD,
        CLOCK,
        KINDS
};

HIDDEN_CODE pmud_x86_protected_entry[], pmud_x86_end[], pmud_x86_end_if_live[];
/* Each link's offset from pmud_readers_start. */
extern __attribute__((visibility("hidden"))) const uint32_t pmud_x86_links[KINDS][PMUD_MAX_EVENTS];

static void bind_kind(struct pmud_slot *slot, enum kind kind, uintptr_t reader)
{
        SLOT_FIELD(slot, SLOT_INNER) = kind;
        slot->reader = reader;
}

bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        slot->selector = index - 1;
        bind_kind(slot, width == USUAL_WIDTH ? REGISTER48 : REGISTER,
                  protect || width != USUAL_WIDTH ? (uintptr_t)pmud_readers_start : 0);
        return !(slot->selector & METRICS_REGISTER);
}

static struct pmud_reading read_ticks(const struct pmud_slot *slot)
{
        return (struct pmud_reading){ slot->offset + pmud_arch_ticks(),
                                      pmud_slot_lock(slot) ^ slot->sequence };
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
        bind_kind(slot, TICKS, (uintptr_t)read_ticks);
}

bool pmud_arch_bind_ring(struct pmud_slot *slot)
{
        bind_kind(slot,
                  pmud_slot_find_word(slot)           ? WORD
                  : SLOT_FIELD(slot, SLOT_MORE_PAGES) ? MANY_RINGS
                  : slot->shift == COUNT_IN_SWITCH    ? SWITCHES
                                                      : RECORDS,
                  (uintptr_t)pmud_ring_reader);
        return true;
}

void pmud_arch_bind_clock(struct pmud_slot *slot)
{
        bind_kind(slot, CLOCK, (uintptr_t)pmud_clock_reader);
}

/* Chains the slots' links from the first to the last, and points both gates at the first. */
static void link_slots(struct pmud_lease_handle *lease, unsigned check, bool protect)
{
        const char *end = pmud_x86_end;
        uint64_t *next = &lease->first_link;
        uint32_t sum = 0;

        for (unsigned i = 0; i < lease->n_counters; i++) {
                struct pmud_slot *slot = &lease->slots[i];
                uint64_t kind = SLOT_FIELD(slot, SLOT_INNER);

                if (kind <= REGISTER)
                        sum += slot->sequence;
                else
                        end = pmud_x86_end_if_live;
                *next = (uintptr_t)pmud_readers_start + pmud_x86_links[kind][i];
                next = &slot->next;
        }
        *next = (uintptr_t)end;
        lease->sequence_sum = sum;

        /* The gates are closed now. Other threads may be reading their owners, so those are not written. */
        for (struct pmud_gate *gate = &lease->reads; gate;
             gate = gate == &lease->reads ? &lease->spans : NULL) {
                gate->lock = lease->slots[check].lock + ((char *)&lease->slots[check] - (char *)lease);
                gate->entry = protect ? (uintptr_t)pmud_x86_protected_entry : lease->first_link;
                gate->sequence = lease->slots[check].sequence;
        }
}

/* The time base's rate is measured: CPUID's figure is nominal, and absent on AMD and in most VMs. */
const struct arch pmud_arch = {
        .method = PMUD_METHOD_RDPMC,
        READERS_RANGE,
        .rseq_signature = 0x53053053,
        .trap_signal = SIGSEGV,
        .pc_offset = offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP]),
        .link = link_slots,
        .ticks_may_vary = true,
};
