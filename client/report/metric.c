/* Metrics on a report: those that the user named, and the built-in ratios. */
#include <math.h>
#include <sys/param.h>

#include "base/array.h"
#include "client/report/report.h"

static bool has_modes(const struct event *event)
{
        return event->kind != EVENT_TICKS && event->kind != EVENT_UNCORE && !event->kernel_only &&
               !event->any_mode;
}

/* The daemon sets flags of its own in Arm's config1, so with the input's name only `config` must match. */
static bool is_part(const struct named_counter *counter, const struct event_part *part, bool is_named_so)
{
        const struct pmud_encoding *encoding = &counter->id.encoding;

        if (part->pmu && strcmp(counter->id.pmu, part->pmu->name) != 0 &&
            strcmp(counter->id.pmu, part->pmu->family) != 0)
                return false;
        if (counter->generic && (type_is_generic(part->type) || type_is_software(part->type)))
                return counter->generic == GENERIC_ID(part->type, part->config[0]);
        if (encoding->type != part->type || encoding->config[0] != part->config[0])
                return false;
        return is_named_so || counter->id_is_partial ||
               (encoding->config[1] == part->config[1] && encoding->config[2] == part->config[2]);
}

/* Whether the counter counts that input in those modes. */
static bool is_counter_of(const struct named_counter *counter, const struct event *input, unsigned modes)
{
        bool is_named_so = strcasecmp(counter->name, input->name) == 0;
        /* With a partial id the modes may be missing, and then only a modifier in the name tells them. */
        bool name_tells_modes =
                counter->id_is_partial && is_named_so && input->modes && !named_counter_hides_modes(counter);

        if (input->kind == EVENT_TICKS)
                return !counter->id.pmu[0] && strcmp(counter->unit, "ns") == 0;
        if (!is_named_so && (counter->id_is_partial || input->kind == EVENT_UNCORE) && !counter->generic)
                return false;
        if (has_modes(input) && !name_tells_modes &&
            counter->id.encoding.excludes != ((modes & EVENT_USER ? 0U : PMUD_EXCLUDES_USER) |
                                              (modes & EVENT_KERNEL ? 0U : PMUD_EXCLUDES_KERNEL)))
                return false;
        if (input->kind == EVENT_CORE && counter->parts > input->n_parts)
                return false;
        for (size_t i = 0; i < input->n_parts; i++)
                if (is_part(counter, &input->parts[i], is_named_so))
                        return true;
        return false;
}

/*
 * Where a PMU cannot tell the modes apart, an event without a modifier counts both. The first such input that
 * is found settles the modes of them all, so that no metric mixes the two. Page faults are settled apart:
 * they count both, unless the daemon lacks privilege.
 */
static bool counts_input(struct metric_row *metric, const struct named_counter *counter,
                         const struct event *input)
{
        if (input->modes || !has_modes(input))
                return is_counter_of(counter, input, input->modes);

        bool is_both = counter->id.encoding.excludes == 0 && strcasecmp(counter->name, input->name) == 0;
        unsigned *settled = input->is_fault ? &metric->fault_modes : &metric->plain_modes;

        if (input->is_fault)
                is_both = !named_counter_hides_modes(counter);

        unsigned modes = *settled ?: is_both ? EVENT_USER | EVENT_KERNEL : EVENT_USER;
        if (!is_counter_of(counter, input, modes))
                return false;
        *settled = modes;
        return true;
}

struct metric_row *report_add_metric(struct report *report, const struct target *target,
                                     const struct metric_list *list, size_t place)
{
        const struct metric *metric = &list->metrics[place];
        struct metric_row *row = calloc(1, sizeof(*row) + metric->n_inputs * sizeof(row->inputs[0]));

        if (!row || !APPEND(report->metrics, report->n_metrics)) {
                free(row);
                return NULL;
        }
        *row = (struct metric_row){ *target, metric, (unsigned)place };
        return report->metrics[report->n_metrics - 1] = row;
}

