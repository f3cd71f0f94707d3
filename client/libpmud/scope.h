/*
 * Scopes and spans: regions that need no set-up. They belong to the process, which keeps them in one region
 * file. A thread records `ticks` by itself from its first span on, and more once it has an entry or a lease.
 *
 *   number   of a name: the same in every thread, above CALIBRATION_NUMBER. It is the index into a table
 *   writer   what a thread records with. When the thread ends, the next new thread takes its writer over, so
 *            a process has as many as it ever had threads at once, and no span leaves the totals
 *   table    a writer's regions on one list of counters
 *
 * Each file calls only those below it:
 *
 *   span.c               tasks' spans
 *   scope.c              the library's part of scopes
 *   scope_quick.[ch]     the usual begin and end of those two
 *   scope_collections.c  timing the garbage collections that a runtime tells of
 *   scope_watch.[ch]     telling the recorder about spans, while a viewer takes stacks
 *   scope_thread.c       a thread's writer, its tables and its regions
 *   scope_counters.c     which lease a thread records with, and how it comes by another
 *   scope_process.c      the process's region file and private memory
 *   scope_lease.c        talking to the daemon: sharing the file, and getting a lease without blocking
 *   scope_entries.c      the recorder's tables, and finding a thread's entry in them
 *   scope_names.c        the numbers of names
 *   scope_settings.c     the variables of the environment
 *
 * A scope may run in the program's malloc, and under `pmuctl run --loop` in a signal handler, so none of this
 * calls malloc. Only a thread's first scope, or one that the daemon has invited, makes system calls or takes
 * the process's mutex: see struct invitations.
 */
#pragma once

#include <pthread.h>

#include "client/libpmud/region.h"

/* For the usual begin and end, which make no call. */
#define QUICK static inline __attribute__((always_inline))

/* There are more numbers than names, since two threads that add one name together take one each. */
#define N_NUMBERS (PMUD_MAX_SCOPES + 256)
#define CALIBRATION_NUMBER 1 /* of the empty scope that measures a new region's overhead */
#define REPLY_ROOM 16384

/* An fd that the program may close at any time, and whose number it may then use again. */
struct own_fd {
        int fd; /* 0 if there is none; it is never below 3 */
        dev_t device;
        ino_t inode;
};

/* The one request that the process has under way: for a lease, or for a table of the recorder's. */
struct lease_request {
        uint64_t thread;    /* the serial number of the thread that it is for; 0 if there is none */
        uint32_t serial;    /* of the message that awaits its answer */
        unsigned fallbacks; /* what earlier requests have learnt, as for pmud_lease_fall_back() */
        bool is_answered;   /* the daemon's challenge has been answered */
        bool is_for_entries;
        struct entry entry; /* that the daemon has been told of */
};

/* The recorder's tables. One that has stopped stays mapped, since threads may still be reading it. */
struct entries {
        struct recorder_entry *tables[RECORDER_TABLES];
        unsigned n_tables;
        int64_t clock_offset_ns;
        uint64_t watched_by_ns; /* a viewer is expected to watch the process by then; or 0 */
        bool has_interrupts;
        bool were_refused; /* the last answer was that there is no recorder */
};

/* It lies in private memory that a forked child sees as zeros, as do the writers and their regions. */
struct process {
        /* For the mutex's holder. It comes first, so that all that is always used lies together behind it. */
        _Alignas(max_align_t) char reply[REPLY_ROOM];

        bool exists;             /* false in a forked child */
        uint64_t threads_before; /* threads with serial numbers up to this were a parent process's */
        uint64_t free_writers;   /* a stack: see scope_thread.c */
        uint64_t early_spans;    /* that ran while there was no header in which to count them */
        unsigned n_writers;
        unsigned n_timeouts;               /* how often a thread has given up waiting for the daemon */
        bool is_full;                      /* an arena could not grow */
        bool lacked_socket;                /* no fd was free, so the next new thread sends the file */
        bool has_moving_scopes;            /* a scope has ended on another thread than it began on */
        bool has_unplaced_name;            /* in the header */
        bool is_writing_problem;           /* a lock for the header's `problem` */
        struct region_file_header *header; /* NULL until a thread's first scope has made the file */

        /* These decide when a thread that has asked for an invitation must give way. They are in ticks. */
        uint64_t asked_at, patience;

