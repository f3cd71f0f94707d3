/*
 * Ratios of two counters, such as instructions per cycle. A ratio finds its counters by the generic events
 * that they count, however those were spelled, and both must be on one PMU and in the same modes. It is kept
 * on the row of its dividend.
 */
#pragma once

#include "client/report/report.h"

struct ratio {
        const char *name;
        uint32_t dividend, divisor; /* each a GENERIC_ID */
        bool is_percentage;
};

/*
 * Adds what `n` rows counted over one stretch of one target to their ratios. A merged row takes this once for
 * each of its regions. A row may be NULL, and a value is NAN where it does not cover the whole stretch.
 */
void ratios_add(struct row *const *rows, const double *values, size_t n);

/* By its name, or NULL. */
const struct ratio *ratio_find(const char *name);

/* Each is NAN if the row has no such ratio, or its counts were not whole. */
double row_ratio(const struct row *row);
double row_instructions_per_cycle(const struct row *row);
