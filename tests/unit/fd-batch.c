/*
 * An fd batch, with pipes as its files: a pipe's reader sees at once when the last copy of its writer closes.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

#include "base/util.h"
#include "daemon/store/store.h"
#include "tests/harness/harness.h"

#define ITEM_MAX 32

static struct fd_batch *batch;
static int readers[FD_BATCH_MAX];
static size_t sizes_read[FD_BATCH_MAX];

static int try_add(uint64_t key, size_t n_fds)
{
        int ends[2], fds[ITEM_MAX];

        check_call(pipe2(ends, O_CLOEXEC));
        readers[key] = ends[0];
        for (size_t i = 0; i < n_fds; i++)
                fds[i] = ends[1];

        int r = fd_batch_add(batch, key, fds, n_fds);
        close(ends[1]);
        return r;
}

static bool is_open(uint64_t key)
{
        return poll(&(struct pollfd){ .fd = readers[key] }, 1, 0) == 0;
}

static void note_item(void *unused, uint64_t key, const int *fds, size_t n_fds)
{
        uint64_t echo = 0;

        sizes_read[key] += n_fds;
        for (size_t i = 0; i < n_fds; i++) {
                check_equal(write(fds[i], &key, sizeof(key)), sizeof(key));
                check_equal(read(readers[key], &echo, sizeof(echo)), sizeof(echo));
                check_equal(echo, key);
                close(fds[i]);
        }
}

static void read_batch(int out)
{
        memset(sizes_read, 0, sizeof(sizes_read));
        fd_batch_read(out, note_item, NULL);
}

static void a_removal_closes_that_item_at_once_and_no_other(void)
{
        check(batch = fd_batch_new());
        for (uint64_t key = 0; key < FD_BATCH_MAX; key++)
                check_equal(try_add(key, 1), 0);
        for (uint64_t n = 0; n < FD_BATCH_MAX; n++) {
                uint64_t key = n * 100 % FD_BATCH_MAX;

                check(is_open(key));
                fd_batch_remove(batch, key);
                check(!is_open(key));
        }
        fd_batch_free(batch);
}

static void items_outlive_the_owner_of_the_batch_and_any_number_of_readings(void)
{
        check(batch = fd_batch_new());
        for (uint64_t key = 1; key <= 20; key++) {
                check_equal(try_add(key, key), 0);
                if (key % 5 == 0)
                        fd_batch_remove(batch, key - 2);
        }

        CLEANUP(closep) int out = dup(batch->out);
        fd_batch_free(batch);
        for (int reading = 0; reading < 2; reading++) {
                read_batch(out);
                for (uint64_t key = 1; key <= 20; key++)
                        check_equal(sizes_read[key], key % 5 == 3 ? 0 : key);
        }
        fd_batch_clear(out);
        for (uint64_t key = 1; key <= 20; key++)
                check(!is_open(key));
}

static void an_item_is_whole_or_absent_at_the_limit_on_fds(void)
{
        int last = -1;

        check(batch = fd_batch_new());
        check_equal(try_add(1, 2), 0);
        check_equal(try_add(2, ITEM_MAX), 0);
        check_equal(try_add(3, 1), 0);
        fd_batch_remove(batch, 3);
        check_call(last = dup(batch->out));
        check_call(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ last + ITEM_MAX / 2, last + ITEM_MAX / 2 }));

        check_equal(try_add(4, ITEM_MAX), -EMFILE);
        check(!is_open(4));
        read_batch(batch->out);
        check_equal(sizes_read[1], 2);
        check_equal(sizes_read[2], 0);
        fd_batch_remove(batch, 2);
        check(!is_open(2));
        fd_batch_free(batch);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(a_removal_closes_that_item_at_once_and_no_other),
                UNIT_CASE(items_outlive_the_owner_of_the_batch_and_any_number_of_readings),
                CASE(an_item_is_whole_or_absent_at_the_limit_on_fds, AS_ROOT),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
