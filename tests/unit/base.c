/* Sets of CPUs, users' text, errors and one-line files. */
#include <fcntl.h>
#include <locale.h>
#include <string.h>
#include <sys/mman.h>
#include <wchar.h>

#include "base/cgroup.h"
#include "base/cpus.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "tests/harness/harness.h"
#include "tests/harness/random.h"

static char buffer[CPUS_TEXT_MAX];

static void test_cpu_lists_as_people_type_them(void)
{
        static const char *const good[][2] = {
                { "", "" },         { "0-3,8\n", "0-3,8" }, { " 8 , 0 - 3 ", "0-3,8" },
                { "1 2 3", "1-3" }, { "2,1-2,", "1-2" },    { "63-64,4095", "63-64,4095" },
        };
        static const char *const bad[] = { "-1", "3-1", "1-", "1-2-3", "a", "1,,2", "0x3", "1.5", "0-7:2" };
        struct cpus set, before;

        for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
                check_equal(pmud_cpus_parse(&set, good[i][0]), 0);
                check_text(pmud_cpus_format(&set, buffer, sizeof(buffer)), good[i][1]);
        }
        before = set;
        for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
                check_equal(pmud_cpus_parse(&set, bad[i]), -EINVAL);
        check_equal(pmud_cpus_parse(&set, "0-4096"), -ERANGE);
        check_equal(pmud_cpus_parse(&set, "18446744073709551616"), -ERANGE);
        check(pmud_cpus_equal(&set, &before));
}

static struct cpus random_set(void)
{
        uint64_t one_in = 1 + random_below(UINT64_C(1) << random_below(14));
        struct cpus set = { 0 };

        for (int cpu = 0; cpu < CPUS_MAX; cpu++)
                if (random_below(one_in) == 0)
                        pmud_cpus_add(&set, cpu);
        return set;
}

static void check_survives_text(const struct cpus *set)
{
        struct cpus parsed;

        check_equal(pmud_cpus_parse(&parsed, pmud_cpus_format(set, buffer, sizeof(buffer))), 0);
        check(pmud_cpus_equal(&parsed, set));
}

static void test_random_sets_agree_with_their_members(void)
{
        for (int round = 0; round < 200; round++) {
                struct cpus a = random_set(), b = random_set(), both = a, either = a, only = a;
                unsigned count = 0;

                pmud_cpus_and(&both, &b);
                pmud_cpus_or(&either, &b);
                pmud_cpus_remove(&only, &b);
                for (int cpu = -1; cpu <= CPUS_MAX; cpu++) {
                        bool in_a = pmud_cpus_has(&a, cpu), in_b = pmud_cpus_has(&b, cpu);

                        check(pmud_cpus_has(&both, cpu) == (in_a && in_b) &&
                              pmud_cpus_has(&either, cpu) == (in_a || in_b) &&
                              pmud_cpus_has(&only, cpu) == (in_a && !in_b));
                        count += in_a;
                }
                check_equal(pmud_cpus_count(&a), count);
                check_equal(pmud_cpus_overlap(&a, &b), pmud_cpus_count(&both) > 0);
                check_equal(pmud_cpus_within(&a, &b), pmud_cpus_empty(&only));
                check_survives_text(&a);
        }
}

static void test_the_longest_cpu_list_fits(void)
{
        struct cpus pairs = { 0 };

        for (int cpu = 0; cpu < CPUS_MAX; cpu++)
                if (cpu % 3 != 2)
                        pmud_cpus_add(&pairs, cpu);
        check_survives_text(&pairs);
}

/* A list that is cut in mid-number would name other CPUs. */
static void test_a_cpu_list_that_does_not_fit_says_so(void)
{
        struct cpus set;

        check_equal(pmud_cpus_parse(&set, "0-3,100-127,200"), 0);
        check_text(pmud_cpus_format(&set, buffer, 16), "0-3,100-127,200");
        check_text(pmud_cpus_format(&set, buffer, 15), "0-3,...");
        check_text(pmud_cpus_format(&set, buffer, 7), "...");
        for (size_t size = 1; size < 20; size++) {
                CLEANUP(freep) char *exact = malloc(size);

                check(strlen(pmud_cpus_format(&set, exact, size)) < size);
        }
}

static void random_text(char *bytes, size_t size)
{
        static const unsigned char edges[] = { 0x1b, 'a',  0x7f, 0x80, 0x8f, 0x90, 0x9b, 0xa0, 0xae, 0xbf,
                                               0xc0, 0xc2, 0xe0, 0xe2, 0xed, 0xef, 0xf0, 0xf4, 0xf5 };

        for (size_t i = 0; i + 1 < size; i++)
                bytes[i] =
                        (char)(random_below(4) ? edges[random_below(sizeof(edges))] : 1 + random_below(255));
        bytes[size - 1] = '\0';
}

