/* From a request to a feed. */
#pragma once

#include "daemon/cpuwide/feed.h"

/* `shared` gets the page's read-only fd. With no `ret` it is a dry run: the events are opened, and closed
 * again. */
int subscribe(struct feed **ret, int *shared, struct feeds *feeds, const struct caller *caller,
              const Pmud__Wire__Subscribe *request, struct pmud_error *error);
