/* When reports are due, by -i and -n. The times do not drift, and those that have passed are skipped. */
#pragma once

#include "client/pmuctl/options.h"

struct interval {
        uint64_t length_ns, next_ns;
        unsigned count, done;
};

/* A report each second, without end, unless the options say otherwise. */
struct interval interval_start(const struct options *options);

/* Sleeps until the next report is due. False, at once, when the last has been made. */
bool interval_wait(struct interval *interval);
/* The same without the sleep, for a caller that waits for `next_ns` itself. */
bool interval_next(struct interval *interval);
