/* What one check found: a row of the report. */
#pragma once

#include "base/error.h"

#define NO_LIMIT UINT64_MAX

enum outcome {
        OUTCOME_FAILED, /* first, so that a check which never decides has failed */
        OUTCOME_PASSED,
        OUTCOME_SKIPPED,
};

/* It holds no pointers, since the check's process fills it and the parent prints it. */
struct result {
        enum outcome outcome;
        bool has_figures;
        uint64_t least, most, seen;
        char note[1024];
        struct pmud_error refusal; /* of the lease that the check needed, if its code is not 0 */
};

/* Records the figures. The check passes if `seen` is in the range, and that is returned. */
bool result_compare(struct result *result, uint64_t least, uint64_t most, uint64_t seen);

/* Each adds a clause to the note. */
void result_note(struct result *result, const char *format, ...) PRINTF(2, 3);
void result_fail(struct result *result, const char *format, ...) PRINTF(2, 3);
void result_skip(struct result *result, const char *format, ...) PRINTF(2, 3);

/* A lease was refused: a skip if the policy, other holders or a missing event explain it, else a failure. */
void result_refused(struct result *result, const struct pmud_error *refusal);
