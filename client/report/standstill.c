#include <linux/perf_event.h>
#include <sys/param.h>

#include "client/report/standstill.h"

#define CYCLES GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES)
#define INSTRUCTIONS GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS)

/* A core runs a thousand cycles in this time, so fewer than one raises a doubt. */
#define DOUBTFUL_NS 1000
/* One instruction may copy or wait for long, so only fewer than one in this much user time is a proof. */
#define LONGEST_INSTRUCTION_NS 100000
/* The kernel samples a thread's mode at its ticks, so a shorter time in user mode may be none. */
#define LEAST_USER_NS (100 * NS_PER_MS)

void standstill_begin_reading(struct standstill *standstill)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC);

        standstill->since_ns = standstill->reading_ns ?: now;
        standstill->reading_ns = now;
        standstill->is_current = false;
}

static bool is_of_core(const struct judged_count *judged)
{
        return judged->counter && named_counter_modes(judged->counter) &&
               !type_is_software(judged->counter->id.encoding.type);
}

/* Any other event may truly not occur. */
static bool must_rise(const struct judged_count *judged)
{
        return is_of_core(judged) &&
               (judged->counter->generic == CYCLES || judged->counter->generic == INSTRUCTIONS);
}

static void ask(struct standstill *standstill, bool in_doubt)
{
        struct standstill_answer answer;

        if (!standstill->ask || standstill->is_current ||
            (standstill->was_asked && !standstill->is_virtual && !in_doubt))
                return;
        standstill->was_asked = standstill->is_current = true;
        if (!standstill->ask(standstill->socket, in_doubt, &answer))
                return;

        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        standstill->cycles_stood_ns = now - MIN(answer.cycles_ago_ns, now);
        standstill->instructions_stood_ns = now - MIN(answer.instructions_ago_ns, now);
        standstill->is_virtual = answer.is_virtual;
        standstill->is_current = answer.is_virtual || in_doubt;
}

/* Whether the count itself shows a stall, which may be over or have spared the daemon's counters. */
static bool is_impossible(const struct standstill *standstill, const struct judged_count *judged)
{
        uint64_t user_ns = MIN(judged->user_ns, judged->ran_ns);

        if (!must_rise(judged) || (judged->counter->id.encoding.excludes & PMUD_EXCLUDES_USER))
                return false;
        /* On real hybrid cores, an event of one kind rightly counts nothing in a span on the other. */
        if (judged->has_empty_span && standstill->is_virtual)
                return true;
        return user_ns >= LEAST_USER_NS &&
               judged->count <
                       user_ns / (judged->counter->generic == CYCLES ? DOUBTFUL_NS : LONGEST_INSTRUCTION_NS);
}

uint32_t standstill_find(struct standstill *standstill, const struct judged_count *counts, size_t n)
{
        /* A stall that the last reading found spoils this one too, since it may have ended at any time. */
        uint64_t since_ns = standstill->since_ns, reading_ns = standstill->reading_ns;
        uint32_t of_core = 0, lost = 0;
        bool in_doubt = false;

        for (size_t i = 0; i < n; i++) {
                of_core |= (uint32_t)is_of_core(&counts[i]) << i;
                in_doubt |= must_rise(&counts[i]) && counts[i].count < counts[i].ran_ns / DOUBTFUL_NS;
                since_ns = MIN(since_ns, reading_ns - MIN(counts[i].age_ns, reading_ns));
        }
        if (!of_core)
                return 0;
        ask(standstill, in_doubt);

        /* If cycles stood still, the host has held the PMU, and no other event of the core is trusted either.
         */
        for (size_t i = 0; i < n; i++)
                if (is_impossible(standstill, &counts[i]))
                        lost |= counts[i].counter->generic == CYCLES ? of_core : 1U << i;
                else if (standstill->instructions_stood_ns > since_ns && must_rise(&counts[i]))
                        lost |= (uint32_t)(counts[i].counter->generic == INSTRUCTIONS) << i;
        return standstill->cycles_stood_ns > since_ns ? of_core : lost;
}

void row_mark_stalled(struct row *row)
{
        row->share = 0;
        row->running_ns = 0;
        row->lost = ROW_STALLED;
}