        pthread_mutex_t mutex; /* for growing the two arenas, and for all that follows them */
        struct arena memory;
        struct region_file file;
        size_t most_ahead; /* bytes of the file to map before they are used, under the process's limits */
        size_t per_writer; /* bytes of the file to keep mapped for each writer */
        struct lease_request request;
        struct entries entries; /* read without the mutex */
};

/* From the environment, as of the process's first scope. */
struct settings {
        char events[EVENTS_MAX + 2]; /* a list that is too long stays so */
        char label[PMUD_MAX_NAME + 1];
        char socket[SOCKET_PATH_SIZE];
        unsigned timeout_ms; /* 0: no thread waits for the daemon */
        bool events_are_named;
        bool wants_entries; /* the recorder may have some of the events */
};

/* scope_settings.c */

extern struct settings pmud_scope_settings;

void pmud_scope_read_settings(void);

/* scope_names.c */

/* A name's number; or 0, and `*why`. */
unsigned pmud_scope_number(const char *name, enum unplaced *why);
const char *pmud_scope_name(unsigned number);

/* scope_entries.c */

/* How many tables the process has that have not stopped. */
unsigned pmud_entries_count(const struct process *process);
/* Finds the calling thread's entry. With `enrol` it may make system calls, to be given one. */
bool pmud_entries_find(const struct process *process, uint32_t tid, bool enrol, struct entry *ret);
/* Maps the table in a reply, and needs the mutex. -EAGAIN if one is being made, -EOPNOTSUPP if none comes. */
int pmud_entries_take(struct process *process, const struct frame *reply);

/* scope_lease.c: these need the mutex. */

/* Keeps `fd`, and closes the one before. */
void pmud_own_fd_set(struct own_fd *own, int fd);
/* The fd if it is still ours, else -1. */
int pmud_own_fd_get(struct own_fd *own);

/* The process's one connection. A forked child closes its copy. */
extern struct own_fd pmud_scope_socket;

/* A lease in memory of the writer's. */
struct held_lease {
        struct pmud_lease_handle handle;
        struct lease lease;
};

/*
 * Hands the daemon the region file, and takes the first table if that comes in time. With a `problem`, it
 * tells the daemon why there is none, and then uses no other argument and needs no mutex.
 */
int pmud_scope_share(struct process *process, int fd, const struct pmud_error *problem,
                     struct pmud_error *error);
/*
 * Takes the calling thread's request as far as it gets by `deadline_ns`, which may be 0. It gives up any
 * other thread's. Returns 0 when the lease runs, and -ETIMEDOUT if a later call may go on.
 */
int pmud_scope_request_lease(struct process *process, struct held_lease *held, const struct entry *entry,
                             uint64_t thread, uint64_t deadline_ns, struct pmud_error *error);
/* The same for a further table of the recorder's. After -EAGAIN too, a later call may succeed. */
int pmud_scope_request_entries(struct process *process, uint64_t thread, uint64_t deadline_ns);
/* Gives up the request that is under way. */
void pmud_scope_abandon(struct process *process);
/* Ends a lease that is no longer used, in the daemon too. */
void pmud_scope_give_back(struct process *process, struct held_lease *held);

/* scope_process.c */

/* The serial number of the newest thread with scopes, in this process or in those that it was forked from. */
extern uint64_t pmud_scope_newest_thread;

/* The calling process's, or NULL before its first scope. */
struct process *pmud_process_find(void);
/* Makes it and its file if need be, for a thread's first scope. NULL if the process cannot record. */
struct process *pmud_process_require(void);
/* Whether the arenas should grow, and growing them. The second needs the mutex. */
bool pmud_process_lacks_room(const struct process *process);
void pmud_process_make_room(struct process *process);
void pmud_scope_count_unplaced(enum unplaced why, const char *name);

/* NULL while there is no process, or it has no file. */
static inline struct region_file_header *pmud_process_header(const struct process *process)
{
        return process ? __atomic_load_n(&process->header, __ATOMIC_ACQUIRE) : NULL;
}

/* scope_counters.c */

struct table {
        SLIST_ENTRY(table) link;
        struct region_set set;
        uint64_t layout;     /* equal for tables that have the same counters */
        bool has_only_entry; /* its counters are an entry's */
        bool has_added;      /* they are an entry's, and those that `auto` adds */
        struct pmud_region *regions[N_NUMBERS];
};

