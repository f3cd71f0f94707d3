/* The list of region files: how one is added, ends, is reset, and is saved for a restart. */
#include <search.h>
#include <sys/param.h>

#include "base/text.h"
#include "daemon/regions/internal.h"
#include "proto/page.h"

#define ENDED_LEASES_MAX 1024         /* files of one process; further ones are added to a sum */
#define BYTES_MAX (UINT64_C(1) << 40) /* of one file, so that no header makes a total overflow */
/* Beyond so many files, the headers are read for the quotas only at intervals that grow with their number. */
#define FEW_FILES 64
#define UPDATE_NS_PER_FILE 20000

static int compare_ids(const void *a, const void *b)
{
        return COMPARE(((const struct shared_file *)a)->origin.id,
                       ((const struct shared_file *)b)->origin.id);
}

static int compare_inodes(const void *a, const void *b)
{
        return COMPARE(((const struct shared_file *)a)->origin.inode,
                       ((const struct shared_file *)b)->origin.inode);
}

struct shared_file *regions_find(const struct regions *all, uint64_t id)
{
        struct shared_file **found =
                tfind(&(struct shared_file){ .origin.id = id }, &all->by_id, compare_ids);

        return found ? *found : NULL;
}

struct shared_file *file_find_inode(const struct regions *all, uint64_t inode)
{
        struct shared_file **found =
                tfind(&(struct shared_file){ .origin.inode = inode }, &all->by_inode, compare_inodes);

        return found ? *found : NULL;
}

struct shared_file *regions_after(const struct regions *all, uint64_t id)
{
        struct shared_file *file = regions_find(all, id) ?: TAILQ_FIRST(&all->list);

        while (file && file->origin.id <= id)
                file = TAILQ_NEXT(file, link);
        return file;
}

struct shared_file *file_new(struct regions *all, const struct file_origin *origin,
                             const struct pmud_error *refusal)
{
        struct shared_file *file = malloc(sizeof(*file) + (refusal ? sizeof(*refusal) : 0));

        if (!file)
                return NULL;
        *file = (struct shared_file){ .origin = *origin, .fd = -1, .references = 1, .all = all };
        if (refusal)
                file->refusal = memcpy(file + 1, refusal, sizeof(*refusal));
        return file;
}

void shared_file_unref(struct shared_file *file)
{
        if (!file || --file->references > 0)
                return;
        charge_refund(&file->charge);
        page_unmap(&file->header);
        closep(&file->fd);
        free(file);
}

int file_check(int fd, uint64_t *inode, struct pmud_error *error)
{
        if (page_is_writable_memfd(fd, REGION_FILE_HEADER_SIZE, inode))
                return 0;
        return pmud_fail(error, -EINVAL, "bad-page",
                         "the region file is not a writable memfd that is sealed against shrinking; "
                         "open regions through libpmud");
}

static int charge(struct shared_file *file, const struct policy *policy, enum resource resource,
                  uint64_t amount, struct pmud_error *error)
{
        return charge_add(&file->charge, &file->all->broker->accounts, policy, file->origin.uid, resource,
                          amount, error);
}

int file_open(struct shared_file *file, int fd, struct pmud_error *error)
{
        const struct policy *quotas = broker_quotas(file->all->broker);
        int r = charge(file, quotas, RESOURCE_REGION_FILES, 1, error)
                        ?: charge(file, quotas, RESOURCE_MEMORY, page_round(REGION_FILE_HEADER_SIZE), error);

        if (r < 0)
                return r;
        if ((file->fd = page_reopen_read_only(fd)) < 0)
                return pmud_fail_system(error, -errno, "open the region file for viewers");
        if ((r = page_map(&file->header, fd, REGION_FILE_HEADER_SIZE, true, error)) < 0)
                return r;
        header_of(file)->costs = file->all->broker->hardware.costs;
        ticks_check_file(file);
        return 0;
}

uint64_t shared_file_memory(const struct shared_file *file)
{
        return file->charge.amounts[RESOURCE_MEMORY];
}

/* Charges what its regions have grown by, whatever the quota: they are there already. */
static void file_update_charge(struct shared_file *file)
{
        if (!header_of(file))
                return;

        uint64_t regions = PMUD_LOAD(header_of(file)->region_bytes);
        uint64_t bytes = page_round(REGION_FILE_HEADER_SIZE) + MIN(regions, BYTES_MAX);
        if (bytes > shared_file_memory(file))
                charge(file, NULL, RESOURCE_MEMORY, bytes - shared_file_memory(file), NULL);
}

