#include <search.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/packed.h"
#include "client/report/pool.h"

#define BLOCK_WORDS 64
/* Of a cache line. Most lines of a struct are all zeros, and are skipped in one step. */
#define LINE_WORDS 8
/* Sorted rows lie all over the heap. Each pointer to a row's data is prefetched so many rows ahead. */
#define PREFETCH_ROWS ((size_t)8)
#define USUAL_COPY_SIZE 512

/* For each block of words: a mask of those that are not 0, and then those. */
struct sparse_copy {
        uint64_t first_mask;
};

struct packed_row {
        const struct packed_region *region;
        const struct named_counter *counter;
        struct packed_explanation *explanation; /* may be NULL */
        bool owns_more; /* its explanation has places, stacks or timelines, which are found by unpacking it */
        unsigned place;
        struct ratio ratio;
        struct distribution spans;
};

struct packed_explanation {
        const struct named_counter *counters;
        struct sparse_copy *totals; /* a struct explanation */
        struct sparse_copy *worst;
};

/* What tells regions apart. Both pointers are to shared bytes. */
struct region_key {
        const struct target *file; /* all of its target but for the name and the thread */
        const char *name;
        uint32_t thread;
        uint32_t number; /* in the order of packing */
};

struct packed_region {
        struct region_key key;
        uint32_t tid;
        size_t n_rows;
        struct packed_row rows[];
};

struct packed_rows {
        struct pool pool; /* of the regions with all their parts, and of shared bytes */
        struct packed_region **regions;
        size_t n_regions;
        const struct packed_row **rows; /* once they are sorted */
        size_t n_rows;
        void *shared; /* struct shared, for tsearch(3) */
};

_Static_assert(sizeof(struct explanation) <= SPARSE_COPY_MAX &&
                       PMUD_KEPT_SPANS * sizeof(struct worst_span) <= SPARSE_COPY_MAX,
               "they are copied whole");

/* Bytes that many rows have alike. */
struct shared {
        const void *data;
        size_t size;
};

static uint64_t word_at(const void *data, size_t index)
{
        uint64_t word;

        memcpy(&word, (const char *)data + index * sizeof(word), sizeof(word));
        return word;
}

static bool is_line_of_zeros(const void *data, size_t first)
{
        uint64_t any = 0;

#pragma GCC unroll 8
        for (size_t i = 0; i < LINE_WORDS; i++)
                any |= word_at(data, first + i);
        return any == 0;
}

/* With NULL for `pool`, the copy is from malloc(). */
static struct sparse_copy *make_sparse_copy(struct pool *pool, const void *data, size_t size)
{
        uint64_t words[SPARSE_COPY_MAX / sizeof(uint64_t) / BLOCK_WORDS * (BLOCK_WORDS + 1) + 1],
                *mask = words;
        size_t n_words = size / sizeof(*words), n = 0;

        for (size_t line = 0; line < n_words; line += LINE_WORDS) {
                size_t end = MIN(line + LINE_WORDS, n_words);
                uint64_t filled = 0;

                if (line % BLOCK_WORDS == 0)
                        *(mask = &words[n++]) = 0;
                if (end == line + LINE_WORDS && is_line_of_zeros(data, line))
                        continue;
                for (size_t i = line; i < end; i++) {
                        words[n] = word_at(data, i);
                        filled |= (uint64_t)(words[n] != 0) << i % BLOCK_WORDS;
                        n += words[n] != 0;
                }
                *mask |= filled;
        }

        void *copy = pool ? pool_take(pool, n * sizeof(*words)) : malloc(MAX(n, 1) * sizeof(*words));
        return copy ? memcpy(copy, words, n * sizeof(*words)) : NULL;
}

struct sparse_copy *sparse_copy_new(const void *data, size_t size)
{
        return make_sparse_copy(NULL, data, size);
}

void sparse_copy_read(const struct sparse_copy *copy, void *ret, size_t size)
{
        const uint64_t *word = &copy->first_mask;

        memset(ret, 0, size);
        for (size_t at = 0; at < size; at += BLOCK_WORDS * sizeof(*word))
                for (uint64_t mask = *word++; mask != 0; mask &= mask - 1)
                        memcpy((char *)ret + at + __builtin_ctzll(mask) * sizeof(*word), word++,
                               sizeof(*word));
}

static int compare_shared(const void *left, const void *right)
{
        const struct shared *a = left, *b = right;

        return COMPARE(a->size, b->size) ?: memcmp(a->data, b->data, a->size);
}

/*
 * A copy of those bytes that lasts as long as `packed`, or NULL without memory. `likely` is an earlier one of
 * that size, or NULL.
 */
static const void *share(struct packed_rows *packed, const void *data, size_t size, const void *likely)
{
        if (likely && memcmp(likely, data, size) == 0)
                return likely;

        struct shared **found = tfind(&(struct shared){ data, size }, &packed->shared, compare_shared);

        if (found)
                return (*found)->data;

        struct shared made = { pool_copy(&packed->pool, data, size), size };
        struct shared *kept = made.data ? pool_copy(&packed->pool, &made, sizeof(made)) : NULL;
        return kept && tsearch(kept, &packed->shared, compare_shared) ? made.data : NULL;
}

