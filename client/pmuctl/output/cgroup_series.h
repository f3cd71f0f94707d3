/* Counts by cgroup as Prometheus counters: one series for each cgroup and event, whatever the CPUs. */
#pragma once

#include "client/report/cgroups.h"

void cgroup_series_write(const struct cgroup_counts *counts, FILE *out);