/* The upper half of a scope's epoch is its thread's serial number. These are in the lower half. */
#define EPOCH_WITHOUT_TICKS (UINT64_C(1) << 31) /* the first counter of its lease is not `ticks` */
/* Marks a scope with a late start. No lease's epoch has it, so that scope ends in the library. */
#define EPOCH_LATE (UINT64_C(1) << 30)
#define EPOCH_WATCHED (UINT64_C(1) << 29) /* likewise, for one whose stacks are taken */
#define EPOCH_NESTED (UINT64_C(1) << 28)  /* likewise, for a nested one; see struct region */
#define EPOCH_MARKS (EPOCH_LATE | EPOCH_WATCHED | EPOCH_NESTED)
#define EPOCH_COUNT (EPOCH_NESTED - 1) /* it rises, also when the thread changes leases */

/* Where a lease has the cycles and instructions that `auto` adds to an entry's counters. */
#define FIRST_ADDED OWN_PREEMPTED
#define N_ADDED 2
/* Behind the start values on the lease of an entry: the entry's sequence then, or UINT64_MAX if not known. */
#define ENTRY_SEQUENCE_AT (N_OWN + N_ADDED)

struct writer {
        struct writer *next_free;
        uint32_t number;
        struct held_lease *of_entry;  /* NULL until a thread first has an entry under `auto` */
        struct held_lease *of_daemon; /* NULL until a thread first asks for a lease */
        SLIST_HEAD(, table) tables;   /* of those two, and of earlier leases in their places */
        struct pmud_lease_handle ticks_handle;
        struct pmud_note_page own_status;
        struct lease ticks_lease;
        struct table ticks;
};

#define TABLES_FOREACH(table, writer)                       \
        for (struct table *table = &(writer)->ticks; table; \
             table = table == &(writer)->ticks ? SLIST_FIRST(&(writer)->tables) : SLIST_NEXT(table, link))

struct thread {
        struct pmud_thread inline_part;
        struct pmud_region *const *entry_regions; /* like `regions` there, for scope_quick.h */
        struct process *process; /* in a forked child it is the parent's, and reads as zeros */
        struct writer *writer;
        struct table *table;
        struct table *suspended;     /* of a named list, while its lease's entry is stale */
        struct region *spare_region; /* zeroed, since the file had no room for its page */
        uint64_t serial;
        /* These two are copied from its entry by accept_switch(). */
        uint64_t ready_ns; /* all the time that it has waited for a CPU */
        uint32_t accepted_sequence;
        uint32_t tid;
        uint32_t first_epoch; /* the low bits of the first epoch of its lease */
        bool busy;            /* between enter() and leave() */
        bool has_no_memory;   /* its first scope could not even make a struct process */
        bool wants_lease;
        bool wants_upkeep;          /* to map more room, or to give back a lease that it no longer uses */
        bool has_request;           /* it has left one under way */
        bool has_asked_for_entries; /* since it began to want the lease */
        bool follows_rule;          /* it has an entry under `auto`, so proto/costs.h decides about a lease */
        unsigned n_spans;           /* up to ASK_AFTER_SPANS */
        unsigned n_watched;         /* its open spans whose stacks are taken */
        uint64_t wants_since;       /* ticks */
        unsigned ask_after_ms;
        struct thread_activity judged; /* its totals at its last verdict, with the time in ticks */
};

/* At one offset from every thread's pointer, which inline code relies on. */
extern __thread struct thread pmud_this_thread
        __attribute__((tls_model("initial-exec"), visibility("hidden")));

/* Shows inline code the thread's table, and whether a begin has to call the library. */
void pmud_counters_update_inline_part(bool may_need_library);
/*
 * For a thread that has just got its writer. `timeouts_before` is the process's count of them from before its
 * first scope.
 */
void pmud_counters_start(bool is_first_scope, unsigned timeouts_before);
void pmud_counters_stop(void);
/* At a begin that has come to the library: judges the thread, and asks for or uses an invitation. */
void pmud_counters_attend(void);
/* After a read has failed with `code`, moves the thread to a lease that counts. False if it stays. */
bool pmud_counters_fall_back(int code);

/* scope_thread.c */

