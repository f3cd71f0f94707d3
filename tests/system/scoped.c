/*
 * A client with scopes for the shell tests:
 *
 *      scoped STEP...
 *
 *      COUNT           so many spans of "request"
 *      names=COUNT     a span for each of so many names, n0, n1 ...
 *      long            a span whose name is too long
 *      workers=COUNT   so many children, one after another, each with ten spans of "request"
 *      user=UID        later children become that user first
 *      wait            prints a line, and waits for SIGUSR1
 *      leave           the main thread ends, and another takes the remaining steps
 */
#include <err.h>
#include <grp.h>
#include <pmud.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/util.h"

static sigset_t go;
static uid_t worker_uid;

static void run_spans(const char *name, unsigned long count)
{
        while (count--) {
                PMUD_SCOPE(name);
        }
}

static void run_workers(unsigned long count)
{
        for (int status; count--;) {
                pid_t pid = fork();

                if (pid == 0) {
                        if (worker_uid &&
                            (setgroups(0, NULL) < 0 || setgid(worker_uid) < 0 || setuid(worker_uid) < 0))
                                err(1, "cannot change the user");
                        run_spans("request", 10);
                        _exit(0);
                }
                if (pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0)
                        errx(1, "a worker has failed");
        }
}

static void *run_steps(void *steps)
{
        char name[2 * PMUD_MAX_NAME] = "";
        pthread_t thread;

        for (char **step = steps; *step; step++) {
                const char *equals = strchr(*step, '=');
                unsigned long number = strtoul(equals ? equals + 1 : *step, NULL, 10);

                if (strncmp(*step, "names=", 6) == 0)
                        for (unsigned long i = 0; i < number; i++) {
                                snprintf(name, sizeof(name), "n%lu", i);
                                run_spans(name, 1);
                        }
                else if (strcmp(*step, "long") == 0)
                        run_spans(memset(name, 'x', sizeof(name) - 1), 1);
                else if (strncmp(*step, "workers=", 8) == 0)
                        run_workers(number);
                else if (strncmp(*step, "user=", 5) == 0)
                        worker_uid = number;
                else if (strcmp(*step, "wait") == 0) {
                        puts("waiting");
                        sigwait(&go, &(int){ 0 });
                } else if (strcmp(*step, "leave") == 0) {
                        if (pthread_create(&thread, NULL, run_steps, step + 1) != 0)
                                errx(1, "cannot run a thread");
                        pthread_exit(NULL);
                } else
                        run_spans("request", number);
        }
        return NULL;
}

int main(int argc, char **argv)
{
        setlinebuf(stdout);
        sigemptyset(&go);
        sigaddset(&go, SIGUSR1);
        sigprocmask(SIG_BLOCK, &go, NULL);
        run_steps(argv + 1);
        return 0;
}
