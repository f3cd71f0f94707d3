/*
 * What a saved report holds. Each function both writes and reads its part; see codec.h. No key here may be
 * renamed or change its meaning, and one that is added must be optional to the reader. Kinds, causes and
 * buckets are stored by name or bounds, so that the enums and the page's layout stay free to change.
 */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/saved.h"
#include "client/report/saved_format.h"

#define MIN_SCALE 1e-30
#define MAX_SCALE 1e30

static const char *name_saved_kind(unsigned kind)
{
        return kind == SAVED_REGIONS ? "regions" : "counts";
}

/* The output calls both TARGET_THREAD and TARGET_THREADS "thread", but a file must tell them apart. */
static const char *name_target_kind(unsigned kind)
{
        return kind == TARGET_THREADS ? "threads" : target_kind_name(kind);
}

#define N_FEED_LOSSES 4

static const char *name_feed_loss(unsigned loss)
{
        return (const char *[]){ "none", "gap", "lost", ROW_STALLED }[loss];
}

static const char *code_feed_loss(struct slot slot, const char *lost)
{
        unsigned loss = lost ? N_FEED_LOSSES - 1 : 0;

        while (loss > 1 && strcmp(lost, name_feed_loss(loss)) != 0)
                loss--;
        loss = code_word(slot, loss, name_feed_loss, N_FEED_LOSSES);
        return loss ? name_feed_loss(loss) : NULL;
}

static void code_target(struct slot slot, struct target *target, enum saved_kind kind)
{
        struct slot object = code_object(slot), domain = slot_at(&object, "domain");

        target->kind = code_word(slot_at(&object, "kind"), target->kind, name_target_kind, N_TARGET_KINDS);
        if ((target->kind == TARGET_REGION) != (kind == SAVED_REGIONS))
                slot_fail(&object, "has a kind that is not in a report of %s", name_saved_kind(kind));

        TEXT(object, "label", target->label);
        U32(object, "pid", target->pid);
        U32(object, "tid", target->tid);
        if (target->kind == TARGET_REGION) {
                TEXT(object, "region", target->region);
                U64(object, "id", target->region_id);
                OPTIONAL(U32, object, "thread", target->thread);
                U32(object, "uid", target->uid);
                TEXT(object, "service", target->runs_in.service);
                TEXT(object, "container", target->runs_in.container);
                if (code_optional(slot_at(&object, "pod_uid"), target->runs_in.pod_uid[0]))
                        TEXT(object, "pod_uid", target->runs_in.pod_uid);
                return;
        }

        if (target->kind == TARGET_CGROUP)
                TEXT(object, "cgroup", target->cgroup);

        uint32_t number = (uint32_t)target->domain;
        if (code_if(domain, target->domain != ALL_DOMAINS))
                code_u32(domain, &number);
        else
                number = (uint32_t)ALL_DOMAINS;
        target->domain = (int)number;
}

void code_counter(struct slot slot, struct named_counter *counter)
{
        struct slot object = code_object(slot);
        struct pmud_encoding *encoding = &counter->id.encoding;

        TEXT(object, "name", counter->name);
        TEXT(object, "unit", counter->unit);
        code_double(slot_at(&object, "scale"), &counter->scale, MIN_SCALE, MAX_SCALE);
        TEXT(object, "pmu", counter->id.pmu);
        U32(object, "type", encoding->type);
        U64(object, "config", encoding->config[0]);
        U64(object, "config1", encoding->config[1]);
        U64(object, "config2", encoding->config[2]);
        U32(object, "excludes", encoding->excludes);
        U32(object, "generic", counter->generic);
        U32(object, "parts", counter->parts);
        BOOL(object, "partial_id", counter->id_is_partial);
        BOOL(object, "level", counter->is_level);
}

static void code_buckets(struct slot slot, struct histogram *histogram)
{
        size_t n = histogram->n_buckets;
        struct slot array = code_array(slot, &n, PMUD_BUCKETS);

        for (unsigned i = 0, at = 0; i < n && !slot.codec->has_failed; i++, at++) {
                uint64_t values[3] = { 0 };

                if (!slot.codec->is_reading) {
                        at = histogram->buckets[i].number;
                        values[0] = pmud_bucket_low(at);
                        values[1] = pmud_bucket_high(at);
                        values[2] = histogram->buckets[i].count;
                }

                size_t n_values = ARRAY_SIZE(values);
                struct slot bucket = code_array(slot_item(&array, i), &n_values, ARRAY_SIZE(values));
                for (size_t j = 0; j < ARRAY_SIZE(values); j++)
                        code_u64(slot_item(&bucket, j), &values[j]);
                while (at < PMUD_BUCKETS && pmud_bucket_low(at) < values[0])
                        at++;
                if (at == PMUD_BUCKETS || pmud_bucket_low(at) != values[0] ||
                    pmud_bucket_high(at) != values[1])
                        slot_fail(&bucket, "does not have the bounds of a bucket after the one before it");
                else if (slot.codec->is_reading && values[2] > 0 &&
                         histogram_add_buckets(histogram, &(struct bucket){ at, values[2] }, 1) < 0)
                        slot_need(&slot, NULL);
        }
}

