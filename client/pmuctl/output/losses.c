#include "client/pmuctl/output/losses.h"
#include "client/pmuctl/output/format.h"
#include "client/pmuctl/verb.h"

void losses_say(const struct losses *lost, struct losses *said)
{
        struct losses before = said ? *said : (struct losses){ 0 };

        if (lost->regions > before.regions)
                say("left out %s regions whose pages could not be mapped; see ulimit -n and vm.max_map_count",
                    format_count(lost->regions - before.regions).text);
        if (lost->missed > before.missed)
                say("lost %s regions that ended while pmuctl was too far behind; "
                    "keep it running, or raise `memory` under [quota] in pmud.conf",
                    format_count(lost->missed - before.missed).text);
        if (lost->connections > before.connections)
                say("lost the connection to pmud; regions that began and ended meanwhile are left out");
        if (said)
                *said = *lost;
}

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

void losses_say_no_regions(const struct options *options)
{
        if (options->load)
                say("%s holds no regions; see that its program ran, and has a PMUD_SCOPE", options->load);
        else if (options->command)
                say("the command has opened no region; put PMUD_SCOPE(\"name\") into the code to watch, as in "
                    "libpmud(3). If it has one, pmuctl check --pid PID tells why it records nothing");
        else if (options->pid)
                say("no regions that you may see in process %u; pmuctl check --pid %u tells why",
                    options->pid, options->pid);
        else
                say("no regions that you may see; put PMUD_SCOPE(\"name\") into the code to watch, as in "
                    "libpmud(3). If it has one, pmuctl check --pid PID tells why it records nothing");
}
