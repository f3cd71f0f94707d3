/*
 * A lease, from the client's side. What a program holds as `struct pmud_lease` is the handle that inline
 * code reads (<pmud/handle.h> defines slot, gate, owner and epoch). All the rest is in `struct lease`.
 *
 *   part          one kernel event. A counter has one for each kind of core, and `ticks` has none
 *   group         the parts that the kernel runs together: those of one kind of core, or the software ones
 *   kernel page   the kernel's page for a part, which names its register
 *   ring          a page behind it, where the kernel writes a record for each count of a software event
 *   entry         what the recorder keeps for the thread (proto/recorder.h). Only leases of scopes have one
 *   lease page    the daemon's page for the lease: its state, and what its counters are
 *   status page   the client's page for the lease, from which pmuctl learns of stops and gaps
 *   lost          the kernel is not running the hardware counters now
 *   gap           time during which they were lost, which one read reports
 *
 * Regions (region.h) and scopes (scope.h) are built on leases. Here too, each file calls only those below it:
 *
 *   lease.c      open, close and describe: from the daemon's grant to running counters
 *   registry.c   the process's leases and handles, across forks and the ends of threads
 *   refresh.c    the quick way back to the inline path, after a context switch
 *   read.c       what a loss, a gap, a stop or a write means to the caller
 *   measure.c    getting values, from registers or by read(2), and noticing a loss
 *   rings.c      mapping and reading rings, and task-clock, which a ring of switches or an entry gives
 *   entry.c      the counters that an entry gives, and what it knows of the time off the CPU
 *   options.c    the structs that a program passes in; feed.c uses it too
 */
#pragma once

#include <linux/perf_event.h>
#include <signal.h>
#include <sys/queue.h>

#include "base/arch/arch.h"
#include "base/sanitizer.h"
#include "proto/cause.h"
#include "proto/connection.h"

/* One kernel event: a counter on one kind of core. */
struct part {
        int fd;      /* -1 once a ring runs: its mapping keeps the event */
        uint64_t id; /* the kernel's, which tells whether `fd` still names this event */
        const volatile struct perf_event_mmap_page *kernel_page; /* NULL when it is read by read(2) */
        bool has_ring;
        /* The most by which its time_enabled can exceed all parts' time_running without a new gap. */
        int64_t uncounted;
};

/* What a clock keeps beside its slot. */
struct clock {
        uint64_t first_offset; /* its count minus the time when it was enabled, until there is a record */
        uint64_t time_offset;  /* the time by its source's clock, minus the ticks in nanoseconds */
        uint64_t taken_at;     /* the ticks when that was found */
        uint64_t good_for;     /* ticks until it is to be found again */
};

struct lease_counter {
        const struct pmud_page_counter *published; /* in the lease page */
        struct part *parts;
        unsigned n_parts;
        unsigned method;
        uint64_t bias;                       /* added to the kernel's count: minus the baseline */
        uint64_t held;                       /* the value while the lease is stopped */
        uint64_t more_pages[PMUD_MAX_KINDS]; /* the slot's SLOT_MORE_PAGES */
        struct clock clock;
};

/* A counter in a register, as the slow path last found it. Refreshing needs nothing else. */
struct running {
        struct pmud_slot *slot;
        const volatile struct perf_event_mmap_page *page; /* of the part that has the register */
        uint64_t bias;
        int64_t uncounted;                  /* that part's */
        const struct lease_counter *hybrid; /* the counter, if it has other parts */
        uint32_t index;
};

/* The calling thread's entry, and what is needed to read it. */
struct entry {
        const volatile struct recorder_entry *shared; /* NULL if there is none */
        uint32_t tid;
        bool has_interrupts;
        int64_t clock_offset_ns; /* as in struct lease */
        uint64_t ticks_hz;
};

/* An entry's totals as of the last time that the clock was bound, so that they fit the clock's values. */
struct entry_totals {
        uint32_t head; /* always 0, for pmud_slot_aim() */
        uint64_t preempted_ns, throttled_ns, n_waits;
};

struct lease {
        LIST_ENTRY(lease) link;
        struct pmud_lease_handle *handle;
        uintptr_t owner; /* the opening thread's pointer; 0 once that thread has ended */
        pid_t ending;    /* the owner's id once its key destructors have begun, else 0 */
        sigset_t blocked_at_open;
        struct connection *connection;
        unsigned flags, timeout_ms;
        Pmud__Wire__Ref ref; /* its id is 0 while the daemon holds nothing */

        const struct pmud_lease_page *page;
        size_t page_size;
        struct pmud_note_page *status;

