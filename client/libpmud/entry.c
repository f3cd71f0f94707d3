/*
 * Counters that come from the thread's entry in the recorder's table, and a span's time off the CPU. All of
 * it takes plain loads. The entry's task-clock is bound in rings.c, with the other clock.
 *
 * The entry keeps only a few waits, and scopes nest. So each span reads the entry's totals of waiting itself,
 * at its begin and at its end, as two "hidden" counters behind those that are recorded.
 */
#include <sys/param.h>

#include "base/arch/arch.h"
#include "base/counter.h"
#include "client/libpmud/lease.h"

_Static_assert(RECORDER_STEP % PAGE_HEAD == 0 && offsetof(struct recorder_entry, sequence) == 0,
               "pmud_slot_aim() needs that");

#define RECORDED(event, unit_name, type, config)                                                             \
        {                                                                                                    \
                .id = { "software", { type, 0, { config } } }, .name = event, .unit = unit_name, .scale = 1, \
                .method = PMUD_METHOD_RECORDER, .width = 64, .flags = PMUD_COUNTS_SOFTWARE,                  \
                .generic = GENERIC_ID(type, config)                                                          \
        }

/* The same as the daemon publishes for these events, so that a viewer adds them up with those of its leases.
 */
const struct pmud_page_counter pmud_own_counters[N_OWN] = {
        [OWN_TICKS] = { .name = "ticks", .unit = "ns", .method = PMUD_METHOD_TICKS, .width = 64 },
        [OWN_CLOCK] = RECORDED("task-clock", "ns", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK),
        [OWN_SWITCHES] = RECORDED("context-switches", "", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES),
        [OWN_FAULTS] = RECORDED("page-faults", "", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS),
        [OWN_INTERRUPTS] = RECORDED("interrupts", "", PERF_TYPE_TRACEPOINT, 0),
        [OWN_PREEMPTED] = { .method = PMUD_METHOD_RECORDER },
        [OWN_THROTTLED] = { .method = PMUD_METHOD_RECORDER },
};

unsigned pmud_entry_identify(const struct pmud_page_counter *counter)
{
        for (unsigned own = OWN_CLOCK; own < N_OWN; own++) {
                const struct pmud_page_counter *known = &pmud_own_counters[own];

                if (counter == known ||
                    (own < OWN_PREEMPTED && counter->id.encoding.type == known->id.encoding.type &&
                     counter->id.encoding.config[0] == known->id.encoding.config[0]))
                        return own;
        }
        return N_OWN;
}

void pmud_entry_bind(struct lease *lease, unsigned number)
{
        static const uint32_t offsets[N_OWN] = {
                [OWN_SWITCHES] = offsetof(struct recorder_entry, switches),
                [OWN_FAULTS] = offsetof(struct recorder_entry, faults),
                [OWN_INTERRUPTS] = offsetof(struct recorder_entry, interrupts),
                [OWN_PREEMPTED] = offsetof(struct entry_totals, preempted_ns),
                [OWN_THROTTLED] = offsetof(struct entry_totals, throttled_ns),
        };
        struct pmud_slot *slot = &lease->handle->slots[number];
        unsigned own = pmud_entry_identify(lease->counters[number].published);

        pmud_slot_aim(slot, own >= OWN_PREEMPTED ? &lease->totals.head : &lease->entry.shared->sequence,
                      offsets[own]);
        if (own != OWN_CLOCK)
                pmud_arch_bind_ring(slot);
}

/* Copies the wait with that number. False if a newer one has taken its place. */
static bool copy_wait(const struct lease *lease, uint64_t number, struct recorder_wait *ret)
{
        const volatile struct recorder_entry *entry = lease->entry.shared;

        *ret = *(const struct recorder_wait *)&entry->waits[number % RECORDER_WAITS];
        PMUD_COMPILER_FENCE();
        return entry->n_waits - number <= RECORDER_WAITS;
}

uint64_t pmud_entry_time_of(const struct lease *lease, const uint64_t *values)
{
        unsigned ticks = __builtin_ctz(lease->inline_ticks);

        return entry_time_at(lease, __builtin_ctz(lease->clocks),
                             values[ticks] - lease->counters[ticks].bias);
}

/*
 * Copies the waits between two times, and returns whether the entry still had them all. A wait is judged by
 * its middle, since a span may begin within a microsecond of a wait's end.
 */
static bool copy_waits(const struct lease *lease, uint64_t start_ns, uint64_t end_ns,
                       struct recorder_wait *waits, uint8_t *count)
{
        uint64_t number = lease->entry.shared->n_waits;

