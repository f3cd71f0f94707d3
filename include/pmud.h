/* SPDX-License-Identifier: MIT */
/*
 * libpmud: hardware counters, read inline. See libpmud(3).
 *
 * Results: a call that returns int gives 0 or a negative errno, unless it says otherwise. Where it takes an
 * `error`, that may be NULL; else it is filled with the cause and the next step, or cleared on success.
 *
 * Threads: a lease's owner is the thread that opened it. A call marked "owner only" gives -EPERM in any other
 * thread and in a forked child. All else works from any thread, also after the owner has ended. A close must
 * not race with any other use of the handle. No open or close is a cancellation point.
 *
 * Signals: a handler may read, begin and end, and may leave those calls by siglongjmp.
 *
 * Memory: the library keeps no pointer to its arguments, but for the handles that it made itself.
 */
#ifndef PMUD_H
#define PMUD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

#define PMUD_MAX_EVENTS 16
#define PMUD_MAX_NAME 127 /* bytes in a label or a region's name */
#define PMUD_DEFAULT_SOCKET "/run/pmud/pmud.sock"

/* From a read: valid from here on, but counting had a gap since the previous read. */
#define PMUD_GAP 1

#define PMUD_REQUIRE_INLINE (1U << 0) /* refuse rather than serve a counter by read(2) */
#define PMUD_NO_INLINE (1U << 1)      /* serve every counter by read(2) */
#define PMUD_PIN (1U << 2)            /* pin the thread to the CPU it is on */
#define PMUD_GUARD (1U << 3)          /* survive a counter that is switched off in mid-read */
#define PMUD_NO_GUARD (1U << 4)       /* no signal handler, on RISC-V neither */
#define PMUD_NO_RECOVER (1U << 5)     /* a read never tries to win lost counters back */

#define PMUD_MUST_CHECK __attribute__((__warn_unused_result__))

struct pmud_lease;
struct pmud_region;
struct pmud_summary;
struct pmud_feed;

struct pmud_error {
        int code;        /* the negative errno that the call returned */
        char reason[32]; /* a stable word */
        char message[1024];
};

/* Zero means the default, in every field. */
struct pmud_options {
        size_t size;          /* sizeof(struct pmud_options); with 0, no field after `cpus` is read */
        unsigned flags;       /* PMUD_REQUIRE_INLINE and the others above */
        const char *label;    /* shown by pmuctl; the program's name by default */
        const char *socket;   /* else $PMUD_SOCKET, else PMUD_DEFAULT_SOCKET */
        unsigned timeout_ms;  /* for the daemon's answer; 2000 by default */
        unsigned interval_ms; /* feeds; 100 by default */
        const char *cpus;     /* feeds: "0-3"; all by default */
};

/* Leases: counters held by the calling thread. */

/*
 * Leases and starts the counters in `events`, a list such as "cycles,instructions", for the calling thread.
 * They count from 0, and are numbered in the order of the list. `options` may be NULL. On success the caller
 * owns `*ret` and closes it; on failure it is NULL.
 */
int pmud_lease_open(struct pmud_lease **ret, const char *events, const struct pmud_options *options,
                    struct pmud_error *error);
/*
 * Gives the counters back, and frees the lease and its regions. NULL does nothing. In a forked child it
 * frees only the child's copy.
 */
void pmud_lease_close(struct pmud_lease *lease);

/*
 * Stores each counter's value in `values`, which has room for pmud_lease_counters(). Returns 0, PMUD_GAP,
 * -EBUSY (the counters are taken), -ECANCELED (revoked) or -EBADF (the program has closed the lease's fds).
 * After an error the values mean nothing. Owner only.
 */
PMUD_MUST_CHECK int pmud_read(struct pmud_lease *lease, uint64_t *values);
/* As pmud_read, for one counter; -EINVAL if the lease has no such counter. Owner only. */
PMUD_MUST_CHECK int pmud_read_one(struct pmud_lease *lease, unsigned counter, uint64_t *value);
/* pmud_read between two fences, for spans of a few instructions. Owner only. */
PMUD_MUST_CHECK int pmud_read_ordered(struct pmud_lease *lease, uint64_t *values);
/* A number that rises at each gap, write and stop. Two values may be subtracted only within one epoch. */
uint64_t pmud_lease_epoch(const struct pmud_lease *lease);

/* Makes a counter go on from `value`. -EINVAL if there is no such counter, or -ECANCELED. Owner only. */
int pmud_write(struct pmud_lease *lease, unsigned counter, uint64_t value);
/* Holds all values until pmud_start; the counters stay leased. -ECANCELED if revoked. Owner only. */
int pmud_stop(struct pmud_lease *lease);
/* Lets a stopped lease go on from the values that it held. -ECANCELED if revoked. Owner only. */
int pmud_start(struct pmud_lease *lease);
/* Tries now to win lost counters back: 0 if they count, else what a read would return. Owner only. */
int pmud_lease_recover(struct pmud_lease *lease);

