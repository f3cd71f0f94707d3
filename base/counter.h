/* Working with the identity of a counter, which <pmud/layout.h> defines. */
#pragma once

#include <linux/perf_event.h>
#include <pmud/layout.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/*
 * A number for one of the kernel's generic events, which mean the same on every machine. A counter has it
 * however its event was spelt. The upper half of a config names a kind of core, and is left out.
 */
#define GENERIC_ID(type, config) (((uint32_t)(type) + 1) << 24 | (uint32_t)(config))
/* These two are sums of tracepoints, whose own numbers differ from one boot to the next. */
#define GENERIC_INTERRUPTS GENERIC_ID(PERF_TYPE_TRACEPOINT, 0)
#define GENERIC_SOFTIRQS GENERIC_ID(PERF_TYPE_TRACEPOINT, 1)

/* Whether the kernel counts events of this type itself, on every CPU and with no PMU. */
static inline bool type_is_software(uint32_t type)
{
        return type == PERF_TYPE_SOFTWARE || type == PERF_TYPE_TRACEPOINT;
}

/* Whether the kernel itself chooses the PMU's code for events of this type. */
static inline bool type_is_generic(uint32_t type)
{
        return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE;
}

static inline bool counts_user(const struct pmud_page_counter *counter)
{
        return !(counter->id.encoding.excludes & PMUD_EXCLUDES_USER);
}

static inline bool counts_kernel(const struct pmud_page_counter *counter)
{
        return !(counter->id.encoding.excludes & PMUD_EXCLUDES_KERNEL);
}

static inline int counter_compare(const struct pmud_counter_id *a, const struct pmud_counter_id *b)
{
        return memcmp(a, b, sizeof(*a));
}

static inline struct pmud_encoding encoding_of(const struct perf_event_attr *attr)
{
        return (struct pmud_encoding){
                .type = attr->type,
                .excludes = (attr->exclude_user ? PMUD_EXCLUDES_USER : 0) |
                            (attr->exclude_kernel ? PMUD_EXCLUDES_KERNEL : 0) |
                            (attr->exclude_hv ? PMUD_EXCLUDES_HV : 0) |
                            (attr->exclude_guest ? PMUD_EXCLUDES_GUEST : 0),
                .config = { attr->config, attr->config1, attr->config2 },
        };
}

/* A counting event that is read with its times, and is neither pinned nor disabled. */
static inline struct perf_event_attr encoding_attr(const struct pmud_encoding *encoding)
{
        return (struct perf_event_attr){
                .size = sizeof(struct perf_event_attr),
                .type = encoding->type,
                .config = encoding->config[0],
                .config1 = encoding->config[1],
                .config2 = encoding->config[2],
                .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
                .exclude_user = !!(encoding->excludes & PMUD_EXCLUDES_USER),
                .exclude_kernel = !!(encoding->excludes & PMUD_EXCLUDES_KERNEL),
                .exclude_hv = !!(encoding->excludes & PMUD_EXCLUDES_HV),
                .exclude_guest = !!(encoding->excludes & PMUD_EXCLUDES_GUEST),
        };
}

/* What read(2) gives for such an event. The times are in nanoseconds: switched on, and really on the PMU. */
struct perf_reading {
        uint64_t value, enabled, running;
};
