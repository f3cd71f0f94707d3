/* Small things that every part uses. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b))) /* for qsort and bsearch */
#define CLEANUP(function) __attribute__((cleanup(function)))
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Exit codes as a shell gives them: for a wait(2) status, and for the errno of a failed exec. */
#define EXIT_CODE_OF_STATUS(status) (WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status))
#define EXIT_CODE_OF_EXEC(code) ((code) == ENOENT ? 127 : 126)

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

static inline void freep(void *pointer)
{
        free(*(void **)pointer);
}

static inline void closep(int *fd)
{
        int saved = errno;

        if (*fd >= 0)
                close(*fd);
        *fd = -1;
        errno = saved;
}

static inline void fclosep(FILE **file)
{
        if (*file)
                fclose(*file);
}

static inline void closedirp(DIR **dir)
{
        if (*dir)
                closedir(*dir);
}

/* A program that has closed its standard streams may still write to them, so none of ours may be one. */
static inline int fd_above_stdio(int fd)
{
        if (fd < 0 || fd > STDERR_FILENO)
                return fd;

        int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        closep(&fd);
        return moved;
}

/* Moves an fd out of a variable that would close it. */
static inline int take_fd(int *fd)
{
        int taken = *fd;

        *fd = -1;
        return taken;
}

/* Moves a pointer out of a variable that would free it. */
static inline void *take_pointer(void *pointer)
{
        void *taken = *(void **)pointer;

        *(void **)pointer = NULL;
        return taken;
}

static inline void add_saturating(uint64_t *total, uint64_t more)
{
        if (__builtin_add_overflow(*total, more, total))
                *total = UINT64_MAX;
}

static inline int compare_uint64(const void *a, const void *b)
{
        return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static inline uint64_t clock_ns(clockid_t clock)
{
        struct timespec now = { 0 };

        clock_gettime(clock, &now);
        return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}
