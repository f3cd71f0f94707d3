/* Values as people read them. The results are returned by value, to be used within one statement. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct formatted {
        char text[64];
};

/* "1,234,567" */
struct formatted format_count(uint64_t value);
/*
 * "12.3 GB", "4.56 ms", "1.20 M", "17": three digits, with a prefix that suits the unit, which may
 * be "".
 */
struct formatted format_quantity(double value, const char *unit);
/* The same per second: "12.3 GB/s" for the unit "B". */
struct formatted format_rate(double per_second, const char *unit);
/* The user's name, or the number where there is none. */
struct formatted format_user(uid_t uid);
/* Local time, with the date unless that is today's. */
struct formatted format_time(uint64_t realtime_ns);
