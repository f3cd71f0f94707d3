/*
 * A thread's lease for scopes, from its first use to its end. scope.h defines the terms.
 *
 * Attaching has three steps: open the lease, tell the daemon that it is one of scopes, and open the region.
 * A failure keeps what has been done, and starts a pause for the whole process. Inline code learns of the
 * pause's end from the ticks, and of the daemon's end from its life page, so neither takes a system call.
 */
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/lock.h"
#include "base/text.h"
#include "client/libpmud/scope.h"
#include "proto/page.h"

/* One time-out and five quick failures are all that fit into 10 s, and they take less than 100 ms. */
#define TIMEOUT_MS 85
#define QUICK_FAILURE_NS (2 * NS_PER_MS)
#define SHORT_PAUSE_NS (2 * NS_PER_S)
#define LONG_PAUSE_NS (10 * NS_PER_S)
/* The ticks between two looks at the clock in a pause. Their rate is not known, so this doubles up to 1 s. */
#define FIRST_STEP (1U << 18)
#define CALIBRATION_NUMBER (PMUD_MAX_SCOPES + 1)

struct thread {
        struct pmud_thread inline_part;
        struct scopes *scopes;
        uint32_t tid;            /* as the daemon sees it */
        bool announced;          /* a daemon has heard that the lease is one of scopes */
        bool busy;               /* attaching; the program's malloc may have a scope too */
        bool ended;              /* its lease has been released, and nobody would release another */
        uint64_t retry_at, step; /* ticks */
        uint64_t looked_ns, revoked_until_ns;
};

static struct pmud_region *no_regions[PMUD_MAX_SCOPES + 2];
static const uint32_t never_ends;
/* At one offset from every thread's pointer, which inline code relies on. */
static __thread struct thread self
        __attribute__((tls_model("initial-exec"))) = { { no_regions, &never_ends } };

static SLIST_HEAD(, scopes) parked;
static uint64_t paused_until_ns, n_leases, n_leases_at_fork;
static bool lacks_daemon;                    /* as of the last try */
static uint64_t missed[PMUD_MAX_SCOPES + 2]; /* by name */

intptr_t pmud_scope_thread_offset(void)
{
        return (intptr_t)((uintptr_t)&self.inline_part - pmud_arch_self() + 1);
}

const struct scopes *pmud_scopes_of_thread(void)
{
        return self.scopes;
}

void pmud_scope_miss(unsigned number)
{
        if (!self.busy && !PMUD_LOAD(lacks_daemon))
                __atomic_fetch_add(&missed[number], 1, __ATOMIC_RELAXED);
}

void pmud_scope_publish_missed(unsigned number, struct pmud_region *region)
{
        if (PMUD_LOAD(missed[number]))
                pmud_region_drop(region, DROP_UNMEASURED,
                                 __atomic_exchange_n(&missed[number], 0, __ATOMIC_RELAXED));
}

static void note_fork(void)
{
        memset(missed, 0, sizeof(missed));
        n_leases_at_fork = n_leases;
}

static void watch_forks(void)
{
        pthread_atfork(NULL, NULL, note_fork);
}

bool pmud_scope_began_before_fork(uint64_t epoch)
{
        return epoch >> 32 <= n_leases_at_fork;
}

static bool is_forked(const struct scopes *scopes)
{
        return !lease_unless_forked(scopes->lease->handle);
}

/*
 * Inline code copies only the first few counters, so with more it must find no region. It skips spans by
 * itself only without a daemon, since otherwise the library counts them.
 */
static void update_inline_part(void)
{
        bool has_regions = self.scopes && self.announced;
        bool too_wide = has_regions && self.scopes->lease->n_counters > PMUD_SCOPE_INLINE_COUNTERS;

        self.inline_part.regions = has_regions && !too_wide ? self.scopes->regions : no_regions;
        self.inline_part.retry_at = too_wide || !PMUD_LOAD(lacks_daemon) ? 0 : self.retry_at;
}

static struct scopes *take_from_thread(void)
{
        struct scopes *scopes = take_pointer(&self.scopes);

        self.announced = false;
        self.inline_part.daemon = &never_ends;
        update_inline_part();
        return scopes;
}

static void scopes_free(struct scopes *scopes)
{
        pmud_lease_free(scopes->lease, is_forked(scopes));
        free(scopes);
}

/* The lease's `on_retire`, which runs under the process lock. */
static void park(struct lease *lease)
{
        /* It may be that of an earlier thread with the same pointer, opened in its last destructor. */
        if (!self.scopes || self.scopes->lease != lease)
                return;

        struct scopes *scopes = take_from_thread();
        SLIST_INSERT_HEAD(&parked, scopes, link);
        self.ended = lease->ending;
}

/* The newest parked scopes that a lease of this layout can inherit, or NULL. */
static struct scopes *unpark(uint64_t layout)
{
        struct scopes *scopes;

