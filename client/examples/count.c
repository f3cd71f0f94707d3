/*
 * Counts events over a piece of work, and times a read of each counter beside the same read by read(2).
 *
 *     count [EVENTS [COMMAND...]]
 *
 * COMMAND runs while the lease is still held: try "count cycles pmuctl list".
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pmud.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ADDITIONS 1000000
#define SLEEPS 3
#define READS 2000
#define ROUNDS 5

static volatile uint64_t sink;

static void work(void)
{
        for (unsigned i = 0; i < ADDITIONS; i++)
                sink += i;
        for (unsigned i = 0; i < SLEEPS; i++)
                usleep(1000);
}

static struct pmud_lease *open_lease(const char *events, unsigned flags)
{
        struct pmud_options options = { .size = sizeof(options), .flags = flags };
        struct pmud_lease *lease;
        struct pmud_error error;

        if (pmud_lease_open(&lease, events, &options, &error) < 0)
                errx(1, "%s", error.message);
        return lease;
}

static struct pmud_counter describe(const struct pmud_lease *lease, unsigned index)
{
        struct pmud_counter counter = { .size = sizeof(counter) };

        if (pmud_lease_describe(lease, index, &counter) < 0)
                errx(1, "the lease has no counter %u", index);
        return counter;
}

static void check_read(int result)
{
        if (result != 0)
                errx(1, "the counters were taken away for a while; pmuctl counters shows who holds them");
}

static uint64_t now_ns(void)
{
        struct timespec now;

        clock_gettime(CLOCK_MONOTONIC, &now);
        return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

/* The time of one read and its turn of the loop, in the least disturbed of a few rounds. */
static double ns_per_read(struct pmud_lease *lease, unsigned index)
{
        uint64_t least = UINT64_MAX, value;

        for (unsigned round = 0; round < ROUNDS; round++) {
                uint64_t start = now_ns(), spent;

                for (unsigned i = 0; i < READS; i++) {
                        check_read(pmud_read_one(lease, index, &value));
                        sink = value;
                }
                spent = now_ns() - start;
                least = spent < least ? spent : least;
        }
        return (double)least / READS;
}

/* The time of a bare read(2), to compare with where no counter is read that way, as with ticks alone. */
static double ns_per_bare_read(void)
{
        int fd = open("/dev/zero", O_RDONLY | O_CLOEXEC);
        uint64_t start = now_ns(), value, spent;

        for (unsigned i = 0; i < READS; i++)
                if (read(fd, &value, sizeof(value)) < 0)
                        err(1, "/dev/zero");
        spent = now_ns() - start;
        close(fd);
        return (double)spent / READS;
}

/* Times each counter by read(2), and leaves 0 for one that is never read so. Returns whether any is. */
static bool time_system_calls(const char *events, double *ns)
{
        struct pmud_lease *lease = open_lease(events, PMUD_NO_INLINE);
        bool any = false;

        for (unsigned i = 0; i < pmud_lease_counters(lease); i++) {
                if (strcmp(describe(lease, i).method, "read") == 0) {
                        ns[i] = ns_per_read(lease, i);
                        any = true;
                }
        }
        pmud_lease_close(lease);
        return any;
}

static int run(char **command)
{
        int status;
        pid_t child;

        printf("\n$ %s", command[0]);
        for (char **word = command + 1; *word; word++)
                printf(" %s", *word);
        printf("\n");
        fflush(stdout);
        child = fork();
        if (child == 0) {
                execvp(command[0], command);
                err(127, "%s", command[0]);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0)
                err(1, "%s", command[0]);
        return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

int main(int argc, char **argv)
{
        const char *events = argc > 1 ? argv[1] : "cycles,instructions";
        uint64_t before[PMUD_MAX_EVENTS] = { 0 }, after[PMUD_MAX_EVENTS] = { 0 };
        double by_system_call[PMUD_MAX_EVENTS] = { 0 };
        bool compared = time_system_calls(events, by_system_call);
        struct pmud_lease *lease = open_lease(events, 0);
        int status;

        check_read(pmud_read(lease, before));
        work();
        check_read(pmud_read(lease, after));

        printf("%d additions and %d sleeps, counted as user %u:\n\n", ADDITIONS, SLEEPS, getuid());
        printf("%-18s %12s  %-7s %12s %14s\n", "EVENT", "COUNT", "METHOD", "NS PER READ", "NS BY READ(2)");
        for (unsigned i = 0; i < pmud_lease_counters(lease); i++) {
                struct pmud_counter counter = describe(lease, i);

                printf("%-18s %12" PRIu64 "  %-7s %12.1f ", counter.name, after[i] - before[i],
                       counter.method, ns_per_read(lease, i));
                if (by_system_call[i] > 0)
                        printf("%14.1f\n", by_system_call[i]);
                else
                        printf("%14s\n", "-");
        }
        if (!compared)
                printf("\nA bare read(2), of /dev/zero, takes %.1f ns.\n", ns_per_bare_read());

        status = argc > 2 ? run(argv + 2) : 0;
        pmud_lease_close(lease);
        return status;
}