        unsigned n_counters, n_parts;
        unsigned n_hidden; /* the last of the counters, which spans read and regions do not record */
        /* Sets of counters, with a bit for each. */
        unsigned all, hardware;
        /* How it is read. Every counter is in one of these four. */
        unsigned in_registers, in_rings, by_read, inline_ticks; /* `in_rings` has an entry's too */
        unsigned clocks;                                        /* those in rings that are task-clock */
        unsigned one_per_group; /* a hardware and a software counter, whose fds reach all groups */
        unsigned gaps;          /* those with a gap that no read has reported yet */

        bool protect; /* reads go through the readers that rseq and the guard cover */
        bool hybrid;  /* some counter has several parts */
        bool stopped, lost;
        /*
         * 0, or permanently -ECANCELED (revoked) or -EBADF (`fds_closed`). Or -ESTALE: the entry has stopped
         * or is stale, and scopes clear this once it no longer is.
         */
        int ended;
        bool fds_closed;        /* the program has closed an fd of the lease */
        uintptr_t busy;         /* the stack pointer of the call that is in the slow path, or 0 */
        int saved_errno;        /* the caller's, while busy */
        bool trapped;           /* reads trap, so none is tried until a kernel page changes */
        uint32_t trapped_at;    /* the sum of the kernel pages' sequence numbers then */
        uint64_t recover_after; /* no read tries to win lost counters back before this time */

        struct running running[PMUD_MAX_EVENTS], *running_end;
        bool rings_started;
        bool rings_unmapped;     /* the open failed for lack of locked memory for them */
        int64_t clock_offset_ns; /* of the process's time namespace, which the kernel's records leave out */
        size_t ring_size;

        struct entry entry;
        struct entry_totals totals;
        struct entry_clock {
                struct lease_counter *counter; /* NULL unless the lease has an entry, and just one clock */
                struct pmud_slot *slot;
                uint64_t base; /* its value, less the ticks in nanoseconds and what the entry adds */
        } entry_clock;
        /* A reminder for the owner: once the ticks have reached this, a clock soon sets its entry's `is_due`.
         */
        uint64_t due_at;

        /* Its regions, if the program has opened any, and what frees them with the lease. */
        struct lease_regions *regions;
        void (*free_regions)(struct lease_regions *regions);

        /* These are last, since only as many as are used need to be set. */
        struct lease_counter counters[PMUD_MAX_EVENTS];
        struct part parts[PMUD_MAX_EVENTS * PMUD_MAX_KINDS];
};

static inline struct pmud_lease_handle *lease_handle(const struct pmud_lease *lease)
{
        return (struct pmud_lease_handle *)lease;
}

/* The lease behind a handle; NULL in a forked child. */
static inline struct lease *lease_unless_forked(const struct pmud_lease_handle *handle)
{
        return (struct lease *)(uintptr_t)handle->lease;
}

/* The lease behind a handle; NULL unless the calling thread is its owner. */
static inline struct lease *lease_if_owner(const struct pmud_lease_handle *handle)
{
        struct lease *lease = lease_unless_forked(handle);

        if (!lease || PMUD_LOAD(lease->owner) != pmud_arch_self())
                return NULL;

        /* A thread may end before it has disowned its leases, and the next may get its pointer. */
        pid_t ending = PMUD_LOAD(lease->ending);
        return !ending || ending == gettid() ? lease : NULL;
}

/* The round of key destructors in which a thread's leases are released. Sanitizers end the thread in the
 * fourth. */
#define LAST_DESTRUCTOR_ROUND 3

#define BIT(counter) (1U << (counter))

/* options.c */

#define EVENTS_MAX 4096

/* Checks what the library can of a list of events. */
int pmud_check_events(const char *events, struct pmud_error *error);
/* Checks a caller's options, which may be NULL, and its list of events. Fills in the defaults. */
int pmud_options_take(struct pmud_options *ret, const struct pmud_options *given, const char *events,
                      struct pmud_error *error);
/* Fills the caller's struct, up to the size that it states. -EINVAL for too small a size, or no counter. */
int pmud_counter_describe(const struct pmud_page_counter *counter, unsigned method, struct pmud_counter *ret);

/* registry.c */

/* Sets up a lease with no counters yet, owned by the calling thread, in the caller's memory. */
void pmud_lease_init(struct lease *lease, struct pmud_lease_handle *handle, unsigned flags);
/* Gives back the kernel events and the pages of such a lease. It may be zeroed, or released already. */
void pmud_lease_release(struct lease *lease);
/* A lease as from pmud_lease_init(), which is listed, and which ends with its thread. */
int pmud_lease_new(struct lease **ret, unsigned flags, struct pmud_error *error);
/* Frees a lease at any stage of its opening. `forked`: the caller is a child of the process that opened it.
 */
void pmud_lease_free(struct lease *lease, bool forked);
/* The lease behind a handle, in a forked child too. */
struct lease *pmud_lease_find(const struct pmud_lease *public);
/* Disables the calling thread's revoked leases, to make room on the PMU. Returns whether it has any. */
bool pmud_leases_disable_revoked(void);

