/*
 * Threads share a connection, and use it one at a time. An "exchange" is one thread's use: it takes the lock,
 * connects if need be, and sends one or two requests. A time-out measures how long the daemon is silent, and
 * not how long a thread waits behind others.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/lock.h"
#include "proto/connection.h"
#include "proto/page.h"

#define RECONNECTS 3
/* How often a thread that waits for the lock restarts its time-out, when the lock's holder is the slow one.
 */
#define MAX_EXTENSIONS 2
#define MAX_LATE_PACKETS 16 /* that are still read after the deadline */

/* Values of `pending` that are no fd. */
enum {
        NOTHING_PENDING = -1,
        CONNECT_PENDING = -2
};

struct connection {
        LIST_ENTRY(connection) link;
        unsigned references;
        /* The daemon takes credentials at connect, so a change of these needs a new connection. */
        pid_t pid;
        uid_t uid;
        gid_t gid;
        page_handler *on_news; /* only a watcher's connection has one */
        void *context;

        /* Threads that wait for the lock read these two, so they are atomic. */
        int pending; /* the fd on which a reply is awaited, or one of the values above */
        uint64_t pending_since_ns;

        pthread_mutex_t lock; /* guards the rest, and is held for a whole exchange */
        int fd;
        ino_t inode; /* a program may close every fd, and ours may then name something else */
        bool version_checked;
        bool nested; /* this process's PID namespace is below the daemon's */
        uint32_t serial;
        char path[];
};

struct exchange {
        struct connection *connection;
        unsigned timeout_ms;
        uint64_t deadline;
        struct pmud_error *error;
        int cancel_state;
};

static LIST_HEAD(, connection) connections;

const char *pmud_socket_path(const char *path)
{
        if (!path || !path[0])
                path = secure_getenv("PMUD_SOCKET");
        return path && path[0] ? path : PMUD_DEFAULT_SOCKET;
}

int pmud_fail_timeout(const char *path, unsigned timeout_ms, struct pmud_error *error)
{
        return pmud_fail(error, -ETIMEDOUT, "timeout",
                         "pmud at %s did not answer within %u ms; "
                         "see whether it is stopped or stuck (systemctl status pmud)",
                         path, timeout_ms);
}

int pmud_fail_hang_up(const char *path, struct pmud_error *error)
{
        return pmud_fail(error, -ECONNRESET, "no-daemon",
                         "pmud at %s hung up; see its log (journalctl -u pmud)", path);
}

bool pmud_socket_is_nested(int fd)
{
        struct ucred daemon;

        return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){ sizeof(daemon) }) == 0 &&
               daemon.pid == 0;
}

static int fail_connect(int code, const char *path, struct pmud_error *error)
{
        if (code == -EACCES || code == -EPERM)
                return pmud_fail(error, -EACCES, "no-socket-access",
                                 "may not connect to %s; check the permissions of the socket and its folders",
                                 path);
        if (code == -ENOENT || code == -ECONNREFUSED || code == -ENOTDIR || code == -EPROTOTYPE)
                return pmud_fail(
                        error, -ECONNREFUSED, "no-daemon",
                        "pmud is not running (nobody listens at %s); "
                        "start it with `systemctl start pmud`, or run one program with `pmud -- COMMAND`",
                        path);
        return pmud_fail_system(error, code, "connect to pmud");
}

int pmud_connect_by(const char *path, uint64_t deadline, unsigned timeout_ms, struct pmud_error *error)
{
        struct sockaddr_un address = { .sun_family = AF_UNIX };

        if (strlen(path) >= sizeof(address.sun_path))
                return pmud_fail(error, -EINVAL, "bad-option",
                                 "the socket's path has more than %zu bytes; use a shorter one",
                                 sizeof(address.sun_path) - 1);
        memcpy(address.sun_path, path, strlen(path));

        CLEANUP(closep)
        int fd = fd_above_stdio(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
        if (fd < 0)
                return pmud_fail_system(error, -errno, "make a socket");

        while (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
                if (errno != EAGAIN && errno != EINTR)
                        return fail_connect(-errno, path, error);

                uint64_t now = deadline ? clock_ns(CLOCK_MONOTONIC) : 0;
                if (now >= deadline)
                        return pmud_fail_timeout(path, timeout_ms, error);

                /* The daemon's backlog is full. poll(2) cannot wait for room there, so connect(2) has to
                 * block. */
                uint64_t left_us = (deadline - now) / 1000 + 1;
                struct timeval left = { (time_t)(left_us / 1000000), (suseconds_t)(left_us % 1000000) };
                if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &left, sizeof(left)) < 0 ||
                    fcntl(fd, F_SETFL, 0) < 0)
                        return pmud_fail_system(error, -errno, "wait for pmud");
        }
        return take_fd(&fd);
}

