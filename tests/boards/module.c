/* The ARMv7 module's contract, on bare perf events: no daemon and no library. It starts unloaded. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/harness/arch.h"
#include "tests/harness/root.h"

#define PARAMETERS "/sys/module/pmud/parameters/"
#define ARMV7_CPU_CYCLES 0x11 /* cycles on a general counter */

struct counter {
        int fd;
        volatile struct perf_event_mmap_page *page;
};

static struct counter map_counter(uint32_t type, uint64_t config)
{
        struct perf_event_attr attr = { .size = sizeof(attr), .type = type, .config = config, .pinned = 1 };
        struct counter counter = { .fd = open_perf_event(&attr, 0, -1, -1) };

        check_call(counter.fd);
        counter.page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, counter.fd, 0);
        check(counter.page != MAP_FAILED);
        return counter;
}

static struct counter map_cycles(void)
{
        return map_counter(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
}

static void unmap_counter(struct counter counter)
{
        check_call(munmap((void *)counter.page, getpagesize()));
        close(counter.fd);
}

static int64_t by_read(struct counter counter)
{
        int64_t value;

        check_equal(read(counter.fd, &value, sizeof(value)), sizeof(value));
        return value;
}

static int64_t by_register(struct counter counter)
{
        uint32_t sequence;
        int64_t value;

        do {
                sequence = counter.page->lock;
                check(counter.page->index != 0);
                value = counter.page->offset + (int32_t)read_register(counter.page->index);
        } while (counter.page->lock != sequence);
        return value;
}

static void check_agrees(struct counter counter)
{
        int64_t before = by_read(counter), value = by_register(counter);

        check_range(value, before, by_read(counter));
}

/* Without a child, whose context switch would rewrite the pages by itself. */
static void set_cpus(const char *cpus)
{
        FILE *file = fopen(PARAMETERS "cpus", "we");

        check(file && fprintf(file, "%s\n", cpus) > 0 && fclose(file) == 0);
}

static void load(const char *options)
{
        output_of("rmmod pmud 2>/dev/null; insmod /pmud.ko %s", options);
        move_to(0, 0);
}

static void check_access(const char *cpus)
{
        check_text(output_of("cat " PARAMETERS "userenr"), cpus);
}

static bool unloads(void)
{
        const char *output;

        return status_of(&output, "rmmod pmud") == 0;
}

static void register_follows_the_list(void)
{
        static const char *const lists[] = { "1", "0-1", "0", "" };
        const char *output;

        load("");
        check_access("");
        for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
                set_cpus(lists[i]);
                check_text(output_of("cat " PARAMETERS "cpus"), lists[i]);
                check_access(lists[i]);
        }
        load("cpus=1");
        check(status_of(&output, "echo 0,junk >" PARAMETERS "cpus") != 0);
        check(status_of(&output, "echo 0-20 >" PARAMETERS "cpus") != 0);
        check_access("1");
}

static void index_names_the_register(void)
{
        struct counter cycles, general[3];

        load("cpus=0-1");
        cycles = map_cycles();
        for (unsigned n = 0; n < ARRAY_SIZE(general); n++) {
                spin(1000000);
                general[n] = map_counter(PERF_TYPE_RAW, ARMV7_CPU_CYCLES);
        }
        check_equal(cycles.page->index, CYCLES_INDEX);
        check_agrees(cycles);
        for (unsigned n = 0; n < ARRAY_SIZE(general); n++) {
                check_equal(general[n].page->index, n + 1);
                check_agrees(general[n]);
        }
}

static void index_is_zero_on_a_cpu_that_is_off(void)
{
        struct counter cycles;

        load("cpus=1");
        cycles = map_cycles();
        check_equal(cycles.page->index, 0);
        move_to(0, 1);
        check_agrees(cycles);
        move_to(0, 0);
        check_equal(cycles.page->index, 0);
}

static void a_switch_rewrites_running_pages(void)
{
        struct counter cycles;

        load("");
        cycles = map_cycles();
        for (int round = 0; round < 20; round++) {
                by_read(cycles); /* leaves the driver's saved value without its sign */
                set_cpus("0");
                check_agrees(cycles);
                set_cpus("");
                check_equal(cycles.page->index, 0);
        }
}

static void access_survives_hotplug(void)
{
        load("cpus=0-1");
        set_cpu_online(1, false);
        check_access("0");
        set_cpu_online(1, true);
        check_access("0-1");
        set_cpu_online(1, false);
        set_cpus("0");
        set_cpu_online(1, true);
        check_access("0");
}

static void only_its_own_mappings_hold_the_module(void)
{
        struct counter earlier, cycles;

        load("");
        check(unloads());
        earlier = map_counter(PERF_TYPE_RAW, ARMV7_CPU_CYCLES);
        load("cpus=0-1");
        cycles = map_cycles();
        unmap_counter(earlier);
        check(!unloads());
        unmap_counter(cycles);
        check(unloads());
        check_equal(map_cycles().page->index, 0);
}

static void on_trap(int signal)
{
        pass();
}

static void unloading_closes_the_register(void)
{
        load("cpus=0-1");
        read_register(CYCLES_INDEX);
        check(unloads());
        signal(SIGILL, on_trap);
        read_register(CYCLES_INDEX);
        fail("the cycle counter can still be read");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(register_follows_the_list, AS_ROOT),
                CASE(index_names_the_register, AS_ROOT),
                CASE(index_is_zero_on_a_cpu_that_is_off, AS_ROOT),
                CASE(a_switch_rewrites_running_pages, AS_ROOT),
                CASE(access_survives_hotplug, AS_ROOT),
                CASE(only_its_own_mappings_hold_the_module, AS_ROOT),
                CASE(unloading_closes_the_register, AS_ROOT),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
