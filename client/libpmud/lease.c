/*
 * Opens, closes and describes a lease. lease.h defines the terms.
 *
 * The daemon answers an open with a grant: the fd of the lease page, then a disabled kernel event for each
 * part of each counter. This file chooses how each counter is read, protects the reads that could trap, maps
 * the kernel's pages, and starts the counters. Where registers turn out not to be usable, or their pages
 * cannot be mapped, it falls back to read(2).
 */
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/arch/arch.h"
#include "base/cpus.h"
#include "base/lock.h"
#include "client/libpmud/inspect.h"
#include "client/libpmud/lease.h"
#include "proto/page.h"

#define STALE_TRIES 4
#define STALE_SLEEP_NS 20000

static int add_counter(struct lease *lease, const struct pmud_page_counter *published, struct frame *grant,
                       struct pmud_error *error)
{
        unsigned number = lease->n_counters;
        uint32_t n_parts = published->parts;

        if (n_parts > PMUD_MAX_KINDS || (n_parts > 0 && 1 + lease->n_parts + n_parts > grant->n_fds))
                return pmud_fail_protocol(error);

        struct lease_counter *counter = &lease->counters[number];
        *counter =
                (struct lease_counter){ published, &lease->parts[lease->n_parts], n_parts, PMUD_METHOD_READ };
        for (unsigned i = 0; i < n_parts; i++, lease->n_parts++) {
                int *fd = &grant->fds[1 + lease->n_parts];

                counter->parts[i] = (struct part){ .fd = -1 };
                /* Only a perf event has an id. Another file might map too, and fault when it is read. */
                if (ioctl(*fd, PERF_EVENT_IOC_ID, &counter->parts[i].id) < 0)
                        return errno == ENOTTY ? pmud_fail_protocol(error)
                                               : pmud_fail_system(error, -errno, "identify a counter");
                counter->parts[i].fd = take_fd(fd);
        }
        lease->n_counters++;
        lease->all |= BIT(number);

        bool software = published->flags & PMUD_COUNTS_SOFTWARE;
        lease->hybrid |= n_parts > 1 && !software;
        if (n_parts > 0 && !(lease->one_per_group & (software ? ~lease->hardware : lease->hardware)))
                lease->one_per_group |= BIT(number);
        if (n_parts > 0 && !software)
                lease->hardware |= BIT(number);

        if (n_parts == 0 && published->method == PMUD_METHOD_TICKS && pmud_arch_has_ticks()) {
                counter->method = PMUD_METHOD_TICKS;
                lease->inline_ticks |= BIT(number);
                pmud_arch_bind_ticks(&lease->handle->slots[number]);
        } else if (published->method == PMUD_METHOD_RECORDER) {
                unsigned own = pmud_entry_identify(published);

                if (own == N_OWN || !lease->entry.shared)
                        return pmud_fail_protocol(error);
                counter->method = PMUD_METHOD_RECORDER;
                lease->in_rings |= BIT(number);
                lease->clocks |= own == OWN_CLOCK ? BIT(number) : 0;
        } else if (software && published->method == PMUD_METHOD_RING) {
                counter->method = PMUD_METHOD_RING;
                lease->in_rings |= BIT(number);
                lease->clocks |= published->flags & PMUD_COUNTS_CLOCK ? BIT(number) : 0;
        } else if ((lease->hardware & BIT(number)) && published->method == pmud_arch.method &&
                   published->method != PMUD_METHOD_READ) {
                counter->method = published->method;
                lease->in_registers |= BIT(number);
        } else
                lease->by_read |= BIT(number);
        return 0;
}

static int fall_back_to_read(struct lease *lease, const char *why, struct pmud_error *error)
{
        if (lease->flags & PMUD_REQUIRE_INLINE)
                return pmud_fail(error, -EOPNOTSUPP, "no-inline", "%s, or drop PMUD_REQUIRE_INLINE", why);

        for (unsigned i = 0; i < lease->n_counters; i++)
                if (lease->in_registers & BIT(i))
                        lease->counters[i].method = PMUD_METHOD_READ;
        lease->by_read |= lease->in_registers;
        lease->in_registers = 0;
        lease->status->flags |= PMUD_NOTE_BY_READ;
        return 0;
}

