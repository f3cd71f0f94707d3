/*
 * Gets a lease's values, and notices when the kernel has not been counting. lease.h defines part, group, loss
 * and gap. A counter's value is the sum of its parts plus its bias, which makes it start from 0 or from what
 * was written. A part's uncounted time is its time_enabled less the time_running of all the counter's parts.
 *
 * The kernel shows a loss in three ways, and no one of them covers every case:
 *
 *   - no part of a counter has a register: its group was pushed off the PMU;
 *   - time_enabled has gained on the parts' time_running: the thread ran on a kind of core where its group
 *     was off or where it has none, or the leader is gone and the counter is being multiplexed;
 *   - by read(2), time_running stands still: a pushed-out sibling reads fine, frozen, with equal times.
 */
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/arch/arch.h"
#include "base/counter.h"
#include "client/libpmud/lease.h"

/* Failed reads with no change in any page. One may be a signal that aborted an rseq; this many are traps. */
#define FAILURES_MAX 8
/* Tries at binding and reading. Only a debugger that steps through the read can use them up. */
#define ATTEMPTS 1000
/* A time_running that stands still this long is a loss. perf's coarsest known clock has 32,768 Hz. */
#define STANDSTILL_NS 100000

/* Sequence numbers only rise, so their sum stands still only if they all do. */
static uint32_t sum_locks(const struct lease *lease)
{
        uint32_t sum = 0;

        for (unsigned i = 0; i < lease->n_parts; i++)
                if (lease->parts[i].kernel_page && !lease->parts[i].has_ring)
                        sum += lease->parts[i].kernel_page->lock;
        return sum;
}

/* Where a counter was found running. It is valid only if no kernel page changed during the pass. */
struct binding {
        unsigned part;
        uint32_t index;
        int64_t uncounted;
};

static bool bind_counter(struct lease *lease, unsigned number, struct binding *binding)
{
        const struct lease_counter *counter = &lease->counters[number];
        struct pmud_slot *slot = &lease->handle->slots[number];
        const volatile struct perf_event_mmap_page *active = NULL;
        uint64_t offset = counter->bias, running = 0;

        for (unsigned i = 0; i < counter->n_parts; i++) {
                const volatile struct perf_event_mmap_page *page = counter->parts[i].kernel_page;
                uint32_t index = page->index;

                /* Off the PMU, a part's offset is its whole count. */
                offset += page->offset;
                running += page->time_running;
                if (index) {
                        active = page;
                        binding->part = i;
                        binding->index = index;
                }
        }
        if (!active)
                return false;

        binding->uncounted = (int64_t)(active->time_enabled - running);
        if (!pmud_slot_bind(slot, binding->index, counter->published->width ?: active->pmc_width, offset,
                            lease->protect))
                return false;
        pmud_slot_watch(slot, &active->lock, active->lock);
        return true;
}

/*
 * Without an overflow interrupt the count is right only modulo the register's range. The carry goes into the
 * slot alone and is worked out anew at each binding, since the kernel may have counted the same wrap by then.
 */
static uint64_t carry_wraps(struct lease *lease, unsigned number, uint64_t value, uint64_t last)
{
        struct pmud_slot *slot = &lease->handle->slots[number];
        uint64_t mask = UINT64_MAX >> slot->shift;

        if ((lease->counters[number].published->flags & PMUD_COUNTS_WRAP) && (int64_t)(value - last) < 0) {
                uint64_t wraps = (last - value + mask) & ~mask;

                slot->offset += wraps;
                value += wraps;
        }
        SLOT_FIELD(slot, SLOT_LAST) = value;
        return value;
}

static bool read_slot(struct lease *lease, unsigned number, uint64_t *value)
{
        struct pmud_slot *slot = &lease->handle->slots[number];
        uint64_t last = SLOT_FIELD(slot, SLOT_LAST);

        /* RISC-V's reader refuses a value below the last. Move that far back, to get a wrapped value too. */
        SLOT_FIELD(slot, SLOT_LAST) = last - (UINT64_C(1) << 62);
        if (!pmud_arch_read_one(slot, slot->owner, value)) {
                SLOT_FIELD(slot, SLOT_LAST) = last;
                return false;
        }
        *value = carry_wraps(lease, number, *value, last);
        return true;
}

/* Adds a gap to every part's known uncounted time, so that the gap is found only once. */
static void absorb_gap(struct lease_counter *counter, int64_t growth)
{
        for (unsigned i = 0; i < counter->n_parts; i++)
                counter->parts[i].uncounted += growth;
}

/*
 * Notes the registers, for refreshing and in the status page. Returns PMUD_GAP if any uncounted time has
 * grown, else 0.
 */