uint32_t shared_file_count_regions(const struct shared_file *file)
{
        return file && header_of(file) ? PMUD_LOAD(header_of(file)->n_regions) : 0;
}

uint32_t regions_count(struct regions *all)
{
        struct shared_file *file;
        uint64_t count = 0, n_files = 0;

        TAILQ_FOREACH(file, &all->list, link) {
                file_update_charge(file);
                count += shared_file_count_regions(file);
                n_files++;
        }
        all->update_ns = n_files > FEW_FILES ? clock_ns(CLOCK_MONOTONIC) + n_files * UPDATE_NS_PER_FILE : 0;
        return MIN(count, UINT32_MAX);
}

void regions_update_charges(struct regions *all)
{
        if (clock_ns(CLOCK_MONOTONIC) >= all->update_ns)
                regions_count(all);
}

void file_enqueue(struct shared_file *file, struct file_queue *queue)
{
        if (file->queue)
                TAILQ_REMOVE(file->queue, file, queue_link);
        if ((file->queue = queue))
                TAILQ_INSERT_TAIL(queue, file, queue_link);
}

static void keep_for(struct shared_file *file, struct watched_process *kept_for)
{
        struct watched_process *before = file->kept_for;

        if (before) {
                TAILQ_REMOVE(&before->files, file, process_link);
                before->n_ended_leases -= file->ended && file->origin.lease;
        }
        if ((file->kept_for = kept_for)) {
                kept_for->references++;
                TAILQ_INSERT_TAIL(&kept_for->files, file, process_link);
        }
        watched_process_put(before);
}

static bool index_file(struct shared_file *file, void **tree, int (*compare)(const void *, const void *))
{
        struct shared_file **indexed = tsearch(file, tree, compare);

        return indexed && *indexed == file;
}

int file_list(struct shared_file *file, struct watched_process *kept_for, struct pmud_error *error)
{
        struct regions *all = file->all;

        file->origin.id = file->origin.id ?: broker_stamp(all->broker);
        if (!index_file(file, &all->by_id, compare_ids))
                return pmud_fail_memory(error);
        if (file->refusal)
                TAILQ_INSERT_TAIL(&all->refused, file, refused_link);
        else if (!index_file(file, &all->by_inode, compare_inodes)) {
                tdelete(file, &all->by_id, compare_ids);
                return pmud_fail_memory(error);
        }
        /* Files are restored in the order in which they were first saved, so this is the greatest id. */
        TAILQ_INSERT_TAIL(&all->list, file, link);
        keep_for(shared_file_ref(file), kept_for);
        return 0;
}

void file_forget(struct shared_file *file)
{
        struct regions *all = file->all;

        if (file->in_lease)
                *file->in_lease = NULL;
        if (file->refusal)
                TAILQ_REMOVE(&all->refused, file, refused_link);
        else
                tdelete(file, &all->by_inode, compare_inodes);
        tdelete(file, &all->by_id, compare_ids);
        TAILQ_REMOVE(&all->list, file, link);
        file_enqueue(file, NULL);
        keep_for(file, NULL);
        record_free(&all->broker->store, &file->record);
        charge_refund(&file->charge);
        page_unmap(&file->header);
        shared_file_unref(file);
}

/* Its user needs the quota for something else. */
static void give_up(struct charge *charge)
{
        sums_drop((void *)((char *)charge - offsetof(struct shared_file, charge)), NULL);
}

bool file_make_spare(struct shared_file *file)
{
        file_update_charge(file);
        page_unmap(&file->header);
        /* Adding nothing gives up older files, if the user has grown beyond the quota. */
        if (charge(file, broker_quotas(file->all->broker), RESOURCE_MEMORY, 0, NULL) < 0)
                return false;
        charge_make_spare(&file->charge, give_up);
        return true;
}

static void mark_ended(struct shared_file *file)
{
        if (file->ended)
                return;
        ticks_check(file->all);
        if (file->in_lease)
                *(struct shared_file **)take_pointer(&file->in_lease) = NULL;
        if (file->kept_for && file->origin.lease)
                file->kept_for->n_ended_leases++;
        file->ended = true;
        file_enqueue(file, NULL);
        file_update_charge(file);
        file->all->on_change(file->all->context, file);
}

