/* One region's explanation in words, for pmuctl explain and for top. */
#include <inttypes.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define ADVISED_SHARE 0.15     /* of the excess, for a cause other than the leading one */
#define ADVISED_SPAN_NS 100000 /* a cause with no longer span gets no advice */
#define FEW_WORST 5
#define FEW_RECENT 3
#define CAUSE_COLUMN 3
#define FIXED_COLUMNS 5

void write_folded(FILE *out, unsigned width, unsigned indent, const char *format, ...)
{
        char text[TEXT_SIZE], escaped[4 * TEXT_SIZE];
        const char *rest = escaped;
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        pmud_text_escape(text, escaped, sizeof(escaped));

        indent = indent < width / 2 ? indent : MIN(4, width / 2);
        for (size_t room = width; width > 0 && strlen(rest) > room; room = width - indent) {
                const char *blank = memrchr(rest, ' ', room + 1) ?: strchr(rest, ' ');

                if (!blank)
                        break;
                fprintf(out, "%.*s\n%*s", (int)(blank - rest), rest, (int)indent, "");
                rest = blank + strspn(blank, " ");
        }
        fprintf(out, "%s\n", rest);
}

static struct formatted format_share(double share)
{
        struct formatted result = { "less than 0.1%" };

        if (share >= 0.001)
                snprintf(result.text, sizeof(result.text), "%.*f%%", share < 0.0995, 100 * share);
        return result;
}

static bool is_same_program(const struct row *a, const struct row *b)
{
        return strcmp(a->target.label, b->target.label) == 0 && a->target.uid == b->target.uid &&
               a->target.pid == b->target.pid &&
               strcmp(a->target.runs_in.service, b->target.runs_in.service) == 0 &&
               strcmp(a->target.runs_in.container, b->target.runs_in.container) == 0;
}

static void write_heading(const struct writer *writer)
{
        const struct target *target = &writer->row->target;
        char about[TEXT_SIZE] = "";

        if (target->pid)
                pmud_text_join(about, sizeof(about), ", ", "pid %" PRIu32, target->pid);
        else
                pmud_text_join(about, sizeof(about), ", ", "several processes");
        if (target->tid)
                pmud_text_join(about, sizeof(about), ", ", "thread %" PRIu32, target->tid);
        pmud_text_join(about, sizeof(about), ", ", "user %s", format_user(target->uid).text);
        if (target->runs_in.service[0])
                pmud_text_join(about, sizeof(about), ", ", "%s", target->runs_in.service);
        if (target->runs_in.container[0])
                pmud_text_join(about, sizeof(about), ", ", "container %s", target->runs_in.container);
        write_line(writer, 3, "== %s (%s)%s%s", target->label, about,
                   writer->style->is_window ? " until " : "",
                   writer->style->is_window ? format_time(writer->style->now_ns).text : "");
}

/* "request: 1,204,118 spans, p50 22.0 us, p99.9 9.60 ms." and then `rest`. */
static void write_summary(const struct writer *writer, const char *rest)
{
        const struct row *row = writer->row;
        const struct histogram *summary = &row->spans->summary;
        bool has_tail = summary->count >= 1000; /* with fewer, p99.9 is the maximum */
        char name[sizeof(row->counter.name) + 8] = "";

        if (counter_meaning(&row->counter) != MEANS_TIME)
                snprintf(name, sizeof(name), " %s%s", row->counter.name, named_counter_suffix(&row->counter));
        write_line(writer, 2, "%s: %s span%s, p50 %s, %s %s%s. %s", row->target.region,
                   format_count(summary->count).text, plural(summary->count),
                   format_value(&row->counter, histogram_quantile(summary, 0.5)).text,
                   has_tail ? "p99.9" : "max",
                   format_value(&row->counter, histogram_quantile(summary, has_tail ? 0.999 : 1)).text, name,
                   rest);
}

static void write_limits_of_rings(const struct writer *writer)
{
        if (explanation_misses_wakeups(writer->explanation))
                write_prose(
                        writer, 2,
                        "  Some spans were measured without the recorder (see pmuctl status), so their time blocked "
                        "cannot be told from a wait for a CPU after the wake-up.");
}

static void write_weight(const struct writer *writer, enum finding finding)
{
        const struct explanation *explanation = writer->explanation;
        const struct named_counter *counter = &writer->row->counter;
        const char *verdict = "";

        if (finding == FINDING_NEARLY_EVEN)
                verdict = explanation_is_trivial(explanation)
                                  ? " That is little, and matters only if every span has a deadline."
                                  : " Most were barely slower than a typical span, so no cause stands out.";
        write_prose(writer, 2, "  In all that is %s, or %s of the region's %s.%s",
                    format_briefly(counter, explanation_excess(explanation)).text,
                    format_share(explanation_share(explanation)).text,
                    counter_is_time(counter) ? "time" : "count", verdict);
}

