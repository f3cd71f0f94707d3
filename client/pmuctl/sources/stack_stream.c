/* Reads the BPF ring buffer that the daemon gives. That takes only mmap and poll, and no right to call bpf.
 */
#include <dirent.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "client/pmuctl/sources/stack_stream.h"
#include "proto/connection.h"

/* The daemon loads a program for the first viewer, which takes seconds on an emulated machine. */
#define OPEN_TIMEOUT_MS 60000

struct stack_stream {
        struct connection *connection;
        bool has_ended;
        int ring;

        /* The kernel maps the records twice in a row, so none is split by the ring's end. */
        unsigned long *consumed;
        const unsigned long *produced; /* the records start on the next page */
        unsigned long position;        /* after the record that was returned last */
        bool has_met_urgent;           /* a record, since the ring was last found empty */
        uint64_t look_ns;              /* when to look for records that have woken nobody; 0 for never */
};

static size_t produced_size(void)
{
        return getpagesize() + 2 * (size_t)STACK_RING_SIZE;
}

void stack_stream_close(struct stack_stream *stream)
{
        if (!stream)
                return;
        if (stream->consumed != MAP_FAILED)
                munmap(stream->consumed, getpagesize());
        if (stream->produced != MAP_FAILED)
                munmap((void *)stream->produced, produced_size());
        closep(&stream->ring);
        pmud_connection_put(stream->connection);
        free(stream);
}

/* This connection asks for no news. */
static int refuse_news(struct frame *news, void *context, struct pmud_error *error)
{
        return -EPROTO;
}

static int ask_for_ring(struct stack_stream *stream, struct pmud_error *error)
{
        uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + OPEN_TIMEOUT_MS * NS_PER_MS;

        while (clock_ns(CLOCK_MONOTONIC) < deadline) {
                CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
                int r = pmud_connection_call(stream->connection, &REQUEST(OPEN_STACKS, .open_stacks = true),
                                             -1, 0, &reply, error);

                if (r < 0)
                        return r;
                if (reply.n_fds == 1) {
                        stream->ring = take_fd(&reply.fds[0]);
                        return 0;
                }
                if (!frame_reply(&reply)->has_retry_ms)
                        return pmud_fail_protocol(error);
                usleep(frame_reply(&reply)->retry_ms % 1000 * 1000);
        }
        return pmud_fail(error, -ETIMEDOUT, "timeout",
                         "pmud has made no buffer for stacks in %d s; try again", OPEN_TIMEOUT_MS / 1000);
}

static bool map_ring(struct stack_stream *stream)
{
        stream->consumed = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, stream->ring, 0);
        stream->produced = mmap(NULL, produced_size(), PROT_READ, MAP_SHARED, stream->ring, getpagesize());
        return stream->consumed != MAP_FAILED && stream->produced != MAP_FAILED;
}

int stack_stream_open(struct stack_stream **ret, const char *socket, struct pmud_error *error)
{
        struct stack_stream *stream = malloc(sizeof(*stream));

        if (!stream)
                return pmud_fail_memory(error);
        *stream = (struct stack_stream){ .ring = -1, .consumed = MAP_FAILED, .produced = MAP_FAILED };

        int r = pmud_connection_get_for_watcher(&stream->connection, socket, refuse_news, NULL, error);
        if (r >= 0 && (r = ask_for_ring(stream, error)) >= 0 && !map_ring(stream))
                r = pmud_fail_system(error, -errno, "map the buffer for stacks");
        if (r < 0)
                stack_stream_close(stream);
        else
                *ret = stream;
        return r;
}

