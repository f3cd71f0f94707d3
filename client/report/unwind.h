/*
 * Steps from a frame's registers to its caller's, by the rules that libdw reads from a module's unwind
 * tables. libdwfl can do that too, but only with a copy of all tables for each process, and with no cache of
 * rules. The registers and the stack's bytes may be anything.
 */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

#include "proto/stacks.h"

#define UNWIND_REGISTERS 32

struct unwinder {
        uint64_t pc;
        bool is_return_address; /* or else the thread was stopped at that instruction */

        /* Private. */
        const struct unwind_traits *traits;
        const unsigned char *bytes;
        uint64_t bytes_start, n_bytes, address_mask;
        uint64_t registers[UNWIND_REGISTERS]; /* by their DWARF numbers */
        uint32_t known;                       /* a bit for each */
};

enum unwind_result {
        UNWIND_CALLER,    /* the unwinder is now at the caller */
        UNWIND_OUTERMOST, /* there is no caller */
        UNWIND_CUT,       /* the caller is not known */
};

/* `highest` is the highest address that the process has mapped. False if this capture has no stack. */
bool unwind_start(struct unwinder *ret, const struct stack_capture *capture, uint64_t highest);
enum unwind_result unwind_by_rules(struct unwinder *unwinder, Dwarf_Frame *rules);

/* These are for code that has no rules on some architectures. */
enum unwind_result unwind_stub(struct unwinder *unwinder);
enum unwind_result unwind_vdso(struct unwinder *unwinder, uint64_t vdso_start, uint64_t vdso_end);
enum unwind_result unwind_signal_return(struct unwinder *unwinder);
/* The vDSO's function that unwind_signal_return() is for, or NULL. */
const char *unwind_signal_return_symbol(const struct unwinder *unwinder);
