/*
 * Turns a grant into running counters. A grant is the daemon's answer to an open: the fd of the lease page,
 * then a disabled kernel event for each part of each counter. This file chooses how each counter is read,
 * protects the reads that could trap, maps the kernel's pages, and starts the counters. Where registers turn
 * out not to be usable, or their pages cannot be mapped, it falls back to read(2).
 */
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/arch/arch.h"
#include "base/arch/protect.h"
#include "client/libpmud/lease.h"
#include "proto/page.h"

static int add_counter(struct lease *lease, const struct pmud_page_counter *published, struct frame *grant,
                       struct pmud_error *error)
{
        unsigned number = lease->n_counters;
        uint32_t n_parts = published->parts;

        if (n_parts > PMUD_MAX_KINDS || 1 + lease->n_parts + n_parts > grant->n_fds)
                return pmud_fail_protocol(error);

        struct lease_counter *counter = &lease->counters[number];
        *counter =
                (struct lease_counter){ published, &lease->parts[lease->n_parts], n_parts, PMUD_METHOD_READ };
        for (unsigned i = 0; i < n_parts; i++, lease->n_parts++) {
                int *fd = &grant->fds[1 + lease->n_parts];

                /* Only a perf event has an id. Another file might map too, and fault when it is read. */
                if (ioctl(*fd, PERF_EVENT_IOC_ID, &counter->parts[i].id) < 0)
                        return errno == ENOTTY ? pmud_fail_protocol(error)
                                               : pmud_fail_system(error, -errno, "identify a counter");
                counter->parts[i].fd = take_fd(fd);
        }
        pmud_roles_add(&lease->roles, published, number);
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

/* Fails if the caller should ask again with a premap, or if the lease must be inline. */
static int do_without_pages(struct lease *lease, const Pmud__Wire__Grant *grant, struct pmud_error *error)
{
        if (grant->offers_premap || (lease->flags & PMUD_REQUIRE_INLINE))
                return fail_locked_memory(error);

        /* A smaller lease may have a use for the pages that were mapped so far. */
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

        /* The kernel event of a ring is no use to read(2), so the caller has to ask again. */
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
        if (!(lease->parts = calloc(grant->n_fds, sizeof(*lease->parts))))
                return pmud_fail_memory(error);
        while (r == 0 && lease->n_counters < n_counters)
                r = add_counter(lease, &counters[lease->n_counters], grant, error);
        lease->handle->n_counters = lease->n_counters;
        lease->not_plain = lease->hybrid || lease->clocks;

        if (r == 0)
                r = protect(lease, error);
        /* Map the events before they are enabled: RISC-V opens a register when a mapped event starts. */
        return r < 0 ? r : map_counters(lease, grant, error);
}

/* Whether counters that show no register are counting all the same. */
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

int pmud_lease_begin(struct lease *lease, struct pmud_error *error)
{
        uint64_t values[PMUD_MAX_EVENTS] = { 0 };
        int r = pmud_measure_switch(lease, lease->one_per_group, PERF_EVENT_IOC_ENABLE);

        if (r < 0)
                return pmud_fail_system(error, r, "enable the counters");
        if (lease->in_rings && !lease->rings_started && (r = pmud_rings_start(lease, error)) < 0)
                return r;
        pmud_measure_rebase(lease);

        r = pmud_measure(lease, lease->all, values);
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
        return 0;
}
