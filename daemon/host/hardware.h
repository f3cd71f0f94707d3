/* The machine as it is now: its PMUs, their names, and what each kind of core can do. */
#pragma once

#include "base/events/event.h"
#include "daemon/host/access.h"
#include "daemon/host/tracefs.h"
#include "daemon/host/watchdog.h"
#include "daemon/policy/core.h"

struct hardware {
        struct machine_source source;
        struct machine *machine;
        struct catalog *catalog;
        struct cores cores;
        unsigned generation; /* rises when the machine is loaded anew */

        struct access access;
        enum access_state access_state;
        struct watchdog watchdog;
        struct tracefs tracefs;
        int uevents; /* a file that changes whenever a CPU or a driver comes or goes */
        char uevents_seen[128];
        int clocksource; /* the file that names the current one */
        uint64_t next_probe;
};

int hardware_open(struct hardware *hardware, const char *sysroot, bool may_switch, struct pmud_error *error);
void hardware_close(struct hardware *hardware);

/*
 * Catches up with hotplug, drivers, the NMI watchdog and the access switch. It is asked whenever the answer
 * matters, so an idle daemon need not listen. Pointers to PMUs do not outlast it.
 */
void hardware_refresh(struct hardware *hardware, const struct ledger *ledger);
/*
 * Where the daemon may not read the access switch, finds out by a probe how it stands. At most once a second.
 */
void hardware_recheck_access(struct hardware *hardware);

/* The kernel's name for its clocksource, which may change at any time; "unknown" if it does not say. */
const char *hardware_clocksource(const struct hardware *hardware, char *buffer, size_t size);

/* Looks again at what an outsider may have distorted when it was measured. At most once a second. */
bool hardware_remeasure(struct hardware *hardware, unsigned kind, const struct ledger *ledger);
