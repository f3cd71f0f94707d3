/* Leases as the cases use them: a call that should work fails the case when it does not. */
#pragma once

#include "tests/harness/board.h"

/* Options whose time-out allows for a busy host. */
struct pmud_options patient_options(unsigned flags);

struct pmud_lease *must_open(const char *events, unsigned flags);
/* The open must be refused with `code`. Returns the error, valid until the next call. */
const struct pmud_error *must_refuse(const char *events, unsigned flags, int code);
/* The read must return 0. */
uint64_t must_read(struct pmud_lease *lease, unsigned counter);
struct pmud_counter must_describe(const struct pmud_lease *lease, unsigned counter);

/* What the counter counts over spin(turns) and a constant: the least of 20 runs. */
uint64_t least_count(struct pmud_lease *lease, unsigned counter, unsigned long turns);

/* Two loops that differ in length by 30,000 instructions differ by that count. */
void check_counts_exactly(struct pmud_lease *lease, unsigned counter);
/* Over spans with and without a sleep, a process's only counter counts what read(2) says. */
void check_against_kernel(struct pmud_lease *lease);

/* The perf fds that this process holds, in ascending order. */
unsigned find_perf_fds(int *fds, unsigned max);
/* The sum of their counts, by read(2). */
uint64_t kernel_count(const int *fds, unsigned n_fds);

struct tally {
        unsigned long reads, gaps, busy;
};

/*
 * Reads counter 0 until the root process is done. Any result but 0, PMUD_GAP and -EBUSY fails the case, as
 * does a value that goes backwards, or a 0 straight after -EBUSY.
 */
struct tally read_while_root_is_busy(struct pmud_lease *lease);
/* Reads until lost counters are back, and returns that read's result. */
int read_when_back(struct pmud_lease *lease, uint64_t *values);

struct pmud_feed *must_subscribe(const char *events, unsigned interval_ms);
const struct pmud_error *must_refuse_feed(const char *events, int code);
