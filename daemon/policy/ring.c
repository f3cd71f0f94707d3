#include <time.h>

#include "base/counter.h"
#include "base/util.h"
#include "daemon/policy/plan.h"

/* The two clocks are missing: they add nanoseconds, and sample by a timer. */
static const uint64_t counted_by_ones[] = {
        PERF_COUNT_SW_PAGE_FAULTS,      PERF_COUNT_SW_PAGE_FAULTS_MIN,  PERF_COUNT_SW_PAGE_FAULTS_MAJ,
        PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS,   PERF_COUNT_SW_CGROUP_SWITCHES,
        PERF_COUNT_SW_ALIGNMENT_FAULTS, PERF_COUNT_SW_EMULATION_FAULTS,
};

/* Those that the vDSO can read: x86 and its hypervisors, Arm, RISC-V and POWER. */
static const char *const inline_clocksources[] = {
        "tsc",
        "tsc-early",
        "kvm-clock",
        "hyperv_clocksource_tsc_page",
        "arch_sys_counter",
        "riscv_clocksource",
        "timebase",
};

bool ring_can_count(const struct perf_event_attr *attr)
{
        for (size_t i = 0; attr->type == PERF_TYPE_SOFTWARE && i < ARRAY_SIZE(counted_by_ones); i++)
                if (attr->config == counted_by_ones[i])
                        return true;
        return false;
}

void ring_attr_count(struct perf_event_attr *attr)
{
        attr->sample_period = 1;
        attr->sample_type = PERF_SAMPLE_READ;
        attr->read_format = 0;
        attr->write_backward = 1;
        /* Nobody waits on a ring, and each wake-up is an interrupt. The kernel cuts this to the ring's size.
         */
        attr->watermark = 1;
        attr->wakeup_watermark = INT32_MAX;
}

struct perf_event_attr ring_attr_clock(void)
{
        struct perf_event_attr attr = encoding_attr(
                &(struct pmud_encoding){ PERF_TYPE_SOFTWARE, 0, { PERF_COUNT_SW_CONTEXT_SWITCHES } });

        ring_attr_count(&attr);
        attr.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_READ;
        attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
        attr.context_switch = attr.sample_id_all = 1;
        /*
         * An enabled event writes the last two records of a switch even while its leader is off, which would
         * put the ring out of step. The client enables the whole group, leader first.
         */
        attr.disabled = 1;
        return attr;
}

void ring_attr_join(struct perf_event_attr *attr)
{
        /* The kernel wants one time source for a whole group, and a clock needs this one. */
        attr->use_clockid = 1;
        attr->clockid = CLOCK_MONOTONIC_RAW;
}

bool ring_clocksource_is_inline(const char *name)
{
        for (size_t i = 0; i < ARRAY_SIZE(inline_clocksources); i++)
                if (strcmp(name, inline_clocksources[i]) == 0)
                        return true;
        return false;
}
