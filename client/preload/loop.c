/*
 * With PMUD_LOOP=1, each turn of a thread's event loop is a span. This file replaces epoll_wait, poll, select
 * and their kin, and describes each call to turns.c, which tells the loop's own wait from those of its
 * handlers.
 */
#include <limits.h>
#include <link.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "client/preload/internal.h"

static bool is_on;
/* The code of libpmud and of this library. Their waits for the daemon, under their locks, end no turn. */
static struct {
        uintptr_t start, size;
} own_code[8];

static int note_own_code(struct dl_phdr_info *object, size_t size, void *context)
{
        const char *name = basename(object->dlpi_name);
        size_t *count = context;

        if (!strstr(name, "libpmud.so") && !strstr(name, "libpmud-preload.so"))
                return 0;
        for (size_t i = 0; i < object->dlpi_phnum && *count < ARRAY_SIZE(own_code); i++)
                if (object->dlpi_phdr[i].p_type == PT_LOAD && (object->dlpi_phdr[i].p_flags & PF_X)) {
                        own_code[*count].start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
                        own_code[(*count)++].size = object->dlpi_phdr[i].p_memsz;
                }
        return 0;
}

static __attribute__((constructor)) void read_settings(void)
{
        const char *setting = secure_getenv("PMUD_LOOP");

        if (!setting || strcmp(setting, "1") != 0)
                return;
        dl_iterate_phdr(note_own_code, &(size_t){ 0 });
        turns_start();
        is_on = true;
}

static bool is_own_code(const void *address)
{
        for (size_t i = 0; i < ARRAY_SIZE(own_code) && own_code[i].size; i++)
                if ((uintptr_t)address - own_code[i].start < own_code[i].size)
                        return true;
        return false;
}

static struct wait on_epoll(int fd)
{
        return (struct wait){ .breadth = EPOLL, .fd = fd };
}

static struct wait on_list(const struct pollfd *fds, unsigned long count)
{
        return (struct wait){ .breadth = count > 1 ? SEVERAL_FDS : ONE_FD,
                              .fd = fds && count ? fds[0].fd : -1 };
}

/* An fd_set may be longer than its type says, or as short as `count` needs. */
static struct wait on_set(int count, const unsigned long *readable)
{
        struct wait wait = { .breadth = ONE_FD, .fd = -1 };

        for (int fd = 0; readable && fd < MIN(count, FD_SETSIZE) && wait.breadth == ONE_FD; fd++) {
                if (!(readable[fd / LONG_BIT] >> fd % LONG_BIT & 1))
                        continue;
                if (wait.fd < 0)
                        wait.fd = fd;
                else
                        wait.breadth = SEVERAL_FDS;
        }
        return wait;
}

/* A timespec or a timeval, as the symbols without 64 in their names take them. */
static bool is_zero(const long time[2])
{
        return time && time[0] == 0 && time[1] == 0;
}

#define REPLACE_WAIT(symbol, parameters, arguments, description, has_no_time) \
        REPLACE(#symbol, int, replace_##symbol, parameters)                   \
        {                                                                     \
                __typeof__(replace_##symbol) *next = NEXT(replace_##symbol);  \
                                                                              \
                if (!next)                                                    \
                        return errno = ENOSYS, -1;                            \
                if (!is_on || is_own_code(__builtin_return_address(0)))       \
                        return next arguments;                                \
                                                                              \
                struct wait wait = description;                               \
                wait.only_looks = has_no_time;                                \
                wait.caller = __builtin_return_address(0);                    \
                turns_before_wait(&wait, __builtin_dwarf_cfa());              \
                int r = next arguments;                                       \
                turns_after_wait(&wait);                                      \
                return r;                                                     \
        }

/* The calls that are only noted. `note` may use their result, `r`. */
#define REPLACE_NOTED(symbol, parameters, arguments, note)  \
        REPLACE(#symbol, int, replace_##symbol, parameters) \
        {                                                   \
                int r = NEXT(replace_##symbol) arguments;   \
                                                            \
                if (is_on && r >= 0)                        \
                        note;                               \
                return r;                                   \
        }

/* clang-format off */
REPLACE_NOTED(epoll_create, (int size), (size), turns_note_new_epoll(r))
REPLACE_NOTED(epoll_create1, (int flags), (flags), turns_note_new_epoll(r))
REPLACE_NOTED(epoll_ctl, (int epoll, int op, int fd, void *event), (epoll, op, fd, event),
              turns_note_watched(epoll, fd))
REPLACE_NOTED(accept, (int fd, void *peer, void *size), (fd, peer, size), turns_note_accepted(r))
REPLACE_NOTED(accept4, (int fd, void *peer, void *size, int flags), (fd, peer, size, flags),
              turns_note_accepted(r))

REPLACE_WAIT(epoll_wait, (int fd, void *events, int most, int ms), (fd, events, most, ms), on_epoll(fd),
             ms == 0)
REPLACE_WAIT(epoll_pwait, (int fd, void *events, int most, int ms, void *mask), (fd, events, most, ms, mask),
             on_epoll(fd), ms == 0)
REPLACE_WAIT(poll, (void *fds, unsigned long count, int ms), (fds, count, ms), on_list(fds, count),
             ms == 0)
REPLACE_WAIT(__poll_chk, (void *fds, unsigned long count, int ms, size_t size), (fds, count, ms, size),
             on_list(fds, count), ms == 0)

/* Those whose time-out is a struct. */
#define REPLACE_TIMED_WAITS(epoll_pwait2, ppoll, ppoll_checked, select, pselect, is_zero)                     \
        REPLACE_WAIT(epoll_pwait2, (int fd, void *events, int most, void *time, void *mask),                  \
                     (fd, events, most, time, mask), on_epoll(fd), is_zero(time))                             \
        REPLACE_WAIT(ppoll, (void *fds, unsigned long count, void *time, void *mask),                         \
                     (fds, count, time, mask), on_list(fds, count), is_zero(time))                            \
        REPLACE_WAIT(ppoll_checked, (void *fds, unsigned long count, void *time, void *mask, size_t size),    \
                     (fds, count, time, mask, size), on_list(fds, count), is_zero(time))                      \
        REPLACE_WAIT(select, (int count, void *in, void *out, void *other, void *time),                       \
                     (count, in, out, other, time), on_set(count, in), is_zero(time))                         \
        REPLACE_WAIT(pselect, (int count, void *in, void *out, void *other, void *time, void *mask),          \
                     (count, in, out, other, time, mask), on_set(count, in), is_zero(time))

REPLACE_TIMED_WAITS(epoll_pwait2, ppoll, __ppoll_chk, select, pselect, is_zero)

#if __TIMESIZE == 32
/* Half of the second word may be padding. */
static bool is_zero64(const int64_t time[2])
{
        return time && time[0] == 0 && (uint32_t)time[1] == 0;
}

REPLACE_TIMED_WAITS(__epoll_pwait2_time64, __ppoll64, __ppoll64_chk, __select64, __pselect64, is_zero64)
#endif
/* clang-format on */
