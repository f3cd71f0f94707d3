/* SPDX-License-Identifier: MIT */
/*
 * The fast paths. Include <pmud.h>, not this. <pmud/handle.h> defines slot, gate, owner and epoch.
 *
 * Each function tries the common case in a few instructions, and leaves all else to a function of the
 * library's that ends in _slow: a shut gate, a slot that is out of date, a span to drop, a region to reset, a
 * feed's sample that has expired. A span is one pass from a region's begin to its end.
 */
#ifndef PMUD_INLINE_H
#define PMUD_INLINE_H

#include <pmud/arch.h>
#include <pmud/barrier.h>

#ifndef PMUD_COLD
#define PMUD_COLD __attribute__((__cold__))
#endif
#if defined(__GNUC__) && !defined(__clang__)
#define PMUD_NO_PLT __attribute__((__noplt__))
#else
#define PMUD_NO_PLT
#endif

PMUD_COLD int pmud_read_slow(struct pmud_lease *lease, uint64_t *values);
PMUD_COLD int pmud_read_one_slow(struct pmud_lease *lease, unsigned counter, uint64_t *value);
PMUD_COLD void pmud_region_begin_slow(struct pmud_region *region);
/* `now` is NULL if the counters are still to be read. */
PMUD_COLD void pmud_region_end_slow(struct pmud_region *region, const uint64_t *now);
/* Finishes the end that pmud_region_record() left after `done` counters. */
PMUD_COLD void pmud_region_record_slow(struct pmud_region *region, uintptr_t done);
PMUD_COLD int pmud_feed_read_slow(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns);
/*
 * For a PMUD_SCOPE. `site` is NULL if its name is not a constant. By default every scope calls these two. If
 * they were cold, gcc would compile the code that the scope measures for size.
 */
PMUD_NO_PLT void pmud_scope_begin_slow(struct pmud_scope *scope, struct pmud_site *site, const char *name);
PMUD_NO_PLT void pmud_scope_end_slow(const struct pmud_scope *scope, uintptr_t number, const uint64_t *now);

/* A static analyser cannot follow values through assembly, and would call them uninitialised. */
#if !defined(__clang_analyzer__) || defined(PMUD_EXPORTING)

PMUD_INLINE uint64_t pmud_ticks(void)
{
        return pmud_arch_ticks();
}

/* Reads all counters, and tries once more after a context switch. */
PMUD_HELPER bool pmud_read_all(const struct pmud_lease_handle *lease, bool for_span, uint64_t *values)
{
        PMUD_WRITTEN(values, lease->n_counters * sizeof(*values));
        return pmud_arch_read_or_refresh(lease, for_span, values);
}

PMUD_INLINE int pmud_read(struct pmud_lease *lease, uint64_t *values)
{
        if (PMUD_LIKELY(pmud_read_all(PMUD_AS(struct pmud_lease_handle *, lease), false, values)))
                return 0;
        return pmud_read_slow(lease, values);
}

PMUD_INLINE int pmud_read_one(struct pmud_lease *lease, unsigned counter, uint64_t *value)
{
        const struct pmud_slot *slots = PMUD_AS(struct pmud_lease_handle *, lease)->slots;
        uint64_t fast, slow;

        if (PMUD_LIKELY(counter < PMUD_MAX_EVENTS) &&
            PMUD_LIKELY(pmud_arch_read_one(&slots[counter], pmud_arch_self(), &fast))) {
                *value = fast;
                return 0;
        }

        /* The slow path writes to a variable of its own, so that the caller's can stay in a register. */
        slow = 0;
        int result = pmud_read_one_slow(lease, counter, &slow);
        *value = slow;
        return result;
}

PMUD_INLINE int pmud_read_ordered(struct pmud_lease *lease, uint64_t *values)
{
        pmud_arch_fence();
        int result = pmud_read(lease, values);
        pmud_arch_fence();
        return result;
}

PMUD_INLINE uint64_t pmud_lease_epoch(const struct pmud_lease *lease)
{
        return PMUD_GET(PMUD_AS(const struct pmud_lease_handle *, lease)->epoch);
}

