/* bench-cgroup-load N: a process in each of N new containers' cgroups. Together they wake 5,000 times a
 * second, and each waking is two switches between cgroups: from the idle task, and back. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/util.h"

#define WAKING_NS 200000

static _Noreturn void wake_in_turn(long place, long count)
{
        uint64_t period = (uint64_t)count * WAKING_NS;
        char path[256];

        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_TIMERSLACK, 1);
        snprintf(path, sizeof(path), CGROUP_ROOT "/system.slice/docker-%012lx%052d.scope", place, 0);
        mkdir(path, 0755);
        if (chdir(path) < 0 || write(open("cgroup.procs", O_WRONLY | O_CLOEXEC), "0", 1) != 1)
                err(1, "%s", path);
        for (;;) {
                uint64_t due =
                        (clock_ns(CLOCK_MONOTONIC) / period + 1) * period + (uint64_t)place * WAKING_NS;

                clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                                &(struct timespec){ (time_t)(due / NS_PER_S), (long)(due % NS_PER_S) }, NULL);
        }
}

int main(int argc, char **argv)
{
        long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;

        if (count < 1 || count > 1000)
                errx(2, "usage: bench-cgroup-load N, from 1 to 1000");
        for (long place = 0; place < count; place++)
                if (fork() == 0)
                        wake_in_turn(place, count);
        pause();
}
