#include <math.h>

#include "base/array.h"
#include "client/report/explanation.h"

struct row *report_add(struct report *report, const struct row *row)
{
        size_t spans_size = row->target.kind == TARGET_REGION ? sizeof(struct distribution) : 0;
        struct row *copy = calloc(1, sizeof(*row) + spans_size);

        if (!copy || !APPEND(report->rows, report->n_rows)) {
                free(copy);
                return NULL;
        }
        if (report->n_rows == 1)
                uname(&report->machine);
        *copy = *row;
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

void report_clear(struct report *report)
{
        for (size_t i = 0; i < report->n_rows; i++) {
                explanation_free(report->rows[i]->explanation);
                free(report->rows[i]->runs.values);
                if (report->rows[i]->target.kind == TARGET_REGION)
                        free(report->rows[i]->spans->runs);
                free(report->rows[i]);
        }
        free(report->rows);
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
               a->pid == b->pid && a->tid == b->tid && strcmp(a->label, b->label) == 0 &&
               strcmp(a->region, b->region) == 0 && strcmp(a->cgroup, b->cgroup) == 0;
}

const char *target_kind_name(enum target_kind kind)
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
