/*
 * A "region file" is a sparse memfd in which a process keeps regions. It has one for all its scopes, and one
 * for each lease on which it has opened regions. It sends the daemon the fd once, and then adds regions by
 * itself. So the file describes itself, and a reader trusts none of it.
 *
 * The header is at offset 0. Each region is a record, and behind it what proto/parts.h describes. A record
 * is complete before it is linked into the header's list, and never changes or goes away afterwards.
 *
 * The file's mode is 0444, so that a viewer who gets a read-only fd cannot open it again for writing.
 */
#pragma once

#include <sys/param.h>

#include "base/counter.h"
#include "proto/costs.h"
#include "proto/slow.h"

/* The names of the memfds, as /proc/PID/maps shows them. */
#define REGION_FILE_OF_SCOPES "pmud-scopes"
#define REGION_FILE_OF_LEASE "pmud-regions"

#define REGION_FILE_HEADER_SIZE 2048
#define REGION_FILE_ALIGNMENT 64 /* of records and of their counters */
#define REGION_PAGE_SIZE 4096    /* a region that starts at a multiple of this touches the fewest pages */
#define SOCKET_PATH_SIZE 112     /* more than a socket's address holds, so a path that is too long stays so */

/* Why a span of a scope has no region, in which it could be recorded or counted as dropped. */
enum unplaced {
        UNPLACED_BAD_NAME,       /* it is empty, or has more than PMUD_MAX_NAME bytes */
        UNPLACED_TOO_MANY_NAMES, /* more than PMUD_MAX_SCOPES */
        UNPLACED_NO_ROOM,        /* the file is full, and may not or cannot grow now */
        N_UNPLACED,
};

/* Why times that are measured in ticks may be false. */
enum ticks_fault {
        TICKS_SOUND,
        TICKS_UNSTABLE,
        TICKS_CHANGED,
};

/* The cause and the next step. */
static inline const char *ticks_fault_text(enum ticks_fault fault)
{
        return fault == TICKS_CHANGED
                       ? "the TSC has jumped or changed its rate, as when a VM moves; restart the program"
                       : "the kernel does not hold the TSC stable; count cycles, or restart the program once "
                         "the clocksource is tsc";
}

/* Whether it is `ticks`, or a task-clock that adds the ticks since the thread's last switch. */
static inline bool counter_uses_ticks(const struct pmud_page_counter *counter)
{
        if (counter->generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK))
                return counter->method != PMUD_METHOD_READ;
        return !counter->id.pmu[0] && strcmp(counter->unit, "ns") == 0;
}

#define FILTERS_UNKNOWN UINT32_MAX

/*
 * A thread's first scope may make system calls. After that it makes none, since the program may have
 * installed a seccomp filter that kills it for one. A thread that needs some, to get a lease or to map more
 * of the file, asks here. The daemon looks the thread up in /proc, and if it has no new filter, invites it
 * for a short time.
 */
struct invitations {
        /* Written by the process. One thread asks at a time. */
        uint32_t filters;    /* how many seccomp filters the process had at its first scope */
        uint32_t asking_tid; /* in the process's PID namespace; 0 if no thread asks */
        uint32_t progress;   /* rises at each new asker, and at each use of an invitation */

        /* Written by the daemon. */
        uint32_t offered; /* not 0 once a daemon has taken the file; ticks_hz is stored before it */
        uint64_t ticks_hz;
        uint32_t invited_tid;
        uint32_t padding;
        uint64_t invited_until; /* in pmud_ticks(). It is 0 while invited_tid changes */
};

#define REGION_FILE_VERDICTS 8

struct thread_verdict {
        struct thread_activity activity; /* that decided it */
        uint32_t verdict;                /* enum auto_verdict */
        uint32_t padding;
} __attribute__((aligned(8)));

struct region_file_header {
        uint32_t version;      /* PROTOCOL_VERSION */
        uint32_t resets;       /* written by the daemon: rises when all regions are to be emptied */
        uint64_t newest;       /* the offset of the last record, or 0 */
        uint64_t region_bytes; /* of all regions, with their records */
        uint32_t n_regions;

        /* The rest is for scopes. */
        uint32_t events_are_named; /* PMUD_EVENTS is not `auto`, so a thread without its lease lacks events */
        struct invitations invitations;
        uint64_t unplaced[N_UNPLACED];         /* spans; the daemon clears these at a reset */
        char unplaced_name[PMUD_MAX_NAME + 1]; /* the start of the first name that was unplaced */

        /* Written by the daemon when it takes the file, a lease's too. */
        struct machine_costs costs;

        /* For a daemon that starts later, and finds the file by itself. */
        char label[PMUD_MAX_NAME + 1];
        char socket[SOCKET_PATH_SIZE];

        uint32_t n_refusals; /* times that a thread did not get its lease, or lost it; cleared likewise */
        struct pmud_error problem; /* the last of those; before that, why no daemon took the file */

