/*
 * What libpmud and the daemon's probe need from an architecture, beyond its header in include/pmud/. Each
 * architecture has a NAME.c here, of which one is built. <pmud/handle.h> defines slot, gate and owner.
 *
 *   index     the kernel's number for the register that holds an event now; 0 while it is off the PMU
 *   reader    a few instructions that read one register and add the slot's offset
 *   bind      to fill a slot from the kernel's page of its event
 *   link      a reader that also stores its value and goes on to the next slot's, for a read of all
 *   ring      a page in which the kernel writes a record for each count; ring.c has the readers' arithmetic
 *   word      a count at a fixed address. It passes for a ring whose head never moves: see pmud_slot_aim()
 *   protect   to choose readers that survive a trap, by rseq or by the guard
 *
 * A read instruction traps if the kernel closes the register after the reader has checked its slot. rseq
 * keeps that from happening, and the guard catches the signal. Both send the thread to `abort`, where the
 * read fails.
 */
#pragma once

/* A slot's fields, for assembly. From SLOT_SELF on they are its `for_readers`. */
#define SLOT_OFFSET 0
#define SLOT_LOCK 8
#define SLOT_SEQUENCE 24
#define SLOT_SELECTOR 28
#define SLOT_NEXT 32
#define SLOT_SHIFT 44
#define SLOT_SELF 56             /* arm64: the slot's address */
#define SLOT_RSEQ 64             /* where the kernel looks for the thread's restartable sequence */
#define SLOT_SECTION 72          /* the readers' struct rseq_cs, which they store at SLOT_RSEQ */
#define SLOT_LAST 80             /* the last value read; less than this means that the register wrapped */
#define SLOT_STATE 88            /* the lease page's state */
#define SLOT_INNER 96            /* the register's own reader, behind one that protects it */
#define SLOT_PAGE 104            /* a ring or a clock: the kernel's page in front of the ring */
#define SLOT_WRAP 112            /* a ring: minus its size */
#define SLOT_MORE_PAGES 120      /* a ring: 0, or the other parts' pages, as 64-bit words that end with 0 */
#define SLOT_COUNT_AT SLOT_SHIFT /* a ring: from the head to the count */
#define SLOT_RATE 112            /* a clock: nanoseconds in a tick, times 2^32 */
#define SLOT_DEADLINE 120        /* a clock: the ticks at which the slot is out of date */
#define SLOT_HEAD SLOT_SHIFT     /* a clock: the low half of the ring's head, for which the slot holds */
#define SLOT_SIZE 128
/* A word: its address, for the links. It takes a field that the architecture does not use otherwise. */
#ifdef __aarch64__
#define SLOT_WORD SLOT_STATE
#else
#define SLOT_WORD SLOT_SELF
#endif

/* The fields of a lease's handle, for assembly. */
#define HANDLE_SEQUENCE_SUM 48
#define HANDLE_FIRST_LINK 56
#define HANDLE_GATE_LOCK 64
#define HANDLE_GATE_SEQUENCE 92

#define PAGE_HEAD 1024 /* in the kernel's page */

/* The values of SLOT_COUNT_AT. */
#define COUNT_IN_RECORD 8
#define COUNT_IN_SWITCH 48

#ifndef __ASSEMBLER__

#include <linux/perf_event.h>
#include <pmud.h>
#include <signal.h>

#define SLOT_FIELD(slot, at) ((slot)->for_readers[((at)-SLOT_SELF) / 8])

PMUD_PIN_LAYOUT(offsetof(struct pmud_slot, for_readers) == SLOT_SELF &&
                offsetof(struct pmud_slot, selector) == SLOT_SELECTOR);
PMUD_PIN_LAYOUT(offsetof(struct pmud_lease_handle, slots) == SLOT_SIZE &&
                offsetof(struct pmud_lease_handle, sequence_sum) == HANDLE_SEQUENCE_SUM &&
                offsetof(struct pmud_lease_handle, first_link) == HANDLE_FIRST_LINK &&
                offsetof(struct pmud_lease_handle, reads.lock) == HANDLE_GATE_LOCK &&
                offsetof(struct pmud_lease_handle, reads.sequence) == HANDLE_GATE_SEQUENCE);
PMUD_PIN_LAYOUT(offsetof(struct pmud_lease_handle, first_sequence) ==
                offsetof(struct pmud_slot, next_sequence));
PMUD_PIN_LAYOUT(offsetof(struct perf_event_mmap_page, data_head) == PAGE_HEAD &&
                offsetof(struct pmud_count_record, count) == COUNT_IN_RECORD &&
                offsetof(struct pmud_switch, count) == COUNT_IN_SWITCH);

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
         * The functions may be NULL. `link` prepares both gates once all slots are bound; `check` is the slot
         * of a hardware counter, if there is any.
         */
        void (*link)(struct pmud_lease_handle *lease, unsigned check, bool protect);
        bool (*has_ticks)(void); /* where only some chips have a time base */
        /* The time base's rate as the machine states it. Without this, or on 0, it is measured. */
        uint64_t (*ticks_hz)(void);
        bool ticks_may_vary; /* nothing promises that they agree on all CPUs, and keep their rate */
};

extern const struct arch pmud_arch;

/* Gives a slot the reader for the register that the kernel's `index` names. False if there is none. */
bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect);
/* Gives a slot the reader for the time base. */
void pmud_arch_bind_ticks(struct pmud_slot *slot);
/*
 * Gives a slot the reader for a ring, or for a clock. Its other fields are filled already. Only x86 and POWER
 * have a counter that sums several rings; elsewhere that gives false.
 */
