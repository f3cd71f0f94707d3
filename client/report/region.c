#include <sys/param.h>

#include "client/report/packed.h"

/* No span counts less than an empty one did, divided by this, unless its counter stands still. */
#define EMPTY_SPAN_PARTS 4

/* The slow spans, as far as read_new_slow() has returned them. */
struct slow_position {
        uint32_t clears, first_used;
        struct cause_total totals[PMUD_CAUSES];
        struct pmud_place_total places[PMUD_PLACES];
        uint64_t fingerprints[PMUD_KEPT_SPANS];
};

struct target region_target(const struct region *region)
{
        struct target target = region->file->target;

        target.tid = region->target.tid;
        target.thread = region->target.thread;
        memcpy(target.region, region->target.region, sizeof(target.region));
        return target;
}

static bool reset_is_pending(const struct region *region)
{
        return pmud_region_reader_awaits_reset(&region->file->reader, region->page_at);
}

/* Overwrites `*ret` with one counter's spans so far: none while a reset is pending. 0 or -ENOMEM. */
static int read_all(const struct region *region, unsigned counter, struct histogram *ret)
{
        struct pmud_summary spans;

        *ret = (struct histogram){ 0 };
        if (reset_is_pending(region))
                return 0;
        pmud_summary_take(&spans, region->page, region->n_counters, counter);
        return histogram_from_summary(ret, &spans);
}

/* The same for those that no earlier call has returned. `*ret_removed` is how many more a reset has taken. */
static int read_new(struct region *region, unsigned counter, struct histogram *ret, uint64_t *ret_removed)
{
        *ret_removed = 0;
        *ret = (struct histogram){ 0 };
        region->positions = region->positions ?: calloc(region->n_counters, sizeof(*region->positions));
        if (!region->positions)
                return -ENOMEM;

        struct region_position *position = &region->positions[counter];
        struct pmud_summary spans;
        bool obsolete = reset_is_pending(region);
        uint32_t clears = pmud_summary_take(&spans, region->page, region->n_counters, counter);

        if (clears % 2) /* the page is being cleared */
                return 0;

        bool is_first = !position->is_set || position->clears != clears;
        if (is_first) {
                uint64_t accounted = position->removed + position->summary.count + position->summary.dropped;

                *ret_removed = spans.removed - MIN(accounted, spans.removed) +
                               (obsolete ? spans.count + spans.dropped : 0);
                histogram_clear(&position->summary);
                *position = (struct region_position){ true, clears, spans.removed };
        }

        int r = histogram_from_summary(ret, &spans) ?: histogram_subtract(ret, &position->summary);
        if (is_first && obsolete)
                histogram_clear(ret);
        return r;
}

static void clear_slow(struct slow_reading *slow, int state)
{
        memset(slow, 0, sizeof(*slow));
        slow->state = state;
}

/* Returns the page's `clears`. */
static uint32_t take_slow(const struct region *region, struct slow_reading *slow)
{
        uint32_t clears = pmud_slow_take(&slow->kept, region->page, region->n_counters);

        for (unsigned i = 0; i < FIRST_SPANS; i++)
                if (slow->kept.first_used & 1U << i)
                        slow->kept.first[i].head.tid =
                                mapped_file_thread(region->file, slow->kept.first[i].head.tid);
        for (struct slow_span *span = slow->kept.spans; span < slow->kept.spans + slow->kept.n_spans; span++)
                span->head.tid = mapped_file_thread(region->file, span->head.tid);
        slow->state = SLOW_READ;
        slow->was_cleared = false;
        if (clears % 2)
                clear_slow(slow, SLOW_UNREAD);
        return clears;
}

void region_read_all_slow(const struct region *region, struct slow_reading *ret)
{
        if (reset_is_pending(region))
                clear_slow(ret, SLOW_READ);
        else
                take_slow(region, ret);
}

/* Tells one span from the others of its page. It is never 0, and leaves out the cause, which may change. */
static uint64_t fingerprint(const struct slow_span *span)
{
        const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
        uint64_t hash = span->head.time_ns * odd + span->head.tag;

        for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                hash = (hash ^ hash >> 32) * odd + span->values[i];
        return hash ?: 1;
}

/* A place that has displaced the earlier one is new as a whole. */
static void subtract_place(struct pmud_place_total *total, struct pmud_place_total *before)
{
        if (!pmud_place_is_same(&total->place, &before->place) || total->inherited != before->inherited) {
                *before = *total;
                return;
        }
        keep_rise(&total->place.excess, &before->place.excess);
        keep_rise(&total->count, &before->count);
}

/* Takes the totals and the spans of `before` out of `slow`, and moves `before` on. */
static void subtract_slow(struct slow_spans *slow, struct slow_position *before)
{
        uint64_t fingerprints[PMUD_KEPT_SPANS] = { 0 };
        unsigned n_new = 0;

        for (unsigned cause = 0; cause < PMUD_CAUSES; cause++) {
                struct cause_total *total = &slow->totals[cause], *old = &before->totals[cause];

                keep_rise(&total->head.count, &old->head.count);
                keep_rise(&total->head.excess, &old->head.excess);
                keep_rise(&total->head.late, &old->head.late);
                keep_rise(&total->head.with_wakeups, &old->head.with_wakeups);
                for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                        keep_rise(&total->sums[i], &old->sums[i]);
        }
        for (unsigned i = 0; i < PMUD_PLACES; i++)
                subtract_place(&slow->places[i], &before->places[i]);
        for (unsigned i = 0; i < slow->n_spans; i++) {
                bool is_new = true;

                fingerprints[i] = fingerprint(&slow->spans[i]);
                for (unsigned j = 0; j < PMUD_KEPT_SPANS; j++)
                        is_new &= before->fingerprints[j] != fingerprints[i];
                if (is_new)
                        slow->spans[n_new++] = slow->spans[i];
        }
        slow->n_spans = n_new;
        slow->first_used &= ~before->first_used;
        before->first_used |= slow->first_used;
        memcpy(before->fingerprints, fingerprints, sizeof(fingerprints));
}