/* Sets up rseq and the guard, as far as this machine needs them and the flags allow. */
static int protect(struct lease *lease, struct pmud_error *error)
{
        bool can_protect = lease->in_registers && pmud_arch.abort;
        bool may_trap = can_protect && (lease->page->flags & PMUD_LEASE_MAY_TRAP);
        bool guard = can_protect && !(lease->flags & PMUD_NO_GUARD) &&
                     ((lease->flags & PMUD_GUARD) || pmud_arch.guard_by_default);
        bool restartable = may_trap || (can_protect && pmud_arch.always_restartable);

        for (unsigned i = 0; i < lease->n_counters; i++)
                restartable = pmud_slot_prepare(&lease->handle->slots[i], &lease->page->state, restartable);
        lease->protect = may_trap || guard;

        int r = guard ? pmud_guard_install() : 0;
        if (r < 0)
                return pmud_fail_system(error, r, "install the guard's signal handler");
        if (may_trap && !restartable && !guard)
                return fall_back_to_read(
                        lease,
                        "a read can trap on this machine, and this thread has no rseq area that libpmud can use; "
                        "open the lease with PMUD_GUARD",
                        error);
        return 0;
}

/*
 * A lease that reads an entry needs the time, the clock and the totals, whichever events it was asked for.
 * The clock is also what notices a stop. The totals come last, since binding the clock updates them.
 */
static int add_hidden_counters(struct lease *lease)
{
        unsigned lacking = (lease->inline_ticks ? 0 : BIT(OWN_TICKS)) | (lease->clocks ? 0 : BIT(OWN_CLOCK)) |
                           BIT(OWN_PREEMPTED) | BIT(OWN_THROTTLED);

        for (unsigned own = 0; own < N_OWN; own++) {
                if (!(lacking & BIT(own)))
                        continue;
                if (lease->n_counters == PMUD_MAX_EVENTS)
                        return -EMLINK;
                add_counter(lease, &pmud_own_counters[own], NULL, NULL);
                lease->n_hidden++;
        }
        return 0;
}

/* Follows the last add_counter(). */
static int finish_counters(struct lease *lease, struct pmud_error *error)
{
        bool reads_entry = false;

        for (unsigned i = 0; i < lease->n_counters; i++)
                reads_entry |= lease->counters[i].method == PMUD_METHOD_RECORDER;
        if (!reads_entry)
                lease->entry.shared = NULL;

        int r = reads_entry ? add_hidden_counters(lease) : 0;
        lease->handle->n_counters = lease->n_counters;
        pmud_lease_choose_refresh(lease);
        return r ?: protect(lease, error);
}

/* -EPERM, with no message, when locked memory is spent. */
static int map_counter(struct lease_counter *counter, struct pmud_error *error)
{
        for (unsigned i = 0; i < counter->n_parts; i++) {
                void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, counter->parts[i].fd, 0);
                if (page == MAP_FAILED && errno == EPERM)
                        return -EPERM;
                if (page == MAP_FAILED)
                        return pmud_fail_system(error, -errno, "map a counter's page");
                counter->parts[i].kernel_page = page;
        }
        return 0;
}

static int fail_locked_memory(struct pmud_error *error)
{
        return pmud_fail(error, -ENOMEM, "no-locked-memory",
                         "cannot map a counter's page: this user's kernel.perf_event_mlock_kb is spent, "
                         "and so is the limit on locked memory; "
                         "raise one (ulimit -l, LimitMEMLOCK=), or drop PMUD_REQUIRE_INLINE");
}

/* Falls back to read(2). It fails instead if the open should be tried WITH_PREMAP, or the lease must be
 * inline. */
static int do_without_pages(struct lease *lease, const Pmud__Wire__Grant *grant, struct pmud_error *error)
{
        if (grant->offers_premap || (lease->flags & PMUD_REQUIRE_INLINE))
                return fail_locked_memory(error);

        /* Free the locked memory of the pages that were mapped so far, for a smaller lease. */
        for (unsigned i = 0; i < lease->n_parts; i++)
                if (lease->parts[i].kernel_page) {
                        munmap((void *)lease->parts[i].kernel_page, getpagesize());
                        lease->parts[i].kernel_page = NULL;
                }
        return fall_back_to_read(lease, "locked memory is spent", error);
}

