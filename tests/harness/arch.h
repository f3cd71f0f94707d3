/*
 * Each architecture's part of the tests, written apart from the library's:
 *
 * spin(turns)           runs SPIN_LENGTH * turns instructions; turns is 1 or more
 * read_register(index)  the register that the kernel's page means by `index`, for those that the boards have
 * CYCLES_INDEX          the index of the cycle counter
 * BOARD_EVENTS          events that between them fill each register that the board can count on
 * answer_with_index()   plays a trapped read: the value is the index of the register that it names
 * INLINE_METHOD         the method's name in a counter's description
 *
 * and, where the defaults below do not hold, what a direct perf_event_open needs.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#define SPIN_LENGTH 2
#define RAW(code)                                       \
        {                                               \
                .type = PERF_TYPE_RAW, .config = (code) \
        }
#define GENERIC(name)                                                      \
        {                                                                  \
                .type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_##name \
        }

#if defined(__aarch64__)
#include "tests/harness/arch/arm64.h"
#elif defined(__arm__)
#include "tests/harness/arch/arm.h"
#elif defined(__riscv)
#include "tests/harness/arch/riscv.h"
#elif defined(__powerpc64__)
#include "tests/harness/arch/power.h"
#elif defined(__x86_64__)
#include "tests/harness/arch/x86.h"
#else
#error "the tests have no loop for this architecture"
#endif

#ifndef TRAP_SIGNAL
#define TRAP_SIGNAL SIGILL /* for reading a register that is closed */
#define TRAP() __asm__ volatile(".4byte 0")
#endif
#ifndef INDEX_IS_COUNTER
#define INDEX_IS_COUNTER(index) true
#endif
#ifndef YIELD_CPU
#define YIELD_CPU() /* with --exact, ends this CPU's turn in the emulator; the thread stays on it */
#endif
#ifndef CONFIG1_INLINE
#define CONFIG1_INLINE 0
#endif
#ifndef PAGE_WIDTH
#define PAGE_WIDTH(page) ((page)->pmc_width)
#define PAGE_IS_READABLE(page) ((page)->cap_user_rdpmc)
#endif
