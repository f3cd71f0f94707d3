/*
 * subject SCENE [LIBRARY]...: stops itself at known lines, for unwind.c. It is built with -O2 and no frame
 * pointers. Its #line directives keep those lines the same when this file is edited.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))
#define INLINED inline __attribute__((always_inline))
#define STOP() (sink += kill(getpid(), SIGSTOP))

static volatile long sink;
static int *volatile nowhere;

static INLINED void inner(void)
{
#line 1001
        STOP();
}

static INLINED void middle(void)
{
#line 1101
        inner();
}

static CALLED void outer(void)
{
#line 1201
        middle();
}

/* The return address of this call lies beyond the function. */
static CALLED _Noreturn void stop_for_good(void)
{
        for (;;)
                STOP();
}

static CALLED void end_with_call(void)
{
#line 1301
        stop_for_good();
}

static CALLED void recurse(long depth, size_t bytes) /* NOLINT(misc-no-recursion) */
{
        volatile char *room = alloca(bytes);

        room[0] = 0;
        if (depth > 0)
                recurse(depth - 1, bytes);
        else
                outer();
        sink += room[0];
}

static void on_signal(int number)
{
        outer();
        _exit(0);
}

static CALLED void crash(int *pointer)
{
#line 1401
        *pointer = 1;
}

static void *run_thread(void *unused)
{
        sink += raise(SIGSTOP);
        return NULL;
}

/* Runs through the PLT, the C library and the vDSO. alloca() makes its frame depend on a saved register. */
static CALLED void spin(void)
{
        struct timespec *now = alloca(sizeof(*now) + (size_t)sink);

        for (STOP();;)
                clock_gettime(CLOCK_MONOTONIC, now);
}

static CALLED void load(char **libraries)
{
        for (outer(); *libraries; libraries++) {
                void *library = dlopen(*libraries, RTLD_NOW);
                void (*run)(void (*)(void)) = library ? dlsym(library, "run") : NULL;

                if (!run)
                        _exit(1);
                run(outer);
                dlclose(library);
                outer();
        }
}

int main(int argc, char **argv)
{
        const char *scene = argv[1];
        pthread_t thread;

        /* Standard input stands for a file of regions. */
        if (mmap(NULL, 1, PROT_READ, MAP_SHARED, STDIN_FILENO, 0) == MAP_FAILED)
                return 1;
        signal(SIGSEGV, on_signal);
#line 2001
        strcmp(scene, "plain") == 0 ? outer() : (void)0;
        strcmp(scene, "last-call") == 0 ? end_with_call() : (void)0;
        strcmp(scene, "signal") == 0 ? crash(nowhere) : (void)0;
        strcmp(scene, "spin") == 0 ? spin() : (void)0;
        strcmp(scene, "load") == 0 ? load(argv + 2) : (void)0;
        strcmp(scene, "deep") == 0 ? recurse(400, 1 + (size_t)sink) : (void)0;
        strcmp(scene, "large") == 0 ? recurse(8, 8192 + (size_t)sink) : (void)0;
        if (strcmp(scene, "thread") == 0 && pthread_create(&thread, NULL, run_thread, NULL) == 0)
                pthread_join(thread, NULL);
        return (int)sink;
}
