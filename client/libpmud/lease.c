#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/arch/arch.h"
#include "base/arch/protect.h"
#include "base/cpus.h"
#include "base/lock.h"
#include "client/libpmud/lease.h"
#include "client/libpmud/options.h"
#include "proto/page.h"

#define OPEN_TRIES 3

static LIST_HEAD(, lease) leases;
static pthread_key_t thread_end;
static bool has_thread_end;
/* The last closed lease's, zeroed. Mapping a handle costs as much as opening two counters. */
static struct pmud_lease_handle *spare_handle;

static void disown_leases(void *unused)
{
        struct lease *lease;

        pmud_process_lock();
        LIST_FOREACH(lease, &leases, link)
                if (lease->owner == pmud_arch_self()) {
                        PMUD_STORE(lease->owner, 0);
                        pmud_lease_arm(lease);
                }
        pmud_process_unlock();
}

/* Works in a forked child too, whose handle no longer points at the rest. */
static struct lease *lease_of(const struct pmud_lease *public)
{
        struct lease *lease = lease_unless_forked(lease_handle(public));

        if (lease)
                return lease;
        pmud_process_lock();
        LIST_FOREACH(lease, &leases, link)
                if (lease->handle == lease_handle(public))
                        break;
        pmud_process_unlock();
        return lease;
}

static int handle_new(struct pmud_lease_handle **ret)
{
        if ((*ret = __atomic_exchange_n(&spare_handle, NULL, __ATOMIC_ACQUIRE)))
                return 0;

        void *page = mmap(NULL, sizeof(**ret), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == MAP_FAILED)
                return -ENOMEM;
        if (madvise(page, sizeof(**ret), MADV_WIPEONFORK) < 0) {
                int r = -errno;

                munmap(page, sizeof(**ret));
                return r;
        }
        *ret = page;
        return 0;
}

static void handle_free(struct pmud_lease_handle *handle)
{
        memset(handle, 0, sizeof(*handle));
        if ((handle = __atomic_exchange_n(&spare_handle, handle, __ATOMIC_ACQ_REL)))
                munmap(handle, sizeof(*handle));
}

int pmud_lease_new(struct lease **ret, unsigned flags, struct pmud_error *error)
{
        CLEANUP(freep) struct lease *lease = calloc(1, sizeof(*lease));

        if (!lease)
                return pmud_fail_memory(error);

        struct pmud_lease_handle *handle;
        int r = handle_new(&handle);

        pmud_process_lock();
        if (r == 0 && !has_thread_end)
                has_thread_end = (r = -pthread_key_create(&thread_end, disown_leases)) == 0;
        if (r == 0)
                r = -pthread_setspecific(thread_end, &leases);
        if (r == 0) {
                *lease = (struct lease){ .handle = handle, .owner = pmud_arch_self(), .flags = flags };
                LIST_INSERT_HEAD(&leases, lease, link);
        }
        pmud_process_unlock();
        if (r < 0) {
                if (handle)
                        handle_free(handle);
                pmud_fail_system(error, r, "set up a lease's handle");
                return r;
        }

        handle->version = PMUD_LAYOUT_VERSION;
        handle->size = sizeof(*handle);
        handle->epoch = 1;
        handle->for_library[0] = (uintptr_t)lease;
        *ret = take_pointer(&lease);
        return 0;
}

/* The first hardware counter and the first software one: an ioctl on each reaches every group. */
static unsigned one_of_each_group(const struct lease *lease)
{
        unsigned software = 0;

        for (unsigned i = 0; i < lease->n_counters; i++)
                if (lease->counters[i].n_parts > 0 && !(lease->hardware & BIT(i)))
                        software |= BIT(i);
        return (lease->hardware & -lease->hardware) | (software & -software);
}

/* Pages that were mapped one after another mostly lie side by side, and then one munmap does for them all. */
struct stretch {
        char *start;
        size_t size;
};

static void stretch_unmap(struct stretch *stretch)
{
        if (stretch->size > 0)
                munmap(stretch->start, stretch->size);
}

static void stretch_add(struct stretch *stretch, const volatile void *mapping, size_t size)
{
        size_t unit = getpagesize();
        char *start = (char *)mapping;

        if (!start)
                return;
        size = (size + unit - 1) & ~(unit - 1);
        if (start + size == stretch->start)
                *stretch = (struct stretch){ start, stretch->size + size };
        else {
                stretch_unmap(stretch);
                *stretch = (struct stretch){ start, size };
        }
}

static void unmap_pages(struct lease *lease, bool forked)
{
        CLEANUP(stretch_unmap) struct stretch stretch = { 0 };

        stretch_add(&stretch, lease->note, sizeof(*lease->note));
        stretch_add(&stretch, lease->page, lease->page_size);
        for (unsigned i = 0; i < lease->n_parts && !forked; i++)
                stretch_add(&stretch, lease->parts[i].page, 1);
}

