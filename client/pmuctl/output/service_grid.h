/* Top's view of services and containers: the busiest first, with instructions per cycle and misses. */
#pragma once

#include "client/pmuctl/cgroup_monitor.h"
#include "client/pmuctl/output/grid.h"

/* `grid` is empty. */
void service_grid_fill(struct grid *grid, const struct cgroup_monitor *monitor);
