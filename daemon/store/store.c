#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <systemd/sd-daemon.h>

#include "base/array.h"
#include "daemon/kernel/log.h"
#include "daemon/store/store.h"
#include "proto/frame.h"

/* In fds. That is a few hundred batches, whose names systemd has to pass in one environment variable. */
#define ROOM_MAX (96 << 10)
/* A restart has each stored fd open twice, and fds in a queue count against the same limit. */
#define LIMIT_PER_ROOM 4
#define LOG_SLACK (256 << 10)

/* The name of a stored fd is one of these prefixes, and a number in hex that rises with each fd. */
#define NAME_PREFIX(version, kind) "v" QUOTED(version) "-" kind "-"
#define QUOTED(number) #number
#define LOG_PREFIX NAME_PREFIX(PROTOCOL_VERSION, "log")
#define BATCH_PREFIX NAME_PREFIX(PROTOCOL_VERSION, "fds")

/* Precedes each record in the log. */
struct log_header {
        uint64_t key, size;
};

/* What one owner has in the store. It ends with its last record. */
struct store_share {
        LIST_ENTRY(store_share) link;
        uid_t owner;
        size_t room_taken, n_records;
};

/* Gives systemd a copy of the fd, under the next number. */
static bool store_fd(struct store *store, const char *prefix, int fd)
{
        char message[96];

        /* Without FDPOLL=0, systemd would drop an fd that polls as hung up. */
        snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=%s%" PRIx64, prefix,
                 ++store->last_number);
        return sd_pid_notify_with_fds(0, false, message, &fd, 1) > 0;
}

static void remove_stored(const char *name)
{
        sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=%s", name);
}

static void remove_log(uint64_t number)
{
        if (number > 0)
                sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=" LOG_PREFIX "%" PRIx64, number);
}

static struct fd_batch *add_batch(struct store *store)
{
        struct fd_batch *batch = fd_batch_new();
        struct fd_batch **listed = batch ? APPEND(store->batches, store->n_batches) : NULL;

        if (listed && store_fd(store, BATCH_PREFIX, batch->out))
                return *listed = batch;
        store->n_batches -= !!listed;
        if (batch)
                fd_batch_free(batch);
        return NULL;
}

/* Puts the fds in the emptiest batch, since a removal costs least there. Returns it, or NULL. */
static struct fd_batch *add_to_batch(struct store *store, uint64_t key, const int *fds, size_t n_fds)
{
        struct fd_batch *batch = NULL;

        for (size_t i = 0; i < store->n_batches; i++)
                if (!batch || store->batches[i]->n_fds < batch->n_fds)
                        batch = store->batches[i];
        if (!batch || batch->n_fds + n_fds > FD_BATCH_MAX)
                batch = add_batch(store);
        return batch && fd_batch_add(batch, key, fds, n_fds) == 0 ? batch : NULL;
}

static int append(int log, size_t *log_size, const struct record *record)
{
        struct log_header header = { record->key, record->size };
        struct iovec parts[] = { { &header, sizeof(header) }, { record->bytes, record->size } };

        if (pwritev(log, parts, ARRAY_SIZE(parts), (off_t)*log_size) !=
            (ssize_t)(sizeof(header) + record->size))
                return -EIO;
        *log_size += sizeof(header) + record->size;
        return 0;
}

/* The new log is stored before the old one is removed. After a crash in between, the newer one counts. */
static int rewrite_log(struct store *store)
{
        CLEANUP(closep) int log = memfd_create("pmud-state", MFD_CLOEXEC);
        const struct record *record;
        size_t size = 0;

        if (log < 0)
                return -errno;
        LIST_FOREACH(record, &store->records, link)
                if (append(log, &size, record) < 0)
                        return -EIO;
        if (!store_fd(store, LOG_PREFIX, log))
                return -EIO;

        remove_log(store->log_number);
        closep(&store->log);
        store->log = take_fd(&log);
        store->log_number = store->last_number;
        store->log_size = store->live_size = size;
        return 0;
}

static int save(struct store *store, const struct record *record)
{
        /* A log written now would lack the entries that are not adopted yet. */
        if (store->adopting)
                return 0;
        if (store->log >= 0 && store->log_size < 2 * store->live_size + LOG_SLACK &&
            append(store->log, &store->log_size, record) == 0)
                return 0;
        return rewrite_log(store);
}

static struct store_share *find_share(const struct store *store, uid_t owner)
{
        struct store_share *share;

        LIST_FOREACH(share, &store->shares, link)
                if (share->owner == owner)
                        break;
        return share;
}

/* Lists the record, and charges its fds to the owner's share. False without memory. */
static bool add_record(struct store *store, struct record *record, uid_t owner, uint64_t key, size_t n_fds)
{
        struct store_share *share = find_share(store, owner);

        if (!share) {
                if (!(share = calloc(1, sizeof(*share))))
                        return false;
                share->owner = owner;
                LIST_INSERT_HEAD(&store->shares, share, link);
        }
        record->key = key;
        record->n_fds = n_fds;
        record->share = share;
        LIST_INSERT_HEAD(&store->records, record, link);
        share->n_records++;
        share->room_taken += n_fds;
        store->room_taken += n_fds;
        store->last_key = MAX(store->last_key, key);
        return true;
}

