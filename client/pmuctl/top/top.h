/*
 * The "view" is the tables that top shows, made anew for each refresh. view.c fills them, and asks for
 * nothing that would interrupt a counting CPU. terminal.c draws them on a full screen, and handles the keys.
 */
#pragma once

#include "client/pmuctl/sources/overview.h"

enum {
        TOP_LOSSES,
        TOP_CPUS,
        TOP_RATES,
        TOP_METRICS,
        TOP_SERVICES,
        TOP_REGIONS,
        TOP_PLACES,
        TOP_HOLDINGS,
        N_TABLES,
};

/* It starts as zeros. */
struct view {
        struct overview overview;
        struct report cgroup_report;
        struct region_choices choices;

        char headline[256];          /* escaped, so that it cannot steer a terminal */
        bool lacks_pmu, has_one_cpu; /* as in struct explanation_style */
        struct table *tables[N_TABLES];
        struct region_list list;
        double seconds; /* that the regions' report covers; 0 for the spans so far */
        uint64_t interval_began_ns;
};

/* Opens the sources and makes the first view. Fails without a daemon. The caller closes it in any case. */
int view_open(struct view *view, const struct options *options, struct pmud_error *error);
/* Gives back its counters. Its memory is left to the exit, since freeing many regions takes long. */
void view_close(struct view **view);

/* Call it after each sample. If the daemon has gone, the headline says so. */
void view_update(struct view *view);
/* Lists the regions of the last sample again, after a change of `choices`. */
void view_arrange(struct view *view);
/* Fills the table of regions with those lines of the list. Until then it is empty or out of date. */
void view_show_regions(struct view *view, size_t first, size_t end);
/* Flips `merge` or `only_new` of the regions' report, and takes a sample at once. */
void view_toggle_regions(struct view *view, bool *choice);
/* Shows or hides the services. Hidden, they hold no counters. */
void view_toggle_services(struct view *view);

/* The page for one region: what pmuctl explain says of all its spans so far. It starts as zeros. */
struct region_detail {
        bool is_open;
        struct target target;
        unsigned width;
        char *text;     /* lines with control characters escaped */
        bool has_ended; /* the text is the last that could be had */
};

/* Starts from the row on the screen, which is all that is left of a process that has ended. */
void region_detail_open(struct region_detail *detail, const struct view *view, const struct row *row,
                        unsigned width);
void region_detail_refresh(struct region_detail *detail, const struct view *view);
void region_detail_close(struct region_detail *detail);

/* Whether standard output is a terminal that ncurses can drive. If so, runs the view's loop on it. */
bool terminal_show(struct view *view, int *result, struct pmud_error *error);
