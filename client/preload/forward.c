/*
 * Sends a program's perf_event_open calls to the daemon. The C library has no function for that call, so
 * programs use syscall(), and that is replaced. So are prctl() and fopen(), for the reasons given with them.
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/array.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/program.h"
#include "base/text.h"
#include "client/preload/internal.h"
#include "proto/connection.h"
#include "proto/page.h"

/*
 * prctl(PR_TASK_PERF_EVENTS_ENABLE) and its opposite switch the counters that the calling thread has opened.
 * To the kernel, the daemon opened the forwarded ones, so they are switched here.
 */

/* The program may close an fd and reuse its number, so the kernel's id for the counter is kept too. */
static struct owned {
        int fd;
        pid_t tid;
        uint64_t id;
} * owned;
static size_t n_owned;

/* Notes that the calling thread has opened this counter. */
static int owned_add(int fd)
{
        struct owned added = { fd, gettid() }, *place = NULL;

        if (ioctl(fd, PERF_EVENT_IOC_ID, &added.id) < 0)
                return -errno;

        pmud_process_lock();
        for (size_t i = 0; i < n_owned && !place; i++)
                place = owned[i].fd == fd ? &owned[i] : NULL;
        if (place || (place = APPEND(owned, n_owned)))
                *place = added;
        pmud_process_unlock();
        return place ? 0 : -ENOMEM;
}

static void switch_owned(unsigned long request)
{
        int saved = errno;
        pid_t tid = gettid();
        uint64_t id;

        pmud_process_lock();
        for (size_t i = 0; i < n_owned; i++)
                if (owned[i].tid == tid && ioctl(owned[i].fd, PERF_EVENT_IOC_ID, &id) == 0 &&
                    id == owned[i].id)
                        ioctl(owned[i].fd, request, 0);
        pmud_process_unlock();
        errno = saved;
}

static int call_prctl(int (*next)(int, ...), int option, va_list list)
{
        unsigned long words[4];

        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
                words[i] = va_arg(list, unsigned long);
        if (option == PR_TASK_PERF_EVENTS_DISABLE)
                switch_owned(PERF_EVENT_IOC_DISABLE);

        int r = next(option, words[0], words[1], words[2], words[3]);
        if (option == PR_TASK_PERF_EVENTS_ENABLE)
                switch_owned(PERF_EVENT_IOC_ENABLE);
        return r;
}

#define REPLACE_PRCTL(symbol, function)                           \
        REPLACE(symbol, int, function, (int option, ...))         \
        {                                                         \
                va_list list;                                     \
                                                                  \
                va_start(list, option);                           \
                int r = call_prctl(NEXT(function), option, list); \
                va_end(list);                                     \
                return r;                                         \
        }

REPLACE_PRCTL("prctl", replace_prctl)
#if __TIMESIZE == 32
REPLACE_PRCTL("__prctl_time64", replace_prctl_time64)
#endif

#define N_ARGUMENTS 7 /* the most that any architecture passes */
#define ATTR_SIZE_MAX 4096
#define TIMEOUT_MS 10000 /* the call itself may sleep, and a failure costs the program its counts */
#define TRIES 3

enum {
        ASK_KERNEL = INT_MIN
};

static bool is_reason(const struct pmud_error *error, const char *reason)
{
        return strcmp(error->reason, reason) == 0;
}

/* Returns the fd, a negative errno, or ASK_KERNEL if no daemon here serves such calls. */
static int ask_daemon(Pmud__Wire__Forward *forward, int group)
{
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        unsigned long timeout_ms = strtoul(secure_getenv("PMUD_TIMEOUT_MS") ?: "", NULL, 10);
        struct pmud_error error;
        int r = pmud_connection_get(&connection, NULL, &error);

        /* The daemon may restart, or a child exec, between the request and its answer. */
        for (int tries = 0; connection && tries < TRIES; tries++) {
                r = pmud_connection_forward(connection, forward, group,
                                            MIN(timeout_ms, INT_MAX) ?: TIMEOUT_MS, &grant, &error);
                if (r == 0)
                        return take_fd(&grant.fds[0]);
                if (r != -ECONNRESET && !is_reason(&error, "bad-answer"))
                        break;
        }
        return r == -ECONNREFUSED || r == -ECONNRESET || is_reason(&error, "no-socket-access") ||
                               is_reason(&error, "protocol")
                       ? ASK_KERNEL
                       : r;
}

