/* Runs the checks of selftest/ on each kind of core and then across them, and gives the verdict. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "client/pmuctl/selftest/selftest.h"
#include "client/pmuctl/verbs/verbs.h"

#define CHECK_SECONDS 60
#define TRIES 3

/* A check has exactly one of the two functions. */
struct check {
        const char *name;
        void (*on_core)(const struct tested_core *core, struct outcome *outcome);
        void (*on_migration)(const struct migration *migration, struct outcome *outcome);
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

static const struct check migration_checks[] = {
        { "migration", .on_migration = check_migration },
        { "migration-in-read", .on_migration = check_migration_in_read },
};

struct selftest {
        struct printout printout;
        struct outcome *outcome; /* shared with the process of each check */
        struct tested_core cores[PMUD_MAX_KINDS];
        struct migration migration;
        bool counted;              /* some loop gave the right count */
        struct pmud_error refusal; /* the first refused lease, to explain it if nothing was counted */
};

static void selftest_clear(struct selftest *test)
{
        printout_clear(&test->printout);
        if (test->outcome)
                munmap(test->outcome, sizeof(*test->outcome));
}

static int run_in_child(struct selftest *test, const struct check *check, const struct tested_core *core,
                        struct pmud_error *error)
{
        struct outcome *outcome = memset(test->outcome, 0, sizeof(*outcome));
        pid_t pid = fork();
        int status;

        if (pid < 0)
                return pmud_fail_system(error, -errno, "start a check");
        if (pid == 0) {
                alarm(CHECK_SECONDS);
                if (check->on_migration)
                        check->on_migration(&test->migration, outcome);
                else if (move_to_cpu(core->cpu, outcome))
                        check->on_core(core, outcome);
                _exit(EXIT_SUCCESS);
        }
        if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
                return pmud_fail_system(error, -errno, "wait for a check");

        if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
                outcome_fail(outcome, "it did not end in %d seconds", CHECK_SECONDS);
        else if (WIFSIGNALED(status))
                outcome_fail(outcome, "it died of signal %d (%s)", WTERMSIG(status),
                             strsignal(WTERMSIG(status)));
        else if (WEXITSTATUS(status) != EXIT_SUCCESS)
                outcome_fail(outcome, "it ended with status %d", WEXITSTATUS(status));
        return 0;
}

/*
 * Feeds come and go. A check that failed while the ledger changed was compared with stale figures, and is
 * repeated.
 */
static int run_on_core(struct selftest *test, const struct check *check, struct tested_core *core,
                       struct pmud_error *error)
{
        int r = core_read_ledger(core, error);

