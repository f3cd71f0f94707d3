/* One client's socket: who is behind it, and sending to it without ever waiting. */
#pragma once

#include "daemon/server/server.h"
#include "daemon/threads/pending.h"

struct connection {
        struct server *server;
        struct user *user;
        LIST_ENTRY(connection) link;
        int fd;
        struct identity who;
        struct charge charge;
        bool guest;    /* its user has no right at all */
        bool greeted;  /* its first request has come */
        bool hung_up;  /* it is to be freed */
        bool draining; /* but waits until its unread fds are gone */
        size_t unread_fds;

        /* An open that waits for its helper. The connection has no turn meanwhile, so its requests keep their
         * order. */
        struct helper *helper;
        struct frame postponed;

        struct pending *pending;
        struct ties ties;
        /*
         * The latest request that opened or granted something, which the client may give up after a time-out.
         */
        uint32_t last_serial;
        uint64_t last_id;

        struct watch *watch; /* NULL unless it has asked for news */
};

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
/* Last words, for a socket that is about to be closed. */
void connection_turn_away(int fd, const struct pmud_error *error);
/* `words` is the place for the error's message, which borrows its text. */
void reply_set_error(Pmud__Wire__Reply *reply, Pmud__Wire__Error *words, const struct pmud_error *error);
