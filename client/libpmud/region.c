/*
 * Regions, from the writer's side. A span is one pass from a begin to an end, and the region's page holds a
 * histogram of the spans for each counter. A span is dropped if the lease's epoch changed during it.
 *
 * Only the owner writes the page, but for the counts of dropped spans and for `resets`: a reset is pending
 * while that differs from the file's count, and the owner obeys it at its next end.
 *
 * An end marks the region as "recording" while it writes the page. A signal handler that finds the mark
 * leaves the region alone, and counts its span as dropped. If a handler has jumped out of that end, the next
 * call finishes its work.
 */
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/libpmud/region.h"

#define CALIBRATION_SPANS 32
/* In a region's `epoch`: the begin could not read the counters. */
#define SPAN_UNREAD (PMUD_SPAN_CANCELLED - 1)

PMUD_PIN_LAYOUT(offsetof(struct region, work) == sizeof(struct pmud_region_handle));

static bool reset_pending(const struct region *region)
{
        return PMUD_LOAD(*region->handle.resets) !=
               __atomic_load_n(&region->handle.page->resets, __ATOMIC_SEQ_CST);
}

static void forget_waiting_drops(struct region *region)
{
        for (unsigned reason = 0; reason <= DROP_UNMEASURED; reason++)
                PMUD_STORE(region->waiting[reason], 0);
}

/* Forgets the waiting drops if the daemon has asked for a reset since they came. */
static void expire_waiting_drops(struct region *region)
{
        uint32_t resets = PMUD_LOAD(*region->handle.resets);

        if (PMUD_LOAD(region->waiting_resets) != resets) {
                forget_waiting_drops(region);
                PMUD_STORE(region->waiting_resets, resets);
        }
}

static void add_drops(struct pmud_region_page *page, unsigned reason, uint64_t count)
{
        __atomic_fetch_add(&page->dropped, count, __ATOMIC_RELAXED);
        if (reason != DROP_UNMEASURED)
                __atomic_fetch_add(&page->dropped_by[reason], count, __ATOMIC_RELEASE);
}

static void publish_waiting_drops(struct region *region)
{
        expire_waiting_drops(region);
        for (unsigned reason = 0; reason <= DROP_UNMEASURED; reason++)
                add_drops(region->handle.page, reason,
                          __atomic_exchange_n(&region->waiting[reason], 0, __ATOMIC_SEQ_CST));
}

void pmud_region_drop(struct region *region, unsigned reason)
{
        if (!reset_pending(region)) {
                add_drops(region->handle.page, reason, 1);
                return;
        }
        expire_waiting_drops(region);
        __atomic_fetch_add(&region->waiting[reason], 1, __ATOMIC_SEQ_CST);
        if (!reset_pending(region))
                publish_waiting_drops(region);
}

static void clear(struct region *region)
{
        struct pmud_region_page *page = region->handle.page;

        /* It is odd already if a signal handler has jumped out of a clear. */
        if (page->clears % 2 == 0) {
                region->removed = page->removed + page->count + PMUD_LOAD(page->dropped);
                PMUD_COMPILER_FENCE();
                PMUD_STORE(page->clears, page->clears + 1);
        }
        pmud_barrier_before_writing();
        page->removed = region->removed;
        region->zero_buckets[0] = NULL;
        PMUD_STORE(page->dropped, 0);
        for (unsigned reason = 0; reason < PMUD_DROP_REASONS; reason++)
                PMUD_STORE(page->dropped_by[reason], 0);
        /* Acknowledge the reset early, so that one that is asked for during the clearing is obeyed too. */
        __atomic_store_n(&page->resets, PMUD_LOAD(*region->handle.resets), __ATOMIC_SEQ_CST);
        for (struct pmud_region_counter *counter = pmud_region_counters(page);
             counter != pmud_region_counters(page) + region->handle.n_counters; counter++) {
                memset(counter->rows, 0, sizeof(counter->rows));
                counter->min = UINT64_MAX;
                counter->max = counter->sum = 0;
        }
        page->count = 0;
        pmud_slow_log_clear(&region->slow);
        /* No more than that, since the pages behind may never have been touched. */
        size_t head = pmud_region_head_size(region->handle.n_counters);
        memset((char *)page + head, 0, MIN(page->used, pmud_region_size(region->handle.n_counters) - head));
        PMUD_COMPILER_FENCE();
        page->used = 0;
        region->work.keep_above = pmud_slow_log_limit(&region->slow);
        publish_waiting_drops(region);
        __atomic_store_n(&page->clears, page->clears + 1, __ATOMIC_RELEASE);
}

static uint64_t span_value(const struct region *region, unsigned counter)
{
        return region->work.now[counter] - region->handle.start[counter];
}

