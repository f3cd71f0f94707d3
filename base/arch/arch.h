/*
 * What libpmud and the daemon's probe need from an architecture, beyond its header in include/pmud/. Each
 * architecture has a NAME.c here, of which one is built. <pmud/handle.h> defines slot, gate and owner.
 *
 *   index     the kernel's number for the register that holds an event now; 0 while it is off the PMU
 *   reader    a few instructions that read one register and add the slot's offset
 *   bind      to fill a slot from the kernel's page of its event
 *   protect   to choose readers that survive a trap, by rseq or by the guard (protect.h)
 */
#pragma once

/* A slot's fields, for assembly. From SLOT_SELF on they are its `for_readers`. */
#define SLOT_OFFSET 0
#define SLOT_LOCK 8
#define SLOT_SEQUENCE 24
#define SLOT_SELECTOR 28
#define SLOT_NEXT 32
#define SLOT_SHIFT 44
#define SLOT_SELF 56    /* arm64: the slot's address */
#define SLOT_RSEQ 64    /* where the kernel looks for the thread's restartable sequence */
#define SLOT_SECTION 72 /* the readers' struct rseq_cs, which they store at SLOT_RSEQ */
#define SLOT_LAST 80    /* the last value read; less than this means that the register wrapped */
#define SLOT_STATE 88   /* the lease page's state */
#define SLOT_INNER 96   /* the register's own reader, behind one that protects it */
#define SLOT_SIZE 128

#define HANDLE_FIRST_LINK 56 /* arm64: the last of a handle's `for_library` */

#ifndef __ASSEMBLER__

#include <linux/perf_event.h>
#include <pmud.h>
#include <signal.h>

#define SLOT_FIELD(slot, at) ((slot)->for_readers[((at)-SLOT_SELF) / 8])

PMUD_PIN_LAYOUT(offsetof(struct pmud_slot, for_readers) == SLOT_SELF &&
                offsetof(struct pmud_slot, selector) == SLOT_SELECTOR);

struct arch {
        enum pmud_method method; /* the instruction that reads a counter, or PMUD_METHOD_READ */
        bool guard_by_default;   /* rseq alone cannot keep a read from trapping */
        bool always_restartable; /* the readers use rseq on any machine */

        /*
         * Every instruction that can trap lies in [start, end), in leaf code that uses no stack. Going to
         * `abort` from anywhere in there makes the read fail, which is all that rseq and the guard do.
         * All three are NULL where a read cannot trap.
         */
        const char *start, *end, *abort;
        uint32_t rseq_signature; /* glibc's; the four bytes before `abort` */
        int trap_signal;
        size_t pc_offset; /* of the program counter in a signal's ucontext_t */

        /*
         * The rest may be NULL. This one prepares both gates once all slots are bound; `check` is the slot of
         * a hardware counter, if there is any.
         */
        void (*link)(struct pmud_lease_handle *lease, unsigned check, bool protect);
        bool (*has_ticks)(void); /* where only some chips have a time base */
        uint64_t (*ticks_hz)(
                void); /* where the machine states its rate; without it, or on 0, it is measured */
};

extern const struct arch pmud_arch;

/* Gives a slot the reader for the register that the kernel's `index` names. False if there is none. */
bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect);
/* Gives a slot the reader for the time base. */
void pmud_arch_bind_ticks(struct pmud_slot *slot);

/* Whether pmud_ticks reads a register, and not the clock. */
static inline bool pmud_arch_has_ticks(void)
{
        return pmud_arch.has_ticks ? pmud_arch.has_ticks() : pmud_arch.method != PMUD_METHOD_READ;
}

/* slot.c: the steps of binding a slot, which are the same on every architecture. */

/*
 * Once for each slot, on the thread that will read it. `state` holds an enum pmud_state. Returns whether the
 * slot's reader is a restartable sequence, which is tried only if `restartable`.
 */
bool pmud_slot_prepare(struct pmud_slot *slot, const uint32_t *state, bool restartable);
/* Makes the slot valid for as long as `*lock` equals `sequence`. */
void pmud_slot_watch(struct pmud_slot *slot, const volatile uint32_t *lock, uint32_t sequence);
/* Makes the slot read `offset` plus a register of `width` bits. False if there is no such register. */
bool pmud_slot_bind(struct pmud_slot *slot, uint32_t index, unsigned width, uint64_t offset, bool protect);

/*
 * Reads one event of the calling thread through its kernel page, without a lease. `width` is 0 to take the
 * page's. False if the event has no register, or the read keeps failing. Where a read can trap, the caller
 * installs the guard first.
 */
bool pmud_arch_read_page(const volatile struct perf_event_mmap_page *page, unsigned width, uint64_t *value);

#endif
