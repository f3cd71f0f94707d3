/* A counter as a report holds it: what tells it from other counters, and how its values are shown. */
#pragma once

#include "base/counter.h"

struct named_counter {
        struct pmud_counter_id id;
        bool id_is_partial; /* a saved report gave no config1 and config2, so the name must help to identify
                               it */
        uint32_t generic;   /* the GENERIC_ID of what it counts, or 0 */
        unsigned parts;     /* on how many kinds of core it counts; 0 if that is not known */
        bool is_level;      /* its value is a level, not a running total */
        char name[256];     /* as the user spelled it, which need not show the modes */
        double scale;
        char unit[32]; /* of count * scale, and a base unit: "B" where sysfs says MiB. "" for a plain count */
};

struct named_counter named_counter_of(const struct pmud_page_counter *granted);

/* Orders counters, and returns 0 for two spellings of one. */
int named_counter_compare(const struct named_counter *a, const struct named_counter *b);

/* "user", "kernel" or "user,kernel". NULL where modes mean nothing, as for ticks and uncore events. */
const char *named_counter_modes(const struct named_counter *counter);
const char *modes_name(bool user, bool kernel);

/*
 * Whether it counts the kernel although its name does not say so, as the cycles of "{cycles}:k" do. An output
 * that has only names must then add the modes.
 */
bool named_counter_hides_kernel(const struct named_counter *counter);
/* What its name then lacks: ":k" or ":uk". Otherwise "". */
const char *named_counter_suffix(const struct named_counter *counter);