/*
 * Finishes a span that is in the first `done` counters, while the page's sequence is odd. A value is negative
 * if a signal handler began the region anew after the end had read the counters. Then the span is taken out,
 * and this returns false.
 */
static bool finish_span(struct region *region, unsigned done)
{
        struct pmud_region_page *page = region->handle.page;
        struct pmud_region_counter *counters = pmud_region_counters(page);
        bool negative = false;

        for (unsigned i = done; i < region->handle.n_counters; i++)
                negative |= (int64_t)span_value(region, i) < 0;

        if (negative) {
                while (done-- > 0) {
                        --*pmud_counter_admit(page, region->handle.n_counters, done,
                                              span_value(region, done));
                        counters[done].sum -= span_value(region, done);
                }
                pmud_region_drop(region, PMUD_DROP_UNPAIRED);
        } else {
                /* Those buckets may be about to move. */
                region->zero_buckets[0] = NULL;
                for (; done < region->handle.n_counters; done++) {
                        pmud_counter_admit(page, region->handle.n_counters, done, span_value(region, done));
                        PMUD_COMPILER_FENCE();
                        pmud_region_add(page, &counters[done], span_value(region, done));
                }
                PMUD_COMPILER_FENCE();
                page->count++;
        }
        __atomic_store_n(&page->sequence, page->sequence + 1, __ATOMIC_RELEASE);
        return !negative;
}

static uint64_t spans_in_buckets(const struct region *region, unsigned counter)
{
        const struct pmud_region_counter *of = &pmud_region_counters(region->handle.page)[counter];
        struct bucket_view view = { of->min, of->max };
        uint64_t spans = 0;

        pmud_view_of_page(&view, region->handle.page, region->handle.n_counters, counter);
        for (unsigned i = pmud_bucket_of(view.min); i <= pmud_bucket_of(view.max); i++)
                spans += *view_bucket(&view, i);
        return spans;
}

/* Finishes what an abandoned end left half done. Its span is then in all counters or in none. */
static void repair(struct region *region)
{
        struct pmud_region_page *page = region->handle.page;
        unsigned done = 0;

        if (page->clears % 2)
                clear(region);
        pmud_slow_log_repair(&region->slow);
        if (page->sequence % 2 == 0)
                return;

        while (done < region->handle.n_counters && spans_in_buckets(region, done) > page->count)
                done++;
        if (done > 0)
                finish_span(region, done);
        else
                __atomic_store_n(&page->sequence, page->sequence + 1, __ATOMIC_RELEASE);
}

static void set_recording(struct region *region, uintptr_t stack)
{
        PMUD_COMPILER_FENCE();
        PMUD_SET(region->work.recording, stack);
        PMUD_COMPILER_FENCE();
}

/* Whether the owner's call at `stack` runs in a signal handler that has interrupted a recording. */
static bool interrupts_recording(struct region *region, const struct lease *lease, uintptr_t stack)
{
        uintptr_t recording = region->work.recording;

        if (!recording)
                return false;
        if (!pmud_call_is_abandoned(lease, recording, stack))
                return true;
        set_recording(region, stack);
        repair(region);
        set_recording(region, 0);
        return false;
}

/*
 * Counts a begin or an end on another thread, and puts `epoch` in place of the owner's open span: that span's
 * own end may be this call, and the owner's next end another span's. The store may race with the owner's,
 * and either order is right.
 */
static void drop_from_other_thread(struct region *region, uint64_t epoch)
{
        const struct lease *lease = lease_unless_forked(region->handle.lease);

        /* A forked child shares the page, but its calls are not this process's. */
        if (!lease)
                return;
        PMUD_STORE(region->handle.epoch, epoch);
        pmud_region_drop(region, PMUD_DROP_OTHER_THREAD);

        /* An owner who has ended will never obey a reset. */
        if (!__atomic_load_n(&lease->owner, __ATOMIC_ACQUIRE) && reset_pending(region) &&
            !__atomic_test_and_set(&region->clearing, __ATOMIC_ACQUIRE)) {
                if (reset_pending(region))
                        clear(region);
                __atomic_clear(&region->clearing, __ATOMIC_RELEASE);
        }
}

void pmud_region_begin_slow(struct pmud_region *public)
{
        struct region *region = region_of(public);
        const struct lease *lease = lease_if_owner(region->handle.lease);
        uint64_t epoch = SPAN_UNREAD;

        /* This span is counted now, so if its end comes on the owner, that must not count it again. */
        if (!lease)
                drop_from_other_thread(region, PMUD_SPAN_CANCELLED);
        else if (!interrupts_recording(region, lease, CALLER_STACK)) {
                pmud_lease_read_span(lease->handle, region->handle.start, &epoch, CALLER_STACK);
                PMUD_SET(region->handle.epoch, epoch);
        }
}

