#include <inttypes.h>

#include "base/text.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/scopes.h"
#include "client/pmuctl/sources/watcher.h"
#include "proto/connection.h"

#define FILE_PATH "/memfd:" REGION_FILE_OF_SCOPES " (deleted)"
#define MAX_ERRNO 4095

static int read_header_at(int dir, const char *path, uint64_t offset, struct region_file_header *ret)
{
        CLEANUP(closep) int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        struct region_file_header header;

        if (fd < 0 || pread(fd, &header, sizeof(header), (off_t)offset) != sizeof(header))
                return -EACCES;
        pmud_region_header_copy(ret, &header);
        return 0;
}

/* A forked child has its parent's fd until its own first scope, but not the mapping. So that decides. */
static int find_mapping(int task, uint64_t *ret_start)
{
        CLEANUP(closep) int fd = openat(task, "maps", O_RDONLY | O_CLOEXEC);
        CLEANUP(fclosep) FILE *maps = fd < 0 ? NULL : fdopen(fd, "r");
        CLEANUP(freep) char *line = NULL;
        size_t room = 0;
        int r = -ESRCH; /* a thread that has ended has no mappings */

        if (!maps)
                return errno == EACCES ? -EACCES : -ESRCH;
        take_fd(&fd);
        while (getline(&line, &room, maps) > 0) {
                r = -ENODATA;
                if (strstr(line, " rw-s 00000000 ") && strstr(line, FILE_PATH "\n")) {
                        *ret_start = strtoull(line, NULL, 16);
                        return 0;
                }
        }
        return r;
}

/* The program may have closed the file's fd. Its memory then serves, for a caller who may debug it. */
static int read_header_of_thread(int task, struct region_file_header *ret)
{
        uint64_t start = 0;
        int r = find_mapping(task, &start);

        if (r < 0)
                return r;

        CLEANUP(closep) int fd = openat(task, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        CLEANUP(closedirp) DIR *fds = fd < 0 ? NULL : fdopendir(fd);
        if (fds)
                take_fd(&fd);
        for (struct dirent *entry; fds && (entry = readdir(fds));) {
                char target[sizeof(FILE_PATH) + 1] = "";

                if (readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1) > 0 &&
                    strcmp(target, FILE_PATH) == 0 && read_header_at(dirfd(fds), entry->d_name, 0, ret) == 0)
                        return 0;
        }
        return read_header_at(task, "mem", start, ret);
}

/* Looks through the first thread that still runs, which need not be the main thread. */
static int read_header(uint32_t pid, struct region_file_header *ret)
{
        char path[32];
        int r = -ESRCH;

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/task", pid);

        CLEANUP(closedirp) DIR *tasks = opendir(path);
        for (struct dirent *entry; tasks && r == -ESRCH && (entry = readdir(tasks));) {
                CLEANUP(closep)
                int task = entry->d_name[0] == '.' ? -1
                                                   : openat(dirfd(tasks), entry->d_name, O_PATH | O_CLOEXEC);

                if (task >= 0)
                        r = read_header_of_thread(task, ret);
        }
        return r;
}

/* The process wrote `problem`, so its code may be anything. */
static void take_problem(struct pmud_error *verdict, const struct pmud_error *problem)
{
        *verdict = *problem;
        if (problem->code >= 0 || problem->code < -MAX_ERRNO)
                verdict->code = -EIO;
}

static bool is_listed(const char *list, const char *name)
{
        size_t length = strlen(name);

        for (const char *at = list; (at = strstr(at, name)); at++)
                if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0'))
                        return true;
        return false;
}

/* Lists the file's events, and returns whether any thread has had a lease. */
static bool list_events(const struct mapped_file *file, struct scope_state *state)
{
        bool has_lease = false;

        for (size_t i = 0; i < file->n_regions; i++)
                for (unsigned j = 0; j < file->regions[i]->n_counters; j++) {
                        const struct named_counter *counter = &file->regions[i]->counters[j];

                        has_lease |= counter->id.pmu[0] != '\0';
                        /* The recorder needs no kernel event for these two, and a ring does. */
                        if (counter->generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK) ||
                            (counter->generic == GENERIC_ID(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS) &&
                             !counter->id.encoding.excludes)) {
                                state->by_recorder |= counter->parts == 0;
                                state->by_rings |= counter->parts > 0;
                        }
                        if (!is_listed(state->events, counter->name))
                                pmud_text_join(state->events, sizeof(state->events), ",", "%s",
                                               counter->name);
                }
        return has_lease;
}

