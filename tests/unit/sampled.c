/* Events that count only when sampled are refused, and their codes stay usable on other cores. */
#include <string.h>

#include "daemon/policy/plan.h"
#include "events/names/pfm.h"
#include "tests/harness/fixtures/root.h"
#include "tests/harness/harness.h"

#define CPU(vendor, family, model) \
        "#online=0-1\n"            \
        "proc/cpuinfo=processor: 0\n\tvendor_id: " vendor "\n\tcpu family: " family "\n\tmodel: " model "\n"
#define INTEL(model) CPU("GenuineIntel", "6", model)
#define CORE(pmu, type)                           \
        "@" pmu "/type=" type "\n"                \
        "@" pmu "/format/event=config:0-7\n"      \
        "@" pmu "/format/umask=config:8-15\n"     \
        "@" pmu "/format/cmask=config:24-31\n"    \
        "@" pmu "/format/ldlat=config1:0-15\n"    \
        "@" pmu "/format/frontend=config1:0-23\n" \
        "@" pmu "/format/offcore_rsp=config1:0-63\n"
#define MEM_LOADS "@cpu/events/mem-loads=event=0xcd,umask=0x1,ldlat=3\n"
#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })

static int make_attr(struct catalog *catalog, const char *name, struct pmud_error *error)
{
        struct event_list list = { 0 };
        struct perf_event_attr attr;

        if (catalog_parse(catalog, name, &list, error) < 0)
                fail("%s: %s", name, error->message);

        int r = attr_make(&attr, list.events, list.events->parts, NULL, &(struct attr_rules){ ~0U }, error);
        event_list_clear(&list);
        return r;
}

static void expect(const char *files, const char *const *refused, const char *const *granted)
{
        struct pmud_error error = { 0 };
        struct machine *machine;
        struct catalog *catalog;
        char *root = root_new();

        root_write(root, files, strlen(files));
        check_equal(machine_load(&machine, &(struct machine_source){ .sysroot = root }, &error), 0);
        check_equal(catalog_new(&catalog, machine, &error), 0);
        for (; refused && *refused; refused++) {
                if (make_attr(catalog, *refused, &error) != -EOPNOTSUPP)
                        fail("%s is not refused", *refused);
                check_text(error.reason, "only-sampled");
                check(strstr(error.message, "; count L1-dcache-"));
        }
        for (; granted && *granted; granted++)
                if (make_attr(catalog, *granted, &error) < 0)
                        fail("%s: %s", *granted, error.message);
        catalog_free(catalog);
        machine_free(machine);
        root_free(root);
}

static void test_every_spelling_is_refused(void)
{
        expect(INTEL("143") CORE("cpu", "4") MEM_LOADS "@cpu/events/mem-stores=event=0xcd,umask=0x2\n",
               NAMES("mem-loads", "MEM-LOADS:k", "cpu/mem-loads,ldlat=30/", "mem-loads/ldlat=0/", "r1cd",
                     "r10001cd", "cpu/event=0xcd,umask=1/", "cpu/config=0x1cd,config1=3/", "mem-stores",
                     "r2cd", "MEM_TRANS_RETIRED.STORE_SAMPLE", "cpu/event=0xd0,umask=0x81,ldlat=30/"),
               NAMES("L1-dcache-loads", "r81d0", "cpu/event=0xd0,umask=0x81,ldlat=0/",
                     "cpu/event=0x2a,umask=1,offcore_rsp=0x10001/", "cpu/event=0xc6,umask=1,frontend=0x11/"));
}

static void test_libpfm4s_names_are_refused(void)
{
        if (!pfm_open() || !pfm_find_model("skl"))
                skip("libpfm4 has Intel's tables only on x86");
        expect(INTEL("94") CORE("cpu", "4"),
               NAMES("MEM_TRANS_RETIRED", "MEM_TRANS_RETIRED:LOAD_LATENCY:ldlat=30",
                     "skl::MEM_TRANS_RETIRED:LATENCY_ABOVE_THRESHOLD"),
               NAMES("MEM_INST_RETIRED.ALL_LOADS", "FRONTEND_RETIRED.L2_MISS"));
}

static void test_a_listed_core_needs_no_alias(void)
{
        expect(INTEL("26") CORE("cpu", "4"), NAMES("r100b"), NAMES("r010b", "r1cd"));
        expect(INTEL("58") CORE("cpu", "4"), NAMES("r1cd", "r2cd"), NAMES("r100b", "r5d0"));
        expect(INTEL("190") CORE("cpu", "4"), NAMES("r5d0"), NAMES("r6d0", "r1cd"));
}

static void test_an_unlisted_core_is_judged_by_its_aliases(void)
{
        expect(INTEL("254") CORE("cpu", "4") MEM_LOADS, NAMES("mem-loads", "r1cd"), NAMES("r2cd"));
}

static void test_each_kind_of_core_has_its_own(void)
{
        expect(INTEL("151") CORE("cpu_core", "4")
                       CORE("cpu_atom", "10") "@cpu_core/cpus=0\n@cpu_atom/cpus=1\n",
               NAMES("cpu_core/r1cd/", "cpu_core/r2cd/", "cpu_atom/r5d0/"),
               NAMES("cpu_atom/r1cd/", "cpu_atom/r2cd/", "cpu_atom/r6d0/"));
}

static void test_the_same_names_and_codes_count_elsewhere(void)
{
        expect(INTEL("94") CORE("cpu", "4") "@cpu/events/mem-stores=event=0xd0,umask=0x82\n", NULL,
               NAMES("mem-stores"));
        expect(INTEL("92") CORE("cpu", "4"), NULL, NAMES("r1cd", "r2cd"));
        expect(CPU("AuthenticAMD", "25", "17") CORE("cpu", "4"), NULL, NAMES("r1cd", "r100b", "r5d0"));
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE(test_every_spelling_is_refused),
                UNIT_CASE(test_libpfm4s_names_are_refused),
                UNIT_CASE(test_a_listed_core_needs_no_alias),
                UNIT_CASE(test_an_unlisted_core_is_judged_by_its_aliases),
                UNIT_CASE(test_each_kind_of_core_has_its_own),
                UNIT_CASE(test_the_same_names_and_codes_count_elsewhere),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
