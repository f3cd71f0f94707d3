/* The switches that let user mode read a counter. They are only ever raised, but for the ARMv7 module's. */
#pragma once

#include "base/cpus.h"
#include "base/error.h"

#define MODULE_WIDTH 32 /* of the ARMv7 module's registers, for which the kernel publishes none */

enum access_state {
        ACCESS_UNKNOWN, /* there is no switch, or it cannot be read: only a probe tells */
        ACCESS_OFF,
        ACCESS_ON,
        ACCESS_NO_MODULE,
        ACCESS_MODULE,        /* per CPU */
        ACCESS_MODULE_LOCKED, /* the module is there, and we may not switch it */
};

struct access {
        const char *path; /* of the machine's global switch, if it has one */
        int fd;
        bool may_switch;
};

/* Finds the switch, and raises it if that is allowed. */
void access_open(struct access *access, bool may_switch);
void access_close(struct access *access);

/*
 * Whether registers can be read now. The ARMv7 module, if there is one, is first set to every CPU but `off`.
 */
enum access_state access_update(struct access *access, const struct cpus *off);
/* Fills `why` with the reason that no register can be read in that state, and the fix. */
void access_explain(const struct access *access, enum access_state state, const char *pmu,
                    struct pmud_error *why);

/* Root's part of starting the service: raises the switch, lets `user` read it, and gives it the module's. */
int access_prepare(const char *user, struct pmud_error *error);
