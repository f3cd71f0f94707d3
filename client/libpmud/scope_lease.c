/*
 * What scopes say to the daemon. They send the same messages as pmud_lease_open(), but never have to wait for
 * an answer: a request is left where it stands, and goes on at the thread's next invitation. The connection
 * is open only while a request is under way.
 *
 * A lease of scopes keeps no fd, since the mappings keep its events alive. Only a counter that the user has
 * named and that cannot be read inline keeps its own.
 */
#include <poll.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/arch/arch.h"
#include "client/libpmud/scope.h"
#include "proto/page.h"

/* How long a process's first scope waits for its table, if the settings allow no other wait. */
#define ENTRIES_WAIT_NS NS_PER_MS

struct own_fd pmud_scope_socket;
static pid_t loaded_by; /* the process that loaded the library; its forked children differ */

static __attribute__((constructor)) void note_first_process(void)
{
        loaded_by = getpid();
}

/* fstat() would pass the C library's own empty path, whose page costs a forked child a fault. */
static int stat_fd(int fd, struct stat *file)
{
        return fstatat(fd, "", file, AT_EMPTY_PATH);
}

int pmud_own_fd_get(struct own_fd *own)
{
        struct stat file;

        if (own->fd &&
            (stat_fd(own->fd, &file) < 0 || file.st_dev != own->device || file.st_ino != own->inode))
                own->fd = 0;
        return own->fd ?: -1;
}

void pmud_own_fd_set(struct own_fd *own, int fd)
{
        CLEANUP(closep) int before = pmud_own_fd_get(own);
        struct stat file = { 0 };

        if (fd >= 0)
                stat_fd(fd, &file);
        if (fd >= 0 || before >= 0)
                *own = (struct own_fd){ MAX(fd, 0), file.st_dev, file.st_ino };
}

static int send_request(int socket, Pmud__Wire__Request *request, uint32_t serial, int fd,
                        struct pmud_error *error)
{
        request->serial = serial;
        request->has_version = true;
        request->version = PROTOCOL_VERSION;

        /* If the daemon has hung up, its last message says why. */
        int r = pmud_frame_send(socket, &request->base, &fd, fd >= 0);
        return r < 0 && r != -EPIPE && r != -ECONNRESET ? pmud_fail_system(error, r, "talk to pmud") : 0;
}

/* Until a socket can be read, or with -1 for the whole time. */
static void wait_for(int socket, uint64_t ns)
{
        ppoll(&(struct pollfd){ socket, POLLIN }, 1,
              &(struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) }, NULL);
}

/* A 32-bit program cannot count on whole loads of the entry's totals, or on a clock without a system call. */
static bool wants_entries(void)
{
        return pmud_scope_settings.wants_entries && sizeof(void *) == 8 && pmud_arch_has_ticks();
}

/* Skips the answers to earlier messages. */
static int receive_reply(struct process *process, int socket, uint32_t serial, uint64_t deadline_ns,
                         struct frame *frame, struct pmud_error *error)
{
        const struct settings *settings = &pmud_scope_settings;

        pmud_frame_use_memory(frame, process->reply, sizeof(process->reply));
        /* A reset is reported ahead of the daemon's last message, so look once more. */
        for (unsigned resets = 0; resets < 2;) {
                int r = pmud_frame_receive(socket, &pmud__wire__reply__descriptor, REPLY_ROOM / 2, frame);
                uint64_t now = deadline_ns ? clock_ns(CLOCK_MONOTONIC) : 0;

                if (r == -EAGAIN && now >= deadline_ns)
                        return pmud_fail_timeout(settings->socket, settings->timeout_ms, error);
                if (r == -EAGAIN)
                        wait_for(socket, deadline_ns - now);
                else if (r == -ECONNRESET)
                        resets++;
                else if (r < 0 || frame->fds_cut)
                        return pmud_fail_system(error, r ?: -EMFILE, "talk to pmud");
                else if (frame_reply(frame)->has_version && frame_reply(frame)->version != PROTOCOL_VERSION)
                        return pmud_fail_version(error, PROTOCOL_VERSION, frame_reply(frame)->version);
                else if (frame_reply(frame)->serial == serial || frame_reply(frame)->serial == 0)
                        return pmud_reply_error(frame_reply(frame), error);
        }
        return pmud_fail_hang_up(settings->socket, error);
}

int pmud_scope_share(struct process *process, int fd, const struct pmud_error *problem,
                     struct pmud_error *error)
{
        const struct settings *settings = &pmud_scope_settings;
        uint64_t deadline_ns =
                settings->timeout_ms ? clock_ns(CLOCK_MONOTONIC) + settings->timeout_ms * NS_PER_MS : 0;
        CLEANUP(closep)
        int socket = pmud_connect_by(settings->socket, deadline_ns, settings->timeout_ms, error);
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Share share = PMUD__WIRE__SHARE__INIT;
        Pmud__Wire__Error told = PMUD__WIRE__ERROR__INIT;