static int read_new_slow(struct region *region, struct slow_reading *ret)
{
        bool obsolete = reset_is_pending(region);
        uint32_t clears = take_slow(region, ret);
        struct slow_position position, before;

        if (ret->state != SLOW_READ)
                return 0;
        if (region->slow_position)
                sparse_copy_read(region->slow_position, &before, sizeof(before));

        bool was_cleared = region->slow_position && before.clears != clears,
             is_first = !region->slow_position || was_cleared;
        position = is_first ? (struct slow_position){ .clears = clears } : before;
        subtract_slow(&ret->kept, &position);
        if (is_first || memcmp(&position, &before, sizeof(position)) != 0) {
                free(region->slow_position);
                if (!(region->slow_position = sparse_copy_new(&position, sizeof(position))))
                        return -ENOMEM;
        }
        if (is_first && obsolete)
                clear_slow(ret, SLOW_READ);
        ret->was_cleared = was_cleared;
        return 0;
}

static void drop_spans(struct histogram *spans)
{
        uint64_t dropped = spans->dropped;

        add_saturating(&dropped, spans->count);
        histogram_clear(spans);
        spans->dropped = dropped;
}

uint32_t region_untimed(const struct region *region)
{
        return PMUD_LOAD(region->file->reader.header->ticks_fault) == TICKS_SOUND
                       ? 0
                       : region->counter_set->use_ticks;
}

/* Drops all spans of those counters, and returns a bit for each. */
static uint32_t drop_untimed(const struct region *region, struct histogram *spans, struct losses *lost)
{
        uint32_t untimed = region_untimed(region);

        if (untimed)
                losses_add(lost, LOSS_UNSTABLE_TICKS, spans[__builtin_ctz(untimed)].count,
                           &region->file->target,
                           ticks_fault_text(PMUD_LOAD(region->file->reader.header->ticks_fault)));
        for (unsigned i = 0; i < region->n_counters; i++)
                if (untimed & 1U << i)
                        drop_spans(&spans[i]);
        return untimed;
}

/* Drops all spans of the counters that stood still, since it is not known which of them are short. */
static uint32_t drop_stalled(struct region_set *set, const struct region *region, struct histogram *spans,
                             bool only_new, struct losses *lost)
{
        const volatile struct pmud_region_counter *on_page = (const void *)(region->page + 1);
        /* A file's id is the time at which the daemon took it. Nothing says when it was last reset. */
        bool is_from_start = !only_new && PMUD_LOAD(region->file->reader.header->resets) == 0;
        uint64_t age_ns = is_from_start ? clock_ns(CLOCK_BOOTTIME) - region->file->id : 0;
        struct judged_count judged[PMUD_MAX_EVENTS] = { 0 };
        uint64_t ran_ns = 0;

        for (unsigned i = 0; i < region->n_counters; i++)
                if (counter_meaning(&region->counters[i]) == MEANS_TIME_ON_CPU)
                        ran_ns = MAX(ran_ns, spans[i].sum);
        for (unsigned i = 0; i < region->n_counters; i++)
                if (spans[i].count > 0)
                        judged[i] = (struct judged_count){
                                &region->counters[i],
                                spans[i].sum,
                                ran_ns,
                                .has_empty_span = spans[i].min < on_page[i].overhead / EMPTY_SPAN_PARTS,
                                .age_ns = age_ns,
                        };

        uint32_t stalled = standstill_find(&set->standstill, judged, region->n_counters);
        for (unsigned i = 0; i < region->n_counters; i++) {
                if (!(stalled & 1U << i))
                        continue;
                losses_add(lost, LOSS_STALLED, spans[i].count, &region->file->target,
                           region->counters[i].name);
                drop_spans(&spans[i]);
        }
        return stalled;
}

int region_read(struct region_report *regions, struct region *region, struct histogram *spans,
                struct slow_reading *slow, uint32_t *stalled)
{
        /* The slow spans come first, so that the distributions lack none of them. */
        if (regions->explain && !regions->only_new)
                region_read_all_slow(region, slow);
        else if (regions->explain && read_new_slow(region, slow) < 0)
                return -ENOMEM;

        for (unsigned i = 0; i < region->n_counters; i++) {
                uint64_t removed = 0;

                if (!region_repeats(region, i) &&
                    (regions->only_new ? read_new(region, i, &spans[i], &removed)
                                       : read_all(region, i, &spans[i])) < 0)
                        return -ENOMEM;
                if (i == 0 && removed > 0 && !region->file->has_unread_past)
                        losses_add(&regions->report.lost, LOSS_RESET, removed, &region->file->target,
                                   region->target.region);
        }

        uint32_t untimed = drop_untimed(region, spans, &regions->report.lost);
        *stalled = drop_stalled(region->file->set, region, spans, regions->only_new, &regions->report.lost);
        /* The slow spans hold those counters' values too, and their causes rest on them. */
        if ((untimed || *stalled) && regions->explain) {
                memset(&slow->kept, 0, sizeof(slow->kept));
                slow->state = SLOW_UNREAD;
        }
        return 0;
}