/* Shows the span that has just been recorded to the log of slow spans. */
static __attribute__((noinline)) void keep_if_slow(struct region *region, const struct lease *lease,
                                                   const uint64_t *start, const uint64_t *now,
                                                   const struct off_cpu *known)
{
        uint64_t values[PMUD_MAX_EVENTS];
        struct recorder_wait waits[RECORDER_WAITS];
        struct off_cpu off = { 0 };

        for (unsigned i = 0; i < region->handle.n_counters; i++)
                values[i] = span_value(region, i);
        if (!known) {
                lease_add_off_cpu(lease, start, now, &off, waits);
                off.collected = pmud_collections_since(lease, start);
        }
        pmud_region_set_learn(region->set);
        pmud_slow_log_add(&region->slow, values, known ?: &off, lease->clocks);
        region->work.keep_above = pmud_slow_log_limit(&region->slow);
}

/*
 * Records or drops a span, in every case. `now` is NULL if the counters could not be read. Returns whether
 * the span was recorded.
 */
static bool end_span(struct region *region, const uint64_t *now)
{
        struct pmud_region_handle *handle = &region->handle;
        uint64_t epoch = PMUD_GET(handle->epoch);
        uintptr_t done;

        PMUD_SET(handle->epoch, PMUD_SPAN_NONE);
        if (reset_pending(region))
                clear(region);
        if (epoch == PMUD_SPAN_CANCELLED)
                return false;
        if (!now || epoch != handle->lease->epoch) {
                pmud_region_drop(region, epoch == PMUD_SPAN_NONE ? PMUD_DROP_UNPAIRED : DROP_UNMEASURED);
                return false;
        }

        for (unsigned i = 0; i < region->handle.n_counters; i++)
                region->work.now[i] = now[i];
        PMUD_COMPILER_FENCE();
        return pmud_region_record(handle, handle->page, span_value(region, 0), handle->page->sequence,
                                  &done) ||
               finish_span(region, done);
}

void pmud_region_end_slow(struct pmud_region *public, const uint64_t *now)
{
        uintptr_t stack = CALLER_STACK;
        struct region *region = region_of(public);
        const struct lease *lease = lease_if_owner(region->handle.lease);
        uint64_t values[PMUD_MAX_EVENTS], epoch;

        if (!lease)
                drop_from_other_thread(region, PMUD_SPAN_NONE);
        else if (interrupts_recording(region, lease, stack))
                pmud_region_drop(region, PMUD_DROP_UNPAIRED);
        else {
                if (!now && PMUD_GET(region->handle.epoch) != PMUD_SPAN_CANCELLED &&
                    pmud_lease_read_span(lease->handle, values, &epoch, stack) == 0)
                        now = values;
                set_recording(region, stack);
                if (end_span(region, now))
                        keep_if_slow(region, lease, region->handle.start, region->work.now, NULL);
                set_recording(region, 0);
        }
}

void pmud_region_end_from(struct region *region, const uint64_t *start, uint64_t epoch, const uint64_t *now,
                          const struct off_cpu *off, uintptr_t stack)
{
        const struct lease *lease = lease_unless_forked(region->handle.lease);
        uint64_t values[PMUD_MAX_EVENTS], unused;

        if (interrupts_recording(region, lease, stack)) {
                pmud_region_drop(region, PMUD_DROP_UNPAIRED);
                return;
        }
        if (!now && pmud_lease_read_span(lease->handle, values, &unused, stack) == 0)
                now = values;
        set_recording(region, stack);
        memcpy(region->handle.start, start, region->handle.n_counters * sizeof(*start));
        region->handle.epoch = epoch;
        if (end_span(region, now) &&
            (span_value(region, 0) > region->work.keep_above ||
             region->handle.page->count >= region->slow.review_at || (off && off->late)))
                keep_if_slow(region, lease, start, now, off);
        set_recording(region, 0);
}

void pmud_region_drop_own(struct region *region, unsigned reason, uintptr_t stack)
{
        if (reset_pending(region) &&
            !interrupts_recording(region, lease_unless_forked(region->handle.lease), stack)) {
                set_recording(region, stack);
                clear(region);
                set_recording(region, 0);
        }
        pmud_region_drop(region, reason);
}

void pmud_region_record_slow(struct pmud_region *public, uintptr_t done)
{
        struct region *region = region_of(public);

        finish_span(region, done);
        set_recording(region, 0);
}

