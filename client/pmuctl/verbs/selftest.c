/* Runs the checks of selftest/ on each kind of core and then across them, and gives the verdict. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "client/pmuctl/selftest/checks.h"
#include "client/pmuctl/selftest/report.h"
#include "client/pmuctl/verb.h"

#define CHECK_SECONDS 60
#define TRIES 3

/* It has one of the two functions. */
struct check {
        const char *name;
        void (*on_core)(const struct target *target, struct result *result);
        void (*on_route)(const struct route *route, struct result *result);
};

static const struct check core_checks[] = {
        { "cycles", check_cycles },
        { "instructions", check_instructions },
        { "user-mode", check_user_mode },
        { "inline", check_inline },
        { "inline-sleep", check_inline_sleep },
        { "general", check_general },
        { "fixed", check_fixed },
        { "one-more", check_one_more },
        { "no-spare", check_no_spare },
        { "pinned-group", check_pinned_group },
};

static const struct check route_checks[] = {
        { "migration", .on_route = check_migration },
        { "migration-in-read", .on_route = check_migration_in_read },
};

struct selftest {
        struct report report;
        struct result *result; /* shared with the process of each check */
        struct target targets[PMUD_MAX_KINDS];
        struct route route;
        bool counted;              /* some loop gave the right count */
        struct pmud_error refusal; /* the first, which says why if none did */
};

static void selftest_clear(struct selftest *test)
{
        report_clear(&test->report);
        if (test->result)
                munmap(test->result, sizeof(*test->result));
}

static int run_in_child(struct selftest *test, const struct check *check, const struct target *target,
                        struct pmud_error *error)
{
        struct result *result = memset(test->result, 0, sizeof(*result));
        pid_t pid = fork();
        int status;

        if (pid < 0)
                return pmud_fail_system(error, -errno, "start a check");
        if (pid == 0) {
                alarm(CHECK_SECONDS);
                if (check->on_route)
                        check->on_route(&test->route, result);
                else if (move_to_cpu(target->cpu, result))
                        check->on_core(target, result);
                _exit(EXIT_SUCCESS);
        }
        if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
                return pmud_fail_system(error, -errno, "wait for a check");

        if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
                result_fail(result, "it did not end in %d seconds", CHECK_SECONDS);
        else if (WIFSIGNALED(status))
                result_fail(result, "it died of signal %d (%s)", WTERMSIG(status),
                            strsignal(WTERMSIG(status)));
        else if (WEXITSTATUS(status) != EXIT_SUCCESS)
                result_fail(result, "it ended with status %d", WEXITSTATUS(status));
        return 0;
}

/* Feeds come and go. A check that failed while the ledger changed was held to stale figures, and is repeated.
 */
static int run_on_core(struct selftest *test, const struct check *check, struct target *target,
                       struct pmud_error *error)
{
        int r = target_read_ledger(target, &target->ledger, error);

        for (unsigned tries = 1; r >= 0; tries++) {
                struct ledger_view before = target->ledger;

                r = run_in_child(test, check, target, error);
                if (r >= 0 && tries > 1)
                        result_note(test->result, "try %u, since the ledger changed", tries);
                if (r < 0 || test->result->outcome != OUTCOME_FAILED || tries == TRIES)
                        break;
                r = target_read_ledger(target, &target->ledger, error);
                if (target->ledger.free == before.free && target->ledger.feeds == before.feeds)
                        break;
        }
        return r;
}

static void skip_check(struct selftest *test, const char *name, const char *pmu, const char *why)
{
        struct result result = { 0 };

        result_skip(&result, "%s", why);
        report_add_check(&test->report, name, pmu, &(struct cpus){ 0 }, &result);
}

static int test_core(struct selftest *test, struct target *target, struct pmud_error *error)
{
        const struct result *result = test->result;
        const char *pmu = target->core->pmu;
        bool counts_user_mode = false;
        const char *obstacle = NULL;
        struct cpus cpus = { 0 };

        if (target->cpu < 0)
                obstacle = "pmuctl may not run on any CPU of this PMU";
        pmud_cpus_add(&cpus, target->cpu);

        for (const struct check *check = core_checks; check < core_checks + ARRAY_SIZE(core_checks);
             check++) {
                if (obstacle) {
                        skip_check(test, check->name, pmu, obstacle);
                        continue;
                }

                int r = run_on_core(test, check, target, error);
                if (r < 0)
                        return r;
                report_add_check(&test->report, check->name, pmu, &cpus, result);

                bool passed = result->outcome == OUTCOME_PASSED;
                if (check->on_core == check_instructions)
                        target->counts_instructions = passed;
                if (check->on_core == check_user_mode)
                        counts_user_mode = passed;
                if (check->on_core == check_instructions || check->on_core == check_cycles)
                        test->counted |= passed;
                if (!test->refusal.code)
                        test->refusal = result->refusal;
                /* The daemon names no method for a PMU that it has given up on. The first check says why. */
                if (!target->core->method)
                        obstacle = "the daemon grants no lease on this PMU";
        }

        if (!obstacle) {
                test->route.target = target;
                test->route.cpus[test->route.n_cpus++] = target->cpu;
                test->route.counts_instructions &= counts_user_mode;
        }
        return 0;
}

