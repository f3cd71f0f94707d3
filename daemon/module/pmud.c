// SPDX-License-Identifier: GPL-2.0-only
/*
 * Inline counter reads on ARMv7, for which the kernel's driver lacks two things: it never lets user mode
 * at the registers, and it does not say which register holds an event. This module sets PMUSERENR.EN on the
 * CPUs in its parameter "cpus", and gives the driver an event_idx, so that an event's user page carries an
 * index and an offset as on PMUv3: 32 for the cycle counter, n + 1 for general counter n, 0 for "use
 * read(2)".
 *
 * ARMv7 has no read-only bit: every process on those CPUs can also write to the PMU.
 */
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/cpu.h>
#include <linux/cpu_pm.h>
#include <linux/module.h>
#include <linux/perf/arm_pmu.h>
#include <linux/perf_event.h>
#include <linux/version.h>

#define PMUSERENR_EN BIT(0)
#define CYCLES_INDEX 32

/* The driver's numbering changed together with these fields, so a backport fails to build here. */
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 12, 0)
static_assert(sizeof_field(struct arm_pmu, cntr_mask));
#define DRIVER_CYCLES 31
#define DRIVER_COUNTER0 0
#else
static_assert(sizeof_field(struct arm_pmu, num_events));
#define DRIVER_CYCLES 0
#define DRIVER_COUNTER0 1
#endif

struct core {
        struct arm_pmu *pmu;
        int (*driver_event_idx)(struct perf_event *event); /* set on one CPU of each PMU */
        bool access;                                       /* changes only with the register, on its CPU */
};

static DEFINE_PER_CPU(struct core, cores);
static DEFINE_RAW_SPINLOCK(mappings_lock);
static struct cpumask wanted;
static int hotplug_state;
static bool running; /* guarded by the parameters' lock, since their files exist before init and after exit */

static u32 read_userenr(void)
{
        u32 value;

        asm volatile("mrc p15, 0, %0, c9, c14, 0" : "=r"(value));
        return value;
}

static void write_userenr(bool access)
{
        asm volatile("mcr p15, 0, %0, c9, c14, 0" : : "r"(access ? PMUSERENR_EN : 0));
        isb();
}

static int event_idx(struct perf_event *event)
{
        int cpu = READ_ONCE(event->oncpu), counter = READ_ONCE(event->hw.idx);

        if (cpu < 0 || counter < 0 || !per_cpu(cores, cpu).access)
                return 0;
        return counter == DRIVER_CYCLES ? CYCLES_INDEX : counter - DRIVER_COUNTER0 + 1;
}

/*
 * A mapping keeps the module loaded. Each event counts its own in pmu_private, which the driver does not
 * use, so that unmapping what was mapped before the module came drops nobody else's reference.
 */
static void event_mapped(struct perf_event *event, struct mm_struct *mm)
{
        raw_spin_lock(&mappings_lock);
        if (try_module_get(THIS_MODULE))
                event->pmu_private = (void *)((uintptr_t)event->pmu_private + 1);
        raw_spin_unlock(&mappings_lock);
}

static void event_unmapped(struct perf_event *event, struct mm_struct *mm)
{
        raw_spin_lock(&mappings_lock);
        if (event->pmu_private) {
                event->pmu_private = (void *)((uintptr_t)event->pmu_private - 1);
                module_put(THIS_MODULE);
        }
        raw_spin_unlock(&mappings_lock);
}

/*
 * Rewrites the pages of this CPU's running events, by restarting them. A bare perf_event_update_userpage()
 * would publish an offset that is off by 2^32 for an event that has been read(2) since it was last started.
 */
static void republish(struct arm_pmu *driver)
{
        struct pmu_hw_events *held = this_cpu_ptr(driver->hw_events);
        struct pmu *pmu = &driver->pmu;
        int counter;

        pmu->pmu_disable(pmu);
        for_each_set_bit(counter, held->used_mask, ARMPMU_MAX_HWEVENTS) {
                struct perf_event *event = held->events[counter];

                if (!event || !rcu_access_pointer(event->rb) || (event->hw.state & PERF_HES_STOPPED))
                        continue;
                pmu->stop(event, PERF_EF_UPDATE);
                pmu->start(event, PERF_EF_RELOAD);
        }
        pmu->pmu_enable(pmu);
}

static void switch_this_cpu(bool access)
{
        unsigned long flags;
        struct core *core;

        local_irq_save(flags);
        core = this_cpu_ptr(&cores);
        write_userenr(access);
        if (core->access != access) {
                core->access = access;
                if (core->pmu)
                        republish(core->pmu);
        }
        local_irq_restore(flags);
}

static void follow_wanted(void *unused)
{
        switch_this_cpu(cpumask_test_cpu(smp_processor_id(), &wanted));
}

static int cpu_coming(unsigned int cpu)
{
        follow_wanted(NULL);
        return 0;
}

static int cpu_going(unsigned int cpu)
{
        switch_this_cpu(false);
        return 0;
}

/* A core that was powered down, in deep idle or in suspend, has lost the register. */
static int power_changed(struct notifier_block *block, unsigned long action, void *unused)
{
        if (action == CPU_PM_EXIT || action == CPU_PM_ENTER_FAILED)
                write_userenr(this_cpu_ptr(&cores)->access);
        return NOTIFY_OK;
}

static struct notifier_block power_notifier = { .notifier_call = power_changed };

