#include <fcntl.h>
#include <linux/magic.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/text.h"
#include "base/util.h"
#include "client/report/regions.h"
#include "proto/page.h"

/* A process may have only 65,530 mappings, so regions that share a file share one. */
struct region_mapping {
        uint64_t file; /* 0 if it is one region's alone */
        unsigned references;
        char *start;
        size_t size;
};

static void *shared_mappings; /* by file */

static int compare_files(const void *a, const void *b)
{
        return COMPARE(((const struct region_mapping *)a)->file, ((const struct region_mapping *)b)->file);
}

/*
 * The size of a file that is safe to map, or else -1. A load from a mapping raises SIGBUS beyond the file's
 * end, and in a hole that hugetlbfs cannot fill.
 */
static off_t safe_size(int fd)
{
        int seals = fcntl(fd, F_GET_SEALS);
        struct statfs filesystem;
        struct stat status;

        if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &filesystem) < 0 ||
            filesystem.f_type != TMPFS_MAGIC || fstat(fd, &status) < 0)
                return -1;
        return status.st_size;
}

static void mapping_put(struct region_mapping *mapping)
{
        if (--mapping->references > 0)
                return;
        if (mapping->file)
                tdelete(mapping, &shared_mappings, compare_files);
        munmap(mapping->start, mapping->size);
        free(mapping);
}

