/* Takes over what the last daemon saved. A thing whose record or fds are not as they must be is left out. */
#pragma once

#include "daemon/cpuwide/feed.h"

/* The settings come first, because the machine is measured with them; all else needs those measures. */
void restore_settings(struct broker *broker, struct saved_entries *entries);
void restore_holdings(struct feeds *feeds, struct saved_entries *entries);
