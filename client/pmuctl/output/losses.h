/* What a reader of regions has lost, in words. */
#pragma once

#include "client/report/report.h"

/* Says on stderr what `lost` has more of than `said`, which may be NULL and is brought up to date. */
void losses_say(const struct losses *lost, struct losses *said);
