/* arm64: chooses among the readers and links of arm64.S, which defines both terms. */
#include "base/arch/asm.h"

#define CYCLES_INDEX 32
#define RING_PIECE_SIZE 128

/* A slot's `selector`: one of the registers, or one of these. */
enum {
        TICKS_ENTRY = 32,
        RECORDS_ENTRY,
        SWITCHES_ENTRY,
        WORD_ENTRY,
        CLOCK_ENTRY
};

enum piece {
        READER,
        LINK,
        LAST_LINK,
        PIECES
};

HIDDEN_CODE pmud_arm64_readers[], pmud_arm64_links[], pmud_arm64_last_links[], pmud_arm64_rings[],
        pmud_arm64_protected_reader[], pmud_arm64_protected_entry[];

static uintptr_t find_piece(uintptr_t entry, enum piece piece)
{
        if (entry > TICKS_ENTRY)
                return (uintptr_t)pmud_arm64_rings +
                       ((entry - RECORDS_ENTRY) * PIECES + piece) * RING_PIECE_SIZE;
        return piece == READER ? (uintptr_t)pmud_arm64_readers + entry * 16
               : piece == LINK ? (uintptr_t)pmud_arm64_links + entry * 64
                               : (uintptr_t)pmud_arm64_last_links + entry * 32;
}

static void bind_entry(struct pmud_slot *slot, unsigned entry, bool protect)
{
        SLOT_FIELD(slot, SLOT_SELF) = (uintptr_t)slot;
        SLOT_FIELD(slot, SLOT_INNER) = find_piece(entry, READER);
        slot->reader = protect ? (uintptr_t)pmud_arm64_protected_reader : SLOT_FIELD(slot, SLOT_INNER);
        slot->selector = entry;
}

/* The daemon never asks the kernel for a 64-bit counter, so the readers handle only 32 bits. */
bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        if (index > CYCLES_INDEX || width != 32)
                return false;
        bind_entry(slot, index - 1, protect);
        return true;
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
        bind_entry(slot, TICKS_ENTRY, false);
}

bool pmud_arch_bind_ring(struct pmud_slot *slot)
{
        bind_entry(slot,
                   pmud_slot_find_word(slot)        ? WORD_ENTRY
                   : slot->shift == COUNT_IN_SWITCH ? SWITCHES_ENTRY
                                                    : RECORDS_ENTRY,
                   false);
        return !SLOT_FIELD(slot, SLOT_MORE_PAGES);
}

void pmud_arch_bind_clock(struct pmud_slot *slot)
{
        bind_entry(slot, CLOCK_ENTRY, false);
}

/* Chains the slots' links from the last to the first, and points both gates at the first. */
static void link_slots(struct pmud_lease_handle *lease, unsigned check, bool protect)
{
        uint64_t next = 0;
        uint32_t sequence = 0;

        for (unsigned i = lease->n_counters; i-- > 0;) {
                struct pmud_slot *slot = &lease->slots[i];

                slot->next = next;
                slot->next_sequence = sequence;
                next = find_piece(slot->selector, next ? LINK : LAST_LINK);
                sequence = slot->sequence;
        }
        lease->first_link = next;
        lease->first_sequence = sequence;

        /* The gates are closed (their owner is 0), and stay closed here. */
        lease->reads = lease->spans = (struct pmud_gate){
                .lock = lease->slots[check].lock + ((char *)&lease->slots[check] - (char *)lease),
                .entry = protect ? (uintptr_t)pmud_arm64_protected_entry : next,
                .first_sequence = sequence,
                .sequence = lease->slots[check].sequence,
        };
}

static uint64_t ticks_hz(void)
{
        uint64_t hz;

        __asm__("mrs %0, cntfrq_el0" : "=r"(hz));
        return hz;
}

const struct arch pmud_arch = {
        .method = PMUD_METHOD_MRS,
        READERS_RANGE,
        .rseq_signature = 0xd428bc00,
        .trap_signal = SIGILL,
        .pc_offset = offsetof(ucontext_t, uc_mcontext.pc),
        .link = link_slots,
        .ticks_hz = ticks_hz,
};
