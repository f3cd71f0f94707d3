/* Top's view of services and containers: the busiest first, with instructions per cycle and misses. */
#pragma once

#include "client/pmuctl/cgroup_monitor.h"
#include "client/pmuctl/output/grid.h"

struct grid service_grid_empty(void);
/* `grid` is empty. */
void service_grid_fill(struct grid *grid, const struct cgroup_monitor *monitor);
