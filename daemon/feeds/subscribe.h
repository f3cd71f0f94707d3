/* From a request to a feed. */
#pragma once

#include "daemon/feeds/feed.h"

/* `shared` gets the page's read-only fd. */
int subscribe(struct feed **ret, int *shared, struct feeds *feeds, const struct caller *caller,
              const Pmud__Wire__Subscribe *request, struct pmud_error *error);
/* Whether it would be granted, which only opening its events can tell. */
int subscribe_dry_run(struct feeds *feeds, const struct caller *caller, const char *events,
                      struct pmud_error *error);
