/*
 * What outlives the daemon. Each thing has a record and some fds. The fds go on a shelf (see shelf.h) under
 * the record's key, and the records into a log in a memfd that no client gets. The shelves and the log are in
 * systemd's fd store.
 *
 * Versions 1.0.0 and 1.1.0 know no shelves: they store each fd "by name", with its key as the name. What is
 * found so stays so until it ends. A daemon that stops with few fds stores them all by name, for such a one.
 *
 * A record is written before its fds are stored, and a later record with the same key replaces it. A thing
 * ends when its fds leave the store, so a crash at any point leaves it whole or absent.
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
        bool by_name;
        struct shelf *shelf;       /* if its fds are not stored by name */
        struct store_share *share; /* its owner's */
        uint8_t *bytes;
        size_t size;
};

struct store {
        bool active;    /* there is an fd store */
        bool handed_on; /* it was active until it was detached */
        bool adopting;  /* from store_open to store_settle: the last daemon's log stands */
        int log;
        uint64_t log_generation;
        size_t log_size, live_size; /* now, and when it was last written afresh */
        uint64_t last_key;
        struct shelf **shelves;
        size_t n_shelves;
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
        int fds[STORE_FDS_MAX];
        size_t n_fds;
        bool by_name;
        struct shelf
                *shelf; /* this daemon's, to which it has been moved. With neither, it is stored no more */
};

struct saved_entries {
        struct saved_entry *items; /* the settings, then all others, oldest first */
        size_t count;
        uint8_t *log;
};

/* Sorts the fds that systemd passed. Returns the listening socket among them, or -1. */
int store_open(struct store *store, struct saved_entries *entries);
/* Saves what has been adopted, and drops the rest from the store. */
void store_settle(struct store *store, struct saved_entries *entries);
/* Leaves the store as it is for the next daemon, whatever is freed afterwards. */
void store_detach(struct store *store);

/*
 * Saves a record. The first time, copies of its fds go to the store, if the owner has room there; the
 * settings have none. With no message, or on a failure, the thing is taken out of the store: better forgotten
 * than remembered wrongly.
 */
void record_save(struct store *store, struct record *record, uid_t owner, const ProtobufCMessage *message,
                 const int *fds, size_t n_fds);
/* Makes an entry of the last daemon's this one's record. */
void record_adopt(struct store *store, struct record *record, uid_t owner, struct saved_entry *entry);
void record_free(struct store *store, struct record *record);