/* The histogram's bucket for a value; see PMUD_BUCKETS. */
PMUD_HELPER uint64_t pmud_bucket_of(uint64_t value)
{
#ifdef PMUD_ARCH_MEMORY_OPERANDS
        uint64_t shift = PMUD_TO(unsigned, 63 ^ __builtin_clzll(value >> 4 | 1));
#else
        uint64_t shift = PMUD_TO(uint64_t, 59 - __builtin_clzll(value | 16));
#endif

        return (shift << 4) + (value >> shift);
}

/* Loads a word that another thread may store. An atomic load would cost gcc one more instruction. */
PMUD_HELPER uint32_t pmud_peek(const volatile uint32_t *word)
{
        return PMUD_GET(*word);
}

/* Without a conditional compare, two branches are shorter than one. */
PMUD_HELPER bool pmud_region_is_outside(const struct pmud_region_counter *counter, uint64_t value)
{
#ifdef PMUD_ARCH_MEMORY_OPERANDS
        return PMUD_UNLIKELY(value < counter->min) || PMUD_UNLIKELY(value > counter->max);
#else
        return PMUD_UNLIKELY((value < counter->min) | (value > counter->max));
#endif
}

/* The number of a value's row; see PMUD_ROWS. */
PMUD_HELPER uint64_t pmud_row_of(uint64_t value)
{
        uint64_t row = PMUD_TO(uint64_t, __builtin_clzll(value | 16));

        /* Otherwise gcc keeps a second copy, of 32 bits. */
        __asm__("" : "+r"(row));
        return row;
}

/* Adds a value. False, with nothing added, if it lies outside min and max or its row is not in use. */
PMUD_HELPER bool pmud_region_add(struct pmud_region_page *page, struct pmud_region_counter *counter,
                                 uint64_t value)
{
        uint64_t row = pmud_row_of(value), entry = counter->rows[row];

        if (pmud_region_is_outside(counter, value) || PMUD_UNLIKELY(!entry))
                return false;

        uint64_t *bucket = PMUD_AS(uint64_t *, page) + (entry + (value << row >> 59));
        /* The stores stand together, since a jump between them leaves one value too many in the sum. */
#ifdef PMUD_ARCH_MEMORY_OPERANDS
        __asm__ __volatile__("" : "+r"(value) : "m"(*bucket));
        counter->sum += value;
        ++*bucket;
#else
        uint64_t sum = counter->sum + value, spans = *bucket + 1;

        counter->sum = sum;
        *bucket = spans;
#endif
        return true;
}

PMUD_HELPER struct pmud_region_work *pmud_region_work_of(struct pmud_region_handle *region)
{
        return PMUD_AS(struct pmud_region_work *, region + 1);
}

/* The step before a span is added to the counters. `sequence` is the page's, which is even. */
PMUD_HELPER void pmud_region_lock(struct pmud_region_handle *region, struct pmud_region_page *page,
                                  uint32_t sequence)
{
        PMUD_SET(region->epoch, PMUD_SPAN_NONE);
        PMUD_STORE(page->sequence, sequence + 1);
        pmud_barrier_before_writing();
}

/* The step after it. */
PMUD_HELPER void pmud_region_unlock(struct pmud_region_page *page, uint32_t sequence)
{
        PMUD_COMPILER_FENCE();
        page->count++;
        __atomic_store_n(&page->sequence, sequence + 2, __ATOMIC_RELEASE);
}

/* Copied as a struct, since gcc for RISC-V would call memcpy. */
struct __attribute__((__may_alias__)) pmud_first_values {
        uint64_t values[PMUD_SCOPE_INLINE_COUNTERS];
};

/*
 * Adds the span from the region's `start` to its `now`, and returns true. At a value that pmud_region_add()
 * refuses it stops, with the page's sequence odd and that counter in `*done`: only such a value can be
 * negative, and false. `first` is the first counter's value, `page` the region's, and `sequence` the page's.
 */