static const struct worst_span *find_worst_of(const struct explanation *explanation, enum pmud_cause cause)
{
        for (size_t i = 0; i < explanation->n_worst; i++)
                if (explanation->worst[i].head.cause == cause)
                        return &explanation->worst[i];
        return NULL;
}

/* Spans that have only their time must not push the known causes aside, so those are also ranked alone. */
static bool deserves_advice(const struct writer *writer, size_t rank)
{
        enum pmud_cause cause = writer->causes[rank];
        double whole = 1;

        if (cause != PMUD_CAUSE_UNKNOWN && explanation_only_timed(writer->explanation) > 0)
                whole -= explanation_part(writer->explanation, PMUD_CAUSE_UNKNOWN);
        return rank == 0 || explanation_part(writer->explanation, cause) >= ADVISED_SHARE * whole;
}

/* Whether a cause took only microseconds, in all or from each span. */
static bool is_too_brief(const struct writer *writer, enum pmud_cause cause)
{
        const struct named_counter *counter = &writer->row->counter;
        const struct cause *total = &writer->explanation->causes[cause];
        const struct worst_span *worst = find_worst_of(writer->explanation, cause);
        /* A cause that led in no span has its share of the others. */
        uint64_t spans = total->count ?: explanation_slow(writer->explanation);
        uint64_t longest = MAX(worst ? span_weight(worst) : 0, total->excess / MAX(spans, 1));

        for (size_t i = 0; i < writer->explanation->places.count; i++)
                if (writer->explanation->places.list[i].cause == cause)
                        longest = MAX(longest, writer->explanation->places.list[i].longest);
        return counter_is_time(counter) && ((double)total->excess * counter->scale < NOTABLE_NS ||
                                            (double)longest * counter->scale < ADVISED_SPAN_NS);
}

static void write_advice(const struct writer *writer)
{
        const struct explanation *explanation = writer->explanation;
        struct explanation_style *style = writer->style;
        bool has_title = false, needs_code = false;
        char advice[TEXT_SIZE];

        for (size_t i = 0; i < writer->n_causes; i++) {
                enum pmud_cause cause = writer->causes[i];

                if (!deserves_advice(writer, i) || is_too_brief(writer, cause) ||
                    style->advised & 1U << cause)
                        continue;
                style->advised |= 1U << cause;
                if (!has_title) {
                        fputc('\n', writer->out);
                        write_prose(writer, 2, "  What to try:");
                }
                has_title = true;
                needs_code |= cause == PMUD_CAUSE_BLOCKED ||
                              (!cause_is_waiting(cause) && cause != PMUD_CAUSE_INTERRUPTS);
                write_prose(writer, 4, "  - %s: %s", pmud_cause_name(cause),
                            advice_next_step(writer, cause, find_worst_of(explanation, cause), advice,
                                             sizeof(advice)));
        }
        if (needs_code && !explanation->was_watched && !explanation->why_no_stacks[0] &&
            !style->said_no_stacks && counter_meaning(&writer->row->counter) == MEANS_TIME) {
                style->said_no_stacks = true;
                write_prose(writer, 4, "  - %s", advice_on_stacks(writer->row, advice, sizeof(advice)));
        }
}

static void write_limits_of_stacks(const struct writer *writer)
{
        const struct explanation *explanation = writer->explanation;
        struct explanation_style *style = writer->style;
        const char *const *bare = writer->stacks.bare_modules;
        char modules[TEXT_SIZE / 4] = "";

        if (explanation->why_no_stacks[0] && !style->said_no_stacks) {
                style->said_no_stacks = true;
                write_prose(writer, 2, "  No stacks%s: %s.",
                            explanation->was_watched ? " of some processes" : "", explanation->why_no_stacks);
        }
        if (explanation->lost_captures > 0)
                write_prose(writer, 2, "  %s stack%s lost, or could not be unwound.",
                            format_count(explanation->lost_captures).text,
                            explanation->lost_captures == 1 ? " was" : "s were");
        if (!bare[0] || style->said_no_symbols)
                return;
        style->said_no_symbols = true;
        for (size_t i = 0; i < MAX_BARE_MODULES && bare[i]; i++)
                pmud_text_join(modules, sizeof(modules), ", ", "%s", basename(bare[i]));
        write_prose(
                writer, 2,
                "  For functions and lines, install the debug symbols of %s (on Debian, a -dbgsym package), "
                "or build with -g and do not strip.",
                modules);
}

