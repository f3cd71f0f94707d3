/* A forwarded attr. The input is a byte of choices, then the attr; whatever is granted must only count. */
#undef NDEBUG
#include <assert.h>

#include "daemon/policy/plan.h"
#include "tests/fuzz/fuzz.h"
#include "tests/harness/fixtures/root.h"

#define ANY_BIT (1 << 21)

static const char more_files[] = "@cpu/format/any=config:21\n@kprobe/type=6\n@intel_pt/type=8\n";
static struct machine *machine;
static struct cores cores;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
        char *root = root_new();

        root_write(root, root_server, strlen(root_server));
        root_write(root, more_files, strlen(more_files));
        assert(machine_load(&machine, &(struct machine_source){ .sysroot = root }, NULL) >= 0);
        root_free(root);
        cores = (struct cores){ { { .pmu = machine_find_pmu(machine, "cpu") } }, 1, machine->online };
        return 0;
}

static void check_only_counts(struct perf_event_attr attr, const struct forward_request *request)
{
        static const struct perf_event_attr zeros;
        bool is_software = attr.type == PERF_TYPE_SOFTWARE;

        assert(request->rules.rights & RIGHT(LEASE));
        assert(is_software || type_is_generic(attr.type) || attr.type == PERF_TYPE_RAW);
        assert(!is_software || attr.config != PERF_COUNT_SW_BPF_OUTPUT);
        assert(attr.type != PERF_TYPE_RAW || !(attr.config & ANY_BIT));
        assert(!attr.pinned || (request->own_thread && !attr.inherit));
        assert((attr.exclude_kernel && attr.exclude_hv) || (request->rules.rights & RIGHT(KERNEL)) ||
               (is_software && software_happens_in_kernel(attr.config)));
        assert(attr.size == sizeof(attr) && attr.read_format < 32);

        attr.size = attr.type = 0;
        attr.config = attr.config1 = attr.config2 = attr.read_format = 0;
        attr.disabled = attr.pinned = attr.inherit = attr.inherit_thread = 0;
        attr.enable_on_exec = attr.remove_on_exec = 0;
        attr.exclude_user = attr.exclude_kernel = attr.exclude_hv = 0;
        attr.exclude_idle = attr.exclude_host = attr.exclude_guest = 0;
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison) */
        assert(memcmp(&attr, &zeros, sizeof(attr)) == 0);
}

static void try(const void *attr, size_t size, uint8_t choices)
{
        const struct forward_request request = {
                .attr = attr,
                .size = size,
                .cpu = -1,
                .flags = choices & 1 ? 1U << (choices >> 5) : 0,
                .rules = { (choices & 2 ? 0 : RIGHT(LEASE)) | (choices & 4 ? RIGHT(KERNEL) : 0) },
                .own_thread = choices & 8,
                .no_registers = choices & 16,
        };
        struct pmud_error error = { 0 };
        struct forward_plan plan;
        int r = forward_plan_make(&plan, &request, machine, &cores, &error);

        if (r == 0)
                check_only_counts(plan.attr, &request);
        else
                assert(r < 0 && error.code == r && *error.reason && strstr(error.message, "; "));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct perf_event_attr sparse = { 0 };

        if (size == 0)
                return 0;
        try(data + 1, size - 1, data[0]);

        /* Most of a granted attr is zeros, so the input is also read as the numbers of bits to set. */
        for (size_t i = 1; i + 1 < size; i += 2) {
                unsigned bit = (data[i] | data[i + 1] << 8) % (8 * sizeof(sparse));

                ((uint8_t *)&sparse)[bit / 8] |= 1 << bit % 8;
        }
        try(&sparse, sizeof(sparse), data[0]);
        return 0;
}
