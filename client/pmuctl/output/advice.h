/* What a cause means and what to try about it, for a reader who has never heard of a PMU. */
#pragma once

#include "client/report/explanation.h"

/* What the counters measured in that cause's spans, such as "240 faults each (typical: 0)". */
char *advice_evidence(const struct explanation *explanation, enum pmud_cause cause, char *buffer,
                      size_t size);
/* A few sentences. Both return `buffer`, which may hold users' text. */
char *advice_next_step(const struct explanation *explanation, enum pmud_cause cause, char *buffer,
                       size_t size);