/* lease.c */

/* An open starts again when the daemon hangs up, as it does when it restarts, or locked memory is spent. */
#define OPEN_TRIES 7

/* What an open changes in its request after a failure. */
enum {
        /* As locked memory runs out, it tries the first of these two, then the second, then both. */
        WITH_PREMAP = 1 << 0, /* the daemon maps the counters' pages first, which charges them to it */
        WITHOUT_RINGS = 1 << 1,
        /* If the kernel finds no room for what the daemon has put into `auto`. */
        AUTO_WITHOUT_PMU = 1 << 2,
        /* Finding out whether a clock can be used takes long, so that is done only once a grant has one. */
        WITHOUT_RING_CLOCK = 1 << 3,
        /* If the list leaves no room for the hidden counters. */
        WITHOUT_RECORDER = 1 << 4,
};

/* The steps of an open, in their order. None of them talks to the daemon. */
void pmud_lease_fill_open(Pmud__Wire__Open *open, const char *events, const char *label, unsigned flags,
                          unsigned fallbacks);
/* Returns the fd of the status page, which answers the daemon's challenge. */
int pmud_lease_make_status(struct lease *lease, struct pmud_error *error);
/* The next two together. -ETIME, with no message, asks for WITHOUT_RING_CLOCK. */
int pmud_lease_start(struct lease *lease, struct frame *grant, unsigned fallbacks, struct pmud_error *error);
/* Takes over the fds of a grant and maps its pages. -EMLINK, with no message, asks for WITHOUT_RECORDER. */
int pmud_lease_adopt(struct lease *lease, struct frame *grant, struct pmud_error *error);
/* Starts the counters, from zero. -EBUSY if they do not run. */
int pmud_lease_begin(struct lease *lease, struct pmud_error *error);

/* After an open has failed with `code`: whether to try again, with the changed `*fallbacks`. */
bool pmud_lease_fall_back(unsigned *fallbacks, const struct lease *lease, const char *events, int code);

/* Closes the fds of counters in registers, which PMUD_NO_RECOVER never uses. Returns whether any fd is left.
 */
bool pmud_lease_close_mapped_fds(struct lease *lease);
/*
 * A running lease that takes no daemon and no system call. It has the time base, with the scale 0, and all
 * that `entry` counts, unless that is NULL.
 */
void pmud_lease_make_own(struct lease *lease, struct pmud_lease_handle *handle, struct pmud_note_page *status,
                         const struct entry *entry);

/* measure.c */

/* Whether a part's fd still names its event. A program may close every fd, and reuse the numbers. */
bool pmud_part_is_open(const struct part *part);
/*
 * Fills values[] for the `wanted` counters. 0, PMUD_GAP if time went uncounted since the last call,
 * -EBUSY or -EBADF.
 */
int pmud_measure(struct lease *lease, unsigned wanted, uint64_t *values);
/* Fills values[] with the counts at which lost counters stand. */
int pmud_measure_lost(struct lease *lease, uint64_t *values);
/* Sends PERF_EVENT_IOC_ENABLE or _DISABLE to the groups of the `wanted` counters. */
int pmud_measure_switch(struct lease *lease, unsigned wanted, unsigned long request);
/* Called after groups were enabled, so that the time they have missed so far is not taken for a gap. */
void pmud_measure_rebase(struct lease *lease);
/* Adds to a counter's value from now on. */
void pmud_measure_shift(struct lease *lease, unsigned counter, uint64_t by);

/* rings.c */

/* Maps the rings, and gives their slots their readers. -EPERM, with no message, when locked memory is spent.
 */
int pmud_rings_map(struct lease *lease, struct pmud_error *error);
/* Once the rings' events are enabled: starts the clocks, and closes the fds. */
int pmud_rings_start(struct lease *lease, struct pmud_error *error);
/* A counter in a ring. 0 or -EBUSY. */
int pmud_ring_measure(struct lease *lease, unsigned counter, uint64_t *value);
/* Whether this process can turn the records' times into its own. If so, it sets the offset. */
bool pmud_clock_is_usable(int64_t *offset_ns);
/*
 * Makes a clock's slot valid again, and leaves its value in SLOT_LAST. False if the records make no sense, or
 * the entry has stopped. For a `refresh` it is also false after a long wait for a CPU, so that a span's begin
 * comes to the library, and finds its late start.
 */
bool pmud_clock_bind(struct lease *lease, unsigned counter, bool refresh);
/* The last step of a refresh: binds all clocks so, and then clears `busy`. */
void pmud_clocks_refresh(struct lease *lease);
/*
 * Adds to `off` the time that the thread was off the CPU between two reads of all counters, as far as the
 * ring of its first clock still tells.
 */
