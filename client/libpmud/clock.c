/*
 * task-clock with no system call. At each context switch the kernel writes a struct pmud_switch: how long the
 * thread had run when it left the CPU, and when it came back. Its clock is that, plus the time since.
 *
 * Only the newest record is needed, so nothing is lost when the ring overflows, and no error adds up. The
 * value lags the kernel's own by the part of one switch that lies outside the records.
 *
 * "The time since" is measured in ticks, whose rate is known only to some parts in a million. So every 10 ms
 * the slot expires, and the ticks are set against the clock that the records use.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arch/arch.h"
#include "base/file.h"
#include "client/libpmud/lease.h"

#define SETTINGS_PER_SECOND 100
/* The clock is read between two reads of ticks. If an interrupt pulls those further apart, it is read again.
 */
#define TIGHT_NS 1000
#define TIGHT_TRIES 3
/* Only a debugger that steps through the binding, and so switches at each instruction, can use these up. */
#define ATTEMPTS 1000

/* The offsets in /proc are those for the process's children, which after unshare(2) are not its own. */
static bool shares_time_with_children(void)
{
        struct stat own, childrens;

        return stat("/proc/thread-self/ns/time", &own) == 0 &&
               stat("/proc/self/ns/time_for_children", &childrens) == 0 && own.st_ino == childrens.st_ino;
}

bool pmud_clock_is_usable(struct lease *lease)
{
        char offsets[128], *seconds, *rest;
        int r = pmud_file_read(AT_FDCWD, "/proc/self/timens_offsets", offsets, sizeof(offsets));

        /* A kernel without time namespaces lacks the file. Without /proc, nothing tells. */
        if (r < 0)
                return r == -ENOENT && access("/proc/self", F_OK) == 0;
        if (!(seconds = strstr(offsets, "monotonic")) || !shares_time_with_children())
                return false;
        lease->clock_offset_ns = strtoll(seconds + strlen("monotonic"), &rest, 10) * (int64_t)NS_PER_S;
        lease->clock_offset_ns += strtoll(rest, NULL, 10);
        return true;
}

static __attribute__((noinline)) void set_against_clock(struct clock *clock, uint64_t rate)
{
        uint64_t least_ns = UINT64_MAX;

        for (unsigned tries = 0; tries < TIGHT_TRIES && least_ns >= TIGHT_NS; tries++) {
                uint64_t before = pmud_ticks(), now = clock_ns(CLOCK_MONOTONIC_RAW), after = pmud_ticks();
                uint64_t took_ns = pmud_clock_scale(after - before, rate);

                if (took_ns < least_ns) {
                        least_ns = took_ns;
                        clock->taken_at = after;
                        clock->time_offset = now - pmud_clock_scale(after, rate);
                }
        }
}

int pmud_clock_start(struct lease *lease, unsigned number)
{
        struct lease_counter *counter = &lease->counters[number];
        uint64_t count_and_running[2];

        counter->clock.good_for = lease->page->ticks_hz / SETTINGS_PER_SECOND;
        set_against_clock(&counter->clock, SLOT_FIELD(&lease->handle->slots[number], SLOT_RATE));
        if (read(counter->parts->fd, count_and_running, sizeof(count_and_running)) < 0)
                return -errno;
        counter->clock.first_lead = count_and_running[1] - clock_ns(CLOCK_MONOTONIC_RAW);
        return 0;
}

/* A word of the switch whose records start `at` bytes into the ring. */
#define SWITCH_WORD(lease, page, at, field) \
        pmud_ring_word(page, (lease)->ring_size, (at) + offsetof(struct pmud_switch, field))

static struct pmud_record_header header_of(uint64_t word)
{
        struct pmud_record_header header;

        memcpy(&header, &word, sizeof(header));
        return header;
}

bool pmud_clock_bind(struct lease *lease, unsigned number)
{
        struct lease_counter *counter = &lease->counters[number];
        struct pmud_slot *slot = &lease->handle->slots[number];
        const volatile struct perf_event_mmap_page *page = pmud_slot_page(slot);
        uint64_t rate = SLOT_FIELD(slot, SLOT_RATE);

        SLOT_FIELD(slot, SLOT_DEADLINE) = 0;
        PMUD_COMPILER_FENCE();
        for (unsigned attempt = 0; attempt < ATTEMPTS; attempt++) {
                uint32_t head = page->data_head;
                bool whole = header_of(SWITCH_WORD(lease, page, head, sample)).type == PERF_RECORD_SAMPLE;
                uint64_t back_ns = SWITCH_WORD(lease, page, head, in.time_ns) + lease->clock_offset_ns;
                uint64_t lead = SWITCH_WORD(lease, page, head, running_ns) - back_ns, ticks = pmud_ticks();

                if (PMUD_UNLIKELY(ticks - counter->clock.taken_at >= counter->clock.good_for)) {
                        set_against_clock(&counter->clock, rate);
                        continue;
                }
                if (PMUD_UNLIKELY((uint32_t)page->data_head != head))
                        continue;
                if (PMUD_UNLIKELY(!whole)) {
                        if (head != 0)
                                break;
                        lead = counter->clock.first_lead;
                }

                uint64_t offset = counter->clock.time_offset + lead + counter->bias;
                uint64_t value = offset + pmud_clock_scale(ticks, rate);

                /* Ticks may have run ahead a little. Then the value stands still, and the slot stays out of
                 * date. */
                if (PMUD_UNLIKELY((int64_t)(value - SLOT_FIELD(slot, SLOT_LAST)) < 0))
                        return true;
                SLOT_FIELD(slot, SLOT_LAST) = value;
                slot->offset = offset;
                PMUD_COMPILER_FENCE();
                slot->shift = head;
                PMUD_COMPILER_FENCE();
                SLOT_FIELD(slot, SLOT_DEADLINE) = counter->clock.taken_at + counter->clock.good_for;
                return true;
        }
        return false;
}

void pmud_clock_add_off_cpu(const struct lease *lease, const uint64_t *start, const uint64_t *end,
                            struct off_cpu *off)
{
        off->attached |= start[0] < lease->attached_at;
        if (!lease->clocks) {
                off->partial = true;
                return;
        }

        unsigned number = __builtin_ctz(lease->clocks);
        const struct lease_counter *counter = &lease->counters[number];
        const volatile struct perf_event_mmap_page *page = counter->parts->kernel_page;

        /* From the newest switch to older ones. */
        for (uint32_t at = page->data_head;;) {
                struct pmud_record_header out = header_of(SWITCH_WORD(lease, page, at, out));
                struct pmud_record_header sample = header_of(SWITCH_WORD(lease, page, at, sample));
                uint64_t away_ns =
                        SWITCH_WORD(lease, page, at, in.time_ns) - SWITCH_WORD(lease, page, at, out.time_ns);
                uint64_t left_at = SWITCH_WORD(lease, page, at, running_ns) + counter->bias;

                /* The head comes last, since a switch just now may have overwritten those. */
                if (at - (uint32_t)page->data_head > lease->ring_size - sizeof(struct pmud_switch)) {
                        off->partial = true;
                        return;
                }
                if (sample.type != PERF_RECORD_SAMPLE || (int64_t)(left_at - start[number]) <= 0)
                        return;
                if ((int64_t)(left_at - end[number]) <= 0)
                        *(out.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? &off->preempted_ns
                                                                         : &off->blocked_ns) += away_ns;
                at += offsetof(struct pmud_switch, sample) + sample.size;
        }
}