static int test_route(struct selftest *test, struct pmud_error *error)
{
        struct route *route = &test->route;
        const char *pmu = route->n_cpus == 1 ? route->target->core->pmu : NULL;
        struct cpus cpus = { 0 };

        if (route->n_cpus == 1 && route->target->second_cpu >= 0)
                route->cpus[route->n_cpus++] = route->target->second_cpu;
        for (unsigned i = 0; i < route->n_cpus; i++)
                pmud_cpus_add(&cpus, route->cpus[i]);

        for (size_t i = 0; i < ARRAY_SIZE(route_checks); i++) {
                if (route->n_cpus < 2) {
                        skip_check(test, route_checks[i].name, pmu,
                                   "pmuctl can count on fewer than two CPUs");
                        continue;
                }

                int r = run_in_child(test, &route_checks[i], NULL, error);
                if (r < 0)
                        return r;
                report_add_check(&test->report, route_checks[i].name, pmu, &cpus, test->result);
        }
        return 0;
}

/* `common` has what the targets share. */
static int test_machine(struct selftest *test, const Pmud__Wire__Status *status, const struct target *common,
                        struct pmud_error *error)
{
        if (status->n_cores > PMUD_MAX_KINDS)
                return pmud_fail_protocol(error);
        if (status->n_cores == 0) {
                pmud_fail(&test->refusal, -EOPNOTSUPP, "no-pmu", "%s",
                          status->note ?: "this machine has no core PMU; see pmuctl pmus");
                skip_check(test, core_checks[0].name, NULL, test->refusal.message);
                return 0;
        }

        test->route.counts_instructions = true;
        for (size_t i = 0; i < status->n_cores; i++) {
                struct target *target = &test->targets[i];

                *target = *common;
                target->core = status->cores[i];

                int r = target_choose_cpus(target, error);
                if (r < 0)
                        return r;
                report_add_core(&test->report, target);
                r = test_core(test, target, error);
                if (r < 0)
                        return r;
        }
        return test_route(test, error);
}

static int give_verdict(const struct selftest *test, struct pmud_error *error)
{
        unsigned failed = test->report.outcomes[OUTCOME_FAILED];

        if (failed > 0)
                return pmud_fail(
                        error, -EIO, "selftest",
                        "%u check%s failed; unless the notes explain it, send this report to pmud's bug tracker",
                        failed, failed == 1 ? "" : "s");
        if (test->counted)
                return 0;
        if (test->refusal.code)
                return pmud_fail(error, test->refusal.code, test->refusal.reason,
                                 "no count could be checked: %s", test->refusal.message);
        return pmud_fail(error, -EOPNOTSUPP, "selftest", "no count could be checked; the report says why");
}

static int run(const struct options *options, struct pmud_error *error)
{
        CLEANUP(inspection_close) struct inspection inspection = { 0 };
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        CLEANUP(selftest_clear) struct selftest test = { 0 };
        struct host host;
        int r = ask_status(options, &reply, error);

        if (r >= 0)
                r = inspection_open(&inspection, options, error);
        if (r < 0)
                return r;

        void *shared =
                mmap(NULL, sizeof(*test.result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (shared == MAP_FAILED)
                return pmud_fail_memory(error);
        test.result = shared;
        report_init(&test.report);
        host_read(&host);
        /* If pmuctl's parent left it ignored, waitpid could not tell how a check ended. */
        signal(SIGCHLD, SIG_DFL);

        const Pmud__Wire__Status *status = frame_reply(&reply)->status;
        r = test_machine(&test, status, &(struct target){ options, &host, &inspection }, error);
        if (r < 0)
                return r;

        int verdict = give_verdict(&test, error);
        r = report_print(&test.report, options, &host, status->version, verdict == 0, error);
        return r < 0 ? r : verdict;
}

const struct verb verb_selftest = {
        .name = "selftest",
        .summary = "check this machine's counts, and print a report for a bug tracker",
        .help = "On each kind of core, checks counts against loops of known length, inline reads against\n"
                "read(2), and the ledger's counters against the kernel's. Then it carries one lease across\n"
                "them all. It needs no privilege and changes no setting; root gets one check more. The\n"
                "report names no host or user. It exits with 1 if a check fails, and never with 0 unless a\n"
                "count was checked.\n",
        .options = OPTION_JSON,
        .run = run,
};
