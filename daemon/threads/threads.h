/* The kinds of holding that count a thread. Each of their files opens with what its kind is. */
#pragma once

#include "daemon/store/holding.h"

extern const struct holding_kind lease_kind, command_kind, process_kind, forwarded_kind;

/* Empties the regions that the caller may reset, of one process or (0) of all. Ended ones are forgotten. */
void leases_reset_regions(struct broker *broker, const struct caller *caller, pid_t pid);
/* Restores a region file, and gives its regions back to their lease. The holdings must be restored first. */
restore_function leases_restore_regions;
