/* What a report lacks, in each format. A new kind of loss needs only its row in `kinds`. */
#include <inttypes.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

#define SPELLED(number) #number
#define NUMBER(macro) SPELLED(macro)

#define UNREAD_SERIES \
        "pmud_regions_unread_total", "Regions that their program has, and that could not be read."
#define UNPLACED_SERIES "pmud_spans_unplaced_total", "Spans of scopes that have no region."

static const struct {
        const char *before, *after; /* the words around the number; without `after` there is no number */
        const char *remedy;         /* NULL where the detail is a message that has its own */
        const char *series, *help;
        const char *reason; /* the label that tells neighbouring kinds with one series apart */
} kinds[N_LOSSES] = {
        [LOSS_MISSED_REGIONS] = { "lost the regions of ",
                                  " processes or leases that ended while pmuctl was too far behind",
                                  "keep it running, or raise `memory` under [quota] in pmud.conf",
                                  "pmud_regions_lost_total",
                                  "Processes and leases that came and went while the exporter was too far behind." },
        [LOSS_CONNECTIONS] = { "lost the connection to pmud", NULL,
                               "regions that began and ended meanwhile are left out",
                               "pmud_connections_lost_total",
                               "Times without the daemon, in which regions may have begun and ended unseen." },
        [LOSS_UNMAPPED_REGIONS] = { "left out ", " regions whose pages could not be mapped",
                                    "see ulimit -n and vm.max_map_count", UNREAD_SERIES, "unmapped" },
        [LOSS_INVALID_REGIONS] = { "left out ", " regions whose records are not valid",
                                   "see that the program does not write over libpmud's memory", UNREAD_SERIES,
                                   "invalid" },
        [LOSS_OVER_QUOTA] = { "left out ", " regions that are beyond their user's quota",
                              "use fewer names or threads, or raise `memory` under [quota] in pmud.conf",
                              UNREAD_SERIES, "over-quota" },
        [LOSS_BAD_NAME] = { "lost ", " spans whose name is empty or too long",
                            "give each scope a name of 1 to " NUMBER(PMUD_MAX_NAME) " bytes", UNPLACED_SERIES,
                            "bad-name" },
        [LOSS_TOO_MANY_NAMES] = { "lost ",
                                  " spans whose name came after the process's first " NUMBER(PMUD_MAX_SCOPES),
                                  "use fewer names, and put what varies into the span's tag", UNPLACED_SERIES,
                                  "too-many-names" },
        [LOSS_NO_ROOM] = { "lost ", " spans for whose region the process had no room",
                           "use fewer names, or raise its limits (ulimit -f, -v and -l)", UNPLACED_SERIES,
                           "no-room" },
        [LOSS_REFUSED_PROCESSES] = { "lost all spans of ", " processes that were refused", NULL,
                                     "pmud_processes_refused_total",
                                     "Processes whose scopes were refused, so that all their spans are missing." },
        [LOSS_NAMED_EVENTS] = { "threads lacked the events of PMUD_EVENTS ",
                                " times, and recorded only ticks", NULL, "pmud_named_events_missed_total",
                                "Times that a thread did not get the events of PMUD_EVENTS, or lost them." },
        [LOSS_UNSTABLE_TICKS] = { "dropped the times of ", " spans", NULL, "pmud_spans_untimed_total",
                                  "Spans whose times were dropped, since the TSC was unstable or changed its rate." },
        [LOSS_NO_SERIES] = { "left out ", " spans' values, for whose histograms there is no room",
                             "use fewer names, labels or events", "pmud_spans_left_out_total",
                             "Spans, once for each event, that the histograms had no room for." },
        [LOSS_STALLED] = { "dropped ", " spans' values, whose counter stood still",
                           "a hypervisor does that while its host uses the PMU, so see pmuctl status",
                           "pmud_spans_stalled_total",
                           "Spans, once for each event, that were dropped since a counter stood still." },
        [LOSS_RESET] = { "lost ", " spans that a reset removed before they were read",
                         "intervals and scrapes need no reset, so leave it out", "pmud_spans_reset_total",
                         "Spans that a reset of their region removed before a scrape had them." },
};

