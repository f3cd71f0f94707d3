#pragma once

#include <string.h>

#define ARCH_FIRST_INDEX 4U
#define ARCH_READ_SIZE 4

static inline void arch_try_read(void)
{
        __asm__ __volatile__("csrr t0, hpmcounter3" : : : "t0", "memory");
}

static inline uint32_t instruction_at(const char *address)
{
        uint32_t word;

        memcpy(&word, address, sizeof(word));
        return word;
}

/* csrrs RD, 0xc00 to 0xc1f, zero */
static inline const char *arch_find_read(const siginfo_t *info, const ucontext_t *context)
{
        return (instruction_at(info->si_addr) & 0xfe0ff07f) == 0xc0002073 ? info->si_addr : NULL;
}

static inline uint32_t arch_read_index(const ucontext_t *context, const char *instruction)
{
        return (instruction_at(instruction) >> 20 & 31) + 1;
}

static inline void arch_finish_read(ucontext_t *context, const char *instruction, uint64_t value)
{
        context->uc_mcontext.__gregs[instruction_at(instruction) >> 7 & 31] = value;
}
