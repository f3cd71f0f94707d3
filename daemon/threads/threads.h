/* The kinds of holding that count a thread. Each of their files opens with what its kind is. */
#pragma once

#include "daemon/store/holding.h"

extern const struct holding_kind lease_kind, command_kind, process_kind, forwarded_kind;

/* Restores a region file, and gives it back to its lease. The holdings must be restored first. */
restore_function leases_restore_regions;