bool pmud_arch_bind_ring(struct pmud_slot *slot);
void pmud_arch_bind_clock(struct pmud_slot *slot);

/* Whether pmud_ticks reads a register, and not the clock. */
static inline bool pmud_arch_has_ticks(void)
{
        return pmud_arch.has_ticks ? pmud_arch.has_ticks() : pmud_arch.method != PMUD_METHOD_READ;
}

/* The time base and CLOCK_MONOTONIC_RAW at one moment. */
struct pmud_instant {
        uint64_t ticks, ns;
        uint64_t error; /* `ticks` is off by less than this */
};

struct pmud_instant pmud_ticks_instant(void);
/* Gives pmud_ticks_hz() the rate that the time base has now. It sleeps for 10 ms. */
void pmud_ticks_measure_again(void);

/*
 * With PMUD_ARCH_LINK_SEQUENCES, updates the copy of a slot's sequence number that its link is given. The
 * previous slot holds that copy, and for the first slot the handle does.
 */
static inline void pmud_link_renew(struct pmud_slot *slot, uint32_t sequence)
{
#ifdef PMUD_ARCH_LINK_SEQUENCES
        *(uint32_t *)((uintptr_t)slot - SLOT_SIZE + offsetof(struct pmud_slot, next_sequence)) = sequence;
#endif
}

/*
 * Updates the gates' sequence numbers, once the links' are. `check` is that of the slot that `link` was
 * given, and `sum` is over the slots that read registers.
 */
static inline void pmud_gates_renew(struct pmud_lease_handle *lease, uint32_t check, uint64_t sum)
{
        lease->reads.sequence = check;
#ifdef PMUD_ARCH_LINK_SEQUENCES
        lease->spans.sequence = check;
        lease->reads.first_sequence = lease->spans.first_sequence = lease->first_sequence;
#else
        lease->sequence_sum = sum;
#endif
}

/* ring.c: the ring and clock readers in C, for the slow path and for x86 and POWER. */

struct pmud_reading pmud_ring_reader(const struct pmud_slot *slot);
struct pmud_reading pmud_clock_reader(struct pmud_slot *slot);

/* Bits 32 to 95 of the product. */
static inline uint64_t pmud_clock_scale(uint64_t ticks, uint64_t rate)
{
#ifdef __SIZEOF_INT128__
        return (uint64_t)((unsigned __int128)ticks * rate >> 32);
#else
        return (ticks >> 32) * rate + (uint32_t)ticks * (rate >> 32) +
               ((uint64_t)(uint32_t)ticks * (uint32_t)rate >> 32);
#endif
}

/* The word that lies `at` bytes into a ring of `size` bytes, which follows `page`. */
static inline uint64_t pmud_ring_word(const volatile void *page, size_t size, uint32_t at)
{
        return *(const volatile uint64_t *)((const volatile char *)page + size + (at & (size - 1)));
}

static inline const volatile struct perf_event_mmap_page *pmud_slot_page(const struct pmud_slot *slot)
{
        return (const volatile struct perf_event_mmap_page *)(uintptr_t)SLOT_FIELD(slot, SLOT_PAGE);
}

/*
 * Fills a slot for a count that lies `at` bytes behind `head`, which must always be a multiple of PAGE_HEAD.
 * To the readers of rings that is a ring of PAGE_HEAD bytes which starts at `head`. A clock's reader only
 * watches `head`.
 */
static inline void pmud_slot_aim(struct pmud_slot *slot, const volatile uint32_t *head, uint32_t at)
{
        SLOT_FIELD(slot, SLOT_PAGE) = (uintptr_t)head - PAGE_HEAD;
        SLOT_FIELD(slot, SLOT_WRAP) = -(uint64_t)PAGE_HEAD;
        slot->shift = at;
}

/* Whether a ring's slot is such a word. If so, it sets SLOT_WORD. */
static inline bool pmud_slot_find_word(struct pmud_slot *slot)
{
        if (SLOT_FIELD(slot, SLOT_WRAP) != -(uint64_t)PAGE_HEAD)
                return false;
        SLOT_FIELD(slot, SLOT_WORD) = SLOT_FIELD(slot, SLOT_PAGE) + PAGE_HEAD + slot->shift;
        return true;
}

/* guard.c: installs the guard in front of the trap signal's handler, and unblocks the signal. */
int pmud_guard_install(void);

/* slot.c: the steps of binding a slot, which are the same on every architecture. */

/*
 * Once for each slot, on the thread that will read it. `state` holds an enum pmud_state. If `restartable`, it
 * makes the slot's reader a restartable sequence, and returns whether that worked. Without an rseq area the
 * reader still works, unprotected.
 */
bool pmud_slot_prepare(struct pmud_slot *slot, const uint32_t *state, bool restartable);
/* Makes the slot valid for as long as `*lock` equals `sequence`. */
void pmud_slot_watch(struct pmud_slot *slot, const volatile uint32_t *lock, uint32_t sequence);
/* Makes the slot read `offset` plus a register of `width` bits. False if there is no such register. */
bool pmud_slot_bind(struct pmud_slot *slot, uint32_t index, unsigned width, uint64_t offset, bool protect);
/* All three, for an event of the calling thread that is in no lease. `width` is 0 to take the page's. */
bool pmud_slot_from_page(struct pmud_slot *slot, const volatile struct perf_event_mmap_page *page,
                         unsigned width);

/*
 * Reads one event of the calling thread through its kernel page, without a lease. `width` is 0 to take the
 * page's. False if the event has no register, or the read keeps failing. Where a read can trap, the caller
 * installs the guard first.
 */
bool pmud_arch_read_page(const volatile struct perf_event_mmap_page *page, unsigned width, uint64_t *value);

#endif
