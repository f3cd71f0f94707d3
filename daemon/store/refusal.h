/* The message for a request that gets no core counters: what is short, who holds it, and what would help. */
#pragma once

#include "daemon/threads/lease.h"

struct refused {
        const struct caller *caller;
        const struct core *core;
        int cpu; /* one on which the demand does not fit beside the load */
        const struct load *load;
        const struct demand *demand;
        const char *whose; /* follows the name of each lease */
};

/* Both return the error's code. */
int refuse_shortage(const struct refused *refused, struct pmud_error *error);
/* For RISC-V, where firmware decides which events a counter can be set to. */
int refuse_selector(struct pmud_error *error, const char *what);