static int accept_bindings(struct lease *lease, const struct binding *bindings)
{
        struct running *running = lease->running;
        int result = 0;

        for (unsigned i = 0; i < lease->n_counters; i++) {
                if (!(lease->in_registers & BIT(i)))
                        continue;

                const struct binding *binding = &bindings[i];
                struct lease_counter *counter = &lease->counters[i];
                const struct part *part = &counter->parts[binding->part];
                int64_t growth = binding->uncounted - part->uncounted;

                lease->status->registers[binding->part][i] = binding->index;
                if (growth > 0) {
                        absorb_gap(counter, growth);
                        result = PMUD_GAP;
                }
                *running++ = (struct running){
                        .slot = &lease->handle->slots[i],
                        .page = part->kernel_page,
                        .bias = counter->bias,
                        .uncounted = part->uncounted,
                        .hybrid = counter->n_parts > 1 ? counter : NULL,
                        .index = binding->index,
                };
        }
        lease->running_end = running;
        return result;
}

/* No refresh works until the next accept_bindings(), not even one that ignores `running_end`. */
static void forget_registers(struct lease *lease)
{
        lease->running_end = lease->running;
        lease->running[0].index = UINT32_MAX;
}

/* Binds and reads every counter that is in a register, again if the kernel changes a page meanwhile. */
static int measure_registers(struct lease *lease, uint64_t *values)
{
        struct binding bindings[PMUD_MAX_EVENTS] = { 0 };

        forget_registers(lease);
        for (unsigned attempt = 0, failures = 0; attempt < ATTEMPTS; attempt++) {
                uint32_t locks = sum_locks(lease);
                bool bound = true, read = true;

                if (lease->trapped && locks == lease->trapped_at)
                        return -EBUSY;

                for (unsigned i = 0; bound && i < lease->n_counters; i++)
                        if (lease->in_registers & BIT(i))
                                bound = bind_counter(lease, i, &bindings[i]);
                if (sum_locks(lease) != locks)
                        continue;
                if (!bound)
                        return -EBUSY;

                for (unsigned i = 0; read && i < lease->n_counters; i++)
                        if (lease->in_registers & BIT(i))
                                read = read_slot(lease, i, &values[i]);
                if (read) {
                        lease->trapped = false;
                        return accept_bindings(lease, bindings);
                }
                if (sum_locks(lease) == locks && ++failures >= FAILURES_MAX) {
                        lease->trapped = true;
                        lease->trapped_at = locks;
                }
        }
        return -EBUSY;
}

bool pmud_part_is_open(const struct part *part)
{
        uint64_t id = 0;
        int r = ioctl(part->fd, PERF_EVENT_IOC_ID, &id);

        /* Any other error may come from a security module or a filter, and say nothing about the file. */
        if (r < 0 && errno != EBADF && errno != ENOTTY)
                r = ioctl(part->fd, PERF_EVENT_IOC_ID, &id);
        return r == 0 && id == part->id;
}

/* Comes before any use of a counter's fds. */
static bool fds_are_open(struct lease *lease, const struct lease_counter *counter)
{
        for (unsigned i = 0; i < counter->n_parts; i++)
                if (!pmud_part_is_open(&counter->parts[i])) {
                        lease->fds_closed = true;
                        return false;
                }
        return true;
}

/* One read(2) of each part of a counter. */
struct pass {
        struct perf_reading parts[PMUD_MAX_KINDS], sum;
};

/* Reads each part by a raw system call, because read() is a cancellation point. */
static int read_parts(const struct lease_counter *counter, struct pass *pass)
{
        pass->sum = (struct perf_reading){ 0 };
        for (unsigned i = 0; i < counter->n_parts; i++) {
                struct perf_reading *part = &pass->parts[i];

                if (syscall(SYS_read, counter->parts[i].fd, part, sizeof(*part)) != sizeof(*part))
                        return -EBUSY;
                pass->sum.value += part->value;
                pass->sum.running += part->running;
        }
        return 0;
}

/*
 * A part's uncounted time. Parts cannot be read at one instant. With a part's own times from one pass and the
 * others' from another, this is a lower bound if the others' are the later ones, and else an upper bound. For
 * the part that is running it is exact, since the others then stand still.
 */
static int64_t uncounted(unsigned part, const struct pass *own, const struct pass *others)
{
        uint64_t others_running = others->sum.running - others->parts[part].running;

        return (int64_t)(own->parts[part].enabled - own->parts[part].running - others_running);
}

/* Reads the parts again until their time_running differs from `running`. -EBUSY if it stands still. */
static int read_until_moving(const struct lease_counter *counter, uint64_t running, struct pass *pass)
{
        uint64_t since = 0;

        /* Wait in processor time, because the times also stand still while the thread is preempted. */
        for (bool last = false;;) {
                if (read_parts(counter, pass) < 0)
                        return -EBUSY;
                if (pass->sum.running != running)
                        return 0;
                if (last)
                        return -EBUSY;

                uint64_t now = clock_ns(CLOCK_THREAD_CPUTIME_ID);
                since = since ?: now;
                last = now == 0 || now - since > STANDSTILL_NS;
        }
}