void shared_file_end(struct shared_file *file)
{
        if (!file)
                return;
        mark_ended(file);
        if (!file->origin.lease)
                file_forget(file);
        else if (!file_make_spare(file))
                sums_drop(file, NULL);
        else if (file->kept_for->n_ended_leases > ENDED_LEASES_MAX)
                sums_add_later(file);
}

void file_give_to_lease(struct shared_file *file, struct shared_file **in_lease)
{
        /* A client makes a second file if it has given up waiting for the answer to its first. */
        shared_file_end(*in_lease);
        file->in_lease = in_lease;
        *in_lease = file;
}

void file_outlive_process(struct shared_file *file)
{
        CLEANUP(watched_process_putp)
        struct watched_process *master =
                file->origin.lease ? NULL : origin_find_master(&file->origin, file->all);

        mark_ended(file);
        if (!master || file->origin.is_sum) {
                file_forget(file);
                return;
        }
        keep_for(file, master);
        if (file->refusal || file_make_spare(file))
                sums_add_later(file);
        else
                sums_drop(file, NULL);
}

bool shared_file_is_of(const struct shared_file *file, pid_t pid)
{
        for (unsigned i = 0; i < FORKS_MAX && file->origin.forked_from[i]; i++)
                if (file->origin.forked_from[i] == pid)
                        return true;
        return file->origin.pid == pid;
}

pid_t shared_file_ancestor(const struct shared_file *file)
{
        return file->ended && file->kept_for && !file->origin.lease ? file->kept_for->pid
                                                                    : file->origin.parent;
}

static void reset_header(struct region_file_header *header)
{
        for (unsigned why = 0; why < N_UNPLACED; why++)
                PMUD_STORE(header->unplaced[why], 0);
        PMUD_STORE(header->n_refusals, 0);
        __atomic_store_n(&header->resets, PMUD_LOAD(header->resets) + 1, __ATOMIC_RELEASE);
}

void regions_reset(struct regions *all, const struct caller *caller, pid_t pid)
{
        for (struct shared_file *file = TAILQ_FIRST(&all->list), *next; file; file = next) {
                next = TAILQ_NEXT(file, link);
                if ((pid && !shared_file_is_of(file, pid)) ||
                    (caller->uid != file->origin.uid && !(caller->rights & RIGHT(ADMINISTER))))
                        continue;
                if (file->ended)
                        file_forget(file);
                else if (!file->refusal)
                        reset_header(header_of(file));
        }
}

void file_save(struct shared_file *file, int fd, uint64_t *replaces, size_t n_replaces)
{
        Pmud__State__Record record = PMUD__STATE__RECORD__INIT;
        Pmud__State__RegionFile saved = PMUD__STATE__REGION_FILE__INIT;

        saved.origin = BYTES(&file->origin, 1);
        saved.lease = file->origin.lease;
        saved.id = file->origin.id;
        saved.replaces = replaces;
        saved.n_replaces = n_replaces;
        /* A record needs an fd, and a refusal has none of its own. */
        if (file->refusal) {
                PUT(&saved, refusal, BYTES(file->refusal, 1));
                fd = sd_event_source_get_io_fd(file->kept_for->end);
        }
        record.region_file = &saved;
        record_save(&file->all->broker->store, &file->record, file->origin.uid, &record.base, &fd, 1);
}

static struct shared_file *load(struct regions *all, const Pmud__State__RegionFile *saved, int fd)
{
        struct pmud_error refusal;
        struct file_origin origin;

        if (saved->origin.len != sizeof(origin) ||
            (saved->has_refusal && saved->refusal.len != sizeof(refusal)))
                return NULL;
        memcpy(&origin, saved->origin.data, sizeof(origin));
        if (saved->has_refusal)
                return file_new(all, &origin, memcpy(&refusal, saved->refusal.data, sizeof(refusal)));

        CLEANUP(shared_file_unrefp) struct shared_file *file = file_new(all, &origin, NULL);
        if (!file || file_check(fd, &file->origin.inode, NULL) < 0 || file_open(file, fd, NULL) < 0)
                return NULL;
        return take_pointer(&file);
}

void regions_restore(struct regions *all, const Pmud__State__RegionFile *saved, struct saved_entry *entry,
                     struct shared_file **in_lease)
{
        CLEANUP(shared_file_unrefp)
        struct shared_file *file = entry->n_fds == 1 ? load(all, saved, entry->fds[0]) : NULL;
        CLEANUP(watched_process_putp) struct watched_process *process = NULL;

