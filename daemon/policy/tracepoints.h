/* What the daemon has found out about the tracepoints whose sums are `interrupts` and `softirqs`. */
#pragma once

#include <pmud/layout.h>

#include "base/events/event.h"

/* Each tracepoint is a part of the counter, and a counter has at most as many as there are kinds of core. */
#define SUM_PARTS_MAX PMUD_MAX_KINDS

struct tracepoint_sum {
        unsigned count;
        uint64_t ids[SUM_PARTS_MAX]; /* the kernel's, which hold until the next boot */
};

struct tracepoints {
        struct tracepoint_sum sums[N_TRACED]; /* empty until the first use */
};
