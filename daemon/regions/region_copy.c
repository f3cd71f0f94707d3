#include <fcntl.h>
#include <string.h>

#include "daemon/kernel/process.h"
#include "daemon/regions/region.h"
#include "daemon/regions/region_copy.h"
#include "proto/summary.h"

#define COPIES_MAX 16384 /* for one user's viewers; each is an fd of the daemon's */
#define READ_ATTEMPTS 8
/* A viewer's copies are refreshed a part at a time, so that requests are served in between. */
#define TURNS_PER_SECOND 10
#define TURN_US (1000000 / TURNS_PER_SECOND)

/* A process that has copies. */
struct copy_viewer {
        LIST_ENTRY(copy_viewer) link;
        struct caller who;
        sd_event_source *end, *timer;
        TAILQ_HEAD(, region_copy) copies; /* the next to be refreshed comes first */
        unsigned n_copies;
};

struct region_copy {
        TAILQ_ENTRY(region_copy) link;
        LIST_ENTRY(region_copy) sibling;
        struct copy_viewer *viewer;
        const struct region *region;
        int fd;
        struct pmud_region_page head; /* the original's, when it was last copied at rest */
};

static size_t size_of(const struct region *region)
{
        return pmud_region_page_size(region->description->n_events);
}

static bool read_original(const struct region *region, void *to, size_t size)
{
        return pread(region->file->fd, to, size, (off_t)region->offset) == (ssize_t)size;
}

/*
 * Reads the whole page, and says whether the thread left it alone meanwhile. A thread that never pauses for
 * that long gets a few spans into the sums that the count lacks, until the next refresh. A page that is being
 * cleared cannot be used at all.
 */
static int take_snapshot(const struct region *region, struct pmud_region_page *page)
{
        struct pmud_region_page after;

        for (unsigned attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
                if (!read_original(region, page, size_of(region)) ||
                    !read_original(region, &after, sizeof(after)))
                        return -EIO;
                if (memcmp(page, &after, sizeof(after)) == 0 && (page->clears | page->sequence) % 2 == 0)
                        return true;
        }
        return page->clears % 2 == 0 && page->clears == after.clears ? false : -EAGAIN;
}

/* Writes as a region's thread does, since the viewer may be reading: see struct pmud_region_page. */
static void write_copy(struct pmud_region_page *to, const struct pmud_region_page *from, size_t n_counters)
{
        const struct pmud_region_counter *sources = (const void *)(from + 1);
        volatile struct pmud_region_counter *counters = (void *)(to + 1);

        if (to->clears != from->clears)
                PMUD_STORE(to->clears, from->clears - 1);
        pmud_barrier_before_writing();
        for (size_t i = 0; i < n_counters; i++) {
                counters[i].overhead = sources[i].overhead;
                for (size_t bucket = 0; bucket < PMUD_BUCKETS; bucket++)
                        counters[i].buckets[bucket] = sources[i].buckets[bucket];
        }

        PMUD_STORE(to->sequence, to->sequence | 1);
        pmud_barrier_before_writing();
        for (size_t i = 0; i < n_counters; i++) {
                counters[i].min = sources[i].min;
                counters[i].max = sources[i].max;
                counters[i].sum = sources[i].sum;
        }
        to->count = from->count;
        to->dropped = from->dropped;
        /* The copy of a thread that stands in mid-span says so too. */
        __atomic_store_n(&to->sequence, to->sequence + 1 + from->sequence % 2, __ATOMIC_RELEASE);
        __atomic_store_n(&to->resets, from->resets, __ATOMIC_RELEASE);
        __atomic_store_n(&to->clears, from->clears, __ATOMIC_RELEASE);
}

/* After a failure the copy is as it was, and the next refresh tries again. */
static void refresh(struct region_copy *copy)
{
        const struct region *region = copy->region;
        struct pmud_region_page head;

        if (!read_original(region, &head, sizeof(head)) || memcmp(&head, &copy->head, sizeof(head)) == 0)
                return;

        CLEANUP(freep) struct pmud_region_page *snapshot = malloc(size_of(region));
        CLEANUP(page_unmap) struct page page = { 0 };
        int at_rest = snapshot ? take_snapshot(region, snapshot) : -ENOMEM;

        if (at_rest < 0 || page_map(&page, copy->fd, size_of(region), true, NULL) < 0)
                return;
        write_copy(page.data, snapshot, region->description->n_events);
        if (at_rest)
                copy->head = *snapshot;
}

static void viewer_free(struct copy_viewer *viewer)
{
        LIST_REMOVE(viewer, link);
        sd_event_source_disable_unref(viewer->end);
        sd_event_source_disable_unref(viewer->timer);
        free(viewer);
}