static void add_input(struct metric_row *metric, size_t input, bool found, double value)
{
        metric->inputs[input] += found ? value : NAN;
        if (metric->state == METRIC_HAS_INPUTS && isnan(metric->inputs[input])) {
                metric->state = found ? METRIC_HAS_PARTIAL_INPUT : METRIC_LACKS_INPUT;
                metric->faulty = input;
        }
}

static size_t find_input(struct metric_row *metric, const struct event *input, struct row *const *rows,
                         size_t n)
{
        size_t at = 0;

        while (at < n && !counts_input(metric, &rows[at]->counter, input))
                at++;
        return at;
}

void metric_row_add(struct metric_row *metric, const struct named_counter *counters, const double *sums,
                    size_t n, uint64_t spans)
{
        const struct metric *definition = metric->metric;
        bool had_all = metric->spans > 0 && metric->state != METRIC_LACKS_INPUT, has_all = true;
        size_t found[METRIC_INPUTS_MAX] = { 0 };

        if (!had_all)
                metric->plain_modes = metric->fault_modes = 0;
        for (size_t i = 0; i < definition->n_inputs; i++) {
                while (found[i] < n && !counts_input(metric, &counters[found[i]], &definition->inputs[i]))
                        found[i]++;
                has_all &= found[i] < n;
        }
        if (had_all && !has_all)
                return;
        if (has_all && !had_all) {
                memset(metric->inputs, 0, definition->n_inputs * sizeof(metric->inputs[0]));
                metric->state = METRIC_HAS_INPUTS;
                metric->spans = 0;
        }

        metric->spans += spans;
        for (size_t i = 0; i < definition->n_inputs; i++) {
                size_t at = found[i];

                if (at == n)
                        add_input(metric, i, false, NAN);
                else
                        add_input(metric, i, true,
                                  sums[at] * (definition->inputs[i].kind == EVENT_TICKS ? counters[at].scale
                                                                                        : 1));
        }
}

/* Takes the inputs from rows that hold counts. The time is that of the first input's row. */
static void take_counts(struct metric_row *metric, struct row *const *rows, size_t n, uint64_t elapsed_ns)
{
        const struct metric *definition = metric->metric;
        unsigned passes[METRIC_INPUTS_MAX] = { 0 };

        for (size_t i = definition->n_inputs; i-- > 0;) {
                if (definition->inputs[i].kind == EVENT_TICKS)
                        continue;

                size_t at = find_input(metric, &definition->inputs[i], rows, n), seen = 0;
                add_input(metric, i, at < n,
                          at < n && row_is_whole(rows[at]) ? (double)rows[at]->count : NAN);
                if (at == n)
                        continue;
                elapsed_ns = rows[at]->elapsed_ns;
                while (seen < metric->passes && passes[seen] != rows[at]->pass)
                        seen++;
                if (seen == metric->passes)
                        passes[metric->passes++] = rows[at]->pass;
        }
        for (size_t i = 0; i < definition->n_inputs; i++)
                if (definition->inputs[i].kind == EVENT_TICKS)
                        metric->inputs[i] = (double)elapsed_ns;
}

static bool has_all_inputs(const struct metric *metric, struct row *const *rows, size_t n)
{
        struct metric_row trial = { .metric = metric };

        for (size_t i = 0; i < metric->n_inputs; i++)
                if (metric->inputs[i].kind != EVENT_TICKS &&
                    find_input(&trial, &metric->inputs[i], rows, n) == n)
                        return false;
        return true;
}

/* Adds one metric for one target. Its inputs come from one pass if any has them all, or else from several. */
static int add_of_target(struct report *report, const struct target *target, const struct metric_list *list,
                         size_t place, struct row *const *rows, size_t n)
{
        struct metric_row *row = report_add_metric(report, target, list, place);
        size_t first = 0, end = 0;

        if (!row)
                return -ENOMEM;
        do {
                first = end;
                while (end < n && rows[end]->pass == rows[first]->pass)
                        end++;
        } while (first < end && !has_all_inputs(row->metric, rows + first, end - first));
        if (first == end)
                first = 0;
        take_counts(row, rows + first, end - first,
                    first < end ? rows[first]->elapsed_ns : report->elapsed_ns);
        return 0;
}

