/*
 *   file.c          the list of files: how one is added, ends, is reset and is saved
 *   processes.c     the processes that files are kept for, and who is whose worker
 *   share.c         taking a file or refusing it
 *   invitations.c   answering the threads that ask in a header
 *   ticks.c         marking the files whose times may be false
 *   sums.c          adding up what ended workers have left
 *   sum_file.c      writing the region file of a sum
 *   search.c        finding the files that were never sent
 */
#pragma once

#include "daemon/kernel/process.h"
#include "daemon/regions/regions.h"
#include "proto/region_file.h"

TAILQ_HEAD(file_queue, shared_file);

struct regions {
        struct broker *broker;
        struct file_queue list; /* by id */
        void *by_id, *by_inode, *processes;
        struct file_queue refused; /* those of the list that have a refusal */
        void (*on_change)(void *context, struct shared_file *file);
        void *context;
        uint64_t update_ns; /* when regions_update_charges() looks at the headers again */

        struct file_queue inviting; /* the live files of scopes; the one served longest ago is first */
        sd_event_source *look_timer;
        uint64_t round, round_ns; /* in each round every header is looked at */

        sd_event_source *ticks_timer;
        uint64_t revoke_up_to; /* the id of the last holding that was there at a fault of the ticks */

        struct file_queue unsummed; /* what ended workers have left, oldest first */
        sd_event_source *sum_timer;
        bool sums_are_overdue; /* a listing has held them up */
        LIST_HEAD(, listing) listings;
};

/* A process with files that end or are forgotten when it ends. */
struct watched_process {
        pid_t pid;
        struct regions *all;
        sd_event_source *end;
        uint64_t alive_ns; /* it is known to have started by then, on CLOCK_BOOTTIME */
        bool is_indexed;
        unsigned references;     /* one for each file, and one for whoever is adding one */
        struct file_queue files; /* oldest first */
        unsigned n_ended_leases; /* among those */
};

/* The client writes it at any time. */
static inline struct region_file_header *header_of(const struct shared_file *file)
{
        return file->header.data;
}

/* file.c */

/* A file that is not listed yet, with one reference. `refusal` may be NULL. NULL without memory. */
struct shared_file *file_new(struct regions *all, const struct file_origin *origin,
                             const struct pmud_error *refusal);

static inline void shared_file_unrefp(struct shared_file **file)
{
        shared_file_unref(*file);
}

/* Checks that `fd` can be a region file, and gives its inode. */
int file_check(int fd, uint64_t *inode, struct pmud_error *error);
/* Gives it a read-only fd, maps the header, and charges its user. `fd` stays the caller's. */
int file_open(struct shared_file *file, int fd, struct pmud_error *error);
/* Lists it, with a new id unless it has one. The list takes a reference. `kept_for` may be NULL. */
int file_list(struct shared_file *file, struct watched_process *kept_for, struct pmud_error *error);
/* Saves it for the next daemon. `replaces` are the ids of the files that a sum has been made of. */
void file_save(struct shared_file *file, int fd, uint64_t *replaces, size_t n_replaces);
/* Makes it the file of a lease, and ends the one that this had. */
void file_give_to_lease(struct shared_file *file, struct shared_file **in_lease);
/* Ends a listed file whose process has ended, and keeps it only if that has a master. */
void file_outlive_process(struct shared_file *file);
/* Takes it off the list. Watchers are not told. */
void file_forget(struct shared_file *file);
/* Moves it to the end of a queue, or with NULL out of the one that it is in. */
void file_enqueue(struct shared_file *file, struct file_queue *queue);
/* Unmaps an ended file's header, and keeps it only while its user's quota has room. False if it has none. */
bool file_make_spare(struct shared_file *file);
struct shared_file *file_find_inode(const struct regions *all, uint64_t inode);

/* processes.c */

/* The process that had that pid at `alive_ns`, or with 0 has it now, and a reference. -ESRCH if it has ended.
 */
int watched_process_get(struct watched_process **ret, struct regions *all, pid_t pid, uint64_t alive_ns);
/* Takes NULL too. */
void watched_process_put(struct watched_process *process);

static inline void watched_process_putp(struct watched_process **process)
{
        watched_process_put(*process);
}

/* Fills in the parent, the forks and the cgroup's names of `origin->pid`. `share` may be NULL. */
void origin_look_up(struct file_origin *origin, const struct regions *all, const Pmud__Wire__Share *share);
/* The worker's master, with a reference; NULL if it has none. */
struct watched_process *origin_find_master(const struct file_origin *origin, struct regions *all);

/* share.c */

/* Takes or refuses the file of a process that did not send it by itself. `fd` stays the caller's. */
int share_found_file(struct broker *broker, pid_t pid, int fd, const char *label, struct pmud_error *error);

/* invitations.c */

/* Starts to answer the threads of a live file of scopes. */
void invitations_offer(struct shared_file *file);
void invitations_withdraw(struct shared_file *file);
/* The handler of `look_timer`. */
int invitations_look(sd_event_source *timer, uint64_t due, void *context);

/* ticks.c */

/* Marks a file that has just been opened, if its times may be false. */
void ticks_check_file(struct shared_file *file);
/* Starts `ticks_timer`, which goes on while anything uses ticks. */
void ticks_watch(struct regions *all);
int ticks_on_timer(sd_event_source *timer, uint64_t due, void *context);

/* sums.c */

/* Adds what an ended worker has left to its master's sum, soon. */
void sums_add_later(struct shared_file *file);
/* The handler of `sum_timer`. */
int sums_make(sd_event_source *timer, uint64_t due, void *context);
/* Counts the processes of `origin` as refused, in a sum that lasts as long as `kept_for`. */
void sums_add_refusal(struct watched_process *kept_for, const struct file_origin *origin,
                      const struct pmud_error *refusal);
/* Forgets a sum or an ended worker's file, and counts its processes as refused; with NULL, for the quota. */
void sums_drop(struct shared_file *file, const struct pmud_error *why);
/* Whether the list has so many refusals, of that user or of all, that it takes none but in sums. */
bool refusals_are_many(const struct regions *all, uid_t uid);

/* sum_file.c */

struct sum_file {
        int fd;
        struct page page;
        size_t used;
        void *regions; /* for tsearch(3) */
};

/* It is to be closed after a failure too. */
int sum_file_open(struct sum_file *sum, struct pmud_error *error);
void sum_file_close(struct sum_file *sum);
/* Adds a region file that nobody trusts. After a failure, the regions that could be read have been added. */
int sum_file_add(struct sum_file *sum, int fd, struct pmud_error *error);
