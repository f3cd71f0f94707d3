/* The event parser, on a machine that has every source of names. */
#include <err.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/names.h"
#include "tests/harness/fixtures/root.h"

static const char event_file[] = "etc/pmud/events/own.json=[{\"EventName\": \"own.hits\", \"EventCode\": "
                                 "\"0x2e\", \"UMask\": \"0x4f\"},"
                                 "{\"EventName\": \"a\", \"ConfigCode\": \"0x100\", \"Class\": \"one\"},"
                                 "{\"EventName\": \"b\", \"ConfigCode\": \"0x200\", \"Class\": \"one\"},"
                                 "{\"EventName\": \"c\", \"ConfigCode\": \"0x101\", \"Class\": \"two\"}]";

static struct catalog *catalog;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
        char *root = root_new();
        struct pmud_error error;
        struct machine *machine;

        root_write(root, root_server, strlen(root_server));
        root_write(root, event_file, strlen(event_file));
        if (machine_load(&machine, &(struct machine_source){ .sysroot = root }, &error) < 0 ||
            catalog_new(&catalog, machine, &error) < 0)
                errx(1, "%s", error.message);
        /* This loads libpfm4 and the event file, after which the root is not needed. */
        check_parse(catalog, "own.hits");
        root_free(root);
        return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        CLEANUP(freep) char *text = strndup((const char *)data, size);

        check_parse(catalog, text);
        return 0;
}
