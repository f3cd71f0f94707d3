/* Chooses the cases, runs each beside its root process, and reports. */
#include <fnmatch.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cpus.h"
#include "tests/harness/harness.h"
#include "tests/harness/stage.h"

#define CASE_SECONDS 600
#define MOST_RUNS 3

bool board_is_exact;
bool board_is_inline = true;
struct stage *stage;
int stage_bell = -1;

static struct cpus first_cpus;

/* The first verdict stands, whichever thread or process of the case gives it. */
static bool claim(enum verdict verdict)
{
        enum verdict none = VERDICT_NONE;

        return atomic_compare_exchange_strong(&stage->verdict, &none, verdict);
}

void fail_at(const char *file, int line, const char *format, ...)
{
        char why[sizeof(stage->why)];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(why, sizeof(why), format, arguments);
        va_end(arguments);
        if (!stage)
                printf("Bail out! %s\n", why);
        else if (claim(VERDICT_FAIL))
                snprintf(stage->why, sizeof(stage->why), "%s:%d: %s", basename(file), line, why);
        _exit(1);
}

void skip(const char *why)
{
        if (claim(VERDICT_SKIP))
                snprintf(stage->why, sizeof(stage->why), "%s", why);
        _exit(0);
}

void pass(void)
{
        claim(VERDICT_PASS);
        _exit(0);
}

void needs_every_return(void)
{
        stage->may_run_again = true;
}

void note(const char *format, ...)
{
        size_t used = strlen(stage->notes);
        char line[512];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(line, sizeof(line), format, arguments);
        va_end(arguments);
        snprintf(stage->notes + used, sizeof(stage->notes) - used, "%s\n", line);
}

void check_range_at(const char *file, int line, const char *what, int64_t value, int64_t low, int64_t high)
{
        if (value >= low && value <= high)
                return;
        if (low == high)
                fail_at(file, line, "%s is %jd, not %jd", what, (intmax_t)value, (intmax_t)low);
        fail_at(file, line, "%s is %jd, not %jd to %jd", what, (intmax_t)value, (intmax_t)low,
                (intmax_t)high);
}

void check_text_at(const char *file, int line, const char *got, const char *wanted, bool whole)
{
        if (whole ? strcmp(got, wanted) != 0 : !strstr(got, wanted))
                fail_at(file, line, "wanted%s: %s\ngot: %s", whole ? "" : " a part", wanted, got);
}

int nth_cpu(unsigned n)
{
        CPUS_FOREACH(cpu, &first_cpus)
                if (n-- == 0)
                        return cpu;
        fail("too few CPUs");
}

/*
 * LeakSanitizer's own check comes at exit(), which a case never reaches. Without the sanitizer this is NULL.
 */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((weak)) int __lsan_do_recoverable_leak_check(void);

static void run_case(const struct test_case *test)
{
        alarm(CASE_SECONDS);
        if ((test->flags & TWO_CPUS) && pmud_cpus_count(&first_cpus) < 2)
                skip("one CPU");
        if (!(test->flags & AS_ROOT) && geteuid() == 0)
                become(NOBODY);
        if (test->set_up)
                test->set_up();
        test->run();
        stage->may_run_again = false;
        if (test->tear_down)
                test->tear_down();
        if ((test->flags & NO_LEAKS) && __lsan_do_recoverable_leak_check &&
            __lsan_do_recoverable_leak_check())
                fail("the case leaked memory; the sanitizer's report is on standard error");
        pass();
}

/* Runs the case and its root process, and returns the status of the one that ended first. */
static int supervise(const struct test_case *test)
{
        int bell[2], status = 0;
        pid_t root, child, ended;

        check_call(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, bell));
        check_call(root = fork());
        if (root == 0) {
                setpgid(0, 0);
                root_serve(bell[0]);
        }
        setpgid(root, root);
        check_call(child = fork());
        if (child == 0) {
                setpgid(0, root);
                stage_bell = bell[1];
                run_case(test);
        }
        setpgid(child, root);
        do
                ended = wait(&status);
        while (ended > 0 && ended != root && ended != child);

        kill(-root, SIGKILL);
        while (waitpid(-root, NULL, 0) > 0)
                continue;
        close(bell[0]);
        close(bell[1]);
        root_restore_settings();
        return status;
}

