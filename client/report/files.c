/* The region files that a reader has mapped: their regions, their threads' ids, and what they have lost. */
#include <inttypes.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "client/report/regions.h"

struct user_memory {
        uint32_t uid;
        uint64_t used;
};

struct thread_id {
        uint32_t inner, outer;
};

/* The counters of the latest records of a walk, as the file has them. A file seldom has more lists. */
#define KNOWN_SETS 4

struct known_sets {
        struct pmud_page_counter written[KNOWN_SETS][PMUD_MAX_EVENTS];
        uint64_t offsets[KNOWN_SETS];
        struct counter_set *sets[KNOWN_SETS];
        size_t n_added;
};

/* A thread has a few records of one name. Only so many are searched, since a file could have any number. */
#define MAX_EARLIER_RECORDS 32

static int compare_thread_and_name(const void *left, const void *right)
{
        const struct region *a = left, *b = right;

        return COMPARE(a->target.thread, b->target.thread) ?: strcmp(a->target.region, b->target.region);
}

size_t region_set_position(const struct region_set *set, uint64_t id)
{
        size_t low = 0, high = set->n_files;

        while (low < high) {
                size_t middle = low + (high - low) / 2;

                if (set->files[middle]->id < id)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low;
}

/* Moves the file at `from` to the place that its id gives it. */
static void place(struct region_set *set, size_t from)
{
        struct mapped_file *file = set->files[from];

        memmove(&set->files[from], &set->files[from + 1],
                (--set->n_files - from) * sizeof(struct mapped_file *));

        size_t to = region_set_position(set, file->id);
        memmove(&set->files[to + 1], &set->files[to], (set->n_files++ - to) * sizeof(struct mapped_file *));
        set->files[to] = file;
}

struct mapped_file *region_set_find_again(struct region_set *set, uint64_t id, int fd)
{
        struct stat status;

        for (size_t i = 0; set->any_unlisted && i < set->n_files; i++) {
                struct mapped_file *file = set->files[i];

                if (i == 0 && fstat(fd, &status) < 0)
                        break;
                if (file->reader.header && file->inode == status.st_ino) {
                        file->id = id;
                        place(set, i);
                        return file;
                }
        }
        return NULL;
}

struct mapped_file *region_set_add(struct region_set *set, const Pmud__Wire__RegionFile *description)
{
        struct mapped_file *file = calloc(1, sizeof(*file));

        if (!file || !APPEND(set->files, set->n_files)) {
                free(file);
                return NULL;
        }

        struct target *target = &file->target;
        *target = (struct target){ .kind = TARGET_REGION,
                                   .region_id = description->id,
                                   .uid = description->uid,
                                   .pid = description->pid,
                                   .tid = description->tid };
        text_copy(target->label, sizeof(target->label), description->label ?: "");
        text_copy(target->runs_in.service, sizeof(target->runs_in.service), description->service ?: "");
        text_copy(target->runs_in.container, sizeof(target->runs_in.container), description->container ?: "");
        text_copy(target->runs_in.pod_uid, sizeof(target->runs_in.pod_uid), description->pod_uid ?: "");
        file->set = set;
        file->id = description->id;
        file->is_of_lease = description->has_lease;
        file->is_nested = description->nested;
        file->is_sum = description->is_sum;
        set->files[set->n_files - 1] = file;
        place(set, set->n_files - 1);
        return file;
}

void mapped_file_update(struct mapped_file *file, const Pmud__Wire__RegionFile *description, int fd)
{
        struct stat status;

        if (description->refusal) {
                pmud_fail(&file->refusal, description->refusal->code, description->refusal->reason, "%s",
                          description->refusal->message);
                file->n_refused = MAX(description->processes, 1);
        } else if (!file->reader.header && pmud_region_reader_open(&file->reader, fd) == 0 &&
                   fstat(fd, &status) == 0)
                file->inode = status.st_ino;
}

/* The bytes of the user's files that are mapped. NULL without memory. */
static uint64_t *memory_of(struct region_set *set, uint32_t uid)
{
        struct user_memory *user;

        for (size_t i = 0; i < set->n_users; i++)
                if (set->users[i].uid == uid)
                        return &set->users[i].used;
        if (!(user = APPEND(set->users, set->n_users)))
                return NULL;
        user->uid = uid;
        return &user->used;
}

void counter_set_free(struct counter_set *set)
{
        if (set && --set->references == 0)
                free(set);
}

static bool has_counter(const struct named_counter *counters, unsigned n, const struct named_counter *counter)
{
        for (unsigned i = 0; i < n; i++)
                if (named_counter_compare(&counters[i], counter) == 0)
                        return true;
        return false;
}

/* Returns a new reference, or NULL without memory. */
static struct counter_set *get_counters(struct known_sets *known, const struct checked_record *record)
{
        size_t size = record->n_counters * sizeof(record->counters[0]);

        for (size_t i = 0; i < MIN(known->n_added, KNOWN_SETS); i++)
                if (known->sets[i]->count == record->n_counters &&
                    (known->offsets[i] == record->counters_at ||
                     memcmp(known->written[i], record->counters, size) == 0)) {
                        known->sets[i]->references++;
                        return known->sets[i];
                }

        struct counter_set *set = calloc(1, sizeof(*set) + record->n_counters * sizeof(set->counters[0]));
        if (!set)
                return NULL;
        *set = (struct counter_set){ 1, record->n_counters };
        for (unsigned i = 0; i < set->count; i++) {
                set->counters[i] = named_counter_of(&record->counters[i]);
                set->use_ticks |= (uint32_t)counter_uses_ticks(&record->counters[i]) << i;
                set->repeats |= (uint32_t)has_counter(set->counters, i, &set->counters[i]) << i;
        }
        known->offsets[known->n_added % KNOWN_SETS] = record->counters_at;
        memcpy(known->written[known->n_added % KNOWN_SETS], record->counters, size);
        return known->sets[known->n_added++ % KNOWN_SETS] = set;
}

/* Links a new region to the earlier ones of its thread and name. 0 or -ENOMEM. */
static int link_region(struct region *region)
{
        struct region **latest = tsearch(region, &region->file->latest, compare_thread_and_name);

        if (!latest || *latest == region)
                return latest ? 0 : -ENOMEM;
        region->earlier = *latest;
        *latest = region->earlier->later = region;

        const struct region *earlier = region->earlier;
        for (unsigned n = 0; earlier && n < MAX_EARLIER_RECORDS; n++, earlier = earlier->earlier)
                for (unsigned i = 0; i < region->n_counters; i++)
                        if (has_counter(earlier->counters, earlier->n_counters, &region->counters[i]))
                                region->continued |= 1U << i;
        return 0;
}

static int add_region(struct mapped_file *file, const struct checked_record *record, struct known_sets *known)
{
        struct counter_set *counters = get_counters(known, record);
        struct region *region = counters ? malloc(sizeof(*region)) : NULL;

        if (!region || !APPEND(file->regions, file->n_regions)) {
                counter_set_free(counters);
                free(region);
                return -ENOMEM;
        }
        *region = (struct region){ .target = { .pid = file->target.pid, .thread = record->thread },
                                   .n_counters = counters->count,
                                   .counters = counters->counters,
                                   .counter_set = counters,
                                   .file = file,
                                   .page_at = record->page_at };
        text_copy(region->target.region, sizeof(region->target.region), record->name);
        file->regions[file->n_regions - 1] = region;
        return link_region(region);
}

static int compare_inner_ids(const void *a, const void *b)
{
        return COMPARE(((const struct thread_id *)a)->inner, ((const struct thread_id *)b)->inner);
}

/* A thread's id in its own PID namespace is the last of its line NSpid. 0 if it has ended. */
static uint32_t read_inner_id(int tasks, const char *tid)
{
        char path[NAME_MAX + sizeof("/status")], status[16384], *line;

        snprintf(path, sizeof(path), "%s/status", tid);
        if (pmud_file_read(tasks, path, status, sizeof(status)) < 0 || !(line = strstr(status, "\nNSpid:\t")))
                return 0;
        *strchrnul(line + 1, '\n') = '\0';
        return strtoul(strrchr(line, '\t'), NULL, 10);
}

/* Looks at each thread once. A process that has left /proc keeps the ids that were found before. */
static void find_thread_ids(struct mapped_file *file)
{
        char path[32];

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/task", file->target.pid);

        CLEANUP(closedirp) DIR *tasks = opendir(path);
        if (!tasks)
                return;
        file->n_ids = 0;
        for (struct dirent *entry; (entry = readdir(tasks));) {
                uint32_t outer = strtoul(entry->d_name, NULL, 10);
                uint32_t inner = outer ? read_inner_id(dirfd(tasks), entry->d_name) : 0;

                if (inner && APPEND(file->ids, file->n_ids))
                        file->ids[file->n_ids - 1] = (struct thread_id){ inner, outer };
        }
        if (file->n_ids > 0)
                qsort(file->ids, file->n_ids, sizeof(*file->ids), compare_inner_ids);
}

static const struct thread_id *find_id(const struct mapped_file *file, uint32_t inner)
{
        return file->n_ids == 0 ? NULL
                                : bsearch(&(struct thread_id){ inner }, file->ids, file->n_ids,
                                          sizeof(*file->ids), compare_inner_ids);
}

uint32_t mapped_file_thread(struct mapped_file *file, uint32_t written)
{
        if (written == 0)
                return file->is_of_lease ? file->target.tid : 0;
        if (!file->is_nested)
                return written;
        if (!find_id(file, written) && !file->ids_are_current && !file->ended) {
                find_thread_ids(file);
                file->ids_are_current = true;
        }

        const struct thread_id *id = find_id(file, written);
        return id ? id->outer : 0;
}

int mapped_file_refresh(struct mapped_file *file, struct region_set *set)
{
        uint64_t *used = memory_of(set, file->target.uid), before = file->reader.charged;
        struct checked_record record;
        struct known_sets known;
        int r = 0;

        if (!used)
                return -ENOMEM;
        known.n_added = 0;

        /* An ended file is released as soon as it is read, and its process's successors may use the quota. */
        uint64_t budget = set->memory_quota - MIN(file->ended ? before : *used, set->memory_quota);
        while (r == 0 && file->reader.header &&
               pmud_region_reader_next(&file->reader, set->ticks_hz, &budget, &record) > 0)
                r = add_region(file, &record, &known);
        *used += file->reader.charged - before;

        file->ids_are_current = false;
        for (size_t i = 0; i < file->n_regions; i++) {
                struct region *region = file->regions[i];

                region->page = pmud_region_reader_page(&file->reader, region->page_at);

                uint32_t written = PMUD_LOAD(pmud_slow_page_of(region->page, region->n_counters)->tid);
                region->target.tid = file->is_sum ? 0 : mapped_file_thread(file, written);
        }
        return r;
}

/* A total that has fallen was cleared, and has started again. */
static void add_loss(struct mapped_file *file, bool only_new, struct losses *lost, enum loss kind,
                     uint64_t total, const char *detail)
{
        uint64_t before = only_new && total >= file->counted[kind] ? file->counted[kind] : 0;

        losses_add(lost, kind, total - before, &file->target, detail);
        if (only_new)
                file->counted[kind] = total;
}

void mapped_file_add_losses(struct mapped_file *file, bool only_new, struct losses *lost)
{
        static const enum loss of_unplaced[N_UNPLACED] = {
                [UNPLACED_BAD_NAME] = LOSS_BAD_NAME,
                [UNPLACED_TOO_MANY_NAMES] = LOSS_TOO_MANY_NAMES,
                [UNPLACED_NO_ROOM] = LOSS_NO_ROOM,
        };
        struct region_file_header header;

        if (file->n_refused > 0)
                add_loss(file, only_new, lost, LOSS_REFUSED_PROCESSES, file->n_refused,
                         file->refusal.message);
        else if (!file->reader.header)
                add_loss(file, only_new, lost, LOSS_UNMAPPED_REGIONS, 1, "");
        if (!file->reader.header)
                return;

        enum loss unread = file->reader.failure == -EDQUOT   ? LOSS_OVER_QUOTA
                           : file->reader.failure == -ENOMEM ? LOSS_UNMAPPED_REGIONS
                                                             : LOSS_INVALID_REGIONS;
        add_loss(file, only_new, lost, unread, pmud_region_reader_left_out(&file->reader), "");

        pmud_region_header_copy(&header, file->reader.header);
        if (only_new && header.resets != file->counted_resets) {
                file->counted_resets = header.resets;
                file->counted[LOSS_NAMED_EVENTS] = 0;
                for (size_t i = 0; i < N_UNPLACED; i++)
                        file->counted[of_unplaced[i]] = 0;
        }

        /* The header has one name for all reasons, and only a bad name fills its array or is empty. */
        size_t length = strlen(header.unplaced_name);
        bool is_bad = header.unplaced[UNPLACED_BAD_NAME] > 0 && (length == 0 || length == PMUD_MAX_NAME);
        for (size_t i = 0; i < N_UNPLACED; i++)
                add_loss(file, only_new, lost, of_unplaced[i], header.unplaced[i],
                         is_bad == (i == UNPLACED_BAD_NAME) ? header.unplaced_name : "");
        if (header.events_are_named)
                add_loss(file, only_new, lost, LOSS_NAMED_EVENTS, header.n_refusals, header.problem.message);
}

void mapped_file_drop_pages(const struct mapped_file *file)
{
        if (file->reader.header)
                madvise((void *)file->reader.header, file->reader.mapped, MADV_DONTNEED);
}

static void region_free(struct region *region)
{
        for (unsigned i = 0; region->positions && i < region->n_counters; i++)
                histogram_clear(&region->positions[i].summary);
        free(region->positions);
        free(region->slow_position);
        baseline_free(region->baseline);
        region_stacks_free(region->stacks);
        counter_set_free(region->counter_set);
        free(region);
}

void mapped_file_release(struct mapped_file *file, struct region_set *set)
{
        for (size_t i = 0; i < set->n_users; i++)
                if (set->users[i].uid == file->target.uid)
                        set->users[i].used -= file->reader.charged;
        for (size_t i = 0; i < file->n_regions; i++)
                region_free(file->regions[i]);
        pmud_region_reader_close(&file->reader);
        tdestroy(take_pointer(&file->latest), keep_node);
        free(take_pointer(&file->regions));
        free(take_pointer(&file->ids));
        place_names_free(take_pointer(&file->names));
        free(take_pointer(&file->watch.why_not));
        file->n_regions = file->n_ids = 0;
}

static void file_free(struct mapped_file *file, struct region_set *set)
{
        mapped_file_release(file, set);
        free(file);
}

void region_set_prune(struct region_set *set)
{
        size_t kept = 0;

        for (size_t i = 0; i < set->n_files; i++)
                if (set->files[i]->ended)
                        file_free(set->files[i], set);
                else
                        set->files[kept++] = set->files[i];
        set->n_files = kept;
        set->any_ended = false;
}

void region_set_clear(struct region_set *set)
{
        while (set->n_files > 0)
                file_free(set->files[--set->n_files], set);
        free(take_pointer(&set->files));
        free(take_pointer(&set->users));
        set->n_users = 0;
        baselines_clear(&set->baselines);
}