        if (!file)
                return;
        watched_process_get(&process, all, file->origin.pid, file->origin.id);
        file->ended = file->origin.is_sum;
        if (file_list(file, process, NULL) < 0)
                return;
        record_adopt(&all->broker->store, &file->record, file->origin.uid, entry);

        /* The last daemon may have crashed between saving a sum and removing its parts. */
        for (size_t i = 0; i < saved->n_replaces; i++) {
                struct shared_file *part = regions_find(all, saved->replaces[i]);

                if (part && part != file)
                        file_forget(part);
        }

        if (!process)
                file_outlive_process(file);
        else if (file->refusal)
                return;
        else if (file->origin.is_sum)
                file_make_spare(file);
        else if (!file->origin.lease)
                invitations_offer(file);
        else if (in_lease)
                file_give_to_lease(file, in_lease);
        else
                shared_file_end(file);
}

Pmud__Wire__RegionFile *shared_file_describe(const struct shared_file *file, struct frame *arena)
{
        Pmud__Wire__RegionFile *row = message_new(arena, &pmud__wire__region_file__descriptor);
        const struct file_origin *origin = &file->origin;

        if (!row || (file->refusal && !(row->refusal = message_new(arena, &pmud__wire__error__descriptor))))
                return NULL;
        row->id = origin->id;
        row->label = (char *)origin->label;
        row->service = origin->runs_in.service[0] ? (char *)origin->runs_in.service : NULL;
        row->container = origin->runs_in.container[0] ? (char *)origin->runs_in.container : NULL;
        row->pod_uid = origin->runs_in.pod_uid[0] ? (char *)origin->runs_in.pod_uid : NULL;
        PUT(row, uid, origin->uid);
        PUT(row, pid, origin->pid);
        PUT(row, ended, file->ended);
        PUT(row, nested, origin->nested);
        PUT(row, is_sum, origin->is_sum);
        if (origin->lease) {
                PUT(row, lease, origin->lease);
                PUT(row, tid, origin->tid);
        }
        if (file->refusal || origin->is_sum)
                PUT(row, processes, origin->processes);
        if (file->refusal)
                *row->refusal = (Pmud__Wire__Error){ row->refusal->base, file->refusal->code,
                                                     file->refusal->reason, file->refusal->message };
        return row;
}

void regions_describe(const struct broker *broker, Pmud__Wire__Reply *reply)
{
        ticks_check(broker->regions);
        PUT(reply, ticks_hz, pmud_ticks_hz());
        PUT(reply, memory_quota, broker->policy.quota[RESOURCE_MEMORY]);
}

int regions_open(struct broker *broker, void (*on_change)(void *context, struct shared_file *file),
                 void *context)
{
        struct regions *all = broker->regions = malloc(sizeof(*all));

        if (!all)
                return -ENOMEM;
        *all = (struct regions){ .broker = broker, .on_change = on_change, .context = context };
        TAILQ_INIT(&all->list);
        TAILQ_INIT(&all->refused);
        TAILQ_INIT(&all->inviting);
        TAILQ_INIT(&all->unsummed);

        int r = timer_add(broker->loop, &all->ticks_timer, ticks_on_timer, all);
        if (r < 0)
                return r;
        ticks_check(all);
        ticks_watch(all); /* for the leases that are about to be restored */
        /* Sums come ahead of requests, so that they fit between two listings. */
        return timer_add(broker->loop, &all->look_timer, invitations_look, all)
                       ?: timer_add(broker->loop, &all->sum_timer, sums_make, all)
 ?: sd_event_source_set_priority(all->sum_timer, SD_EVENT_PRIORITY_NORMAL - 1);
}

void regions_close(struct broker *broker)
{
        CLEANUP(freep) struct regions *all = take_pointer(&broker->regions);

        if (!all)
                return;
        for (struct shared_file *file = TAILQ_FIRST(&all->list), *next; file; file = next) {
                next = TAILQ_NEXT(file, link);
                if (file->queue == &all->inviting)
                        invitations_withdraw(file);
                file_forget(file);
        }
        sd_event_source_disable_unref(all->look_timer);
        sd_event_source_disable_unref(all->sum_timer);
        sd_event_source_disable_unref(all->ticks_timer);
}
