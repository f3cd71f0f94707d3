#include "client/pmuctl/inspect.h"
#include "client/pmuctl/verb.h"

static void warn(void *context, const char *message)
{
        say("warning: %s", message);
}

int inspection_open(struct inspection *inspection, const struct options *options, struct pmud_error *error)
{
        const struct machine_source source = { .sysroot = options->sysroot,
                                               .dtb = options->dtb,
                                               .warn = warn };
        int r = machine_load(&inspection->machine, &source, error);

        return r < 0 ? r : catalog_new(&inspection->catalog, inspection->machine, error);
}

void inspection_close(struct inspection *inspection)
{
        catalog_free(inspection->catalog);
        machine_free(inspection->machine);
}
