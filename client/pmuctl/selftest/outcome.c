#include <string.h>

#include "client/pmuctl/selftest/outcome.h"
#include "client/pmuctl/verb.h"

bool outcome_compare(struct outcome *outcome, uint64_t least, uint64_t most, uint64_t seen)
{
        bool within = least <= seen && seen <= most;

        outcome->verdict = within ? VERDICT_PASSED : VERDICT_FAILED;
        outcome->has_figures = true;
        outcome->least = least;
        outcome->most = most;
        outcome->seen = seen;
        return within;
}

void outcome_refused(struct outcome *outcome, const struct pmud_error *refusal)
{
        int kind = exit_code(refusal);

        outcome->refusal = *refusal;
        /* The messages of the first two name the user or the socket, which a public printout must not. */
        if (kind == EXIT_DENIED)
                outcome_skip(outcome, "refused as %s", refusal->reason);
        else if (kind == EXIT_NO_DAEMON)
                outcome_fail(outcome, "the daemon stopped answering (%s)", refusal->reason);
        else if (kind == EXIT_BUSY ||
                 (kind == EXIT_UNSUPPORTED && strcmp(refusal->reason, "counts-nothing") != 0))
                outcome_skip(outcome, "%s", refusal->message);
        else
                outcome_fail(outcome, "%s", refusal->message);
}