static int measure_by_read(struct lease_counter *counter, bool prove_running, uint64_t *value)
{
        struct pass first, second;
        int64_t growth = 0;

        if (read_parts(counter, &first) < 0)
                return -EBUSY;
        *value = first.sum.value + counter->bias;
        if (counter->published->flags & PMUD_COUNTS_SOFTWARE)
                return 0;

        bool twice = prove_running || counter->n_parts > 1;
        if (twice && read_until_moving(counter, first.sum.running, &second) < 0)
                return -EBUSY;

        for (unsigned i = 0; i < counter->n_parts; i++) {
                int64_t least = uncounted(i, &first, twice ? &second : &first);

                if (least - counter->parts[i].uncounted > growth)
                        growth = least - counter->parts[i].uncounted;
        }
        absorb_gap(counter, growth);
        return growth > 0 ? PMUD_GAP : 0;
}

/*
 * A slot with no register watches the lease page's generation. That is read before the caller looks at the
 * lease's state, so a later revocation fails the slot.
 */
static void watch_generation(struct lease *lease, unsigned number)
{
        struct pmud_slot *slot = &lease->handle->slots[number];

        pmud_slot_watch(slot, &lease->page->generation,
                        __atomic_load_n(&lease->page->generation, __ATOMIC_ACQUIRE));
        if (!(lease->clocks & BIT(number)))
                slot->offset = lease->counters[number].bias;
}

int pmud_measure(struct lease *lease, unsigned wanted, uint64_t *values)
{
        unsigned hardware_by_read = wanted & lease->hardware & lease->by_read;
        int result = wanted & lease->in_registers ? measure_registers(lease, values) : 0;

        for (unsigned i = 0; i < lease->n_counters; i++) {
                struct lease_counter *counter = &lease->counters[i];

                if ((lease->inline_ticks | lease->in_rings) & BIT(i))
                        watch_generation(lease, i);
                if (!(wanted & BIT(i)) || (lease->in_registers & BIT(i)) || result < 0)
                        continue;

                int r = 0;
                if (lease->in_rings & BIT(i))
                        r = pmud_ring_measure(lease, i, &values[i]);
                else if (counter->n_parts == 0)
                        values[i] = pmud_ticks() + counter->bias;
                else if (!fds_are_open(lease, counter))
                        return -EBADF;
                else /* A loss lasts until we end it, so the last counter's proof covers those before it. */
                        r = measure_by_read(counter, hardware_by_read >> i == 1, &values[i]);
                result = r < 0 ? r : result | r;
        }
        return result;
}

int pmud_measure_lost(struct lease *lease, uint64_t *values)
{
        for (unsigned i = 0; i < lease->n_counters; i++) {
                const struct lease_counter *counter = &lease->counters[i];
                struct pass pass;
                int r;

                if (lease->in_rings & BIT(i)) {
                        if ((r = pmud_ring_measure(lease, i, &values[i])) < 0)
                                return r;
                        continue;
                }
                if ((r = fds_are_open(lease, counter) ? read_parts(counter, &pass) : -EBADF) < 0)
                        return r;
                values[i] = (counter->n_parts ? pass.sum.value : pmud_ticks()) + counter->bias;
                if (lease->in_registers & BIT(i))
                        values[i] = carry_wraps(lease, i, values[i],
                                                SLOT_FIELD(&lease->handle->slots[i], SLOT_LAST));
        }
        return 0;
}

int pmud_measure_switch(struct lease *lease, unsigned wanted, unsigned long request)
{
        int result = 0;

        for (unsigned i = 0; i < lease->n_counters; i++)
                for (unsigned k = 0; (wanted & BIT(i)) && k < lease->counters[i].n_parts; k++) {
                        const struct part *part = &lease->counters[i].parts[k];

                        if (!pmud_part_is_open(part)) {
                                lease->fds_closed = true;
                                result = -EBADF;
                        } else if (ioctl(part->fd, request, PERF_IOC_FLAG_GROUP) < 0)
                                result = -errno;
                }
        return result;
}

/* The groups of a hybrid lease are enabled one after another, so their times differ by constants. */
static void rebase_counter(struct lease_counter *counter)
{
        for (unsigned i = 0; i < counter->n_parts; i++)
                counter->parts[i].uncounted = INT64_MAX / 2;

        for (int tries = 0; tries < 2; tries++) {
                struct pass first, second;
                bool read = read_parts(counter, &first) == 0 && read_parts(counter, &second) == 0;

                for (unsigned i = 0; i < counter->n_parts; i++) {
                        int64_t most = read ? uncounted(i, &second, &first) : 0;

                        if (most < counter->parts[i].uncounted)
                                counter->parts[i].uncounted = most;
                }
        }
}

void pmud_measure_rebase(struct lease *lease)
{
        for (unsigned i = 0; i < lease->n_counters; i++)
                if ((lease->hardware & BIT(i)) && lease->counters[i].n_parts > 1 &&
                    fds_are_open(lease, &lease->counters[i])) {
                        rebase_counter(&lease->counters[i]);
                        forget_registers(lease);
                }
}

void pmud_measure_shift(struct lease *lease, unsigned counter, uint64_t by)
{
        struct pmud_slot *slot = &lease->handle->slots[counter];

        lease->counters[counter].bias += by;
        slot->offset += by;
        SLOT_FIELD(slot, SLOT_LAST) += by;
        for (struct running *running = lease->running; running != lease->running_end; running++)
                if (running->slot == slot)
                        running->bias += by;
}