static void test_decoding_agrees_with_the_c_library(void)
{
        check(setlocale(LC_CTYPE, "C.UTF-8"));
        for (int i = 0; i < 200000; i++) {
                uint32_t ours = 0;
                wchar_t theirs = 0;
                char bytes[5];

                random_text(bytes, sizeof(bytes));
                size_t length = mbrtowc(&theirs, bytes, sizeof(bytes), &(mbstate_t){ 0 });
                bool valid = length <= 4 && theirs <= 0x10ffff;
                check_equal(pmud_text_decode(bytes, &ours), valid ? length : 0);
                check(!valid || ours == (uint32_t)theirs);
        }
}

static void test_escaped_text_is_one_printable_line(void)
{
        check_text(pmud_text_escape("caf\xc3\xa9 \033[2J\n\xff", buffer, 64),
                   "caf\xc3\xa9 \\x1b[2J\\x0a\\xff");
        check_text(pmud_text_escape("\xc2\x9b\xe2\x80\xa8", buffer, 64), "\\xc2\\x9b\\xe2\\x80\\xa8");
        check_text(pmud_text_escape("a\xc3\xa9", buffer, 3), "a");

        for (int i = 0; i < 20000; i++) {
                size_t size = 1 + random_below(40);
                CLEANUP(freep) char *exact = malloc(size);
                char bytes[16];
                uint32_t c;

                random_text(bytes, sizeof(bytes));
                for (const char *at = pmud_text_escape(bytes, exact, size); *at;
                     at += pmud_text_decode(at, &c))
                        check(pmud_text_decode(at, &c) > 0 && c >= ' ' && (c < 0x7f || c > 0x9f));
        }
}

static void test_an_error_is_cut_and_names_a_spent_limit(void)
{
        struct pmud_error error;

        check_equal(pmud_fail(NULL, -EBUSY, "busy", "nobody asks"), -EBUSY);
        check_equal(pmud_fail(&error, -EBUSY, "busy", "%1000d", 1), -EBUSY);
        pmud_error_append(&error, "%100d", 2);
        pmud_error_append(&error, "more");
        check_equal(strlen(error.message), sizeof(error.message) - 1);

        check_equal(pmud_fail_system(&error, -EMFILE, "open it"), -EMFILE);
        check_contains(error.message, "ulimit -n");
        pmud_fail_system(&error, -EIO, "open it");
        check_text(error.message, "cannot open it: Input/output error");
}

static void test_one_line_files(void)
{
        CLEANUP(closep) int fd = memfd_create("file", 0);
        static const char *const bad[] = { "", "\n", "12 kB\n", "99999999999999999999\n" };
        char path[32];
        long value;

        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        check_equal(pmud_file_write(AT_FDCWD, path, "-1 \r\n"), 0);
        check_equal(pmud_file_read(AT_FDCWD, path, buffer, sizeof(buffer)), 2);
        check_equal(pmud_file_read_long(AT_FDCWD, path, &value), 0);
        for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
                check_equal(pmud_file_write(AT_FDCWD, path, bad[i]), 0);
                check_equal(pmud_file_read_long(AT_FDCWD, path, &value), -EINVAL);
        }
        check_equal(value, -1);
        check_equal(pmud_file_read(AT_FDCWD, ".", buffer, sizeof(buffer)), -EISDIR);
}

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define TASK "0123456789abcdef0123456789abcdef"
#define POD "pod5c3a9e0f_1b2d_4e6f_8a9b_0c1d2e3f4a5b"

