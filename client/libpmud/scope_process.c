/* What all the scopes of a process share: the region file, and private memory. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/text.h"
#include "client/libpmud/scope.h"

/*
 * A new name may not make a system call, so its room is mapped beforehand. A region takes about 8 KiB for
 * each counter, so the first mapping holds all the names of one thread with the operating system's events.
 * A 32-bit program starts with only ticks, unless it waits for its lease. Each further thread gets room for
 * some dozens.
 */
#define MIB ((size_t)1 << 20)
#define FIRST_ROOM (64 * MIB)
#define FIRST_ROOM_FOR_TICKS (16 * MIB)
#define ROOM_PER_WRITER (sizeof(void *) == 8 ? 4 * MIB : MIB / 2)
#define ROOM_IF_LOCKED (2 * MIB) /* the first mapping after mlockall(2), which fills every mapping */
/* The private part of a region is less than this fraction of its shared part. */
#define PRIVATE_SHARE 16
#define LEAST_FREE_PRIVATE (96 * (size_t)1024) /* for a writer, its leases and some regions */
#define FIRST_PRIVATE_ROOM (sizeof(struct process) + 2 * LEAST_FREE_PRIVATE)
/* Room that is mapped ahead of its use takes at most about this fraction of a limit of the process's. */
#define LIMIT_SHARE 16

uint64_t pmud_scope_newest_thread;
static struct process *current;
static struct own_fd file_fd; /* kept so that a daemon without privileges can find the file in /proc */

/* Memory that a forked child sees as zeros. NULL if there is none. */
static void *map_private(size_t size)
{
        void *start =
                mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

        if (start == MAP_FAILED)
                return NULL;
        if (madvise(start, size, MADV_WIPEONFORK) == 0)
                return start;
        munmap(start, size);
        return NULL;
}

/* The newest thread is likely to use as many names as the others. */
static size_t wanted_room(const struct process *process)
{
        uint64_t n_writers = PMUD_LOAD(process->n_writers), used = PMUD_LOAD(process->file.arena.used);
        uint64_t for_writers = n_writers * process->per_writer;
        size_t like_others =
                n_writers > 1 ? MIN((size_t)used / (size_t)(n_writers - 1), process->most_ahead) : 0;

        return MAX(MIN(for_writers, process->most_ahead), used + MAX(process->per_writer, like_others));
}

static size_t wanted_private_room(const struct process *process)
{
        return MAX(PMUD_LOAD(process->file.arena.size) / PRIVATE_SHARE,
                   PMUD_LOAD(process->memory.used) + LEAST_FREE_PRIVATE);
}

bool pmud_process_lacks_room(const struct process *process)
{
        return !PMUD_LOAD(process->is_full) &&
               (PMUD_LOAD(process->file.arena.size) < wanted_room(process) ||
                PMUD_LOAD(process->memory.size) < wanted_private_room(process));
}

static bool grow_private(struct process *process)
{
        struct arena *memory = &process->memory;
        size_t doubling = MIN(memory->size, MAX(process->most_ahead / PRIVATE_SHARE, LEAST_FREE_PRIVATE));
        size_t size =
                roundup(MAX(doubling, wanted_private_room(process) - memory->size), (size_t)getpagesize());
        void *start = memory->n_mappings < MAX_MAPPINGS ? map_private(size) : NULL;

        if (start)
                pmud_arena_add(memory, start, size);
        return start;
}

void pmud_process_make_room(struct process *process)
{
        struct region_file *file = &process->file;
        bool has_failed = file->arena.size < wanted_room(process) &&
                          !pmud_region_file_grow(file, MIN(file->arena.size, process->most_ahead));

        if (process->memory.size < wanted_private_room(process))
                has_failed |= !grow_private(process);
        PMUD_STORE(process->is_full, has_failed);
}

static size_t share_of_limit(int resource)
{
        struct rlimit limit = { RLIM_INFINITY };

        getrlimit(resource, &limit);
        return MIN(limit.rlim_cur, SIZE_MAX) / LIMIT_SHARE;
}

/* Returns the size of the file's first mapping. */
static size_t choose_room(struct process *process)
{
        /* The kernel refuses this advice for locked memory. The last page is still unused. */
        struct mapping *memory = &process->memory.mappings[0];
        bool is_locked = madvise(memory->start + memory->size - getpagesize(), 1, MADV_DONTNEED) < 0;
        size_t first =
                sizeof(void *) == 8 || pmud_scope_settings.timeout_ms ? FIRST_ROOM : FIRST_ROOM_FOR_TICKS;
        size_t most = share_of_limit(RLIMIT_AS),
               of_locked = is_locked ? share_of_limit(RLIMIT_MEMLOCK) : most;
        /* Only the private memory counts as data. */
        size_t of_data = share_of_limit(RLIMIT_DATA) * PRIVATE_SHARE;

        process->most_ahead = MAX(MIN(most, MIN(of_locked, of_data)), FIRST_PRIVATE_ROOM);
        first = MIN(is_locked ? ROOM_IF_LOCKED : first, process->most_ahead);
        process->per_writer = MIN(ROOM_PER_WRITER, first / 2);
        return first;
}

