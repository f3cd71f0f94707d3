#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/array.h"
#include "base/file.h"
#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"
#include "daemon/policy/plan.h"

int perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int leader)
{
        struct perf_event_attr copy = *attr;
        long fd = TEMP_FAILURE_RETRY(
                syscall(SYS_perf_event_open, &copy, tid, cpu, leader, PERF_FLAG_FD_CLOEXEC));

        return fd < 0 ? -errno : (int)fd;
}

static const struct perf_event_attr leader_attr = {
        .size = sizeof(leader_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .pinned = 1,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .remove_on_exec = 1,
};

int perf_open_leader(pid_t tid)
{
        return perf_open(&leader_attr, tid, -1, -1);
}

bool perf_kernel_is_before(long major, long minor)
{
        static long own_major, own_minor;
        struct utsname name;
        char *dot;

        if (own_major == 0 && uname(&name) == 0) {
                own_major = strtol(name.release, &dot, 10);
                own_minor = *dot == '.' ? strtol(dot + 1, NULL, 10) : 0;
        }
        return own_major < major || (own_major == major && own_minor < minor);
}

int perf_read(int fd, struct perf_reading *reading)
{
        ssize_t size = read(fd, reading, sizeof(*reading));

        if (size < 0)
                return -errno;
        return size == sizeof(*reading) ? 0 : -EBUSY;
}

bool perf_is_hung_up(int fd)
{
        struct pollfd event = { .fd = fd };

        return TEMP_FAILURE_RETRY(poll(&event, 1, 0)) < 0 || (event.revents & POLLHUP);
}

bool perf_refused_event(int code)
{
        return code == -ENOENT || code == -EINVAL || code == -EOPNOTSUPP || code == -ENODEV ||
               code == -ENOSPC;
}

int perf_fail(struct pmud_error *error, int code, const char *event, const char *pmu)
{
        long paranoid = 0;

        switch (code) {
        case -EACCES:
        case -EPERM:
                pmud_file_read_long(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", &paranoid);
                return pmud_fail(
                        error, -EACCES, "no-privilege",
                        "the kernel does not let pmud count \"%s\" (it runs as user %u, "
                        "kernel.perf_event_paranoid is %ld, and without privilege it cannot count another user "
                        "or a process that changed its user); run pmud with privilege, by `systemctl restart "
                        "pmud` or under sudo, and outside any filter on perf_event_open",
                        event, geteuid(), paranoid);
        case -ENOSYS:
                return pmud_fail(error, -EOPNOTSUPP, "no-perf",
                                 "this kernel or sandbox has no perf_event_open; "
                                 "run pmud on the host, under a kernel with CONFIG_PERF_EVENTS");
        case -ESRCH:
                return pmud_fail(error, -ESRCH, "no-thread", "the thread has ended; ask from a live one");
        case -EBUSY:
                return pmud_fail(error, -EBUSY, "busy",
                                 "firmware or another driver holds %s; "
                                 "end that, or free the counters in the firmware's settings",
                                 pmu);
        default:
                if (!perf_refused_event(code))
                        return pmud_fail_system(error, code, "open a counter");
                return pmud_fail(
                        error, -EOPNOTSUPP, "no-such-counter",
                        "%s cannot count \"%s\" (%s); `pmuctl events` lists the names for this machine", pmu,
                        event, code == -ENOENT ? "its driver has no such event" : strerror(-code));
        }
}

static int add_leader_fd(struct leaders *leaders, int fd)
{
        if (fd >= 0)
                leaders->fds[leaders->count++] = fd;
        return fd;
}

int leaders_add(struct leaders *leaders, pid_t tid, bool for_rings)
{
        struct perf_event_attr attr = leader_attr;

        if (for_rings)
                ring_attr_join(&attr);
        return add_leader_fd(leaders, perf_open(&attr, tid, -1, -1));
}

int leaders_add_copy(struct leaders *leaders, int leader)
{
        int fd = fcntl(leader, F_DUPFD_CLOEXEC, 0);

        return add_leader_fd(leaders, fd < 0 ? -errno : fd);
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
        return leaders->count == 0 ? !thread_belongs(pid, tid) : perf_is_hung_up(leaders->fds[0]);
}

void leaders_close(struct leaders *leaders)
{
        page_unmap(&leaders->first_page);
        while (leaders->count > 0)
                close(leaders->fds[--leaders->count]);
}

bool premaps_work(void)
{
        return perf_kernel_is_before(6, 13) && !pmud_arch_traits(pmud_arch.method)->closes_with_mapping;
}

bool premap_is_affordable(size_t n_pages)
{
        struct rlimit limit;
        long charged_kib;

        if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || thread_status(getpid(), "VmPin", &charged_kib) < 0)
                return false;

        /* To the kernel, no limit is the largest unsigned long, which a 32-bit daemon can reach. */
        uint64_t most = limit.rlim_cur < SIZE_MAX ? limit.rlim_cur : SIZE_MAX;
        return (uint64_t)charged_kib * 1024 + (uint64_t)n_pages * getpagesize() <= most / 2;
}

int premap_add(struct premap *premap, int counter, size_t n_pages)
{
        struct page *page = APPEND(premap->pages, premap->count);

        if (!page)
                return -ENOMEM;
        *page = (struct page){ 0 };
        return page_map(page, counter, n_pages * getpagesize(), false, NULL);
}

void premap_end(struct premap *premap)
{
        while (premap->count > 0)
                page_unmap(&premap->pages[--premap->count]);
        free(take_pointer(&premap->pages));
}
