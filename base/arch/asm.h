/* What the readers in assembly share with the C files that bind slots to them. */
#pragma once

#include "base/arch/arch.h"

#ifdef __ASSEMBLER__
/* clang-format off */
.macro label name
        .globl \name
        .hidden \name
\name:
.endm

        .section .note.GNU-stack, "", %progbits
        .text
/* clang-format on */
#else
#define HIDDEN_CODE extern __attribute__((visibility("hidden"))) const char

HIDDEN_CODE pmud_readers_start[], pmud_readers_end[], pmud_readers_abort[];

#define READERS_RANGE .start = pmud_readers_start, .end = pmud_readers_end, .abort = pmud_readers_abort
#endif
