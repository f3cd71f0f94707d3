/* The page that top opens for one region: what pmuctl explain says of all its spans so far. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/report.h"

/* Zero it before its first use. */
struct region_detail {
        bool is_open;
        struct target target;
        unsigned width;
        char *text;     /* harmless lines */
        bool has_ended; /* the text is the last that could be had */
};

/* Starts from the row on the screen, which is all that is left of a process that has ended. */
void region_detail_open(struct region_detail *detail, const struct row *row, unsigned width);
void region_detail_refresh(struct region_detail *detail, const struct options *options);
void region_detail_close(struct region_detail *detail);
