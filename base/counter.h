/*
 * A counter is a PMU, an encoding and modes. Two spellings of it are one counter, and one spelling in two
 * modes is two. The ledger, feeds and reports all tell counters apart by this, never by their names.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* These values are saved across a restart. */
enum {
        EXCLUDES_USER = 1 << 0,
        EXCLUDES_KERNEL = 1 << 1,
        EXCLUDES_HV = 1 << 2,
        EXCLUDES_GUEST = 1 << 3,
};

/* It has no padding, so encodings can be compared as bytes. */
struct encoding {
        uint32_t type, excludes;
        uint64_t config[3];
};

/* Its name is filled up with zeros, so counters too can be compared as bytes. */
struct counter {
        char pmu[64];
        struct encoding encoding;
};

/*
 * A number for one of the kernel's generic events, which mean the same on every machine. A counter has it
 * under any spelling, so ratios find their inputs by it. The upper half of a config names a kind of core, and
 * is left out.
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

static inline int counter_compare(const struct counter *a, const struct counter *b)
{
        return memcmp(a, b, sizeof(*a));
}

static inline struct encoding encoding_of(const struct perf_event_attr *attr)
{
        return (struct encoding){
                .type = attr->type,
                .excludes = (attr->exclude_user ? EXCLUDES_USER : 0) |
                            (attr->exclude_kernel ? EXCLUDES_KERNEL : 0) |
                            (attr->exclude_hv ? EXCLUDES_HV : 0) | (attr->exclude_guest ? EXCLUDES_GUEST : 0),
                .config = { attr->config, attr->config1, attr->config2 },
        };
}

/* A counting event that is read with its times, and is neither pinned nor disabled. */
static inline struct perf_event_attr encoding_attr(const struct encoding *encoding)
{
        return (struct perf_event_attr){
                .size = sizeof(struct perf_event_attr),
                .type = encoding->type,
                .config = encoding->config[0],
                .config1 = encoding->config[1],
                .config2 = encoding->config[2],
                .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
                .exclude_user = !!(encoding->excludes & EXCLUDES_USER),
                .exclude_kernel = !!(encoding->excludes & EXCLUDES_KERNEL),
                .exclude_hv = !!(encoding->excludes & EXCLUDES_HV),
                .exclude_guest = !!(encoding->excludes & EXCLUDES_GUEST),
        };
}

/* What read(2) gives for such an event. The times are in nanoseconds: switched on, and really on the PMU. */
struct perf_reading {
        uint64_t value, enabled, running;
};
