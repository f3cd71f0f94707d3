/* SPDX-License-Identifier: MIT */
/*
 * The pages that pmud, libpmud and pmuctl share. Each starts with the protocol's number, in `version`, and
 * looks the same to 32-bit and 64-bit programs.
 */
#ifndef PMUD_LAYOUT_H
#define PMUD_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define PMUD_PIN_LAYOUT(condition) \
        static_assert(condition, "assembly or another program relies on this layout")
#else
#define PMUD_PIN_LAYOUT(condition) \
        _Static_assert(condition, "assembly or another program relies on this layout")
#endif

#define PMUD_MAX_KINDS 8 /* of cores in one machine */

/* How a counter is read. Each has a row of traits in the library. */
enum pmud_method {
        PMUD_METHOD_READ,
        PMUD_METHOD_TICKS,
        PMUD_METHOD_RDPMC,
        PMUD_METHOD_MRS,
        PMUD_METHOD_MRC,
        PMUD_METHOD_CSRR,
        PMUD_METHOD_MFSPR,
        PMUD_METHOD_FEED,
        PMUD_METHOD_RING,     /* the kernel writes a record for each count, with the total so far */
        PMUD_METHOD_RECORDER, /* from the thread's entry in the recorder's table; there is no kernel event */
};

enum {
        PMUD_COUNTS_UNCORE = 1 << 0, /* it belongs to a socket, not to a thread or a CPU */
        PMUD_COUNTS_SOFTWARE = 1 << 2,
        PMUD_COUNTS_SNAPSHOT = 1 << 3,
        PMUD_COUNTS_UNSIGNED = 1 << 4, /* the register is zero-extended, not sign-extended */
        PMUD_COUNTS_WRAP = 1 << 5,     /* no overflow interrupt: the reader carries the wraps */
        /* PMUD_METHOD_RING, task-clock: its kernel event writes a struct pmud_switch at each context switch.
         */
        PMUD_COUNTS_CLOCK = 1 << 6,
        /* PMUD_METHOD_RING, context-switches: it has no part, and counts those of the lease's first clock. */
        PMUD_COUNTS_BY_CLOCK = 1 << 7,
};

/*
 * A ring is one page, behind the kernel's page for the event. It is written backwards, so the newest record
 * starts at its head. A record may be longer than its fields, and may wrap around the ring's end.
 */
struct pmud_record_header {
        uint32_t type;
        uint16_t misc, size;
};

struct pmud_count_record {
        struct pmud_record_header header;
        uint64_t count;
};

/* The three records that the kernel writes for a clock. The times are CLOCK_MONOTONIC_RAW. */
struct pmud_switch {
        struct pmud_switch_record {
                struct pmud_record_header header;
                uint64_t time_ns;
        } in, out, sample;
        uint64_t count, running_ns; /* the rest of the sample: switches, and time on a CPU, so far */
};

/* These values are in saved reports. */
enum {
        PMUD_EXCLUDES_USER = 1 << 0,
        PMUD_EXCLUDES_KERNEL = 1 << 1,
        PMUD_EXCLUDES_HV = 1 << 2,
        PMUD_EXCLUDES_GUEST = 1 << 3,
};

/* It has no padding, so encodings can be compared as bytes. */
struct pmud_encoding {
        uint32_t type, excludes;
        uint64_t config[3];
};

/*
 * A counter is a PMU, an encoding and modes. Two spellings of it are one counter, and one spelling in two
 * modes is two. The PMU's name is filled up with zeros, so identities too can be compared as bytes.
 */
struct pmud_counter_id {
        char pmu[64];
        struct pmud_encoding encoding;
};