static int map_counters(struct lease *lease, const struct frame *grant, struct pmud_error *error)
{
        int r = 0;

        for (unsigned i = 0; r == 0 && i < lease->n_counters; i++)
                if (lease->in_registers & BIT(i))
                        r = map_counter(&lease->counters[i], error);
        if (r == -EPERM)
                r = do_without_pages(lease, frame_reply(grant)->grant, error);
        if (r < 0 || (r = pmud_rings_map(lease, error)) != -EPERM)
                return r;

        /* The event of a ring cannot be read by read(2), so the open has to ask again. */
        lease->rings_unmapped = !frame_reply(grant)->grant->offers_premap;
        return fail_locked_memory(error);
}

int pmud_lease_adopt(struct lease *lease, struct frame *grant, struct pmud_error *error)
{
        if (grant->n_fds == 0)
                return pmud_fail_protocol(error);

        int r = pmud_page_map((const void **)&lease->page, &lease->page_size, grant->fds[0],
                              sizeof(*lease->page), error);
        if (r < 0)
                return r;
        closep(&grant->fds[0]);

        uint32_t n_counters = lease->page->n_counters;
        const struct pmud_page_counter *counters =
                pmud_page_counters(lease->page, lease->page_size, sizeof(*lease->page), n_counters);
        if (!counters)
                return pmud_fail_protocol(error);
        while (r == 0 && lease->n_counters < n_counters)
                r = add_counter(lease, &counters[lease->n_counters], grant, error);
        if (r == 0)
                r = finish_counters(lease, error);
        /* Map the events before they are enabled: RISC-V opens a register when a mapped event starts. */
        return r < 0 ? r : map_counters(lease, grant, error);
}

/* Whether read(2) finds the counters running, although their kernel pages name no register. */
static bool runs_without_access(struct lease *lease, uint64_t *values)
{
        unsigned in_registers = lease->in_registers, by_read = lease->by_read;

        lease->by_read |= in_registers;
        lease->in_registers = 0;
        int r = pmud_measure(lease, lease->all, values);
        lease->in_registers = in_registers;
        lease->by_read = by_read;
        return r >= 0;
}

/* A stale entry is right again at the thread's next return to a CPU, which a short sleep brings about. */
static int measure_first(struct lease *lease, uint64_t *values)
{
        int r = pmud_measure(lease, lease->all, values);

        for (unsigned tries = 0; r < 0 && lease->entry.shared && tries < STALE_TRIES; tries++) {
                if (entry_is_stale(&lease->entry))
                        nanosleep(&(struct timespec){ .tv_nsec = STALE_SLEEP_NS }, NULL);
                r = pmud_measure(lease, lease->all, values);
        }
        return r;
}

int pmud_lease_begin(struct lease *lease, struct pmud_error *error)
{
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = pmud_measure_switch(lease, lease->one_per_group, PERF_EVENT_IOC_ENABLE);

        if (r < 0)
                return pmud_fail_system(error, r, "enable the counters");
        if (lease->in_rings && !lease->rings_started && (r = pmud_rings_start(lease, error)) < 0)
                return r;
        pmud_measure_rebase(lease);

        r = measure_first(lease, values);
        if (r < 0 && lease->in_registers && runs_without_access(lease, values) &&
            (r = fall_back_to_read(
                     lease,
                     "the kernel lets no register be read here, though pmud had turned access on; "
                     "restart pmud to turn it on again",
                     error)) < 0)
                return r;
        if (r < 0)
                return pmud_fail(error, -EBUSY, "busy",
                                 "the kernel found no room for the counters; see `pmuctl counters`");
        if (lease->by_read && (lease->flags & PMUD_REQUIRE_INLINE))
                return fall_back_to_read(lease,
                                         "this program cannot read these counters inline; "
                                         "rebuild it for the machine's own architecture",
                                         error);

        for (unsigned i = 0; i < lease->n_counters; i++)
                pmud_measure_shift(lease, i, -values[i]);
        pmud_lease_update_gates(lease);
        mark_initialized(lease->handle, sizeof(*lease->handle));
        return 0;
}

