/* Which cgroups a process counts for, and their series. */
#include "client/pmuctl/sources/cgroups.h"
#include "base/text.h"
#include "client/pmuctl/output/output.h"
#include "tests/harness/harness.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static char found[1024];

static void add_owner(void *unused, const char *path)
{
        pmud_text_join(found, sizeof(found), " ", "%s", path);
}

static const char *owners(int kind, const char *list, const char *path)
{
        CLEANUP(cgroup_choice_clear) struct cgroup_choice choice = { kind };

        found[0] = '\0';
        if (list && cgroup_choice_parse(&choice, kind, list, NULL) < 0)
                return "refused";
        cgroup_choice_visit_owners(&choice, path, add_owner, NULL);
        return found;
}

static void patterns_match_paths_or_names(void)
{
        check_text(owners(CHOOSE_PATTERNS, "/a", "/a/b/c"), "/a");
        check_text(owners(CHOOSE_PATTERNS, "/a", "/ab/a"), "");
        check_text(owners(CHOOSE_PATTERNS, "/*", "/a/b"), "/a");
        check_text(owners(CHOOSE_PATTERNS, "*", "/"), "");
        check_text(owners(CHOOSE_PATTERNS, "a/b/,/sys/fs/cgroup/a,a", "/a/b/c"), "/a/b /a");
        check_text(owners(CHOOSE_PATTERNS, "*.service", "/a.service/b.service/c"),
                   "/a.service/b.service /a.service");
        check_text(owners(CHOOSE_PATTERNS, "/", "/a"), "refused");
        check_text(owners(CHOOSE_PATTERNS, "a,,b", "/a"), "refused");
}

static void a_user_cannot_pose_as_a_unit(void)
{
        check_text(owners(CHOOSE_UNITS, "a\\x2db", "/system.slice/a\\x2db.service/c"),
                   "/system.slice/a\\x2db.service");
        check_text(owners(CHOOSE_UNITS, "user.slice", "/user.slice/user@1.service"), "/user.slice");
        check_text(owners(CHOOSE_UNITS, "dbus", "/user.slice/user@1.service/app.slice/dbus.service"), "");
        check_text(owners(CHOOSE_UNITS, "a/b", "/a/b"), "refused");
}

static void a_process_has_one_service_or_container(void)
{
        check_text(owners(CHOOSE_SERVICES, NULL, "/s.slice/a.service/b/c"), "/s.slice/a.service");
        check_text(owners(CHOOSE_SERVICES, NULL, "/a.service/b.service"), "/a.service/b.service");
        check_text(owners(CHOOSE_SERVICES, NULL, "/s.slice/docker-" ID ".scope/c"),
                   "/s.slice/docker-" ID ".scope");
        check_text(owners(CHOOSE_SERVICES, NULL, "/lxc/101/ns/init.scope"), "/lxc/101");
        check_text(owners(CHOOSE_SERVICES, NULL, "/jail/a/s.slice/a.service/b"), "/jail/a/s.slice/a.service");
        check_text(owners(CHOOSE_SERVICES, NULL, "/u.slice/session-1.scope"), "/u.slice/session-1.scope");
}

static void series_have_safe_labels_and_no_repeats(void)
{
        struct cgroup_sum *sums[] = {
                &(struct cgroup_sum){ "/a.service/docker-" ID ".scope", .totals = { 1500000000 } },
                &(struct cgroup_sum){ "/\"\x01", .totals = { 1000000000 } },
                &(struct cgroup_sum){ "/\"\\x01", .totals = { 2000000000 } },
        };
        const struct cgroup_counts counts = {
                .n_counters = 1,
                .counters = { { { .encoding.excludes = PMUD_EXCLUDES_KERNEL }, .name = "t", 1, "ns" } },
                .sums = sums,
                .n_sums = ARRAY_SIZE(sums),
        };
        CLEANUP(report_clear) struct report report = { 0 };
        char scrape[4096] = "";
        FILE *out = fmemopen(scrape, sizeof(scrape), "w");

        check_equal(cgroup_counts_report(&counts, true, &report), 0);
        prometheus_write_cgroups(&report, out);
        fclose(out);
        check_contains(scrape,
                       "pmud_cgroup_total{service=\"a.service\",container=\"0123456789ab\","
                       "cgroup=\"/a.service/docker-" ID ".scope\",event=\"t\",unit=\"seconds\"} 1.5\n"
                       "pmud_cgroup_total{cgroup=\"/\\\"\\\\x01\",event=\"t\",unit=\"seconds\"} 1\n#");
}

static const struct test_case cases[] = {
        UNIT_CASE(patterns_match_paths_or_names),
        UNIT_CASE(a_user_cannot_pose_as_a_unit),
        UNIT_CASE(a_process_has_one_service_or_container),
        UNIT_CASE(series_have_safe_labels_and_no_repeats),
};

int main(int argc, char **argv)
{
        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
