/*
 * prctl(PR_TASK_PERF_EVENTS_ENABLE) and its opposite switch the counters that the calling thread has opened.
 * To the kernel, the daemon opened the forwarded ones, so they are switched here.
 */
#include <linux/perf_event.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "base/array.h"
#include "base/lock.h"
#include "client/preload/internal.h"

/* The program closes fds unseen and uses their numbers again, so the kernel's id tells a counter. */
static struct owned {
        int fd;
        pid_t tid;
        uint64_t id;
} * owned;
static size_t n_owned;

int owned_add(int fd)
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

#define REPLACE_PRCTL(symbol, function)                                   \
        REPLACE(symbol, int, function, (int option, ...))                 \
        {                                                                 \
                va_list list;                                             \
                                                                          \
                va_start(list, option);                                   \
                int r = call_prctl(NEXT(symbol, function), option, list); \
                va_end(list);                                             \
                return r;                                                 \
        }

REPLACE_PRCTL("prctl", replace_prctl)
#if __TIMESIZE == 32
REPLACE_PRCTL("__prctl_time64", replace_prctl_time64)
#endif
