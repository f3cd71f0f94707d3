/* A plugin with libpmud.a in it, which threads.c loads and unloads. */
#include <pmud.h>

int plugin_run(void);

int plugin_run(void)
{
        const struct pmud_options options = { .size = sizeof(options), .timeout_ms = 60000 };
        struct pmud_lease *lease;
        int r = pmud_lease_open(&lease, "ticks", &options, NULL);

        pmud_lease_close(lease);
        return r;
}
