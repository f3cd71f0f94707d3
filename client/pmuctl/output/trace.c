/*
 * The worst spans in Chrome's trace format, which Perfetto reads. A span is a slice on its thread's track,
 * and the steps of its timeline are slices within it. A waker or a rival gets a mark on its own track, since
 * only that moment of it is known.
 */
#include <inttypes.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

/* Readers take times as doubles, which lose the nanoseconds since 1970. So they count from a midnight. */
#define DAY_NS (86400 * NS_PER_S)
#define TID_LIMIT (1U << 22) /* the kernel's */

/* clang-format off */
#define EVENT_COLUMNS { "ph" }, { "name" }, { "cat" }, { "pid" }, { "tid" }, { "ts" }, { "args" }
/* clang-format on */

static const struct column event_columns[] = { EVENT_COLUMNS };
static const struct column slice_columns[] = { EVENT_COLUMNS, { "dur" } };
static const struct column task_columns[] = { EVENT_COLUMNS, { "id" } };

struct track {
        struct trace *trace;
        uint32_t pid;
        uint64_t tid;
};

static struct table *new_event(const struct track *track, char phase, const char *name, uint64_t time_ns,
                               const struct table *arguments)
{
        struct table *event = phase == 'X'                   ? TABLE(TABLE_RECORD, slice_columns)
                              : phase == 'b' || phase == 'e' ? TABLE(TABLE_RECORD, task_columns)
                                                             : TABLE(TABLE_RECORD, event_columns);

        table_format(event, "%c", phase);
        table_text(event, name);
        table_text(event, phase == 'M' ? "__metadata" : "pmud");
        table_uint(event, track->pid);
        table_uint(event, track->tid);
        table_double(event, (double)(int64_t)(time_ns - track->trace->origin_ns) / 1000);
        table_nest(event, arguments);
        return event;
}

/* Frees the event. */
static void write_event(struct trace *trace, struct table *event)
{
        fputs(trace->n_events++ > 0 ? "," : "", trace->out);
        trace->error =
                trace->error ?: table_print(event, &(struct output_options){ trace->out, OUTPUT_JSON }, NULL);
        table_freep(&event);
}

static void write_slice(const struct track *track, const char *name, uint64_t begin_ns, uint64_t length_ns,
                        const struct table *arguments)
{
        struct table *event = new_event(track, 'X', name, begin_ns, arguments);

        table_double(event, (double)length_ns / 1000);
        write_event(track->trace, event);
}

/* `kind` is "process_name" or "thread_name". */
static void write_name(const struct track *track, const char *kind, const char *name)
{
        CLEANUP(table_freep) struct table *arguments = table_new(TABLE_RECORD, &(struct column){ "name" }, 1);

        table_text(arguments, name);
        if (name[0])
                write_event(track->trace, new_event(track, 'M', kind, track->trace->origin_ns, arguments));
}

static void write_step(const struct track *track, const struct row *row, const struct place *place,
                       uint64_t begin_ns, uint64_t length_ns)
{
        static const struct column columns[] = { { "cause" }, PLACE_DETAIL_COLUMNS };
        CLEANUP(table_freep) struct table *arguments = TABLE(TABLE_RECORD, columns);
        const struct track other = { track->trace, place->thread.pid, place->thread.tid };
        bool is_blocked = place->cause == PMUD_CAUSE_BLOCKED;
        char name[TEXT_SIZE], part[TEXT_SIZE / 2];

        table_text(arguments, pmud_cause_name(place->cause));
        table_place_details(arguments, place);
        text_copy(name, sizeof(name), pmud_cause_name(place->cause));
        if (*place_describe(place, row, part, sizeof(part)))
                pmud_text_join(name, sizeof(name), " ", "%s", part);
        if (*stack_describe(place->stack, 2, &(struct stack_style){ 0 }, part, sizeof(part)))
                pmud_text_join(name, sizeof(name), ": ", "%s", part);
        write_slice(track, name, begin_ns, length_ns, arguments);

        if (other.pid == 0 || other.tid == 0)
                return;
        snprintf(name, sizeof(name), "%s thread %" PRIu64, is_blocked ? "woke" : "had the CPU of",
                 track->tid % TID_LIMIT);
        write_name(&other, "thread_name", place->thread.name);
        write_event(track->trace,
                    new_event(&other, 'I', name, begin_ns + (is_blocked ? length_ns : 0), arguments));
}

