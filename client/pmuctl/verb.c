#include <string.h>

#include "client/pmuctl/verb.h"

int exit_code(const struct pmud_error *error)
{
        /* A file that pmuctl may not write is no refusal by the daemon. */
        if (strcmp(error->reason, "system") == 0)
                return EXIT_FAILURE;

        switch (-error->code) {
        case ENOENT:
                return strcmp(error->reason, "unknown-event") == 0 ||
                                       strcmp(error->reason, "unknown-metric") == 0
                               ? EXIT_USAGE
                               : EXIT_FAILURE;
        case EINVAL:
        case E2BIG:
                return EXIT_USAGE;
        case ECONNREFUSED:
        case ECONNRESET:
        case ETIMEDOUT:
        case ESTALE:
                return EXIT_NO_DAEMON;
        case EACCES:
        case EPERM:
        case EDQUOT:
                return EXIT_DENIED;
        case EBUSY:
                return EXIT_BUSY;
        case EOPNOTSUPP:
                return EXIT_UNSUPPORTED;
        default:
                return EXIT_FAILURE;
        }
}