void pmud_lease_free(struct lease *lease, bool forked)
{
        pmud_process_lock();
        LIST_REMOVE(lease, link);
        pmud_process_unlock();

        /*
         * On RISC-V, unmapping a running event closes its register on other harts too, under other readers.
         * Anywhere, a forked child's fds would keep the events counting. A child has no such mappings.
         */
        if (!forked)
                pmud_measure_switch(lease, one_of_each_group(lease), PERF_EVENT_IOC_DISABLE);
        if (lease->note && !forked)
                lease->note->flags |= PMUD_NOTE_CLOSED;
        unmap_pages(lease, forked);
        for (unsigned i = 0; i < lease->n_parts; i++)
                close(lease->parts[i].fd);
        pmud_regions_free(lease);

        if (lease->ref.id && !forked)
                pmud_connection_tell(lease->connection, PMUD__WIRE__REQUEST__BODY_CLOSE, &lease->ref,
                                     lease->timeout_ms, NULL);
        pmud_connection_put(lease->connection);

        handle_free(lease->handle);
        free(lease->parts);
        free(lease);
}

static int add_counter(struct lease *lease, struct frame *grant, struct pmud_error *error)
{
        unsigned number = lease->n_counters;
        const struct pmud_page_counter *published = pmud_page_counter(
                lease->page, lease->page_size, lease->page->counters_at, lease->page->counter_size, number);
        uint32_t n_parts = published ? published->parts : 0;

        if (!published || n_parts > PMUD_MAX_KINDS || 1 + lease->n_parts + n_parts > grant->n_fds)
                return pmud_fail_protocol(error);

        struct lease_counter *counter = &lease->counters[number];
        *counter =
                (struct lease_counter){ published, &lease->parts[lease->n_parts], n_parts, PMUD_METHOD_READ };
        for (unsigned i = 0; i < n_parts; i++, lease->n_parts++)
                counter->parts[i].fd = take_fd(&grant->fds[1 + lease->n_parts]);
        lease->n_counters++;
        lease->all |= BIT(number);
        lease->hybrid |= n_parts > 1;
        if (n_parts > 0 && !(published->flags & PMUD_COUNTS_SOFTWARE))
                lease->hardware |= BIT(number);

        if (n_parts == 0 && published->method == PMUD_METHOD_TICKS && pmud_arch_has_ticks()) {
                counter->method = PMUD_METHOD_TICKS;
                lease->inline_ticks |= BIT(number);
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
        lease->note->flags |= PMUD_NOTE_BY_READ;
        return 0;
}

static int protect(struct lease *lease, struct pmud_error *error)
{
        bool registers = lease->in_registers && !pmud_arch.needs_no_protection;
        bool may_trap = registers && (lease->page->flags & PMUD_LEASE_MAY_TRAP);
        bool guard = registers && !(lease->flags & PMUD_NO_GUARD) &&
                     ((lease->flags & PMUD_GUARD) || pmud_arch.guard_by_default);
        bool restartable = may_trap || (registers && pmud_arch.always_restartable);

        for (unsigned i = 0; i < lease->n_counters; i++) {
                restartable = pmud_rseq_attach(&lease->handle->slots[i], restartable);
                SLOT_FIELD(&lease->handle->slots[i], SLOT_STATE) = (uintptr_t)&lease->page->state;
        }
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

static int map_counter(struct lease_counter *counter, struct pmud_error *error)
{
        for (unsigned i = 0; i < counter->n_parts; i++) {
                /* Any other file might map too, and fault at the first look. */
                if (ioctl(counter->parts[i].fd, PERF_EVENT_IOC_ID, &(uint64_t){ 0 }) < 0 && errno == ENOTTY)
                        return pmud_fail_protocol(error);

                void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, counter->parts[i].fd, 0);
                if (page == MAP_FAILED && errno == EPERM)
                        return pmud_fail(
                                error, -ENOMEM, "no-locked-memory",
                                "cannot map a counter's page: this user's kernel.perf_event_mlock_kb is spent, and so is "
                                "the limit on locked memory; raise one (ulimit -l, LimitMEMLOCK=), or open the lease "
                                "with PMUD_NO_INLINE");
                if (page == MAP_FAILED)
                        return pmud_fail_system(error, -errno, "map a counter's page");
                counter->parts[i].page = page;
        }
        return 0;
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
        if (n_counters == 0 || n_counters > PMUD_MAX_EVENTS)
                return pmud_fail_protocol(error);
        if (!(lease->parts = calloc(grant->n_fds, sizeof(*lease->parts))))
                return pmud_fail_memory(error);
        while (r == 0 && lease->n_counters < n_counters)
                r = add_counter(lease, grant, error);
        lease->handle->n_counters = lease->n_counters;

        if (r == 0)
                r = protect(lease, error);
        /* Before they are enabled: RISC-V opens a register when a mapped event starts. */
        for (unsigned i = 0; r == 0 && i < lease->n_counters; i++)
                if (lease->in_registers & BIT(i))
                        r = map_counter(&lease->counters[i], error);
        return r;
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
        int r = pmud_measure_switch(lease, one_of_each_group(lease), PERF_EVENT_IOC_ENABLE);

        if (r < 0)
                return pmud_fail_system(error, r, "enable the counters");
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
        pmud_lease_arm(lease);
        return 0;
}

/*
 * Where disabling could trap a reader, the daemon leaves a revoked lease running, and systemd closes its copy
 * of the leader only a little later. The thread that is here is not in mid-read, so it can disable its own.
 */
static bool disable_revoked_leases(void)
{
        struct lease *lease;
        bool any = false;

        pmud_process_lock();
        LIST_FOREACH(lease, &leases, link)
                if (lease_if_owner(lease->handle) && lease->page &&
                    PMUD_LOAD(lease->page->state) != PMUD_STATE_LIVE) {
                        pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_DISABLE);
                        any = true;
                }
        pmud_process_unlock();
        return any;
}

