/*
 * Counters that are read from rings; base/arch/ring.c says how. A mapping keeps its event alive, so the fds
 * are closed once the events run. A thread's lease then takes none of the program's fds, and a program that
 * closes them all cannot stop it.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/arch/arch.h"
#include "base/file.h"
#include "client/libpmud/lease.h"
#include "proto/page.h"

/*
 * task-clock with no system call. At each context switch the kernel writes a struct pmud_switch: how long the
 * thread had run when it left the CPU, and when it came back. Its clock is that, plus the time since.
 *
 * Only the newest record is needed, so nothing is lost when the ring overflows, and no error adds up. The
 * value lags the kernel's own by the part of one switch that lies outside the records. An entry of the
 * recorder has the same two times, by CLOCK_MONOTONIC, and its sequence number stands for the ring's head.
 *
 * "The time since" is measured in ticks, whose rate is known only to some parts in a million. So every 10 ms
 * the slot expires, and the ticks are synchronised with the clock that the records use.
 */

#define SYNCS_PER_SECOND 100
/* The clock is read between two reads of ticks, and again if an interrupt made that take longer than this. */
#define SYNC_MAX_NS 1000
#define SYNC_TRIES 3
/* Only single-stepping in a debugger, which switches at each instruction, can use these up. */
#define BIND_ATTEMPTS 1000

/* The offsets in /proc are those for the process's children, which after unshare(2) are not its own. */
static bool shares_time_with_children(void)
{
        struct stat own, childrens;

        return stat("/proc/thread-self/ns/time", &own) == 0 &&
               stat("/proc/thread-self/ns/time_for_children", &childrens) == 0 &&
               own.st_ino == childrens.st_ino;
}

bool pmud_clock_is_usable(int64_t *offset_ns)
{
        char thread[32] = "", path[64], offsets[128], *seconds, *rest;

        /* Without /proc there is no way to know. The link reads "PID/task/TID". */
        if (readlink("/proc/thread-self", thread, sizeof(thread) - 1) < 0)
                return false;
        /* The file is empty for a main thread that has ended, and the folders in task/ do not have it. */
        snprintf(path, sizeof(path), "/proc/%s/timens_offsets", basename(thread));

        /* A kernel without time namespaces lacks the file. */
        int r = pmud_file_read(AT_FDCWD, path, offsets, sizeof(offsets));
        if (r < 0)
                return r == -ENOENT;
        if (!(seconds = strstr(offsets, "monotonic")) || !shares_time_with_children())
                return false;
        *offset_ns = strtoll(seconds + strlen("monotonic"), &rest, 10) * (int64_t)NS_PER_S;
        *offset_ns += strtoll(rest, NULL, 10);
        return true;
}

static __attribute__((noinline)) void sync_with_clock(struct lease *lease, struct clock *clock, uint64_t rate)
{
        clockid_t source = lease->entry.shared ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_RAW;
        uint64_t least_ns = UINT64_MAX;

        for (unsigned tries = 0; tries < SYNC_TRIES && least_ns >= SYNC_MAX_NS; tries++) {
                uint64_t before = pmud_ticks(), now = clock_ns(source), after = pmud_ticks();
                uint64_t took_ns = pmud_clock_scale(after - before, rate);

                if (took_ns < least_ns) {
                        least_ns = took_ns;
                        clock->taken_at = after;
                        clock->time_offset = now - pmud_clock_scale(after, rate);
                }
        }
        if (lease->entry.shared && lease->due_at && clock->taken_at >= lease->due_at)
                entry_watch(&lease->entry)->is_due = true;
}

