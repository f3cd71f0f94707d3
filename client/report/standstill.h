/*
 * Finds the counts whose counter stood still. A guest's counter is an event of its host's. When the host
 * takes that off the PMU, the guest's kernel still says that it ran.
 *
 * A low count alone proves nothing: its thread may have run in a mode that is not counted, or the host may
 * have run something else meanwhile. So a low count only makes the daemon count a loop of known length. On a
 * virtual PMU it does so for every reading, and by itself between readings, since a counter that stopped for
 * a part of the time leaves a likely count.
 */
#pragma once

#include "client/report/report.h"

/* What the daemon says. The times are how long ago it last saw that counter stand still, or UINT64_MAX. */
struct standstill_answer {
        bool is_virtual;
        uint64_t cycles_ago_ns, instructions_ago_ns;
};

/* With `in_doubt` the daemon counts its loop even on a PMU that is not virtual. False if it gave no answer.
 */
typedef bool standstill_asker(const char *socket, bool in_doubt, struct standstill_answer *ret);

/* The state for a series of readings. Set the first two, and zero the rest. With no `ask` it finds less. */
struct standstill {
        standstill_asker *ask;
        const char *socket;

        uint64_t since_ns, reading_ns; /* when the last two readings began, in CLOCK_MONOTONIC */
        bool was_asked, is_virtual;
        bool is_current; /* the loop has been counted since the reading began */
        uint64_t cycles_stood_ns, instructions_stood_ns; /* when the daemon last saw that, or 0 */
};

/* One counter's part of a reading. A time that is not known is 0. */
struct judged_count {
        const struct named_counter *counter;
        uint64_t count;
        uint64_t ran_ns, user_ns; /* its threads' time on a CPU with that counter, and in user mode */
        bool has_empty_span;      /* a span counted far less than the reads around it alone take */
        uint64_t age_ns;          /* how far back the count reaches, if that is beyond the reading before */
};

/* Call this when counting starts, and then for each reading. */
void standstill_begin_reading(struct standstill *standstill);
/* Takes the counts of one target. Returns a bit for each one that is lost. `counter` may be NULL. */
uint32_t standstill_find(struct standstill *standstill, const struct judged_count *counts, size_t n);
/* Makes the row's count a lost one. */
void row_mark_stalled(struct row *row);