void pmud_lease_make_own(struct lease *lease, struct pmud_lease_handle *handle, struct pmud_note_page *status,
                         const struct entry *entry)
{
        static const struct pmud_lease_page page = { .state = PMUD_STATE_LIVE };
        unsigned last = !entry ? OWN_TICKS : entry->has_interrupts ? OWN_INTERRUPTS : OWN_FAULTS;
        uint64_t values[N_OWN];

        pmud_lease_init(lease, handle, 0);
        lease->page = &page;
        lease->status = status;
        if (entry)
                lease->entry = *entry;
        for (unsigned own = 0; own <= last; own++)
                add_counter(lease, &pmud_own_counters[own], NULL, NULL);
        finish_counters(lease, NULL);
        if (entry)
                pmud_rings_map(lease, NULL);
        pmud_measure(lease, lease->all, values);
        pmud_lease_update_gates(lease);
}

bool pmud_lease_close_mapped_fds(struct lease *lease)
{
        bool any_left = false;

        lease->one_per_group = 0;
        for (unsigned i = 0; i < lease->n_counters; i++)
                for (unsigned k = 0; k < lease->counters[i].n_parts; k++)
                        if (lease->by_read & BIT(i))
                                any_left = true;
                        else
                                closep(&lease->counters[i].parts[k].fd);
        return any_left;
}

void pmud_lease_fill_open(Pmud__Wire__Open *open, const char *events, const char *label, unsigned flags,
                          unsigned fallbacks)
{
        open->events = (char *)events;
        open->label = (char *)label;
        open->has_flags = true;
        open->flags = flags;
        open->has_premap = open->premap = fallbacks & WITH_PREMAP;
        open->has_rings = open->rings = pmud_arch.method != PMUD_METHOD_READ && !(flags & PMUD_NO_INLINE) &&
                                        !(fallbacks & WITHOUT_RINGS);
        open->has_ring_clock = open->ring_clock =
                open->rings && pmud_arch_has_ticks() && !(fallbacks & WITHOUT_RING_CLOCK);
        open->has_auto_without_pmu = open->auto_without_pmu = fallbacks & AUTO_WITHOUT_PMU;
}

int pmud_lease_make_status(struct lease *lease, struct pmud_error *error)
{
        return pmud_page_create((void **)&lease->status, "pmud-note", sizeof(*lease->status), error);
}

int pmud_lease_start(struct lease *lease, struct frame *grant, unsigned fallbacks, struct pmud_error *error)
{
        lease->ref = grant_ref(frame_reply(grant)->grant);

        int r = pmud_lease_adopt(lease, grant, error);
        if (r == 0 && lease->clocks && !lease->entry.shared && !pmud_clock_is_usable(&lease->clock_offset_ns))
                return fallbacks & WITHOUT_RING_CLOCK ? pmud_fail_protocol(error) : -ETIME;
        return r ?: pmud_lease_begin(lease, error);
}

bool pmud_lease_fall_back(unsigned *fallbacks, const struct lease *lease, const char *events, int code)
{
        if (lease->rings_unmapped && !(lease->flags & PMUD_REQUIRE_INLINE))
                *fallbacks = (*fallbacks & ~WITH_PREMAP) | WITHOUT_RINGS;
        else if (code == -ETIME)
                *fallbacks |= WITHOUT_RING_CLOCK;
        else if (code == -EMLINK)
                *fallbacks |= WITHOUT_RECORDER;
        else if (code == -ENOMEM && !(*fallbacks & WITH_PREMAP))
                *fallbacks |= WITH_PREMAP;
        else if ((code == -EBUSY || code == -EOPNOTSUPP) && !(*fallbacks & AUTO_WITHOUT_PMU) &&
                 strcasestr(events, "auto"))
                *fallbacks |= AUTO_WITHOUT_PMU;
        else
                return code == -ECONNRESET;
        return true;
}