PMUD_HELPER bool pmud_region_record(struct pmud_region_handle *region, struct pmud_region_page *page,
                                    uint64_t first, uint32_t sequence, uintptr_t *done)
{
        struct pmud_region_counter *counter = PMUD_AS(struct pmud_region_counter *, page + 1);
        const uint64_t *start = region->start, *now = pmud_region_work_of(region)->now;
        uintptr_t n_counters = region->n_counters;

        pmud_region_lock(region, page, sequence);
        *done = 0;
        for (uint64_t value = first; pmud_region_add(page, counter++, value);
             value = now[*done] - start[*done])
                if (++*done == n_counters) {
                        pmud_region_unlock(page, sequence);
                        return true;
                }
        return false;
}

/* The same for two counters, such as cycles and instructions. Without the loop it takes a tenth less. */
PMUD_HELPER bool pmud_region_record_pair(struct pmud_region_handle *region, struct pmud_region_page *page,
                                         uint64_t first, uint64_t second, uint32_t sequence, uintptr_t *done)
{
        struct pmud_region_counter *counters = PMUD_AS(struct pmud_region_counter *, page + 1);

        pmud_region_lock(region, page, sequence);
        *done = 0;
        if (!pmud_region_add(page, &counters[0], first))
                return false;
        *done = 1;
        if (!pmud_region_add(page, &counters[1], second))
                return false;
        pmud_region_unlock(page, sequence);
        return true;
}

/*
 * Whether the library has to see a span that began in `epoch`, and has `first` in its first counter: to drop
 * it, to obey a reset, or since it may be slow. It also sees every 1,024th, or a region that has become
 * faster would keep its old idea of slow.
 */
PMUD_HELPER bool pmud_region_needs_library(struct pmud_region_handle *region,
                                           const struct pmud_lease_handle *lease, uint64_t epoch,
                                           uint64_t first)
{
        const struct pmud_region_page *page = region->page;
        const struct pmud_region_work *work = pmud_region_work_of(region);

#ifdef PMUD_ARCH_MEMORY_OPERANDS
        return PMUD_UNLIKELY(!(page->sequence & 2047)) || PMUD_UNLIKELY(first > work->keep_above) ||
               PMUD_UNLIKELY(epoch != lease->epoch) ||
               PMUD_UNLIKELY(pmud_peek(region->resets) != PMUD_GET(page->resets));
#else
        uint32_t resets = pmud_peek(region->resets), sequence = page->sequence,
                 obeyed = PMUD_GET(page->resets);
        uint64_t keep_above = work->keep_above, present = lease->epoch;

        /* With all loads done, a machine that has a conditional compare needs one branch. */
        return PMUD_UNLIKELY(!(sequence & 2047) || first > keep_above || epoch != present ||
                             resets != obeyed);
#endif
}

PMUD_INLINE void pmud_region_begin(struct pmud_region *region)
{
        struct pmud_region_handle *handle = PMUD_AS(struct pmud_region_handle *, region);

        if (PMUD_UNLIKELY(!handle))
                return;

        const struct pmud_region_work *work = pmud_region_work_of(handle);
        const struct pmud_lease_handle *lease = handle->lease;
        /* The epoch comes before the values, in case a signal handler raises it in between. */
        uint64_t epoch = PMUD_GET(lease->epoch);

        if (PMUD_LIKELY(!PMUD_GET(work->recording)) && PMUD_LIKELY(pmud_read_all(lease, true, handle->start)))
                PMUD_SET(handle->epoch, epoch);
        else
                pmud_region_begin_slow(region);
}

/* Reads the counters for an end, and marks it as recording. False if the library has to do that. */
PMUD_HELPER bool pmud_region_read_end(const struct pmud_lease_handle *lease, struct pmud_region_work *work)
{
        if (PMUD_UNLIKELY(PMUD_GET(work->recording)) || PMUD_UNLIKELY(!pmud_read_all(lease, true, work->now)))
                return false;
        PMUD_SET(work->recording, pmud_arch_stack());
        PMUD_COMPILER_FENCE();
        return true;
}

