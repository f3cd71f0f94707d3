/*
 * What the model needs to play an architecture's read instruction:
 *
 *   ARCH_FIRST_INDEX       the kernel's index of the first general counter
 *   ARCH_READ_SIZE         the instruction's length
 *   arch_try_read()        runs it
 *   arch_find_read()       where the one that faulted is, or NULL if something else did
 *   arch_read_index()      the kernel's index of the register that it names
 *   arch_finish_read()     puts the value where it would have
 */
#pragma once

#include "base/arch/arch.h"

#if defined(__x86_64__)
#include "tests/model/arch/x86-64.h"
#else
#include "tests/model/arch/riscv64.h"
#endif