        *count = 0;
        for (unsigned left = RECORDER_WAITS; number > 0; left--) {
                struct recorder_wait *wait = &waits[*count];

                if (left == 0 || !copy_wait(lease, --number, wait))
                        return false;

                uint64_t middle_ns = wait->left_ns + (wait->back_ns - wait->left_ns) / 2;
                if (middle_ns < start_ns)
                        break;
                *count += middle_ns <= end_ns;
        }
        return true;
}

/*
 * The most that a span can have been blocked, if `off` has all the waits that were kept of it. Each other
 * switch was a short wait. There is no bound if the lease does not count switches.
 */
static uint64_t most_blocked_ns(const struct lease *lease, const uint64_t *start, const uint64_t *end,
                                const struct off_cpu *off)
{
        uint64_t kept_ns = 0;

        for (unsigned i = 0; i < off->n_waits; i++)
                kept_ns += off->waits[i].woken_ns - off->waits[i].left_ns;
        for (unsigned i = 0; i < lease->n_counters; i++)
                if (pmud_entry_identify(lease->counters[i].published) == OWN_SWITCHES)
                        return kept_ns +
                               (MAX(end[i] - start[i], off->n_waits) - off->n_waits) * RECORDER_SHORT_NS;
        return UINT64_MAX;
}

/*
 * For a span with more waits than the entry had when its count was `n_waits`. Lengthens the oldest by those
 * just before it that were at the same place, as far as the span's `blocked_ns` is not in the others.
 */
static void lengthen_oldest(const struct lease *lease, uint64_t n_waits, uint64_t blocked_ns,
                            struct recorder_wait *waits, unsigned count)
{
        const volatile struct recorder_entry *entry = lease->entry.shared;
        uint64_t before_ns = entry->blocked_before_ns;

        if (count == 0 || entry->n_waits != n_waits || waits[count - 1].call == RECORDER_NO_CALL)
                return;
        for (unsigned i = 0; i < count; i++)
                blocked_ns -= MIN(waits[i].woken_ns - waits[i].left_ns, blocked_ns);
        waits[count - 1].left_ns -= MIN(before_ns, blocked_ns);
}

void pmud_entry_add_off_cpu(const struct lease *lease, const uint64_t *start, const uint64_t *end,
                            struct off_cpu *off, struct recorder_wait waits[RECORDER_WAITS])
{
        uint64_t start_ns = pmud_entry_time_of(lease, start);

        off->sees_wakeups = true;
        if (lease->entry.shared->back_ns <= start_ns)
                return;

        unsigned clock = __builtin_ctz(lease->clocks), totals = lease->n_counters - 2;
        uint64_t end_ns = pmud_entry_time_of(lease, end);
        uint64_t preempted_ns = end[totals] - start[totals],
                 throttled_ns = end[totals + 1] - start[totals + 1];
        int64_t rest_ns =
                (int64_t)(end_ns - start_ns - (end[clock] - start[clock]) - preempted_ns - throttled_ns);
        uint64_t blocked_ns = MAX(rest_ns, 0), n_waits = lease->entry.shared->n_waits;

        /* The rest also has what a hypervisor or interrupts took, where the kernel leaves that out of CPU
         * time. */
        off->waits = waits;
        if (copy_waits(lease, start_ns, end_ns, waits, &off->n_waits)) {
                uint64_t most_ns = most_blocked_ns(lease, start, end, off);

                blocked_ns = MIN(blocked_ns, most_ns);
        } else
                lengthen_oldest(lease, n_waits, blocked_ns, waits, off->n_waits);
        off->preempted_ns += preempted_ns;
        off->throttled_ns += throttled_ns;
        off->blocked_ns += blocked_ns;
}

/*
 * It is the last wait, and with it those just before it, back to the wake-up: a thread that gets a CPU may
 * lose it again at once. The longest names the rival.
 */
bool pmud_entry_find_late_start(const struct lease *lease, uint64_t n_waits, struct late_start *ret)
{
        uint64_t number = lease->totals.n_waits, next_left_ns = 0, longest_ns = 0;
        struct recorder_wait wait;

        *ret = (struct late_start){ 0 };
        for (unsigned left = MIN(number - n_waits, RECORDER_WAITS); left > 0; left--) {
                if (!copy_wait(lease, --number, &wait) || next_left_ns > wait.back_ns + LATE_START_NS)
                        break;

                uint64_t ready_ns = wait.back_ns - wait.woken_ns;
                ret->ready_ns += ready_ns;
                ret->throttled_ns += wait.throttled_ns;
                ret->cgroup = ret->cgroup ?: wait.cgroup;
                if (ready_ns - wait.throttled_ns > longest_ns) {
                        longest_ns = ready_ns - wait.throttled_ns;
                        ret->rival = wait.rival;
                }
                if (wait.flags & RECORDER_WAIT_BLOCKED)
                        break;
                next_left_ns = wait.left_ns;
        }
        return ret->ready_ns >= LATE_START_NS;
}
