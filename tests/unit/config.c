/* pmud.conf as people write and save it, and who gets which right by it. */
#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "daemon/config.h"
#include "tests/harness/harness.h"
#include "tests/harness/random.h"

enum {
        ALICE = 1000,
        BOB,
        EXPORTER,
        PMU = 2000,
        PERF
};

/* The same users and groups on every machine. */
struct passwd *__wrap_getpwnam(const char *name);
struct group *__wrap_getgrnam(const char *name);

struct passwd *__wrap_getpwnam(const char *name)
{
        static struct passwd users[] = { { "alice", .pw_uid = ALICE },
                                         { "Bob", .pw_uid = BOB },
                                         { "pmud-export", .pw_uid = EXPORTER } };

        for (size_t i = 0; i < ARRAY_SIZE(users); i++)
                if (strcmp(users[i].pw_name, name) == 0)
                        return &users[i];
        return NULL;
}

struct group *__wrap_getgrnam(const char *name)
{
        static struct group groups[] = { { "pmu", .gr_gid = PMU }, { "perf", .gr_gid = PERF } };

        for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
                if (strcmp(groups[i].gr_name, name) == 0)
                        return &groups[i];
        return NULL;
}

static const char sample[] = "# Every key.\n"
                             "[allow]\n"
                             "lease = alice, @perf\n"
                             "kernel = alice\n"
                             "feeds = all\n"
                             "cpu-feeds = 1001\n"
                             "energy = @2001\n"
                             "interrupts = 1001\n"
                             "observe = none\n"
                             "[counters]\n"
                             "access = 0-3,8\n"
                             "reserve = 2\n"
                             "implicit-kernel = no\n"
                             "[feeds]\n"
                             "min-interval-ms = 10\n"
                             "[quota]\n"
                             "connections = 5\n"
                             "leases = 6\n"
                             "feeds = 0\n"
                             "memory = 64M\n"
                             "region-files = 7\n";

static struct pmud_error error;

static int parse_bytes(struct policy *policy, const char *text, size_t size)
{
        CLEANUP(fclosep) FILE *file = tmpfile();

        check_equal(fwrite(text, 1, size, file), size);
        rewind(file);
        return config_parse(policy, file, "pmud.conf", &error);
}

static struct policy parse(const char *text)
{
        struct policy policy;

        if (parse_bytes(&policy, text, strlen(text)) < 0)
                fail("%s, in:\n%s", error.message, text);
        return policy;
}

static unsigned rights_of(struct policy policy, uid_t uid, gid_t gid, gid_t supplementary)
{
        policy.owner = 0; /* and not whoever runs the test */
        return policy_rights(&policy,
                             &(struct identity){ { 1, uid, gid }, (gid_t[]){ 7, supplementary }, 2 });
}

static void check_is_sample(struct policy policy)
{
        char cpus[CPUS_TEXT_MAX];

        check_equal(rights_of(policy, ALICE, 1, 1), RIGHT(LEASE) | RIGHT(KERNEL) | RIGHT(FEEDS));
        check_equal(rights_of(policy, BOB, PMU, 1), RIGHT(FEEDS) | RIGHT(CPU_FEEDS) | RIGHT(INTERRUPTS));
        check_equal(rights_of(policy, EXPORTER, 1, PERF), RIGHT(LEASE) | RIGHT(FEEDS) | RIGHT(ENERGY));
        check_text(pmud_cpus_format(&policy.no_access, cpus, sizeof(cpus)), "4-7,9-4095");
        check_equal(policy.reserve, 2);
        check(!policy.implicit_kernel);
        check_equal(policy.min_interval_ms, 10);
        check_bytes(policy.quota, ((uint64_t[]){ 5, 6, 0, 64 << 20, 7 }), sizeof(policy.quota));
}

static void check_is_default(struct policy policy)
{
        check_equal(rights_of(policy, 0, 0, 0), ~0U);
        check_equal(rights_of(policy, ALICE, 1, 1), 0);
        check_equal(rights_of(policy, ALICE, PMU, 1), RIGHT(LEASE) | RIGHT(FEEDS) | RIGHT(INTERRUPTS));
        check_equal(rights_of(policy, ALICE, 1, PMU), RIGHT(LEASE) | RIGHT(FEEDS) | RIGHT(INTERRUPTS));
        check_equal(rights_of(policy, PMU, 1, EXPORTER), 0);
        check_equal(rights_of(policy, EXPORTER, 1, 1), RIGHT(OBSERVE));
        check(pmud_cpus_empty(&policy.no_access) && policy.implicit_kernel);
        check(policy.reserve == 0 && policy.min_interval_ms == 1);
        check_bytes(policy.quota, ((uint64_t[]){ 1024, 16384, 256, UINT64_C(3) << 30, 32768 }),
                    sizeof(policy.quota));
}

static void test_every_key_takes_effect(void)
{
        check_is_sample(parse(sample));
}

