/*
 * Decides whether a new lease or feed gets its core counters: it does only if it pushes no earlier one out.
 */
#pragma once

#include "daemon/policy/plan.h"
#include "daemon/threads/lease.h"

/* Whether the plan fits on every CPU that the thread may use, beside what it holds already. */
int admit_lease(struct broker *broker, const struct caller *caller, const struct plan *plan,
                struct pmud_error *error);
/* Whether more CPU-wide counters, `demands[cpu]` on each of `cpus`, fit beside every lease. */
int admit_cpu_wide(struct broker *broker, const struct caller *caller, const struct cpus *cpus,
                   const struct demand *demands, struct pmud_error *error);

/* Why the kernel found no room for a lease that the ledger had admitted. Always an error. */
int admit_explain_unscheduled(const struct lease *lease, struct pmud_error *error);

/* How many general counters programs outside pmud hold on that CPU. The daemon runs there to find out. */
unsigned admit_count_outside(struct broker *broker, int cpu);