/* Whether the row is an input to every target's metrics. */
static bool is_shared(const struct row *row)
{
        return row->target.kind == TARGET_CLOCK || row->target.kind == TARGET_SOCKET;
}

/* Whether the row is the first of its target. The CPUs that follow their sum do not count as targets. */
static bool starts_target(const struct report *report, size_t at)
{
        const struct target *target = &report->rows[at]->target;

        if (is_shared(report->rows[at]))
                return false;
        while (at-- > 0) {
                const struct target *earlier = &report->rows[at]->target;

                if (targets_are_same(earlier, target) ||
                    (earlier->kind == target->kind && earlier->domain == ALL_DOMAINS))
                        return false;
        }
        return true;
}

/* Adds one target's metrics, and those of sockets only once. `rows` has room for each row twice. */
static int add_all_of_target(struct report *report, const struct target *target,
                             const struct metric_list *list, struct row **rows)
{
        bool is_first = report->n_metrics == 0;
        struct row **own = rows + report->n_rows; /* some uncore events count by CPU */
        size_t n = 0, n_own = 0;
        int r = 0;

        for (size_t i = 0; i < report->n_rows; i++)
                if (targets_are_same(&report->rows[i]->target, target))
                        own[n_own++] = report->rows[i];
        for (size_t i = 0; i < report->n_rows; i++)
                if (is_shared(report->rows[i]) || targets_are_same(&report->rows[i]->target, target))
                        rows[n++] = report->rows[i];
        for (size_t place = 0; r == 0 && place < list->count; place++)
                if (!list->metrics[place].is_uncore || has_all_inputs(&list->metrics[place], own, n_own))
                        r = add_of_target(report, target, list, place, rows, n);
                else if (is_first)
                        r = add_of_target(report, &(struct target){ TARGET_SOCKET }, list, place, rows, n);
        return r;
}

int report_add_command_metrics(struct report *report, const struct metric_list *list)
{
        if (list->count == 0 || report->n_rows == 0)
                return 0;

        struct row **rows = calloc(2 * report->n_rows + 1, sizeof(struct row *));
        int r = rows ? 0 : -ENOMEM;

        for (size_t i = 0; r == 0 && i < report->n_rows; i++)
                if (starts_target(report, i))
                        r = add_all_of_target(report, &report->rows[i]->target, list, rows);
        if (r == 0 && report->n_metrics == 0)
                r = add_all_of_target(report, &(struct target){ TARGET_COMMAND }, list, rows);
        free(rows);
        return r;
}

static int add_of_domains(struct report *report, const struct metric_list *list, size_t first, size_t end)
{
        for (size_t place = 0; place < list->count; place++) {
                const struct metric *metric = &list->metrics[place];

                if (metric->why || metric->of_whole_machine)
                        continue;

                struct metric_row *row = report_add_metric(report, &report->rows[first]->target, list, place);
                if (!row)
                        return -ENOMEM;
                take_counts(row, report->rows + first, end - first, report->elapsed_ns);
        }
        return 0;
}

static int add_of_machine(struct report *report, const struct metric_list *list, size_t place)
{
        const struct metric *metric = &list->metrics[place];
        struct metric_row *row =
                report_add_metric(report, &(struct target){ TARGET_SOCKET, ALL_DOMAINS }, list, place);

        for (size_t i = 0; row && i < metric->n_inputs; i++) {
                const struct event *input = &metric->inputs[i];
                size_t first = find_input(row, input, report->rows, report->n_rows);

                if (input->kind == EVENT_TICKS || first == report->n_rows) {
                        add_input(row, i, input->kind == EVENT_TICKS, (double)report->elapsed_ns);
                        continue;
                }
                for (struct row **at = report->rows; at < report->rows + report->n_rows; at++)
                        if ((*at)->place == report->rows[first]->place)
                                add_input(row, i, true, row_is_whole(*at) ? (double)(*at)->count : NAN);
        }
        return row ? 0 : -ENOMEM;
}