static bool owns_more(const struct explanation *explanation)
{
        for (size_t i = 0; i < explanation->n_worst; i++)
                if (explanation->worst[i].timeline)
                        return true;
        return explanation->places.list || explanation->stacks.list;
}

/* Takes over the explanation's places, stacks and timelines, unless it returns NULL for lack of memory. */
static struct packed_explanation *pack_explanation(struct packed_rows *packed,
                                                   struct explanation *explanation)
{
        struct packed_explanation made = {
                share(packed, explanation->counters, explanation->n_counters * sizeof(*explanation->counters),
                      NULL),
                make_sparse_copy(&packed->pool, explanation, sizeof(*explanation)),
                make_sparse_copy(&packed->pool, explanation->worst,
                                 explanation->n_worst * sizeof(*explanation->worst)),
        };
        struct packed_explanation *copy = made.counters && made.totals && made.worst
                                                  ? pool_copy(&packed->pool, &made, sizeof(made))
                                                  : NULL;

        if (!copy)
                return NULL;
        explanation->places.list = NULL;
        explanation->stacks.list = NULL;
        explanation->n_worst = 0;
        return copy;
}

static struct explanation *unpack_explanation(const struct packed_explanation *packed,
                                              struct row_buffer *buffer)
{
        struct explanation *explanation = &buffer->explanation;

        sparse_copy_read(packed->totals, explanation, sizeof(*explanation));
        sparse_copy_read(packed->worst, buffer->worst, explanation->n_worst * sizeof(buffer->worst[0]));
        explanation->counters = (struct named_counter *)packed->counters;
        explanation->worst = buffer->worst;
        return explanation;
}

static void free_more(const struct packed_explanation *packed)
{
        struct row_buffer buffer;
        const struct explanation *explanation = unpack_explanation(packed, &buffer);

        free(explanation->places.list);
        free(explanation->stacks.list);
        for (size_t i = 0; i < explanation->n_worst; i++)
                timeline_unref(explanation->worst[i].timeline);
}

static const struct packed_region *last_region(const struct packed_rows *packed)
{
        return packed && packed->n_regions > 0 ? packed->regions[packed->n_regions - 1] : NULL;
}

static struct packed_region *add_region(struct packed_rows *packed, struct target target, size_t n_rows)
{
        const struct packed_region *last = last_region(packed);
        struct packed_region *region =
                pool_take(&packed->pool, sizeof(*region) + n_rows * sizeof(region->rows[0]));

        if (!region)
                return NULL;
        *region = (struct packed_region){ { .thread = target.thread, packed->n_regions }, target.tid };
        region->key.name = share(packed, target.region, strlen(target.region) + 1, NULL);
        target.thread = target.tid = 0;
        memset(target.region, 0, sizeof(target.region));
        region->key.file = share(packed, &target, sizeof(target), last ? last->key.file : NULL);
        if (!region->key.name || !region->key.file || !APPEND(packed->regions, packed->n_regions))
                return NULL;
        return packed->regions[packed->n_regions - 1] = region;
}

int report_pack_rows(struct report *report)
{
        const struct packed_region *last = last_region(report->packed);
        struct packed_region *region = NULL;

        for (size_t i = 0; i < report->n_rows; i++) {
                struct packed_rows *packed = report->packed = report->packed ?: calloc(1, sizeof(*packed));
                struct row *row = report->rows[i];

                /* The rows of a region may name different threads, if one has taken over from another. */
                if (packed && (!region || region->tid != row->target.tid))
                        region = add_region(packed, row->target, report->n_rows - i);
                if (!region)
                        return -ENOMEM;

                struct packed_row *to = &region->rows[region->n_rows];
                *to = (struct packed_row){ region,
                                           share(packed, &row->counter, sizeof(row->counter),
                                                 last && i < last->n_rows ? last->rows[i].counter : NULL),
                                           .owns_more = row->explanation && owns_more(row->explanation),
                                           row->place,
                                           row->ratio,
                                           *row->spans };
                struct histogram *spans = &to->spans.summary;
                spans->buckets =
                        pool_copy(&packed->pool, spans->buckets, spans->n_buckets * sizeof(*spans->buckets));
                if (!to->counter || !spans->buckets ||
                    (row->explanation && !(to->explanation = pack_explanation(packed, row->explanation))))
                        return -ENOMEM;
                region->n_rows++;
        }
        report_clear_rows(report);
        return 0;
}

static int compare_regions(const struct region_key *a, const struct region_key *b)
{
        int order = a->file == b->file ? 0 : strcmp(a->file->label, b->file->label) ?: COMPARE(a->file->uid, b->file->uid);

        return order ?: (a->name == b->name ? 0 : strcmp(a->name, b->name)) ?: COMPARE(a->file->region_id, b->file->region_id) ?: COMPARE(a->thread, b->thread);
}