        pmud_process_lock();
        SLIST_FOREACH(scopes, &parked, link)
                if (scopes->layout == layout && !is_forked(scopes)) {
                        SLIST_REMOVE(&parked, scopes, scopes, link);
                        break;
                }
        pmud_process_unlock();
        return scopes;
}

static uint64_t find_layout(const struct lease *lease)
{
        uint64_t hash = TEXT_HASH_START;

        for (unsigned i = 0; i < lease->n_counters; i++) {
                const struct pmud_page_counter *counter = lease->counters[i].published;

                hash = text_hash(hash + counter->id.encoding.excludes, counter->name);
        }
        return hash;
}

static const char *setting(const char *name, const char *otherwise)
{
        const char *value = secure_getenv(name);

        return value && value[0] ? value : otherwise;
}

static int open_lease(struct pmud_error *error)
{
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        CLEANUP(freep) struct scopes *scopes = calloc(1, sizeof(*scopes));
        unsigned long timeout_ms = strtoul(setting("PMUD_TIMEOUT_MS", ""), NULL, 10);
        struct pmud_options options = { .size = sizeof(options),
                                        .label = setting("PMUD_LABEL", NULL),
                                        .timeout_ms = MIN(timeout_ms, (unsigned)INT_MAX) ?: TIMEOUT_MS };
        struct pmud_lease *lease;

        if (!scopes)
                return pmud_fail_memory(error);

        pthread_once(&once, watch_forks);

        int r = pmud_lease_open(&lease, setting("PMUD_EVENTS", "auto"), &options, error);
        if (r < 0)
                return r;
        scopes->lease = pmud_lease_find(lease);
        scopes->lease->on_retire = park;
        scopes->lease->handle->epoch = __atomic_add_fetch(&n_leases, 1, __ATOMIC_RELAXED) << 32;
        scopes->layout = find_layout(scopes->lease);
        self.scopes = take_pointer(&scopes);
        return 0;
}

/* All threads share one mapping. That of a daemon that has ended stays, since some may still look at it. */
static int watch_daemon(int fd, struct pmud_error *error)
{
        static const struct pmud_life_page *page;
        static ino_t inode;
        struct stat file;
        size_t size;
        int r = 0;

        if (fstat(fd, &file) < 0)
                return pmud_fail_protocol(error);
        pmud_process_lock();
        if (!page || file.st_ino != inode)
                r = pmud_page_map((const void **)&page, &size, fd, sizeof(*page), error);
        if (r == 0) {
                inode = file.st_ino;
                self.inline_part.daemon = &page->state;
        }
        pmud_process_unlock();
        return r;
}

static void inherit(struct scopes *scopes, const struct scopes *earlier)
{
        pmud_regions_move(scopes->lease, earlier->lease, self.tid);
        memcpy(scopes->regions, earlier->regions, sizeof(scopes->regions));
}

/* Tells the daemon that the lease is one of scopes: a new lease, or a new daemon. */
static int announce(struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__Attach attach = PMUD__WIRE__ATTACH__INIT;
        struct lease *lease = self.scopes->lease;
        struct scopes *earlier = self.announced ? NULL : unpark(self.scopes->layout);

        attach.lease = &lease->ref;
        attach.earlier = earlier ? &earlier->lease->ref : NULL;

        int r = pmud_connection_call(lease->connection, &REQUEST(ATTACH, .attach = &attach), -1,
                                     lease->timeout_ms, &frame, error);
        const Pmud__Wire__Attached *attached = r == 0 ? frame_reply(&frame)->attached : NULL;
        if (r == 0)
                r = attached && frame.n_fds == 1 ? watch_daemon(frame.fds[0], error)
                                                 : pmud_fail_protocol(error);

        if (r == 0) {
                self.announced = true;
                self.tid = attached->tid;
        }
        if (r == 0 && earlier && attached->inherited)
                inherit(self.scopes, earlier);
        if (r == 0 && earlier)
                scopes_free(earlier);
        else if (earlier) {
                pmud_process_lock();
                SLIST_INSERT_HEAD(&parked, earlier, link);
                pmud_process_unlock();
        }
        return r;
}

/* An empty scope, compiled as it would be in a program's busy code. */
static __attribute__((hot, noinline)) void empty_scope_at(struct pmud_site *site)
{
        struct pmud_scope scope;

        pmud_scope_end_at(&scope, pmud_scope_begin_at(&scope, site, NULL));
}

static void empty_scope(struct pmud_region *region)
{
        self.scopes->regions[CALIBRATION_NUMBER] = region;
        empty_scope_at(&(struct pmud_site){ pmud_scope_thread_offset(), CALIBRATION_NUMBER });
        self.scopes->regions[CALIBRATION_NUMBER] = NULL;
}

static bool daemon_has_ended(void)
{
        return PMUD_LOAD(*self.inline_part.daemon) & PMUD_DAEMON_ENDED;
}

