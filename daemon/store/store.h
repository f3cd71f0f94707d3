/*
 * Keeps the daemon's state across a restart, in systemd's fd store.
 *
 * Each saved object has a record and some fds. The records are appended to a log in a memfd that no client
 * gets. The fds go into an fd batch (see below) under the record's key. systemd stores the log and the
 * batches, under names that carry PROTOCOL_VERSION. Whatever was stored under another version is closed and
 * removed.
 *
 * A record is written before its fds are stored, and a later record with the same key replaces it. A record
 * counts only while its fds are stored, so a crash at any point leaves each object whole or absent.
 *
 * All users share the store. Each may take half of the room that the others have left, so none can fill it.
 */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <sys/queue.h>

#include "base/error.h"

#define STORE_FDS_MAX 32
#define STORE_SETTINGS 1          /* the key of the one record that has no fds */
#define STORE_NO_USER ((uid_t)-1) /* the owner of what is the daemon's own, or serves several users */

struct record {
        LIST_ENTRY(record) link;
        uint64_t key; /* 0 while it is not in the store */
        size_t n_fds;
        struct fd_batch *batch;    /* where its fds are */
        struct store_share *share; /* its owner's */
        uint8_t *bytes;
        size_t size;
};

struct store {
        bool active;    /* there is an fd store */
        bool handed_on; /* it was active, and store_detach() has left it to the next daemon */
        bool adopting;  /* until store_settle(): the previous daemon's log is still the valid one */
        int log;
        uint64_t log_number, last_number; /* in the names of stored fds: the log's, and the highest */
        size_t log_size, live_size;       /* now, and when it was last rewritten */
        uint64_t last_key;
        struct fd_batch **batches;
        size_t n_batches;
        size_t room, room_taken; /* in fds */
        LIST_HEAD(, store_share) shares;
        bool warned;
        LIST_HEAD(, record) records;
};

/* A record from before the restart, with its fds. Whoever takes one of the fds sets it to -1. */
struct saved_entry {
        uint64_t key;
        const uint8_t *bytes;
        size_t size;
        int fds[STORE_FDS_MAX]; /* in the order in which they were saved */
        size_t n_fds;
        struct fd_batch *batch; /* this daemon's batch that has the fds; NULL if they are no longer stored */
};

struct saved_entries {
        struct saved_entry *items; /* the settings, then all others, oldest first */
        size_t count;
        uint8_t *log;
};

/* Reads what the previous daemon stored. Returns the listening socket that systemd passed, or -1. */
int store_open(struct store *store, struct saved_entries *entries);
/* Ends the restore: writes a new log of the adopted entries, and removes the others from the store. */
void store_settle(struct store *store, struct saved_entries *entries);
/* Leaves the store as it is for the next daemon, whatever is freed afterwards. */
void store_detach(struct store *store);

/*
 * Saves a record. The first time, copies of its fds go to the store, if the owner has room there; the
 * settings have no fds. With no message, or on a failure, the record is removed, so that the next daemon
 * cannot restore an outdated one.
 */
void record_save(struct store *store, struct record *record, uid_t owner, const ProtobufCMessage *message,
                 const int *fds, size_t n_fds);
/* Turns an entry of the previous daemon into a record of this one, so that it stays in the store. */
void record_adopt(struct store *store, struct record *record, uid_t owner, struct saved_entry *entry);
void record_free(struct store *store, struct record *record);

/*
 * An fd batch is a socket that keeps fds open by holding them, unread, in its queue. systemd stores only the
 * socket. So adding or removing an fd takes a system call or two, where systemd would compare it with each fd
 * that it has, and fork to close it.
 *
 * An "item" is the fds of one record. A message carries one or more items, and its bytes give each fd's key.
 * A message cannot be taken from the middle of a queue. So to remove an item, the daemon sends all the others
 * again as one message, and then drops the older messages; for that it keeps a copy of each fd. A crash in
 * between leaves some items in the queue twice, and none missing.
 *
 * A batch serves one daemon. The next one reads it, and moves the items to batches of its own.
 */

/* The kernel's limit for the fds of one message. It also bounds what a removal costs. */
#define FD_BATCH_MAX 253

struct fd_batch {
        int in, out; /* the socket's ends: `out` has the queue, and is the one to store */
        size_t n_messages, n_fds;
        /* The items' keys and the daemon's copies of their fds. An item's fds are adjacent. */
        uint64_t keys[FD_BATCH_MAX];
        int fds[FD_BATCH_MAX];
};

/* NULL on a failure. */
struct fd_batch *fd_batch_new(void);
/* The items stay in the queue, for whoever else has `out`. */
void fd_batch_free(struct fd_batch *batch);

/* Adds copies of the fds, which must fit. */
int fd_batch_add(struct fd_batch *batch, uint64_t key, const int *fds, size_t n_fds);
/* On return, neither the queue nor the batch keeps that item's files open. */
void fd_batch_remove(struct fd_batch *batch, uint64_t key);

/* Gives each item's fds to `take`, perhaps more than once, and leaves the queue as it is. */
void fd_batch_read(int out, void (*take)(void *context, uint64_t key, const int *fds, size_t n_fds),
                   void *context);
/* Empties the queue. */
void fd_batch_clear(int out);