int pmud_connect(const char *path, unsigned timeout_ms, struct pmud_error *error)
{
        timeout_ms = timeout_ms ?: DEFAULT_TIMEOUT_MS;
        return pmud_connect_by(pmud_socket_path(path), clock_ns(CLOCK_MONOTONIC) + timeout_ms * NS_PER_MS,
                               timeout_ms, error);
}

int pmud_connection_get_for_watcher(struct connection **ret, const char *path, page_handler *on_news,
                                    void *context, struct pmud_error *error)
{
        struct connection *connection;
        pid_t pid = getpid();
        uid_t uid = geteuid();
        gid_t gid = getegid();

        path = pmud_socket_path(path);
        pmud_process_lock();
        LIST_FOREACH(connection, &connections, link)
                if (connection->pid == pid && connection->uid == uid && connection->gid == gid && !on_news &&
                    !connection->on_news && strcmp(connection->path, path) == 0)
                        break;
        if (!connection && (connection = malloc(sizeof(*connection) + strlen(path) + 1))) {
                *connection = (struct connection){ .pid = pid,
                                                   .uid = uid,
                                                   .gid = gid,
                                                   .pending = NOTHING_PENDING,
                                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                                   .fd = -1 };
                connection->on_news = on_news;
                connection->context = context;
                memcpy(connection->path, path, strlen(path) + 1);
                LIST_INSERT_HEAD(&connections, connection, link);
        }
        if (connection)
                connection->references++;
        pmud_process_unlock();

        *ret = connection;
        return connection ? 0 : pmud_fail_memory(error);
}

int pmud_connection_get(struct connection **ret, const char *path, struct pmud_error *error)
{
        return pmud_connection_get_for_watcher(ret, path, NULL, NULL, error);
}

int pmud_connection_fd(const struct connection *connection)
{
        return connection->fd;
}

/* If the program has closed the connection's fd, that number is no longer ours to use or close. */
static void forget_fd_if_closed(struct connection *connection)
{
        struct stat file;

        if (connection->fd >= 0 &&
            (fstat(connection->fd, &file) < 0 ? errno == EBADF
                                              : !S_ISSOCK(file.st_mode) || file.st_ino != connection->inode))
                connection->fd = -1;
}

void pmud_connection_put(struct connection *connection)
{
        if (!connection)
                return;

        pmud_process_lock();
        bool last = --connection->references == 0;
        if (last)
                LIST_REMOVE(connection, link);
        pmud_process_unlock();

        if (last) {
                DEFER_CANCELLATION;

                forget_fd_if_closed(connection);
                closep(&connection->fd);
                free(connection);
        }
}

/* For the lock's holder. If a reply is already pending, keep its start time. */
static void set_pending(struct connection *connection, int pending)
{
        if (pending == NOTHING_PENDING ||
            __atomic_load_n(&connection->pending, __ATOMIC_RELAXED) == NOTHING_PENDING)
                __atomic_store_n(&connection->pending_since_ns, clock_ns(CLOCK_MONOTONIC), __ATOMIC_RELAXED);
        __atomic_store_n(&connection->pending, pending, __ATOMIC_RELEASE);
}

/* False if the daemon has not been asked yet, or its answer lies unread. */
static bool is_waiting_for_daemon(const struct connection *connection)
{
        struct pollfd answer = { __atomic_load_n(&connection->pending, __ATOMIC_ACQUIRE), POLLIN, 0 };
        DEFER_CANCELLATION;

        return answer.fd != NOTHING_PENDING && poll(&answer, 1, 0) <= 0;
}

/*
 * Counts the time-out from the oldest unanswered request, whichever thread's that is. So when the answers
 * stop, all the threads that wait fail together. Returns whether the deadline has moved.
 */
static bool extend_deadline(struct exchange *exchange)
{
        uint64_t deadline = __atomic_load_n(&exchange->connection->pending_since_ns, __ATOMIC_RELAXED) +
                            exchange->timeout_ms * NS_PER_MS;

        if (deadline <= exchange->deadline)
                return false;
        exchange->deadline = deadline;
        return true;
}

