#include <stdarg.h>
#include <string.h>

#include "base/error.h"
#include "base/program.h"

int pmud_fail(struct pmud_error *error, int code, const char *reason, const char *format, ...)
{
        va_list arguments;

        if (!error)
                return code;

        mark_initialized(error, sizeof(*error));
        error->code = code;
        snprintf(error->reason, sizeof(error->reason), "%s", reason);
        va_start(arguments, format);
        vsnprintf(error->message, sizeof(error->message), format, arguments);
        va_end(arguments);
        return code;
}

void pmud_error_append(struct pmud_error *error, const char *format, ...)
{
        va_list arguments;

        if (!error)
                return;

        size_t used = strlen(error->message);
        va_start(arguments, format);
        vsnprintf(error->message + used, sizeof(error->message) - used, format, arguments);
        va_end(arguments);
}

/* strerror() translates, and so may lock and allocate, which a scope in a signal handler must not. */
static const char *describe(int number)
{
#if __GLIBC_PREREQ(2, 32)
        return strerrordesc_np(number) ?: "Unknown error";
#else
        return strerror(number);
#endif
}

int pmud_fail_system(struct pmud_error *error, int code, const char *doing)
{
        if (code == -EMFILE || code == -ENFILE)
                return pmud_fail(error, code, "no-fds",
                                 "cannot %s: %s is out of file descriptors; "
                                 "raise its limit (ulimit -n, or LimitNOFILE= in its unit)",
                                 doing, pmud_program_name());

        return pmud_fail(error, code, code == -ENOMEM ? "no-memory" : "system", "cannot %s: %s", doing,
                         describe(-code));
}
