/* What one check found: a row of the printout. */
#pragma once

#include "base/error.h"
#include "base/text.h"

#define NO_LIMIT UINT64_MAX

enum verdict {
        VERDICT_FAILED, /* first, so that a check which never decides has failed */
        VERDICT_PASSED,
        VERDICT_SKIPPED,
};

/* It holds no pointers, since the check's process fills it and the parent prints it. */
struct outcome {
        enum verdict verdict;
        bool has_figures;
        uint64_t least, most, seen;
        char note[1024];
        struct pmud_error refusal; /* of the lease that the check needed, if its code is not 0 */
};

/* Records the figures. The check passes if `seen` is in the range, and that is returned. */
bool outcome_compare(struct outcome *outcome, uint64_t least, uint64_t most, uint64_t seen);

/* Each adds a clause to the note. */
#define outcome_note(checked, ...) pmud_text_join((checked)->note, sizeof((checked)->note), "; ", __VA_ARGS__)
#define outcome_fail(checked, ...) ((checked)->verdict = VERDICT_FAILED, outcome_note(checked, __VA_ARGS__))
#define outcome_skip(checked, ...) ((checked)->verdict = VERDICT_SKIPPED, outcome_note(checked, __VA_ARGS__))

/* A lease was refused: a skip if the policy, other holders or a missing event explain it, else a failure. */
void outcome_refused(struct outcome *outcome, const struct pmud_error *refusal);
