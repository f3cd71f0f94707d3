#include "client/report/counter.h"
#include "base/text.h"
#include "base/util.h"
#include "events/names/names.h"

static const struct {
        const char *unit, *base_unit;
        double factor;
} multiples[] = {
        { "Bytes", "B", 1 },     { "KiB", "B", 1 << 10 }, { "MiB", "B", 1 << 20 },
        { "GiB", "B", 1 << 30 }, { "MB", "B", 1e6 },      { "msec", "ns", 1e6 },
};

/* An older daemon names no generic event, but the kernel's own encoding of one can be recognised. */
static uint32_t generic_of(const Pmud__Wire__Event *event)
{
        bool is_generic = event->type == PERF_TYPE_HARDWARE || event->type == PERF_TYPE_HW_CACHE ||
                          event->type == PERF_TYPE_SOFTWARE;

        if (event->has_generic)
                return event->generic;
        return event->has_type && is_generic ? GENERIC_ID(event->type, event->config) : 0;
}

struct named_counter named_counter_of(const Pmud__Wire__Event *event)
{
        bool has_modes = event->pmu && event->pmu[0] && !event->uncore; /* ticks have no PMU */
        struct named_counter counter = {
                .id.encoding = { event->type, 0, { event->config, event->config1, event->config2 } },
                .id_is_partial = !event->has_config1,
                .generic = has_modes ? generic_of(event) : 0,
                .parts = event->parts,
                .scale = event->scale > 0 ? event->scale : 1,
        };
        const char *unit = event->unit ?: "";

        /* The kernel's clocks run in both modes, whichever were asked for. */
        if (counter.generic != GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK) &&
            counter.generic != GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK))
                counter.id.encoding.excludes = (has_modes && event->user ? 0 : EXCLUDES_USER) |
                                               (has_modes && event->kernel ? 0 : EXCLUDES_KERNEL);
        for (size_t i = 0; i < ARRAY_SIZE(multiples); i++)
                if (strcmp(unit, multiples[i].unit) == 0) {
                        counter.scale *= multiples[i].factor;
                        unit = multiples[i].base_unit;
                }
        text_copy(counter.id.pmu, sizeof(counter.id.pmu), event->pmu ?: "");
        text_copy(counter.name, sizeof(counter.name), event->name ?: "");
        text_copy(counter.unit, sizeof(counter.unit), unit);
        return counter;
}

int named_counter_compare(const struct named_counter *a, const struct named_counter *b)
{
        return counter_compare(&a->id, &b->id)
                       ?: strcmp(a->id_is_partial ? a->name : "", b->id_is_partial ? b->name : "");
}

const char *modes_name(bool user, bool kernel)
{
        static const char *const names[] = { NULL, "user", "kernel", "user,kernel" };

        return names[user + 2 * kernel];
}

const char *named_counter_modes(const struct named_counter *counter)
{
        uint32_t excludes = counter->id.encoding.excludes;

        return modes_name(!(excludes & EXCLUDES_USER), !(excludes & EXCLUDES_KERNEL));
}

bool named_counter_hides_kernel(const struct named_counter *counter)
{
        const struct encoding *encoding = &counter->id.encoding;
        const char *colon = strrchr(counter->name, ':'), *modifier = colon ?: strrchr(counter->name, '/');

        if ((encoding->excludes & EXCLUDES_KERNEL) || encoding->type == PERF_TYPE_TRACEPOINT)
                return false;
        /* The clocks, and events such as context-switches, include the kernel under every spelling. */
        if (encoding->type == PERF_TYPE_SOFTWARE && encoding->excludes == 0 &&
            (encoding->config[0] <= PERF_COUNT_SW_TASK_CLOCK ||
             software_happens_in_kernel(encoding->config[0])))
                return false;
        return !modifier || strcmp(modifier + 1, encoding->excludes ? "k" : "uk") != 0;
}

const char *named_counter_suffix(const struct named_counter *counter)
{
        if (!named_counter_hides_kernel(counter))
                return "";
        return counter->id.encoding.excludes & EXCLUDES_USER ? ":k" : ":uk";
}
