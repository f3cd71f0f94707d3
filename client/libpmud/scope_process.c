/* What all the scopes of a process share: the settings, the region file, private memory, and the names. */
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "client/libpmud/scope.h"

#define DEFAULT_TIMEOUT_FOR_NAMED_MS 85

/*
 * A new name may not make a system call, so its room is mapped beforehand. A region takes about 8 KiB for
 * each counter, so the first mapping holds all the names of one thread: on ticks, or where it waits for its
 * lease, on `auto`. Each further thread gets room for some dozens.
 */
#define MIB ((size_t)1 << 20)
#define FIRST_ROOM (16 * MIB)
#define FIRST_ROOM_IF_WAITING (64 * MIB)
#define ROOM_PER_WRITER (sizeof(void *) == 8 ? 4 * MIB : MIB / 2)
#define ROOM_IF_LOCKED (2 * MIB) /* for both, after mlockall(2) has made every mapped page a real one */
/* The private part of a region is less than this fraction of its shared part. */
#define PRIVATE_SHARE 16
#define FIRST_PRIVATE_ROOM (sizeof(struct process) + 64 * (size_t)1024)
/* One growth takes at most this fraction of a limit of the process's. */
#define LIMIT_SHARE 16

#define HASH_PLACES (2 * PMUD_MAX_SCOPES)

struct settings pmud_scope_settings;
static struct process *current;
static struct own_fd file_fd; /* kept so that a daemon without privileges can find the file in /proc */

/* The names outlast a fork, since the sites keep their numbers. */
static char names[N_NUMBERS][PMUD_MAX_NAME + 1];
static uint16_t places[HASH_PLACES]; /* a hash table of numbers that only grows; 0 where there is none */
static unsigned n_names, last_number = CALIBRATION_NUMBER;
static __thread unsigned spare_number __attribute__((tls_model("initial-exec")));

static void take_setting(char *value, size_t size, const char *variable)
{
        const char *found = secure_getenv(variable);

        if (found && found[0])
                text_copy(value, size, found);
}

/* It also runs when the library is loaded, since servers such as nginx clear their environment later. */
static __attribute__((constructor)) void read_settings(void)
{
        static char timeout[24];
        struct settings *settings = &pmud_scope_settings;

        if (!settings->events[0]) {
                text_copy(settings->events, sizeof(settings->events), "auto");
                text_copy(settings->label, sizeof(settings->label), pmud_program_name());
                text_copy(settings->socket, sizeof(settings->socket), PMUD_DEFAULT_SOCKET);
        }
        take_setting(settings->events, sizeof(settings->events), "PMUD_EVENTS");
        take_setting(settings->label, sizeof(settings->label), "PMUD_LABEL");
        take_setting(settings->socket, sizeof(settings->socket), "PMUD_SOCKET");
        take_setting(timeout, sizeof(timeout), "PMUD_TIMEOUT_MS");

        settings->events_are_named = strcmp(settings->events, "auto") != 0;
        settings->timeout_ms = MIN(strtoul(timeout, NULL, 10), (unsigned)INT_MAX)
                                       ?: settings->events_are_named * DEFAULT_TIMEOUT_FOR_NAMED_MS;
}

int pmud_own_fd_get(struct own_fd *own)
{
        struct stat file;

        if (own->fd && (fstat(own->fd, &file) < 0 || file.st_dev != own->device || file.st_ino != own->inode))
                own->fd = 0;
        return own->fd ?: -1;
}

void pmud_own_fd_set(struct own_fd *own, int fd)
{
        CLEANUP(closep) int before = pmud_own_fd_get(own);
        struct stat file = { 0 };

        if (fd >= 0)
                fstat(fd, &file);
        *own = (struct own_fd){ MAX(fd, 0), file.st_dev, file.st_ino };
}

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

static size_t wanted_room(const struct process *process)
{
        size_t reserve = PMUD_LOAD(process->n_writers) * process->per_writer;

        return MAX(reserve, PMUD_LOAD(process->file.arena.used) + process->per_writer);
}

static size_t wanted_private_room(const struct process *process)
{
        return MAX(PMUD_LOAD(process->file.arena.size) / PRIVATE_SHARE,
                   PMUD_LOAD(process->memory.used) +
                           MIN(process->per_writer / PRIVATE_SHARE, FIRST_PRIVATE_ROOM));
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
        size_t size =
                MIN(MAX(memory->size, wanted_private_room(process) - memory->size), process->most_at_once);
        void *start = memory->n_mappings < MAX_MAPPINGS ? map_private(size) : NULL;

        if (start)
                pmud_arena_add(memory, start, size);
        return start;
}

void pmud_process_make_room(struct process *process)
{
        struct region_file *file = &process->file;
        bool has_failed = file->arena.size < wanted_room(process) &&
                          !pmud_region_file_grow(file, MIN(file->arena.size, process->most_at_once));

        if (process->memory.size < wanted_private_room(process))
                has_failed |= !grow_private(process);
        PMUD_STORE(process->is_full, has_failed);
}

static size_t share_of_limit(int resource)
{
        struct rlimit limit;

        return getrlimit(resource, &limit) < 0 ? SIZE_MAX : MIN(limit.rlim_cur / LIMIT_SHARE, SIZE_MAX);
}

