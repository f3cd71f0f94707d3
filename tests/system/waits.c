/*
 * A server with scopes, for the shell tests. Of its 2,000 requests, a few wait for a lock that the thread
 * "flusher" holds, and a few for that thread to write to a FIFO.
 *
 *      waits FIFO
 */
#include <err.h>
#include <fcntl.h>
#include <pmud.h>
#include <pthread.h>
#include <unistd.h>

#define ROUNDS 5
#define LOCK_US 60000
#define FIFO_US 30000

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t is_locked;
static int fifo;

static void *flush(void *unused)
{
        pthread_setname_np(pthread_self(), "flusher");
        for (int i = 0; i < ROUNDS; i++) {
                pthread_barrier_wait(&is_locked);
                pthread_mutex_lock(&table_lock);
                pthread_barrier_wait(&is_locked);
                usleep(LOCK_US);
                pthread_mutex_unlock(&table_lock);
                usleep(FIFO_US);
                if (write(fifo, "", 1) != 1)
                        err(1, "write");
        }
        return NULL;
}

static void serve(bool is_slow)
{
        PMUD_SCOPE("request");
        char byte;

        if (!is_slow)
                return;
        pthread_mutex_lock(&table_lock);
        pthread_mutex_unlock(&table_lock);
        if (read(fifo, &byte, 1) != 1)
                err(1, "read");
}

int main(int argc, char **argv)
{
        pthread_t flusher;

        if (argc != 2 || (fifo = open(argv[1], O_RDWR | O_CLOEXEC)) < 0)
                errx(2, "usage: waits FIFO");
        if (pthread_barrier_init(&is_locked, NULL, 2) != 0 ||
            pthread_create(&flusher, NULL, flush, NULL) != 0)
                errx(1, "cannot start a thread");
        for (int round = 0; round < ROUNDS; round++) {
                for (int i = 0; i < 399; i++)
                        serve(false);
                pthread_barrier_wait(&is_locked);
                pthread_barrier_wait(&is_locked);
                serve(true);
        }
        return pthread_join(flusher, NULL);
}
