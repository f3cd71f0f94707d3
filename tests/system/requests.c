/*
 * A server with scopes, for the shell tests. Each request is a span of "request", tagged with its number from
 * 1. One of them takes a slow path of 200 ms, which has a scope of its own.
 *
 *      requests inline|forked|thread COUNT SLOW
 *
 * With `forked`, each request has a process of its own. With `thread`, a second thread serves them all, once
 * the main thread has ended.
 */
#include <err.h>
#include <pmud.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SLOW_PATH_US 200000

static void serve(unsigned long number, unsigned long slow)
{
        pmud_tag(number);
        PMUD_SCOPE("request");

        if (number == slow) {
                PMUD_SCOPE("reload");
                usleep(SLOW_PATH_US);
        }
}

static void serve_in_child(unsigned long number, unsigned long slow)
{
        pid_t child = fork();
        int status;

        if (child == 0) {
                serve(number, slow);
                _exit(0);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
                errx(1, "cannot run a child");
}

static void *serve_all(void *arguments)
{
        char **argv = arguments;
        unsigned long count = strtoul(argv[2], NULL, 10), slow = strtoul(argv[3], NULL, 10);

        /* The link is gone once the main thread has left its namespaces, which is late in its exit. */
        while (strcmp(argv[1], "thread") == 0 && access("/proc/self/ns/mnt", F_OK) == 0)
                usleep(1000);
        for (unsigned long number = 1; number <= count; number++)
                (strcmp(argv[1], "forked") == 0 ? serve_in_child : serve)(number, slow);
        exit(0);
}

int main(int argc, char **argv)
{
        if (argc != 4)
                errx(2, "usage: requests inline|forked|thread COUNT SLOW");
        if (strcmp(argv[1], "thread") != 0)
                serve_all(argv);
        if (pthread_create(&(pthread_t){ 0 }, NULL, serve_all, argv) != 0)
                errx(1, "cannot run a thread");
        pthread_exit(NULL);
}
