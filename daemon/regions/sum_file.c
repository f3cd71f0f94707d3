/* Writes a sum: a region file with one region for each name and list of counters in the files that it adds.
 */
#include <search.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/counter.h"
#include "base/text.h"
#include "daemon/regions/internal.h"
#include "proto/page.h"

/* The file is sparse. Spans that find no room are counted in its header, as a process's are in its own. */
#define SUM_BYTES_MAX (UINT64_C(128) << 20)
/* Of one worker's file, since the daemon serves nobody while it reads. */
#define READ_BYTES_MAX (UINT64_C(256) << 20)

struct summed_region {
        struct checked_record record; /* with the offset in the sum */
        struct roles roles;
};

static int compare_regions(const void *left, const void *right)
{
        const struct checked_record *a = left, *b = right;
        int order = strcmp(a->name, b->name) ?: COMPARE(a->n_counters, b->n_counters);

        for (unsigned i = 0; order == 0 && i < a->n_counters; i++)
                order = counter_compare(&a->counters[i].id, &b->counters[i].id)
                                ?: strcmp(a->counters[i].name, b->counters[i].name)
                                ?: COMPARE(a->counters[i].scale, b->counters[i].scale);
        return order;
}

int sum_file_open(struct sum_file *sum, struct pmud_error *error)
{
        uint64_t size = SUM_BYTES_MAX;

        *sum = (struct sum_file){ .used = REGION_FILE_HEADER_SIZE };
        sum->fd = pmud_memfd_create("pmud-sum", REGION_FILE_HEADER_SIZE, &size, error);
        if (sum->fd < 0)
                return sum->fd;
        if (fcntl(sum->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
            fchmod(sum->fd, 0444) < 0)
                return pmud_fail_system(error, -errno, "seal a sum of regions");

        int r = page_map(&sum->page, sum->fd, size, true, error);
        if (r == 0)
                ((struct region_file_header *)sum->page.data)->version = PROTOCOL_VERSION;
        return r;
}

void sum_file_close(struct sum_file *sum)
{
        tdestroy(sum->regions, free);
        page_unmap(&sum->page);
        closep(&sum->fd);
}

static void *at(const struct sum_file *sum, uint64_t offset)
{
        return (char *)sum->page.data + offset;
}

/* NULL if there is no room. */
static const struct summed_region *add_region(struct sum_file *sum, const struct checked_record *like)
{
        size_t counters_size = like->n_counters * sizeof(like->counters[0]);
        size_t offset = sum->used + roundup(counters_size, REGION_FILE_ALIGNMENT);
        size_t end = offset + region_record_size(like->n_counters);
        CLEANUP(freep) struct summed_region *region = end <= sum->page.size ? malloc(sizeof(*region)) : NULL;

        if (!region)
                return NULL;
        *region = (struct summed_region){ *like };
        region->record.page_at = offset + region_page_distance(like->name);
        if (!tsearch(region, &sum->regions, compare_regions))
                return NULL;
        for (unsigned i = 0; i < like->n_counters; i++)
                pmud_roles_add(&region->roles, &like->counters[i], i);

        struct region_file_header *header = at(sum, 0);
        struct region_record *record = at(sum, offset);
        *record = (struct region_record){ header->newest, sum->used, like->n_counters };
        text_copy(record->name, sizeof(record->name), like->name);
        memcpy(at(sum, sum->used), like->counters, counters_size);
        header->newest = offset;
        header->n_regions++;
        header->region_bytes += region_record_size(like->n_counters);
        sum->used = end;
        return take_pointer(&region);
}

static void add_page(struct sum_file *sum, const struct checked_record *record,
                     const struct pmud_region_page *page)
{
        uint64_t spans = PMUD_LOAD(page->count) + PMUD_LOAD(page->dropped);

        if (spans == 0)
                return;

        const struct summed_region **found = tfind(record, &sum->regions, compare_regions);
        const struct summed_region *region = found ? *found : add_region(sum, record);
        struct region_file_header *header = at(sum, 0);
        if (region) {
                pmud_region_merge(at(sum, region->record.page_at), page, record->n_counters, &region->roles);
                return;
        }
        header->unplaced[UNPLACED_NO_ROOM] += spans;
        if (!header->unplaced_name[0])
                memcpy(header->unplaced_name, record->name, sizeof(header->unplaced_name));
}

static void add_header(struct region_file_header *sum, const struct region_file_header *untrusted)
{
        struct region_file_header part;

        pmud_region_header_copy(&part, untrusted);
        sum->ticks_fault = sum->ticks_fault ?: part.ticks_fault;
        for (unsigned why = 0; why < N_UNPLACED; why++) {
                sum->unplaced[why] += part.unplaced[why];
                if (part.unplaced[why] && !sum->unplaced_name[0])
                        memcpy(sum->unplaced_name, part.unplaced_name, sizeof(sum->unplaced_name));
        }
        /* Under `auto` a thread without its lease has lost nothing. */
        if (part.events_are_named && part.n_refusals) {
                sum->events_are_named = true;
                sum->n_refusals = MIN((uint64_t)sum->n_refusals + part.n_refusals, UINT32_MAX);
                sum->problem = part.problem;
        }
}

int sum_file_add(struct sum_file *sum, int fd, struct pmud_error *error)
{
        CLEANUP(pmud_region_reader_close) struct region_reader reader = { 0 };
        uint64_t budget = READ_BYTES_MAX;
        struct checked_record record;
        int r = pmud_region_reader_open(&reader, fd);

        if (r == 0) {
                add_header(at(sum, 0), reader.header);
                while ((r = pmud_region_reader_next(&reader, pmud_ticks_hz(), &budget, &record)) > 0)
                        if (!pmud_region_reader_awaits_reset(&reader, record.page_at))
                                add_page(sum, &record, pmud_region_reader_page(&reader, record.page_at));
        }
        if (r == -EDQUOT)
                return pmud_fail(error, r, "too-many-regions",
                                 "an ended worker had more than %d MiB of regions, and the rest is left out; "
                                 "use fewer names or threads",
                                 (int)(READ_BYTES_MAX >> 20));
        if (r == -ENOMEM)
                return pmud_fail_memory(error);
        return r < 0 ? pmud_fail(
                               error, r, "bad-page",
                               "an ended worker's region file is damaged; look for a stray write in the program")
                     : 0;
}