        for (unsigned tries = 1; r >= 0; tries++) {
                struct ledger_view before = core->ledger;

                r = run_in_child(test, check, core, error);
                if (r >= 0 && tries > 1)
                        outcome_note(test->outcome, "try %u, since the ledger changed", tries);
                if (r < 0 || test->outcome->verdict != VERDICT_FAILED || tries == TRIES)
                        break;
                r = core_read_ledger(core, error);
                if (core->ledger.free == before.free && core->ledger.feeds == before.feeds)
                        break;
        }
        return r;
}

static void skip_check(struct selftest *test, const char *name, const char *pmu, const char *why)
{
        struct outcome outcome = { 0 };

        outcome_skip(&outcome, "%s", why);
        printout_add_check(&test->printout, name, pmu, &(struct cpus){ 0 }, &outcome);
}

static int test_core(struct selftest *test, struct tested_core *core, struct pmud_error *error)
{
        const struct outcome *outcome = test->outcome;
        const char *pmu = core->about->pmu;
        bool counts_user_mode = false;
        const char *why_skipped = NULL;
        struct cpus cpus = { 0 };

        if (core->cpu < 0)
                why_skipped = "pmuctl may not run on any CPU of this PMU";
        pmud_cpus_add(&cpus, core->cpu);

        for (const struct check *check = core_checks; check < core_checks + ARRAY_SIZE(core_checks);
             check++) {
                if (why_skipped) {
                        skip_check(test, check->name, pmu, why_skipped);
                        continue;
                }

                int r = run_on_core(test, check, core, error);
                if (r < 0)
                        return r;
                printout_add_check(&test->printout, check->name, pmu, &cpus, outcome);

                bool passed = outcome->verdict == VERDICT_PASSED;
                if (check->on_core == check_instructions)
                        core->counts_instructions = passed;
                if (check->on_core == check_user_mode)
                        counts_user_mode = passed;
                if (check->on_core == check_instructions || check->on_core == check_cycles)
                        test->counted |= passed;
                if (!test->refusal.code)
                        test->refusal = outcome->refusal;
                /* The daemon names no method for a PMU that it has given up on. The first check says why. */
                if (!core->about->method)
                        why_skipped = "the daemon grants no lease on this PMU";
        }

        if (!why_skipped) {
                test->migration.core = core;
                test->migration.cpus[test->migration.n_cpus++] = core->cpu;
                test->migration.counts_instructions &= counts_user_mode;
        }
        return 0;
}

static int test_migration(struct selftest *test, struct pmud_error *error)
{
        struct migration *migration = &test->migration;
        const char *pmu = migration->n_cpus == 1 ? migration->core->about->pmu : NULL;
        struct cpus cpus = { 0 };

        if (migration->n_cpus == 1 && migration->core->second_cpu >= 0)
                migration->cpus[migration->n_cpus++] = migration->core->second_cpu;
        for (unsigned i = 0; i < migration->n_cpus; i++)
                pmud_cpus_add(&cpus, migration->cpus[i]);

        for (size_t i = 0; i < ARRAY_SIZE(migration_checks); i++) {
                if (migration->n_cpus < 2) {
                        skip_check(test, migration_checks[i].name, pmu,
                                   "pmuctl can count on fewer than two CPUs");
                        continue;
                }

                int r = run_in_child(test, &migration_checks[i], NULL, error);
                if (r < 0)
                        return r;
                printout_add_check(&test->printout, migration_checks[i].name, pmu, &cpus, test->outcome);
        }
        return 0;
}

/* `common` has what the cores share. */
static int test_machine(struct selftest *test, const Pmud__Wire__Status *status,
                        const struct tested_core *common, struct pmud_error *error)
{
        if (status->n_cores > PMUD_MAX_KINDS)
                return pmud_fail_protocol(error);
        if (status->n_cores == 0) {
                pmud_fail(&test->refusal, -EOPNOTSUPP, "no-pmu", "%s",
                          status->note ?: "this machine has no core PMU; see pmuctl pmus");
                skip_check(test, core_checks[0].name, NULL, test->refusal.message);
                return 0;
        }

        test->migration.counts_instructions = true;
        for (size_t i = 0; i < status->n_cores; i++) {
                struct tested_core *core = &test->cores[i];

                *core = *common;
                core->about = status->cores[i];

                int r = core_choose_cpus(core, error);
                if (r < 0)
                        return r;
                printout_add_core(&test->printout, core);
                r = test_core(test, core, error);
                if (r < 0)
                        return r;
        }
        return test_migration(test, error);
}

static int give_verdict(const struct selftest *test, struct pmud_error *error)
{
        unsigned failed = test->printout.verdicts[VERDICT_FAILED];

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
                mmap(NULL, sizeof(*test.outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (shared == MAP_FAILED)
                return pmud_fail_memory(error);
        test.outcome = shared;
        printout_init(&test.printout);
        /* If pmuctl's parent left it ignored, waitpid could not tell how a check ended. */
        signal(SIGCHLD, SIG_DFL);

        const Pmud__Wire__Status *status = frame_reply(&reply)->status;
        host_read(&host, status);
        r = test_machine(&test, status, &(struct tested_core){ options, &host, &inspection }, error);
        if (r < 0)
                return r;

        int verdict = give_verdict(&test, error);
        r = printout_print(&test.printout, options, &host, status->version, verdict == 0, error);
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
