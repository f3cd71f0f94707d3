/*
 * What the library needs from an architecture, beyond its public header. One .c file of this folder is
 * built.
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
#define SLOT_SECTION 72 /* what to store there */
#define SLOT_LAST 80    /* the last value read; less than this means that the register wrapped */
#define SLOT_STATE 88   /* the lease page's state */
#define SLOT_INNER 96   /* the register's own reader, behind one that protects it */
#define SLOT_SIZE 128

#define HANDLE_FIRST_LINK 56 /* arm64: the last of a handle's `for_library` */

#ifndef __ASSEMBLER__

#include <pmud.h>
#include <signal.h>

#define SLOT_FIELD(slot, at) ((slot)->for_readers[((at)-SLOT_SELF) / 8])

PMUD_PIN_LAYOUT(offsetof(struct pmud_slot, for_readers) == SLOT_SELF &&
                offsetof(struct pmud_slot, selector) == SLOT_SELECTOR);

struct arch {
        enum pmud_method method; /* its instruction for counters, or PMUD_METHOD_READ */
        bool guard_by_default;
        bool always_restartable;  /* its readers use rseq on any machine */
        bool needs_no_protection; /* its instruction cannot trap */

        /*
         * Every instruction that can trap lies in [start, end), in leaf code that uses no stack. Going to
         * `abort` from anywhere in there makes the read fail, which is all that rseq and the guard do.
         */
        const char *start, *end, *abort;
        uint32_t rseq_signature; /* glibc's; the four bytes before `abort` */
        int trap_signal;
};

extern const struct arch pmud_arch;

/* Points a slot at the register that the kernel's `index` names. False if there is no such register. */
bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect);
void pmud_arch_bind_ticks(struct pmud_slot *slot);

/* Prepares both gates once all slots are bound. `check` is a hardware counter's slot if there is any. */
void pmud_arch_link(struct pmud_lease_handle *lease, unsigned check, bool protect);

/* Whether pmud_ticks reads a register, and not the clock. */
bool pmud_arch_has_ticks(void);
/* 0 where it has to be measured. */
uint64_t pmud_arch_ticks_hz(void);

/* The program counter in a signal's context. */
uintptr_t *pmud_arch_pc(ucontext_t *context);

#endif
