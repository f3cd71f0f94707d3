/*
 * One user's place in the event loop, which all their connections share. A user is "paused", and gets no
 * turns, while they owe time for refusals and queries, or while stray fds that they sent are being closed.
 */
#pragma once

#include "daemon/server/server.h"

struct user {
        struct server *server;
        LIST_ENTRY(user) link;
        uid_t uid;
        int epoll;
        sd_event_source *turn, *pause;
        LIST_HEAD(, connection) connections;
        size_t unread_fds;
        struct backlog_size backlogs; /* of all their watches together */
};

/* A new user's `on_turn` is called whenever its epoll has something. */
int user_get(struct user **ret, struct server *server, uid_t uid, sd_event_io_handler_t on_turn);
void user_free(struct user *user);

/* Charges the time since `since_ns`. A user's refusals and queries get a quarter of the daemon's time, after
 * a burst. */
void user_charge_time(struct user *user, uint64_t since_ns);
/* Takes out of the frame the fds whose close might block. The user waits for that, and nobody else. */
void user_close_strays(struct user *user, struct frame *frame);