/* A viewer ends with its last copy. */
static void copy_free(struct region_copy *copy)
{
        struct copy_viewer *viewer = copy->viewer;

        TAILQ_REMOVE(&viewer->copies, copy, link);
        LIST_REMOVE(copy, sibling);
        close(copy->fd);
        free(copy);
        if (--viewer->n_copies == 0)
                viewer_free(viewer);
}

static int on_viewer_end(sd_event_source *source, int fd, uint32_t events, void *context)
{
        const struct copy_viewer *viewer = context;

        for (struct region_copy *copy = TAILQ_FIRST(&viewer->copies), *next; copy; copy = next) {
                next = TAILQ_NEXT(copy, link);
                copy_free(copy);
        }
        return 0;
}

static int on_turn(sd_event_source *timer, uint64_t now, void *context)
{
        struct copy_viewer *viewer = context;

        for (unsigned done = 0; done < viewer->n_copies; done += TURNS_PER_SECOND) {
                struct region_copy *copy = TAILQ_FIRST(&viewer->copies);

                refresh(copy);
                TAILQ_REMOVE(&viewer->copies, copy, link);
                TAILQ_INSERT_TAIL(&viewer->copies, copy, link);
        }
        sd_event_source_set_time_relative(timer, TURN_US);
        return 0;
}

/* The viewer that is to get one more copy; NULL if it may not, or on a failure. */
static struct copy_viewer *viewer_with_room(struct broker *broker, const struct caller *who)
{
        struct copy_viewer *viewer, *found = NULL;
        unsigned n_copies = 0;

        LIST_FOREACH(viewer, &broker->copy_viewers, link)
                if (viewer->who.uid == who->uid) {
                        n_copies += viewer->n_copies;
                        found = viewer->who.pid == who->pid ? viewer : found;
                }
        if (n_copies >= COPIES_MAX)
                return NULL;
        if (found || !(viewer = calloc(1, sizeof(*viewer))))
                return found;

        viewer->who = *who;
        TAILQ_INIT(&viewer->copies);
        LIST_INSERT_HEAD(&broker->copy_viewers, viewer, link);
        if (process_watch(broker->loop, &viewer->end, who->pid, on_viewer_end, viewer) < 0 ||
            sd_event_add_time_relative(broker->loop, &viewer->timer, CLOCK_MONOTONIC, TURN_US, TURN_US / 10,
                                       on_turn, viewer) < 0) {
                viewer_free(viewer);
                return NULL;
        }
        sd_event_source_set_enabled(viewer->timer, SD_EVENT_ON);
        return viewer;
}

/* Takes `*fd`, and refreshes it from now on. */
static bool keep(struct region *region, const struct caller *who, int *fd)
{
        struct region_copy *copy = malloc(sizeof(*copy));
        struct copy_viewer *viewer = copy ? viewer_with_room(region->broker, who) : NULL;

        if (!viewer) {
                free(copy);
                return false;
        }
        *copy = (struct region_copy){ .viewer = viewer, .region = region, .fd = take_fd(fd) };
        TAILQ_INSERT_TAIL(&viewer->copies, copy, link);
        LIST_INSERT_HEAD(&region->copies, copy, sibling);
        viewer->n_copies++;
        return true;
}

static int open_copy(const struct region *region, const struct caller *who, bool watches)
{
        struct region_copy *copy;

        LIST_FOREACH(copy, &region->copies, sibling)
                if (copy->viewer->who.pid == who->pid && copy->viewer->who.uid == who->uid) {
                        refresh(copy);
                        return page_reopen_read_only(copy->fd);
                }

        CLEANUP(freep) struct pmud_region_page *snapshot = malloc(size_of(region));
        CLEANUP(closep) int own = -1, shared = -1;
        int r = snapshot ? take_snapshot(region, snapshot) : -ENOMEM;

        /* A page that is being cleared reads as empty, and so does its copy. */
        if (r == -EAGAIN)
                snapshot->clears |= 1;
        else if (r < 0)
                return r;
        if (page_publish("pmud-region-copy", snapshot, size_of(region), &own, &shared, NULL) < 0 ||
            (watches && region->lease && !keep((struct region *)region, who, &own)))
                return -ENOMEM;
        return take_fd(&shared);
}

int region_copy_open(const struct region *region, const struct caller *viewer, bool watches)
{
        int fd = region->offset == 0 ? fcntl(region->file->fd, F_DUPFD_CLOEXEC, 0)
                                     : open_copy(region, viewer, watches);

        if (fd < 0)
                fd = open("/", O_PATH | O_CLOEXEC);
        return fd < 0 ? -errno : fd;
}

void region_copies_end(struct region *region)
{
        for (struct region_copy *copy = LIST_FIRST(&region->copies), *next; copy; copy = next) {
                next = LIST_NEXT(copy, sibling);
                refresh(copy);
                copy_free(copy);
        }
}
