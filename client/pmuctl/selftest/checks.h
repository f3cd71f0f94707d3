/*
 * The checks of pmuctl selftest. Each runs in a process of its own, so it may change its affinity, and a
 * fault becomes a row of the printout.
 */
#pragma once

#include "client/pmuctl/selftest/leases.h"

/*
 * Two loops are counted, and the least count of the short one is taken from the least of the long one. That
 * removes the cost of the reads and whatever interrupts add. The long one is short enough for most runs to
 * meet no interrupt.
 */
#define SHORT_TURNS 1000
#define EXTRA_TURNS 40000
#define RUNS 31
/* One part in this many of the expected instructions, for cores that count a few speculative ones. */
#define TOLERANCE 1000
/* Far beyond any core, so that only a counter that stands still or runs wild is outside them. */
#define MOST_TURNS_PER_CYCLE 16
#define MOST_CYCLES_PER_TURN 1000

/* These start on the core's CPU. */

/* counts.c */
void check_cycles(const struct tested_core *core, struct outcome *outcome);
void check_instructions(const struct tested_core *core, struct outcome *outcome);
void check_user_mode(const struct tested_core *core, struct outcome *outcome);
void check_inline(const struct tested_core *core, struct outcome *outcome);
void check_inline_sleep(const struct tested_core *core, struct outcome *outcome);

/* capacity.c */
void check_general(const struct tested_core *core, struct outcome *outcome);
void check_fixed(const struct tested_core *core, struct outcome *outcome);
void check_one_more(const struct tested_core *core, struct outcome *outcome);
void check_no_spare(const struct tested_core *core, struct outcome *outcome);

/* pinned.c */
void check_pinned_group(const struct tested_core *core, struct outcome *outcome);

/* The CPUs that one lease is carried across: two or more. */
struct route {
        const struct tested_core *core; /* of any of them */
        int cpus[PMUD_MAX_KINDS];
        unsigned n_cpus;
        bool counts_instructions; /* exactly and without the kernel's, on all of them */
};

/* migration.c */
void check_migration(const struct route *route, struct outcome *outcome);
void check_migration_in_read(const struct route *route, struct outcome *outcome);