static void add_span(struct table *table, const struct explanation *explanation,
                     const struct worst_span *span)
{
        const struct pmud_slow_span *head = &span->head;
        struct worst_span named = *span;

        span_name_thread(&named);
        if (head->time_ns)
                table_format(table, "%s.%03u", format_time(head->time_ns).text,
                             (unsigned)(head->time_ns % NS_PER_S / NS_PER_MS));
        else
                table_text(table, "-");
        if (head->tid)
                table_format(table, "%" PRIu32 "%s%s", head->tid, named.thread[0] ? " " : "", named.thread);
        else
                table_text(table, "-");
        if (head->flags & PMUD_SPAN_TAGGED)
                table_format(table, "%" PRIu64, head->tag);
        else
                table_text(table, "");
        table_format(table, "%s%s%s", pmud_cause_name(head->cause), head->second_cause ? " + " : "",
                     head->second_cause ? pmud_cause_name(head->second_cause) : "");
        table_text(table, head->flags & PMUD_SPAN_LATE
                                  ? format_briefly(&explanation->counters[0], (double)head->late).text
                                  : "");
        for (size_t i = 0; i < explanation->n_counters; i++)
                table_text(table,
                           span->known & 1U << i
                                   ? format_briefly(&explanation->counters[i], (double)span->values[i]).text
                                   : "-");
}

static void add_typical(struct table *table, const struct explanation *explanation)
{
        for (unsigned i = 0; i < FIXED_COLUMNS; i++)
                table_text(table, i == CAUSE_COLUMN ? "(typical)" : "");
        for (size_t i = 0; i < explanation->n_counters; i++)
                table_text(table, explanation->typical[i].weight > 0
                                          ? format_briefly(&explanation->counters[i],
                                                           mean_of(explanation->typical[i]))
                                                    .text
                                          : "-");
}

/* The few worst, and the worst of each cause that got advice. */
static bool is_among_worst(const struct writer *writer, size_t number)
{
        const struct worst_span *span = &writer->explanation->worst[number];

        for (size_t i = 0; i < writer->n_causes; i++)
                if (deserves_advice(writer, i) &&
                    span == find_worst_of(writer->explanation, writer->causes[i]))
                        return true;
        return number < (writer->style->in_full ? PMUD_WORST_SPANS : FEW_WORST);
}

/* Adds the recent spans that are not shown yet, if an older one has taken a place among the worst. */
static void add_recent(struct table *table, const struct writer *writer)
{
        const struct explanation *explanation = writer->explanation;
        unsigned room = writer->style->in_full ? 2 * FEW_RECENT : FEW_RECENT;
        bool any_is_old = false;

        for (size_t i = 0; i < explanation->n_worst && room > 0; i++) {
                bool is_recent = span_is_recent(&explanation->worst[i], writer->style->now_ns);

                if (is_among_worst(writer, i))
                        any_is_old |= !is_recent;
                else if (is_recent && any_is_old) {
                        add_span(table, explanation, &explanation->worst[i]);
                        room--;
                }
        }
}

/* A well-known event gets a plain title. Any other is titled by its name, which is stored in `names`. */
static void make_columns(const struct explanation *explanation, struct column *columns,
                         struct formatted *names)
{
        static const char *const titles[N_MEANINGS] = {
                [MEANS_TIME] = "TIME",
                [MEANS_TIME_ON_CPU] = "ON CPU",
                [MEANS_SWITCHES] = "SWITCHES",
                [MEANS_FAULTS] = "FAULTS",
                [MEANS_INTERRUPTS] = "INTERRUPTS",
                [MEANS_CYCLES] = "CYCLES",
                [MEANS_INSTRUCTIONS] = "INSTRUCTIONS",
        };

        for (size_t i = 0; i < explanation->n_counters; i++) {
                const struct named_counter *counter = &explanation->counters[i];
                enum meaning meaning = counter_meaning(counter);
                bool is_plain = titles[meaning] && explanation_find(explanation, meaning) == (int)i;
                unsigned rank = i == 0 ? 0 : 4 + (meaning == MEANS_CYCLES || meaning == MEANS_TIME_ON_CPU);

                pmud_text_escape(counter->name, names[i].text, sizeof(names[i].text) / 2);
                pmud_text_join(names[i].text, sizeof(names[i].text), "", "%s", named_counter_suffix(counter));
                columns[i] = (struct column)NUMBER_COLUMN(is_plain ? titles[meaning] : names[i].text, rank);
        }
}