static void take_verdicts(struct mapped_file *file, const struct region_file_header *header,
                          struct scope_state *state)
{
        state->has_file = true;
        state->events_are_named = header->events_are_named;
        state->costs = header->costs;
        for (size_t i = 0; i < REGION_FILE_VERDICTS; i++) {
                struct thread_verdict thread = header->verdicts[i];

                if (thread.verdict != AUTO_CHEAP && thread.verdict != AUTO_COSTLY)
                        continue;
                thread.activity.tid = mapped_file_thread(file, thread.activity.tid);
                state->threads[state->n_threads++] = thread;
        }
}

static void judge_file(struct mapped_file *file, struct scope_state *state)
{
        struct pmud_error *verdict = &state->verdict;
        struct loss_note list[MAX_LISTED_LOSSES];
        struct region_file_header header;
        struct losses lost = { 0 };
        char text[LOSS_TEXT_SIZE];
        bool has_lease = list_events(file, state);

        mapped_file_add_losses(file, false, &lost);
        if (losses_list(&lost, list) > 0 && list[0].kind != LOSS_NAMED_EVENTS) {
                pmud_fail(verdict, -EIO, loss_reason(list[0].kind), "%s", loss_describe(&list[0], text));
                return;
        }

        pmud_region_header_copy(&header, file->reader.header);
        take_verdicts(file, &header, state);
        if (header.n_refusals > 0) {
                take_problem(verdict, &header.problem);
                pmud_error_append(verdict,
                                  " (threads lacked their lease %" PRIu32
                                  " times, and record only ticks without it)",
                                  header.n_refusals);
        } else
                pmud_fail(
                        verdict, 0, "ok",
                        "its scopes are recording%s; pmuctl explain --pid %" PRIu32 " shows them",
                        has_lease || header.events_are_named
                                ? ""
                                : " ticks, and a thread gets more events after 100 ms and 16 spans, unless it has "
                                  "installed a seccomp filter since the first scope",
                        file->target.pid);
}

/* `absence` is why the daemon could not be asked, if so. */
static void judge_header(const struct region_file_header *header, const char *socket,
                         const struct pmud_error *absence, struct pmud_error *verdict)
{
        bool is_taken = header->invitations.offered;

        if (header->version != PROTOCOL_VERSION)
                pmud_fail_version(verdict, header->version, PROTOCOL_VERSION);
        else if (strcmp(header->socket, socket) != 0 && is_taken)
                pmud_fail(
                        verdict, 0, "other-socket",
                        "its scopes record to the pmud at %s; to see them, give pmuctl that socket with --socket",
                        header->socket);
        else if (absence->code && (strcmp(header->socket, socket) == 0 || !header->problem.code))
                *verdict = *absence;
        else if (header->problem.code)
                take_problem(verdict, &header->problem);
        else
                pmud_fail(verdict, -ECONNREFUSED, "no-daemon",
                          "its scopes record ticks, but the pmud at %s does not show them to you; "
                          "see that this pmud runs, and ask as the process's user or as root",
                          header->socket);
}

int scope_state_read(struct scope_state *ret, const char *socket, uint32_t pid)
{
        CLEANUP(watcher_clear) struct watcher watcher = { .socket = socket, .pid = pid };
        struct region_file_header header;
        struct pmud_error absence = { 0 };

        watcher_list(&watcher, &absence);
        /* The latest file is that of the program that the process runs now. */
        for (size_t i = watcher.set.n_files; i-- > 0;) {
                struct mapped_file *file = watcher.set.files[i];

                if (file->target.pid != pid || file->is_of_lease || file->is_sum)
                        continue;
                if (file->n_refused > 0)
                        take_problem(&ret->verdict, &file->refusal);
                else if (mapped_file_refresh(file, &watcher.set) < 0)
                        pmud_fail_memory(&ret->verdict);
                else
                        judge_file(file, ret);
                return 0;
        }

        int r = read_header(pid, &header);
        if (r == 0)
                judge_header(&header, pmud_socket_path(socket), &absence, &ret->verdict);
        return r;
}
