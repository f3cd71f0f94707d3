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
