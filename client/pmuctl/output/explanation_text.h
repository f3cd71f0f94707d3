/* One region's explanation in words, for pmuctl explain and for top. */
#pragma once

#include "client/report/explanation.h"

struct explanation_style {
        unsigned width; /* of the terminal; 0 for none */
        bool is_window;
        bool in_full; /* more of the worst spans */
        uint64_t now_ns;
        uint32_t advised; /* a bit for each cause whose advice has been given, and is not repeated */
};

unsigned explanation_width(FILE *out);

/* `before` is the row that was written last, or NULL. Rows of one program share a heading. */
void explanation_write(const struct row *row, const struct row *before, struct explanation_style *style,
                       FILE *out);