        if (socket < 0)
                return socket;
        share.label = (char *)settings->label;
        share.has_parent = true;
        share.parent = getppid();
        share.has_forked = share.forked = loaded_by && loaded_by != getpid();
        share.has_nested = share.nested = pmud_socket_is_nested(socket);
        /* A forked child may live for less than the wait would take. */
        share.has_table = share.table = !problem && (deadline_ns || !share.forked) && wants_entries();

        int r = problem ? 0 : send_request(socket, &REQUEST(SHARE, .share = &share), 1, fd, error);
        if (r < 0)
                problem = error;
        if (problem) {
                told = (Pmud__Wire__Error){ told.base, problem->code, (char *)problem->reason,
                                            (char *)problem->message };
                share.problem = &told;
                send_request(socket, &REQUEST(SHARE, .share = &share), 1, -1, NULL);
        }
        if (problem || (!deadline_ns && !share.table))
                return r;
        r = receive_reply(process, socket, 1, deadline_ns ?: clock_ns(CLOCK_MONOTONIC) + ENTRIES_WAIT_NS,
                          &reply, error);
        if (r == 0 && share.table)
                pmud_entries_take(process, &reply);
        if (r == -ETIMEDOUT && !deadline_ns)
                return 0;
        if (r == -ETIMEDOUT)
                __atomic_fetch_add(&process->n_timeouts, 1, __ATOMIC_RELAXED);
        return r;
}

static void close_request(struct lease_request *request)
{
        pmud_own_fd_set(&pmud_scope_socket, -1);
        *request = (struct lease_request){ .fallbacks = request->fallbacks };
}

/* The daemon undoes whatever it has granted for the last message. */
static void abandon_request(struct lease_request *request)
{
        int socket = pmud_own_fd_get(&pmud_scope_socket);

        if (socket >= 0 && !request->is_for_entries)
                send_request(socket, &REQUEST(ABANDON, .abandon = request->serial), request->serial + 1, -1,
                             NULL);
        close_request(request);
}

void pmud_scope_abandon(struct process *process)
{
        abandon_request(&process->request);
}

/* Gives up the request under way, unless it is the one that the caller means to go on with. */
static void claim_request(struct lease_request *request, uint64_t thread, bool for_entries)
{
        if (request->thread != thread || request->is_for_entries != for_entries ||
            pmud_own_fd_get(&pmud_scope_socket) < 0)
                abandon_request(request);
        request->thread = thread;
        request->is_for_entries = for_entries;
}

static int connect_for_request(uint64_t deadline_ns, struct pmud_error *error)
{
        int socket = pmud_connect_by(pmud_scope_settings.socket, deadline_ns, pmud_scope_settings.timeout_ms,
                                     error);

        if (socket >= 0)
                pmud_own_fd_set(&pmud_scope_socket, socket);
        return socket;
}

/* The daemon keeps the counters of a lease that its thread has given up, until it is told. */
static void send_close(struct lease_request *request, int socket, struct held_lease *held)
{
        if (held->lease.ref.id)
                send_request(socket, &REQUEST(CLOSE, .close = &held->lease.ref), ++request->serial, -1, NULL);
        held->lease.ref.id = 0;
}

void pmud_scope_give_back(struct process *process, struct held_lease *held)
{
        pmud_lease_release(&held->lease);
        if (!held->lease.ref.id)
                return;
        abandon_request(&process->request);

        int socket = connect_for_request(0, NULL);
        if (socket >= 0)
                send_close(&process->request, socket, held);
        close_request(&process->request);
}

static int ask_for_entries(struct process *process, uint64_t deadline_ns)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        struct lease_request *request = &process->request;
        Pmud__Wire__Table table = PMUD__WIRE__TABLE__INIT;
        int socket = request->serial ? pmud_scope_socket.fd : connect_for_request(deadline_ns, NULL);
        int r = MIN(socket, 0);

        table.has_number = true;
        table.number = pmud_entries_count(process);
        if (r == 0 && !request->serial)
                r = send_request(socket, &REQUEST(TABLE, .table = &table), ++request->serial, -1, NULL);
        return r ?: receive_reply(process, socket, request->serial, deadline_ns, &reply, NULL)
                 ?: pmud_entries_take(process, &reply);
}