/* What a counter is. The strings live as long as its lease or feed. */
struct pmud_counter {
        size_t size; /* in: sizeof(struct pmud_counter), or 0 for up to `snapshot`; out: bytes filled */
        const char *name;
        const char *pmu;
        const char *method; /* "rdpmc", "mrs", "mrc", "csrr", "mfspr", "ticks", "ring", "read" or "feed" */
        const char *unit;   /* of value * scale; "" for a plain count */
        double scale;
        uint64_t config;
        uint32_t type;
        bool user;     /* counts in user mode */
        bool kernel;   /* counts in kernel mode, asked for or because the PMU cannot leave it out */
        bool snapshot; /* feeds: a level, not a running total */
};

/* Whether no counter of the lease needs read(2). False for NULL. */
bool pmud_lease_is_inline(const struct pmud_lease *lease);
/* The lease's number, as `pmuctl list` shows it. 0 for NULL. */
uint64_t pmud_lease_id(const struct pmud_lease *lease);
/* How many counters the lease has. 0 for NULL. */
unsigned pmud_lease_counters(const struct pmud_lease *lease);
/* Fills `*ret`, whose `size` the caller has set. -EINVAL for no such counter, or too small a size. */
int pmud_lease_describe(const struct pmud_lease *lease, unsigned counter, struct pmud_counter *ret);

/* The time base. It needs no daemon and no PMU. */

/* The time now, in the steps of the processor's own clock, or in nanoseconds where it has none. */
uint64_t pmud_ticks(void);
/* Ticks per second. Where the machine does not state it, the first call measures it for 10 ms. */
uint64_t pmud_ticks_hz(void);

/* A region collects the spans of one name. It is closed with its lease; NULL does nothing. */

/*
 * Finds or makes the region of this `name` in the lease. The lease owns `*ret`, which is NULL on failure. A
 * NULL lease gives 0 and a NULL region. Owner only.
 */
int pmud_region_open(struct pmud_region **ret, struct pmud_lease *lease, const char *name,
                     struct pmud_error *error);
/*
 * Begins a span, in place of any that is open in this region. On a thread other than the owner, a begin or an
 * end counts as dropped, and the owner's open span is not recorded.
 */
void pmud_region_begin(struct pmud_region *region);
/* Ends the span and records it. It counts as dropped if it had no begin, or the epoch rose. */
void pmud_region_end(struct pmud_region *region);
/* Forgets the open span. An end that follows does nothing. Only the owner may call it. */
void pmud_region_cancel(struct pmud_region *region);
/* Empties the region. It reads as empty at once; its owner clears it at its next end. */
void pmud_region_reset(struct pmud_region *region);
/* The region's name, which lives as long as the lease. "" for NULL. */
const char *pmud_region_name(const struct pmud_region *region);
/* What an empty span measures on that counter. It is part of every value. */
uint64_t pmud_region_overhead(const struct pmud_region *region, unsigned counter);

/*
 * Scopes and spans: regions with no set-up. PMUD_SCOPE("name") in <pmud/scope.h> measures to the end of its
 * block. They belong to the process, and record `ticks` from the first span on, with or without a daemon.
 * The other events of "auto" come later, and no thread waits for them; a list in $PMUD_EVENTS is waited for.
 * After its first scope, a thread makes system calls only when the daemon has seen that it has no new seccomp
 * filter. Nothing here can fail: a span that is not recorded is counted. None of it may run in a signal
 * handler. With -DPMUD_DISABLE these calls do nothing, and need no library.
 */

#define PMUD_MAX_SCOPES 1024 /* names in one process */

struct pmud_scope;

/* The open span of a task or a coroutine. It may be moved, and used by one thread at a time. */
struct pmud_span {
        uint64_t opaque[64];
};

#ifndef PMUD_DISABLE
/*
 * Gives the calling thread a tag, such as a request's number. A slow span that ends on this thread is kept
 * with the tag of the last call, and `pmuctl explain` shows it.
 */
void pmud_tag(uint64_t tag);
/*
 * What PMUD_SCOPE does, for other languages. `*scope` need not be initialised. Each begin has one end, on the
 * same thread; an end on another counts as dropped.
 */
void pmud_scope_begin(struct pmud_scope *scope, const char *name);
void pmud_scope_end(struct pmud_scope *scope);
/* Begins a span of this `name` on the calling thread. `*span` need not be initialised. */
void pmud_span_begin(struct pmud_span *span, const char *name);
/* Stops counting, but for `ticks`. Call it on the thread that began or resumed the span, or that is dropped.
 */
void pmud_span_pause(struct pmud_span *span);
/* Counts again, on the calling thread, which may be any. It does nothing unless the span is paused. */
void pmud_span_resume(struct pmud_span *span);
/* Records the span. A paused one may end on any thread. It does nothing after an end or a cancel, or on
 * zeros. */
void pmud_span_end(struct pmud_span *span);
/* For a span that may count other tasks' work: it keeps its length, and its other counts are unknown. */
void pmud_span_only_ticks(struct pmud_span *span);
/* Forgets the span. */
void pmud_span_cancel(struct pmud_span *span);
/*
 * For a language's runtime: the calling thread collects garbage from the first call to the second. A slow
 * span that had a collection in it gets that as a place. They do not nest, and an end alone does nothing.
 */