static void test_the_shipped_file_shows_the_true_defaults(void)
{
        CLEANUP(fclosep) FILE *file = fopen(SHIPPED_CONFIG, "re");
        char text[4096] = "", line[256];
        struct policy policy;
        unsigned keys = 0;

        check_equal(config_load(&policy, SHIPPED_CONFIG, false, &error), 0);
        check_is_default(policy);
        for (size_t used = 0; fgets(line, sizeof(line), file);) {
                bool key = line[0] == '#' && islower(line[1]);

                keys += key;
                used += snprintf(text + used, sizeof(text) - used, "%s", line + key);
        }
        check_equal(keys, 19);
        check_is_default(parse(text));
        check_is_default(parse(""));
}

#define ONE_OF(...) \
        ((const char *[]){ __VA_ARGS__ }[random_below(ARRAY_SIZE(((const char *[]){ __VA_ARGS__ })))])

static void retype(FILE *out, const char *newline)
{
        bool in_value = false;

        fputs(ONE_OF("", "\xef\xbb\xbf"), out);
        for (const char *c = sample; *c; c++) {
                in_value = *c == '=' || (in_value && *c != '\n');
                if (*c == '\n') {
                        fputs(ONE_OF("", "  ", "\t", " # caf\xe9 = [x]", "\t; why"), out);
                        for (uint64_t n = random_below(2) + (c[1] != '\0'); n > 0; n--)
                                fputs(newline, out);
                        fputs(ONE_OF("", "    ", "\t"), out);
                } else if (*c == ' ')
                        fputs(ONE_OF("", " ", "  \t"), out);
                else if (*c == '-' && !in_value)
                        fputs(ONE_OF("-", "_", " ", ""), out);
                else if (*c == '[' || *c == ']')
                        fputs(*c == '[' ? ONE_OF("[", "[ ") : ONE_OF("]", " ]"), out);
                else
                        fputc(random_below(3) ? *c : toupper(*c), out);
        }
}

static void test_bom_line_ends_spaces_and_case_make_no_difference(void)
{
        for (int i = 0; i < 1000; i++) {
                CLEANUP(freep) char *text = NULL;
                size_t size;
                FILE *out = open_memstream(&text, &size);

                retype(out, ONE_OF("\n", "\r\n", "\r"));
                fclose(out);
                check_is_sample(parse(text));
        }
}

static void test_values_have_several_spellings(void)
{
        static const struct {
                const char *text;
                uint64_t bytes;
        } sizes[] = {
                { "4096", 4096 },       { "512k", 512 << 10 },     { "64 MiB", 64 << 20 },
                { "\"1GB\"", 1 << 30 }, { "'16 G'", 16ULL << 30 }, { "8589934592", 8ULL << 30 },
        };
        char text[64];

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                snprintf(text, sizeof(text), "[quota]\nmemory: %s", sizes[i].text);
                check_equal(parse(text).quota[RESOURCE_MEMORY], sizes[i].bytes);
        }
        check(!(parse("[counters]\nimplicit-kernel = Off").implicit_kernel));
        check_equal(parse("[counters]\nreserve = 010").reserve, 10);
        check_equal(rights_of(parse("[allow]\nkernel = Bob alice"), BOB, 1, 1), RIGHT(KERNEL));
}

static void test_a_list_replaces_the_default_and_may_go_on(void)
{
        struct policy policy = parse("[allow]\nlease = alice\nfeeds =\n\xef\xbb\xbf[allow]\nlease = Bob\n");

        check_equal(rights_of(policy, ALICE, 1, 1), RIGHT(LEASE));
        check_equal(rights_of(policy, BOB, 1, 1), RIGHT(LEASE));
        check_equal(rights_of(policy, 5, PMU, PMU), RIGHT(INTERRUPTS)); /* a key that the file lacks */
}

static void check_refused(const char *text, size_t size, int line, const char *why)
{
        struct policy policy = parse(sample);
        char place[32];

        if (parse_bytes(&policy, text, size) != -EINVAL)
                fail("accepted: %s", text);
        snprintf(place, sizeof(place), "pmud.conf:%d: ", line);
        check_contains(error.message, place);
        check_contains(error.message, why);
        check_is_sample(policy);
}

