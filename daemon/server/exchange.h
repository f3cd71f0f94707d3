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
        bool borrowed_fds;  /* those fds are not the reply's to close */
        size_t listed_bytes;
        struct pmud_error error;
};
