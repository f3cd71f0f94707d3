#include "client/pmuctl/interval.h"

struct interval interval_start(const struct options *options)
{
        return (struct interval){
                .length_ns = options->interval_ms ? options->interval_ms * NS_PER_MS : NS_PER_S,
                .next_ns = clock_ns(CLOCK_MONOTONIC),
                .count = options->count,
        };
}

bool interval_next(struct interval *interval)
{
        if (interval->count && interval->done++ == interval->count)
                return false;

        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        interval->next_ns += ((now - interval->next_ns) / interval->length_ns + 1) * interval->length_ns;
        return true;
}

bool interval_wait(struct interval *interval)
{
        if (!interval_next(interval))
                return false;

        struct timespec due = { .tv_sec = (time_t)(interval->next_ns / NS_PER_S),
                                .tv_nsec = (long)(interval->next_ns % NS_PER_S) };
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR)
                continue;
        return true;
}
