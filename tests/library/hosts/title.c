/*
 * Overwrites its title and clears its environment, as nginx does, and then runs a scope. It loads the library
 * in argv[1] "before" or "after" that. In the second case it keeps $PMUD_SOCKET, which the library cannot
 * guess.
 */
#include <dlfcn.h>
#include <pmud.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
        char path[4096], socket[4096];

        if (argc != 3 || !getenv("PMUD_SOCKET"))
                return 1;
        snprintf(path, sizeof(path), "%s", argv[1]);
        snprintf(socket, sizeof(socket), "%s", getenv("PMUD_SOCKET"));

        void *library = strcmp(argv[2], "before") == 0 ? dlopen(path, RTLD_NOW) : NULL;
        snprintf(argv[0], argv[2] - argv[0], "server: worker process 10.0.0.1(4711)");
        clearenv();
        if (!library && (setenv("PMUD_SOCKET", socket, true) < 0 || !(library = dlopen(path, RTLD_NOW))))
                return 1;

        struct pmud_span span;
        ((__typeof__(pmud_span_begin) *)dlsym(library, "pmud_span_begin"))(&span, "request");
        ((__typeof__(pmud_span_end) *)dlsym(library, "pmud_span_end"))(&span);
        return 0;
}
