/*
 * Regions as Prometheus histograms: one series per service, container, user, label, region, event and modes.
 * That of a first counter also has the slow spans, by cause. It only rises. A series is the sum of what its
 * regions' pages have gained, so it outlasts threads and resets.
 */
#pragma once

#include "client/report/regions.h"

struct series_user {
        uint32_t uid;
        size_t bytes;
};

/* Zero it before its first use. */
struct series_set {
        bool is_only_scrape;           /* none follows, so causes that may yet change are shown too */
        struct region_report *metrics; /* also gets what is read from the regions; may be NULL */
        struct series **series;
        size_t n_series;
        void *index;
        size_t n_idle; /* series that no region adds to */
        size_t bytes;  /* that all series add to a scrape, and below, each user's */
        struct series_user *users;
        size_t n_users;
        uint64_t clock;  /* orders the series by their last use */
        uint64_t missed; /* events of ended regions that found no room */
};

/* Adds the last gains of the regions that have ended, and has the watcher free them. */
void series_add_ended(struct series_set *set, struct watcher *watcher);
/* Adds the gains of all regions, and writes every series. */
void series_write(struct series_set *set, struct watcher *watcher, FILE *out);
/* The same for the rows of a report of regions. */
void series_write_report(struct series_set *set, const struct report *report, FILE *out);
void series_clear(struct series_set *set);