/* What does not add up in a distribution, or NULL. */
static const char *find_mismatch(const struct distribution *spans)
{
        const struct histogram *summary = &spans->summary;
        uint64_t count = 0, run_count = 0, run_sum = 0, least = 0, most = 0, product;

        for (size_t i = 0; i < summary->n_buckets; i++) {
                unsigned number = summary->buckets[i].number;
                uint64_t n = summary->buckets[i].count, low = pmud_bucket_low(number),
                         high = pmud_bucket_high(number);

                if (high < summary->min || low > summary->max)
                        return "a bucket beyond its min or max";
                low = low > summary->min ? low : summary->min;
                high = high < summary->max ? high : summary->max;
                add_saturating(&count, n);
                add_saturating(&least, __builtin_mul_overflow(n, low, &product) ? UINT64_MAX : product);
                add_saturating(&most, __builtin_mul_overflow(n, high, &product) ? UINT64_MAX : product);
        }
        for (size_t i = 0; i < spans->n_runs; i++) {
                add_saturating(&run_count, spans->runs[i].count);
                add_saturating(&run_sum, spans->runs[i].sum);
        }
        if (count != summary->count)
                return "a count that is not that of its buckets";
        if (summary->sum < least || summary->sum > most)
                return "a sum that its buckets cannot have";
        if (spans->n_runs > 0 && (run_count != count || run_sum != summary->sum))
                return "a count or a sum that is not that of its runs";
        return NULL;
}

static void code_span_runs(struct slot slot, struct distribution *spans)
{
        static const char *const keys[N_RUN_QUANTILES] = { "p50", "p99", "p999" };
        size_t n = spans->n_runs;
        struct slot array = code_array(slot, &n, SAVED_MAX_RUNS);

        for (size_t i = 0; i < n && !slot.codec->has_failed; i++) {
                struct slot object = code_object(slot_item(&array, i));

                if (slot.codec->is_reading && !slot_need(&slot, APPEND(spans->runs, spans->n_runs)))
                        return;
                U64(object, "count", spans->runs[i].count);
                U64(object, "sum", spans->runs[i].sum);
                for (size_t j = 0; j < N_RUN_QUANTILES; j++)
                        U64(object, keys[j], spans->runs[i].quantiles[j]);
        }
}

static void code_spans(struct slot slot, struct distribution *spans)
{
        struct slot object = code_object(slot);
        struct histogram *summary = &spans->summary;
        /* A page copied while its thread wrote it need not add up. Any other mismatch is an edit. */
        bool adds_up = slot.codec->is_reading || !find_mismatch(spans);

        U64(object, "count", summary->count);
        U64(object, "sum", summary->sum);
        U64(object, "min", summary->min);
        U64(object, "max", summary->max);
        U64(object, "dropped", summary->dropped);
        U64(object, "dropped_other_thread", summary->dropped_by[PMUD_DROP_OTHER_THREAD]);
        U64(object, "dropped_unpaired", summary->dropped_by[PMUD_DROP_UNPAIRED]);
        U64(object, "overhead", spans->overhead);
        U32(object, "threads", spans->threads);
        OPTIONAL(U32, object, "records", spans->records);
        BOOL(object, "adds_up", adds_up);
        code_buckets(slot_at(&object, "buckets"), summary);
        code_span_runs(slot_at(&object, "runs"), spans);
        if (slot_is_read(&slot) && adds_up && find_mismatch(spans))
                slot_fail(&object, "has %s", find_mismatch(spans));
}

static void code_ratio(struct slot slot, struct ratio *ratio)
{
        char name[64];

        if (!code_if(slot, ratio->metric))
                return;

        struct slot object = code_object(slot);
        text_copy(name, sizeof(name), ratio->metric ? ratio->metric->name : "");
        TEXT(object, "name", name);
        SUM(object, "dividend", ratio->dividend);
        SUM(object, "divisor", ratio->divisor);
        /* A ratio with an unknown name is left out. The counts that it divides are still shown. */
        if (!(ratio->metric = ratio_find(name)))
                ratio->dividend = ratio->divisor = 0;
}

