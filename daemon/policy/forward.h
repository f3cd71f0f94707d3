/*
 * From the attr that a program gave to its own perf_event_open, to the one that the kernel gets. It does no
 * I/O.
 *
 * The new attr starts as zeros and takes only the fields that a counting event needs. A field that only
 * shapes records is dropped, since a counting event writes none. Any other that is set, known or not, is a
 * refusal. A refusal's code is the errno that the program will see.
 */
#pragma once

#include "daemon/policy/attr.h"

struct forward_request {
        const void *attr; /* as the program laid it out, for whichever version of Linux */
        size_t size;
        int cpu;
        uint64_t flags; /* of perf_event_open */
        struct attr_rules rules;
        bool own_thread;   /* it is to count the very thread that asks */
        bool no_registers; /* that thread may run where access is off */
};

struct forward_plan {
        struct perf_event_attr attr;
        struct pmud_page_counter counter; /* as `pmuctl list` shows it; after a refusal, only its name */
};

int forward_plan_make(struct forward_plan *plan, const struct forward_request *request,
                      const struct machine *machine, const struct cores *cores, struct pmud_error *error);
