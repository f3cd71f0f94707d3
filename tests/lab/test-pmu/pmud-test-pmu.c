// SPDX-License-Identifier: GPL-2.0-only
/*
 * Uncore PMUs for a guest, which behave as real ones do and count at known rates. Each socket is a domain
 * with one reading CPU, which "cpumask" names and which changes on hotplug. A box has eight counters in each
 * domain, and refuses task events, sampling and mode filters.
 *
 * On socket S, an event rises by (config & 0xffff) * rate * (S + 1) in a second of CLOCK_MONOTONIC.
 * Some shapes have the bad habits of the driver that they stand for, and `stall_us` gives one of the
 * kernel's.
 */
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/cpu.h>
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/topology.h>

#define DOMAINS 8
#define COUNTERS 8
#define SHAPES "nehalem, imc, nest, power, snapshot, umc, yitian, mute"

struct box {
        const char *shape;
        const char *name;
        struct attribute_group formats, events;
        int counters;
        u64 rate;
        bool snapshot; /* the value is a level: it stays at what one second would count */
        u64 ceiling;   /* AMD's UMC: a counter starts at 0, and stays here once it has got here */
        bool resets;   /* Yitian: an open zeroes every counter, and the stop of one stops all until a start */

        struct pmu pmu;
        const struct attribute_group *groups[4];
        atomic_t used[DOMAINS];
        bool halted[DOMAINS];
        bool registered;
};

/* clang-format off */
#define FILE_WITH(file, text)                                                                   \
        (&((struct perf_pmu_events_attr[]){ {                                                   \
                .attr = { .attr = { .name = (file), .mode = 0444 }, .show = perf_event_sysfs_show }, \
                .event_str = (text),                                                            \
        } })[0].attr.attr)
#define SCALED(event, text, scale, unit) \
        FILE_WITH(event, text), FILE_WITH(event ".scale", scale), FILE_WITH(event ".unit", unit)
#define FORMATS(...) .formats = { .name = "format", .attrs = (struct attribute *[]){ __VA_ARGS__, NULL } }
#define EVENTS(...) .events = { .name = "events", .attrs = (struct attribute *[]){ __VA_ARGS__, NULL } }

#define INTEL_FORMATS(threshold)                                                                \
        FORMATS(FILE_WITH("event", "config:0-7"), FILE_WITH("umask", "config:8-15"),            \
                FILE_WITH("edge", "config:18"), FILE_WITH("inv", "config:23"),                  \
                FILE_WITH(threshold, "config:24-31"))

#define IMC(n) {                                                                                \
        "imc", "uncore_imc_" #n, INTEL_FORMATS("thresh"),                                       \
        EVENTS(SCALED("cas_count_read", "event=0x04,umask=0x03", "6.103515625e-5", "MiB"),      \
               SCALED("cas_count_write", "event=0x04,umask=0x0c", "6.103515625e-5", "MiB")),    \
        .counters = COUNTERS, .rate = 1000,                                                     \
}

