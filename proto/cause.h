/* Why a span was slow, from its counters beside those of a typical span. docs/explain.md gives the rules. */
#pragma once

#include <pmud.h>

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
};

/* A span's time off the CPU, by the kernel's records. */
struct off_cpu {
        uint64_t preempted_ns, blocked_ns;
        bool partial; /* there may have been more */
};

struct verdict {
        enum pmud_cause cause, second_cause;
};

/* Gives a role to the counter of that number, unless an earlier one has it. */
void pmud_roles_set(struct roles *roles, enum role role, unsigned number, double scale, bool with_kernel);
/* Notes what a lease's counter of that number can tell. */
void pmud_roles_add(struct roles *roles, const struct pmud_page_counter *counter, unsigned number);
/* For a span whose first counter is above the typical one. */
struct verdict pmud_cause_find(const struct roles *roles, const uint64_t *typical, const uint64_t *values,
                               const struct off_cpu *off);
