/*
 * The readers of sysfs, cpuinfo and event files. An input describes a root, as in
 * tests/harness/fixtures/root.h.
 */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/names.h"
#include "tests/harness/fixtures/root.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        char *root = root_new();

        root_write(root, (const char *)data, size);
        check_machine((struct machine_source){ .sysroot = root });
        root_free(root);
        return 0;
}