void pmud_collection_begin(void);
void pmud_collection_end(void);
#endif

/*
 * Summaries: the distribution of one counter over the spans of one region or of many. Their values are raw,
 * as the counter gave them. For nanoseconds, multiply `ticks` by the counter's `scale`, or by 1e9 /
 * pmud_ticks_hz().
 */

/* Makes an empty summary, or gives -ENOMEM. The caller frees `*ret`, and uses it in one thread at a time. */
int pmud_summary_new(struct pmud_summary **ret);
/* Frees a summary. NULL does nothing. */
void pmud_summary_free(struct pmud_summary *summary);
/* Empties a summary, for use again. */
void pmud_summary_clear(struct pmud_summary *summary);
/* Adds one counter of the region's spans so far; -EINVAL if there is none such. The owner does not wait. */
int pmud_summary_add(struct pmud_summary *summary, const struct pmud_region *region, unsigned counter);
/* Adds the spans of `other` to `summary`. */
void pmud_summary_merge(struct pmud_summary *summary, const struct pmud_summary *other);
/* How many spans were recorded. */
uint64_t pmud_summary_count(const struct pmud_summary *summary);
/* How many spans were dropped. They are in no other figure. */
uint64_t pmud_summary_dropped(const struct pmud_summary *summary);
/* The sum, the least, the greatest and the mean of the spans' values. Each is 0 for an empty summary. */
uint64_t pmud_summary_sum(const struct pmud_summary *summary);
uint64_t pmud_summary_min(const struct pmud_summary *summary);
uint64_t pmud_summary_max(const struct pmud_summary *summary);
double pmud_summary_mean(const struct pmud_summary *summary);
/* The value that a share `q` (0 to 1) of the spans do not exceed, within 3.2%. 0 for an empty summary. */
uint64_t pmud_summary_quantile(const struct pmud_summary *summary, double q);

/* Feeds: counters of a socket or a CPU, which the daemon samples. */

/*
 * Subscribes to the counters in `events`, a list such as "mem-read,mem-write". `options` may be NULL. On
 * success the caller owns `*ret` and closes it; on failure it is NULL.
 */
int pmud_feed_open(struct pmud_feed **ret, const char *events, const struct pmud_options *options,
                   struct pmud_error *error);
/* Ends the subscription and frees the feed. NULL does nothing. A forked child frees only its copy. */
void pmud_feed_close(struct pmud_feed *feed);

/*
 * Stores each counter's raw total since the open in `values`, which has room for pmud_feed_counters(), and
 * the sample's CLOCK_MONOTONIC in `time_ns`, which may be NULL. Returns 0, PMUD_GAP (once per gap, to one
 * reader), -EBUSY (the counters are taken or their CPUs offline), -ECANCELED (revoked), -ESTALE (the daemon
 * has stopped sampling) or -EAGAIN (every try met a newer sample).
 */
PMUD_MUST_CHECK int pmud_feed_read(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns);
/* As pmud_feed_read, by domain: values[domain * counters + counter]. `epoch` (or NULL) rises at each gap. */
PMUD_MUST_CHECK int pmud_feed_read_domains(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns,
                                           uint64_t *epoch);
/*
 * As pmud_feed_read_domains, but a domain that is lost or has a gap does not spoil the others. `statuses` and
 * `epochs` have room for pmud_feed_domains(). A status is 0, or -EBUSY if that domain's values mean nothing.
 * Subtract a domain's values only between equal epochs. Returns 0, -ECANCELED, -ESTALE or -EAGAIN.
 */
PMUD_MUST_CHECK int pmud_feed_read_each(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns,
                                        int *statuses, uint64_t *epochs);
/* Has the daemon take a sample now, and waits for it. */
int pmud_feed_refresh(struct pmud_feed *feed, struct pmud_error *error);

/* The feed's number, as pmuctl shows it. */
uint64_t pmud_feed_id(const struct pmud_feed *feed);
/* How many counters the feed has. */
unsigned pmud_feed_counters(const struct pmud_feed *feed);
/* As pmud_lease_describe, for a feed's counter. */
int pmud_feed_describe(const struct pmud_feed *feed, unsigned counter, struct pmud_counter *ret);
/*
 * How many domains the feed has: sockets (chips on POWER), or CPUs where options.cpus named some for per-CPU
 * events.
 */
unsigned pmud_feed_domains(const struct pmud_feed *feed);
/* What the domains are: "socket" or "cpu". The string is static. */
const char *pmud_feed_domain_kind(const struct pmud_feed *feed);
/* The machine's number for a domain's socket or CPU; -EINVAL if there is no such domain. */
int pmud_feed_domain_id(const struct pmud_feed *feed, unsigned domain);
/* False where that counter has no PMU in that domain: its value there is 0 and means nothing. */
bool pmud_feed_domain_counts(const struct pmud_feed *feed, unsigned domain, unsigned counter);

#include <pmud/inline.h>

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
#include <pmud/scope.h>

#endif