static void test_a_bad_line_is_refused_with_its_number_and_changes_nothing(void)
{
        static const char *const lines[][3] = {
                { "allow", "lease = carol", "\"carol\" is not a user" },
                { "allow", "lease = pmu", "write a group as @NAME" },
                { "allow", "lease = @wheel", "is not a group" },
                { "allow", "lease = -1", "is not a user" },
                { "allow", "lease = 4294967296", "is not a user" },
                { "allow", "lease = alice;Bob", "\"alice;Bob\" is not a user" },
                { "allow", "lease = \033[2J", "\"\\x1b[2J\"" },
                { "allow", "leases = all", "is not a key of [allow]" },
                { "allow", "lease all", "neither [section] nor key = value" },
                { "allow", "[quota", "neither [section] nor key = value" },
                { "allow", "[quota] leases = 1", "a line of its own" },
                { "alow", "lease = all", "\"alow\" is not a section" },
                { "counters", "access = 3-1", "is not a list of CPUs" },
                { "counters", "access = 0-3;8", "is not a list of CPUs" },
                { "counters", "access =", "is not a list of CPUs" },
                { "counters", "reserve = 33", "from 0 to 32" },
                { "counters", "implicit-kernel = maybe", "neither yes nor no" },
                { "feeds", "min-interval-ms = 0", "from 1 to 60000" },
                { "feeds", "min-interval-ms = 1s", "digits only" },
                { "quota", "leases = 1,000", "digits only" },
                { "quota", "leases = 1.000", "digits only" },
                { "quota", "leases = -1", "digits only" },
                { "quota", "leases = 18446744073709551617", "digits only" },
                { "quota", "memory = 1.5G", "is not a size" },
                { "quota", "memory = 17179869184G", "is not a size" },
        };
        char text[256];

        for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
                for (int windows = 0; windows < 2; windows++) {
                        const char *end = windows ? "\r\n" : "\n";
                        int size = snprintf(text, sizeof(text), "# first%s%s[%s]%s%s%sjunk = later%s", end,
                                            end, lines[i][0], end, lines[i][1], end, end);

                        check_refused(text, size, 4, lines[i][2]);
                }
        check_refused("lease = all", 11, 1, "before any section");
        check_refused("\xff\xfe[\0a\0", 6, 1, "save the file as UTF-8");
}

static void test_limits_are_refusals_and_cut_nothing(void)
{
        char text[2048];
        int size = snprintf(text, sizeof(text), "[allow]\nlease = alice%200sBob\n", "");

        check_refused(text, size, 2, "too long");
        snprintf(text, sizeof(text), "# %1000s\n[allow]\nkernel = alice%300s# %500s\n", "x", "", "x");
        check_equal(rights_of(parse(text), ALICE, 1, 1), RIGHT(KERNEL));

        size = snprintf(text, sizeof(text), "[allow]\n");
        for (int uid = 1; uid <= MEMBERS_MAX + 1; uid++)
                size += snprintf(text + size, sizeof(text) - size, "lease = %d\n", uid);
        check_refused(text, size, MEMBERS_MAX + 2, "put the users in a group");
}

static void test_only_an_optional_file_may_be_missing(void)
{
        struct policy policy;

        check_equal(config_load(&policy, SHIPPED_CONFIG ".absent", true, &error), 0);
        check_is_default(policy);
        check_equal(config_load(&policy, SHIPPED_CONFIG ".absent", false, &error), -ENOENT);
        check_contains(error.message, "pmud.conf.absent: No such file");
        check_equal(config_load(&policy, ".", true, &error), -EIO);
}

static void test_allow_gives_all_but_the_sight_of_others(void)
{
        struct policy policy = parse("");

        check_equal(config_allow(&policy, "alice,@perf", &error), 0);
        check_equal(rights_of(policy, ALICE, 1, 1),
                    RIGHT(ADMINISTER) - 1 - RIGHT(OBSERVE) - RIGHT(OTHER_PROCESSES));
        check_equal(rights_of(policy, BOB, 1, PERF),
                    RIGHT(ADMINISTER) - 1 - RIGHT(OBSERVE) - RIGHT(OTHER_PROCESSES));
        check_equal(rights_of(policy, BOB, 1, 1), 0);
        check_equal(config_allow(&policy, "carol", &error), -EINVAL);
}

static void test_a_denial_says_how_to_be_admitted(void)
{
        check_equal(policy_require(RIGHT(LEASE), RIGHT_LEASE, NULL, &error), 0);
        check_equal(policy_require(RIGHT(FEEDS), RIGHT_LEASE, NULL, &error), -EACCES);
        check_contains(error.message, "usermod -aG pmu");
        for (unsigned right = 0; right < N_RIGHTS; right++) {
                check_equal(policy_require(~(1U << right), right, "cycles", &error), -EACCES);
                check_contains(error.message, right_names[right]);
        }
        check_equal(policy_require(RIGHT(ADMINISTER) - 1, RIGHT_ADMINISTER, NULL, &error), -EACCES);
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE(test_every_key_takes_effect),
                UNIT_CASE(test_the_shipped_file_shows_the_true_defaults),
                UNIT_CASE(test_bom_line_ends_spaces_and_case_make_no_difference),
                UNIT_CASE(test_values_have_several_spellings),
                UNIT_CASE(test_a_list_replaces_the_default_and_may_go_on),
                UNIT_CASE(test_a_bad_line_is_refused_with_its_number_and_changes_nothing),
                UNIT_CASE(test_limits_are_refusals_and_cut_nothing),
                UNIT_CASE(test_only_an_optional_file_may_be_missing),
                UNIT_CASE(test_allow_gives_all_but_the_sight_of_others),
                UNIT_CASE(test_a_denial_says_how_to_be_admitted),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
