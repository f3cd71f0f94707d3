/* What a report lacks, in words and for Prometheus. A new kind of loss needs only its row in `kinds`. */
#include "client/pmuctl/output/internal.h"

static const struct {
        const char *before, *after; /* the message around the number; without `after` it has no number */
        const char *series, *help;  /* NULL if it has no counter of its own */
} kinds[N_LOSSES] = {
        /* These are a part of pmud_regions_left_out. */
        [LOSS_UNMAPPED_REGIONS] = { "left out ",
                                    " regions whose pages could not be mapped; see ulimit -n and vm.max_map_count" },
        [LOSS_MISSED_REGIONS] = { "lost ",
                                  " regions that ended while pmuctl was too far behind; "
                                  "keep it running, or raise `memory` under [quota] in pmud.conf",
                                  "pmud_regions_lost_total",
                                  "Regions that began and ended while the exporter was too far behind." },
        [LOSS_CONNECTIONS] = { "lost the connection to pmud; regions that began and ended meanwhile are left out",
                               NULL, "pmud_connections_lost_total",
                               "Times without the daemon, in which regions may have begun and ended unseen." },
};

void losses_say(const struct losses *lost, struct losses *said)
{
        for (size_t i = 0; i < N_LOSSES; i++) {
                uint64_t before = said ? said->counts[i] : 0;

                if (lost->counts[i] > before)
                        say("%s%s%s", kinds[i].before,
                            kinds[i].after ? format_count(lost->counts[i] - before).text : "",
                            kinds[i].after ?: "");
        }
        if (said)
                *said = *lost;
}

void losses_write_series(const struct losses *lost, FILE *out)
{
        for (size_t i = 0; i < N_LOSSES; i++)
                if (kinds[i].series)
                        prometheus_figure(out, kinds[i].series, "counter", kinds[i].help, lost->counts[i]);
}

/* All rows of a region have the same drops, so only the first one says them. */
void losses_say_drops(const struct row *row)
{
        static const char *const reasons[PMUD_DROP_REASONS] = {
                [PMUD_DROP_OTHER_THREAD] = "for a begin or end on another thread than the lease's; "
                                           "give each thread its own lease, and keep a span on one thread",
                [PMUD_DROP_UNPAIRED] =
                        "for an end without a begin of its own; "
                        "pair them, and give a signal handler or a recursive call its own region",
        };

        for (unsigned i = 0; row->place == 0 && i < PMUD_DROP_REASONS; i++)
                if (row->spans->summary.dropped_by[i] > 0)
                        say("%s: %s: %s dropped %s", row->target.label, row->target.region,
                            format_count(row->spans->summary.dropped_by[i]).text, reasons[i]);
}