const char *loss_reason(enum loss kind)
{
        return kinds[kind].reason;
}

char *loss_describe(const struct loss_note *loss, char buffer[LOSS_TEXT_SIZE])
{
        const char *after = kinds[loss->kind].after, *remedy = kinds[loss->kind].remedy;

        buffer[0] = '\0';
        if (loss->has_program)
                snprintf(buffer, LOSS_TEXT_SIZE, "%s (user %s): ", loss->label, format_user(loss->uid).text);
        pmud_text_join(buffer, LOSS_TEXT_SIZE, "", "%s%s%s", kinds[loss->kind].before,
                       after ? format_count(loss->count).text : "", after ?: "");
        if (loss->detail[0])
                pmud_text_join(buffer, LOSS_TEXT_SIZE, "", remedy ? ", such as \"%s\"" : ": %s",
                               loss->detail);
        if (remedy || !loss->detail[0])
                pmud_text_join(buffer, LOSS_TEXT_SIZE, "; ", "%s",
                               remedy ?: "pmuctl check --pid PID tells why");
        return buffer;
}

void losses_say(const struct losses *lost)
{
        struct loss_note list[MAX_LISTED_LOSSES];
        char text[LOSS_TEXT_SIZE];

        for (size_t i = 0, n = losses_list(lost, list); i < n; i++)
                say("%s", loss_describe(&list[i], text));
}

struct table *losses_table(const struct report *report, bool periodic, const struct output_options *output)
{
        static const struct column columns[] = { { "time_ns" }, { "loss" },  { "lost" },
                                                 { "uid" },     { "label" }, { "message" } };
        struct table *table = TABLE(TABLE_LIST, columns);
        struct loss_note list[MAX_LISTED_LOSSES];
        size_t n = output->format == OUTPUT_JSON ? losses_list(&report->lost, list) : 0;
        char text[LOSS_TEXT_SIZE];

        for (size_t i = 0; i < n; i++) {
                table_time(table, periodic ? report->time_ns : 0);
                table_text(table, loss_name(list[i].kind));
                table_uint(table, list[i].count);
                table_uid(table, list[i].has_program, list[i].uid);
                table_text(table, list[i].has_program ? list[i].label : NULL);
                table_text(table, loss_describe(&list[i], text));
        }
        return table;
}

struct table *top_losses(const struct losses *lost)
{
        struct table *table = table_new(TABLE_FITTED, &(struct column)NAME_COLUMN("LOST", 0), 1);
        struct loss_note list[MAX_LISTED_LOSSES];
        char text[LOSS_TEXT_SIZE];

        for (size_t i = 0, n = losses_list(lost, list); i < n; i++)
                table_text(table, loss_describe(&list[i], text));
        return table;
}

void losses_write_series(const struct losses *lost, FILE *out)
{
        for (size_t i = 0; i < N_LOSSES; i++) {
                const char *series = kinds[i].series;

                if (i == 0 || strcmp(series, kinds[i - 1].series) != 0)
                        prometheus_family(out, series, "counter", kinds[i].help);
                if (kinds[i].reason)
                        fprintf(out, "%s{reason=\"%s\"} %" PRIu64 "\n", series, kinds[i].reason,
                                lost->counts[i]);
                else
                        fprintf(out, "%s %" PRIu64 "\n", series, lost->counts[i]);
        }
}

/* All rows of a region have the same drops, so only the first one says them. */
void losses_say_drops(const struct row *row)
{
        static const char *const reasons[PMUD_DROP_REASONS] = {
                [PMUD_DROP_OTHER_THREAD] = "for a begin or end on another thread than the lease's; "
                                           "give each thread its own lease, and keep a span on one thread",
                [PMUD_DROP_UNPAIRED] =
                        "for an end without a begin of its own, or a begin without an end as after longjmp; "
                        "pair them, and give a signal handler or a recursive call its own region",
        };

        for (unsigned i = 0; row->place == 0 && i < PMUD_DROP_REASONS; i++)
                if (row->spans->summary.dropped_by[i] > 0)
                        say("%s: %s: %s dropped %s", row->target.label, row->target.region,
                            format_count(row->spans->summary.dropped_by[i]).text, reasons[i]);
}