/* A granted counter. Pages, messages and the records of a restart all carry this struct as it is. */
struct pmud_page_counter {
        /* On its first PMU. Of the modes it has only user and kernel, as they are really counted. */
        struct pmud_counter_id id;
        char name[256];
        char unit[32];
        double scale;
        uint32_t method;
        uint32_t width; /* bits; 0 where the kernel's page tells */
        uint32_t flags;
        uint32_t parts;   /* of a thread's counter: how many kernel events, one per kind of core */
        uint32_t generic; /* the generic event that it counts under whatever name, or 0 */
        uint32_t item;    /* its place in the list of events as typed, where `auto` is one item */
};

enum pmud_state {
        PMUD_STATE_LIVE,
        PMUD_STATE_REVOKED,
        PMUD_STATE_LOST, /* feeds */
};

enum {
        PMUD_LEASE_MAY_TRAP = 1 << 0, /* a migration in mid-read can make the register unreadable */
};

/* Written by the daemon, read by the lease's process. n_counters of struct pmud_page_counter follow it. */
struct pmud_lease_page {
        uint32_t version;
        uint32_t n_counters;
        uint64_t id;
        uint32_t state;
        uint32_t generation; /* even; rises when the state changes */
        uint32_t flags;
        uint32_t padding;
        uint64_t ticks_hz; /* if a counter is a PMUD_COUNTS_CLOCK */
};

enum {
        PMUD_NOTE_STOPPED = 1 << 0,
        PMUD_NOTE_LOST = 1 << 1,
        PMUD_NOTE_BY_READ = 1 << 2, /* the daemon granted inline reads, but the library uses read(2) */
        PMUD_NOTE_CLOSED = 1 << 3,  /* the lease is closed; a daemon that was restarting missed the message */
};

/* The client status page: written by the lease's thread, for pmuctl, and trusted by nobody. */
struct pmud_note_page {
        uint32_t version;
        uint32_t flags;
        uint32_t gaps;
        uint32_t registers[PMUD_MAX_KINDS][16]; /* the kernel's index, by part and counter; 0: none yet */
};

/*
 * A histogram has a bucket for each value below 32, then 16 for each power of two. The middle of a bucket
 * is within 1/32 of all that it holds.
 */
#define PMUD_BUCKETS 976
/* A row is the buckets of the values that have as many leading zeros. The last is those of all below 32. */
#define PMUD_ROWS 60

struct pmud_region_counter {
        /*
         * A value's bucket is the word of the region's page whose number is its row's entry plus its highest
         * 5 bits. The entry is 0 until the row is first used; see proto/parts.h.
         */
        uint16_t rows[PMUD_ROWS];
        uint64_t min, max; /* UINT64_MAX and 0 while it is empty */
        uint64_t sum;
        uint64_t overhead; /* the least that an empty span measured */
};

/* Why a span was dropped. One that has none of these reasons had a gap, a write, a stop or a failed read. */
enum pmud_drop_reason {
        PMUD_DROP_OTHER_THREAD, /* a begin or an end on a thread that does not own the lease */
        /* An end with no begin, as when a signal handler enters the region; or a scope with no end. */
        PMUD_DROP_UNPAIRED,
};

#define PMUD_DROP_REASONS 2

/*
 * Written by the region's thread, and trusted by nobody; its counters follow it. `sequence` is odd
 * while a span is being added, and guards the count and each counter's min, max and sum. Buckets only rise
 * between clears, so they are read without it.
 */
struct pmud_region_page {
        uint32_t sequence;
        uint32_t resets; /* the file's, as last obeyed; while they differ the region reads as empty */
        uint32_t clears; /* odd while the page is being cleared */
        uint32_t used;   /* the bytes of parts that have been taken */
        uint64_t count;
        uint64_t dropped;                       /* for all reasons, those below too */
        uint64_t dropped_by[PMUD_DROP_REASONS]; /* by enum pmud_drop_reason */
        uint64_t removed;                       /* by all clears so far: the spans, recorded or dropped */
};

