/* The C library has no function for perf_event_open, so programs call syscall(), and that is replaced. */
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "base/lock.h"
#include "base/text.h"
#include "client/preload/internal.h"
#include "proto/connection.h"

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

        text_copy(label, sizeof(label), chosen && *chosen ? chosen : program_invocation_short_name);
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

        /* As in the C library, all are read however many were passed. */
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
        return NEXT("syscall", replace_syscall)(number, words[0], words[1], words[2], words[3], words[4],
                                                words[5], words[6]);
}
