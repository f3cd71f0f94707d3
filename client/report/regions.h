/* Makes a report of regions: a row for each region and counter, or for each name and counter if merged. */
#pragma once

#include "client/report/watcher.h"

/* Zero it and set the two choices. */
struct region_report {
        bool merge;
        bool only_new; /* each reading of a region adds only the spans since the one before */

        struct report report;
        void *index; /* of the rows, for tsearch(3) */
};

/* Adds the regions that have ended, and has the watcher free them. 0 or -ENOMEM. */
int region_report_add_ended(struct region_report *regions, struct watcher *watcher);
/* Adds all regions, takes over the watcher's losses and sorts the rows, which completes the report. */
int region_report_add_all(struct region_report *regions, struct watcher *watcher);
/* Frees the rows and keeps the choices. */
void region_report_clear(struct region_report *regions);
