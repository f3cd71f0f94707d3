#include "client/pmuctl/sources/unsupported.h"
#include "base/machine/words.h"
#include "base/text.h"
#include "client/pmuctl/ask.h"

/* The refusals which say that the machine lacks the event, and not that it was asked for in a wrong way. */
#define LACKING_REASONS "no-pmu|no-driver|no-tracefs|no-such-counter|counts-nothing"

int unsupported_find(struct unsupported *unsupported, const struct options *options, struct pmud_error *error)
{
        int count = event_list_names(options->events, unsupported->names);

        for (int i = 0; i < count; i++) {
                struct pmud_error why = { 0 };
                char item[EVENT_PICKED_MAX];
                int r = event_list_pick(options->events, 1U << i, item, &why)
                                ?: ask_check(options, item, 0, &why);

                /* The open would wait just as long again. */
                if (r == -ETIMEDOUT) {
                        *error = why;
                        return r;
                }
                if (r == -EOPNOTSUPP && name_matches(LACKING_REASONS, why.reason))
                        unsupported->items |= 1U << i;
        }
        return unsupported->items
                       ? event_list_pick(options->events, ~unsupported->items, unsupported->rest, error)
                       : 0;
}

/* Whether the row is of the source's own target, and not of the clock or of an uncore event beside it. */
static bool is_own(const struct row *row, enum report_target_kind kind)
{
        return row->target.kind != TARGET_CLOCK && row->target.kind != TARGET_SOCKET &&
               (row->target.kind != TARGET_CPU || kind == TARGET_CPU);
}

/*
 * Finds the end of the rows that go through the list of events once. Those are one target's, or all CPUs'.
 * `*own` is set to the first of them that is the target's own, or to NULL.
 */
static size_t find_end_of_list(const struct report *report, size_t at, enum report_target_kind kind,
                               const struct row **own)
{
        for (*own = NULL; at < report->n_rows; at++) {
                if (!is_own(report->rows[at], kind))
                        continue;
                *own = *own ?: report->rows[at];
                if (kind != TARGET_CPU && !targets_are_same(&(*own)->target, &report->rows[at]->target))
                        break;
        }
        return at;
}

/* An event has several rows in sequence if it is shown for each CPU or socket. */
static size_t skip_events(const struct report *report, size_t at, size_t end, unsigned n_events)
{
        for (; at < end && n_events > 0; n_events--)
                for (const struct row *event = report->rows[at];
                     at < end && report->rows[at]->place == event->place &&
                     strcmp(report->rows[at]->counter.name, event->counter.name) == 0;)
                        at++;
        return at;
}

static int insert_row(struct report *report, size_t at, const struct row *row)
{
        struct row *added = report_add(report, row);

        if (!added)
                return -ENOMEM;
        memmove(report->rows + at + 1, report->rows + at, (report->n_rows - 1 - at) * sizeof(struct row *));
        report->rows[at] = added;
        return 0;
}

/* Inserts a row like `row` for the target of `own`. With -A, it inserts one for each CPU that `own` is for.
 */
static int insert_for_targets(struct report *report, size_t at, struct row row, const struct row *own)
{
        size_t from = 0;
        int r = 0;

        if (own->target.kind != TARGET_CPU || own->target.domain == ALL_DOMAINS)
                return insert_row(report, at, &row);
        while (report->rows[from] != own)
                from++;
        for (size_t left = skip_events(report, from, report->n_rows, 1) - from; r == 0 && left > 0; left--) {
                /* Going backwards, each goes before the last. That moves the CPUs' rows if they come later.
                 */
                row.target = report->rows[from + left - 1]->target;
                r = insert_row(report, at, &row);
                from += at <= from;
        }
        return r;
}

static int add_item(const char *name, unsigned item, enum report_target_kind kind, struct report *report)
{
        struct row row = { .counter = { .id.encoding.excludes = PMUD_EXCLUDES_USER | PMUD_EXCLUDES_KERNEL,
                                        .scale = 1 },
                           .place = item,
                           .is_unsupported = true };
        int r = 0;

        text_copy(row.counter.name, sizeof(row.counter.name), name);
        for (size_t at = 0; r == 0 && at < report->n_rows;) {
                const struct row *own, stand_in = { { kind, kind == TARGET_CPU ? ALL_DOMAINS : 0 } };
                size_t end = find_end_of_list(report, at, kind, &own), after = report->n_rows - end;

                row.target = (own ?: &stand_in)->target;
                row.elapsed_ns = (own ?: report->rows[at])->elapsed_ns;
                r = insert_for_targets(report, skip_events(report, at, end, item), row, own ?: &stand_in);
                at = report->n_rows - after;
        }
        return r;
}

int unsupported_add_rows(const struct unsupported *unsupported, enum report_target_kind kind,
                         struct report *report)
{
        int r = 0;

        for (unsigned i = 0; r == 0 && i < PMUD_MAX_EVENTS; i++)
                if (unsupported->items & 1U << i)
                        r = add_item(unsupported->names[i], i, kind, report);
        return r;
}