/* Gives up a lease that counts no more. Its regions wait for the next one. */
static int give_up_lease(struct pmud_error *error)
{
        struct lease *lease = self.scopes->lease;
        bool revoked = lease->ended == -ECANCELED;

        /* If the program has only closed its fds, the daemon still keeps counters for it. */
        int r = revoked ? 0
                        : pmud_connection_tell(lease->connection, PMUD__WIRE__REQUEST__BODY_CLOSE,
                                               &lease->ref, lease->timeout_ms, error);
        pmud_lease_give_up(lease);
        if (!revoked)
                return r == -ETIMEDOUT ? r : 0;

        self.revoked_until_ns = clock_ns(CLOCK_MONOTONIC_COARSE) + LONG_PAUSE_NS;
        return pmud_fail(error, -ECANCELED, "revoked",
                         "a thread's lease was revoked; it asks for another after 10 s");
}

static int attach(unsigned number, struct pmud_error *error)
{
        int r = self.scopes && self.scopes->lease->ended ? give_up_lease(error) : 0;

        if (r == 0 && !self.scopes)
                r = open_lease(error);
        if (r == 0 && (!self.announced || daemon_has_ended()))
                r = announce(error);
        if (r < 0 || self.scopes->regions[number])
                return r;

        update_inline_part();
        return pmud_region_find(&self.scopes->regions[number], self.scopes->lease, pmud_scope_name(number),
                                &(struct region_use){ empty_scope, self.tid }, error);
}

static void try_to_attach(unsigned number)
{
        DEFER_CANCELLATION;
        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
        struct pmud_error outcome;
        int r = attach(number, &outcome);

        /* This daemon has not inherited the lease, so nobody can see its regions. */
        if (r == -ECANCELED && self.scopes && strcmp(outcome.reason, "gone") == 0) {
                self.scopes->lease->ref.id = 0;
                scopes_free(take_from_thread());
                r = attach(number, &outcome);
        }

        PMUD_STORE(lacks_daemon, r == -ECONNREFUSED);
        if (r == 0) {
                pmud_fail(&outcome, 0, "ok", "%s", pmud_socket_path(NULL));
                for (unsigned name = 1; name <= PMUD_MAX_SCOPES; name++)
                        if (self.scopes->regions[name])
                                pmud_scope_publish_missed(name, self.scopes->regions[name]);
        } else if (r == -ETIMEDOUT)
                pmud_error_append(&outcome, ", or raise PMUD_TIMEOUT_MS");
        if (r < 0 && strcmp(outcome.reason, "revoked") != 0) {
                bool was_quick = clock_ns(CLOCK_MONOTONIC) - start_ns < QUICK_FAILURE_NS;
                uint64_t until = clock_ns(CLOCK_MONOTONIC) + (was_quick ? SHORT_PAUSE_NS : LONG_PAUSE_NS);

                PMUD_STORE(paused_until_ns, MAX(until, PMUD_LOAD(paused_until_ns)));
        }
        pmud_scope_note(&outcome);
}

/* If so, it sets the ticks at which to look again. */
static bool is_paused(void)
{
        if (self.retry_at && pmud_ticks() < self.retry_at)
                return true;

        uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);
        bool paused = now < MAX(PMUD_LOAD(paused_until_ns), self.revoked_until_ns);

        if (paused && (!self.step || now - self.looked_ns < NS_PER_S / 2))
                self.step = 2 * self.step ?: FIRST_STEP;
        if (paused)
                self.looked_ns = now;
        self.retry_at = paused ? pmud_ticks() + self.step : 0;
        update_inline_part();
        return paused;
}

struct pmud_region *pmud_scope_find(unsigned number)
{
        return self.announced && !is_forked(self.scopes) ? self.scopes->regions[number] : NULL;
}

/* Marks the thread's open spans as lengthened by the library. */
static void note_attach(struct lease *lease)
{
        uint64_t values[PMUD_MAX_EVENTS], epoch;

        if (read_for_span(lease->handle, values, &epoch, CALLER_STACK) == 0)
                lease->attached_at = values[0];
}

static __attribute__((noinline)) void attach_unless_paused(unsigned number)
{
        int saved_errno = errno;

        self.busy = true;
        if (self.scopes && is_forked(self.scopes))
                scopes_free(take_from_thread());
        if (!is_paused()) {
                try_to_attach(number);
                update_inline_part();
                if (self.scopes)
                        note_attach(self.scopes->lease);
        }
        self.busy = false;
        errno = saved_errno;
}

struct pmud_region *pmud_scope_require(unsigned number)
{
        struct pmud_region *region = pmud_scope_find(number);

        if ((region && !self.scopes->lease->ended && !daemon_has_ended()) || self.busy || self.ended ||
            pmud_process_lock_is_mine())
                return region;
        attach_unless_paused(number);
        return pmud_scope_find(number);
}