/* Where a share of a slow span's excess over a typical one went. docs/scopes.md gives the rules. */
enum pmud_cause {
        PMUD_CAUSE_NONE, /* the span was not slow */
        PMUD_CAUSE_PREEMPTED,
        PMUD_CAUSE_THROTTLED,
        PMUD_CAUSE_BLOCKED,
        PMUD_CAUSE_PAUSED,
        PMUD_CAUSE_OFF_CPU,
        PMUD_CAUSE_PAGE_FAULTS,
        PMUD_CAUSE_INTERRUPTS,
        PMUD_CAUSE_MORE_INSTRUCTIONS,
        PMUD_CAUSE_STALLS,
        PMUD_CAUSE_ON_CPU,
        PMUD_CAUSE_UNKNOWN,
};

#define PMUD_CAUSES 12
#define PMUD_PLACES 16     /* of a region */
#define PMUD_SPAN_PLACES 2 /* of a span that is kept */
#define PMUD_WORST_SPANS 16
/* The recent spans are the two worst of each of the last 16 seconds that had slow ones. */
#define PMUD_RECENT_SECONDS 16
#define PMUD_RECENT_PER_SECOND 2
#define PMUD_KEPT_SPANS (PMUD_WORST_SPANS + PMUD_RECENT_SECONDS * PMUD_RECENT_PER_SECOND)
#define PMUD_FIRST_SPANS 16

enum {
        PMUD_SPAN_USED = 1 << 0,
        PMUD_SPAN_TAGGED = 1 << 1,
        PMUD_SPAN_ALL_SWITCHES = 1 << 2, /* its times cover all its time off the CPU */
        PMUD_SPAN_SEES_WAKEUPS = 1 << 3, /* blocked_ns ends at each wake-up, and throttling is known */
        PMUD_SPAN_LATE = 1 << 4,         /* `late` is long enough to count in its excess */
};

enum {
        PMUD_PLACE_LATE = 1 << 0,         /* the time was lost before the span began */
        PMUD_PLACE_FD = 1 << 1,           /* `object` is an fd */
        PMUD_PLACE_LOCK = 1 << 2,         /* `object` is the address of a lock */
        PMUD_PLACE_IN_FAULT = 1 << 3,     /* the thread blocked in a page fault */
        PMUD_PLACE_32_BIT = 1 << 4,       /* `call` is a 32-bit program's number */
        PMUD_PLACE_OTHER_WAKERS = 1 << 5, /* some of the waits were not ended by the thread that is named */
        PMUD_PLACE_COLLECTION = 1 << 6,   /* the thread was collecting garbage */
        PMUD_PLACE_BESIDE_LOCK = 1 << 7,  /* its spans lost more on a lock that lies near this one */
};

#define PMUD_NO_CALL UINT16_MAX

/* Where slow spans lost time to one cause. It holds the kernel's numbers, and pmuctl names them. */
struct pmud_place {
        uint64_t excess; /* of the first counter; 0 if this is unused */
        uint64_t object; /* as the flags say; or the id of the cgroup that throttled */
        uint32_t inode;  /* the low half of that of the fd's file; 0 if it is not known */
        uint16_t call;   /* the number of the system call */
        uint8_t cause, flags;
        /* The rival, or the waker of the longest wait that had one, as in the recorder's table. */
        struct pmud_place_thread {
                uint32_t pid, tid;
                char name[16]; /* if both ids are 0, it starts with a token for the daemon, or is zeros */
        } thread;
};

/* A span that is kept whole. Each counter's value follows it. */
struct pmud_slow_span {
        uint64_t time_ns; /* of its end, in CLOCK_REALTIME; 0 where that would take a system call */
        uint64_t tag;
        uint32_t tid; /* in its process's PID namespace; 0 for a lease's region */
        uint8_t flags;
        uint8_t cause;        /* the one with the largest share */
        uint8_t second_cause; /* another that took a fifth of the excess or more, or none */
        uint8_t reserved;
        uint64_t preempted_ns, throttled_ns, blocked_ns, paused_ns;
        /* Its thread's wait for a CPU just before it, and the part under a CPU limit. They are in ticks. */
        uint64_t late, late_throttled;
        uint32_t fault_ns, interrupt_ns;            /* what one takes; 0 if that was not measured */
        struct pmud_place places[PMUD_SPAN_PLACES]; /* the largest first */
};

