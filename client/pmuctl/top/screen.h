/* What top shows, gathered anew for each refresh. It asks for nothing that would interrupt a counting CPU. */
#pragma once

#include "client/pmuctl/cgroup_monitor.h"
#include "client/pmuctl/feed_monitor.h"
#include "client/pmuctl/metric_monitor.h"
#include "client/pmuctl/output/output.h"
#include "client/report/watcher.h"

enum {
        TOP_CPUS,
        TOP_RATES,
        TOP_METRICS,
        TOP_SERVICES,
        TOP_REGIONS,
        TOP_HOLDINGS,
        N_TABLES,
};

struct view {
        const struct options *options;
        bool merge, so_far, services; /* the user's choices, with those below */
        struct region_choices choices;

        char headline[256]; /* escaped, so that it cannot steer a terminal */
        struct table *tables[N_TABLES];
        struct report shown; /* the regions of the last refresh */
        double seconds;      /* that it covers; 0 for the spans so far */
        struct region_list list;

        struct watcher watcher;
        struct region_report regions;
        struct feed_monitor monitor;
        struct cgroup_monitor cgroups;
        struct metric_monitor metrics;
        uint64_t interval_began_ns;
};

/* Fails if there is no daemon. The caller clears the view in any case. */
int view_start(struct view *view, const struct options *options, struct pmud_error *error);
void view_clear(struct view *view);

/* If the daemon has gone, the headline says so. */
void view_refresh(struct view *view);
/* Shows or hides the services. Hidden, they hold no counters. */
int view_show_services(struct view *view, bool on, struct pmud_error *error);
/* Lists the regions of the last refresh by new `choices`. */
void view_arrange(struct view *view);
/* As watcher_wait. */
bool view_wait(struct view *view, int fd, uint64_t deadline_ns);