static bool lock_connection(struct exchange *exchange)
{
        for (int extensions = MAX_EXTENSIONS;;) {
                struct timespec until = { (time_t)(exchange->deadline / NS_PER_S),
                                          (long)(exchange->deadline % NS_PER_S) };

                if (pmud_mutex_lock_until(&exchange->connection->lock, &until) == 0)
                        return true;

                /* Poll first: the lock's holder updates pending_since_ns before it reads a reply. */
                bool awaited = is_waiting_for_daemon(exchange->connection);
                if (extend_deadline(exchange))
                        continue;
                if (awaited || extensions-- == 0)
                        return false;
                exchange->deadline = clock_ns(CLOCK_MONOTONIC) + exchange->timeout_ms * NS_PER_MS;
        }
}

static int exchange_begin(struct exchange *exchange, struct connection *connection, unsigned timeout_ms,
                          struct pmud_error *error)
{
        timeout_ms = timeout_ms ?: DEFAULT_TIMEOUT_MS;
        *exchange = (struct exchange){ connection, timeout_ms,
                                       clock_ns(CLOCK_MONOTONIC) + timeout_ms * NS_PER_MS, error };

        if (connection->pid != getpid())
                return pmud_fail(error, -EPERM, "forked",
                                 "this handle belongs to the parent process; open a new one");
        if (!lock_connection(exchange))
                return pmud_fail_timeout(connection->path, timeout_ms, error);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &exchange->cancel_state);
        forget_fd_if_closed(connection);
        return 0;
}

static void exchange_end(struct exchange *exchange)
{
        pthread_mutex_unlock(&exchange->connection->lock);
        pthread_setcancelstate(exchange->cancel_state, NULL);
}

static int ensure_connected(struct exchange *exchange)
{
        struct connection *connection = exchange->connection;
        struct stat file;

        if (connection->fd >= 0)
                return 0;

        set_pending(connection, CONNECT_PENDING);
        extend_deadline(exchange);

        CLEANUP(closep)
        int fd = pmud_connect_by(connection->path, exchange->deadline, exchange->timeout_ms, exchange->error);
        if (fd < 0 && fd != -ETIMEDOUT)
                set_pending(connection, NOTHING_PENDING);
        if (fd < 0)
                return fd;
        if (fstat(fd, &file) < 0)
                return pmud_fail_system(exchange->error, -errno, "inspect the socket");

        connection->fd = take_fd(&fd);
        connection->inode = file.st_ino;
        connection->nested = pmud_socket_is_nested(connection->fd);
        connection->version_checked = false;
        return 0;
}

static int wait_for(struct exchange *exchange, short events)
{
        for (;;) {
                struct pollfd watch = { exchange->connection->fd, events, 0 };
                uint64_t now = clock_ns(CLOCK_MONOTONIC);

                /* Poll once even after the deadline, since this thread may have been off its CPU. */
                uint64_t left_ms = now < exchange->deadline ? (exchange->deadline - now) / NS_PER_MS + 1 : 0;
                int r = poll(&watch, 1, left_ms < INT32_MAX ? (int)left_ms : INT32_MAX);

                if (r > 0)
                        return 0;
                if (left_ms == 0)
                        return -ETIMEDOUT;
                if (r < 0 && errno != EINTR)
                        return -errno;
        }
}

static int receive_reply(struct exchange *exchange, uint32_t serial, struct frame *reply)
{
        /* The kernel reports a reset ahead of packets that are still queued, so read on after the first. */
        for (int resets = 0, late = 0; resets < 2;) {
                int r = wait_for(exchange, POLLIN);

                if (r == 0) {
                        set_pending(exchange->connection, NOTHING_PENDING);
                        r = pmud_frame_receive(exchange->connection->fd, &pmud__wire__reply__descriptor,
                                               FRAME_MAX, reply);
                }
                if (r == -ECONNRESET)
                        resets++;
                else if (r < 0 && r != -EAGAIN)
                        return r;
                else if (r == 0 && (frame_reply(reply)->serial == serial ||
                                    (frame_reply(reply)->serial == 0 && frame_reply(reply)->error)))
                        return 0;
                else if (r == 0 && exchange->connection->on_news) {
                        exchange->connection->on_news(reply, exchange->connection->context, NULL);
                        /* The answer is queued behind all notifications, so each restarts the time-out. */
                        exchange->deadline = clock_ns(CLOCK_MONOTONIC) + exchange->timeout_ms * NS_PER_MS;
                }
                /* Late answers to abandoned requests must not keep this one waiting forever. */
                if (r != -ECONNRESET && clock_ns(CLOCK_MONOTONIC) >= exchange->deadline &&
                    late++ == MAX_LATE_PACKETS)
                        return -ETIMEDOUT;
                set_pending(exchange->connection, exchange->connection->fd);
        }
        set_pending(exchange->connection, NOTHING_PENDING);
        return -ECONNRESET;
}

