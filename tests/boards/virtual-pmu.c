/* virtual-pmu trap|stall|real: makes an x86 board's PMU a guest's, a guest's that stands still, or itself
 * again. */
#include <stdio.h>
#include <string.h>

#include "tests/harness/virtual.h"

int main(int argc, char **argv)
{
        const char *wanted = argc == 2 ? argv[1] : "";
        bool stalls = strcmp(wanted, "stall") == 0, traps = stalls || strcmp(wanted, "trap") == 0;

        if (!traps && strcmp(wanted, "real") != 0) {
                fputs("usage: virtual-pmu trap|stall|real\n", stderr);
                return 2;
        }
        if (virtual_trap(traps ? VIRTUAL_TRAP_NS : 0) &&
            virtual_stall(stalls ? STALL_EVERYTHING : STALL_NOTHING))
                return 0;
        fputs("virtual-pmu: this is no board of the lab\n", stderr);
        return 1;
}
