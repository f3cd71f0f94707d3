/* One request, and its one reply. */
#pragma once

#include "daemon/server/connection.h"

struct exchange {
        struct connection *connection;
        struct server *server;
        struct broker *broker;
        struct caller caller;
        struct frame *frame; /* the request's */
        const Pmud__Wire__Request *request;

        Pmud__Wire__Reply reply;
        Pmud__Wire__Grant grant;
        struct frame arena; /* the reply's memory, and its fds */
        bool borrowed_fds;
        size_t listed_bytes;
        struct pmud_error error;
};

/* Returns whether it did work for a holder, as against refusing or answering a query. */
bool request_serve(struct connection *connection, struct frame *request);

/* `words` is the place for the message, which borrows the error's text. */
void reply_set_error(Pmud__Wire__Reply *reply, Pmud__Wire__Error *words, const struct pmud_error *error);
