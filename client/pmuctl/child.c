#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "client/pmuctl/child.h"
#include "client/pmuctl/verb.h"

static const int passed_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
static struct sigaction saved_actions[ARRAY_SIZE(passed_signals)];
static volatile sig_atomic_t running_pidfd = -1, command_pid;

static void pass_signal(int number, siginfo_t *info, void *context)
{
        int saved = errno;

        /* The terminal's signals have reached the whole process group. */
        if (info->si_code != SI_KERNEL)
                syscall(SYS_pidfd_send_signal, running_pidfd, number, NULL, 0);
        errno = saved;
}

static _Noreturn void hold_then_exec(char **command, int channel)
{
        char go;

        if (TEMP_FAILURE_RETRY(recv(channel, &go, sizeof(go), 0)) != sizeof(go))
                _exit(EXIT_FAILURE);
        execvp(command[0], command);

        int cause = errno;
        send(channel, &cause, sizeof(cause), MSG_NOSIGNAL);
        _exit(EXIT_CODE_OF_EXEC(cause));
}

int child_fork(struct child *child, char **command, void (*prepare)(int channel, const void *context),
               const void *context, struct pmud_error *error)
{
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return pmud_fail_system(error, -errno, "start the command");

        CLEANUP(closep) int theirs = ends[1];
        child->channel = ends[0];
        child->name = command[0];

        /* If it came ignored, the kernel would throw the command's status away. */
        sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
        child->pid = fork();
        if (child->pid < 0)
                return pmud_fail_system(error, -errno, "start the command");
        if (child->pid == 0) {
                signal(SIGCHLD, inherited);
                closep(&child->channel);
                if (prepare)
                        prepare(theirs, context);
                hold_then_exec(command, theirs);
        }

        child->pidfd = (int)syscall(SYS_pidfd_open, child->pid, 0);
        return child->pidfd < 0 ? pmud_fail_system(error, -errno, "watch the command") : 0;
}

void child_pass_socket(const char *socket)
{
        if (!socket)
                return;

        /* The command may change its directory. */
        CLEANUP(freep) char *whole = realpath(socket, NULL);
        bool fits = whole && strlen(whole) < sizeof((struct sockaddr_un){ 0 }.sun_path);
        setenv("PMUD_SOCKET", fits && socket[0] != '/' ? whole : socket, true);
}

/* The command itself is left for child_wait(), which needs its status. */
static void collect_orphans(int number)
{
        int saved = errno;

        for (;;) {
                siginfo_t ended = { 0 };

                if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) < 0 || ended.si_pid == 0 ||
                    ended.si_pid == command_pid)
                        break;
                waitpid(ended.si_pid, NULL, WNOHANG);
        }
        errno = saved;
}

void child_adopt_orphans(const struct child *child)
{
        struct sigaction collect = { .sa_handler = collect_orphans, .sa_flags = SA_RESTART | SA_NOCLDSTOP };
        sigset_t set;

        command_pid = child->pid;
        sigaction(SIGCHLD, &collect, NULL);
        sigemptyset(&set);
        sigaddset(&set, SIGCHLD);
        sigprocmask(SIG_UNBLOCK, &set, NULL);
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
}

bool child_exec(struct child *child)
{
        struct sigaction pass = { .sa_sigaction = pass_signal, .sa_flags = SA_SIGINFO | SA_RESTART };
        int cause;

        running_pidfd = child->pidfd;
        for (size_t i = 0; i < ARRAY_SIZE(passed_signals); i++)
                sigaction(passed_signals[i], &pass, &saved_actions[i]);

        send(child->channel, "", 1, MSG_NOSIGNAL);
        if (TEMP_FAILURE_RETRY(recv(child->channel, &cause, sizeof(cause), 0)) != sizeof(cause))
                return true;
        say("cannot run %s: %s", child->name, strerror(cause));
        return false;
}

int child_wait(struct child *child)
{
        int status = W_EXITCODE(EXIT_FAILURE, 0);

        TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
        child->pid = 0;
        for (size_t i = 0; running_pidfd >= 0 && i < ARRAY_SIZE(passed_signals); i++)
                sigaction(passed_signals[i], &saved_actions[i], NULL);
        running_pidfd = -1;
        return EXIT_CODE_OF_STATUS(status);
}

void child_clear(struct child *child)
{
        if (child->pid > 0) {
                kill(child->pid, SIGKILL);
                child_wait(child);
        }
        closep(&child->pidfd);
        closep(&child->channel);
}