        /*
         * For `pmuctl check`: each thread's latest verdict under `auto`, but for AUTO_UNDECIDED, at its
         * number modulo REGION_FILE_VERDICTS.
         */
        struct thread_verdict verdicts[REGION_FILE_VERDICTS];

        uint32_t ticks_fault; /* enum ticks_fault. Written by the daemon, a lease's too, and never cleared */
};

/*
 * One thread's spans of one name, on one list of counters. Threads that follow each other share records. A
 * thread whose counters change, as when it gets its lease, goes on in a second record with the same `thread`
 * and name, and a viewer shows the two as one region.
 */
struct region_record {
        uint64_t older;       /* the offset of the record before this one, or 0 */
        uint64_t counters_at; /* of an array of struct pmud_page_counter. Ticks may have the scale 0 there,
                                 which stands for the daemon's rate */
        uint32_t n_counters;
        uint32_t thread; /* a number from 0, not an id; the id of the latest thread is in the slow page */
        char name[PMUD_MAX_NAME + 1]; /* the region's page starts at the first word behind its NUL */
};

_Static_assert(sizeof(struct region_file_header) <= REGION_FILE_HEADER_SIZE, "records start behind it");
_Static_assert(offsetof(struct region_file_header, invitations) == 32 && sizeof(struct invitations) == 40,
               "32-bit programs have the same layout");

/* How far a region's page lies behind the start of its record. */
static inline size_t region_page_distance(const char *name)
{
        return roundup(offsetof(struct region_record, name) + strlen(name) + 1, sizeof(uint64_t));
}

static inline size_t region_record_size(size_t n_counters)
{
        return roundup(sizeof(struct region_record) + pmud_region_size(n_counters), REGION_PAGE_SIZE);
}

/*
 * Reading a file, in region_file.c. Everything is copied before it is checked. A reader keeps no fd, and maps
 * the file only as far as the records that it has returned.
 */

struct region_reader {
        const struct region_file_header *header; /* the mapping, which moves as it grows */
        size_t mapped;
        uint64_t size;    /* of the file */
        uint64_t charged; /* the bytes that it has taken from the caller's budget */
        uint64_t newest;  /* the header's, as of the last walk of the list */
        uint64_t *found;  /* the offsets of the records that are still to be returned, the oldest last */
        size_t n_found;
        void *extents; /* of the records so far, for tsearch(3) */
        uint32_t n_read;
        bool has_returned; /* a record of this walk */
        int failure;       /* why no more records are read */
};

/* A record as it was checked. Its page is pmud_region_reader_page(). */
struct checked_record {
        uint64_t page_at, counters_at;
        uint32_t thread, n_counters;
        char name[PMUD_MAX_NAME + 1];                       /* not empty, but of any bytes */
        struct pmud_page_counter counters[PMUD_MAX_EVENTS]; /* their scales are finite, and above 0 */
};

/*
 * Maps the header; `fd` stays the caller's. -EBADF for a file that could fault under a reader, and
 * -EPROTONOSUPPORT for one of another protocol.
 */
int pmud_region_reader_open(struct region_reader *reader, int fd);
/* Also takes a zeroed reader. */
void pmud_region_reader_close(struct region_reader *reader);

/*
 * Returns 1 and the oldest record that is new, or 0 if there is none. Lowers `*budget` by the bytes of the
 * file that it newly covers. Fails with -EBADMSG at an invalid record or list, -EDQUOT beyond the budget, or
 * -ENOMEM. A failure is final, and the earlier records stay readable. Until a call has returned 0 or
 * failed, the next must get `*ret` as it was left, since records share their counters.
 */
int pmud_region_reader_next(struct region_reader *reader, uint64_t ticks_hz, uint64_t *budget,
                            struct checked_record *ret);
/* How many records a failure has left out so far: at least 1 after one, and otherwise 0. */
uint32_t pmud_region_reader_left_out(const struct region_reader *reader);
/* Copies the header, and ends its strings. Its numbers are whatever the process wrote. */
void pmud_region_header_copy(struct region_file_header *ret, const struct region_file_header *header);

/* The page of a record that was returned. The pointer lasts until the next pmud_region_reader_next(). */
static inline const struct pmud_region_page *pmud_region_reader_page(const struct region_reader *reader,
                                                                     uint64_t page_at)
{
        return (const void *)((const char *)reader->header + page_at);
}

/* Whether the page's thread has yet to carry out a reset. Its spans then count as none. */
static inline bool pmud_region_reader_awaits_reset(const struct region_reader *reader, uint64_t page_at)
{
        return __atomic_load_n(&pmud_region_reader_page(reader, page_at)->resets, __ATOMIC_ACQUIRE) !=
               __atomic_load_n(&reader->header->resets, __ATOMIC_ACQUIRE);
}