int report_add_feed_metrics(struct report *report, const struct metric_list *list)
{
        int r = 0;

        for (size_t first = 0, end = 0; r == 0 && first < report->n_rows; first = end) {
                while (end < report->n_rows &&
                       report->rows[end]->target.domain == report->rows[first]->target.domain)
                        end++;
                r = add_of_domains(report, list, first, end);
        }
        for (size_t place = 0; r == 0 && place < list->count; place++)
                if (list->metrics[place].why || list->metrics[place].of_whole_machine)
                        r = add_of_machine(report, list, place);
        return r;
}

double metric_row_value(const struct metric_row *row)
{
        if (row->state != METRIC_HAS_INPUTS || (row->target.kind == TARGET_REGION && row->spans == 0))
                return NAN;
        return metric_evaluate(row->metric, row->inputs);
}

char *metric_row_explain(const struct metric_row *row, char *buffer, size_t size)
{
        const struct metric *metric = row->metric;
        bool is_region = row->target.kind == TARGET_REGION;

        if (metric->why)
                snprintf(buffer, size, "%s", metric->why->message);
        else if (row->state == METRIC_LACKS_INPUT)
                snprintf(buffer, size, is_region ? "the lease lacks %s" : "%s was not counted",
                         metric->inputs[row->faulty].name);
        else if (row->state == METRIC_HAS_PARTIAL_INPUT)
                snprintf(buffer, size, "%s was not counted for the whole time",
                         metric->inputs[row->faulty].name);
        else if (is_region && row->spans == 0)
                snprintf(buffer, size, "there are no spans");
        else
                snprintf(buffer, size, "%s", isnan(metric_row_value(row)) ? "a divisor is 0" : "");
        return buffer;
}

const char *metric_row_modes(const struct metric_row *row)
{
        const struct metric *metric = row->metric;
        unsigned modes = row->saved_modes;

        for (size_t i = 0; i < metric->n_inputs; i++) {
                const struct event *input = &metric->inputs[i];

                if (has_modes(input))
                        modes |= input->modes ?: (input->is_fault ? row->fault_modes : row->plain_modes) ?: event_modes(input);
        }
        return modes_name(modes & EVENT_USER, modes & EVENT_KERNEL);
}

/*
 * The built-in metrics. They need no catalog and no machine, so they work for any saved report: their inputs
 * are generic events, which a counter is matched with however it was spelled.
 */

enum {
        DIVIDEND,
        DIVISOR,
        QUOTIENT,
        FACTOR,
        PRODUCT,
        N_RATIO_NODES,
};

/* The formula `dividend / divisor * factor`. */
/* clang-format off */
#define RATIO_NODES(factor) {                                            \
        [DIVIDEND] = { FORMULA_INPUT, { 0 } },                           \
        [DIVISOR] = { FORMULA_INPUT, { 1 } },                            \
        [QUOTIENT] = { FORMULA_DIVIDE, { DIVIDEND, DIVISOR } },          \
        [FACTOR] = { FORMULA_NUMBER, .number = (factor) },               \
        [PRODUCT] = { FORMULA_MULTIPLY, { QUOTIENT, FACTOR } },          \
}
#define RATIO(text, unit_text, nodes) \
        { .name = (char *)(text), .unit = (unit_text), .formula = { nodes, N_RATIO_NODES }, .result = PRODUCT }
