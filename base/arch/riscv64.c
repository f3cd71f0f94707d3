#include <endian.h>
#include <fcntl.h>

#include "base/arch/asm.h"
#include "base/util.h"

#define READER_SIZE 128
#define TIME_INDEX 2
#define LAST_INDEX 32

const struct arch pmud_arch = {
        .method = PMUD_METHOD_CSRR,
        .guard_by_default = true,
        .always_restartable = true,
        READERS_RANGE,
        .rseq_signature = 0xf1401073,
        .trap_signal = SIGILL,
};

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

void pmud_arch_link(struct pmud_lease_handle *lease, unsigned check, bool protect)
{
}

bool pmud_arch_has_ticks(void)
{
        return true;
}

uint64_t pmud_arch_ticks_hz(void)
{
        CLEANUP(closep)
        int fd = open("/sys/firmware/devicetree/base/cpus/timebase-frequency", O_RDONLY | O_CLOEXEC);
        uint32_t hz;

        return fd >= 0 && read(fd, &hz, sizeof(hz)) == sizeof(hz) ? be32toh(hz) : 0;
}

uintptr_t *pmud_arch_pc(ucontext_t *context)
{
        return (uintptr_t *)&context->uc_mcontext.__gregs[0];
}
