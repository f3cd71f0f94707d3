#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/file.h"
#include "proto/connection.h"
#include "tests/system/instance.h"

pid_t daemon_pid;

static char folder[] = "/tmp/pmud-test-XXXXXX";

int run_system_cases(int argc, char **argv, const struct test_case *cases, size_t n_cases)
{
        check(getenv("PMUD") && mkdtemp(folder));
        check_call(chmod(folder, 0755));

        int result = run_cases(argc, argv, cases, n_cases);
        if (result != 0)
                fprintf(stderr, "%s\n", output_of("cd %s && tail -n 30 */log", folder));
        output_of("rm -rf %s", folder);
        return result;
}

void spawn_instance(const char *policy, void (*prepare)(void))
{
        char here[PATH_MAX];

        /* Open to all, since `prepare` may change the user. */
        snprintf(here, sizeof(here), "%s/%d", folder, (int)getpid());
        check(mkdir(here, 0777) == 0 || errno == EEXIST);
        check_call(chmod(here, 0777));
        check_call(setenv("PMUD_SOCKET", text("%s/socket", here), true));

        FILE *config = fopen(text("%s/pmud.conf", here), "we");
        check(config && fprintf(config, "[counters]\nrecorder = no\n%s", policy) >= 0 && fclose(config) == 0);

        check_call(daemon_pid = fork());
        if (daemon_pid > 0)
                return;

        const char *argv[] = {
                "pmud",
                "--no-switch",
                "--allow=all",
                "--socket",
                wire_socket_path(),
                "--config",
                text("%s/pmud.conf", here),
                NULL,
        };
        int program = open(getenv("PMUD") ?: "build/pmud", O_PATH | O_CLOEXEC);

        check_call(dup2(open(text("%s/log", here), O_WRONLY | O_CREAT | O_CLOEXEC, 0644), STDERR_FILENO));
        if (prepare)
                prepare();
        fexecve(program, (char **)argv, environ);
        fail("cannot run $PMUD: %m");
}

void await_instance(void)
{
        for (unsigned waited = 0; waited < PATIENCE_MS; waited += 5, sleep_ms(5)) {
                int fd = pmud_connect(NULL, PATIENCE_MS, NULL);

                if (fd >= 0) {
                        close(fd);
                        check_soon(daemon_status()->connections == 1);
                        return;
                }
                check_equal(waitpid(daemon_pid, NULL, WNOHANG), 0);
        }
        fail("pmud does not listen");
}

void start_instance(void)
{
        spawn_instance("", NULL);
        await_instance();
}

void stop_instance(void)
{
        check_call(kill(daemon_pid, SIGTERM));
        await_child(daemon_pid);
}

