#include <math.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/packed.h"

static const struct {
        const char *unit, *base_unit;
        double factor;
} multiples[] = {
        { "Bytes", "B", 1 },     { "KiB", "B", 1 << 10 }, { "MiB", "B", 1 << 20 },
        { "GiB", "B", 1 << 30 }, { "MB", "B", 1e6 },      { "msec", "ns", 1e6 },
};

struct named_counter named_counter_of(const struct pmud_page_counter *granted)
{
        /* Ticks have no PMU. */
        bool has_modes = granted->id.pmu[0] && !(granted->flags & PMUD_COUNTS_UNCORE);
        struct named_counter counter = {
                .id.encoding = granted->id.encoding,
                .generic = has_modes ? granted->generic : 0,
                .parts = granted->parts,
                .is_level = granted->flags & PMUD_COUNTS_SNAPSHOT,
                .scale = granted->scale > 0 ? granted->scale : 1,
        };
        const char *unit = granted->unit;

        if (!has_modes)
                counter.id.encoding.excludes = PMUD_EXCLUDES_USER | PMUD_EXCLUDES_KERNEL;
        /* The kernel's clocks run in both modes, whichever were asked for. */
        if (counter.generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK) ||
            counter.generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK))
                counter.id.encoding.excludes = 0;
        for (size_t i = 0; i < ARRAY_SIZE(multiples); i++)
                if (strcmp(unit, multiples[i].unit) == 0) {
                        counter.scale *= multiples[i].factor;
                        unit = multiples[i].base_unit;
                }
        text_copy(counter.id.pmu, sizeof(counter.id.pmu), granted->id.pmu);
        text_copy(counter.name, sizeof(counter.name), granted->name);
        text_copy(counter.unit, sizeof(counter.unit), unit);
        return counter;
}

/* Ticks have no PMU and no encoding, so their name is all that they have. */
static const char *identifying_name(const struct named_counter *counter)
{
        return counter->id_is_partial || !counter->id.pmu[0] ? counter->name : "";
}

int named_counter_compare(const struct named_counter *a, const struct named_counter *b)
{
        return counter_compare(&a->id, &b->id) ?: strcmp(identifying_name(a), identifying_name(b));
}

/* With a partial id, an event that counted both modes may have been saved as having none. */
static bool may_count_both_modes(const struct named_counter *counter)
{
        return counter->id.encoding.excludes == 0 ||
               (counter->id_is_partial && !named_counter_modes(counter));
}

bool named_counters_share_name(const struct named_counter *a, const struct named_counter *b)
{
        return strcasecmp(a->name, b->name) == 0 && strcmp(a->unit, b->unit) == 0 &&
               (a->id.encoding.excludes == b->id.encoding.excludes ||
                (may_count_both_modes(a) && may_count_both_modes(b)));
}

const char *modes_name(bool user, bool kernel)
{
        static const char *const names[] = { NULL, "user", "kernel", "user,kernel" };

        return names[user + 2 * kernel];
}

const char *named_counter_modes(const struct named_counter *counter)
{
        uint32_t excludes = counter->id.encoding.excludes;

        return modes_name(!(excludes & PMUD_EXCLUDES_USER), !(excludes & PMUD_EXCLUDES_KERNEL));
}

bool named_counter_is_fault(const struct named_counter *counter)
{
        return counter->id.encoding.type == PERF_TYPE_SOFTWARE &&
               software_is_fault(counter->id.encoding.config[0]);
}

bool named_counter_hides_modes(const struct named_counter *counter)
{
        const struct pmud_encoding *encoding = &counter->id.encoding;
        const char *colon = strrchr(counter->name, ':'), *modifier = colon ?: strrchr(counter->name, '/');

        if (named_counter_is_fault(counter) && encoding->excludes == PMUD_EXCLUDES_KERNEL)
                return !modifier || !strchr(modifier, 'u');
        if ((encoding->excludes & PMUD_EXCLUDES_KERNEL) || encoding->type == PERF_TYPE_TRACEPOINT)
                return false;
        /* The clocks, and events such as context-switches, include the kernel under every spelling, and
         * faults with no modifier. */
        if (encoding->type == PERF_TYPE_SOFTWARE && encoding->excludes == 0 &&
            (encoding->config[0] <= PERF_COUNT_SW_TASK_CLOCK ||
             software_happens_in_kernel(encoding->config[0]) || named_counter_is_fault(counter)))
                return false;
        return !modifier || strcmp(modifier + 1, encoding->excludes ? "k" : "uk") != 0;
}