/* Asks the daemon for the counters, and starts them. */
static int request(struct lease *lease, const char *events, const struct pmud_options *options,
                   unsigned fallbacks, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        int r = pmud_connection_get(&lease->connection, options->socket, error);

        if (r < 0)
                return r;
        lease->timeout_ms = options->timeout_ms;

        CLEANUP(closep) int status_fd = pmud_lease_make_status(lease, error);
        if (status_fd < 0)
                return status_fd;

        pmud_lease_fill_open(&open, events, options->label, options->flags, fallbacks);
        r = pmud_connection_open(lease->connection, &open, status_fd, options->timeout_ms, &grant, error);
        if (r < 0)
                return r;

        r = pmud_lease_start(lease, &grant, fallbacks, error);
        if (r == -EBUSY && pmud_leases_disable_revoked())
                r = pmud_lease_begin(lease, error);
        if (r != -EBUSY)
                return r;

        /* The kernel did not run the counters. Ask the daemon, which can name who holds them. */
        struct pmud_error why = { 0 };
        pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_DISABLE);
        pmud_connection_tell(lease->connection, PMUD__WIRE__REQUEST__BODY_UNSCHEDULED, &lease->ref,
                             lease->timeout_ms, &why);
        if (why.code != -EBUSY && why.code != -EOPNOTSUPP)
                return r;
        lease->ref.id = 0;
        return pmud_fail(error, why.code, why.reason, "%s", why.message);
}

/* Pins the thread to its current CPU, and leaves its old affinity in `before`. */
static int pin_here(struct cpus *before, struct pmud_error *error)
{
        int r = pmud_cpus_get_affinity(before, 0) ?: pmud_cpus_pin(sched_getcpu(), 0);

        return r < 0 ? pmud_fail_system(error, r, "pin the thread") : 0;
}

int pmud_lease_open(struct pmud_lease **ret, const char *events, const struct pmud_options *given,
                    struct pmud_error *error)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;
        struct pmud_options options;
        struct cpus affinity;
        unsigned fallbacks = 0;

        if (!ret)
                return fail_no_place(error, "lease");
        *ret = NULL;
        mark_initialized(ret, sizeof(void *));

        int r = pmud_options_take(&options, given, events, error);
        if (r < 0 || ((options.flags & PMUD_PIN) && (r = pin_here(&affinity, error)) < 0))
                return r;

        for (int tries = 0; tries < OPEN_TRIES; tries++) {
                struct lease *lease = NULL;

                if ((r = pmud_lease_new(&lease, options.flags, error)) < 0)
                        break;
                if ((r = request(lease, events, &options, fallbacks, error)) == 0) {
                        *ret = (struct pmud_lease *)lease->handle;
                        return pmud_error_clear(error);
                }

                bool again = pmud_lease_fall_back(&fallbacks, lease, events, r);
                pmud_lease_free(lease, false);
                if (!again)
                        break;
        }

        if (options.flags & PMUD_PIN)
                pmud_cpus_set_affinity(&affinity, 0);
        return r;
}

void pmud_lease_close(struct pmud_lease *public)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;

        if (public)
                pmud_lease_free(pmud_lease_find(public), !lease_unless_forked(lease_handle(public)));
}

bool pmud_lease_is_inline(const struct pmud_lease *lease)
{
        return lease && pmud_lease_find(lease)->by_read == 0;
}

uint64_t pmud_lease_id(const struct pmud_lease *lease)
{
        return lease ? pmud_lease_find(lease)->ref.id : 0;
}

unsigned pmud_lease_counters(const struct pmud_lease *lease)
{
        return lease ? pmud_lease_find(lease)->n_counters : 0;
}

int pmud_lease_describe(const struct pmud_lease *lease, unsigned number, struct pmud_counter *ret)
{
        if (number >= pmud_lease_counters(lease))
                return -EINVAL;

        const struct lease_counter *counter = &pmud_lease_find(lease)->counters[number];
        return pmud_counter_describe(counter->published, counter->method, ret);
}

struct event_fds pmud_lease_events(struct pmud_lease *lease, unsigned number)
{
        const struct lease_counter *counter = &pmud_lease_find(lease)->counters[number];
        struct event_fds events = { .bias = counter->bias };

        for (; events.count < counter->n_parts; events.count++)
                events.fds[events.count] = counter->parts[events.count].fd;
        return events;
}