/* Depending on the kernel, the file of a thread that has ended cannot be opened, or reads as empty. */
static int open_thread_memory(int threads, const char *tid)
{
        char path[NAME_MAX + sizeof("/mem")];

        snprintf(path, sizeof(path), "%s/mem", tid);

        CLEANUP(closep) int fd = openat(threads, path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
                return pread(fd, &(char){ 0 }, 1, 0) == 0 ? -ESRCH : take_fd(&fd);

        int r = errno == ENOENT ? -ESRCH : -errno;
        /* The files of a thread without memory are root's. Only its `exe` tells that from a refusal. */
        snprintf(path, sizeof(path), "%s/exe", tid);
        return readlinkat(threads, path, &(char){ 0 }, 1) < 0 && errno == ENOENT ? -ESRCH : r;
}

/* The main thread comes first, but may have ended before the others. */
static int open_memory(uint32_t pid)
{
        char path[32];
        int r = -ESRCH;

        snprintf(path, sizeof(path), "/proc/%u/task", pid);

        DIR *threads = opendir(path);
        if (!threads)
                return errno == ENOENT ? -ESRCH : -errno;
        for (const struct dirent *entry; r == -ESRCH && (entry = readdir(threads));)
                if (entry->d_name[0] != '.')
                        r = open_thread_memory(dirfd(threads), entry->d_name);
        closedir(threads);
        return r;
}

int stack_stream_watch(struct stack_stream *stream, uint64_t file_id, uint32_t pid, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };

        if (stack_stream_has_ended(stream))
                return pmud_fail(error, -ECONNRESET, "no-stacks", "pmud has stopped; start it again");
        if (pmud_socket_is_nested(pmud_connection_fd(stream->connection)))
                return pmud_fail(error, -EOPNOTSUPP, "no-stacks",
                                 "pmuctl is in a PID namespace below pmud's; run it on the host for stacks");

        CLEANUP(closep) int memory = open_memory(pid);
        if (memory == -ESRCH)
                return pmud_fail(error, -ESRCH, "no-thread", "process %u has ended", pid);
        if (memory == -EACCES || memory == -EPERM)
                return pmud_fail(
                        error, -EACCES, "not-debuggable",
                        "you may not debug process %u; run pmuctl as root, or have it start the program",
                        pid);
        if (memory < 0)
                return pmud_fail_system(error, memory, "open a process's memory");

        int r = pmud_connection_call(stream->connection, &REQUEST(WATCH_STACKS, .watch_stacks = file_id),
                                     memory, 0, &reply, error);
        /* The call connects again by itself, but a new connection has no stream. */
        stream->has_ended |= r == -ECONNRESET || r == -EINVAL;
        return r;
}

int stack_stream_wait_on(const struct stack_stream *stream, uint64_t *wake_ns)
{
        if (stream->look_ns)
                *wake_ns = MIN(*wake_ns, stream->look_ns);
        return stream->ring;
}

static bool has_its_size(const struct stack_record *record, size_t size)
{
        const struct stack_capture *capture = (const void *)record;

        if (size < sizeof(*record))
                return false;
        if (record->kind == STACK_SAMPLE || record->kind == STACK_WAIT)
                return size >= sizeof(*capture) && size - sizeof(*capture) == capture->n_bytes;
        return record->kind == STACK_NOTE ? size == sizeof(struct stack_note)
                                          : record->kind == STACK_LOST || record->kind == STACK_REFUSED;
}

const struct stack_record *stack_stream_next(struct stack_stream *stream)
{
        const char *records = (const char *)stream->produced + getpagesize();
        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

        for (;;) {
                __atomic_store_n(stream->consumed, stream->position, __ATOMIC_RELEASE);
                if (stream->position == __atomic_load_n(stream->produced, __ATOMIC_ACQUIRE))
                        break;

                const char *header = records + stream->position % STACK_RING_SIZE;
                const struct stack_record *record = (const void *)(header + BPF_RINGBUF_HDR_SZ);
                uint32_t size = __atomic_load_n((const uint32_t *)(const void *)header, __ATOMIC_ACQUIRE);

                if (size & BPF_RINGBUF_BUSY_BIT) {
                        stream->has_met_urgent = true;
                        break;
                }
                stream->position += BPF_RINGBUF_HDR_SZ + (size + 7) / 8 * 8;
                if (has_its_size(record, size)) {
                        stream->has_met_urgent |= stack_record_is_urgent(record);
                        return record;
                }
        }

        /* What comes soon after an urgent record wakes nobody, so look once more when that time is over. */
        if (stream->has_met_urgent)
                stream->look_ns = now_ns + STACK_WAKE_NS;
        else if (now_ns >= stream->look_ns)
                stream->look_ns = 0;
        stream->has_met_urgent = false;
        return NULL;
}

bool stack_stream_has_ended(struct stack_stream *stream)
{
        return stream->has_ended =
                       stream->has_ended || pmud_connection_take_news(stream->connection) != -EAGAIN;
}