static void write_spans(const struct writer *writer)
{
        const struct explanation *explanation = writer->explanation;
        struct column columns[FIXED_COLUMNS + PMUD_MAX_EVENTS] = {
                NUMBER_COLUMN("ENDED", 2), NAME_COLUMN("THREAD", 3), NUMBER_COLUMN("TAG", 0),
                NAME_COLUMN("CAUSE", 1), NUMBER_COLUMN("LATE BY", 1)
        };
        struct formatted names[PMUD_MAX_EVENTS];
        char line[TABLE_LINE_SIZE];

        if (explanation->n_worst == 0)
                return;
        make_columns(explanation, columns + FIXED_COLUMNS, names);

        CLEANUP(table_freep)
        struct table *table = table_new(TABLE_FITTED, columns, FIXED_COLUMNS + explanation->n_counters);
        add_typical(table, explanation);
        for (size_t i = 0; i < explanation->n_worst; i++)
                if (is_among_worst(writer, i))
                        add_span(table, explanation, &explanation->worst[i]);

        size_t first_recent = table_lines(table);
        add_recent(table, writer);
        table_fit(table, writer->style->width ? MAX(writer->style->width, 3) - 2 : TABLE_MAX_WIDTH);

        fputc('\n', writer->out);
        write_prose(writer, 2, "  The worst spans, beside a typical one:");
        for (size_t i = 0; i < table_lines(table); i++) {
                if (i == first_recent)
                        write_prose(writer, 2, "  and the next worst of the last minute:");
                fprintf(writer->out, "  %s\n", table_line(table, i, line));
        }
}

static void write_slow_thread(const struct writer *writer)
{
        const struct slowest_thread *thread = row_slow_thread(writer->row);

        if (thread)
                write_prose(writer, 2,
                            "  Thread %" PRIu32 " of process %" PRIu32
                            " is slower than the rest: %s of its spans have a p50 of %s.",
                            thread->tid, thread->pid, format_count(thread->count).text,
                            format_value(&writer->row->counter, thread->typical).text);
}

static void write_what_is_missing(const struct writer *writer)
{
        const struct explanation *explanation = writer->explanation;
        const struct {
                uint64_t count;
                const char *why;
        } parts[] = {
                { explanation->unread,
                  "from a thread whose slow spans could not be read, as when it keeps writing "
                  "them, dies while it does, or has a counter that stood still. Try again" },
                { writer->row->spans->summary.dropped,
                  "dropped, and in none of these figures. pmuctl regions, list and refusals tell more" },
        };

        for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
                if (parts[i].count > 0)
                        write_prose(writer, 2, "  %s span%s %s.", format_count(parts[i].count).text,
                                    parts[i].count == 1 ? " was" : "s were", parts[i].why);
}

static void write_slow_spans(struct writer *writer, enum finding finding)
{
        uint64_t slow = explanation_slow(writer->explanation);
        char opening[128];

        snprintf(opening, sizeof(opening),
                 "%sOf the %s in the %s%sslowest:", finding == FINDING_NEARLY_EVEN ? "Nearly even. " : "",
                 counter_is_time(&writer->row->counter) ? "time lost" : "excess",
                 slow == 1 ? "" : format_count(slow).text, slow == 1 ? "" : " ");
        write_summary(writer, opening);
        writer->stacks.shared = stacks_shared_by_all(writer->explanation);
        causes_write(writer);
        write_weight(writer, finding);
        write_limits_of_rings(writer);
        write_limits_of_stacks(writer);
        write_slow_thread(writer);
        write_what_is_missing(writer);
        if (finding == FINDING_UNEVEN || explanation_is_trivial(writer->explanation))
                write_advice(writer);
        write_spans(writer);
}

void explanation_write(const struct row *row, const struct row *before, struct explanation_style *style,
                       FILE *out)
{
        static const char *const findings[] = {
                [FINDING_UNREAD] = "No causes are known.",
                [FINDING_TOO_FEW] = "Too few so far to tell which are slow.",
                [FINDING_NONE_SLOW] =
                        "They differ, but none is among the slowest; pmuctl regions compares threads.",
                [FINDING_EVEN] = "Even: no span stands out, so there is nothing to explain.",
        };
        struct writer writer = { row, row->explanation, style, out };
        enum finding finding = row_finding(row);
        bool has_heading = !before || !is_same_program(row, before);

        writer.n_causes = explanation_rank(row->explanation, writer.causes);
        if (before && (has_heading || MAX(finding, row_finding(before)) > FINDING_EVEN))
                fputc('\n', out);
        if (has_heading)
                write_heading(&writer);

        if (finding > FINDING_EVEN) {
                write_slow_spans(&writer, finding);
                return;
        }
        if (finding == FINDING_NO_SPANS)
                write_line(&writer, 2, "%s: no spans %s.", row->target.region,
                           style->is_window ? "in this window" : "so far");
        else
                write_summary(&writer, findings[finding]);
        write_slow_thread(&writer);
        write_what_is_missing(&writer);
}
