/* RISC-V: chooses among the readers of riscv64.S. The time base is a CSR like the counters. */
#include <endian.h>
#include <fcntl.h>

#include "base/arch/asm.h"
#include "base/util.h"

#define READER_SIZE 128
#define TIME_INDEX 2
#define LAST_INDEX 32

HIDDEN_CODE pmud_riscv64_ring[], pmud_riscv64_clock[];

static void bind_index(struct pmud_slot *slot, uint32_t index)
{
        slot->reader = (uintptr_t)pmud_readers_start + (uintptr_t)(index - 1) * READER_SIZE;
}

bool pmud_arch_bind(struct pmud_slot *slot, uint32_t index, unsigned width, bool protect)
{
        if (index > LAST_INDEX || index == TIME_INDEX)
                return false;
        bind_index(slot, index);
        return true;
}

void pmud_arch_bind_ticks(struct pmud_slot *slot)
{
        bind_index(slot, TIME_INDEX);
}

bool pmud_arch_bind_ring(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_riscv64_ring;
        return !SLOT_FIELD(slot, SLOT_MORE_PAGES);
}

void pmud_arch_bind_clock(struct pmud_slot *slot)
{
        slot->reader = (uintptr_t)pmud_riscv64_clock;
}

static uint64_t ticks_hz(void)
{
        CLEANUP(closep)
        int fd = open("/sys/firmware/devicetree/base/cpus/timebase-frequency", O_RDONLY | O_CLOEXEC);
        uint32_t hz;

        return fd >= 0 && read(fd, &hz, sizeof(hz)) == sizeof(hz) ? be32toh(hz) : 0;
}

const struct arch pmud_arch = {
        .method = PMUD_METHOD_CSRR,
        .guard_by_default = true,
        .always_restartable = true,
        READERS_RANGE,
        .rseq_signature = 0xf1401073,
        .trap_signal = SIGILL,
        .pc_offset = offsetof(ucontext_t, uc_mcontext.__gregs[0]),
        .ticks_hz = ticks_hz,
};
