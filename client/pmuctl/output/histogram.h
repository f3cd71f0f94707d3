/* Distributions as people read them. */
#pragma once

#include "client/pmuctl/output/format.h"
#include "client/report/report.h"

/* A value of a region's counter: a time or another quantity in three digits, a count in full. */
struct formatted format_span(const struct row *row, uint64_t value);

/* A titled bar chart, in at most two dozen lines. */
void histogram_draw(const struct row *row, FILE *out);

/* The shape from min to max in `width` characters, with logarithmic heights so that a thin tail shows. */
struct formatted histogram_sketch(const struct row *row, unsigned width);