static void comment(char *lines)
{
        for (char *rest, *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
                printf("# %s\n", line);
}

/* Only a failed check is a reason to run the case again, and a crash is none. Returns the last status. */
static int run_until_decided(const struct test_case *test)
{
        for (unsigned run = 1;; run++) {
                memset(stage, 0, sizeof(*stage));

                int status = supervise(test);
                if (stage->verdict != VERDICT_FAIL || !stage->may_run_again || run == MOST_RUNS)
                        return status;
                printf("# %s runs again after:\n", test->name);
                comment(stage->why);
        }
}

static bool report(unsigned number, const struct test_case *test, int status)
{
        bool ok = stage->verdict == VERDICT_PASS || stage->verdict == VERDICT_SKIP;

        printf("%sok %u - %s", ok ? "" : "not ", number, test->name);
        if (stage->verdict == VERDICT_SKIP)
                printf(" # SKIP %s", stage->why);
        printf("\n");
        if (stage->verdict == VERDICT_FAIL)
                comment(stage->why);
        else if (!ok && WIFSIGNALED(status))
                printf("# %s\n", WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status)));
        else if (!ok)
                printf("# exited with status %d\n", WEXITSTATUS(status));
        comment(stage->notes);
        return ok;
}

static bool is_chosen(const struct test_case *test, char **patterns)
{
        if ((test->flags & (board_is_exact ? NOT_EXACT : EXACT)) ||
            ((test->flags & INLINE) && !board_is_inline) ||
            ((test->flags & TWO_CPUS) && board_is_exact && pmud_cpus_count(&first_cpus) < 2))
                return false;
        for (; *patterns && **patterns == '!'; patterns++)
                if (fnmatch(*patterns + 1, test->name, 0) == 0)
                        return false;
        for (char **pattern = patterns; *pattern; pattern++)
                if (fnmatch(*pattern, test->name, 0) == 0)
                        return true;
        return !*patterns && !(test->flags & BY_NAME);
}

/* Every pattern must match a case, or one that is renamed would stop running, unnoticed. */
static void check_patterns(char **patterns, const struct test_case *cases, size_t n_cases)
{
        for (; *patterns; patterns++) {
                size_t i = 0;

                while (i < n_cases && fnmatch(*patterns + (**patterns == '!'), cases[i].name, 0) != 0)
                        i++;
                if (i == n_cases)
                        fail("no case matches %s", *patterns);
        }
}

int run_cases(int argc, char **argv, const struct test_case *cases, size_t n_cases)
{
        unsigned number = 0, failures = 0;

        setvbuf(stdout, NULL, _IOLBF, 0);
        for (argv++; *argv && **argv == '-'; argv++) {
                if (strcmp(*argv, "--exact") == 0)
                        board_is_exact = true;
                else if (strcmp(*argv, "--by-read") == 0)
                        board_is_inline = false;
                else
                        fail("unknown option %s; use --exact or --by-read", *argv);
        }
        check_patterns(argv, cases, n_cases);
        check_equal(pmud_cpus_get_affinity(&first_cpus, 0), 0);
        check_call(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
        check_call(prctl(PR_SET_CHILD_SUBREAPER, 1));
        stage = shared_memory(sizeof(*stage));

        for (size_t i = 0; i < n_cases; i++) {
                if (!is_chosen(&cases[i], argv))
                        continue;
                failures += !report(++number, &cases[i], run_until_decided(&cases[i]));
        }
        if (number == 0)
                printf("Bail out! no case was chosen\n");
        else
                printf("1..%u\n", number);
        return failures > 0 || number == 0;
}
