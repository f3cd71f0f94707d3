/* The whole of the daemon but for its start-up: the broker, the listening socket and the connections. */
#pragma once

#include "daemon/store/broker.h"

#define USER_SLOTS 251
/* A process that shares its scopes does not wait for room, so the queue must hold a burst of them. */
#define SOCKET_BACKLOG 4096

/* What the backlogs of watches make the daemon keep: see watch.c. */
struct backlog_size {
        uint64_t news, bytes, fds;
};

struct server {
        struct broker broker;
        uint64_t started_ns;
        bool may_record;

        sd_event_source *listener, *listener_pause, *search_timer;
        uint64_t accepted_in_a_row, search_ns; /* the second is the CPU time of the last server_search() */
        int spare; /* an fd that is closed for a moment to tell a client that there is no fd for it */
        LIST_HEAD(, user) users;
        LIST_HEAD(, watch) watches;
        struct backlog_size backlogs; /* of all watches together */
        size_t n_connections, n_without_rights;
        /* For user_charge_time(). It is indexed by a hash of the uid, so that it outlasts connections. */
        uint64_t charged_until_ns[USER_SLOTS];
};

struct server_options {
        const struct policy *policy;
        const char *sysroot;
        bool may_switch;
        bool may_record; /* it loads the recorder, if the policy says so too */
};

int server_new(struct server **ret, sd_event *loop, const struct server_options *options,
               struct pmud_error *error);
/* Measures the machine, and takes over the entries, if any, that `broker.store` gave. */
int server_start(struct server *server, struct saved_entries *entries, struct pmud_error *error);
void server_free(struct server *server);

/* Both take the fd, also when they fail. Any connected SOCK_SEQPACKET socket can be adopted. */
int server_listen(struct server *server, int fd, struct pmud_error *error);
int server_adopt(struct server *server, int fd);
/* Takes the scopes of the processes that could not reach the listening socket, as far as its rights go. */
void server_search(struct server *server);
