#include <stdarg.h>
#include <string.h>

#include "client/pmuctl/selftest/result.h"
#include "client/pmuctl/verb.h"

bool result_compare(struct result *result, uint64_t least, uint64_t most, uint64_t seen)
{
        bool within = least <= seen && seen <= most;

        result->outcome = within ? OUTCOME_PASSED : OUTCOME_FAILED;
        result->has_figures = true;
        result->least = least;
        result->most = most;
        result->seen = seen;
        return within;
}

static PRINTF(2, 0) void add_clause(struct result *result, const char *format, va_list arguments)
{
        char clause[sizeof(result->note)];
        size_t used = strlen(result->note);

        vsnprintf(clause, sizeof(clause), format, arguments);
        snprintf(result->note + used, sizeof(result->note) - used, "%s%s", used ? "; " : "", clause);
}

void result_note(struct result *result, const char *format, ...)
{
        va_list arguments;

        va_start(arguments, format);
        add_clause(result, format, arguments);
        va_end(arguments);
}

void result_fail(struct result *result, const char *format, ...)
{
        va_list arguments;

        result->outcome = OUTCOME_FAILED;
        va_start(arguments, format);
        add_clause(result, format, arguments);
        va_end(arguments);
}

void result_skip(struct result *result, const char *format, ...)
{
        va_list arguments;

        result->outcome = OUTCOME_SKIPPED;
        va_start(arguments, format);
        add_clause(result, format, arguments);
        va_end(arguments);
}

void result_refused(struct result *result, const struct pmud_error *refusal)
{
        int kind = exit_code(refusal);

        result->refusal = *refusal;
        /* The messages of the first two name the user or the socket, which a public report must not. */
        if (kind == EXIT_DENIED)
                result_skip(result, "refused as %s", refusal->reason);
        else if (kind == EXIT_NO_DAEMON)
                result_fail(result, "the daemon stopped answering (%s)", refusal->reason);
        else if (kind == EXIT_BUSY ||
                 (kind == EXIT_UNSUPPORTED && strcmp(refusal->reason, "counts-nothing") != 0))
                result_skip(result, "%s", refusal->message);
        else
                result_fail(result, "%s", refusal->message);
}
