/*
 * A lease on the model, by the daemon's own steps: a made-up sysfs is read, the events are parsed and
 * planned, and each attr is opened. The library then adopts the fds as if they had come over the socket.
 * Counter n counts n + 1 for each unit of work.
 */
#pragma once

#include "daemon/policy/plan.h"
#include "tests/harness/harness.h"
#include "tests/model/kernel.h"
#include "tests/model/trap.h"

/* Reads the root (tests/harness/fixtures/root.h), and boots a kind of core for each of these PMUs. */
void grant_boot(const char *root, const struct model_pmu *pmus, unsigned count);
/* For a thread that may run on `cpus`. The plan lasts until the next call. */
int grant_plan(const struct plan **ret, const char *events, const char *cpus, unsigned flags,
               struct pmud_error *error);
/* One for each test. */
struct pmud_lease *grant_lease(const char *events, const char *cpus, unsigned flags);

/* How often inline code has called the library. */
extern unsigned slow_reads;

/* pmud_read returns `status`, and each counter has counted `work`. */
#define check_read(lease, status, work) check_read_at(__FILE__, __LINE__, (lease), (status), (work))
void check_read_at(const char *file, int line, struct pmud_lease *lease, int status, uint64_t work);
