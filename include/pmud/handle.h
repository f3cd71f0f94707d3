/* SPDX-License-Identifier: MIT */
/*
 * The part of each handle that inline code sees. It is compiled into programs, so a change to it changes the
 * library's soname.
 *
 *   slot     what is needed to read one counter: its register, and the offset to add. The library fills it
 *            from the kernel's page for the event
 *   lock     the sequence number in that page. The kernel raises it whenever it moves the event, so a slot
 *            is valid only while the lock equals the slot's own `sequence`
 *   reader   the library's few instructions for one register, which inline code calls
 *   gate     the one check in front of a read of all the slots
 *   owner    the thread pointer of the thread that opened the lease; 0 in a slot or gate that is shut
 *   epoch    a number that rises whenever values before and after may not be subtracted
 *
 * Inline code goes past a gate or a slot only while its `owner` is the calling thread's pointer, and
 * otherwise calls the library. That one compare stands for many: right thread, not a forked child (where
 * this memory reads as zero), started, and no gap to report.
 */
#ifndef PMUD_HANDLE_H
#define PMUD_HANDLE_H

#include <pmud/layout.h>

/* The library has a symbol for each PMUD_INLINE function, and none for a PMUD_HELPER. */
#define PMUD_HELPER extern __inline__ __attribute__((__gnu_inline__, __always_inline__))
#ifndef PMUD_INLINE
#define PMUD_INLINE PMUD_HELPER
#endif

#define PMUD_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PMUD_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PMUD_LOAD(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)
#define PMUD_STORE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELAXED)
#define PMUD_COMPILER_FENCE() __asm__ __volatile__("" ::: "memory")

#if defined(__SANITIZE_THREAD__)
#define PMUD_THREAD_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define PMUD_THREAD_SANITIZER 1
#endif
#endif

/* MemorySanitizer does not see the stores of the library's readers. */
#if defined(__has_feature)
#if __has_feature(memory_sanitizer)
#include <sanitizer/msan_interface.h>
#define PMUD_WRITTEN(start, size) __msan_unpoison(start, size)
#endif
#endif
#ifndef PMUD_WRITTEN
#define PMUD_WRITTEN(start, size) ((void)0)
#endif

/*
 * For a field that a thread other than the owner may touch, on its way to being refused. A plain access does
 * no harm there and takes fewer instructions than an atomic one, but ThreadSanitizer would report it.
 */
#ifdef PMUD_THREAD_SANITIZER
#define PMUD_GET(field) PMUD_LOAD(field)
#define PMUD_SET(field, value) PMUD_STORE(field, value)
#else
#define PMUD_GET(field) (field)
#define PMUD_SET(field, value) ((field) = (value))
#endif

#ifdef __cplusplus
#define PMUD_AS(type, pointer) reinterpret_cast<type>(pointer)
#define PMUD_TO(type, value) static_cast<type>(value)
#define PMUD_NULL nullptr
#else
#define PMUD_AS(type, pointer) ((type)(pointer))
#define PMUD_TO(type, value) ((type)(value))
#define PMUD_NULL NULL
#endif

/* One counter: what the kernel's page said when its sequence number was `sequence`. */
struct pmud_slot {
        uint64_t offset; /* the value is this plus the extended register */
        int64_t lock;    /* from this slot to the sequence number: in a forked child, 0 is safe to follow */
        uint64_t reader; /* the library's code for this register */
        uint32_t sequence;
        uint32_t selector; /* the register, where an instruction takes it as data */
        uint64_t next; /* the code that reads the next counter; on arm64, with that counter's `sequence` */
        uint32_t next_sequence;
        uint32_t shift; /* 64 minus the register's width */
        uint64_t owner;
        uint64_t for_readers[9];
};

/* The check in front of a read of all counters. Only arm64 and x86-64 use more than its owner. */
struct pmud_gate {
        int64_t lock; /* from the handle to a sequence number that shows the registers readable */
        uint64_t owner;
        uint64_t entry; /* as a slot's `next` and `next_sequence` */
        uint32_t first_sequence;
        uint32_t sequence; /* of `lock` */
};

struct pmud_lease_handle {
        uint64_t epoch;
        uint64_t lease; /* the library's own struct; 0 in a forked child */
        uint32_t n_counters;
        uint64_t refresh; /* the library's function that brings the slots up to date after a context switch */
        uint64_t reserved;
        uint32_t first_sequence; /* the first slot's `sequence`, where a slot before it would keep it */
        /* Only the library's assembly reads these two. */
        uint64_t sequence_sum; /* of the slots that read registers */
        uint64_t first_link;
        struct pmud_gate reads; /* for pmud_read */
        struct pmud_gate spans; /* for regions; stays open while a gap waits to be reported */
        struct pmud_slot slots[PMUD_MAX_EVENTS];
};