/* A run without a whole value is null. */
static void code_runs(struct slot slot, struct run_values *runs, double least, double most)
{
        size_t n = runs->count;
        struct slot array = code_array(slot, &n, SAVED_MAX_RUNS);

        for (size_t i = 0; i < n && !slot.codec->has_failed; i++) {
                if (slot.codec->is_reading && runs_add(runs, NAN) < 0)
                        slot_need(&slot, NULL);
                else if (code_if(slot_item(&array, i), !isnan(runs->values[i])))
                        code_double(slot_item(&array, i), &runs->values[i], least, most);
        }
}

static void code_count(struct slot object, struct row *row)
{
        U64(object, "count", row->count);
        U64(object, "elapsed_ns", row->elapsed_ns);
        code_double(slot_at(&object, "share"), &row->share, 0, 1);
        U64(object, "running_ns", row->running_ns);
        BOOL(object, "late", row->is_late);
        OPTIONAL(BOOL, object, "not_supported", row->is_unsupported);
        U32(object, "pass", row->pass);
        row->lost = code_feed_loss(slot_at(&object, "feed_loss"), row->lost);
        code_runs(slot_at(&object, "runs"), &row->runs, 0, 0x1p64);

        /* The count is their mean, rounded. */
        double mean = runs_mean(&row->runs);
        if (slot_is_read(&object) && row->runs.count > 0 && row_is_whole(row) &&
            !(fabs(mean - (double)row->count) <= 1 + mean * 1e-12))
                slot_fail(&object, "has a count that is not the mean of its runs");
}

static void code_row(struct slot slot, struct saved_report *saved)
{
        struct slot object = code_object(slot), slow = slot_at(&object, "slow");
        struct row head = { 0 }, *row = slot.codec->is_reading ? &head : saved->report.rows[slot.index];

        code_target(slot_at(&object, "target"), &row->target, saved->kind);
        if (slot.codec->has_failed ||
            (row == &head && !(row = slot_need(&slot, report_add(&saved->report, &head)))))
                return;
        code_counter(slot_at(&object, "counter"), &row->counter);
        U32(object, "place", row->place);
        code_ratio(slot_at(&object, "ratio"), &row->ratio);
        if (row->target.kind != TARGET_REGION) {
                code_count(object, row);
                return;
        }
        code_spans(slot_at(&object, "spans"), row->spans);
        if (!code_if(slow, row->explanation))
                return;
        row->explanation = row->explanation ?: calloc(1, sizeof(*row->explanation));
        if (slot_need(&slot, row->explanation))
                code_explanation(slow, row->explanation);
}

/* A metric as it is stored: its result, since its formula may hold only for the machine that it came from. */
struct metric_result {
        struct target target;
        char name[512], unit[128], why[sizeof((struct pmud_error){ 0 }.message)];
        double value;
        uint64_t spans;
        uint32_t passes, modes;
        bool hides_kernel;
};

static bool add_metric(struct saved_report *saved, const struct metric_result *result)
{
        struct metric *metric = &saved->metrics.metrics[saved->metrics.count++];
        size_t name_size = strlen(result->name) + 1;

        /* The unit lies behind the name, and is freed with it. */
        if (!(metric->name = malloc(name_size + sizeof(result->unit))))
                return false;
        metric->unit =
                memcpy(mempcpy(metric->name, result->name, name_size), result->unit, sizeof(result->unit));
        if (isnan(result->value) && (metric->why = calloc(1, sizeof(*metric->why))))
                text_copy(metric->why->message, sizeof(metric->why->message), result->why);
        else if (formula_add(&metric->formula,
                             (struct formula_node){ FORMULA_NUMBER, .number = result->value }, NULL) < 0)
                return false;

        struct metric_row *row =
                report_add_metric(&saved->report, &result->target, &saved->metrics, saved->metrics.count - 1);
        if (!row)
                return false;
        row->spans = result->spans;
        row->passes = result->passes;
        row->saved_modes = result->modes;
        row->plain_modes = result->hides_kernel ? EVENT_KERNEL : 0;
        return true;
}

