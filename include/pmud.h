/* SPDX-License-Identifier: MIT */
/*
 * libpmud: hardware counters, read inline. See libpmud(3).
 *
 * Calls return 0 or a negative errno. Reading, writing, stopping and starting a lease, and beginning and
 * ending its regions, belong to the thread that opened it. All else works from any thread, also after the
 * owner has ended. A close must not race with any other use of the handle.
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

/* From a read: valid from here on, but counting had a break since the previous read. */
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
        int code;
        char reason[32]; /* a stable word */
        char message[1024];
};

/* Zero means the default, in every field. */
struct pmud_options {
        size_t size; /* sizeof(struct pmud_options) */
        unsigned flags;
        const char *label;    /* shown by pmuctl; the program's name by default */
        const char *socket;   /* else $PMUD_SOCKET, else PMUD_DEFAULT_SOCKET */
        unsigned timeout_ms;  /* for the daemon's answer; 2000 by default */
        unsigned interval_ms; /* feeds; 100 by default */
        const char *cpus;     /* feeds: "0-3"; all by default */
};

/* Leases: counters held by the calling thread. */

int pmud_lease_open(struct pmud_lease **ret, const char *events, const struct pmud_options *options,
                    struct pmud_error *error);
void pmud_lease_close(struct pmud_lease *lease);

/* 0, PMUD_GAP, -EBUSY (the counters are taken), -ECANCELED (revoked) or -EPERM (not the owner). */
PMUD_MUST_CHECK int pmud_read(struct pmud_lease *lease, uint64_t *values);
PMUD_MUST_CHECK int pmud_read_one(struct pmud_lease *lease, unsigned counter, uint64_t *value);
/* pmud_read between two fences, for spans of a few instructions. */
PMUD_MUST_CHECK int pmud_read_ordered(struct pmud_lease *lease, uint64_t *values);
/* Rises at each gap, write and stop. Two values may be subtracted only within one epoch. */
uint64_t pmud_lease_epoch(const struct pmud_lease *lease);

int pmud_write(struct pmud_lease *lease, unsigned counter, uint64_t value);
int pmud_stop(struct pmud_lease *lease);
int pmud_start(struct pmud_lease *lease);
/* Tries now to win lost counters back: 0 if they count, else what a read would return. */
int pmud_lease_recover(struct pmud_lease *lease);

/* What a counter is. The strings live as long as its lease or feed. */
struct pmud_counter {
        size_t size; /* set by the caller: sizeof(struct pmud_counter) */
        const char *name;
        const char *pmu;
        const char *method; /* "rdpmc", "mrs", "mrc", "csrr", "mfspr", "ticks", "read" or "feed" */
        const char *unit;   /* of value * scale; "" for a plain count */
        double scale;
        uint64_t config;
        uint32_t type;
        bool user;     /* counts in user mode */
        bool kernel;   /* counts in kernel mode, asked for or because the PMU cannot leave it out */
        bool snapshot; /* feeds: a level, not a running total */
};

bool pmud_lease_is_inline(const struct pmud_lease *lease);
uint64_t pmud_lease_id(const struct pmud_lease *lease);
unsigned pmud_lease_counters(const struct pmud_lease *lease);
int pmud_lease_describe(const struct pmud_lease *lease, unsigned counter, struct pmud_counter *ret);

/* The time base. It needs no daemon and no PMU. */

uint64_t pmud_ticks(void);
uint64_t pmud_ticks_hz(void);

/* Regions: named spans of the owner's code. They are closed with their lease; NULL does nothing. */

int pmud_region_open(struct pmud_region **ret, struct pmud_lease *lease, const char *name,
                     struct pmud_error *error);
void pmud_region_begin(struct pmud_region *region);
void pmud_region_end(struct pmud_region *region);
/* Forgets the open span. An end that follows does nothing. */
void pmud_region_cancel(struct pmud_region *region);
/* From any thread. The region reads as empty at once; its owner clears it at its next end. */
void pmud_region_reset(struct pmud_region *region);
const char *pmud_region_name(const struct pmud_region *region);
/* What an empty span measures on that counter. It is part of every value. */
uint64_t pmud_region_overhead(const struct pmud_region *region, unsigned counter);

/* Summaries: the distribution of one counter over the spans of one region or of many. */

int pmud_summary_new(struct pmud_summary **ret);
void pmud_summary_free(struct pmud_summary *summary);
void pmud_summary_clear(struct pmud_summary *summary);
/* Adds the region's spans so far. Its owner does not wait. */
int pmud_summary_add(struct pmud_summary *summary, const struct pmud_region *region, unsigned counter);
void pmud_summary_merge(struct pmud_summary *summary, const struct pmud_summary *other);
uint64_t pmud_summary_count(const struct pmud_summary *summary);
uint64_t pmud_summary_dropped(const struct pmud_summary *summary);
uint64_t pmud_summary_sum(const struct pmud_summary *summary);
uint64_t pmud_summary_min(const struct pmud_summary *summary); /* these four: 0 when it is empty */
uint64_t pmud_summary_max(const struct pmud_summary *summary);
double pmud_summary_mean(const struct pmud_summary *summary);
uint64_t pmud_summary_quantile(const struct pmud_summary *summary, double q); /* 0 to 1; within 3.2% */

/* Feeds: counters of a socket or a CPU, which the daemon samples. */

int pmud_feed_open(struct pmud_feed **ret, const char *events, const struct pmud_options *options,
                   struct pmud_error *error);
void pmud_feed_close(struct pmud_feed *feed);

/*
 * Raw totals since the open, and the sample's CLOCK_MONOTONIC (`time_ns` may be NULL). Returns 0, PMUD_GAP
 * (once per break, to one reader), -EBUSY (the counters are taken or their CPUs offline), -ECANCELED
 * (revoked), -ESTALE (the daemon has stopped sampling) or -EAGAIN (every try met a newer sample).
 */
PMUD_MUST_CHECK int pmud_feed_read(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns);
/* The same per domain: values[domain * counters + counter]. `epoch` (or NULL) rises at each break. */
PMUD_MUST_CHECK int pmud_feed_read_domains(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns,
                                           uint64_t *epoch);
/* Has the daemon take a sample now, and waits for it. */
int pmud_feed_refresh(struct pmud_feed *feed, struct pmud_error *error);

uint64_t pmud_feed_id(const struct pmud_feed *feed);
unsigned pmud_feed_counters(const struct pmud_feed *feed);
int pmud_feed_describe(const struct pmud_feed *feed, unsigned counter, struct pmud_counter *ret);
/* Domains are sockets (chips on POWER), or CPUs where options.cpus named some for per-CPU events. */
unsigned pmud_feed_domains(const struct pmud_feed *feed);
const char *pmud_feed_domain_kind(const struct pmud_feed *feed); /* "socket" or "cpu" */
int pmud_feed_domain_id(const struct pmud_feed *feed, unsigned domain);
/* False where that counter has no PMU in that domain: its value there is 0 and means nothing. */
bool pmud_feed_domain_counts(const struct pmud_feed *feed, unsigned domain, unsigned counter);

#ifdef __cplusplus
}
#endif

#include <pmud/inline.h>
#pragma GCC visibility pop
#include <pmud/scope.h>

#endif
