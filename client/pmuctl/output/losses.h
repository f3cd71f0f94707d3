/* What a reader of regions has lost, in words. */
#pragma once

#include "client/pmuctl/options.h"
#include "client/report/report.h"

/* Says on stderr what `lost` has more of than `said`, which may be NULL and is brought up to date. */
void losses_say(const struct losses *lost, struct losses *said);
/* Says why spans were dropped, where the program is the cause. Only a region's first row says it. */
void losses_say_drops(const struct row *row);
/* Says what to do about a report without rows. */
void losses_say_no_regions(const struct options *options);