int pmud_scope_request_entries(struct process *process, uint64_t thread, uint64_t deadline_ns)
{
        if (!wants_entries() || pmud_entries_count(process) == RECORDER_TABLES)
                return -EOPNOTSUPP;
        for (;;) {
                claim_request(&process->request, thread, true);

                int r = ask_for_entries(process, deadline_ns);
                if (r != -ETIMEDOUT)
                        close_request(&process->request);
                if (r != -EAGAIN || !deadline_ns || clock_ns(CLOCK_MONOTONIC) + NS_PER_MS >= deadline_ns)
                        return r;
                wait_for(-1, NS_PER_MS);
        }
}

static int send_open(struct lease_request *request, struct held_lease *held, uint64_t deadline_ns,
                     struct pmud_error *error)
{
        const struct settings *settings = &pmud_scope_settings;
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        int socket = pmud_check_events(settings->events, error) ?: connect_for_request(deadline_ns, error);

        if (socket < 0)
                return socket;
        send_close(request, socket, held);
        pmud_lease_fill_open(&open, settings->events, settings->label, PMUD_NO_RECOVER, request->fallbacks);
        open.has_recorder = open.recorder = request->entry.shared != NULL;
        open.tid = gettid();
        open.arch = (char *)PMUD_ARCH_NAME;
        open.has_nested = open.nested = pmud_socket_is_nested(socket);
        return send_request(socket, &REQUEST(OPEN, .open = &open), ++request->serial, -1, error);
}

static int send_answer(struct lease_request *request, int socket, struct held_lease *held,
                       const Pmud__Wire__Reply *challenge, struct pmud_error *error)
{
        Pmud__Wire__Answer answer = PMUD__WIRE__ANSWER__INIT;

        pmud_lease_release(&held->lease);
        pmud_lease_init(&held->lease, &held->handle, PMUD_NO_RECOVER);
        held->lease.entry = request->entry;

        CLEANUP(closep) int status = pmud_lease_make_status(&held->lease, error);
        if (status < 0)
                return status;
        answer.challenge = challenge->challenge;
        request->is_answered = true;
        return send_request(socket, &REQUEST(ANSWER, .answer = &answer), ++request->serial, status, error);
}

static int take_grant(struct lease *lease, struct frame *grant, unsigned fallbacks, struct pmud_error *error)
{
        int r = frame_reply(grant)->grant ? pmud_lease_start(lease, grant, fallbacks, error)
                                          : pmud_fail_protocol(error);

        if (r < 0 || !pmud_lease_close_mapped_fds(lease))
                return r;
        if (pmud_scope_settings.events_are_named && !(lease->status->flags & PMUD_NOTE_BY_READ))
                return 0;
        return pmud_fail(error, -EOPNOTSUPP, "no-inline",
                         "the events would be read by read(2), and take fds in each thread; "
                         "`pmuctl check auto` says why, and PMUD_EVENTS can name them all the same");
}

static int advance(struct process *process, struct held_lease *held, uint64_t deadline_ns,
                   struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        struct lease_request *request = &process->request;
        int r = request->serial ? 0 : send_open(request, held, deadline_ns, error);
        int socket = pmud_scope_socket.fd;

        if (r == 0 && !request->is_answered)
                r = receive_reply(process, socket, request->serial, deadline_ns, &reply, error)
                            ?: send_answer(request, socket, held, frame_reply(&reply), error);
        return r ?: receive_reply(process, socket, request->serial, deadline_ns, &reply, error)
                 ?: take_grant(&held->lease, &reply, request->fallbacks, error);
}

int pmud_scope_request_lease(struct process *process, struct held_lease *held, const struct entry *entry,
                             uint64_t thread, uint64_t deadline_ns, struct pmud_error *error)
{
        struct lease_request *request = &process->request;
        int r = 0;

        for (unsigned tries = 0; tries < OPEN_TRIES; tries++) {
                claim_request(request, thread, false);
                if (!request->serial && !(request->fallbacks & WITHOUT_RECORDER))
                        request->entry = *entry;
                r = advance(process, held, deadline_ns, error);
                if (r == 0)
                        close_request(request);
                if (r == 0 || r == -ETIMEDOUT)
                        return r;

                /* Without rings the events would need fds. */
                unsigned fallbacks = request->fallbacks;
                bool again = pmud_lease_fall_back(&fallbacks, &held->lease, pmud_scope_settings.events, r) &&
                             !(fallbacks & WITHOUT_RINGS);
                abandon_request(request);
                pmud_lease_release(&held->lease);
                held->lease.ref.id = 0;
                if (!again)
                        break;
                request->fallbacks = fallbacks;
        }
        /* The PMU may have room for the next thread. */
        request->fallbacks &= ~AUTO_WITHOUT_PMU;
        return r;
}