/* One cause. For each counter, the sum of its values in the `count` spans follows it. */
struct pmud_cause_total {
        uint64_t count;        /* of the slow spans in which it had the largest share */
        uint64_t excess;       /* its shares of all slow spans' excess over what was typical at the time */
        uint64_t late;         /* the part of `excess` that was lost before the spans began */
        uint64_t with_wakeups; /* the part that comes from spans with PMUD_SPAN_SEES_WAKEUPS */
};

/* One place of a region, with the slow spans that have lost time there since it was last added. */
struct pmud_place_total {
        struct pmud_place place;
        uint64_t count, longest; /* of those spans, and the most that one of them lost there */
        uint64_t since_ns;       /* the time_ns of the first */
        uint64_t inherited;      /* the excess of the places that it displaced; see proto/place.c */
};

/* Follows a region's counters. It is cleared with the region's page, and has the same writer. */
struct pmud_slow_page {
        uint32_t sequence;   /* odd while any of it is being written */
        uint32_t tid;        /* the thread that writes it now, as above */
        uint64_t slow_above; /* a span is slow if its first counter, with its late start, exceeds this */
        /* These are the entries of parts; see proto/parts.h. */
        uint16_t causes[PMUD_CAUSES], places[PMUD_PLACES];
        /* The worst spans of all time, the recent ones, and the first ones, which are not judged yet. */
        uint16_t spans[PMUD_KEPT_SPANS + PMUD_FIRST_SPANS];
        /* Each counter's median, as of a recent span. A region has only as many as it has counters. */
        uint64_t typical[16];
};

struct pmud_feed_domain {
        int32_t id;
        uint32_t counters; /* a bit for each counter that has a PMU there */
};

/* The totals follow it, n_counters of them; then as many for each domain; then a state for each domain. */
struct pmud_feed_sample {
        uint64_t deadline; /* in pmud_ticks; 0 unless the state is live */
        uint64_t time_ns;
        uint32_t breaks; /* how many gaps the feed has had */
        uint32_t state;
        uint64_t deadline_ns; /* in CLOCK_MONOTONIC, for a reader with another time base */
};

struct pmud_feed_domain_state {
        uint32_t breaks; /* the feed's count of gaps, as of the last that may have touched this domain */
        uint32_t state;  /* live or lost */
};

/*
 * Written by the daemon, read by one subscriber. Its counters follow it, then its domains, then two samples,
 * each at the start of a cache line. The low bit of `sequence` picks the current sample and the daemon fills
 * the other, so a daemon that stalls or dies in mid-write holds nobody up.
 */
struct pmud_feed_page {
        uint32_t version;
        uint32_t sequence;
        uint64_t id;
        uint32_t n_counters, n_domains;
        uint32_t per_cpu;        /* domains are CPUs, not sockets */
        uint32_t ticks_by_clock; /* the daemon has no readable time base */
};

/* No struct here may get padding that differs between 32-bit and 64-bit programs. */
PMUD_PIN_LAYOUT(sizeof(struct pmud_page_counter) == 416 && offsetof(struct pmud_page_counter, scale) == 384);
PMUD_PIN_LAYOUT(sizeof(struct pmud_lease_page) == 40 && sizeof(struct pmud_switch) == 64);
PMUD_PIN_LAYOUT(sizeof(struct pmud_region_counter) == 152 && sizeof(struct pmud_region_page) == 56);
PMUD_PIN_LAYOUT(sizeof(struct pmud_slow_span) == 176 && sizeof(struct pmud_cause_total) == 32 &&
                sizeof(struct pmud_place_total) == 80 && sizeof(struct pmud_slow_page) == 328);
PMUD_PIN_LAYOUT(sizeof(struct pmud_feed_page) == 32 && sizeof(struct pmud_feed_sample) == 32);

#endif
