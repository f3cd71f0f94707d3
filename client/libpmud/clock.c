/*
 * task-clock with no system call. At each context switch the kernel writes a struct pmud_switch: how long the
 * thread had run when it left the CPU, and when it came back. Its clock is that, plus the time since.
 *
 * Only the newest record is needed, so nothing is lost when the ring overflows, and no error adds up. The
 * value lags the kernel's own by the part of one switch that lies outside the records.
 *
 * The slot measures "the time since" in ticks, whose rate is known only to some parts in a million. So it
 * expires after a short while, and is bound again from the clock that the records use.
 */
#include <fcntl.h>
#include <string.h>

#include "base/arch/arch.h"
#include "base/file.h"
#include "client/libpmud/lease.h"

#define BINDINGS_PER_SECOND 100
/* The clock is read between two reads of ticks. If an interrupt pulls those further apart, it is read again.
 */
#define TIGHT_NS 1000
#define TIGHT_TRIES 3
/* Only a debugger that steps through the binding, and so switches at each instruction, can use these up. */
#define ATTEMPTS 1000

bool pmud_clock_is_usable(struct lease *lease)
{
        char offsets[128], *seconds, *rest;
        int r = pmud_arch_has_ticks()
                        ? pmud_file_read(AT_FDCWD, "/proc/self/timens_offsets", offsets, sizeof(offsets))
                        : -ENOSYS;

        /* A kernel without time namespaces lacks the file. Without /proc, nothing tells. */
        if (r < 0)
                return r == -ENOENT && access("/proc/self", F_OK) == 0;
        if (!(seconds = strstr(offsets, "monotonic")))
                return false;
        lease->clock_offset_ns = strtoll(seconds + strlen("monotonic"), &rest, 10) * (int64_t)NS_PER_S;
        lease->clock_offset_ns += strtoll(rest, NULL, 10);
        return true;
}

int pmud_clock_start(struct lease *lease, unsigned number)
{
        struct lease_counter *counter = &lease->counters[number];
        uint64_t count_and_running[2];

        /* The first call may fault, and must not do so between the two readings. */
        clock_ns(CLOCK_MONOTONIC_RAW);
        if (read(counter->parts->fd, count_and_running, sizeof(count_and_running)) < 0)
                return -errno;
        counter->first_time_ns = clock_ns(CLOCK_MONOTONIC_RAW);
        counter->first_running_ns = count_and_running[1];
        return 0;
}

/* The record that ends `head` bytes into the ring. */
static const volatile struct pmud_switch *switch_before(const struct lease *lease, const volatile void *page,
                                                        uint32_t head)
{
        size_t at = (head - sizeof(struct pmud_switch)) & (lease->ring_size - 1);

        return (const volatile void *)((const volatile char *)page + lease->ring_size + at);
}

/* What to add to the time for the thread's clock, for as long as the ring's head stands. */
static bool find_lead(const struct lease *lease, const struct lease_counter *counter, uint32_t head,
                      uint64_t *lead)
{
        const volatile struct pmud_switch *last = switch_before(lease, counter->parts->kernel_page, head);
        uint32_t type = last->in.type;

        if (type == 0 && head == 0) {
                *lead = counter->first_running_ns - counter->first_time_ns;
                return true;
        }
        *lead = last->running_ns - (last->in.time_ns + lease->clock_offset_ns);
        return type == PERF_RECORD_SWITCH && head % sizeof(*last) == 0;
}

bool pmud_clock_bind(const struct lease *lease, unsigned number, uint64_t *value)
{
        const struct lease_counter *counter = &lease->counters[number];
        struct pmud_slot *slot = &lease->handle->slots[number];
        const volatile struct perf_event_mmap_page *page = pmud_slot_page(slot);
        uint64_t rate = SLOT_FIELD(slot, SLOT_RATE), lead, ticks, now;
        uint32_t head;
        bool sound;

        for (unsigned tries = 1;; tries++) {
                head = page->data_head;
                sound = find_lead(lease, counter, head, &lead);

                uint64_t before = pmud_ticks();
                now = clock_ns(CLOCK_MONOTONIC_RAW);
                ticks = pmud_ticks();
                if ((uint32_t)page->data_head == head &&
                    (pmud_clock_scale(ticks - before, rate) < TIGHT_NS || tries >= TIGHT_TRIES))
                        break;
                if (tries == ATTEMPTS) {
                        sound = false;
                        break;
                }
        }
        SLOT_FIELD(slot, SLOT_DEADLINE) = 0;
        PMUD_COMPILER_FENCE();
        if (!sound)
                return false;

        /* Ticks may have run ahead a little. Then the value stands still, and the slot stays out of date. */
        *value = now + lead + counter->bias;
        if ((int64_t)(*value - SLOT_FIELD(slot, SLOT_LAST)) < 0) {
                *value = SLOT_FIELD(slot, SLOT_LAST);
                return true;
        }
        SLOT_FIELD(slot, SLOT_LAST) = *value;
        slot->offset = *value - pmud_clock_scale(ticks, rate);
        PMUD_COMPILER_FENCE();
        slot->shift = head;
        PMUD_COMPILER_FENCE();
        SLOT_FIELD(slot, SLOT_DEADLINE) = ticks + lease->page->ticks_hz / BINDINGS_PER_SECOND;
        return true;
}

void pmud_clocks_refresh(const struct lease *lease)
{
        uint64_t unused;

        for (unsigned left = lease->clocks; left; left &= left - 1)
                pmud_clock_bind(lease, __builtin_ctz(left), &unused);
}