/* For a struct pmud_site. */
static inline intptr_t pmud_scope_thread_offset(void)
{
        return (intptr_t)((uintptr_t)&pmud_this_thread.inline_part - pmud_arch_self() + 1);
}

/* Prepares the calling thread for a span, and returns its table. NULL if it cannot record. */
struct table *pmud_scope_prepare(void);
/* The thread's table as it is, or NULL; and the one that has only ticks. */
struct table *pmud_scope_table(void);
struct table *pmud_scope_table_of_ticks(void);
/*
 * Finds or makes a region. With a NULL table, or without room, it counts the span as unplaced. `empty_scope`
 * runs a scope with CALIBRATION_NUMBER.
 */
struct region *pmud_scope_region(struct table *table, unsigned number, void (*empty_scope)(struct region *));
/*
 * Reads the thread's counters for the begin of a span, and returns their table. If its lease has stopped
 * counting, the thread goes on with fewer counters. It writes `late` only if there was a late start.
 */
struct table *pmud_scope_read_start(uint64_t *values, uint64_t *epoch, struct late_start *late,
                                    uintptr_t stack);

/* Counts `count` PMUD_SCOPEs of a region of the calling thread's as dropped, since they will never end. */
void pmud_scope_drop_abandoned(struct region *region, unsigned count);
/* Moves the notes of a name's open scopes to its region in the thread's table, from any other table. */
void pmud_scope_gather_open(struct region *region);

/* Where a span with a given epoch began. */
enum origin {
        IN_THIS_LEASE,
        IN_EARLIER_LEASE, /* of this thread; or in one whose entry is stale */
        IN_OTHER_THREAD,
        IN_PARENT_PROCESS,
};

enum origin pmud_scope_origin(uint64_t epoch);

/* scope_watch.c: for a thread that has a writer. `first` and the end's result are numbers of captures. */

/* At a first scope: waits for a viewer that has started this process, so that the first span has stacks. */
void pmud_watch_await(void);
/* For a span, or a piece of one that is `age_ticks` old. False if no stacks are taken of it. */
bool pmud_watch_begin(struct table *table, unsigned number, const uint64_t *start, uint64_t age_ticks,
                      uint32_t *first);
/* For one whose begin returned true, in the same lease. */
uint32_t pmud_watch_end(uint32_t first);
/* Sends a note. `end` has the counters at the span's end; for a piece, it and `region` are NULL. */
void pmud_watch_note(const struct region *region, struct span_note *note, const uint64_t *end);

/* scope.c, for span.c */

/* A name's number, or 0. Quicker than pmud_scope_number() if the name was at this address before. */
unsigned pmud_scope_recall(const char *name);
/* The name's number, once the thread is prepared. It is 0 if the span has been counted as unplaced. */
unsigned pmud_scope_prepare_for(const char *name, unsigned number);
/* Finds or makes the thread's region. It writes `late` only if making it has found a late start. */
struct region *pmud_scope_region_to_begin(unsigned number, struct late_start *late, uintptr_t stack);
/* The table of a thread on which a span ends. That may be the thread's first use of scopes. */
struct table *pmud_scope_table_for_end(void);
void pmud_scope_drop(unsigned number, unsigned reason);
/* 0 until a daemon has said how long a tick is. */
uint64_t pmud_scope_to_ns(struct table *table, uint64_t ticks);
void pmud_scope_record(struct table *table, unsigned number, const uint64_t *start, const uint64_t *end,
                       const struct off_cpu *off, uintptr_t stack);
void pmud_scope_record_ticks(unsigned number, uint64_t start, uint64_t end, uint64_t paused_ticks,
                             uintptr_t stack);

static inline struct recorder_wait late_start_as_wait(const struct late_start *late)
{
        return (struct recorder_wait){ .back_ns = late->ready_ns,
                                       .throttled_ns = late->throttled_ns,
                                       .cgroup = late->cgroup,
                                       .call = RECORDER_NO_CALL,
                                       .rival = late->rival };
}

/* pmud_lease_read_span(), for a caller that has not tried the inline path yet. */
static inline int read_for_span(struct pmud_lease_handle *lease, uint64_t *values, uint64_t *epoch,
                                uintptr_t stack)
{
        uint64_t before = lease->epoch;

        if (!pmud_arch_read_all(lease, true, values))
                return pmud_lease_read_span(lease, values, epoch, stack);
        *epoch = before;
        return 0;
}
