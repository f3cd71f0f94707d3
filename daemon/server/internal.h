#pragma once

#include "daemon/regions/regions.h"
#include "daemon/server/server.h"

#define CHALLENGE_SIZE 16
#define GENERATIONS_MAX 64

/*
 * One user's place in the event loop, which all their connections share. A user is "paused", and none of
 * their requests is served, after too much time for refusals and queries, or while fds that they sent are
 * being closed.
 */
struct user {
        struct server *server;
        LIST_ENTRY(user) link;
        uid_t uid;
        int epoll;
        sd_event_source *turn, *pause;
        bool closes_fds; /* that is what the pause is for */
        LIST_HEAD(, connection) connections;
        size_t unread_fds;
        struct backlog_size backlogs; /* of all their watches together */
};

/* One client's socket. */
struct connection {
        struct server *server;
        struct user *user;
        LIST_ENTRY(connection) link;
        int fd;
        struct identity who;
        struct charge charge;
        bool without_rights; /* its user has none at all */
        bool has_version;    /* it has sent the right protocol number */
        bool hung_up;        /* it is to be freed */
        bool draining;       /* but waits until its unread fds are gone */
        size_t unread_fds;

        /* An open that waits for a helper thread. No other request is served meanwhile, so they keep their
         * order. */
        struct helper *helper;
        struct frame postponed;

        struct holding *pending; /* it is granted when the challenge is answered */
        uint8_t challenge[CHALLENGE_SIZE];
        struct bound_holdings bound;
        /* The latest request that opened or granted something. The client may abandon it at a time-out. */
        uint32_t last_serial;
        uint64_t last_id;

        struct watch *watch; /* NULL unless it has asked for news */
        struct listing listing;
        struct viewer *viewer; /* NULL unless it has asked for stacks */
};

/* Which regions a connection asks about. */
struct region_filter {
        pid_t pid;
        bool descendants;
};

/* The ancestors of the process that was looked at last, since each costs a read of /proc. */
struct lineage {
        pid_t pid, ancestors[GENERATIONS_MAX];
        unsigned count, walks;
};

/* A new user's `on_turn` is called whenever its epoll has something. */
int user_get(struct user **ret, struct server *server, uid_t uid, sd_event_io_handler_t on_turn);
void user_free(struct user *user);
/* Charges the time since `since_ns`. After a burst, a user's refusals and queries get a quarter of the
 * daemon's time. */
void user_charge_time(struct user *user, uint64_t since_ns);
/* Has another thread close the frame's fds whose close might block. Only that user waits for it. */
void user_close_unused_fds(struct user *user, struct frame *frame);

/* Makes a connection of the socket, and starts to serve it. On success the fd is the connection's. */
int connection_new(struct server *server, int fd, struct pmud_error *error);
void connections_close(struct server *server);
struct caller connection_caller(const struct connection *connection);
/* Never waits: a client that leaves too much unread gets -EAGAIN. */
int connection_send(struct connection *connection, const Pmud__Wire__Reply *reply, const int *fds,
                    size_t n_fds);
/* Whether fds that were sent to it are still in its queue. */
bool connection_has_unread_fds(struct connection *connection);
/* What its unread packets take of the socket's buffer. */
size_t connection_unread_bytes(const struct connection *connection);
/* Chooses what gives the connection a turn: a request, as at first, or each time that its client reads. */
int connection_wait_for_reader(struct connection *connection, bool reader);
/* The connection is freed only at its next turn, so this is safe from anywhere. */
void connection_hang_up(struct connection *connection);
/* Sends an error as the reply to that serial. With 0 it answers no request, and the socket is about to be
 * closed. */
int send_error(int fd, uint32_t serial, const struct pmud_error *error);

/*
 * Returns whether it did work for a holder, which is not charged to the user's time as refusals and queries
 * are. An open that gives the connection a helper thread is not answered, and must be served again.
 */
bool request_serve(struct connection *connection, struct frame *request);
/* Restores a holding of any kind. */
restore_function restore_holding;
int query_serve(struct exchange *exchange, const Pmud__Wire__Query *query);

bool watch_matches(const struct region_filter *filter, const struct caller *caller,
                   const struct shared_file *file, struct lineage *lineage);
/* Starts the connection's watch, or changes it. */
int watch_begin(struct connection *connection, const struct caller *caller,
                const struct region_filter *filter);
void watch_free(struct watch *watch);
/* Sends as much as the socket has room for, and returns whether that was all. */
bool watch_flush(struct watch *watch);
/* For regions_open(), with the server as its context. */
void watch_tell(void *context, struct shared_file *file);