/* Returns the size of the file's first mapping. */
static size_t choose_room(struct process *process)
{
        /* The kernel refuses this advice for locked memory. The page is still unused. */
        bool is_locked = madvise((char *)process + roundup(sizeof(*process), (size_t)getpagesize()), 1,
                                 MADV_DONTNEED) < 0;
        size_t first = pmud_scope_settings.timeout_ms ? FIRST_ROOM_IF_WAITING : FIRST_ROOM;
        size_t most =
                MIN(share_of_limit(RLIMIT_AS), is_locked ? share_of_limit(RLIMIT_MEMLOCK) : SIZE_MAX / 2);

        process->most_at_once = MAX(most, FIRST_PRIVATE_ROOM);
        first = MIN(is_locked ? ROOM_IF_LOCKED : first, process->most_at_once);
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

static void set_up(struct process *process)
{
        const struct settings *settings = &pmud_scope_settings;
        struct pmud_error problem;

        /* A forked child closes its copies of its parent's. */
        pmud_own_fd_set(&file_fd, -1);
        pmud_own_fd_set(&pmud_scope_socket, -1);
        read_settings();

        int fd = pmud_region_file_create(&process->file, REGION_FILE_OF_SCOPES, choose_room(process),
                                         &problem);
        if (fd < 0) {
                pmud_scope_share(process, -1, &problem, NULL);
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
        if (pmud_scope_share(process, fd, NULL, &problem) < 0)
                header->problem = problem;
        __atomic_store_n(&process->header, header, __ATOMIC_RELEASE);
}

struct process *pmud_process_find(void)
{
        struct process *process = __atomic_load_n(&current, __ATOMIC_ACQUIRE);

        return process && process->exists ? process : NULL;
}

/* Threads may race to make it. A forked child leaves its parent's mapped, since its own thread points into
 * it. */
static struct process *find_or_make(void)
{
        struct process *earlier = __atomic_load_n(&current, __ATOMIC_ACQUIRE);

        if (earlier && earlier->exists)
                return earlier;

        size_t size = roundup(FIRST_PRIVATE_ROOM, (size_t)getpagesize()) + getpagesize();
        struct process *made = map_private(size);
        if (!made)
                return NULL;
        made->exists = true;
        made->threads_before = pmud_scope_threads_so_far();
        pmud_arena_add(&made->memory, made, size);
        pmud_arena_take(&made->memory, sizeof(*made), NULL);
        if (__atomic_compare_exchange_n(&current, &earlier, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
                return made;
        munmap(made, size);
        return earlier;
}

/* With no memory at all there is no mutex either, so an exchange picks the thread that tells the daemon. */
static void tell_of_no_memory(void)
{
        static pid_t told;
        struct pmud_error problem;

        pmud_fail_system(&problem, -errno, "map memory for scopes");
        if (__atomic_exchange_n(&told, getpid(), __ATOMIC_RELAXED) != getpid())
                pmud_scope_share(NULL, -1, &problem, NULL);
}

struct process *pmud_process_require(void)
{
        struct process *process = find_or_make();

        if (!process) {
                tell_of_no_memory();
                return NULL;
        }
        if (!__atomic_load_n(&process->header, __ATOMIC_ACQUIRE)) {
                pthread_mutex_lock(&process->mutex);
                if (!process->is_set_up)
                        set_up(process);
                process->is_set_up = true;
                pthread_mutex_unlock(&process->mutex);
        }
        return PMUD_LOAD(process->header) ? process : NULL;
}

/* Writes the name under a number that no other thread knows yet. 0 if there is none left. */
static unsigned reserve_number(const char *name, size_t length)
{
        if (PMUD_LOAD(n_names) >= PMUD_MAX_SCOPES)
                return 0;

        unsigned number = __atomic_exchange_n(&spare_number, 0, __ATOMIC_RELAXED);
        if (!number && PMUD_LOAD(last_number) < N_NUMBERS)
                number = __atomic_add_fetch(&last_number, 1, __ATOMIC_RELAXED);
        if (number == 0 || number >= N_NUMBERS)
                return 0;
        memcpy(names[number], name, length + 1);
        return number;
}

unsigned pmud_scope_number(const char *name, enum unplaced *why)
{
        size_t length = name ? strnlen(name, PMUD_MAX_NAME + 1) : 0;

        *why = UNPLACED_BAD_NAME;
        if (length == 0 || length > PMUD_MAX_NAME)
                return 0;

        *why = UNPLACED_TOO_MANY_NAMES;
        for (uint64_t hash = text_hash(TEXT_HASH_START, name);; hash++) {
                uint16_t *place = &places[hash % HASH_PLACES],
                         found = __atomic_load_n(place, __ATOMIC_ACQUIRE);

                if (!found) {
                        unsigned number = reserve_number(name, length);

                        if (!number)
                                return 0;
                        if (__atomic_compare_exchange_n(place, &found, number, false, __ATOMIC_ACQ_REL,
                                                        __ATOMIC_ACQUIRE)) {
                                __atomic_fetch_add(&n_names, 1, __ATOMIC_RELAXED);
                                return number;
                        }
                        spare_number = number;
                }
                if (strcmp(names[found], name) == 0)
                        return found;
        }
}

const char *pmud_scope_name(unsigned number)
{
        return names[number];
}