/* A mapping that holds the region's page, which has `size` bytes. */
static int mapping_get(struct region_mapping **ret, const Pmud__Wire__Region *description, int fd,
                       size_t size)
{
        /* A file's first page is mapped alone, since it is often the only one and the file is far larger. */
        struct region_mapping made = { description->offset ? description->file : 0, 1 };
        struct region_mapping **found = made.file ? tfind(&made, &shared_mappings, compare_files) : NULL;
        off_t file_size = found ? (off_t)(*found)->size : safe_size(fd);

        if (file_size < (off_t)size || description->offset > (uint64_t)file_size - size ||
            description->offset % sizeof(uint64_t) != 0 || file_size > SSIZE_MAX)
                return -EBADF;
        if (found) {
                *ret = *found;
                (*ret)->references++;
                return 0;
        }

        made.size = description->offset ? (size_t)file_size : size;
        *ret = malloc(sizeof(made));
        made.start = *ret ? mmap(NULL, made.size, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
        if (made.start == MAP_FAILED) {
                free(*ret);
                return -ENOMEM;
        }
        **ret = made;
        if (made.file && !tsearch(*ret, &shared_mappings, compare_files))
                (*ret)->file = 0;
        return 0;
}

int region_new(struct region **ret, const Pmud__Wire__Region *description, int fd)
{
        size_t n;
        const struct pmud_page_counter *granted = pmud_counters_of(description->counters, &n);
        struct region_mapping *mapping;
        struct region *region;

        if (n == 0 || n > PMUD_MAX_EVENTS)
                return -EBADF;
        /* The size comes from the daemon's description, never from the page, which its owner can falsify. */
        int r = mapping_get(&mapping, description, fd, pmud_region_size(n, true));
        if (r < 0)
                return r;
        if (!(region = calloc(1, sizeof(*region) + n * sizeof(region->counters[0])))) {
                mapping_put(mapping);
                return -ENOMEM;
        }

        struct cgroup_names *runs_in = &region->target.runs_in;
        region->mapping = mapping;
        region->page = (const struct pmud_region_page *)(mapping->start + description->offset);
        region->target = (struct target){ .kind = TARGET_REGION,
                                          .region_id = description->id,
                                          .uid = description->uid,
                                          .pid = description->pid,
                                          .tid = description->tid };
        text_copy(region->target.label, sizeof(region->target.label), description->label ?: "");
        text_copy(region->target.region, sizeof(region->target.region), description->name ?: "");
        text_copy(runs_in->service, sizeof(runs_in->service), description->service ?: "");
        text_copy(runs_in->container, sizeof(runs_in->container), description->container ?: "");
        for (; region->n_counters < n; region->n_counters++)
                region->counters[region->n_counters] = named_counter_of(&granted[region->n_counters]);
        *ret = region;
        return 0;
}

void region_free(struct region *region)
{
        mapping_put(region->mapping);
        free(region->positions);
        free(region->slow_position);
        free(region);
}

void region_set_prune(struct region_set *set)
{
        size_t kept = 0;

        for (size_t i = 0; i < set->n_regions; i++)
                if (set->regions[i]->ended)
                        region_free(set->regions[i]);
                else
                        set->regions[kept++] = set->regions[i];
        set->n_regions = kept;
        set->any_ended = false;
}

void region_set_clear(struct region_set *set)
{
        while (set->n_regions > 0)
                region_free(set->regions[--set->n_regions]);
        free(take_pointer(&set->regions));
}

void region_follow_thread(struct region *region)
{
        region->target.tid =
                PMUD_LOAD(pmud_slow_page_of(region->page, region->n_counters)->tid) ?: region->target.tid;
}

static bool reset_is_pending(const struct region *region)
{
        /* The page can be ahead, if its thread has carried out a reset that came after our listing. */
        return (int32_t)(region->resets - __atomic_load_n(&region->page->resets, __ATOMIC_ACQUIRE)) > 0;
}

void region_read_all(const struct region *region, unsigned counter, struct pmud_summary *spans)
{
        if (reset_is_pending(region))
                pmud_summary_clear(spans);
        else
                pmud_summary_take(spans, region->page, counter);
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
        uint32_t clears = pmud_summary_take(spans, region->page, counter);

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
        uint64_t count = *(const volatile uint64_t *)&region->page->count;

        /* The thread counts a span before it updates the slow page. */
        pmud_barrier_after_reading();

        uint32_t clears = pmud_slow_take(&slow->kept, region->page, region->n_counters);
        slow->state = SLOW_READ;
        slow->spans_so_far = count;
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

/* Takes the totals and the spans of `before` out of `slow`, and moves `before` on. */
static void subtract_slow(struct slow_spans *slow, struct slow_position *before)
{
        uint64_t fingerprints[PMUD_KEPT_SPANS] = { 0 };
        unsigned n_new = 0;

        for (unsigned cause = 0; cause < PMUD_CAUSES; cause++) {
                struct cause_total *total = &slow->totals[cause], *old = &before->totals[cause];

                keep_rise(&total->head.count, &old->head.count);
                keep_rise(&total->head.excess, &old->head.excess);
                for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                        keep_rise(&total->sums[i], &old->sums[i]);
        }
        for (unsigned i = 0; i < slow->n_spans; i++) {
                bool is_new = true;

                fingerprints[i] = fingerprint(&slow->spans[i]);
                for (unsigned j = 0; j < PMUD_KEPT_SPANS; j++)
                        is_new &= before->fingerprints[j] != fingerprints[i];
                if (is_new)
                        slow->spans[n_new++] = slow->spans[i];
        }
        slow->n_spans = n_new;
        memcpy(before->fingerprints, fingerprints, sizeof(fingerprints));
}

int region_read_new_slow(struct region *region, struct slow_reading *ret)
{
        bool obsolete = reset_is_pending(region);
        uint32_t clears = take_slow(region, ret);
        struct slow_position *position = region->slow_position;

        /* The library judges a region's first spans again at each new one, so their causes may change. */
        if (ret->state == SLOW_READ && ret->spans_so_far <= PMUD_WORST_SPANS && !region->ended)
                clear_slow(ret, SLOW_PENDING);
        if (ret->state != SLOW_READ)
                return 0;

        bool is_first = !position || position->clears != clears;
        if (!position && !(position = region->slow_position = malloc(sizeof(*position))))
                return -ENOMEM;
        if (is_first)
                *position = (struct slow_position){ .clears = clears };
        subtract_slow(&ret->kept, position);
        if (is_first && obsolete)
                clear_slow(ret, SLOW_READ);
        return 0;
}
