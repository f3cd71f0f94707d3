#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/text.h"
#include "base/util.h"
#include "client/report/region.h"

/* A load from a mapping raises SIGBUS beyond the file's end, and in a hole that hugetlbfs cannot fill. */
static bool safe_to_map(int fd, size_t size)
{
        int seals = fcntl(fd, F_GET_SEALS);
        struct statfs filesystem;
        struct stat status;

        return seals >= 0 && (seals & F_SEAL_SHRINK) && fstatfs(fd, &filesystem) == 0 &&
               filesystem.f_type == TMPFS_MAGIC && fstat(fd, &status) == 0 && status.st_size >= (off_t)size;
}

int region_new(struct region **ret, const Pmud__Wire__Region *description, int fd)
{
        size_t n = description->n_events;
        struct region *region;
        void *page;

        /* The size comes from the daemon's description, never from the page, which its owner can falsify. */
        if (n == 0 || n > PMUD_MAX_EVENTS || !safe_to_map(fd, pmud_region_page_size(n)))
                return -EBADF;
        region = calloc(1, sizeof(*region) + n * sizeof(region->counters[0]));
        page = region ? mmap(NULL, pmud_region_page_size(n), PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
        if (page == MAP_FAILED) {
                free(region);
                return -ENOMEM;
        }

        region->page = page;
        region->target = (struct target){ .kind = TARGET_REGION,
                                          .region_id = description->id,
                                          .uid = description->uid,
                                          .pid = description->pid,
                                          .tid = description->tid };
        text_copy(region->target.label, sizeof(region->target.label), description->label ?: "");
        text_copy(region->target.region, sizeof(region->target.region), description->name ?: "");
        for (; region->n_counters < n; region->n_counters++)
                region->counters[region->n_counters] =
                        named_counter_of(description->events[region->n_counters]);
        *ret = region;
        return 0;
}

void region_free(struct region *region)
{
        munmap((void *)region->page, pmud_region_page_size(region->n_counters));
        free(region->positions);
        free(region);
}

static bool reset_is_pending(const struct region *region)
{
        /* The page can be ahead, if its thread has obeyed a reset that came after our listing. */
        return (int32_t)(region->resets - __atomic_load_n(&region->page->resets, __ATOMIC_ACQUIRE)) > 0;
}

void region_read_all(const struct region *region, unsigned counter, struct pmud_summary *spans)
{
        if (reset_is_pending(region))
                pmud_summary_clear(spans);
        else
                pmud_summary_take(spans, region->page, counter);
}

/* Leaves in `figure` its rise over `highest`. One that has fallen adds nothing until it is higher again. */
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