/*
 * Records a span that began in `epoch`. False if the library has to see the span. A scope's `start` is put
 * into the region first, where whoever finishes a half-added span needs it.
 */
PMUD_HELPER bool pmud_region_add_span(struct pmud_region_handle *handle,
                                      const struct pmud_lease_handle *lease, uint64_t epoch,
                                      const uint64_t *start, bool of_scope)
{
        struct pmud_region_work *work = pmud_region_work_of(handle);
        struct pmud_region_page *page = handle->page;
        uint64_t first = work->now[0] - start[0];
        uint32_t sequence = page->sequence;
        uintptr_t n_counters = handle->n_counters, done;
        bool is_whole;

#if defined(__aarch64__) && !defined(__clang__)
        /* This has gcc load what is needed below here already, where it can load pairs. */
        __asm__("" : "+r"(first) : "r"(work->now[1]), "r"(start[1]), "r"(n_counters));
#endif
        if (pmud_region_needs_library(handle, lease, epoch, first)) {
                PMUD_SET(work->recording, 0);
                return false;
        }
        if (n_counters == 2) {
                uint64_t first_start = start[0], second_start = start[1],
                         second = work->now[1] - second_start;

                if (of_scope) {
                        handle->start[0] = first_start;
                        handle->start[1] = second_start;
                }
                is_whole = pmud_region_record_pair(handle, page, first, second, sequence, &done);
        } else {
                if (of_scope && n_counters == 1)
                        handle->start[0] = start[0];
                else if (of_scope)
                        *PMUD_AS(struct pmud_first_values *, handle->start) =
                                *PMUD_AS(const struct pmud_first_values *, start);
                is_whole = pmud_region_record(handle, page, first, sequence, &done);
        }
        if (PMUD_UNLIKELY(!is_whole))
                pmud_region_record_slow(PMUD_AS(struct pmud_region *, handle), done);
        else {
                PMUD_COMPILER_FENCE();
                PMUD_SET(work->recording, 0);
        }
        return true;
}

PMUD_INLINE void pmud_region_end(struct pmud_region *region)
{
        struct pmud_region_handle *handle = PMUD_AS(struct pmud_region_handle *, region);

        if (PMUD_UNLIKELY(!handle))
                return;

        struct pmud_region_work *work = pmud_region_work_of(handle);
        const struct pmud_lease_handle *lease = handle->lease;
        /* A handler that ends the span before the mark is set makes the check of the epoch fail. */
        if (PMUD_UNLIKELY(!pmud_region_read_end(lease, work)))
                pmud_region_end_slow(region, PMUD_NULL);
        else if (PMUD_UNLIKELY(
                         !pmud_region_add_span(handle, lease, PMUD_GET(handle->epoch), handle->start, false)))
                pmud_region_end_slow(region, work->now);
}

PMUD_INLINE void pmud_region_cancel(struct pmud_region *region)
{
        if (region)
                PMUD_SET(PMUD_AS(struct pmud_region_handle *, region)->epoch, PMUD_SPAN_CANCELLED);
}

#ifndef PMUD_DISABLE
/* The calling thread's region for a site that has run, or NULL. */
PMUD_HELPER struct pmud_region_handle *pmud_site_region(struct pmud_site site)
{
        struct pmud_region *const *regions;

        PMUD_THREAD_FIELD(regions, site.thread, regions);
        return PMUD_AS(struct pmud_region_handle *, regions[site.number]);
}

/* The same for a begin, which also finds none while the thread needs the library. */
PMUD_HELPER struct pmud_region_handle *pmud_site_region_to_begin(struct pmud_site site)
{
        struct pmud_thread thread;

#ifdef PMUD_ARCH_MEMORY_OPERANDS
        PMUD_THREAD_FIELD(thread.regions, site.thread, regions);
        PMUD_THREAD_FIELD(thread.needs_library, site.thread, needs_library);
#else
        thread = *PMUD_AS(const struct pmud_thread *, pmud_arch_self() + PMUD_TO(uintptr_t, site.thread) - 1);
#endif

        struct pmud_region *region = thread.regions[site.number];
        if (PMUD_UNLIKELY(!region) || PMUD_UNLIKELY(PMUD_GET(*thread.needs_library)))
                return PMUD_NULL;
        return PMUD_AS(struct pmud_region_handle *, region);
}

