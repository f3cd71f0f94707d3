/* One client's socket: who it is, its turn, and how much it may leave unread. */
#pragma once

#include "daemon/broker/pending.h"
#include "daemon/server/server.h"

/* Which regions a connection asks about. */
struct region_filter {
        pid_t pid;
        bool descendants;
};

struct connection {
        struct server *server;
        struct user *user;
        LIST_ENTRY(connection) link;
        int fd;
        struct identity who;
        struct charge charge;
        bool guest, greeted, hung_up, draining;
        size_t unread_fds;

        struct pending *pending;
        struct ties ties;
        /* The latest pending or grant, which its client may give up. */
        uint32_t last_serial;
        uint64_t last_id;

        bool watching;
        LIST_ENTRY(connection) watcher;
        struct region_filter filter;
};

/* On success the fd is the connection's. */
int connection_new(struct server *server, int fd, struct pmud_error *error);
void connections_clear(struct server *server);

struct caller connection_caller(const struct connection *connection);
/* Never waits: a client that leaves too much unread gets -EAGAIN. */
int connection_send(struct connection *connection, const Pmud__Wire__Reply *reply, const int *fds,
                    size_t n_fds);
/* It is freed at its next turn, so this is safe from anywhere. */
void connection_hang_up(struct connection *connection);
/* Last words, for a socket that is about to be closed. */
void connection_turn_away(int fd, const struct pmud_error *error);
