/*
 * What scopes.c and followers.c share.
 *
 *   step       the run of a coroutine, a generator or a task from one suspension to the next
 *   follower   is told when the steps of one of those begin and end, and pauses its open scopes in between
 *
 * A scope holds a reference to its follower and leaves the list before it is freed, so the list needs no
 * references and there are no cycles.
 */
#pragma once

#include "native.h"

#include <sys/queue.h>

struct follower {
        PyObject base;
        LIST_HEAD(, scope) scopes;
        struct follower *outer; /* a reference, during a step: the follower that was current before it */
        PyObject *owner;        /* says what it follows; see _tasks.py */
        enum kind {
                OF_CALL,            /* a coroutine or a generator, which any exception ends */
                OF_ASYNC_GENERATOR, /* there, StopIteration is only a yield */
                OF_TASK,
                OF_GREENLET, /* or of a thread. It has no steps, and lasts as long as it has scopes */
        } kind;
        bool is_in_step;
        bool is_running;       /* false also during a step, while another greenlet or an eager task runs */
        uint64_t tag;          /* as of its last step */
        struct pmud_span span; /* of the decorated call that made what it follows; or zeros */
};

struct scope {
        PyObject base;
        PyObject *name;
        const char *text; /* lives as long as `name` */
        enum {
                UNUSED,
                AS_SCOPE,
                AS_SPAN,
                CANCELLED, /* but its block has not been left */
        } state;
        struct follower *follower;
        LIST_ENTRY(scope) link;
        union {
                struct pmud_scope scope;
                struct pmud_span span;
        };
};

#pragma GCC visibility push(hidden)

/* scopes.c */

/* The tag of the running task, greenlet or thread. An exception that is set stays so. */
uint64_t context_tag(void);
/* Tells libpmud, if that has another. */
void switch_tag(uint64_t tag);
/* Pauses the span of a scope from call(), and moves it out. False for any other object. */
bool take_span(PyObject *object, struct pmud_span *ret);

/* followers.c */

/* Gives the scope to the current follower, or to a new one of the greenlet. -1 without memory. */
int follow_scope(struct scope *scope);
/* With NULL, the scope is no longer followed. */
void set_follower(struct scope *scope, struct follower *follower);

#pragma GCC visibility pop
