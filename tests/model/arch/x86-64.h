#pragma once

#include <string.h>

#define ARCH_FIRST_INDEX 1U
#define ARCH_READ_SIZE 2
#define ARCH_STEP_FLAG 0x100 /* TF */

static inline void arch_try_read(void)
{
        __asm__ __volatile__("rdpmc" : : "c"(0) : "rax", "rdx", "memory");
}

/* The link of base/arch/x86-64.S that was running: it reads ecx, and has taken the earlier locks from r8d. */
static inline const char *find_link(const struct pmud_lease_handle *lease, const greg_t *registers)
{
        uint64_t link = lease->first_link;
        uint32_t rest = lease->sequence_sum;

        for (const struct pmud_slot *slot = lease->slots; slot < lease->slots + lease->n_counters; slot++) {
                if (slot->selector == (uint32_t)registers[REG_RCX] && rest == (uint32_t)registers[REG_R8])
                        return (const char *)link;
                rest -= pmud_slot_lock(slot);
                link = slot->next;
        }
        return NULL;
}

/* The fault has no address, and the kernel has moved a restartable sequence to its abort already. */
static inline const char *arch_find_read(const siginfo_t *info, const ucontext_t *context)
{
        const greg_t *registers = context->uc_mcontext.gregs;
        const char *pc = (const char *)registers[REG_RIP];

        if (info->si_code != SI_KERNEL)
                return NULL;
        if (pc != pmud_arch.abort)
                return pc[0] == 0x0f && pc[1] == 0x33 ? pc : NULL;

        /* The argument is a handle, which starts a page, or for the reader one of its slots. */
        pc = registers[REG_RDI] % 4096 ? pmud_arch.start
                                       : find_link((const void *)registers[REG_RDI], registers);
        return pc ? memmem(pc, pmud_arch.end - pc, "\x0f\x33", ARCH_READ_SIZE) : NULL;
}

static inline uint32_t arch_read_index(const ucontext_t *context, const char *instruction)
{
        return (uint32_t)context->uc_mcontext.gregs[REG_RCX] + 1;
}

static inline void arch_finish_read(ucontext_t *context, const char *instruction, uint64_t value)
{
        context->uc_mcontext.gregs[REG_RAX] = (uint32_t)value;
        context->uc_mcontext.gregs[REG_RDX] = (uint32_t)(value >> 32);
}
