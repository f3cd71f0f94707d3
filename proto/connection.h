/*
 * A process's connection to the daemon, for libpmud and pmuctl. Handles that use the same socket and
 * credentials share one connection, which ends with the last of them and is made again when a restarted
 * daemon has dropped it. "News" is a notification: a reply that answers no request. The daemon sends it only
 * to a watcher of regions.
 */
#pragma once

#include "base/error.h"
#include "proto/frame.h"

/* A request with its body: REQUEST(QUERY, .query = &query). */
#define REQUEST(name, body)                                                                \
        ((Pmud__Wire__Request){ PROTOBUF_C_MESSAGE_INIT(&pmud__wire__request__descriptor), \
                                .body_case = PMUD__WIRE__REQUEST__BODY_##name, body })

#define DEFAULT_TIMEOUT_MS 2000

struct connection;

/* Takes a reference; it connects at the first call. `path` may be NULL for the default. */
int pmud_connection_get(struct connection **ret, const char *path, struct pmud_error *error);
void pmud_connection_put(struct connection *connection);

static inline void pmud_connection_putp(struct connection **connection)
{
        pmud_connection_put(*connection);
}

/*
 * Sees one page of a listing, or one piece of news, and may keep its fds. A negative result ends a listing.
 */
typedef int page_handler(struct frame *page, void *context, struct pmud_error *error);

/*
 * A watcher's connection is the caller's alone, and passes news to `on_news`. Put it after any failure, since
 * the daemon's side of the watch has ended with the socket.
 */
int pmud_connection_get_for_watcher(struct connection **ret, const char *path, page_handler *on_news,
                                    void *context, struct pmud_error *error);
/* Readable when news waits. */
int pmud_connection_fd(const struct connection *connection);
/* Handles one piece of news without blocking. -EAGAIN if none waits; any other error ends the watch. */
int pmud_connection_take_news(struct connection *connection);

/*
 * Sends a request, with `fd` unless that is -1, and waits for its reply. A refusal is returned as an
 * error. The caller clears `reply` in any case. A `timeout_ms` of 0 is the default.
 */
int pmud_connection_call(struct connection *connection, Pmud__Wire__Request *request, int fd,
                         unsigned timeout_ms, struct frame *reply, struct pmud_error *error);

/* Asks for a whole listing, page by page. */
int pmud_connection_list(struct connection *connection, Pmud__Wire__Query query, unsigned timeout_ms,
                         page_handler *handle, void *context, struct pmud_error *error);

/* A call whose body is a Ref. Returns the reply's retry_ms. */
int pmud_connection_tell(struct connection *connection, Pmud__Wire__Request__BodyCase what,
                         Pmud__Wire__Ref *ref, unsigned timeout_ms, struct pmud_error *error);

/*
 * Asks for counters on the calling thread (it fills in tid, nested and arch), and answers the challenge
 * with `fd`. -ECONNRESET means that the daemon went away half-way, and a new try may work.
 */
int pmud_connection_open(struct connection *connection, Pmud__Wire__Open *open, int fd, unsigned timeout_ms,
                         struct frame *grant, struct pmud_error *error);

/* The same for a program's own perf_event_open, in the `group` of that fd or of none with -1. */
int pmud_connection_forward(struct connection *connection, Pmud__Wire__Forward *forward, int group,
                            unsigned timeout_ms, struct frame *grant, struct pmud_error *error);

/* Connects a bare socket, for a caller that frames its own messages. Returns the fd. */
int pmud_connect(const char *path, unsigned timeout_ms, struct pmud_error *error);
/* The same by a time of CLOCK_MONOTONIC, or with 0 at once. `timeout_ms` is only for the message. */
int pmud_connect_by(const char *path, uint64_t deadline, unsigned timeout_ms, struct pmud_error *error);
/* Whether this process's PID namespace is below that of the daemon at the socket's other end. */
bool pmud_socket_is_nested(int fd);
int pmud_fail_timeout(const char *path, unsigned timeout_ms, struct pmud_error *error);
int pmud_fail_hang_up(const char *path, struct pmud_error *error);

/* The socket in use: `path`, else $PMUD_SOCKET, else the default. */
const char *pmud_socket_path(const char *path);

/* 0, or the refusal that a reply carries. */
int pmud_reply_error(const Pmud__Wire__Reply *reply, struct pmud_error *error);

static inline Pmud__Wire__Ref grant_ref(const Pmud__Wire__Grant *grant)
{
        Pmud__Wire__Ref ref = PMUD__WIRE__REF__INIT;

        ref.id = grant->id;
        ref.has_token = true;
        ref.token = grant->token;
        return ref;
}

static inline Pmud__Wire__Reply *frame_reply(const struct frame *frame)
{
        return (Pmud__Wire__Reply *)frame->message;
}