static void cgroups_name_the_service_and_the_container(void)
{
        static const struct {
                const char *text, *service, *container;
        } cases[] = {
                { "", "", "" },
                { "0::/", "", "" },
                { "0::/system.slice/memcached.service\n", "memcached.service", "" },
                { "0::/system.slice/system-web.slice/web@3.service/workers", "web@3.service", "" },
                { "0::/system.slice/batch.scope", "batch.scope", "" },
                { "0::/user.slice/user-1000.slice/session-4.scope", "", "" },
                { "0::/user.slice/user-1000.slice/user@1000.service/app.slice/synth.service", "synth.service",
                  "" },
                { "0::/system.slice/docker-" ID ".scope", "", "0123456789ab" },
                { "0::/docker/" ID "/system.slice/inner.service", "inner.service", "0123456789ab" },
                { "0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-" ID ".scope/container",
                  "", "0123456789ab" },
                { "0::/system.slice/db.service/libpod-payload-" ID, "db.service", "0123456789ab" },
                { "0::/system.slice/db.service/libpod-conmon-" ID, "db.service", "" },
                { "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-" POD
                  ".slice/cri-containerd-" ID ".scope",
                  "", "0123456789ab" },
                { "0::/kubepods.slice/kubepods-" POD ".slice/crio-" ID ".scope", "", "0123456789ab" },
                { "0::/system.slice/containerd.service/kubepods-" POD ".slice:cri-containerd:" ID,
                  "containerd.service", "0123456789ab" },
                { "0::/lxc.payload.build/init.scope", "", "build" },
                { "0::/machine.slice/machine-test.scope/payload", "", "test" },
                { "0::/a.service/" ID "0", "a.service", "" },
                { "0::/lxc/101/ns/system.slice/nginx.service", "nginx.service", "101" },
                { "0::/lxc.payload.a/lxc.payload.web", "", "a/web" },
                { "0::/ecs/" TASK "/" TASK "-1111111111", "", TASK "-1111111111" },
                { "0::/system.slice/ssh.socket", "", "" },
                /* Unknown layouts. */
                { "0::/jobs/17", "", "jobs/17" },
                { "0::/jobs.slice/17/user.slice", "", "jobs.slice/17" },
                { "0::/jail/a/system.slice/nginx.service/worker-1", "nginx.service", "jail/a" },
                { "0::/vz.service/a/system.slice/nginx.service", "nginx.service", "vz.service/a" },
                { "0::/user.slice/user-1000.slice/session-4.scope/job-1", "", "" },
                { "0::/machine.slice/machine-test.scope/payload/system.slice/a.service", "a.service",
                  "test" },
                /* Version 1. */
                { "1:name=systemd:/lxc.payload.a\n0::/lxc.payload.a", "", "a" },
                { "1:name=systemd:/docker/" ID "\n0::/system.slice/containerd.service", "", "0123456789ab" },
                { "4:memory:/other.service\n1:name=systemd:/kubepods/besteffort/" POD "/" ID "\n0::/", "",
                  "0123456789ab" },
                { "1:name=systemd:/system.slice/old.service\n0::", "old.service", "" },
        };

        for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
                struct cgroup_names names;

                pmud_cgroup_names_parse(&names, cases[i].text);
                check_text(names.service, cases[i].service);
                check_text(names.container, cases[i].container);
        }
}

static void long_cgroup_names_stay_apart(void)
{
        static const char *const starts[] = { "0::/jobs/", "0::/lxc.payload." };
        struct cgroup_names one, other;

        for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
                pmud_cgroup_names_parse(&one, text("%s%0200d", starts[i], 1));
                pmud_cgroup_names_parse(&other, text("%s%0200d", starts[i], 2));
                check_equal(strlen(one.container), sizeof(one.container) - 1);
                check(strcmp(one.container, other.container) != 0);
        }
}

static void cgroups_name_the_pod(void)
{
#define UID "5c3a9e0f-1b2d-4e6f-8a9b-0c1d2e3f4a5b"
        static const char *const cases[][2] = {
                { "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-" POD ".slice/crio-" ID
                  ".scope",
                  UID },
                { "/system.slice/containerd.service/kubepods-" POD ".slice:cri-containerd:" ID, UID },
                { "/kubepods/besteffort/pod" UID "/" ID, UID },
                { "/kubepods/pod" TASK, TASK },
                { "/kubepods/besteffort", "" },
                { "/machine.slice/libpod-" ID ".scope", "" },
                { "/other/pod" UID, "" },
        };
        struct cgroup_names names;

        for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
                pmud_cgroup_names_of_path(&names, cases[i][0]);
                check_text(names.pod_uid, cases[i][1]);
        }
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE(test_cpu_lists_as_people_type_them),
                UNIT_CASE(test_random_sets_agree_with_their_members),
                UNIT_CASE(test_the_longest_cpu_list_fits),
                UNIT_CASE(test_a_cpu_list_that_does_not_fit_says_so),
                UNIT_CASE(test_decoding_agrees_with_the_c_library),
                UNIT_CASE(test_escaped_text_is_one_printable_line),
                UNIT_CASE(test_an_error_is_cut_and_names_a_spent_limit),
                UNIT_CASE(test_one_line_files),
                UNIT_CASE(cgroups_name_the_service_and_the_container),
                UNIT_CASE(long_cgroup_names_stay_apart),
                UNIT_CASE(cgroups_name_the_pod),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
