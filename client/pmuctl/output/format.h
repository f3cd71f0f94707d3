/* Values as people read them. The results are returned by value, to be used within one statement. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "client/report/counter.h"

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
/* A raw value of a counter: a time or another quantity in three digits, a count in full. */
struct formatted format_value(const struct named_counter *counter, uint64_t value);
/* The same for a mean, and with a count in three digits too once it is long. */
struct formatted format_briefly(const struct named_counter *counter, double value);
/* A quantity per second: "12.3 GB/s" for the unit "B". */
struct formatted format_rate(double per_second, const char *unit);
/* The user's name, or the number where there is none. */
struct formatted format_user(uid_t uid);
/* Local time, with the date unless that is today's. */
struct formatted format_time(uint64_t realtime_ns);
/* A thread's name, which may hold any bytes; "" if it has ended or is hidden. */
struct formatted format_thread(uint32_t pid, uint32_t tid);