void pmud_clock_add_off_cpu(const struct lease *lease, const uint64_t *start, const uint64_t *end,
                            struct off_cpu *off);

/* entry.c */

/* A lease's own counters, in the order of `auto`; then the two totals, which are only ever hidden. */
enum {
        OWN_TICKS,
        OWN_CLOCK,
        OWN_SWITCHES,
        OWN_FAULTS,
        OWN_INTERRUPTS,
        OWN_PREEMPTED,
        OWN_THROTTLED,
        N_OWN,
};

extern const struct pmud_page_counter pmud_own_counters[N_OWN];

/* What a span keeps of the wait for a CPU before its begin. */
struct __attribute__((may_alias)) late_start {
        uint64_t ready_ns, throttled_ns, cgroup;
        struct recorder_thread rival;
};

/* Whether the recorder has missed the calling thread's last return to its CPU. */
static inline bool entry_is_stale(const struct entry *entry)
{
        if (!entry->shared)
                return false;

        /* In this order, so that a switch between the two loads cannot make it seem so. */
        uint64_t left_ns = entry->shared->pending.left_ns;
        return left_ns > entry->shared->back_ns;
}

/* The only part of an entry that its thread writes. NULL if there is no entry. */
static inline volatile struct recorder_watch *entry_watch(const struct entry *entry)
{
        return entry->shared ? (volatile struct recorder_watch *)&entry->shared->watch : NULL;
}

/* The recorder's time at a recent value of pmud_ticks(). `clock` is the number of the lease's clock. */
static inline uint64_t entry_time_at(const struct lease *lease, unsigned clock, uint64_t ticks)
{
        return pmud_clock_scale(ticks, SLOT_FIELD(&lease->handle->slots[clock], SLOT_RATE)) +
               lease->counters[clock].clock.time_offset - lease->entry.clock_offset_ns;
}

static inline bool entry_has_stopped(const struct entry *entry)
{
        return entry->shared && entry->shared->tid != entry->tid;
}

/* Which of the own counters a counter of the method `recorder` is; N_OWN if it is none. */
unsigned pmud_entry_identify(const struct pmud_page_counter *counter);
/* Gives such a counter its reader. */
void pmud_entry_bind(struct lease *lease, unsigned counter);
/*
 * As pmud_clock_add_off_cpu(), but the totals are always whole. It copies the waits that are still known to
 * `waits`, and `off` points to them.
 */
void pmud_entry_add_off_cpu(const struct lease *lease, const uint64_t *start, const uint64_t *end,
                            struct off_cpu *off, struct recorder_wait waits[RECORDER_WAITS]);
/* Whether the read that has just been made came after a late start. `n_waits` is the totals' before it. */
bool pmud_entry_find_late_start(const struct lease *lease, uint64_t n_waits, struct late_start *ret);
/* The time of a read of all counters, by the entry's clock. */
uint64_t pmud_entry_time_of(const struct lease *lease, const uint64_t *values);

/* For a lease of either kind. */
static inline void lease_add_off_cpu(const struct lease *lease, const uint64_t *start, const uint64_t *end,
                                     struct off_cpu *off, struct recorder_wait waits[RECORDER_WAITS])
{
        if (lease->entry.shared)
                pmud_entry_add_off_cpu(lease, start, end, off, waits);
        else
                pmud_clock_add_off_cpu(lease, start, end, off);
}

/* read.c */

/* A read of `count` counters from `first` on, or of all if `count` is 0, which reports their gaps. */
int pmud_lease_read(struct pmud_lease *public, unsigned first, unsigned count, uint64_t *values,
                    uintptr_t stack);
/* pmud_lease_read_span(), once refreshing has failed. */
int pmud_lease_measure_span(const struct pmud_lease_handle *handle, uint64_t *values, uint64_t *epoch,
                            uintptr_t stack);
/* Opens or shuts the inline path, to fit the lease's state. */
void pmud_lease_update_gates(struct lease *lease);

/* The stack pointer of the program's code that called this function, give or take a few words. */
#define CALLER_STACK ((uintptr_t)__builtin_dwarf_cfa())

/* Whether the owner's unfinished call at stack pointer `earlier` will never go on, seen from one at `now`. */
bool pmud_call_is_abandoned(const struct lease *lease, uintptr_t earlier, uintptr_t now);

/* refresh.c */

/* Gives the handle the quickest function that refreshes such counters as the lease has. */
void pmud_lease_choose_refresh(struct lease *lease);
/* The owner's read of all counters for a span, which leaves gaps to be reported. Success sets `*epoch`. */
int pmud_lease_read_span(struct pmud_lease_handle *handle, uint64_t *values, uint64_t *epoch,
                         uintptr_t stack);
