/*
 * For `--loop`: the program's first waits are in a signal handler, where any call of malloc ends the program
 * with status 3. Meanwhile another thread holds the lock of the dynamic loader, so a call of dlsym never
 * returns.
 */
#include <dlfcn.h>
#include <locale.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/select.h>
#include <unistd.h>

static volatile sig_atomic_t in_handler;

void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");

static void forbid_in_handler(void)
{
        if (in_handler)
                _exit(3);
}

void *malloc(size_t size)
{
        forbid_in_handler();
        return libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
        forbid_in_handler();
        return libc_calloc(count, size);
}

static sem_t has_lock;

/* The constructor of a plugin calls this, so it runs under the loader's lock. */
void hold_lock(void);

void hold_lock(void)
{
        sem_post(&has_lock);
        for (;;)
                pause();
}

static void *load(void *plugin)
{
        return dlopen(plugin, RTLD_NOW);
}

static void wait_twice(int number)
{
        in_handler = 1;
        poll(NULL, 0, 1);
        select(0, NULL, NULL, NULL, &(struct timeval){ .tv_usec = 1 });
        in_handler = 0;
}

int main(int argc, char **argv)
{
        pthread_t thread;

        if (argc != 2 || sem_init(&has_lock, 0, 0) < 0 || pthread_create(&thread, NULL, load, argv[1]) != 0)
                return 1;
        sem_wait(&has_lock);
        setlocale(LC_ALL, "");
        signal(SIGUSR1, wait_twice);
        /* For long enough that a daemon invites the thread. */
        for (int i = 0; i < 400; i++)
                raise(SIGUSR1);
        _exit(0);
}
