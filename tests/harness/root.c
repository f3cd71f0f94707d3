#include "tests/harness/root.h"

static int outsiders[64];
static unsigned n_outsiders;

/*
 * The root process shares the reader's CPU, so its timer stops the reader at any instruction. With one
 * emulated CPU busy at a time, neither waits for a loaded host to run the other.
 */
void force_migrations(void *count)
{
        for (unsigned i = 0; i <= *(unsigned *)count; i++) {
                await_reader();
                move_to(reader_tid(), nth_cpu(i % 2));
                move_to(0, nth_cpu(i % 2));
        }
}

void set_cpu_online(int cpu, bool online)
{
        root_set(text("/sys/devices/system/cpu/cpu%d/online", cpu), online ? "1" : "0");
}

struct claim {
        int cpu;
        unsigned count;
        struct perf_event_attr attr;
};

static void pin_counters(void *argument)
{
        struct claim *claim = argument;
        long last = claim->cpu < 0 ? sysconf(_SC_NPROCESSORS_ONLN) - 1 : claim->cpu;

        for (int cpu = claim->cpu < 0 ? 0 : claim->cpu; cpu <= last; cpu++)
                for (unsigned i = 0; i < claim->count; i++) {
                        check(n_outsiders < ARRAY_SIZE(outsiders));
                        check_call(outsiders[n_outsiders++] = open_perf_event(&claim->attr, -1, cpu, -1));
                }
}

void outsider_take(int cpu, unsigned count, uint32_t type, uint64_t config)
{
        struct claim claim = { cpu, count, { .type = type, .config = config, .pinned = 1 } };

        as_root(pin_counters, &claim, sizeof(claim));
}

static void close_counters(void *unused)
{
        while (n_outsiders > 0)
                close(outsiders[--n_outsiders]);
}

void outsider_leave(void)
{
        as_root(close_counters, NULL, 0);
}
