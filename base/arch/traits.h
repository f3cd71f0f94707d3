/* What pmud must know about each way of reading a counter, and so about each architecture's PMUs. */
#pragma once

#include <pmud/layout.h>
#include <stdbool.h>

#define PROBE_EVENTS_MAX 4

struct arch_traits {
        enum pmud_method method;
        const char *name; /* of the method, as pmud_counter.method and pmuctl give it */

        /* Events that fit every general counter and no fixed one, for finding how many there are. */
        const char *probe_events[PROBE_EVENTS_MAX];
        /* The kernel's switch for reads from user mode, in the first of these places that exists. */
        const char *switches[2];
        bool needs_module; /* where there is no such switch, pmud's own module opens the registers */

        unsigned width;           /* of the registers, where the kernel's page does not say */
        bool zero_extended;       /* a register is not a signed number */
        unsigned first_register;  /* the manuals' number for the register that has the kernel's index 1 */
        bool closes_with_event;   /* a read traps once the thread's events have left the PMU */
        bool closes_with_mapping; /* it also traps once any process has unmapped the event's page */
        /*
         * The mode filter and the overflow interrupt are one extension, so without a filter a wrap goes
         * unnoticed.
         */
        bool interrupt_with_filter;
        /* Firmware places the events: only those that it has a table for, and on a general counter first. */
        bool placed_by_firmware;
};

/* A method that has no row gets that of read(2), which works anywhere. */
const struct arch_traits *pmud_arch_traits(unsigned method);
/* The same by the method's name. */
const struct arch_traits *pmud_arch_traits_named(const char *name);

static inline const char *pmud_method_name(unsigned method)
{
        return pmud_arch_traits(method)->name;
}
