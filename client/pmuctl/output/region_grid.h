/* The regions of a report as top lists them: filtered, sorted, and each with its leading cause. */
#pragma once

#include "client/pmuctl/output/grid.h"
#include "client/report/report.h"

enum region_order {
        ORDER_BY_NAME,
        ORDER_BY_EXCESS,
        ORDER_BY_P999,
        ORDER_BY_MAX,
        ORDER_BY_COUNT,
        N_REGION_ORDERS,
};

struct region_choices {
        enum region_order order;
        bool first_event_only;
        char filter[64]; /* a part of a label, region, thread, service, event or cause, in either case */
};

/* One region, or one merge of regions: rows of the report that follow each other. */
struct region_entry {
        struct row *const *rows;
        size_t n_rows;
        const struct row *first; /* the row of its first counter */
        double weight;           /* in the chosen order */
        size_t line;             /* its first in the grid */
};

/* Zero it before its first use. */
struct region_list {
        struct region_entry *entries;
        size_t n_entries;
        struct grid_column columns[GRID_MAX_COLUMNS];
};

/*
 * Fills both anew. The grid points into the list, and the list into the report. `seconds` is the length of
 * the report's interval, or 0 for the spans so far.
 */
void region_grid_fill(struct grid *grid, struct region_list *list, const struct report *report,
                      const struct region_choices *choices, double seconds);
void region_list_clear(struct region_list *list);

const char *region_order_name(enum region_order order);
