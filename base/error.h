/* One error type from the parser to the user: a negative errno, a stable reason and a message. */
#pragma once

#include <pmud.h>

#include "base/sanitizer.h"
#include "base/util.h"

/* Fills `error` (which may be NULL) and returns `code`. A message reads "cause; next step". */
int pmud_fail(struct pmud_error *error, int code, const char *reason, const char *format, ...) PRINTF(4, 5);

/* Adds to the message; what does not fit is cut. */
void pmud_error_append(struct pmud_error *error, const char *format, ...) PRINTF(2, 3);

/* For a system call that failed with `code`: names the limit when a resource ran out. */
int pmud_fail_system(struct pmud_error *error, int code, const char *doing);

static inline int pmud_fail_memory(struct pmud_error *error)
{
        pmud_fail(error, -ENOMEM, "no-memory", "out of memory");
        return -ENOMEM;
}

/* For an open that was given NULL as the place for its result. */
#define fail_no_place(error, what) \
        pmud_fail(error, -EINVAL, "bad-option", "there is no place for the %s; pass a pointer", what)

/* Marks `error` (which may be NULL) as a success, and returns 0. */
static inline int pmud_error_clear(struct pmud_error *error)
{
        if (error) {
                error->code = 0;
                error->reason[0] = error->message[0] = '\0';
                mark_initialized(error, sizeof(*error));
        }
        return 0;
}
