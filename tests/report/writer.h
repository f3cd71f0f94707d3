/* The library's writer of slow spans, on a made-up page. Its header cannot be included beside a report's. */
#pragma once

#include "proto/slow.h"

#define WRITER_FAULT_NS 2800

/* Of ticks, task-clock, context-switches and page-faults. */
extern const struct roles writer_roles;

void writer_start(struct pmud_region_page *page);
/* Shows the writer the span that was just recorded on the page that was started last. */
void writer_add(const uint64_t *values, const struct off_cpu *off);