/* Slices must nest, so each step is kept within its span, and after the step before. */
static void write_timeline(const struct track *track, const struct row *row, const struct timeline *timeline,
                           uint64_t begin_ns, uint64_t length_ns)
{
        uint64_t done_ns = 0;

        for (size_t i = 0; timeline && i < timeline->n_steps; i++) {
                const struct timeline_step *step = &timeline->steps[i];
                uint64_t start_ns = MAX(step->start_ns, done_ns), end_ns = step->start_ns;

                add_saturating(&end_ns, step->length_ns);
                end_ns = MIN(end_ns, length_ns);
                if (start_ns >= end_ns)
                        continue;
                write_step(track, row, &step->place, begin_ns + start_ns, end_ns - start_ns);
                done_ns = end_ns;
        }
}

/* 0 if the span has no counter of time. */
static uint64_t length_of(const struct explanation *explanation, const struct worst_span *span)
{
        int time = explanation_find(explanation, MEANS_TIME);
        double ns = time < 0 ? 0 : (double)span->values[time] * explanation->counters[time].scale;

        return ns < (double)span->head.time_ns ? (uint64_t)ns : 0;
}

static void write_span(const struct track *track, const struct row *row, const struct worst_span *span)
{
        struct trace *trace = track->trace;
        CLEANUP(table_freep) struct table *arguments = span_record(row->explanation, span, trace->now_ns);
        uint64_t end_ns = span->head.time_ns, length_ns = length_of(row->explanation, span);
        struct worst_span named = *span;
        char name[64];

        span_name_thread(&named);
        write_name(track, "process_name", row->target.label);
        snprintf(name, sizeof(name), "%s (%" PRIu32 ")", named.thread[0] ? named.thread : "thread",
                 span->head.tid);
        write_name(track, "thread_name", track->tid == span->head.tid ? named.thread : name);
        if (length_ns == 0)
                write_event(trace, new_event(track, 'I', row->target.region, end_ns, arguments));
        else if (span->head.paused_ns == 0) {
                write_slice(track, row->target.region, end_ns - length_ns, length_ns, arguments);
                write_timeline(track, row, span->timeline, end_ns - length_ns, length_ns);
        } else {
                /* The spans of one thread's tasks overlap without nesting, so each is a pair of events. */
                uint64_t id = trace->n_events;

                for (const char *phase = "be"; *phase; phase++) {
                        struct table *event = new_event(track, *phase, row->target.region,
                                                        end_ns - (*phase == 'b' ? length_ns : 0), arguments);

                        table_hex(event, true, id);
                        write_event(trace, event);
                }
        }
}

static bool has_thread(const struct row *row, const struct worst_span *like)
{
        for (size_t i = 0; i < row->explanation->n_worst; i++)
                if (row->explanation->worst[i].pid == like->pid &&
                    row->explanation->worst[i].head.tid == like->head.tid)
                        return true;
        return false;
}

/* Nested regions repeat each other's steps, so a thread gets a further track for each further region. */
static struct track track_of(struct trace *trace, const struct report *report, size_t row, const char *region,
                             const struct worst_span *span)
{
        struct track track = { trace, span->pid, span->head.tid };

        for (size_t i = 0; i < row; i++)
                if (row_is_explained(report->rows[i], region) && has_thread(report->rows[i], span))
                        track.tid += TID_LIMIT;
        return track;
}

static uint64_t find_origin(const struct report *report)
{
        uint64_t earliest_ns = report->time_ns;

        for (size_t i = 0; i < report->n_rows; i++) {
                const struct explanation *explanation = report->rows[i]->explanation;

                for (size_t j = 0; explanation && j < explanation->n_worst; j++) {
                        const struct worst_span *span = &explanation->worst[j];

                        if (span->head.time_ns != 0)
                                earliest_ns =
                                        MIN(earliest_ns, span->head.time_ns - length_of(explanation, span));
                }
        }
        return earliest_ns - earliest_ns % DAY_NS;
}

void trace_begin(struct trace *trace, FILE *out)
{
        *trace = (struct trace){ out };
        fputs("{\"traceEvents\":[\n", out);
}

void trace_add(struct trace *trace, const struct report *report, const char *region)
{
        uint64_t untimed = 0;

        trace->now_ns = report->time_ns;
        if (trace->n_events == 0)
                trace->origin_ns = find_origin(report);
        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];

                for (size_t j = 0; row_is_explained(row, region) && j < row->explanation->n_worst; j++) {
                        const struct worst_span *span = &row->explanation->worst[j];
                        struct track track = track_of(trace, report, i, region, span);

                        if (span->head.time_ns == 0)
                                untimed++;
                        else
                                write_span(&track, row, span);
                }
        }
        if (untimed > 0)
                say("--trace leaves out %s span%s whose thread could not read the time of day; --json lists them",
                    format_count(untimed).text, plural(untimed));
}

int trace_end(struct trace *trace)
{
        fprintf(trace->out, "],\"displayTimeUnit\":\"ns\",\"otherData\":{\"origin_ns\":\"%" PRIu64 "\"}}\n",
                trace->origin_ns);
        return trace->error;
}