/*
 * pmud_scope_begin(), for a `site` that always has the same name. It returns what would be `scope->site`, so
 * that this can stay in registers.
 */
PMUD_HELPER struct pmud_site pmud_scope_begin_at(struct pmud_scope *scope, struct pmud_site *site,
                                                 const char *name)
{
        struct pmud_site found = { PMUD_GET(site->thread), PMUD_GET(site->number) };
        uint64_t *start = scope->start;

        /* Otherwise gcc works the address out in each turn of a loop, and saves it for a second try. */
        __asm__("" : "+r"(start));
        if (PMUD_LIKELY(found.thread)) {
                struct pmud_region_handle *region = pmud_site_region_to_begin(found);

                if (PMUD_LIKELY(region) && PMUD_LIKELY(!pmud_region_work_of(region)->open_scope)) {
                        const struct pmud_lease_handle *lease = region->lease;

                        scope->epoch = lease->epoch;
                        if (PMUD_LIKELY(pmud_read_all(lease, true, start))) {
                                pmud_region_work_of(region)->open_scope = PMUD_AS(uintptr_t, scope);
                                return found;
                        }
                }
        }
        pmud_scope_begin_slow(scope, site, name);
        PMUD_WRITTEN(scope, sizeof(*scope));
        return scope->site;
}

/* It looks the region up anew, so it never touches another thread's. */
PMUD_HELPER void pmud_scope_end_at(const struct pmud_scope *scope, struct pmud_site site)
{
        if (PMUD_UNLIKELY(!site.thread))
                return;

        struct pmud_region_handle *handle = pmud_site_region(site);
        if (PMUD_UNLIKELY(!handle)) {
                pmud_scope_end_slow(scope, site.number, PMUD_NULL);
                return;
        }

        struct pmud_region_work *work = pmud_region_work_of(handle);
        const struct pmud_lease_handle *lease = handle->lease;
        if (PMUD_UNLIKELY(!pmud_region_read_end(lease, work))) {
                pmud_scope_end_slow(scope, site.number, PMUD_NULL);
                return;
        }
        if (PMUD_LIKELY(pmud_region_add_span(handle, lease, scope->epoch, scope->start, true)))
                work->open_scope = 0;
        else
                pmud_scope_end_slow(scope, site.number, work->now);
}

PMUD_INLINE void pmud_scope_end(struct pmud_scope *scope)
{
        pmud_scope_end_at(scope, scope->site);
}
#endif

PMUD_INLINE int pmud_feed_read(const struct pmud_feed *feed, uint64_t *values, uint64_t *time_ns)
{
        const struct pmud_feed_handle *handle = PMUD_AS(const struct pmud_feed_handle *, feed);
        const uint32_t *lock = handle->sequence;
        uint32_t sequence = __atomic_load_n(lock, __ATOMIC_ACQUIRE);
        const volatile struct pmud_feed_sample *sample = handle->samples[sequence & 1];

        if (PMUD_LIKELY(pmud_arch_ticks() < sample->deadline &&
                        sample->breaks == pmud_peek(&handle->breaks))) {
                const volatile uint64_t *from = PMUD_AS(const volatile uint64_t *, sample + 1);
                uint64_t *to = values;
                uint32_t left = handle->n_counters;

                __asm__("" : "+r"(to));
                do
                        *to++ = *from++;
                while (--left);
                if (time_ns)
                        *time_ns = sample->time_ns;
                pmud_barrier_after_reading();
                if (PMUD_LIKELY(PMUD_LOAD(*lock) == sequence))
                        return 0;
        }
        return pmud_feed_read_slow(feed, values, time_ns);
}

#endif

#endif