/* An owner must leave as much room free as it takes. */
static bool has_room(const struct store *store, uid_t owner, size_t wanted)
{
        const struct store_share *share = find_share(store, owner);
        size_t own = (share ? share->room_taken : 0) + wanted;

        return wanted == 0 || store->room_taken + wanted + own <= store->room;
}

void record_save(struct store *store, struct record *record, uid_t owner, const ProtobufCMessage *message,
                 const int *fds, size_t n_fds)
{
        uint64_t key = n_fds ? store->last_key + 1 : STORE_SETTINGS;
        bool is_new = !record->key;

        if (!store->active)
                return;

        bool fits = !is_new || (n_fds <= STORE_FDS_MAX && has_room(store, owner, n_fds));
        free(record->bytes);
        record->size = message ? protobuf_c_message_get_packed_size(message) : 0;
        record->bytes = message && fits ? malloc(record->size + 1) : NULL;
        if (record->bytes && (!is_new || add_record(store, record, owner, key, n_fds))) {
                protobuf_c_message_pack(message, record->bytes);
                if (save(store, record) == 0 &&
                    (!is_new || n_fds == 0 || (record->batch = add_to_batch(store, key, fds, n_fds))))
                        return;
        }
        record_free(store, record);
        if (!store->warned)
                log_message(
                        LOG_WARNING,
                        "the fd store takes no more from user %d: what is granted now works, but a restart "
                        "will forget it",
                        (int)owner);
        store->warned = true;
}

void record_adopt(struct store *store, struct record *record, uid_t owner, struct saved_entry *entry)
{
        /* If this fails the object still works, and the next restart forgets it. */
        if (!entry->batch || !(record->bytes = malloc(entry->size + 1)) ||
            !add_record(store, record, owner, entry->key, entry->n_fds))
                return;
        memcpy(record->bytes, entry->bytes, entry->size);
        record->size = entry->size;
        record->batch = entry->batch;
        entry->key = 0;
}

static void remove_from_batch(const struct store *store, struct fd_batch *batch, uint64_t key)
{
        if (store->active && batch)
                fd_batch_remove(batch, key);
}

void record_free(struct store *store, struct record *record)
{
        struct store_share *share = take_pointer(&record->share);

        free(take_pointer(&record->bytes));
        if (!record->key)
                return;
        remove_from_batch(store, take_pointer(&record->batch), record->key);
        LIST_REMOVE(record, link);
        store->room_taken -= record->n_fds;
        share->room_taken -= record->n_fds;
        if (--share->n_records == 0) {
                LIST_REMOVE(share, link);
                free(share);
        }
        record->key = 0;
}

static int compare_keys(const void *a, const void *b)
{
        return COMPARE(((const struct saved_entry *)a)->key, ((const struct saved_entry *)b)->key);
}

static void close_fds(struct saved_entry *entry)
{
        for (size_t i = 0; i < entry->n_fds; i++)
                closep(&entry->fds[i]);
}

/* Takes the fds, also when it fails. */
static void add_entry(void *context, uint64_t key, const int *fds, size_t n_fds)
{
        struct saved_entries *entries = context;
        struct saved_entry *entry = n_fds <= STORE_FDS_MAX ? APPEND(entries->items, entries->count) : NULL;

        for (size_t i = 0; i < n_fds; i++)
                if (entry)
                        entry->fds[entry->n_fds++] = fds[i];
                else
                        close(fds[i]);
        if (entry)
                entry->key = key;
}

/* Sorts the entries by key, and drops the duplicates that a crash may have left in the batches. */
static void sort_entries(struct saved_entries *entries)
{
        size_t kept = 0;

        qsort(entries->items, entries->count, sizeof(*entries->items), compare_keys);
        for (size_t i = 1; i < entries->count; i++)
                if (entries->items[i].key == entries->items[kept].key)
                        close_fds(&entries->items[i]);
                else
                        entries->items[++kept] = entries->items[i];
        entries->count = kept + 1;
}

/* The number in a stored fd's name; 0 if the name has another prefix. */
static uint64_t number_in(const char *name, const char *prefix)
{
        return strncmp(name, prefix, strlen(prefix)) == 0 ? strtoull(name + strlen(prefix), NULL, 16) : 0;
}

/*
 * Makes an entry of each item in the previous daemon's batches, and copies it to a new batch. Only then are
 * the old batches removed. They are emptied here, so that no leader stays open until systemd closes them.
 */