static uint32_t count_seccomp_filters(struct process *process)
{
        static const char key[] = "\nSeccomp_filters:";

        if (prctl(PR_GET_SECCOMP, 0, 0, 0, 0) == 0)
                return 0;
        if (pmud_file_read(AT_FDCWD, "/proc/thread-self/status", process->reply, sizeof(process->reply)) < 0)
                return FILTERS_UNKNOWN;

        const char *line = strstr(process->reply, key);
        return line ? strtoul(line + strlen(key), NULL, 10) : FILTERS_UNKNOWN;
}

static void publish_early_spans(struct process *process)
{
        struct region_file_header *header = __atomic_load_n(&process->header, __ATOMIC_SEQ_CST);

        if (header)
                __atomic_fetch_add(&header->unplaced[UNPLACED_NO_ROOM],
                                   __atomic_exchange_n(&process->early_spans, 0, __ATOMIC_SEQ_CST),
                                   __ATOMIC_RELEASE);
}

/* Tells the daemon, once, why this process cannot record. */
static void tell_problem(const struct pmud_error *problem)
{
        static pid_t told_by;

        if (__atomic_exchange_n(&told_by, getpid(), __ATOMIC_RELAXED) == getpid())
                return;
        pmud_scope_read_settings();
        pmud_scope_share(NULL, -1, problem, NULL);
}

static int share(struct process *process, int fd, struct pmud_error *problem)
{
        int r = fd < 0 ? 0 : pmud_scope_share(process, fd, NULL, problem);

        PMUD_STORE(process->lacked_socket, r == -EMFILE || r == -ENFILE);
        return r;
}

static void set_up(struct process *process)
{
        const struct settings *settings = &pmud_scope_settings;
        struct pmud_error problem;

        /* A forked child closes its copies of its parent's. */
        pmud_own_fd_set(&file_fd, -1);
        pmud_own_fd_set(&pmud_scope_socket, -1);
        pmud_scope_read_settings();

        int fd = pmud_region_file_create(&process->file, REGION_FILE_OF_SCOPES, choose_room(process),
                                         &problem);
        if (fd < 0) {
                tell_problem(&problem);
                return;
        }
        pmud_own_fd_set(&file_fd, fd);

        struct region_file_header *header = process->file.header;
        madvise(header, process->file.arena.size, MADV_DONTFORK);
        header->events_are_named = settings->events_are_named;
        header->invitations.filters = count_seccomp_filters(process);
        memcpy(header->label, settings->label, sizeof(header->label));
        memcpy(header->socket, settings->socket, sizeof(header->socket));
        pmud_process_make_room(process);
        if (share(process, fd, &problem) < 0)
                header->problem = problem;
        __atomic_store_n(&process->header, header, __ATOMIC_SEQ_CST);
        publish_early_spans(process);
}

struct process *pmud_process_find(void)
{
        struct process *process = __atomic_load_n(&current, __ATOMIC_ACQUIRE);

        return process && process->exists ? process : NULL;
}

/*
 * Threads may race to make the struct. A forked child leaves its parent's mapped, since the thread that
 * forked still points into it.
 */
static struct process *find_or_make(void)
{
        struct process *earlier = __atomic_load_n(&current, __ATOMIC_ACQUIRE);

        if (earlier && earlier->exists)
                return earlier;

        size_t size = roundup(FIRST_PRIVATE_ROOM, (size_t)getpagesize());
        struct process *made = map_private(size);
        if (!made)
                return NULL;
        made->exists = true;
        made->threads_before = PMUD_LOAD(pmud_scope_newest_thread);
        pmud_arena_add(&made->memory, made, size);
        pmud_arena_take(&made->memory, sizeof(*made), NULL);
        if (__atomic_compare_exchange_n(&current, &earlier, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
                return made;
        munmap(made, size);
        return earlier;
}

struct process *pmud_process_require(void)
{
        struct process *process = find_or_make();

        if (!process) {
                struct pmud_error problem;

                pmud_region_file_fail_room(&problem);
                tell_problem(&problem);
                return NULL;
        }
        if (!pmud_process_header(process) || PMUD_LOAD(process->lacked_socket)) {
                pthread_mutex_lock(&process->mutex);
                if (!process->header)
                        set_up(process);
                else if (process->lacked_socket)
                        share(process, pmud_own_fd_get(&file_fd), NULL);
                pthread_mutex_unlock(&process->mutex);
        }
        return pmud_process_header(process) ? process : NULL;
}

void pmud_scope_count_unplaced(enum unplaced why, const char *name)
{
        struct process *process = pmud_process_find();
        struct region_file_header *header = pmud_process_header(process);

        if (header) {
                if (name && !PMUD_LOAD(process->has_unplaced_name) &&
                    !__atomic_test_and_set(&process->has_unplaced_name, __ATOMIC_RELAXED))
                        text_copy(header->unplaced_name, sizeof(header->unplaced_name), name);
                __atomic_fetch_add(&header->unplaced[why], 1, __ATOMIC_RELEASE);
        } else if (process) {
                __atomic_fetch_add(&process->early_spans, 1, __ATOMIC_SEQ_CST);
                publish_early_spans(process);
        }
}