/* Reads the starting value of an enabled clock, by read(2). */
static int start_clock(struct lease *lease, unsigned number)
{
        struct lease_counter *counter = &lease->counters[number];
        uint64_t count_and_running[2];

        sync_with_clock(lease, &counter->clock, SLOT_FIELD(&lease->handle->slots[number], SLOT_RATE));
        if (read(counter->parts->fd, count_and_running, sizeof(count_and_running)) < 0)
                return -errno;
        counter->clock.first_offset = count_and_running[1] - clock_ns(CLOCK_MONOTONIC_RAW);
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

/* These two set what turns the time into the count, since the last switch. False as for pmud_clock_bind(). */
static bool read_ring(const struct lease *lease, const struct clock *clock,
                      const volatile struct perf_event_mmap_page *page, uint32_t head, uint64_t *to_count)
{
        bool whole = header_of(SWITCH_WORD(lease, page, head, sample)).type == PERF_RECORD_SAMPLE;
        uint64_t back_ns = SWITCH_WORD(lease, page, head, in.time_ns) + lease->clock_offset_ns;

        *to_count = whole ? SWITCH_WORD(lease, page, head, running_ns) - back_ns : clock->first_offset;
        return whole || head == 0;
}

static inline __attribute__((always_inline)) bool read_entry(struct lease *lease, bool refresh,
                                                             uint64_t *to_count)
{
        const volatile struct recorder_entry *entry = lease->entry.shared;
        struct entry_totals *totals = &lease->totals;
        uint64_t preempted_ns = entry->preempted_ns, throttled_ns = entry->throttled_ns;
        uint64_t ready_ns = preempted_ns + throttled_ns - totals->preempted_ns - totals->throttled_ns;

        if (PMUD_UNLIKELY(entry->tid != lease->entry.tid || entry->pending.left_ns > entry->back_ns ||
                          (refresh && ready_ns >= LATE_START_NS)))
                return false;
        totals->preempted_ns = preempted_ns;
        totals->throttled_ns = throttled_ns;
        totals->n_waits = entry->n_waits;
        *to_count = entry->running_ns - entry->back_ns - lease->entry.clock_offset_ns;
        return true;
}

enum attempt {
        BOUND,
        FAILED,
        SWITCHED,    /* meanwhile, so it is to be tried again */
        OUT_OF_SYNC, /* likewise, after sync_with_clock() */
};

static inline __attribute__((always_inline)) enum attempt try_to_bind(struct lease *lease,
                                                                      struct lease_counter *counter,
                                                                      struct pmud_slot *slot, bool from_entry,
                                                                      bool refresh)
{
        const volatile struct perf_event_mmap_page *page = pmud_slot_page(slot);
        uint64_t to_count = 0;

        SLOT_FIELD(slot, SLOT_DEADLINE) = 0;
        PMUD_COMPILER_FENCE();

        uint32_t head = page->data_head;
        /* Only the stop of an entry is written from another CPU while the thread runs. */
        if (from_entry)
                pmud_barrier_after_reading();
        if (PMUD_UNLIKELY(from_entry ? !read_entry(lease, refresh, &to_count)
                                     : !read_ring(lease, &counter->clock, page, head, &to_count)))
                return (uint32_t)page->data_head != head ? SWITCHED : FAILED;

        uint64_t ticks = pmud_ticks();
        if (PMUD_UNLIKELY(ticks - counter->clock.taken_at >= counter->clock.good_for))
                return OUT_OF_SYNC;
        if (PMUD_UNLIKELY((uint32_t)page->data_head != head))
                return SWITCHED;

        uint64_t offset = counter->clock.time_offset + to_count + counter->bias;
        uint64_t value = offset + pmud_clock_scale(ticks, SLOT_FIELD(slot, SLOT_RATE));
        int64_t ahead = (int64_t)(SLOT_FIELD(slot, SLOT_LAST) - value);

        if (PMUD_UNLIKELY(ahead > 0)) {
                /* Ticks have run ahead a little. The value stands still, and the slot stays out of date. */
                if (!from_entry)
                        return BOUND;
                /*
                 * An entry's figure may leave out what interrupts or a hypervisor took. That can be
                 * milliseconds, which the coming spans must not lose.
                 */
                counter->bias += ahead;
                offset += ahead;
                value += ahead;
        }
        SLOT_FIELD(slot, SLOT_LAST) = value;
        slot->offset = offset;
        if (from_entry)
                lease->entry_clock.base = offset - to_count - lease->entry.clock_offset_ns;
        PMUD_COMPILER_FENCE();
        slot->shift = head;
        PMUD_COMPILER_FENCE();
        SLOT_FIELD(slot, SLOT_DEADLINE) = counter->clock.taken_at + counter->clock.good_for;
        return BOUND;
}

bool pmud_clock_bind(struct lease *lease, unsigned number, bool refresh)
{
        struct lease_counter *counter = &lease->counters[number];
        struct pmud_slot *slot = &lease->handle->slots[number];

        for (unsigned i = 0; i < BIND_ATTEMPTS; i++) {
                enum attempt attempt = try_to_bind(lease, counter, slot, lease->entry.shared, refresh);

                if (attempt == BOUND || attempt == FAILED)
                        return attempt == BOUND;
                if (attempt == OUT_OF_SYNC)
                        sync_with_clock(lease, &counter->clock, SLOT_FIELD(slot, SLOT_RATE));
        }
        return false;
}

static __attribute__((noinline)) void refresh_each_clock(struct lease *lease)
{
        for (unsigned left = lease->clocks; left; left &= left - 1)
                pmud_clock_bind(lease, __builtin_ctz(left), true);
        PMUD_COMPILER_FENCE();
        lease->busy = 0;
}

/* A server comes here before every request, so the usual case takes no loop and no further call. */
void pmud_clocks_refresh(struct lease *lease)
{
        if (PMUD_UNLIKELY(!lease->entry_clock.counter ||
                          try_to_bind(lease, lease->entry_clock.counter, lease->entry_clock.slot, true,
                                      true) != BOUND)) {
                refresh_each_clock(lease);
                return;
        }
        PMUD_COMPILER_FENCE();
        lease->busy = 0;
}

void pmud_clock_add_off_cpu(const struct lease *lease, const uint64_t *start, const uint64_t *end,
                            struct off_cpu *off)
{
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

                /* Check the head after the records, since a switch may have just overwritten them. */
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

/* A mapping that cannot be written makes the kernel overwrite old records, and so never drop a new one. */
static int map_ring(const struct lease *lease, struct part *part, struct pmud_error *error)
{
        const volatile char *pages = mmap(NULL, 2 * lease->ring_size, PROT_READ, MAP_SHARED, part->fd, 0);

        if (pages == MAP_FAILED)
                return errno == EPERM ? -EPERM : pmud_fail_system(error, -errno, "map a counter's ring");
        part->kernel_page = (const volatile struct perf_event_mmap_page *)pages;
        part->has_ring = true;
        return 0;
}

static int map_parts(const struct lease *lease, struct lease_counter *counter, struct pmud_error *error)
{
        for (unsigned i = 0; i < counter->n_parts; i++) {
                int r = map_ring(lease, &counter->parts[i], error);

                if (r < 0)
                        return r;
                if (i > 0)
                        counter->more_pages[i - 1] = (uintptr_t)counter->parts[i].kernel_page;
        }
        return 0;
}

static int bind_ring(struct lease *lease, unsigned number, struct pmud_error *error)
{
        struct lease_counter *counter = &lease->counters[number], *source = counter;
        struct pmud_slot *slot = &lease->handle->slots[number];
        bool by_clock = counter->published->flags & PMUD_COUNTS_BY_CLOCK;
        bool is_clock = lease->clocks & BIT(number), is_recorded = counter->method == PMUD_METHOD_RECORDER;
        uint64_t ticks_hz = is_recorded ? lease->entry.ticks_hz : lease->page->ticks_hz;

        if (by_clock && lease->clocks)
                source = &lease->counters[__builtin_ctz(lease->clocks)];
        if ((source->n_parts == 0) != is_recorded ||
            (is_clock && (ticks_hz == 0 || is_recorded != !!lease->entry.shared)))
                return pmud_fail_protocol(error);

        if (is_recorded)
                pmud_entry_bind(lease, number);
        else
                SLOT_FIELD(slot, SLOT_PAGE) = (uintptr_t)source->parts->kernel_page;
        if (is_clock) {
                counter->clock.good_for = ticks_hz / SYNCS_PER_SECOND;
                SLOT_FIELD(slot, SLOT_RATE) = (NS_PER_S << 32) / ticks_hz;
                pmud_arch_bind_clock(slot);
                if (is_recorded && lease->clocks == BIT(number))
                        lease->entry_clock = (struct entry_clock){ counter, slot };
        } else if (!is_recorded) {
                SLOT_FIELD(slot, SLOT_MORE_PAGES) = counter->n_parts > 1 ? (uintptr_t)counter->more_pages : 0;
                SLOT_FIELD(slot, SLOT_WRAP) = -(uint64_t)lease->ring_size;
                slot->shift = by_clock ? COUNT_IN_SWITCH : COUNT_IN_RECORD;
                if (!pmud_arch_bind_ring(slot))
                        return pmud_fail_protocol(error);
        }
        return 0;
}

int pmud_rings_map(struct lease *lease, struct pmud_error *error)
{
        int r = 0;

        lease->ring_size = getpagesize();
        for (unsigned i = 0; r == 0 && i < lease->n_counters; i++)
                if (lease->in_rings & BIT(i))
                        r = map_parts(lease, &lease->counters[i], error);
        for (unsigned i = 0; r == 0 && i < lease->n_counters; i++)
                if (lease->in_rings & BIT(i))
                        r = bind_ring(lease, i, error);
        return r;
}

int pmud_rings_start(struct lease *lease, struct pmud_error *error)
{
        for (unsigned i = 0; i < lease->n_counters; i++) {
                const struct lease_counter *counter = &lease->counters[i];
                int r = (lease->clocks & BIT(i)) && counter->n_parts > 0 ? start_clock(lease, i) : 0;

                if (r < 0)
                        return pmud_fail_system(error, r, "read the thread's clock");
                for (unsigned k = 0; (lease->in_rings & BIT(i)) && k < counter->n_parts; k++)
                        closep(&counter->parts[k].fd);
        }

        /* Of the software group, only a counter that is read by read(2) still has an fd. */
        lease->rings_started = true;
        lease->one_per_group &= lease->hardware;
        for (unsigned i = 0; i < lease->n_counters; i++)
                if ((lease->by_read & ~lease->hardware & BIT(i)) && lease->counters[i].n_parts > 0) {
                        lease->one_per_group |= BIT(i);
                        break;
                }
        return 0;
}

int pmud_ring_measure(struct lease *lease, unsigned counter, uint64_t *value)
{
        const struct pmud_slot *slot = &lease->handle->slots[counter];

        /* The reader fails only after a revocation, which the caller looks for. */
        if (!(lease->clocks & BIT(counter)))
                *value = pmud_ring_reader(slot).value;
        else if (pmud_clock_bind(lease, counter, false))
                *value = SLOT_FIELD(slot, SLOT_LAST);
        else
                return -EBUSY;
        return 0;
}