static bool may_count(long most_paranoid)
{
        long level;

        check_equal(pmud_file_read_long(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", &level), 0);
        return geteuid() == 0 || level <= most_paranoid;
}

void need_own_counts(void)
{
        if (!may_count(2))
                skip("perf_event_paranoid lets this user count nothing");
}

bool has_tsc_feed(void)
{
        return access("/sys/bus/event_source/devices/msr/events/tsc", F_OK) == 0 && may_count(0);
}

void need_tsc_feed(void)
{
        if (!has_tsc_feed())
                skip("there is no " TSC " that this user may count");
}

const Pmud__Wire__Status *daemon_status(void)
{
        /* One connection for good, so that asking leaves the balance as it is. */
        static struct frame frame;
        static int socket;
        static pid_t owner;

        if (owner != getpid()) {
                socket = wire_connect();
                owner = getpid();
        }
        return wire_status(socket, &frame);
}

unsigned count_fds(pid_t pid, const char *kind)
{
        CLEANUP(closedirp) DIR *fds = opendir(text("/proc/%d/fd", (int)pid));
        unsigned count = 0;

        check(fds);
        for (const struct dirent *entry; (entry = readdir(fds));) {
                char link[256] = "";

                count += readlinkat(dirfd(fds), entry->d_name, link, sizeof(link) - 1) > 0 &&
                         (!kind || strstr(link, kind));
        }
        return count;
}

unsigned count_pages(pid_t pid)
{
        CLEANUP(fclosep) FILE *maps = fopen(text("/proc/%d/maps", (int)pid), "re");
        unsigned count = 0;
        char line[512];

        check(maps);
        while (fgets(line, sizeof(line), maps))
                count += strstr(line, "[perf_event]") || strstr(line, "/memfd:");
        return count;
}

uint64_t process_status(pid_t pid, const char *key)
{
        char status[8192];

        check_call(pmud_file_read(AT_FDCWD, text("/proc/%d/status", (int)pid), status, sizeof(status)));

        const char *line = strstr(status, text("\n%s:", key));
        check(line);
        return strtoull(strchr(line, ':') + 1, NULL, 10);
}

/* The recorder makes spare tables at its own pace. Those that it has given out show in the accounts' bytes.
 */
static unsigned count_client_fds(void)
{
        unsigned maps, all;

        do {
                maps = count_fds(daemon_pid, "bpf-map");
                all = count_fds(daemon_pid, NULL);
        } while (maps != count_fds(daemon_pid, "bpf-map"));
        return all - maps;
}

struct balance daemon_balance(void)
{
        const Pmud__Wire__Status *status = daemon_status();
        uint64_t connections = 0, leases = 0, feeds = 0, memory = 0;
        struct balance balance;

        for (size_t i = 0; i < status->n_accounts; i++) {
                connections += status->accounts[i]->connections;
                leases += status->accounts[i]->leases;
                feeds += status->accounts[i]->feeds;
                memory += status->accounts[i]->memory;
        }

        snprintf(balance.text, sizeof(balance.text),
                 "%u fds, %u pages; %u leases, %u feeds on %u counters, %u regions, %u clients, %u "
                 "connections; "
                 "%zu accounts with %" PRIu64 " connections, %" PRIu64 " leases, %" PRIu64 " feeds, %" PRIu64
                 " bytes",
                 count_client_fds(), count_pages(daemon_pid), status->leases, status->feeds,
                 status->feed_counters, status->regions, status->clients, status->connections,
                 status->n_accounts, connections, leases, feeds, memory);
        return balance;
}

void check_balance_at(const char *file, int line, const char *wanted)
{
        for (unsigned waited = 0; waited < PATIENCE_MS; waited += 5, sleep_ms(5))
                if (strcmp(daemon_balance().text, wanted) == 0)
                        return;
        check_text_at(file, line, daemon_balance().text, wanted, true);
}

void check_served(void)
{
        struct pmud_lease *lease = must_open("task-clock", 0);
        uint64_t first = must_read(lease, 0);

        check(must_read(lease, 0) > first);
        pmud_lease_close(lease);
}

static void run_under_fd_store(void)
{
        char *pmud = getenv("PMUD");

        check_call(chdir(dirname((char *)text("%s", wire_socket_path()))));
        check_call(execlp("python3", "python3", getenv("FD_STORE"), pmud, pmud, pmud, pmud, pmud, "--",
                          "--no-switch", "--allow=all", "--config", "pmud.conf", NULL));
}

pid_t nth_daemon(unsigned n)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/ready-%u", dirname((char *)text("%s", wire_socket_path())), n);
        check_soon(status_of(NULL, "test -s %s", path) == 0);
        return (pid_t)strtol(output_of("cat %s", path), NULL, 10);
}

void start_with_fd_store(void)
{
        start_policy_with_fd_store("");
}

void start_policy_with_fd_store(const char *policy)
{
        need_own_counts();
        spawn_instance(policy, run_under_fd_store);
        nth_daemon(1);
}

void crash_daemon(unsigned n)
{
        check_call(kill(nth_daemon(n), SIGKILL));
        nth_daemon(n + 1);
}
