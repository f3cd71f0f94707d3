/*
 * A read instruction traps if the kernel closes the register after the reader has checked its slot. There
 * are two ways to survive that: rseq, which keeps it from happening, and the guard, which catches the
 * signal. Both send the thread to the architecture's `abort`, where the read fails.
 */
#pragma once

#include <pmud.h>

/*
 * Makes the slot's reader a restartable sequence for the calling thread. Returns false where the thread has
 * no rseq area that we can use; the reader then still works, unprotected.
 */
bool pmud_rseq_attach(struct pmud_slot *slot, bool wanted);

/* Installs the guard in front of whatever handles the trap's signal now, and unblocks it for this thread. */
int pmud_guard_install(void);
