/* The one place that calls perf_event_open. */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "base/counter.h"
#include "base/error.h"

/* Returns the fd. A `tid` of 0 is the caller, and -1 with a `cpu` is CPU-wide. */
int perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int leader);
/* Opens a group's leader: a pinned, disabled dummy event, which takes no counter and ends at exec. */
int perf_open_leader(pid_t tid);
/* The same for a group that is to hold rings (daemon/policy/ring.h). */
int perf_open_ring_leader(pid_t tid);
/* Compares the version of Linux, for habits of perf that cannot be asked about. */
bool perf_kernel_is_before(long major, long minor);
/* Reads an event. Returns -EBUSY for a pinned event that the kernel had no room for. */
int perf_read(int fd, struct perf_reading *reading);
bool perf_is_event(int fd);

/* Says why opening `event` on `pmu` failed with `code`. */
int perf_fail(struct pmud_error *error, int code, const char *event, const char *pmu);
/* Whether the code means that the PMU does not take the event, or not beside the others. */
bool perf_refused_event(int code);