int pmud_reply_error(const Pmud__Wire__Reply *reply, struct pmud_error *error)
{
        if (!reply->error)
                return 0;
        if (reply->error->code >= 0 || reply->error->code < -4095)
                return pmud_fail_protocol(error);
        return pmud_fail(error, reply->error->code, reply->error->reason, "%s", reply->error->message);
}

int pmud_connection_take_news(struct connection *connection)
{
        CLEANUP(pmud_frame_clear) struct frame news = { 0 };
        int r = pmud_frame_receive(connection->fd, &pmud__wire__reply__descriptor, FRAME_MAX, &news);

        if (r < 0)
                return r;
        return frame_reply(&news)->error ? -ECONNRESET
                                         : connection->on_news(&news, connection->context, NULL);
}

static int fail_exchange(struct exchange *exchange, int code, uint32_t serial)
{
        struct connection *connection = exchange->connection;
        Pmud__Wire__Request abandon = REQUEST(ABANDON, .abandon = serial);

        if (code == -ECONNRESET) {
                closep(&connection->fd);
                return pmud_fail_hang_up(connection->path, exchange->error);
        }

        /* Have the daemon undo the request, in case it still serves it. */
        abandon.serial = ++connection->serial;
        abandon.has_version = !connection->version_checked;
        abandon.version = PROTOCOL_VERSION;
        pmud_frame_send(connection->fd, &abandon.base, NULL, 0);

        if (code == -ETIMEDOUT)
                return pmud_fail_timeout(connection->path, exchange->timeout_ms, exchange->error);
        if (code == -EBADMSG || code == -EMSGSIZE)
                return pmud_fail_protocol(exchange->error);
        return pmud_fail_system(exchange->error, code, "talk to pmud");
}

static int round_trip(struct exchange *exchange, Pmud__Wire__Request *request, int fd, struct frame *reply)
{
        struct connection *connection = exchange->connection;
        int r;

        request->serial = ++connection->serial ?: ++connection->serial;
        request->has_version = !connection->version_checked;
        request->version = PROTOCOL_VERSION;

        set_pending(connection, connection->fd);
        extend_deadline(exchange);
        while ((r = pmud_frame_send(connection->fd, &request->base, &fd, fd >= 0)) == -EAGAIN)
                if ((r = wait_for(exchange, POLLOUT)) < 0)
                        break;
        if (r == 0 || r == -EPIPE || r == -ECONNRESET)
                r = receive_reply(exchange, request->serial, reply);
        /* A watcher counts the pages whose fds it did not get, and goes on. */
        if (r == 0 && reply->fds_cut && !connection->on_news)
                r = -EMFILE;
        if (r < 0)
                return fail_exchange(exchange, r, request->serial);

        if (!connection->version_checked && frame_reply(reply)->version != PROTOCOL_VERSION) {
                closep(&connection->fd);
                return pmud_fail_version(exchange->error, PROTOCOL_VERSION, frame_reply(reply)->version);
        }
        connection->version_checked = true;
        /* A serial of 0 is on the error with which the daemon closes a connection. */
        if (frame_reply(reply)->serial == 0)
                closep(&connection->fd);
        return pmud_reply_error(frame_reply(reply), exchange->error);
}

