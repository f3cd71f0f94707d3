/*
 * Region files (proto/region_file.h), as the daemon keeps them. It maps only a file's header, and passes a
 * read-only fd on to viewers, who find the regions by themselves.
 *
 * A file has "ended" once nothing writes to it any more. A lease's file ends with the lease, and is kept
 * while its process lives, so that totals do not fall when a thread ends. A file of scopes ends with its
 * process. If that was a "worker", a fork that has not called exec, the file is added to a "sum", which is
 * kept while the worker's "master" lives: the topmost live process that it descends from by such forks. So is
 * a lease's file, once its process has very many that have ended.
 *
 * A process whose file was refused is listed in the same way, as a region file with a refusal and no fd.
 */
#pragma once

#include "base/cgroup.h"
#include "daemon/kernel/perf.h"
#include "daemon/store/holding.h"

#define FORKS_MAX 8

/* What a file says of itself in a listing. It is saved for a restart as it is. */
struct file_origin {
        uint64_t id;    /* from broker_stamp(), so it is also the time at which the daemon took the file */
        uint64_t lease; /* 0 for scopes */
        uint64_t processes; /* of a refusal or a sum */
        uint64_t inode;
        uid_t uid;
        pid_t pid, tid, parent;       /* a sum has its master's pid */
        pid_t forked_from[FORKS_MAX]; /* from its parent up to its master; zeros follow */
        pid_t inner_parent;           /* the parent's number in its own PID namespace, if that is nested */
        bool nested, is_sum;
        char label[PMUD_MAX_NAME + 1];
        struct cgroup_names runs_in;
};

/* Other folders read the members up to `references`, and follow `link`. */
struct shared_file {
        TAILQ_ENTRY(shared_file) link;
        struct file_origin origin;
        struct pmud_error *refusal; /* or NULL */
        int fd;                     /* read-only; -1 with a refusal */
        bool ended;
        unsigned references; /* one while it is listed, and those of shared_file_ref() */

        struct regions *all;
        struct page header;               /* mapped until it ends */
        struct shared_file **in_lease;    /* the lease's pointer to it, until it ends */
        struct watched_process *kept_for; /* its process, or its master once that has ended */
        TAILQ_ENTRY(shared_file) process_link, refused_link, queue_link;
        struct file_queue *queue; /* the one of `struct regions` that it is in, or NULL */
        struct charge charge;
        struct record record;

        /* What invitations.c knows of a file of scopes. The times are by CLOCK_BOOTTIME. */
        struct {
                uint32_t progress, asking_tid;
                uint64_t round, busy_until_ns, skipped_until_ns;
        } seen;
};

/* A listing of several pages. While it is under way, no file that its caller may see is added to a sum. */
struct listing {
        LIST_ENTRY(listing) link;
        struct regions *all;
        struct caller caller;
        uint64_t since_ns; /* 0 unless it is under way */
        bool is_spoilt;    /* it took too long, and sums were made all the same */
};

/* Sets up `broker->regions`. `on_change` is told of each file that is new or has ended, but of no sum. */
int regions_open(struct broker *broker, void (*on_change)(void *context, struct shared_file *file),
                 void *context);
/* After the holdings have ended. It also takes a broker whose regions were never opened. */
void regions_close(struct broker *broker);

/* Serves a Share of a process's scopes. A refusal is recorded, and listed. */
int regions_share_scopes(struct exchange *exchange, const Pmud__Wire__Share *share);
/* Serves a Share for that lease. `*in_lease` points to the file until it ends. */
int regions_share_lease(struct exchange *exchange, const struct holding *lease,
                        struct shared_file **in_lease);
/* Lists a process as refused, unless it has shared a file. `share` is NULL if none could be read. */
void regions_refuse(struct broker *broker, const struct caller *caller, const Pmud__Wire__Share *share,
                    const struct pmud_error *error);

/*
 * For processes that could not send their file to the socket at `path`, since no daemon was there or its
 * queue was full. Both look in /proc, as far as the caller's rights go. The second is for root, which sends
 * the files to a daemon that has fewer rights.
 */
void regions_search(struct broker *broker, const char *path);
int regions_search_and_send(const char *path, struct pmud_error *error);

/* Empties the regions that the caller may reset, of one process or (0) of all, and forgets what has ended. */
void regions_reset(struct regions *all, const struct caller *caller, pid_t pid);
/* Brings the users' charges for memory up to date with the headers, and returns the live files' regions. */
uint32_t regions_count(struct regions *all);
/* The first half of that, ahead of a request that a quota may refuse. With many files it is done seldom. */
void regions_update_charges(struct regions *all);
/* `in_lease` is that of the file's lease, or NULL if it has none any more. */
void regions_restore(struct regions *all, const Pmud__State__RegionFile *saved, struct saved_entry *entry,
                     struct shared_file **in_lease);

/* Checks the time base now, and at a new fault marks the live files. It ends nothing. */
enum ticks_fault ticks_check(struct regions *all);
/* Refuses a lease of these counters if the last check says that their times would be false. */
int ticks_admit(struct regions *all, const struct pmud_page_counter *counters, size_t n_counters,
                struct pmud_error *error);

/* NULL if no listed file has that id. */
struct shared_file *regions_find(const struct regions *all, uint64_t id);
/* The first file with a greater id, or NULL. It is quick if `id` is 0 or a file's. */
struct shared_file *regions_after(const struct regions *all, uint64_t id);
void listing_begin(struct listing *listing, struct regions *all, const struct caller *caller);
/* It also takes one that is not under way. */
void listing_end(struct listing *listing);

/* A reference keeps the file's origin, refusal and fd, but neither its charge nor its record. */
static inline struct shared_file *shared_file_ref(struct shared_file *file)
{
        file->references++;
        return file;
}

/* These three take NULL too. */
void shared_file_unref(struct shared_file *file);
void shared_file_end(struct shared_file *file);
uint32_t shared_file_count_regions(const struct shared_file *file);

/* Whether it is that process's, or one of its workers'. */
bool shared_file_is_of(const struct shared_file *file, pid_t pid);
/* A process that it descends from, for when its own has gone; or 0. */
pid_t shared_file_ancestor(const struct shared_file *file);
/* What it costs in the quota on memory. */
uint64_t shared_file_memory(const struct shared_file *file);
/* NULL when the arena is spent. */
Pmud__Wire__RegionFile *shared_file_describe(const struct shared_file *file, struct frame *arena);
/* Checks the time base for a viewer, and adds what that needs beside the rows of files. */
void regions_describe(const struct broker *broker, Pmud__Wire__Reply *reply);