/* POWER's nest counts are words in memory, so there is no counter to run out of. */
#define NEST(n, read, write) {                                                                  \
        "nest", "nest_mcs" #n "_imc",                                                           \
        FORMATS(FILE_WITH("event", "config:0-61"), FILE_WITH("offset", "config:0-31"),          \
                FILE_WITH("rvalue", "config:32"), FILE_WITH("mode", "config:33-40")),           \
        EVENTS(SCALED("PM_MCS" #n "_UP_128B_DATA_XFER", "event=" #read, "1.2207e-4", "MiB"),    \
               SCALED("PM_MCS" #n "_DOWN_128B_DATA_XFER", "event=" #write, "1.2207e-4", "MiB")), \
        .counters = INT_MAX, .rate = 1000,                                                      \
}

static struct box boxes[] = {
        {
                "nehalem", "uncore", INTEL_FORMATS("cmask"),
                EVENTS(FILE_WITH("qmc_normal_reads_any", "event=0x2c,umask=0x0f"),
                       FILE_WITH("qmc_writes_full_any", "event=0x2f,umask=0x0f")),
                .counters = COUNTERS, .rate = 1000,
        },
        IMC(0), IMC(1), IMC(2),
        NEST(0, 0x118, 0x198), NEST(1, 0x120, 0x1a0), NEST(2, 0x128, 0x1a8), NEST(3, 0x130, 0x1b0),
        {
                "power", "power", FORMATS(FILE_WITH("event", "config:0-7")),
                EVENTS(SCALED("energy-pkg", "event=0x02", "2.3283064365386962890625e-10", "Joules")),
                .counters = INT_MAX, .rate = 5ULL << 32,
        },
        {
                "snapshot", "uncore_cache", FORMATS(FILE_WITH("event", "config:0-7")),
                EVENTS(SCALED("occupancy", "event=0x01", "64", "Bytes"), FILE_WITH("occupancy.snapshot", "1")),
                .counters = COUNTERS, .rate = 1000, .snapshot = true,
        },
        {
                "umc", "amd_umc_0",
                FORMATS(FILE_WITH("event", "config:0-7"), FILE_WITH("rdwrmask", "config:8-9")),
                EVENTS(FILE_WITH("clocks", "event=0x00")),
                .counters = COUNTERS, .rate = 1ULL << 38, .ceiling = (1ULL << 48) - 1,
        },
        {
                "yitian", "ali_drw_21000", FORMATS(FILE_WITH("event", "config:0-7")),
                EVENTS(FILE_WITH("hif_wr", "event=0x01"), FILE_WITH("hif_rd", "event=0x02"),
                       FILE_WITH("hif_rmw", "event=0x03")),
                .counters = COUNTERS, .rate = 100000, .resets = true,
        },
};
/* clang-format on */

#define for_each_box(box) for (struct box *box = boxes; box < boxes + ARRAY_SIZE(boxes); box++)

static char *shapes[8] = { "nehalem" };
static int shape_count = 1;
module_param_array_named(shape, shapes, charp, &shape_count, 0444);
MODULE_PARM_DESC(shape, "Any of " SHAPES ", with commas between");

static unsigned int stall_us;
module_param(stall_us, uint, 0444);
MODULE_PARM_DESC(stall_us, "For how long an open stops the other events of its CPU, as Linux 6.2 to 6.11 do");

/* The events that have a counter. The lock also guards their counts. */
static LIST_HEAD(active);
static DEFINE_RAW_SPINLOCK(active_lock);

#define for_each_in_domain(other, event)                  \
        list_for_each_entry(other, &active, active_entry) \
                if (other->hw.idx == (event)->hw.idx)

static struct cpumask readers;
static int hotplug_state;

static struct box *box_of(struct perf_event *event)
{
        return container_of(event->pmu, struct box, pmu);
}

static int domain_of(int cpu)
{
        return clamp(topology_physical_package_id(cpu), 0, DOMAINS - 1);
}

/* Returns a CPU of CPUS, other than EXCEPT, in that domain, or -1. */
static int find_cpu(const struct cpumask *cpus, int domain, int except)
{
        int cpu;

        for_each_cpu(cpu, cpus)
                if (cpu != except && domain_of(cpu) == domain)
                        return cpu;
        return -1;
}

static u64 rate_of(struct perf_event *event)
{
        return (event->attr.config & 0xffff) * box_of(event)->rate * (event->hw.idx + 1);
}

static u64 raw_count(struct perf_event *event)
{
        return mul_u64_u64_div_u64(ktime_get_ns(), rate_of(event), NSEC_PER_SEC);
}

static void update_count(struct perf_event *event)
{
        struct box *box = box_of(event);
        u64 now = raw_count(event), delta = now - local64_xchg(&event->hw.prev_count, now);

        if ((event->hw.state & PERF_HES_STOPPED) || box->halted[event->hw.idx])
                return;
        if (box->snapshot)
                local64_set(&event->count, rate_of(event));
        else
                local64_set(&event->count, min(local64_read(&event->count) + delta, box->ceiling ?: U64_MAX));
}

static void set_halted(struct perf_event *event, bool halted)
{
        struct perf_event *other;

        for_each_in_domain(other, event)
                if (other->pmu == event->pmu)
                        update_count(other);
        box_of(event)->halted[event->hw.idx] = halted;
}

/* The driver takes a counter that was zeroed for one that has wrapped at 32 bits. */
static void reset_box(struct perf_event *event)
{
        struct perf_event *other;

        guard(raw_spinlock_irqsave)(&active_lock);
        for_each_in_domain(other, event)
                if (other->pmu == event->pmu) {
                        update_count(other);
                        local64_set(&other->count, round_up(local64_read(&other->count) + 1, 1ULL << 32));
                }
}

/* Neither the counts nor the times of the CPU's other events go on meanwhile. */
static void stall_others(struct perf_event *event)
{
        struct perf_event *other;

        for_each_in_domain(other, event)
                update_count(other);
        udelay(stall_us);
        for_each_in_domain(other, event) {
                local64_set(&other->hw.prev_count, raw_count(other));
                other->total_time_enabled -= stall_us * NSEC_PER_USEC;
                other->total_time_running -= stall_us * NSEC_PER_USEC;
        }
}

static void box_read(struct perf_event *event)
{
        guard(raw_spinlock_irqsave)(&active_lock);
        update_count(event);
}

static void box_start(struct perf_event *event, int flags)
{
        guard(raw_spinlock_irqsave)(&active_lock);
        if (box_of(event)->resets)
                set_halted(event, false);
        local64_set(&event->hw.prev_count, raw_count(event));
        event->hw.state = 0;
}

static void box_stop(struct perf_event *event, int flags)
{
        guard(raw_spinlock_irqsave)(&active_lock);
        update_count(event);
        if (box_of(event)->resets)
                set_halted(event, true);
        event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static void enlist(struct perf_event *event)
{
        guard(raw_spinlock_irqsave)(&active_lock);
        list_add(&event->active_entry, &active);
}

/* An open stalls the others also if it then finds no room. */
static void stall_if_new(struct perf_event *event)
{
        guard(raw_spinlock_irqsave)(&active_lock);
        /* The kernel also removes and adds old events; the flag tells them from one that is being opened. */
        if (stall_us && !event->hw.flags)
                stall_others(event);
        event->hw.flags = 1;
}

static int box_add(struct perf_event *event, int flags)
{
        struct box *box = box_of(event);

        stall_if_new(event);
        if (!atomic_add_unless(&box->used[event->hw.idx], 1, box->counters))
                return -EINVAL;
        event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
        enlist(event);
        if (flags & PERF_EF_START)
                box_start(event, flags);
        return 0;
}

static void box_del(struct perf_event *event, int flags)
{
        box_stop(event, PERF_EF_UPDATE);
        atomic_dec(&box_of(event)->used[event->hw.idx]);
        guard(raw_spinlock_irqsave)(&active_lock);
        list_del(&event->active_entry);
}

static bool group_fits(struct perf_event *event)
{
        struct perf_event *leader = event->group_leader, *sibling;
        int members = 1 + (leader->pmu == event->pmu);

        if (leader == event)
                return true;
        for_each_sibling_event(sibling, leader)
                members += sibling->pmu == event->pmu;
        return members <= box_of(event)->counters;
}

static int box_event_init(struct perf_event *event)
{
        int reader;

        if (event->attr.type != event->pmu->type)
                return -ENOENT;
        if (event->cpu < 0 || (event->attach_state & PERF_ATTACH_TASK) || is_sampling_event(event) ||
            !group_fits(event))
                return -EINVAL;
        event->hw.idx = domain_of(event->cpu);
        reader = find_cpu(&readers, event->hw.idx, -1);
        if (reader < 0)
                return -EINVAL;
        event->cpu = reader;
        if (box_of(event)->resets)
                reset_box(event);
        return 0;
}

static ssize_t cpumask_show(struct device *device, struct device_attribute *attribute, char *text)
{
        return cpumap_print_to_pagebuf(true, text, &readers);
}
static DEVICE_ATTR_RO(cpumask);
static struct attribute *cpumask_files[] = { &dev_attr_cpumask.attr, NULL };
static const struct attribute_group cpumask_group = { .attrs = cpumask_files };

static int cpu_coming(unsigned int cpu)
{
        if (find_cpu(&readers, domain_of(cpu), -1) < 0)
                cpumask_set_cpu(cpu, &readers);
        return 0;
}

/* With the last CPU of a domain its events end, as in the real drivers. */
static int cpu_going(unsigned int cpu)
{
        int heir = find_cpu(cpu_online_mask, domain_of(cpu), cpu);

        if (!cpumask_test_and_clear_cpu(cpu, &readers) || heir < 0)
                return 0;
        cpumask_set_cpu(heir, &readers);
        for_each_box(box)
                if (box->registered)
                        perf_pmu_migrate_context(&box->pmu, cpu, heir);
        return 0;
}

static int register_box(struct box *box)
{
        int result;

        box->groups[0] = &box->formats;
        box->groups[1] = &box->events;
        box->groups[2] = &cpumask_group;
        box->pmu = (struct pmu){
                .module = THIS_MODULE,
                .attr_groups = box->groups,
                .capabilities = PERF_PMU_CAP_NO_EXCLUDE | PERF_PMU_CAP_NO_INTERRUPT,
                .task_ctx_nr = perf_invalid_context,
                .event_init = box_event_init,
                .add = box_add,
                .del = box_del,
                .start = box_start,
                .stop = box_stop,
                .read = box_read,
        };
        result = perf_pmu_register(&box->pmu, box->name, -1);
        box->registered = result == 0;
        return result;
}

static int mute_event_init(struct perf_event *event)
{
        return event->attr.type == PERF_TYPE_HARDWARE || event->attr.type == PERF_TYPE_RAW ? 0 : -ENOENT;
}

static int mute_add(struct perf_event *event, int flags)
{
        return 0;
}

static void mute_switch(struct perf_event *event, int flags)
{
}

static void mute_read(struct perf_event *event)
{
}

/* A core PMU that takes every event and counts none, as some hypervisors offer. */
static struct pmu mute = {
        .module = THIS_MODULE,
        .task_ctx_nr = perf_hw_context,
        .event_init = mute_event_init,
        .add = mute_add,
        .del = mute_switch,
        .start = mute_switch,
        .stop = mute_switch,
        .read = mute_read,
};
static bool mute_registered;

static int register_shape(const char *shape)
{
        int result = -EINVAL;

        if (!strcmp(shape, "mute")) {
                result = mute_registered ? 0 : perf_pmu_register(&mute, "cpu", PERF_TYPE_RAW);
                mute_registered = result == 0;
                return result;
        }
        for_each_box(box) {
                if (strcmp(box->shape, shape))
                        continue;
                result = box->registered ? 0 : register_box(box);
                if (result)
                        return result;
        }
        if (result)
                pr_err("there is no shape '%s'; choose from " SHAPES "\n", shape);
        return result;
}

static void test_pmu_exit(void)
{
        cpuhp_remove_state_nocalls(hotplug_state);
        if (mute_registered)
                perf_pmu_unregister(&mute);
        for_each_box(box)
                if (box->registered)
                        perf_pmu_unregister(&box->pmu);
}

static int __init test_pmu_init(void)
{
        int result = 0;

        hotplug_state =
                cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "perf/pmud-test:online", cpu_coming, cpu_going);
        if (hotplug_state < 0)
                return hotplug_state;
        for (int i = 0; i < shape_count && !result; i++)
                result = register_shape(shapes[i]);
        if (result)
                test_pmu_exit();
        return result;
}

module_init(test_pmu_init);
module_exit(test_pmu_exit);
MODULE_DESCRIPTION("Uncore PMUs with known rates, for pmud's tests");
MODULE_LICENSE("GPL");