void pmud_region_reset(struct pmud_region *public)
{
        struct region *region = region_of(public);

        if (!region || !lease_unless_forked(region->handle.lease))
                return;
        forget_waiting_drops(region);
        /* Put the region's count of resets behind the file's, which only rises, so they differ. */
        PMUD_STORE(region->handle.page->resets, PMUD_LOAD(*region->handle.resets) - 1);
}

/* Measures empty spans. It also brings in the code that a span runs, the slow paths' too. */
static void calibrate(struct region *region, void (*empty)(struct region *))
{
        struct pmud_region_page *page = region->handle.page;

        clear(region);
        pmud_region_begin_slow((struct pmud_region *)region);
        pmud_region_end_slow((struct pmud_region *)region, NULL);
        region->work.keep_above = UINT64_MAX;
        for (int i = 0; i < CALIBRATION_SPANS; i++)
                empty(region);
        for (struct pmud_region_counter *counter = pmud_region_counters(page);
             counter != pmud_region_counters(page) + region->handle.n_counters; counter++)
                counter->overhead = page->count ? counter->min : 0;
        clear(region);
        page->removed = 0;
}

bool pmud_region_set_init(struct region_set *set, struct region_file *file, const struct lease *lease)
{
        unsigned n_counters = lease->n_counters - lease->n_hidden;
        struct pmud_page_counter *counters =
                pmud_arena_take(&file->arena, n_counters * sizeof(*counters), &set->counters_at);

        if (!counters)
                return false;
        for (unsigned i = 0; i < n_counters; i++) {
                counters[i] = *lease->counters[i].published;
                pmud_roles_add(&set->roles, &counters[i], i);
        }
        set->file = file;
        set->lease = lease->handle;
        set->n_counters = n_counters;
        return true;
}

void pmud_region_set_take_over(struct region_set *set, uint32_t tid)
{
        struct region *region;

        set->tid = tid;
        SLIST_FOREACH(region, &set->regions, link) {
                PMUD_STORE(region->slow.page->tid, tid);
                /* The earlier thread may have been cancelled in mid-write. */
                if (region->work.recording)
                        repair(region);
                region->work.recording = 0;
        }
}

bool pmud_region_init(struct region *region, struct region_set *set, const char *name)
{
        struct region_record *record =
                pmud_arena_take(&set->file->arena, region_record_size(set->n_counters), &region->page_at);

        if (!record)
                return false;
        *record = (struct region_record){ .counters_at = set->counters_at, set->n_counters, set->thread };
        text_copy(record->name, sizeof(record->name), name);

        size_t distance = region_page_distance(name);
        struct pmud_region_page *page = (struct pmud_region_page *)((char *)record + distance);
        region->page_at += distance;
        region->set = set;
        region->name = name;
        region->handle =
                (struct pmud_region_handle){ set->lease, page, &set->file->header->resets, set->n_counters };
        region->slow = (struct slow_log){ pmud_slow_page_of(page, set->n_counters), page, &set->roles,
                                          set->n_counters };
        region->slow.page->tid = set->tid;
        mark_initialized(region, sizeof(*region));
        return true;
}

void pmud_region_publish(struct region *region, struct region_set *set, void (*empty)(struct region *))
{
        struct region_file_header *header = set->file->header;
        size_t distance = region_page_distance(region->name);
        struct region_record *record = (struct region_record *)((char *)region->handle.page - distance);
        uint64_t older = PMUD_LOAD(header->newest);

        calibrate(region, empty);
        SLIST_INSERT_HEAD(&set->regions, region, link);
        do
                record->older = older;
        while (!__atomic_compare_exchange_n(&header->newest, &older, region->page_at - distance, true,
                                            __ATOMIC_RELEASE, __ATOMIC_RELAXED));
        __atomic_fetch_add(&header->region_bytes, region_record_size(set->n_counters), __ATOMIC_RELAXED);
        __atomic_fetch_add(&header->n_regions, 1, __ATOMIC_RELAXED);
}

const char *pmud_region_name(const struct pmud_region *region)
{
        return region ? region_of(region)->name : "";
}

uint64_t pmud_region_overhead(const struct pmud_region *public, unsigned counter)
{
        const struct region *region = region_of(public);

        return region && counter < region->handle.n_counters
                       ? pmud_region_counters(region->handle.page)[counter].overhead
                       : 0;
}

int pmud_summary_add(struct pmud_summary *summary, const struct pmud_region *public, unsigned counter)
{
        const struct region *region = region_of(public);
        struct pmud_summary taken;

        if (region && counter >= region->handle.n_counters)
                return -EINVAL;
        if (region && !reset_pending(region)) {
                pmud_summary_take(&taken, region->handle.page, region->handle.n_counters, counter);
                pmud_summary_merge(summary, &taken);
        }
        return 0;
}