static int call(struct exchange *exchange, Pmud__Wire__Request *request, int fd, struct frame *reply)
{
        int r = -ECONNRESET, tries = exchange->connection->on_news ? 1 : RECONNECTS;

        for (int i = 0; i < tries && r == -ECONNRESET; i++) {
                r = ensure_connected(exchange);
                if (r < 0)
                        return r;
                if (request->body_case == PMUD__WIRE__REQUEST__BODY_OPEN)
                        request->open->nested = exchange->connection->nested;
                else if (request->body_case == PMUD__WIRE__REQUEST__BODY_FORWARD)
                        request->forward->nested = exchange->connection->nested;
                r = round_trip(exchange, request, fd, reply);
        }
        if (r == -ECONNRESET && exchange->error)
                exchange->error->code = -ECONNREFUSED;
        return r == -ECONNRESET ? -ECONNREFUSED : r;
}

int pmud_connection_call(struct connection *connection, Pmud__Wire__Request *request, int fd,
                         unsigned timeout_ms, struct frame *reply, struct pmud_error *error)
{
        struct exchange exchange;
        int r = exchange_begin(&exchange, connection, timeout_ms, error);

        if (r < 0)
                return r;
        r = call(&exchange, request, fd, reply);
        exchange_end(&exchange);
        return r;
}

int pmud_connection_list(struct connection *connection, Pmud__Wire__Query query, unsigned timeout_ms,
                         page_handler *handle, void *context, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame page = { 0 };
        Pmud__Wire__Request request = REQUEST(QUERY, .query = &query);

        for (;;) {
                int r = pmud_connection_call(connection, &request, -1, timeout_ms, &page, error);

                if (r >= 0)
                        r = handle(&page, context, error);
                if (r < 0 || !frame_reply(&page)->has_next)
                        return r < 0 ? r : 0;
                if (query.has_after && frame_reply(&page)->next <= query.after)
                        return pmud_fail_protocol(error);
                query.has_after = true;
                query.after = frame_reply(&page)->next;
                /* For counters, the first page lists all that other programs hold, so look for those only
                 * once. */
                query.survey &= query.topic == PMUD__WIRE__QUERY__TOPIC__CPUS;
        }
}

int pmud_connection_tell(struct connection *connection, Pmud__Wire__Request__BodyCase what,
                         Pmud__Wire__Ref *ref, unsigned timeout_ms, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;

        request.body_case = what;
        request.close = ref; /* all bodies of this type lie at one place in the union */
        int r = pmud_connection_call(connection, &request, -1, timeout_ms, &reply, error);
        return r < 0 ? r : (int)(frame_reply(&reply)->retry_ms & INT32_MAX);
}

/* Sends a request with `fd`, and answers its challenge with `answer_fd`, in one exchange. */
static int call_and_answer(struct connection *connection, Pmud__Wire__Request *request, int fd, int answer_fd,
                           unsigned timeout_ms, struct frame *grant, struct pmud_error *error)
{
        CLEANUP(pmud_frame_clear) struct frame challenge = { 0 };
        Pmud__Wire__Answer answer = PMUD__WIRE__ANSWER__INIT;
        struct exchange exchange;
        int r = exchange_begin(&exchange, connection, timeout_ms, error);

        if (r < 0)
                return r;

        r = call(&exchange, request, fd, &challenge);
        if (r == 0) {
                answer.challenge = frame_reply(&challenge)->challenge;
                r = round_trip(&exchange, &REQUEST(ANSWER, .answer = &answer), answer_fd, grant);
        }
        exchange_end(&exchange);
        return r == 0 && !frame_reply(grant)->grant ? pmud_fail_protocol(error) : r;
}

int pmud_connection_open(struct connection *connection, Pmud__Wire__Open *open, int fd, unsigned timeout_ms,
                         struct frame *grant, struct pmud_error *error)
{
        open->tid = gettid();
        open->has_nested = true;
        open->arch = (char *)PMUD_ARCH_NAME;
        return call_and_answer(connection, &REQUEST(OPEN, .open = open), -1, fd, timeout_ms, grant, error);
}

int pmud_connection_forward(struct connection *connection, Pmud__Wire__Forward *forward, int group,
                            unsigned timeout_ms, struct frame *grant, struct pmud_error *error)
{
        /* Any fd answers the challenge, and a socket is one that the daemon can close at once. */
        CLEANUP(closep) int any = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

        if (any < 0)
                return pmud_fail_system(error, -errno, "make a socket");
        forward->tid = gettid();
        forward->has_nested = true;

        int r = call_and_answer(connection, &REQUEST(FORWARD, .forward = forward), group, any, timeout_ms,
                                grant, error);
        return r == 0 && grant->n_fds != 1 ? pmud_fail_protocol(error) : r;
}
