/*
 * The life of a lease inside the process: making its handle, and giving back its kernel events and mappings.
 * A forked child gives back only its own copies, and the parent's lease lives on.
 *
 * The process keeps a list of its leases for the two cases in which no handle leads to one. When a thread
 * ends, it must stop being the owner of its leases. And a forked child, whose handles read as zero, may still
 * close or describe one.
 */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "client/libpmud/lease.h"

/* Pages that were mapped one after another mostly lie side by side, and then one munmap does for them all. */
struct range {
        char *start;
        size_t size;
};

static void range_unmap(struct range *range)
{
        if (range->size > 0)
                munmap(range->start, range->size);
}

static void range_add(struct range *range, const volatile void *mapping, size_t size)
{
        size_t unit = getpagesize();
        char *start = (char *)mapping;

        if (!start)
                return;
        size = (size + unit - 1) & ~(unit - 1);
        if (start + size == range->start)
                *range = (struct range){ start, range->size + size };
        else {
                range_unmap(range);
                *range = (struct range){ start, size };
        }
}

static void unmap_pages(struct lease *lease, bool forked)
{
        CLEANUP(range_unmap) struct range range = { 0 };

        range_add(&range, lease->status, sizeof(*lease->status));
        range_add(&range, lease->page, lease->page_size);
        /* A forked child does not inherit the kernel's pages. */
        for (unsigned i = 0; i < lease->n_parts && !forked; i++)
                range_add(&range, lease->parts[i].kernel_page,
                          lease->parts[i].has_ring ? 2 * lease->ring_size : 1);
}

/*
 * Disables the events before they are unmapped. On RISC-V, unmapping a running event closes its register on
 * other harts too, under other readers. And anywhere, a forked child's copies of the fds would keep the
 * events counting.
 */
static void stop_counting(struct lease *lease)
{
        pmud_measure_switch(lease, lease->one_per_group, PERF_EVENT_IOC_DISABLE);
        if (lease->status)
                lease->status->flags |= PMUD_NOTE_CLOSED;
}

static void close_parts(struct lease *lease)
{
        for (unsigned i = 0; i < lease->n_parts; i++) {
                struct part *part = &lease->parts[i];

                if (part->fd >= 0 && pmud_part_is_open(part))
                        close(part->fd);
                part->fd = -1;
        }
}

/* Gives back the kernel events and the pages, for a close. */
static void release(struct lease *lease, bool forked)
{
        if (!forked)
                stop_counting(lease);
        unmap_pages(lease, forked);
        close_parts(lease);
}

void pmud_lease_release(struct lease *lease)
{
        release(lease, false);
        lease->page = NULL;
        lease->status = NULL;
        lease->n_parts = lease->one_per_group = 0;
        lease->rings_unmapped = false;
}

/* Puts a private copy in a mapping's place, in one step. Without memory for that, the mapping stays. */
static void replace_with_copy(const volatile void *mapping, size_t size)
{
        void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (copy == MAP_FAILED)
                return;
        memcpy(copy, (const void *)mapping, size);
        if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)mapping) == MAP_FAILED)
                munmap(copy, size);
}

/*
 * For the end of the owner, after which other threads may still use the handle and the regions. So two kinds
 * of address must stay readable until the close. The counters' names point into the lease page.
 * And on arm64, inline code loads a kernel page's lock before it learns that it is not the owner; zeros do
 * for that, and take no memory.
 */
