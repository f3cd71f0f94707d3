#include <pmud.h>
#include <sys/auxv.h>

#include "base/program.h"
#include "base/text.h"

static char program_name[PMUD_MAX_NAME + 1];

/*
 * Servers overwrite argv[0] with a title such as "postgres: alice db [local]". If one has done so before it
 * loads the library, the name of its file stands in.
 */
static __attribute__((constructor(101))) void keep_program_name(void)
{
        const char *name = program_invocation_short_name;
        const char *file = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */

        if (file &&
            (name != basename(program_invocation_name) || strstr(program_invocation_name, ": ") || !name[0]))
                name = basename(file);
        text_copy(program_name, sizeof(program_name), name);
}

const char *pmud_program_name(void)
{
        if (!program_name[0])
                keep_program_name();
        return program_name;
}
