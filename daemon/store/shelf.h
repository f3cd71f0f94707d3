/*
 * A "shelf" is a socket that keeps fds open by holding them, unread, in its queue. systemd stores the shelf
 * and knows nothing of what is on it. So an fd is put away or taken back by a system call or two of the
 * daemon's own, where systemd would compare it with each fd that it has, and fork to close it.
 *
 * An "item" is the fds of one record. A message carries one item or several, and its bytes give each fd's
 * key. A queue cannot be cut in the middle. So to remove an item, the daemon sends all the others again as
 * one message, and then drops the older messages; for that it keeps a copy of each fd. A crash in between
 * leaves items twice on the shelf, and none missing.
 *
 * A shelf serves one daemon. The next one reads it, and moves what it adopts to shelves of its own.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The kernel's limit for one message. It also bounds what a removal costs. */
#define SHELF_FDS_MAX 253

struct shelf {
        int in, out; /* the socket's ends: `out` has the queue, and is the one to store */
        size_t n_messages, n_fds;
        /* The items' keys and the daemon's copies of their fds. An item's fds are neighbours. */
        uint64_t keys[SHELF_FDS_MAX];
        int fds[SHELF_FDS_MAX];
};

/* NULL on a failure. */
struct shelf *shelf_new(void);
/* The items stay in the queue, for whoever else has `out`. */
void shelf_free(struct shelf *shelf);

/* Adds copies of the fds, which must fit. */
int shelf_add(struct shelf *shelf, uint64_t key, const int *fds, size_t n_fds);
/* On return, neither the queue nor the shelf keeps that item's files open. */
void shelf_remove(struct shelf *shelf, uint64_t key);
/* The item's fds, which stay the shelf's; NULL if it has none. */
const int *shelf_find(const struct shelf *shelf, uint64_t key);

/* Whether an fd from the store is a shelf's `out`. */
bool shelf_is_one(int fd);
/* Gives each item's fds to `take`, perhaps more than once, and leaves the queue as it is. */
void shelf_read(int out, void (*take)(void *context, uint64_t key, const int *fds, size_t n_fds),
                void *context);
/* Empties the queue. */
void shelf_clear(int out);