/* The kernel exports no list of PMUs, but an event leads to its own. */
static struct arm_pmu *find_pmu(int cpu)
{
        struct perf_event_attr attr = {
                .type = PERF_TYPE_HARDWARE,
                .size = sizeof(attr),
                .config = PERF_COUNT_HW_CPU_CYCLES,
                .disabled = 1,
        };
        struct perf_event *event = perf_event_create_kernel_counter(&attr, cpu, NULL, NULL, NULL);
        struct pmu *pmu;

        if (IS_ERR(event))
                return NULL;
        pmu = event->pmu;
        perf_event_release_kernel(event);
        return strstarts(pmu->name, "armv7_") && !pmu->event_mapped ? to_arm_pmu(pmu) : NULL;
}

/* Hooks the PMUs of the online CPUs that are not hooked yet, and returns whether there was one. */
static bool hook_pmus(void)
{
        bool found = false;
        int cpu, sibling;

        for_each_online_cpu(cpu) {
                struct arm_pmu *driver = per_cpu(cores, cpu).pmu ? NULL : find_pmu(cpu);

                if (!driver)
                        continue;
                for_each_cpu(sibling, &driver->supported_cpus)
                        per_cpu(cores, sibling).pmu = driver;
                per_cpu(cores, cpu).driver_event_idx = driver->pmu.event_idx;
                /* Set the unmap hook first, so that every mapping that is counted is also released. */
                WRITE_ONCE(driver->pmu.event_unmapped, event_unmapped);
                smp_wmb();
                WRITE_ONCE(driver->pmu.event_mapped, event_mapped);
                WRITE_ONCE(driver->pmu.event_idx, event_idx);
                found = true;
        }
        return found;
}

static void unhook_pmus(void)
{
        int cpu;

        for_each_possible_cpu(cpu) {
                struct core *core = &per_cpu(cores, cpu);

                if (!core->driver_event_idx)
                        continue;
                WRITE_ONCE(core->pmu->pmu.event_idx, core->driver_event_idx);
                WRITE_ONCE(core->pmu->pmu.event_mapped, NULL);
                WRITE_ONCE(core->pmu->pmu.event_unmapped, NULL);
        }
        /* The hooks never sleep, so after this nothing runs in them, not even a preempted task. */
        synchronize_rcu_tasks();
        synchronize_rcu();
}

static int set_cpus(const char *text, const struct kernel_param *parameter)
{
        static struct cpumask parsed;

        if (cpulist_parse(text, &parsed) || !cpumask_subset(&parsed, cpu_possible_mask))
                return -EINVAL;
        /* A whole cluster may have been offline so far. */
        if (running)
                hook_pmus();
        cpus_read_lock();
        cpumask_copy(&wanted, &parsed);
        if (running)
                on_each_cpu(follow_wanted, NULL, true);
        cpus_read_unlock();
        return 0;
}

static int get_cpus(char *text, const struct kernel_param *parameter)
{
        return cpumap_print_to_pagebuf(true, text, &wanted);
}

static void note_userenr(void *cpus)
{
        if (read_userenr() & PMUSERENR_EN)
                cpumask_set_cpu(smp_processor_id(), cpus);
}

static int get_userenr(char *text, const struct kernel_param *parameter)
{
        static struct cpumask found;

        if (!running)
                return -ENODEV;
        cpumask_clear(&found);
        on_each_cpu(note_userenr, &found, true);
        return cpumap_print_to_pagebuf(true, text, &found);
}

static int refuse(const char *text, const struct kernel_param *parameter)
{
        return -EPERM;
}

static const struct kernel_param_ops cpus_ops = { .set = set_cpus, .get = get_cpus };
module_param_cb(cpus, &cpus_ops, NULL, 0644);
MODULE_PARM_DESC(cpus, "CPUs on which user mode may read and write the PMU, as a list such as 0-1");

/* Root's only, because reading it interrupts every CPU. */
static const struct kernel_param_ops userenr_ops = { .set = refuse, .get = get_userenr };
module_param_cb(userenr, &userenr_ops, NULL, 0400);
MODULE_PARM_DESC(userenr, "Online CPUs whose PMUSERENR.EN really is set (read-only)");

static int start(void)
{
        if (!hook_pmus()) {
                pr_err("no ARMv7 PMU; check the device tree's pmu node (a PMUv3 needs no module)\n");
                return -ENODEV;
        }
        cpu_pm_register_notifier(&power_notifier);
        hotplug_state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "perf/pmud:online", cpu_coming, cpu_going);
        if (hotplug_state < 0) {
                cpu_pm_unregister_notifier(&power_notifier);
                unhook_pmus();
                return hotplug_state;
        }
        return 0;
}

static int __init pmud_init(void)
{
        int result;

        kernel_param_lock(THIS_MODULE);
        result = start();
        running = result == 0;
        kernel_param_unlock(THIS_MODULE);
        return result;
}

static void __exit pmud_exit(void)
{
        kernel_param_lock(THIS_MODULE);
        running = false;
        kernel_param_unlock(THIS_MODULE);
        cpuhp_remove_state(hotplug_state); /* calls cpu_going on every online CPU */
        cpu_pm_unregister_notifier(&power_notifier);
        unhook_pmus();
}

module_init(pmud_init);
module_exit(pmud_exit);
MODULE_DESCRIPTION("User-mode reads of ARMv7 performance counters, for pmud");
MODULE_LICENSE("GPL");
