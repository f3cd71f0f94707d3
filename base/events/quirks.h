/* Core events that a PMU accepts, and that pmud must refuse or read differently. A new one is a row in
 * quirks.c. */
#pragma once

#include "base/machine/machine.h"

enum {
        QUIRK_REFUSED = 1 << 0,
        QUIRK_NOT_INLINE = 1 << 1,
        QUIRK_TAKES_NO_COUNTER = 1 << 2, /* so it does not belong in the ledger */
        QUIRK_HAS_LEADER = 1 << 3,       /* it is not refused to a command, where it counts behind `alias` */
        QUIRK_LEADS = 1 << 4,            /* it is that alias */
};

struct event_quirk {
        unsigned effects;
        /* It applies to an event that sets this field of the PMU's format, */
        const char *field;
        /* or else, on a PMU that has this alias, to one whose config has `value` under `mask`. */
        const char *alias;
        uint64_t mask, value;

        const char *why; /* follows the event's name in a message */
        int code;        /* of a refusal */
        const char *reason;
};

/* The first quirk with that effect of an event in the PMU's own encoding, or NULL. */
const struct event_quirk *event_quirk_find(const struct pmu *pmu, const uint64_t config[3], unsigned effect);
