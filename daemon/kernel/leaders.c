#include <fcntl.h>
#include <poll.h>

#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"

static int keep(struct leaders *leaders, int fd)
{
        if (fd >= 0)
                leaders->fds[leaders->count++] = fd;
        return fd;
}

int leaders_add(struct leaders *leaders, pid_t tid, bool for_rings)
{
        return keep(leaders, for_rings ? perf_open_ring_leader(tid) : perf_open_leader(tid));
}

int leaders_add_copy(struct leaders *leaders, int leader)
{
        int fd = fcntl(leader, F_DUPFD_CLOEXEC, 0);

        return keep(leaders, fd < 0 ? -errno : fd);
}

int leaders_map_first(struct leaders *leaders, struct pmud_error *error)
{
        int r = leaders->count ? page_map(&leaders->first_page, leaders->fds[0], getpagesize(), false, error)
                               : 0;

        if (r == -EPERM)
                return pmud_fail(
                        error, -ENOMEM, "no-locked-memory",
                        "pmud cannot map another lease's leader: "
                        "its user's kernel.perf_event_mlock_kb is spent, and so is its limit on locked memory; "
                        "raise that (LimitMEMLOCK=infinity, or ulimit -l)");
        return r;
}

bool leaders_thread_is_over(const struct leaders *leaders, pid_t pid, pid_t tid)
{
        struct pollfd first = { .fd = leaders->fds[0] };

        if (leaders->count == 0)
                return !thread_belongs(pid, tid);
        return TEMP_FAILURE_RETRY(poll(&first, 1, 0)) < 0 || (first.revents & POLLHUP);
}

void leaders_close(struct leaders *leaders)
{
        page_unmap(&leaders->first_page);
        while (leaders->count > 0)
                close(leaders->fds[--leaders->count]);
}