/* Parts of one region stay in the order in which they were packed. */
static int compare_keys(const void *left, const void *right)
{
        const struct region_key *a = left, *b = right;

        return compare_regions(a, b) ?: COMPARE(a->number, b->number);
}

int report_sort_packed(struct report *report)
{
        struct packed_rows *packed = report->packed;

        if (!packed)
                return 0;

        /* Copies lie together, so they are quicker to compare. */
        CLEANUP(freep) struct region_key *keys = calloc(packed->n_regions + 1, sizeof(*keys));
        if (!keys)
                return -ENOMEM;
        for (size_t i = 0; i < packed->n_regions; i++)
                keys[i] = packed->regions[i]->key;
        qsort(keys, packed->n_regions, sizeof(*keys), compare_keys);

        packed->n_rows = 0;
        for (size_t i = 0; i < packed->n_regions; i++)
                for (size_t j = 0; j < packed->regions[keys[i].number]->n_rows; j++) {
                        if (!APPEND(packed->rows, packed->n_rows))
                                return -ENOMEM;
                        packed->rows[packed->n_rows - 1] = &packed->regions[keys[i].number]->rows[j];
                }
        return 0;
}

void packed_rows_free(struct packed_rows *packed)
{
        if (!packed)
                return;
        for (size_t i = 0; i < packed->n_regions; i++) {
                struct packed_region *region = packed->regions[i];

                for (struct packed_row *row = region->rows; row < region->rows + region->n_rows; row++)
                        if (row->owns_more)
                                free_more(row->explanation);
        }
        free(packed->regions);
        free(packed->rows);
        tdestroy(packed->shared, keep_node);
        pool_clear(&packed->pool);
        free(packed);
}

size_t report_count_rows(const struct report *report)
{
        return report->packed ? report->packed->n_rows : report->n_rows;
}

static void unpack_target(const struct packed_region *region, struct target *ret)
{
        *ret = *region->key.file;
        ret->thread = region->key.thread;
        ret->tid = region->tid;
        text_copy(ret->region, sizeof(ret->region), region->key.name);
}

struct target report_row_target(const struct report *report, size_t index)
{
        struct target target;

        if (!report->packed)
                return report->rows[index]->target;
        unpack_target(report->packed->rows[index]->region, &target);
        return target;
}

const struct named_counter *report_row_counter(const struct report *report, size_t index)
{
        return report->packed ? report->packed->rows[index]->counter : &report->rows[index]->counter;
}

bool report_row_may_have_places(const struct report *report, size_t index)
{
        return report->packed ? report->packed->rows[index]->owns_more
                              : report->rows[index]->explanation != NULL;
}

bool report_row_starts_region(const struct report *report, size_t index)
{
        if (index == 0)
                return true;
        if (!report->packed)
                return region_targets_compare(&report->rows[index - 1]->target,
                                              &report->rows[index]->target) != 0;

        const struct packed_region *before = report->packed->rows[index - 1]->region,
                                   *region = report->packed->rows[index]->region;
        return before != region && compare_regions(&before->key, &region->key) != 0;
}

static inline __attribute__((always_inline)) void prefetch_rows(const struct packed_rows *packed,
                                                                size_t index)
{
        if (index + 3 * PREFETCH_ROWS >= packed->n_rows)
                return;

        const struct packed_row *far = packed->rows[index + 3 * PREFETCH_ROWS],
                                *near = packed->rows[index + 2 * PREFETCH_ROWS];
        const struct packed_explanation *next = packed->rows[index + PREFETCH_ROWS]->explanation;
        prefetch_bytes(far, sizeof(*far));
        prefetch_bytes(near->region, sizeof(*near->region));
        prefetch_bytes(near->spans.summary.buckets,
                       MIN(near->spans.summary.n_buckets * sizeof(struct bucket), USUAL_COPY_SIZE));
        __builtin_prefetch(near->explanation);
        if (packed->rows[index + PREFETCH_ROWS]->place == 0)
                prefetch_bytes(packed->rows[index + PREFETCH_ROWS]->region->key.file, sizeof(struct target));
        if (next) {
                prefetch_bytes(next->totals, USUAL_COPY_SIZE);
                prefetch_bytes(next->worst, USUAL_COPY_SIZE);
        }
}

const struct row *report_row(const struct report *report, size_t index, struct row_buffer *buffer)
{
        if (!report->packed)
                return report->rows[index];

        const struct packed_row *packed = report->packed->rows[index];
        struct row *row = (struct row *)buffer->row;
        prefetch_rows(report->packed, index);
        memset(&row->place, 0, sizeof(*row) - offsetof(struct row, place));
        unpack_target(packed->region, &row->target);
        row->counter = *packed->counter;
        row->place = packed->place;
        row->ratio = packed->ratio;
        row->explanation = packed->explanation ? unpack_explanation(packed->explanation, buffer) : NULL;
        *row->spans = packed->spans;
        return row;
}