/* In a region's `epoch`, in place of the lease's epoch at the begin. */
#define PMUD_SPAN_NONE 0
#define PMUD_SPAN_CANCELLED UINT64_MAX

struct pmud_region_handle {
        struct pmud_lease_handle *lease;
        struct pmud_region_page *page;
        const uint32_t *resets; /* in the header of the region's file */
        uintptr_t n_counters;
        uint64_t epoch;
        uint64_t start[PMUD_MAX_EVENTS];
};

/* Follows a region's handle in memory. Only code that links pmud_region_record_slow() may expect it. */
struct pmud_region_work {
        /* The stack pointer of the end that is writing the page, or 0. It keeps signal handlers out. */
        uint64_t recording;
        /* The outermost PMUD_SCOPE that has begun here and has not ended, or 0. It is only ever compared. */
        uint64_t open_scope;
        uint64_t now[PMUD_MAX_EVENTS]; /* that end's values, which must outlive a jump out of it */
        /* The library wants to see a span whose first counter exceeds this. */
        uint64_t keep_above;
};

/* What a thread's scopes need. It lies at the same offset from every thread's pointer. */
struct pmud_thread {
        struct pmud_region *const *regions; /* by a name's number; NULL where the library must be asked */
        const uint32_t *needs_library;      /* unless this word is 0, a scope begins in the library */
};

/* One PMUD_SCOPE in the source. Both are 0 until it first runs. */
struct pmud_site {
        intptr_t thread; /* that offset, plus 1: on RISC-V the offset itself may be 0 */
        uintptr_t number;
};

/* One pass through a PMUD_SCOPE. It records nothing if `site.thread` is 0. */
struct pmud_scope {
        struct pmud_site site;
        uint64_t epoch;
        uint64_t start[PMUD_MAX_EVENTS];
};

/* With more counters than this, a thread shows inline code no regions. */
#define PMUD_SCOPE_INLINE_COUNTERS 8

struct pmud_feed_handle {
        const uint32_t *sequence;
        const struct pmud_feed_sample *samples[2]; /* long expired, when only the library may read */
        uint32_t n_counters;
        uint32_t breaks; /* the sample's count of gaps, as last reported */
};

/* Assembly relies on these. */
PMUD_PIN_LAYOUT(sizeof(struct pmud_slot) == 128 && offsetof(struct pmud_slot, lock) == 8 &&
                offsetof(struct pmud_slot, reader) == 16 && offsetof(struct pmud_slot, sequence) == 24 &&
                offsetof(struct pmud_slot, next) == 32 && offsetof(struct pmud_slot, shift) == 44 &&
                offsetof(struct pmud_slot, owner) == 48);
PMUD_PIN_LAYOUT(offsetof(struct pmud_region_work, keep_above) == 144 &&
                offsetof(struct pmud_region_work, now) == 16);
PMUD_PIN_LAYOUT(sizeof(struct pmud_gate) == 32 && offsetof(struct pmud_gate, entry) == 16);
PMUD_PIN_LAYOUT(offsetof(struct pmud_lease_handle, reads) == 64 &&
                offsetof(struct pmud_lease_handle, slots) == 128);
PMUD_PIN_LAYOUT(offsetof(struct pmud_region_handle, start) == 4 * sizeof(void *) + 8);
PMUD_PIN_LAYOUT(sizeof(struct pmud_scope) == 2 * sizeof(void *) + 136);

/* The sequence number that a slot is checked against. */
PMUD_HELPER uint32_t pmud_slot_lock(const struct pmud_slot *slot)
{
        return *PMUD_AS(const volatile uint32_t *, PMUD_AS(uintptr_t, slot) + PMUD_TO(uintptr_t, slot->lock));
}

/* What a reader returns where it follows the C calling convention. */
struct pmud_reading {
        uint64_t value;
        uint64_t failed;
};

PMUD_HELPER bool pmud_slot_call(const struct pmud_slot *slot, uint64_t *value)
{
        typedef struct pmud_reading (*pmud_reader)(const struct pmud_slot *);
        struct pmud_reading reading = PMUD_AS(pmud_reader, PMUD_TO(uintptr_t, slot->reader))(slot);

        *value = reading.value;
        return !reading.failed;
}

#endif