static void code_metric(struct slot slot, struct saved_report *saved)
{
        struct slot object = code_object(slot), value = slot_at(&object, "value");
        struct metric_result result = { .value = NAN };

        if (!slot.codec->is_reading) {
                const struct metric_row *row = saved->report.metrics[slot.index];
                const char *modes = metric_row_modes(row) ?: "";

                result = (struct metric_result){ row->target, .value = metric_row_value(row),
                                                 .spans = row->spans, .passes = row->passes };
                result.modes = (strstr(modes, "user") ? EVENT_USER : 0) |
                               (strstr(modes, "kernel") ? EVENT_KERNEL : 0);
                result.hides_kernel = *metric_row_suffix(row);
                text_copy(result.name, sizeof(result.name), row->metric->name);
                text_copy(result.unit, sizeof(result.unit), row->metric->unit ?: "");
                metric_row_explain(row, result.why, sizeof(result.why));
        }
        code_target(slot_at(&object, "target"), &result.target, saved->kind);
        TEXT(object, "name", result.name);
        TEXT(object, "unit", result.unit);
        if (code_if(value, !isnan(result.value)))
                code_double(value, &result.value, -DBL_MAX, DBL_MAX);
        else
                TEXT(object, "why", result.why);
        result.modes = code_flag(slot_at(&object, "user"), result.modes, EVENT_USER);
        result.modes = code_flag(slot_at(&object, "kernel"), result.modes, EVENT_KERNEL);
        BOOL(object, "hides_kernel", result.hides_kernel);
        U64(object, "spans", result.spans);
        U32(object, "passes", result.passes);
        if (slot_is_read(&slot) && !add_metric(saved, &result))
                slot_need(&slot, NULL);
        if (!slot.codec->has_failed)
                code_runs(slot_at(&object, "runs"), &saved->report.metrics[slot.index]->runs, -DBL_MAX,
                          DBL_MAX);
}

static void code_machine(struct slot slot, struct saved_machine *machine)
{
        struct slot object = code_object(slot);

        TEXT(object, "architecture", machine->architecture);
        TEXT(object, "cpu_id", machine->cpu_id);
        TEXT(object, "pmus", machine->pmus);
        U32(object, "cpus", machine->cpus);
        TEXT(object, "kernel", machine->kernel);
}

static const char *name_loss(unsigned kind)
{
        return loss_name(kind);
}

static void code_loss_notes(struct slot slot, struct losses *lost)
{
        struct slot array = code_array(slot, &lost->n_notes, MAX_LOSS_NOTES);

        for (size_t i = 0; i < lost->n_notes; i++) {
                struct slot object = code_object(slot_item(&array, i));
                struct loss_note *note = &lost->notes[i];

                note->kind = code_word(slot_at(&object, "kind"), note->kind, name_loss, N_LOSSES);
                note->has_program = true;
                U64(object, "count", note->count);
                U32(object, "uid", note->uid);
                TEXT(object, "label", note->label);
                TEXT(object, "detail", note->detail);
        }
}

static void code_losses(struct slot slot, struct losses *lost)
{
        struct slot object = code_object(slot);

        for (size_t i = 0; i < N_LOSSES; i++)
                if (i <= LOSS_UNMAPPED_REGIONS)
                        U64(object, loss_name(i), lost->counts[i]);
                else
                        OPTIONAL(U64, object, loss_name(i), lost->counts[i]);
        if (code_optional(slot_at(&object, "notes"), lost->n_notes > 0))
                code_loss_notes(slot_at(&object, "notes"), lost);
        lost->feed = code_feed_loss(slot_at(&object, "feed"), lost->feed);
}

/* Sorts the rows, as all users of a report expect, and refuses a repeated row, which a merge would add up. */
static void order_regions(const struct slot *rows, struct report *report)
{
        const struct row *repeat = region_rows_sort(report);

        if (repeat)
                slot_fail(rows, "has \"%.64s\" of the region \"%.64s\" twice", repeat->counter.name,
                          repeat->target.region);
}

void saved_code(const struct slot *root, struct saved_report *saved)
{
        struct report *report = &saved->report;
        size_t n = report->n_rows;

        saved->kind = code_word(slot_at(root, "kind"), saved->kind, name_saved_kind, 2);
        code_machine(slot_at(root, "machine"), &saved->machine);
        U64(*root, "time_ns", report->time_ns);
        U32(*root, "exit_code", saved->exit_code);
        code_losses(slot_at(root, "lost"), &report->lost);
        if (saved->kind == SAVED_REGIONS)
                BOOL(*root, "merged", saved->is_merged);
        else {
                U64(*root, "elapsed_ns", report->elapsed_ns);
                U32(*root, "passes", report->passes);
                code_runs(slot_at(root, "runs"), &report->runs, 0, 0x1p64);
        }

        CLEANUP(saved_frames_clear) struct saved_frames frames = { 0 };
        code_frames(root, &frames, report);

        struct slot rows = code_array(slot_at(root, "rows"), &n, SAVED_MAX_ROWS);
        for (size_t i = 0; i < n && !root->codec->has_failed; i++)
                code_row(slot_item(&rows, i), saved);
        if (slot_is_read(root) && saved->kind == SAVED_REGIONS)
                order_regions(&rows, report);

        n = report->n_metrics;
        struct slot metrics = code_array(slot_at(root, "metrics"), &n, SAVED_MAX_ROWS);
        if (slot_is_read(root))
                saved->metrics.metrics = slot_need(root, calloc(n + 1, sizeof(struct metric)));
        for (size_t i = 0; i < n && !root->codec->has_failed; i++)
                code_metric(slot_item(&metrics, i), saved);
}
