/*
 * The checked reader of a region file. The file's process may write anything there at any time, so each field
 * is loaded once. The list of records runs from the newest to the oldest; a walk notes the offsets up to the
 * newest of the walk before, and the records are then checked and returned in the opposite order.
 */
#include <linux/magic.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/array.h"
#include "proto/page.h"
#include "proto/region_file.h"

/* The oldest records lie behind the newest in the list, so a walk may reach this many times the budget. */
#define WALK_FACTOR 8
/* Within these, no sum of 64-bit values becomes infinite when it is scaled. */
#define LEAST_SCALE 1e-30
#define MOST_SCALE 1e30

struct extent {
        uint64_t start, end;
};

/* Extents that overlap are equal. */
static int compare_extents(const void *left, const void *right)
{
        const struct extent *a = left, *b = right;

        return (a->start >= b->end) - (a->end <= b->start);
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

int pmud_region_reader_open(struct region_reader *reader, int fd)
{
        off_t size = safe_size(fd);

        *reader = (struct region_reader){ 0 };
        if (size < REGION_FILE_HEADER_SIZE)
                return -EBADF;

        void *start = mmap(NULL, REGION_FILE_HEADER_SIZE, PROT_READ, MAP_SHARED, fd, 0);
        if (start == MAP_FAILED)
                return errno == ENOMEM ? -ENOMEM : -EBADF;
        /* A core dump would fill all the holes. */
        madvise(start, REGION_FILE_HEADER_SIZE, MADV_DONTDUMP);
        *reader = (struct region_reader){ start, REGION_FILE_HEADER_SIZE, MIN((uint64_t)size, SSIZE_MAX) };
        if (PMUD_LOAD(reader->header->version) == PROTOCOL_VERSION)
                return 0;
        pmud_region_reader_close(reader);
        return -EPROTONOSUPPORT;
}

void pmud_region_reader_close(struct region_reader *reader)
{
        if (reader->header)
                munmap((void *)reader->header, reader->mapped);
        tdestroy(reader->extents, free);
        free(reader->found);
        *reader = (struct region_reader){ 0 };
}

static int remap(struct region_reader *reader, size_t size)
{
        void *start = mremap((void *)reader->header, reader->mapped, size, MREMAP_MAYMOVE);

        if (start == MAP_FAILED)
                return -ENOMEM;
        reader->header = start;
        reader->mapped = size;
        return 0;
}

/* Checks that these bytes lie behind the header, in the file and below `limit`, and maps them. */
static int reach(struct region_reader *reader, uint64_t offset, size_t size, uint64_t limit)
{
        if (offset < REGION_FILE_HEADER_SIZE || offset % REGION_FILE_ALIGNMENT != 0 ||
            offset > reader->size || size > reader->size - offset)
                return -EBADMSG;
        if (offset + size > limit)
                return -EDQUOT;
        return offset + size > reader->mapped ? remap(reader, offset + size) : 0;
}

static void copy_out(void *to, const struct region_file_header *header, uint64_t offset, size_t size)
{
        memcpy(to, (const char *)header + offset, size);
        /* Otherwise the compiler may check the original in place of the copy. */
        __asm__ volatile("" : : "r"(to) : "memory");
}

static int walk(struct region_reader *reader, uint64_t limit)
{
        /* Pairs with the release in pmud_region_publish(). */
        uint64_t newest = __atomic_load_n(&reader->header->newest, __ATOMIC_ACQUIRE);

        for (uint64_t offset = newest; offset != reader->newest;) {
                int r = reach(reader, offset, region_record_size(1), limit);

                if (r < 0)
                        return r;
                /* More records than have room in the mapping overlap, or are a cycle. */
                if (reader->n_read + reader->n_found >= reader->mapped / region_record_size(1))
                        return -EBADMSG;
                if (!APPEND(reader->found, reader->n_found))
                        return -ENOMEM;
                reader->found[reader->n_found - 1] = offset;
                copy_out(&offset, reader->header, offset + offsetof(struct region_record, older),
                         sizeof(offset));
        }
        reader->newest = newest;
        return 0;
}

static bool check_counter(struct pmud_page_counter *counter, uint64_t ticks_hz)
{
        if (counter->scale == 0 && !counter->id.pmu[0] && ticks_hz > 0)
                counter->scale = (double)NS_PER_S / (double)ticks_hz;
        return pmud_counter_is_valid(counter) && counter->name[0] && counter->scale >= LEAST_SCALE &&
               counter->scale <= MOST_SCALE;
}

static int claim(struct region_reader *reader, struct extent wanted)
{
        CLEANUP(freep) struct extent *extent = malloc(sizeof(*extent));

        if (!extent)
                return -ENOMEM;
        *extent = wanted;

        struct extent **kept = tsearch(extent, &reader->extents, compare_extents);
        if (!kept || *kept != extent)
                return kept ? -EBADMSG : -ENOMEM;
        extent = NULL;
        return 0;
}

static int read_record(struct region_reader *reader, uint64_t ticks_hz, uint64_t *budget,
                       struct checked_record *ret)
{
        uint64_t offset = reader->found[--reader->n_found];
        uint64_t limit = reader->charged + MIN(*budget, reader->size);
        struct region_record record;

        copy_out(&record, reader->header, offset, sizeof(record));
        if (record.n_counters == 0 || record.n_counters > PMUD_MAX_EVENTS || !record.name[0] ||
            !memchr(record.name, '\0', sizeof(record.name)))
                return -EBADMSG;

        size_t size = region_record_size(record.n_counters);
        size_t counters_size = record.n_counters * sizeof(ret->counters[0]);
        int r = reach(reader, offset, size, limit) ?: reach(reader, record.counters_at, counters_size, limit);
        if (r < 0)
                return r;
        if (!reader->has_returned || ret->counters_at != record.counters_at ||
            ret->n_counters != record.n_counters) {
                copy_out(ret->counters, reader->header, record.counters_at, counters_size);
                for (unsigned i = 0; i < record.n_counters; i++)
                        if (!check_counter(&ret->counters[i], ticks_hz))
                                return -EBADMSG;
        }
        r = claim(reader, (struct extent){ offset, offset + size });
        if (r < 0)
                return r;

        uint64_t end = MAX(reader->charged, MAX(offset + size, record.counters_at + counters_size));
        *budget -= end - reader->charged;
        reader->charged = end;
        reader->n_read++;
        ret->page_at = offset + region_page_distance(record.name);
        ret->counters_at = record.counters_at;
        ret->thread = record.thread;
        ret->n_counters = record.n_counters;
        memcpy(ret->name, record.name, sizeof(ret->name));
        return 1;
}

int pmud_region_reader_next(struct region_reader *reader, uint64_t ticks_hz, uint64_t *budget,
                            struct checked_record *ret)
{
        int r = reader->failure;

        if (r < 0)
                return r;
        if (reader->n_found == 0)
                r = walk(reader, reader->charged + MIN(*budget, UINT64_MAX / 2 / WALK_FACTOR) * WALK_FACTOR);
        if (r == 0 && reader->n_found > 0)
                r = read_record(reader, ticks_hz, budget, ret);
        if (r < 0) {
                reader->failure = r;
                reader->n_found = 0;
                remap(reader, MAX(reader->charged, REGION_FILE_HEADER_SIZE));
        }
        reader->has_returned = reader->n_found > 0;
        if (reader->n_found == 0)
                free(take_pointer(&reader->found));
        return r;
}

uint32_t pmud_region_reader_left_out(const struct region_reader *reader)
{
        uint32_t n_regions = PMUD_LOAD(reader->header->n_regions);

        if (!reader->failure)
                return 0;
        return n_regions > reader->n_read ? n_regions - reader->n_read : 1;
}

#define END_STRING(array) ((array)[sizeof(array) - 1] = '\0')

void pmud_region_header_copy(struct region_file_header *ret, const struct region_file_header *header)
{
        copy_out(ret, header, 0, sizeof(*ret));
        END_STRING(ret->unplaced_name);
        END_STRING(ret->label);
        END_STRING(ret->socket);
        END_STRING(ret->problem.reason);
        END_STRING(ret->problem.message);
}
