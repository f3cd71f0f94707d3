/* Why a span was slow, from its counters beside those of a typical span. docs/scopes.md gives the rules. */
#pragma once

#include <pmud.h>

#include "proto/recorder.h"

/* A shorter wait for a CPU before a span is the usual cost of a wake-up, and no part of an excess. */
#define LATE_START_NS 250000

/* What a counter can tell. */
enum role {
        ROLE_ELAPSED, /* ticks */
        ROLE_ON_CPU,  /* task-clock */
        ROLE_SWITCHES,
        ROLE_FAULTS,
        ROLE_INTERRUPTS,
        ROLE_CYCLES,
        ROLE_INSTRUCTIONS,
        N_ROLES,
};

/* It starts as zeros. */
struct roles {
        uint8_t counters[N_ROLES]; /* the first that has each role, plus 1; 0 if none has */
        bool with_kernel;          /* cycles or instructions count the kernel's work too */
        double ns_per_tick;
        uint32_t fault_ns, interrupt_ns; /* what one takes on this machine; 0 if that was not measured */
};

/* A span's time off the CPU, by the kernel's records. No two of the times overlap. It starts as zeros. */
struct off_cpu {
        uint64_t preempted_ns; /* ready and not running, but not throttled */
        uint64_t blocked_ns;
        uint64_t throttled_ns; /* ready, and held back by a cgroup's CPU limit */
        uint64_t paused_ns;    /* between the pieces of a task's span */
        bool partial;          /* there may have been more */
        bool sees_wakeups;     /* if not, `blocked_ns` includes the wait for a CPU after each wake-up */

        /* Those of the waits behind these times that are still known, in any order. */
        uint8_t n_waits;
        uint8_t n_earlier_places;
        const struct recorder_wait *waits;
        const struct pmud_place *earlier_places; /* of a task's earlier pieces, in nanoseconds */
        /*
         * A late start: the wait that ended last before the span, if no other span has had it; or NULL. Only
         * its time from `woken_ns` to `back_ns` counts, and that is in none of the times above.
         */
        const struct recorder_wait *late;
        /* If the span has captures: gets the verdict on it, should it be slow or a first span. Else NULL. */
        struct span_note *note;
        /* The ticks for which the span was on the CPU in garbage collections, which make a place too. */
        uint64_t collected;
};

/* A span's excess by cause, in the first counter's units. */
struct shares {
        uint64_t within[PMUD_CAUSES], late[PMUD_CAUSES]; /* lost in the span, and before it began */
};

/* Gives a role to the counter of that number, unless an earlier one has it. */
void pmud_roles_set(struct roles *roles, enum role role, unsigned number, double scale, bool with_kernel);
/* Notes what a lease's counter of that number can tell. */
void pmud_roles_add(struct roles *roles, const struct pmud_page_counter *counter, unsigned number);
/* Divides all of `excess` among the causes, and sets the span's two. `values` are its counters. */
void pmud_cause_divide(struct pmud_slow_span *span, const uint64_t *values, const struct roles *roles,
                       const uint64_t *typical, uint64_t excess, struct shares *ret);
