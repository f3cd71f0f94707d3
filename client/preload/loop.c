/*
 * With PMUD_LOOP=1, each turn of a thread's event loop is a span. A "wait" is a call of epoll_wait, poll,
 * select or their kin that may block, and a "turn" runs from the return of one wait to the start of the next.
 *
 * A call with a time-out of zero only looks, and is part of the turn. But a loop that has work left asks its
 * own epoll in that way, so such a call on the epoll of the thread's latest wait is a wait too.
 */
#include <link.h>
#include <pmud.h>
#include <string.h>
#include <sys/prctl.h>

#include "client/preload/internal.h"

#define REGION "loop"
#define THREAD_NAME_SIZE 16
#define NO_EPOLL (-1)

static bool is_on;
static char process_name[THREAD_NAME_SIZE];
/* The code of libpmud and of this library. Their waits for the daemon, under their locks, end no turn. */
static struct {
        uintptr_t start, size;
} own_code[8];

static __thread struct {
        bool in_turn;
        bool busy; /* beginning or ending a span; a signal handler's wait keeps out */
        bool has_epoll;
        int epoll;
        char region[sizeof(REGION ":") + THREAD_NAME_SIZE];
        struct pmud_scope scope;
} self __attribute__((tls_model("initial-exec")));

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
        prctl(PR_GET_NAME, process_name, 0, 0, 0);
        is_on = true;
}

static bool is_own_code(const void *address)
{
        for (size_t i = 0; i < ARRAY_SIZE(own_code) && own_code[i].size; i++)
                if ((uintptr_t)address - own_code[i].start < own_code[i].size)
                        return true;
        return false;
}

/* Threads with other names do other work, and get regions of their own. A pool's numbers are left out. */
static void name_region(void)
{
        char name[THREAD_NAME_SIZE] = "";

        prctl(PR_GET_NAME, name, 0, 0, 0);

        size_t length = strcmp(name, process_name) == 0 ? 0 : strlen(name);
        while (length > 0 && strchr("0123456789 #-./:_", name[length - 1]))
                length--;
        snprintf(self.region, sizeof(self.region), REGION "%s%.*s", length ? ":" : "", (int)length, name);
}

/* Returns whether the call is a wait. If so, the turn has ended. */
static bool end_turn(const void *caller, int epoll, bool only_looks)
{
        if (!is_on || self.busy || is_own_code(caller) ||
            (only_looks && !(self.has_epoll && epoll == self.epoll)))
                return false;

        if (epoll != NO_EPOLL) {
                self.has_epoll = true;
                self.epoll = epoll;
        }
        self.busy = true;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        if (self.in_turn)
                pmud_scope_end(&self.scope);
        self.in_turn = false;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        self.busy = false;
        return true;
}

static void begin_turn(void)
{
        int saved = errno;

        self.busy = true;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        if (!self.region[0])
                name_region();
        pmud_scope_begin(&self.scope, self.region);
        self.in_turn = true;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        self.busy = false;
        errno = saved;
}

/* A timespec or a timeval, as the symbols without 64 in their names take them. */
static bool is_zero(const long time[2])
{
        return time && time[0] == 0 && time[1] == 0;
}

#define REPLACE_WAIT(symbol, parameters, arguments, epoll, only_looks)                   \
        REPLACE(#symbol, int, replace_##symbol, parameters)                              \
        {                                                                                \
                __typeof__(replace_##symbol) *next = NEXT(replace_##symbol);             \
                bool is_wait = end_turn(__builtin_return_address(0), epoll, only_looks); \
                int r = next ? next arguments : (errno = ENOSYS, -1);                    \
                                                                                         \
                if (is_wait)                                                             \
                        begin_turn();                                                    \
                return r;                                                                \
        }

/* clang-format off */
REPLACE_WAIT(epoll_wait, (int fd, void *events, int most, int ms), (fd, events, most, ms), fd, ms == 0)
REPLACE_WAIT(epoll_pwait, (int fd, void *events, int most, int ms, void *mask), (fd, events, most, ms, mask),
             fd, ms == 0)
REPLACE_WAIT(poll, (void *fds, unsigned long count, int ms), (fds, count, ms), NO_EPOLL, ms == 0)
REPLACE_WAIT(__poll_chk, (void *fds, unsigned long count, int ms, size_t size), (fds, count, ms, size),
             NO_EPOLL, ms == 0)

/* Those whose time-out is a struct. */
#define REPLACE_TIMED_WAITS(epoll_pwait2, ppoll, ppoll_checked, select, pselect, is_zero)                     \
        REPLACE_WAIT(epoll_pwait2, (int fd, void *events, int most, void *time, void *mask),                  \
                     (fd, events, most, time, mask), fd, is_zero(time))                                       \
        REPLACE_WAIT(ppoll, (void *fds, unsigned long count, void *time, void *mask),                         \
                     (fds, count, time, mask), NO_EPOLL, is_zero(time))                                       \
        REPLACE_WAIT(ppoll_checked, (void *fds, unsigned long count, void *time, void *mask, size_t size),    \
                     (fds, count, time, mask, size), NO_EPOLL, is_zero(time))                                 \
        REPLACE_WAIT(select, (int count, void *in, void *out, void *other, void *time),                       \
                     (count, in, out, other, time), NO_EPOLL, is_zero(time))                                  \
        REPLACE_WAIT(pselect, (int count, void *in, void *out, void *other, void *time, void *mask),          \
                     (count, in, out, other, time, mask), NO_EPOLL, is_zero(time))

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