static int open_event(struct perf_event_attr *attr, pid_t pid, int cpu, int group, unsigned long flags)
{
        DEFER_CANCELLATION;
        Pmud__Wire__Forward forward = PMUD__WIRE__FORWARD__INIT;
        const char *chosen = secure_getenv("PMUD_LABEL");
        char label[PMUD_MAX_NAME + 1];

        if (!attr)
                return -EFAULT;
        if (group != -1 && fcntl(group, F_GETFD) < 0)
                return -EBADF;

        text_copy(label, sizeof(label), chosen && *chosen ? chosen : pmud_program_name());
        forward.label = label;
        /* The daemon refuses a size that is too large, and needs none of the bytes for that. */
        forward.attr.data = (uint8_t *)attr;
        forward.attr.len = attr->size > ATTR_SIZE_MAX ? 0 : attr->size ?: PERF_ATTR_SIZE_VER0;
        forward.has_pid = forward.has_cpu = forward.has_flags = true;
        forward.pid = pid;
        forward.cpu = cpu;
        forward.flags = flags;

        int r = ask_daemon(&forward, flags & PERF_FLAG_FD_NO_GROUP ? -1 : group);
        if (r == -E2BIG)
                attr->size = sizeof(*attr);
        if (r < 0)
                return r;

        CLEANUP(closep) int fd = r;
        if (!(flags & PERF_FLAG_FD_CLOEXEC))
                fcntl(fd, F_SETFD, 0);
        return owned_add(fd) ?: take_fd(&fd);
}

REPLACE("syscall", long, replace_syscall, (long number, ...))
{
        long words[N_ARGUMENTS];
        va_list list;

        /* As in the C library, all arguments are read, however many were passed. */
        va_start(list, number);
        for (size_t i = 0; i < N_ARGUMENTS; i++)
                words[i] = va_arg(list, long);
        va_end(list);

        /* A daemon that has inherited LD_PRELOAD would wait for itself. */
        if (number == SYS_perf_event_open && strcmp(program_invocation_short_name, "pmud") != 0) {
                int saved = errno;
                /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
                int r = open_event((void *)words[0], (pid_t)words[1], (int)words[2], (int)words[3], words[4]);

                errno = r < 0 && r != ASK_KERNEL ? -r : saved;
                if (r != ASK_KERNEL)
                        return r < 0 ? -1 : r;
        }
        return NEXT(replace_syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5],
                                     words[6]);
}

/*
 * PAPI reads perf_event_paranoid with fopen(), and at 3 gives up without a try. So such a reader sees at most
 * 2, the level that says what pmud grants by default: one's own threads, in user mode.
 */

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"

/* NULL if the real file is to be opened. The stream has an fd, since C++'s streams read that. */
static FILE *open_stand_in(const char *path, const char *mode)
{
        long level = 0;

        if (!path || strcmp(path, PARANOID) != 0 || mode[0] != 'r' || strchr(mode, '+') ||
            pmud_file_read_long(AT_FDCWD, PARANOID, &level) < 0 || level <= 2)
                return NULL;

        CLEANUP(closep) int fd = pmud_memfd_create("perf_event_paranoid", 2, &(uint64_t){ 2 }, NULL);
        FILE *file = fd >= 0 && pwrite(fd, "2\n", 2, 0) == 2 ? fdopen(fd, "r") : NULL;
        if (file)
                take_fd(&fd);
        return file;
}

REPLACE("fopen", FILE *, replace_fopen, (const char *path, const char *mode))
{
        return open_stand_in(path, mode) ?: NEXT(replace_fopen)(path, mode);
}

REPLACE("fopen64", FILE *, replace_fopen64, (const char *path, const char *mode))
{
        return open_stand_in(path, mode) ?: NEXT(replace_fopen64)(path, mode);
}