static void take_over_batches(struct store *store, struct saved_entries *entries, char **names, int count)
{
        for (int i = 0; i < count; i++)
                if (number_in(names[i], BATCH_PREFIX))
                        fd_batch_read(SD_LISTEN_FDS_START + i, add_entry, entries);
        sort_entries(entries);
        store->last_key = entries->items[entries->count - 1].key;
        if (!store->active)
                return;

        /* The first entry is the settings, which have no fds. */
        for (struct saved_entry *entry = entries->items + 1; entry < entries->items + entries->count; entry++)
                entry->batch = add_to_batch(store, entry->key, entry->fds, entry->n_fds);
        for (int i = 0; i < count; i++)
                if (number_in(names[i], BATCH_PREFIX)) {
                        fd_batch_clear(SD_LISTEN_FDS_START + i);
                        remove_stored(names[i]);
                }
}

/* Gives each entry its latest record. A crash may have cut the last one short. */
static void read_log(int log, struct saved_entries *entries)
{
        struct log_header header;
        struct stat file;

        if (log < 0 || fstat(log, &file) < 0 || !(entries->log = malloc(file.st_size + 1)) ||
            pread(log, entries->log, file.st_size, 0) != file.st_size)
                return;

        for (size_t at = 0, size = file.st_size; size - at >= sizeof(header); at += header.size) {
                memcpy(&header, entries->log + at, sizeof(header));
                at += sizeof(header);
                if (header.size > size - at)
                        return;

                struct saved_entry *entry =
                        bsearch(&(struct saved_entry){ .key = header.key }, entries->items, entries->count,
                                sizeof(*entry), compare_keys);
                if (entry) {
                        entry->bytes = entries->log + at;
                        entry->size = header.size;
                }
        }
}

/*
 * Returns the fd of the newest log, or -1. Removes from systemd's store any older log, and all that a daemon
 * of another protocol version has stored: that daemon's leases then count on as after `systemctl stop`.
 */
static int find_log(struct store *store, char **names, int count)
{
        bool foreign = false;
        int newest = -1;

        for (int i = 0; i < count; i++) {
                uint64_t log = number_in(names[i], LOG_PREFIX), batch = number_in(names[i], BATCH_PREFIX);

                store->last_number = MAX(store->last_number, MAX(log, batch));
                if (log) {
                        remove_log(MIN(log, store->log_number));
                        newest = log > store->log_number ? SD_LISTEN_FDS_START + i : newest;
                        store->log_number = MAX(log, store->log_number);
                } else if (!batch && sd_is_socket(SD_LISTEN_FDS_START + i, AF_UNSPEC, 0, true) <= 0) {
                        remove_stored(names[i]);
                        foreign = true;
                }
        }
        if (foreign)
                log_message(LOG_WARNING,
                            "dropped what a pmud of another protocol version had stored: its leases count on "
                            "without their reservation; restart the programs that use pmud");
        return newest;
}

static size_t find_room(void)
{
        struct rlimit limit = { 0 };

        getrlimit(RLIMIT_NOFILE, &limit);
        return MIN(limit.rlim_cur / LIMIT_PER_ROOM, ROOM_MAX);
}

int store_open(struct store *store, struct saved_entries *entries)
{
        const char *room = getenv("FDSTORE");
        CLEANUP(freep) char **names = NULL;
        int listener = -1, count = sd_listen_fds_with_names(true, &names);

        *store = (struct store){
                .adopting = true, .log = -1, .last_key = STORE_SETTINGS, .room = find_room()
        };
        *entries = (struct saved_entries){ 0 };
        if (APPEND(entries->items, entries->count))
                entries->items[0].key = STORE_SETTINGS;
        store->active = entries->items && getenv("NOTIFY_SOCKET") && !(room && strcmp(room, "0") == 0);

        /* The old log may end in half a record, so it is only read; store_settle() starts a new one. */
        int log = find_log(store, names, count);
        if (entries->items) {
                take_over_batches(store, entries, names, count);
                read_log(log, entries);
        }

        for (int i = 0; i < count; i++) {
                int fd = SD_LISTEN_FDS_START + i;

                if (listener < 0 && sd_is_socket_unix(fd, SOCK_SEQPACKET, 1, NULL, 0) > 0)
                        listener = fd;
                else
                        close(fd);
                free(names[i]);
        }
        return listener;
}

void store_settle(struct store *store, struct saved_entries *entries)
{
        /* If this fails the old log stays in the store, and the next change tries again. */
        if (store->active && store->adopting)
                rewrite_log(store);
        store->adopting = false;

        for (struct saved_entry *entry = entries->items; entry && entry < entries->items + entries->count;
             entry++) {
                if (entry->key)
                        remove_from_batch(store, entry->batch, entry->key);
                close_fds(entry);
        }
        free(entries->items);
        free(entries->log);
        *entries = (struct saved_entries){ 0 };
}

void store_detach(struct store *store)
{
        while (store->n_batches > 0)
                fd_batch_free(store->batches[--store->n_batches]);
        free(take_pointer(&store->batches));
        store->handed_on |= store->active;
        store->active = false;
        closep(&store->log);
}
