/* Serves one request of any kind. */
#pragma once

#include "daemon/server/connection.h"

/* Returns whether it did work for a holder, which is not charged to the user's time as refusals and queries
 * are. An open that gives the connection a helper is not answered, and must be served again. */
bool request_serve(struct connection *connection, struct frame *request);