const char *named_counter_suffix(const struct named_counter *counter)
{
        if (!named_counter_hides_modes(counter))
                return "";
        if (counter->id.encoding.excludes & PMUD_EXCLUDES_KERNEL)
                return ":u";
        return counter->id.encoding.excludes & PMUD_EXCLUDES_USER ? ":k" : ":uk";
}

struct row *report_add(struct report *report, const struct row *row)
{
        size_t spans_size = row->target.kind == TARGET_REGION ? sizeof(struct distribution) : 0;
        struct row *copy = malloc(sizeof(*row) + spans_size);

        if (!copy || !APPEND(report->rows, report->n_rows)) {
                free(copy);
                return NULL;
        }
        *copy = *row;
        memset(copy->spans, 0, spans_size);
        return report->rows[report->n_rows - 1] = copy;
}

void report_clear_metrics(struct report *report)
{
        for (size_t i = 0; i < report->n_metrics; i++) {
                free(report->metrics[i]->runs.values);
                free(report->metrics[i]);
        }
        free(take_pointer(&report->metrics));
        report->n_metrics = 0;
}

void report_clear_rows(struct report *report)
{
        for (size_t i = 0; i < report->n_rows; i++) {
                explanation_free(report->rows[i]->explanation);
                free(report->rows[i]->runs.values);
                if (report->rows[i]->target.kind == TARGET_REGION) {
                        free(report->rows[i]->spans->runs);
                        histogram_clear(&report->rows[i]->spans->summary);
                }
                free(report->rows[i]);
        }
        free(take_pointer(&report->rows));
        report->n_rows = 0;
}

void report_clear(struct report *report)
{
        report_clear_rows(report);
        packed_rows_free(report->packed);
        report_clear_metrics(report);
        free(report->runs.values);
        *report = (struct report){ 0 };
}

size_t report_count_parts(const struct report *report, size_t row)
{
        const struct target *sum = &report->rows[row]->target;
        size_t next = row + 1;

        while (sum->domain == ALL_DOMAINS && next < report->n_rows &&
               report->rows[next]->target.kind == sum->kind &&
               report->rows[next]->target.domain != ALL_DOMAINS)
                next++;
        return next - row - 1;
}

bool targets_are_same(const struct target *a, const struct target *b)
{
        return a->kind == b->kind && a->domain == b->domain && a->region_id == b->region_id &&
               a->thread == b->thread && a->pid == b->pid && a->tid == b->tid &&
               strcmp(a->label, b->label) == 0 && strcmp(a->region, b->region) == 0 &&
               strcmp(a->cgroup, b->cgroup) == 0;
}

const char *target_kind_name(enum report_target_kind kind)
{
        static const char *const names[] = {
                [TARGET_COMMAND] = "command", [TARGET_CLOCK] = "clock",
                [TARGET_SOCKET] = "socket",   [TARGET_CPU] = "cpu",
                [TARGET_REGION] = "region",   [TARGET_PROCESS] = "process",
                [TARGET_THREAD] = "thread",   [TARGET_THREADS] = "thread",
                [TARGET_CGROUP] = "cgroup",   [TARGET_UNATTRIBUTED] = "unattributed",
        };

        return names[kind];
}

double row_rate(const struct row *row)
{
        if (!row_is_whole(row) || row->counter.is_level || row->elapsed_ns == 0)
                return NAN;
        return (double)row->count * row->counter.scale * (double)NS_PER_S / (double)row->elapsed_ns;
}
