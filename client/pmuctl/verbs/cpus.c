#include "client/pmuctl/capacity.h"
#include "client/pmuctl/verb.h"

static int run(const struct options *options, struct pmud_error *error)
{
        struct cpus only;
        int r = options->cpus ? parse_cpus(options->cpus, &only, error) : 0;

        return r < 0 ? r : capacity_print(options, options->cpus ? &only : NULL, true, error);
}

const struct verb verb_cpus = {
        .name = "cpus",
        .summary = "counters and access per CPU",
        .help = "Shows each online CPU's general counters, how many of them a new thread could lease there,\n"
                "and whether inline reads are granted there. For root, the daemon first looks for counters\n"
                "that other programs hold, which interrupts each CPU briefly.\n",
        .options = OPTION_JSON | OPTION_CPUS,
        .run = run,
};
