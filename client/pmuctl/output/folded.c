/* The time that slow spans lost, as folded stacks for a flame graph: "label;region;outer;inner;[call];[cause]
 * ns". */
#include <math.h>
#include <sys/param.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define NAME_SIZE 1024

/* The lines of one cause in one region. Together they have its excess. */
struct folded_cause {
        FILE *out;
        const struct row *row;
        enum pmud_cause cause;
        uint64_t left; /* of the excess */
};

/* A semicolon would end the frame, so it is spelled out as control characters are. */
static void write_frame(FILE *out, const char *before, const char *name, const char *after)
{
        char escaped[4 * NAME_SIZE];

        fputs(before, out);
        for (const char *c = pmud_text_escape(name, escaped, sizeof(escaped)); *c; c++)
                if (*c == ';')
                        fputs("\\x3b", out);
                else
                        fputc(*c, out);
        fputs(after, out);
}

static void write_stack(FILE *out, const struct stack_frame *stack)
{
        const struct stack_frame *frames[MAX_STACK_DEPTH];
        char name[NAME_SIZE];
        size_t n = 0;

        for (; stack; stack = stack_next_shown(stack))
                frames[n++] = stack;
        if (n == 0)
                fputs(";[no stack]", out);
        while (n > 0)
                write_frame(out, ";", frame_name(frames[--n], name, sizeof(name)), "");
}

static void write_total(struct folded_cause *folded, const struct stack_frame *stack, const char *call,
                        uint64_t excess)
{
        const struct target *target = &folded->row->target;
        double scale = folded->row->counter.scale;
        uint64_t left = folded->left - MIN(excess, folded->left);
        /* Rounding what is left keeps the sum of the lines exact. */
        double ns = round((double)folded->left * scale) - round((double)left * scale);

        folded->left = left;
        if (ns <= 0)
                return;
        write_frame(folded->out, "", target->label, "");
        if (target->runs_in.service[0])
                write_frame(folded->out, " in ", target->runs_in.service, "");
        write_frame(folded->out, ";", target->region, "");
        write_stack(folded->out, stack);
        if (call[0])
                write_frame(folded->out, ";[", call, "]");
        fprintf(folded->out, ";[%s] %.0f\n", pmud_cause_name(folded->cause), ns);
}

static void write_row(const struct row *row, FILE *out)
{
        const struct explanation *explanation = row->explanation;

        for (enum pmud_cause cause = 0; cause < PMUD_CAUSES; cause++) {
                struct folded_cause folded = { out, row, cause, explanation->causes[cause].excess };

                for (size_t i = 0; i < explanation->stacks.count; i++) {
                        const struct stack_total *total = &explanation->stacks.list[i];

                        if (total->cause == cause)
                                write_total(&folded, total->stack, total->call, total->excess);
                }
                for (size_t i = 0; i < explanation->places.count; i++) {
                        const struct place *place = &explanation->places.list[i];
                        const char *what = place->flags & PMUD_PLACE_COLLECTION ? COLLECTION : place->call;

                        if (place->cause == cause && !place->stack && what[0])
                                write_total(&folded, NULL, what, place->excess);
                }
                write_total(&folded, NULL, "", folded.left);
        }
}

void folded_write(const struct report *report, const char *region, FILE *out)
{
        for (size_t i = 0; i < report->n_rows; i++) {
                const struct row *row = report->rows[i];

                if (!row_is_explained(row, region))
                        continue;
                if (counter_is_time(&row->counter))
                        write_row(row, out);
                else if (explanation_excess(row->explanation) > 0)
                        say("--folded has times, and leaves out %s, whose spans are judged on %s; put ticks first "
                            "in its events",
                            row->target.region, row->counter.name);
        }
}
