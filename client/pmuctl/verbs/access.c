#include <string.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/capacity.h"
#include "client/pmuctl/verb.h"

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__SetAccess access = PMUD__WIRE__SET_ACCESS__INIT;
        const char *word = options->arguments[0];
        struct cpus cpus;

        access.on = strcasecmp(word, "on") == 0;
        access.cpus = options->arguments[1];
        if (!access.on && strcasecmp(word, "off") != 0)
                return fail_usage(error, "\"%.64s\" is neither on nor off; run pmuctl access on|off CPUS",
                                  word);

        bool all = strcmp(access.cpus, "all") == 0;
        int r = all ? 0 : parse_cpus(access.cpus, &cpus, error);
        if (r >= 0)
                r = ask(options, &REQUEST(SET_ACCESS, .set_access = &access), &reply, error);
        return r < 0 ? r : capacity_print(options, all ? NULL : &cpus, false, error);
}

const struct verb verb_access = {
        .name = "access",
        .synopsis = "on|off CPUS",
        .summary = "grant inline reads on these CPUs, or stop",
        .help = "Sets whether inline reads are granted on CPUS, such as 0-3,8. It is for root. A thread "
                "that\n"
                "may run on a CPU that is off is served by read(2). Off is refused while an inline lease\n"
                "depends on one of the CPUs. To keep the setting, put it in pmud.conf.\n",
        .options = OPTION_JSON,
        .min_arguments = 2,
        .max_arguments = 2,
        .run = run,
};
