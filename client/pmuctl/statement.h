/* What stat found, and how that is told. A count that does not cover the whole run never reads as a total. */
#pragma once

#include "client/pmuctl/window.h"
#include "proto/connection.h"

enum scope {
        SCOPE_COMMAND,
        SCOPE_SOCKET,
        SCOPE_CLOCK,
};

struct finding {
        const Pmud__Wire__Event *event;
        enum scope scope;
        struct measure measure;
        uint64_t count;
        double share;     /* of the run that `count` covers: 1 for all, 0 for none */
        unsigned counter; /* in the statement's window, for SCOPE_SOCKET */
};

struct statement {
        struct finding findings[PMUD_MAX_EVENTS];
        size_t n_findings;
        uint64_t elapsed_ns;
        const struct window *window;
};

int statement_print(const struct statement *statement, const struct options *options,
                    struct pmud_error *error);
