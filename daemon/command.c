#include <string.h>
#include <sys/wait.h>

#include "daemon/command.h"

void command_note_inheritance(struct inheritance *inheritance)
{
        sigprocmask(SIG_SETMASK, NULL, &inheritance->blocked);
        sigaction(SIGPIPE, NULL, &inheritance->broken_pipe);
        sigaction(SIGCHLD, NULL, &inheritance->child);
        getrlimit(RLIMIT_NOFILE, &inheritance->files);
        getrlimit(RLIMIT_MEMLOCK, &inheritance->locked_memory);
}

pid_t command_start(char **command, const char *socket, const struct inheritance *inheritance,
                    struct pmud_error *error)
{
        CLEANUP(freep) char *absolute = realpath(socket, NULL);
        pid_t pid = fork();

        if (pid != 0)
                return pid < 0 ? pmud_fail_system(error, -errno, "start the command") : pid;

        sigaction(SIGPIPE, &inheritance->broken_pipe, NULL);
        sigaction(SIGCHLD, &inheritance->child, NULL);
        sigprocmask(SIG_SETMASK, &inheritance->blocked, NULL);
        setrlimit(RLIMIT_NOFILE, &inheritance->files);
        setrlimit(RLIMIT_MEMLOCK, &inheritance->locked_memory);
        if (setenv("PMUD_SOCKET", absolute ?: socket, true) == 0)
                execvp(command[0], command);

        int code = errno;
        fprintf(stderr, "pmud: cannot run %s: %s\n", command[0], strerror(code));
        _exit(EXIT_CODE_OF_EXEC(code));
}

int command_status(pid_t pid)
{
        int status;

        return waitpid(pid, &status, WNOHANG) == pid ? EXIT_CODE_OF_STATUS(status) : -1;
}
