/* pmuctl run: becomes a command whose own calls of perf_event_open go to pmud. */
#include <string.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/child.h"
#include "client/pmuctl/verbs/verbs.h"

static int run(const struct options *options, struct pmud_error *error)
{
        if (!options->command)
                return fail_usage(error, "the command is missing; run pmuctl run -- COMMAND");

        /* Without a daemon the library would quietly leave every call to the kernel. */
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        int r = preload_into(options->command[0], false, error) ?: ask_status(options, &reply, error);
        if (r < 0)
                return r;
        child_pass_socket(options->socket);
        execvp(options->command[0], options->command);

        int cause = errno;
        say("cannot run %s: %s", options->command[0], strerror(cause));
        return EXIT_CODE_OF_EXEC(cause);
}

const struct verb verb_run = {
        .name = "run",
        .synopsis = "-- COMMAND...",
        .summary = "give counters to perf stat, PAPI and their kin",
        .help = "Runs a program that calls perf_event_open itself, such as `perf stat` or one that uses PAPI,\n"
                "and has pmud serve those calls under its policy. The program and its children may count their\n"
                "own threads and children, and cannot sample or trace. `pmuctl list` shows their counters, and\n"
                "`pmuctl refusals` why a call failed.\n\n"
                "It preloads " PRELOAD_NAME ", so it cannot work for a static or a setuid program.\n",
        .options = OPTION_COMMAND,
        .run = run,
};
