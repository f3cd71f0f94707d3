/* <pmud/odph_perf.h>: one lease of `cycles` for each thread. */
#include <errno.h>
#include <pmud.h>
#include <pmud/odph_perf.h>
#include <pthread.h>

static __thread struct pmud_lease *cycles __attribute__((tls_model("initial-exec")));
static pthread_key_t thread_end;
static int key_error;

static int fail(int code)
{
        errno = -code;
        return -1;
}

/* The program's own key destructors may still read, so the close waits for the second round of them. */
static void close_at_thread_end(void *value)
{
        if (value != &thread_end || pthread_setspecific(thread_end, &key_error) != 0)
                odph_perf_counter_close();
}

static void create_key(void)
{
        key_error = pthread_key_create(&thread_end, close_at_thread_end);
}

int odph_perf_counter_open(void)
{
        static pthread_once_t once = PTHREAD_ONCE_INIT;

        /* A forked child holds its parent's lease, whose epoch reads as 0 there. */
        if (cycles && pmud_lease_epoch(cycles) != 0)
                return 0;
        odph_perf_counter_close();

        pthread_once(&once, create_key);
        int r = -(key_error ?: pthread_setspecific(thread_end, &thread_end));
        if (r == 0)
                r = pmud_lease_open(&cycles, "cycles", NULL, NULL);
        return r < 0 ? fail(r) : 0;
}

uint64_t odph_perf_counter_read(void)
{
        uint64_t value = 0;

        return cycles && pmud_read_one(cycles, 0, &value) == 0 ? value : UINT64_MAX;
}

int odph_perf_counter_write(uint64_t value)
{
        int r = cycles ? pmud_write(cycles, 0, value) : -EBADF;

        return r < 0 ? fail(r) : 0;
}

int odph_perf_counter_close(void)
{
        if (!cycles)
                return fail(-EBADF);
        pmud_lease_close(cycles);
        cycles = NULL;
        return 0;
}
