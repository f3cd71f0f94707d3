/*
 * PAPI reads perf_event_paranoid with fopen(), and at 3 gives up without a try. So such a reader sees at most
 * 2, the level that says what pmud grants by default: one's own threads, in user mode.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "client/preload/internal.h"

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"

/* NULL if the real file is to be opened. The stream has an fd, since C++'s streams read that. */
static FILE *open_stand_in(const char *path, const char *mode)
{
        long level = 0;

        if (!path || strcmp(path, PARANOID) != 0 || mode[0] != 'r' || strchr(mode, '+') ||
            pmud_file_read_long(AT_FDCWD, PARANOID, &level) < 0 || level <= 2)
                return NULL;

        CLEANUP(closep) int fd = memfd_create("perf_event_paranoid", MFD_CLOEXEC);
        FILE *file = fd >= 0 && pwrite(fd, "2\n", 2, 0) == 2 ? fdopen(fd, "r") : NULL;
        if (file)
                take_fd(&fd);
        return file;
}

REPLACE("fopen", FILE *, replace_fopen, (const char *path, const char *mode))
{
        return open_stand_in(path, mode) ?: NEXT("fopen", replace_fopen)(path, mode);
}

REPLACE("fopen64", FILE *, replace_fopen64, (const char *path, const char *mode))
{
        return open_stand_in(path, mode) ?: NEXT("fopen64", replace_fopen64)(path, mode);
}
