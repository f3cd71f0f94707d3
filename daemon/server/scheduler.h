/*
 * Whose request is served next. Each user has one epoll for all their connections, and that epoll is one
 * source in the daemon's event loop. A "turn" serves one request of one user, so however many connections a
 * user floods, another waits for one request at most. user.h has the two reasons for which a user may be
 * paused.
 */
#pragma once

#include "daemon/server/connection.h"

/* Makes a connection of the socket, and gives it its turns. On success the fd is the connection's. */
int scheduler_add(struct server *server, int fd, struct pmud_error *error);
/* Closes every connection. */
void scheduler_clear(struct server *server);
