#include <sys/param.h>

#include "client/report/regions.h"

static bool reset_is_pending(const struct region *region)
{
        return pmud_region_reader_awaits_reset(&region->file->reader, region->offset);
}

void region_read_all(const struct region *region, unsigned counter, struct pmud_summary *spans)
{
        if (reset_is_pending(region))
                pmud_summary_clear(spans);
        else
                pmud_summary_take(spans, region->page, region->n_counters, counter);
}

/* Replaces `figure` by how far it is above `highest`, or by 0, and raises `highest` by as much. */
static void keep_rise(uint64_t *figure, uint64_t *highest)
{
        *figure = *figure > *highest ? *figure - *highest : 0;
        *highest += *figure;
}

/*
 * Takes the spans of `before` out of `spans`, and moves `before` on. A page has only the extremes of all
 * time. Those of the new spans are exact if they set a record, and otherwise come from their buckets.
 */
static void subtract(struct pmud_summary *spans, struct pmud_summary *before)
{
        uint64_t least = UINT64_MAX, most = 0, old_min = before->min, old_max = before->max;
        bool had_spans = before->count > 0;

        before->min = spans->min;
        before->max = spans->max;
        keep_rise(&spans->count, &before->count);
        keep_rise(&spans->dropped, &before->dropped);
        for (unsigned i = 0; i < PMUD_DROP_REASONS; i++)
                keep_rise(&spans->dropped_by[i], &before->dropped_by[i]);
        keep_rise(&spans->sum, &before->sum);
        for (unsigned i = 0; i < PMUD_BUCKETS; i++) {
                keep_rise(&spans->buckets[i], &before->buckets[i]);
                if (spans->buckets[i] > 0) {
                        most = pmud_bucket_middle(i);
                        least = MIN(least, most);
                }
        }
        if (spans->count == 0 || !had_spans)
                return;

        uint64_t mean = spans->sum / spans->count, mean_rounded_up = mean + (spans->sum % spans->count > 0);
        if (spans->count == 1)
                least = most = mean;
        if (spans->min >= old_min)
                spans->min = MAX(MIN(least, mean), spans->min);
        if (spans->max <= old_max)
                spans->max = MAX(MIN(most, spans->max), mean_rounded_up);
}

int region_read_new(struct region *region, unsigned counter, struct pmud_summary *spans)
{
        region->positions = region->positions ?: calloc(region->n_counters, sizeof(*region->positions));
        if (!region->positions)
                return -ENOMEM;

        struct region_position *position = &region->positions[counter];
        bool obsolete = reset_is_pending(region);
        uint32_t clears = pmud_summary_take(spans, region->page, region->n_counters, counter);

        if (clears % 2) /* the page is being cleared, and `spans` is empty */
                return 0;
        if (position->is_set && position->clears == clears) {
                subtract(spans, &position->summary);
                return 0;
        }
        *position = (struct region_position){ true, clears, *spans };
        if (obsolete)
                pmud_summary_clear(spans);
        return 0;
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

        for (struct slow_span *span = slow->kept.first; span < slow->kept.first + FIRST_SPANS; span++)
                span->head.tid = mapped_file_thread(region->file, span->head.tid);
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

int region_read_new_slow(struct region *region, struct slow_reading *ret)
{
        bool obsolete = reset_is_pending(region);
        uint32_t clears = take_slow(region, ret);
        struct slow_position *position = region->slow_position;

        if (ret->state != SLOW_READ)
                return 0;

        bool was_cleared = position && position->clears != clears, is_first = !position || was_cleared;
        if (!position && !(position = region->slow_position = malloc(sizeof(*position))))
                return -ENOMEM;
        if (is_first)
                *position = (struct slow_position){ .clears = clears };
        subtract_slow(&ret->kept, position);
        if (is_first && obsolete)
                clear_slow(ret, SLOW_READ);
        ret->was_cleared = was_cleared;
        return 0;
}