/* clang-format on */
#define CACHE_READS(cache, result)                                                                      \
        GENERIC_ID(PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | \
                                               PERF_COUNT_HW_CACHE_RESULT_##result << 16)
#define MISS_RATIO(text, cache)                                                                 \
        {                                                                                       \
                RATIO(text, "%", percent), CACHE_READS(cache, MISS), CACHE_READS(cache, ACCESS) \
        }

static struct formula_node plain[] = RATIO_NODES(1), percent[] = RATIO_NODES(100),
                           per_thousand[] = RATIO_NODES(1000);

/* Saved reports hold these names. */
static const struct builtin {
        struct metric metric;
        uint32_t dividend, divisor; /* each a GENERIC_ID */
} builtins[] = {
        [RATIO_CACHE_MPKI] = { RATIO("cache MPKI", "", per_thousand), GENERIC_HARDWARE(CACHE_MISSES),
                               GENERIC_HARDWARE(INSTRUCTIONS) },
        [RATIO_BRANCH_MPKI] = { RATIO("branch MPKI", "", per_thousand), GENERIC_HARDWARE(BRANCH_MISSES),
                                GENERIC_HARDWARE(INSTRUCTIONS) },
        /* From here on, rows get them without being asked. */
        [RATIO_IPC] = { RATIO("instructions per cycle", "", plain), GENERIC_HARDWARE(INSTRUCTIONS),
                        GENERIC_HARDWARE(CPU_CYCLES) },
        { RATIO("cache miss ratio", "%", percent), GENERIC_HARDWARE(CACHE_MISSES),
          GENERIC_HARDWARE(CACHE_REFERENCES) },
        { RATIO("branch miss ratio", "%", percent), GENERIC_HARDWARE(BRANCH_MISSES),
          GENERIC_HARDWARE(BRANCH_INSTRUCTIONS) },
        MISS_RATIO("L1 data load miss ratio", L1D),
        MISS_RATIO("L1 instruction miss ratio", L1I),
        MISS_RATIO("last-level load miss ratio", LL),
        MISS_RATIO("data TLB load miss ratio", DTLB),
        MISS_RATIO("instruction TLB miss ratio", ITLB),
};

const struct metric *ratio_find(const char *name)
{
        for (size_t i = RATIO_IPC; i < ARRAY_SIZE(builtins); i++)
                if (strcmp(builtins[i].metric.name, name) == 0)
                        return &builtins[i].metric;
        return NULL;
}

static bool are_inputs(const struct builtin *builtin, const struct row *dividend, const struct row *divisor)
{
        return dividend && divisor && dividend->counter.generic == builtin->dividend &&
               divisor->counter.generic == builtin->divisor &&
               dividend->counter.id.encoding.excludes == divisor->counter.id.encoding.excludes &&
               strcmp(dividend->counter.id.pmu, divisor->counter.id.pmu) == 0;
}

void rows_add_to_ratios(struct row *const *rows, const double *values, size_t n)
{
        for (size_t i = 0; i < n; i++)
                for (size_t kind = RATIO_IPC; rows[i] && kind < ARRAY_SIZE(builtins); kind++)
                        for (size_t j = 0; rows[i]->counter.generic == builtins[kind].dividend && j < n;
                             j++) {
                                if (!are_inputs(&builtins[kind], rows[i], rows[j]))
                                        continue;
                                rows[i]->ratio.metric = &builtins[kind].metric;
                                if (!isnan(values[i]) && values[j] > 0) {
                                        rows[i]->ratio.dividend += values[i];
                                        rows[i]->ratio.divisor += values[j];
                                        break;
                                }
                        }
}

void rows_add_ratios(struct row *const *rows, size_t n)
{
        double values[PMUD_MAX_EVENTS] = { 0 };

        n = MIN(n, PMUD_MAX_EVENTS);
        for (size_t i = 0; i < n; i++)
                values[i] = rows[i] && row_is_whole(rows[i]) ? (double)rows[i]->count : NAN;
        rows_add_to_ratios(rows, values, n);
}

struct ratio ratio_of_rows(enum ratio_kind kind, struct row *const *rows, size_t n)
{
        for (size_t i = 0; i < n; i++)
                for (size_t j = 0; j < n; j++)
                        if (are_inputs(&builtins[kind], rows[i], rows[j]))
                                return (struct ratio){ &builtins[kind].metric, (double)rows[i]->count,
                                                       (double)rows[j]->count };
        return (struct ratio){ 0 };
}

static double evaluate_ratio(const struct ratio *ratio, size_t node)
{
        const double inputs[] = { ratio->dividend, ratio->divisor };

        return ratio->metric ? formula_evaluate(&ratio->metric->formula, node, inputs) : NAN;
}

double ratio_value(const struct ratio *ratio)
{
        return evaluate_ratio(ratio, PRODUCT);
}

double ratio_quotient(const struct ratio *ratio)
{
        return evaluate_ratio(ratio, QUOTIENT);
}

double row_ipc(const struct row *row)
{
        return row->ratio.metric == &builtins[RATIO_IPC].metric ? ratio_value(&row->ratio) : NAN;
}