static void release_but_keep_readable(struct lease *lease)
{
        stop_counting(lease);
        munmap(lease->status, sizeof(*lease->status));
        lease->status = NULL;
        replace_with_copy(lease->page, lease->page_size);
        for (struct part *part = lease->parts; part != lease->parts + lease->n_parts; part++)
                if (part->has_ring) {
                        munmap((void *)part->kernel_page, 2 * lease->ring_size);
                        part->kernel_page = NULL;
                } else if (part->kernel_page)
                        (void)mmap((void *)part->kernel_page, getpagesize(), PROT_READ,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        close_parts(lease);
}

static LIST_HEAD(, lease) leases;
static pthread_key_t thread_end;
static bool has_thread_end;
/* The key's value points into this, and so counts the rounds of destructors. */
static const char rounds[LAST_DESTRUCTOR_ROUND];
/* The last closed lease's handle, zeroed for reuse: mapping one costs as much as opening two counters. */
static struct pmud_lease_handle *spare_handle;

/*
 * The key's destructor, the guard and the kernel's rseq all point into this code, so it must stay loaded.
 * libpmud.so is linked that way. This does the same for a plugin that has libpmud.a in it.
 */
static __attribute__((constructor)) void stay_loaded(void)
{
        struct link_map *object = NULL;
        Dl_info unused;

        if (!dladdr1(&leases, &unused, (void **)&object, RTLD_DL_LINKMAP) || !object || !object->l_name[0])
                return;

        /* By name, since a reference to dlopen makes the linker warn about every static program. */
        void *(*open_object)(const char *, int) = (void *(*)(const char *, int))dlsym(RTLD_DEFAULT, "dlopen");
        if (open_object)
                open_object(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/*
 * Releases a lease of the calling thread, under the lock, so that no other thread closes it meanwhile.
 * Returns its connection. The daemon is not told: it sees the thread end, and a stuck one must not hold that
 * up.
 */
static struct connection *retire(struct lease *lease)
{
        __atomic_store_n(&lease->owner, 0, __ATOMIC_RELEASE);
        release_but_keep_readable(lease);
        return take_pointer(&lease->connection);
}

/* Returns whether the calling thread had a lease. */
static bool retire_one(void)
{
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        struct lease *lease;

        pmud_process_lock();
        LIST_FOREACH(lease, &leases, link)
                if (lease_if_owner(lease->handle)) {
                        connection = retire(lease);
                        break;
                }
        pmud_process_unlock();
        return lease;
}

/*
 * Runs when a thread ends. The program's own key destructors may still use its leases, so this one sets its
 * key again, to be called after them. The gates are shut at once, since the next thread may get the same
 * thread pointer, and for a lease that was opened in a late round of destructors the last call never comes.
 */
static void on_thread_end(void *value)
{
        DEFER_CANCELLATION;
        SUSPEND_MSAN_CHECKS;
        const char *next = (const char *)value + 1;
        struct lease *lease;

        pmud_process_lock();
        LIST_FOREACH(lease, &leases, link)
                if (lease_if_owner(lease->handle)) {
                        PMUD_STORE(lease->ending, gettid());
                        pmud_lease_update_gates(lease);
                }
        pmud_process_unlock();

        if (next < rounds + sizeof(rounds) && pthread_setspecific(thread_end, next) == 0)
                return;
        while (retire_one())
                continue;
}

struct lease *pmud_lease_find(const struct pmud_lease *public)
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

/* A handle has a mapping to itself, so that the kernel can wipe it in a forked child. */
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

/* Arranges for on_thread_end() to run when the calling thread ends. */
static int watch_thread_end(void)
{
        pmud_process_lock();
        int r = has_thread_end ? 0 : -pthread_key_create(&thread_end, on_thread_end);
        has_thread_end = r == 0;
        pmud_process_unlock();
        return r ?: -pthread_setspecific(thread_end, pthread_getspecific(thread_end) ?: rounds);
}

static void init_with_zeroed_handle(struct lease *lease, struct pmud_lease_handle *handle, unsigned flags)
{
        memset(lease, 0, offsetof(struct lease, counters));
        lease->handle = handle;
        lease->owner = pmud_arch_self();
        lease->flags = flags;
        lease->running_end = lease->running;
        handle->epoch = 1;
        handle->lease = (uintptr_t)lease;
}

void pmud_lease_init(struct lease *lease, struct pmud_lease_handle *handle, unsigned flags)
{
        memset(handle, 0, sizeof(*handle));
        init_with_zeroed_handle(lease, handle, flags);
}

int pmud_lease_new(struct lease **ret, unsigned flags, struct pmud_error *error)
{
        CLEANUP(freep) struct lease *lease = malloc(sizeof(*lease));
        struct pmud_lease_handle *handle = NULL;

        if (!lease)
                return pmud_fail_memory(error);

        int r = watch_thread_end() ?: handle_new(&handle);
        if (!handle) {
                pmud_fail_system(error, r, "set up a lease's handle");
                return r;
        }
        init_with_zeroed_handle(lease, handle, flags);
        pthread_sigmask(SIG_BLOCK, NULL, &lease->blocked_at_open);

        pmud_process_lock();
        LIST_INSERT_HEAD(&leases, lease, link);
        pmud_process_unlock();
        *ret = take_pointer(&lease);
        return 0;
}

void pmud_lease_free(struct lease *lease, bool forked)
{
        pmud_process_lock();
        LIST_REMOVE(lease, link);
        pmud_process_unlock();
        handle_free(lease->handle);

        release(lease, forked);
        if (lease->regions)
                lease->free_regions(lease->regions);
        if (lease->connection && lease->ref.id && !forked)
                pmud_connection_tell(lease->connection, PMUD__WIRE__REQUEST__BODY_CLOSE, &lease->ref,
                                     lease->timeout_ms, NULL);
        pmud_connection_put(lease->connection);
        free(lease);
}

/*
 * Where disabling could trap a reader, the daemon leaves a revoked lease running, and systemd closes its copy
 * of the leader only a little later. The calling thread is not in mid-read, so it can disable its own.
 */
bool pmud_leases_disable_revoked(void)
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