static int request(struct lease *lease, const char *events, const struct pmud_options *options,
                   struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        int r = pmud_connection_get(&lease->connection, options->socket, error);

        if (r < 0)
                return r;
        lease->timeout_ms = options->timeout_ms;

        CLEANUP(closep)
        int note = pmud_page_create((void **)&lease->note, "pmud-note", sizeof(*lease->note), error);
        if (note < 0)
                return note;

        open.events = (char *)events;
        open.label = (char *)options->label;
        open.has_flags = true;
        open.flags = options->flags;
        r = pmud_connection_open(lease->connection, &open, note, options->timeout_ms, &grant, error);
        if (r < 0)
                return r;

        lease->ref = grant_ref(frame_reply(&grant)->grant);
        r = pmud_lease_adopt(lease, &grant, error);
        if (r == 0)
                r = pmud_lease_begin(lease, error);
        if (r == -EBUSY && disable_revoked_leases())
                r = pmud_lease_begin(lease, error);
        if (r != -EBUSY)
                return r;

        /* The daemon knows better who is in the way. */
        struct pmud_error why = { 0 };
        pmud_measure_switch(lease, lease->hardware, PERF_EVENT_IOC_DISABLE);
        pmud_connection_tell(lease->connection, PMUD__WIRE__REQUEST__BODY_UNSCHEDULED, &lease->ref,
                             lease->timeout_ms, &why);
        if (why.code != -EBUSY && why.code != -EOPNOTSUPP)
                return r;
        lease->ref.id = 0;
        return pmud_fail(error, why.code, why.reason, "%s", why.message);
}

static int pin_here(struct cpus *before, struct pmud_error *error)
{
        struct cpus here = { 0 };
        int r = pmud_cpus_get_affinity(before, 0);

        pmud_cpus_add(&here, sched_getcpu());
        if (r == 0)
                r = pmud_cpus_set_affinity(&here, 0);
        return r < 0 ? pmud_fail_system(error, r, "pin the thread") : 0;
}

int pmud_lease_open(struct pmud_lease **ret, const char *events, const struct pmud_options *given,
                    struct pmud_error *error)
{
        struct pmud_options options;
        struct cpus affinity;

        if (!ret)
                return pmud_fail(error, -EINVAL, "bad-option",
                                 "there is no place for the lease; pass a pointer");
        *ret = NULL;

        int r = pmud_options_take(&options, given, events, error);
        if (r < 0 || ((options.flags & PMUD_PIN) && (r = pin_here(&affinity, error)) < 0))
                return r;

        for (int tries = 0; tries < OPEN_TRIES; tries++) {
                struct lease *lease = NULL;

                if ((r = pmud_lease_new(&lease, options.flags, error)) < 0)
                        break;
                if ((r = request(lease, events, &options, error)) == 0) {
                        *ret = (struct pmud_lease *)lease->handle;
                        return pmud_error_clear(error);
                }
                pmud_lease_free(lease, false);
                if (r != -ECONNRESET)
                        break;
        }

        if (options.flags & PMUD_PIN)
                pmud_cpus_set_affinity(&affinity, 0);
        return r;
}

void pmud_lease_close(struct pmud_lease *public)
{
        if (public)
                pmud_lease_free(lease_of(public), !lease_unless_forked(lease_handle(public)));
}

bool pmud_lease_is_inline(const struct pmud_lease *lease)
{
        return lease && lease_of(lease)->by_read == 0;
}

uint64_t pmud_lease_id(const struct pmud_lease *lease)
{
        return lease ? lease_of(lease)->ref.id : 0;
}

unsigned pmud_lease_counters(const struct pmud_lease *lease)
{
        return lease ? lease_of(lease)->n_counters : 0;
}

int pmud_lease_describe(const struct pmud_lease *lease, unsigned number, struct pmud_counter *ret)
{
        if (number >= pmud_lease_counters(lease))
                return -EINVAL;

        const struct lease_counter *counter = &lease_of(lease)->counters[number];
        return pmud_counter_describe(counter->published, counter->method, ret);
}
