/* The lines of an explanation that give each cause's share, with its places or its counters. */
#include <math.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define SHOWN_SHARE 0.01 /* of the excess, for a place or for a cause that led in no span */
#define MAJOR_SHARE 0.05 /* the same, for a place to get MANY_FRAMES */
#define FEW_PLACES 3
#define FEW_FRAMES 3
#define MANY_FRAMES 8
#define FAR_LONGER 4 /* times as long as others, so that one figure for both would mislead */

/* The words beside a cause's share: on its first line, and on those below. */
struct cause_lines {
        struct writer *writer;
        enum pmud_cause cause;
        char head[64]; /* the share and the name, or as many blanks */
        int count_width;
};

static void write_cause_line(struct cause_lines *lines, const char *text)
{
        write_line(lines->writer, 7, "%s  %s", lines->head, text);
        memset(lines->head, ' ', strlen(lines->head));
}

static void write_place(struct cause_lines *lines, const struct place *place, bool with_total)
{
        struct writer *writer = lines->writer;
        double excess = (double)place->excess;
        unsigned most = writer->style->in_full                                            ? 2 * MANY_FRAMES
                        : excess >= MAJOR_SHARE * explanation_excess(writer->explanation) ? MANY_FRAMES
                                                                                          : FEW_FRAMES;
        char text[TEXT_SIZE], code[TEXT_SIZE * 3 / 4];

        stack_describe(place->stack, most, &writer->stacks, code, sizeof(code));

        bool has_words = *place_describe(place, writer->row, text, sizeof(text));
        if (!has_words)
                snprintf(text, sizeof(text), "%s", code);
        if (place->count == 1)
                pmud_text_join(text, sizeof(text), ": ", "once, for");
        else
                pmud_text_join(text, sizeof(text), ": ", "%s times, up to", format_count(place->count).text);
        pmud_text_join(text, sizeof(text), " ", "%s",
                       format_briefly(&writer->row->counter, (double)place->longest).text);
        if (with_total && place->count > 1)
                pmud_text_join(text, sizeof(text), ", ", "%s in all",
                               format_briefly(&writer->row->counter, excess).text);
        write_cause_line(lines, text);
        if (has_words && code[0])
                write_cause_line(lines, code);
}

/*
 * Writes a cause's largest places, any with a far longer loss than those, and what they leave. Returns the
 * part of the cause's excess that is at the places written.
 */
static double write_places(struct cause_lines *lines)
{
        const struct writer *writer = lines->writer;
        const struct places *places = &writer->explanation->places;
        double all = (double)writer->explanation->causes[lines->cause].excess, left = all;
        double least = SHOWN_SHARE * explanation_excess(writer->explanation);
        uint64_t longest = 0;
        unsigned shown = 0;

        for (size_t i = 0; i < places->count; i++) {
                const struct place *place = &places->list[i];
                double excess = (double)place->excess;
                bool is_large = excess >= least && (writer->style->in_full || shown < FEW_PLACES);

                if (place->cause != lines->cause ||
                    (shown > 0 && !is_large && place->longest / FAR_LONGER <= longest))
                        continue;
                write_place(lines, place, all - excess >= least);
                longest = MAX(longest, place->longest);
                left -= excess;
                shown++;
        }
        if (shown > 0 && left >= least) {
                char text[128];

                snprintf(text, sizeof(text), "elsewhere: %s",
                         format_briefly(&writer->row->counter, left).text);
                write_cause_line(lines, text);
        }
        return shown > 0 ? 1 - left / MAX(all, 1) : 0;
}

static void move_span(struct cause *to, struct cause *from, const struct worst_span *span)
{
        to->count++;
        from->count--;
        for (unsigned i = 0; i < PMUD_MAX_EVENTS; i++)
                if (span->known & 1U << i) {
                        to->values[i].sum += (double)span->values[i];
                        to->values[i].weight++;
                        from->values[i].sum = fmax(from->values[i].sum - (double)span->values[i], 0);
                        from->values[i].weight--;
                }
}

/* Moves a cause's longest spans from `rest` to `longest`. Returns whether they are far longer, and matter. */
static bool split_off_longest(const struct explanation *explanation, enum pmud_cause cause,
                              struct cause *longest, struct cause *rest)
{
        uint64_t least = 0;

        *rest = explanation->causes[cause];
        *longest = (struct cause){ 0 };
        memcpy(longest->typical, rest->typical, sizeof(rest->typical));
        for (size_t i = 0; i < explanation->n_worst && rest->count > 1; i++) {
                const struct worst_span *span = &explanation->worst[i];

                if (span->head.cause != cause || span->values[0] < least)
                        continue;
                least = least ?: span->values[0] / FAR_LONGER;
                move_span(longest, rest, span);
        }
        return longest->count > 0 && rest->late <= rest->excess / 2 && rest->values[0].sum > 0 &&
               mean_of(longest->values[0]) > FAR_LONGER * mean_of(rest->values[0]) &&
               longest->values[0].sum > MAJOR_SHARE * explanation_excess(explanation);
}

static void write_mean(struct cause_lines *lines, const struct cause *spans)
{
        char text[TEXT_SIZE], evidence[TEXT_SIZE / 2];

        snprintf(
                text, sizeof(text), "%*s span%s, %s", lines->count_width, format_count(spans->count).text,
                plural(spans->count),
                advice_evidence(lines->writer->explanation, lines->cause, spans, evidence, sizeof(evidence)));
        write_cause_line(lines, text);
}

static void write_cause(struct cause_lines *lines)
{
        const struct explanation *explanation = lines->writer->explanation;
        const struct cause *all = &explanation->causes[lines->cause];
        double placed = write_places(lines);
        bool has_places = placed > 0, is_on_cpu = lines->cause == PMUD_CAUSE_ON_CPU;
        struct cause longest, rest;

        if (all->count == 0 && !has_places)
                write_cause_line(lines, "in spans that lost more to another cause");
        /* Counters add nothing to the places of a wait, or to those that have most of the time on the CPU. */
        if (all->count == 0 || (has_places && cause_is_waiting(lines->cause)) || (is_on_cpu && placed > 0.5))
                return;
        if (has_places)
                lines->count_width = 0;
        if (split_off_longest(explanation, lines->cause, &longest, &rest)) {
                write_mean(lines, &longest);
                write_mean(lines, &rest);
        } else if (!has_places || !is_on_cpu)
                write_mean(lines, all);
}

void causes_write(struct writer *writer)
{
        const struct explanation *explanation = writer->explanation;
        int name_width = 0, count_width = 0;

        for (size_t i = 0; i < writer->n_causes; i++) {
                enum pmud_cause cause = writer->causes[i];

                name_width = MAX(name_width, (int)strlen(pmud_cause_name(cause)));
                count_width =
                        MAX(count_width, (int)strlen(format_count(explanation->causes[cause].count).text));
        }
        for (size_t i = 0; i < writer->n_causes; i++) {
                struct cause_lines lines = { writer, writer->causes[i], .count_width = count_width };
                double part = explanation_part(explanation, lines.cause);
                char share[8] = "<1%";

                /* With several causes, none is rounded up to 100%. */
                if (part >= SHOWN_SHARE)
                        snprintf(share, sizeof(share), "%.0f%%",
                                 fmin(100 * part, writer->n_causes > 1 ? 99 : 100));
                else if (explanation->causes[lines.cause].count == 0)
                        continue;
                snprintf(lines.head, sizeof(lines.head), "%5s  %-*s", share, name_width,
                         pmud_cause_name(lines.cause));
                write_cause(&lines);
        }
}
