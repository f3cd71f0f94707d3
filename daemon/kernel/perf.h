/*
 * The kernel objects behind a grant: perf events, their leaders, and shared pages. Only perf.c calls
 * perf_event_open.
 */
#pragma once

#include <linux/perf_event.h>
#include <pmud/layout.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>
#include <systemd/sd-event.h>

#include "base/counter.h"
#include "base/error.h"

/* Returns the fd. A `tid` of 0 is the caller, and -1 with a `cpu` is CPU-wide. */
int perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int leader);
/* Opens a group's leader: a pinned, disabled dummy event, which takes no counter and ends at exec. */
int perf_open_leader(pid_t tid);
/* Compares the version of Linux, for behaviour of perf that cannot be detected otherwise. */
bool perf_kernel_is_before(long major, long minor);
/* Reads an event. Returns -EBUSY for a pinned event that the kernel had no room for. */
int perf_read(int fd, struct perf_reading *reading);
/* Whether an event's thread has ended or called exec; or else no process has the event mapped. */
bool perf_is_hung_up(int fd);

/* Says why opening `event` on `pmu` failed with `code`. */
int perf_fail(struct pmud_error *error, int code, const char *event, const char *pmu);
/* Whether the code means that the PMU does not take the event, or not beside the others. */
bool perf_refused_event(int code);

/* The daemon's mapping of a shared page. Each is shared with one client only. */
struct page {
        void *data;
        size_t size;
};

/*
 * A page that the daemon writes. `own` is its writable fd, and `shared` a read-only one for the client. A
 * container's root can reopen that for writing, so the daemon trusts nothing that it would read back.
 */
int page_create(struct page *page, const char *name, size_t size, int *own, int *shared,
                struct pmud_error *error);
/* Makes such a page without mapping it, filled with `content` unless that is NULL. */
int page_publish(const char *name, const void *content, size_t size, int *own, int *shared,
                 struct pmud_error *error);
int page_map(struct page *page, int fd, size_t size, bool writable, struct pmud_error *error);
void page_unmap(struct page *page);
/* An fd's mode cannot be narrowed, so this opens the file again. -1 on a failure. */
int page_reopen_read_only(int fd);

/* Whether `fd` is a client's page of exactly that size, sealed against shrinking and new writers. */
bool page_is_clients(int fd, size_t size);
/* Whether `fd` is a page that the daemon made, of at least that size. */
bool page_is_ours(int fd, size_t size);
/* Whether a client's fd can be a region file of at least that size. If so, it gives the inode. */
bool page_is_writable_memfd(int fd, size_t least, uint64_t *inode);

/* What a page of that size costs in a quota. */
size_t page_round(size_t size);

/*
 * A "leader" is a dummy kernel event that heads a group of counters on a thread. It is pinned, so the group
 * is never multiplexed. The daemon keeps the leaders and hands out only the counters, so closing a leader
 * takes the group's priority back whatever the client does. The first leader also tells when its thread ends
 * or execs.
 */

/* One for each kind of core, and one for software events. */
#define LEADERS_MAX (PMUD_MAX_KINDS + 1)

struct leaders {
        int fds[LEADERS_MAX];
        unsigned count;
        struct page first_page; /* only a mapped event reports its thread's end */
};

/*
 * Opens a leader on that thread, or on the daemon's own with 0; `for_rings` if its group is to hold rings
 * (see plan.h). Returns its fd, which `leaders` owns.
 */
int leaders_add(struct leaders *leaders, pid_t tid, bool for_rings);
/* Adds a copy of a leader that is open already. */
int leaders_add_copy(struct leaders *leaders, int leader);
int leaders_map_first(struct leaders *leaders, struct pmud_error *error);
/* Whether the thread has ended or called exec. With no leader, only whether it is still in that process. */
bool leaders_thread_is_over(const struct leaders *leaders, pid_t pid, pid_t tid);
void leaders_close(struct leaders *leaders);

/*
 * A "premap" is the daemon's mapping of a lease's counter pages, made before the client's and kept for as
 * long as the lease. Those pages are locked memory, and up to Linux 6.12 only their first mapping is charged,
 * so this serves a client that has no locked memory left.
 *
 * The kernel refunds a page to the process that unmaps it last. If that is the client, as after a revocation,
 * the daemon stays charged. So premaps may take only half of the daemon's limit, and the rest is left to
 * leaders.
 */

struct premap {
        struct page *pages;
        size_t count;
};

/* Whether this kernel and architecture allow premaps at all. */
bool premaps_work(void);
/* Whether the daemon stays within that half with that many more pages. */
bool premap_is_affordable(size_t n_pages);
/* Maps the first pages of one counter. */
int premap_add(struct premap *premap, int counter, size_t n_pages);
void premap_end(struct premap *premap);

/* Starts a thread with a small stack. It blocks all signals, since they are meant for the loop. */
int thread_start(pthread_t *ret, void *(*run)(void *context), void *context);

/*
 * A "helper" is a short-lived thread that opens leaders where that would put the daemon's loop to sleep.
 *
 * Before Linux 6.2 the kernel keeps a thread's software and hardware events in separate contexts. A leader is
 * a software event, so its first counter makes the kernel move it to the other context, and perf_event_open
 * sleeps for an RCU grace period meanwhile: 10 ms or more. No other leader would do, since a hardware event
 * would take a counter. The helper opens a leader for each kind of core, adds a counter, and closes that
 * again. The leader stays in the hardware context, and takes further counters at once.
 *
 * The kernel sleeps as long for the machine's first event on a thread, so a helper runs before its request
 * opens any other event.
 */

struct helper;

bool helper_is_needed(void);

/* For leaders on that thread. NULL without memory. */
struct helper *helper_new(pid_t tid);
/* Asks for a leader on that kind of core. `counter` is any event of its PMU. */
void helper_add(struct helper *helper, unsigned kind, const struct perf_event_attr *counter);
/* Unless this fails, the loop calls `on_done` later. */
int helper_start(struct helper *helper, sd_event *loop, void (*on_done)(void *context), void *context);
bool helper_is_running(const struct helper *helper);
/* The leader's fd, which the helper owns. -1 if it has none for that thread and kind, or is NULL. */
int helper_leader(const struct helper *helper, pid_t tid, unsigned kind);
/* Waits for it, if it is running. */
void helper_free(struct helper *helper);
