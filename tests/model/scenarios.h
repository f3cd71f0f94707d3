/* Scenarios that suit any lease of hardware counters that has done no work yet. */
#pragma once

#include "tests/model/grant.h"

/* Lets `move` happen just before and just after each register read of each kind of read. */
void try_each_register_read(struct pmud_lease *lease, void (*move)(void));
/* x86: lets it happen after each instruction of the fast paths, and throughout the slow path. */
void try_each_instruction(struct pmud_lease *lease, void (*move)(void));

/*
 * Seeded steps of work, switches, migrations among `kinds`, evictions, writes, stops and reads. A read that
 * returns 0 must be exact, and any other result must have a loss behind it. A step is at most `most` units.
 */
void try_random_steps(struct pmud_lease *lease, unsigned kinds, uint64_t most);
