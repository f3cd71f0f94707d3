/* The whole of the daemon but for its start-up: the broker, the feeds, the listening socket and the
 * connections. */
#pragma once

#include "daemon/cpuwide/feed.h"
#include "daemon/server/backlog.h"
#include "daemon/server/refusals.h"

#define DEBT_SLOTS 251

struct server {
        struct broker broker;
        struct feeds feeds;
        struct refusals refusals;
        uint64_t started_ns;

        sd_event_source *listener, *listener_pause;
        int spare; /* given up for a moment to tell a client that there is no fd for it */
        LIST_HEAD(, user) users;
        LIST_HEAD(, watch) watches;
        struct backlog_size backlogs; /* of all watches together */
        size_t n_connections, n_guests;
        /* When each user will have paid for the time that they took (see user.h). By a hash of the uid, so
         * that it outlasts connections. */
        uint64_t paid_ns[DEBT_SLOTS];
};

struct server_options {
        const struct policy *policy;
        const char *sysroot;
        bool may_switch;
};

int server_new(struct server **ret, sd_event *loop, const struct server_options *options,
               struct pmud_error *error);
/* Measures the machine, and takes over the entries, if any, that `broker.store` gave. */
int server_start(struct server *server, struct saved_entries *entries, struct pmud_error *error);
void server_free(struct server *server);

/* Both take the fd, also when they fail. Any connected SOCK_SEQPACKET socket can be adopted. */
int server_listen(struct server *server, int fd, struct pmud_error *error);
int server_adopt(struct server *server, int fd);
