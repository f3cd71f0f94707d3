/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the files that are compiled into QEMU share. */
#pragma once

#include "lab-pmu.h"

#define SELECT_ENABLE BIT_ULL(22)

enum mode {
        KERNEL,
        USER,
        N_MODES
};

static inline enum mode mode_of(const TranslationBlock *block)
{
        return block->flags & HF_CPL_MASK ? USER : KERNEL;
}

/* With -icount, QEMU aborts on the clock or an interrupt outside an instruction that it takes for I/O. */
static inline void allow_io(CPUX86State *env)
{
        env_cpu(env)->can_do_io = 1;
}

/* One rdmsr or wrmsr. */
struct access {
        CPUX86State *env;
        uint32_t number;
        bool write;
        uint64_t value;
        uintptr_t caller;
};

static inline bool transfer(struct access *access, uint64_t *stored)
{
        if (access->write)
                *stored = access->value;
        else
                access->value = *stored;
        return true;
}

static inline bool read_only(struct access *access, uint64_t value)
{
        access->value = value;
        return true;
}

/* False for a register that is neither RAPL's nor the uncore's. */
bool lab_uncore_msr(struct access *access);
