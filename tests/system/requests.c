/*
 * A server with scopes, for the shell tests. Each request is a span of "request", tagged with its number from
 * 1. One of them takes a slow path of 200 ms, which has a scope of its own.
 *
 *      requests inline|forked COUNT SLOW
 *
 * With `forked`, each request has a process of its own.
 */
#include <err.h>
#include <pmud.h>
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

int main(int argc, char **argv)
{
        if (argc != 4)
                errx(2, "usage: requests inline|forked COUNT SLOW");

        unsigned long count = strtoul(argv[2], NULL, 10), slow = strtoul(argv[3], NULL, 10);
        for (unsigned long number = 1; number <= count; number++)
                (strcmp(argv[1], "forked") == 0 ? serve_in_child : serve)(number, slow);
        return 0;
}
