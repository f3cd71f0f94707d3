#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <systemd/sd-daemon.h>

#include "daemon/host/log.h"
#include "daemon/state/store.h"

/* Room is counted in bytes of names: systemd passes them in one variable, and exec fails beyond 128 KiB. */
#define ROOM (120 << 10)
/* This keeps the fds below the unit's FileDescriptorStoreMax, since a surplus is dropped unsaid. */
#define LEAST_ROOM_PER_FD 4
#define LOG_SLACK (256 << 10)
#define LOG_PREFIX "state-"

/* A newer daemon reads the log and the fds' names, so neither may change. */
struct log_header {
        uint64_t key, size;
};

/* What one owner has in the store. It ends with its last record. */
struct store_share {
        LIST_ENTRY(store_share) link;
        uid_t owner;
        size_t room_taken, n_records;
};

static size_t room_for(uint64_t key, size_t n_fds)
{
        int name_size = snprintf(NULL, 0, "%" PRIx64 ":", key);

        return n_fds * MAX(name_size, LEAST_ROOM_PER_FD);
}

static int send_fds(const char *prefix, uint64_t key, const int *fds, size_t n_fds)
{
        char message[96];

        /* An unmapped perf fd polls as hung up, and systemd would drop it. */
        snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=%s%" PRIx64, prefix, key);
        return sd_pid_notify_with_fds(0, false, message, fds, n_fds);
}

static void remove_fds(const char *prefix, uint64_t key)
{
        sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=%s%" PRIx64, prefix, key);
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

/* The new log is whole before the old one goes, and a restart takes the newest. */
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
        if (send_fds(LOG_PREFIX, store->log_generation + 1, &log, 1) <= 0)
                return -EIO;

        if (store->log_generation > 0)
                remove_fds(LOG_PREFIX, store->log_generation);
        closep(&store->log);
        store->log = take_fd(&log);
        store->log_generation++;
        store->log_size = store->live_size = size;
        return 0;
}

static int save(struct store *store, const struct record *record)
{
        /* A new log would lack what is yet to be adopted. */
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

/* False without memory. */
static bool enlist(struct store *store, struct record *record, uid_t owner, uint64_t key, size_t n_fds)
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
        share->room_taken += room_for(key, n_fds);
        store->room_taken += room_for(key, n_fds);
        store->last_key = MAX(store->last_key, key);
        return true;
}

/* An owner must leave as much room free as it takes. */
static bool has_room(const struct store *store, uid_t owner, size_t wanted)
{
        const struct store_share *share = find_share(store, owner);
        size_t own = (share ? share->room_taken : 0) + wanted;

        return wanted == 0 || store->room_taken + wanted + own <= ROOM;
}

void record_save(struct store *store, struct record *record, uid_t owner, const ProtobufCMessage *message,
                 const int *fds, size_t n_fds)
{
        uint64_t key = n_fds ? store->last_key + 1 : STORE_SETTINGS;
        bool is_new = !record->key;

        if (!store->active)
                return;

        bool fits = !is_new || has_room(store, owner, room_for(key, n_fds));
        free(record->bytes);
        record->size = message ? protobuf_c_message_get_packed_size(message) : 0;
        record->bytes = message && fits ? malloc(record->size + 1) : NULL;
        if (record->bytes && (!is_new || enlist(store, record, owner, key, n_fds))) {
                protobuf_c_message_pack(message, record->bytes);
                if (save(store, record) == 0 && (!is_new || n_fds == 0 || send_fds("", key, fds, n_fds) > 0))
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
        /* Without memory the thing still works, and the next restart forgets it. */
        if (!(record->bytes = malloc(entry->size + 1)) ||
            !enlist(store, record, owner, entry->key, entry->n_fds))
                return;
        memcpy(record->bytes, entry->bytes, entry->size);
        record->size = entry->size;
        entry->key = 0;
}

void record_free(struct store *store, struct record *record)
{
        struct store_share *share = take_pointer(&record->share);

        free(take_pointer(&record->bytes));
        if (!record->key)
                return;
        if (store->active && record->n_fds > 0)
                remove_fds("", record->key);
        LIST_REMOVE(record, link);
        store->room_taken -= room_for(record->key, record->n_fds);
        share->room_taken -= room_for(record->key, record->n_fds);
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

/* systemd passes the fds one by one, in any order. This joins those of one key into one entry. */
static void merge_saved_entries(struct saved_entries *entries)
{
        size_t kept = 0;

        qsort(entries->items, entries->count, sizeof(*entries->items), compare_keys);
        for (size_t i = 1; i < entries->count; i++) {
                struct saved_entry *last = &entries->items[kept];

                if (entries->items[i].key != last->key)
                        entries->items[++kept] = entries->items[i];
                else if (last->n_fds < STORE_FDS_MAX)
                        last->fds[last->n_fds++] = entries->items[i].fds[0];
                else
                        close(entries->items[i].fds[0]);
        }
        entries->count = kept + 1;
}

/* A crash may have cut the last record short. */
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

static void keep_newest_log(struct store *store, int fd, uint64_t generation)
{
        if (generation < store->log_generation) {
                remove_fds(LOG_PREFIX, generation);
                close(fd);
                return;
        }
        if (store->log >= 0)
                remove_fds(LOG_PREFIX, store->log_generation);
        closep(&store->log);
        store->log = fd;
        store->log_generation = generation;
}

int store_open(struct store *store, struct saved_entries *entries)
{
        const char *room = getenv("FDSTORE");
        CLEANUP(freep) char **names = NULL;
        int listener = -1, count = sd_listen_fds_with_names(true, &names);

        *store = (struct store){ .adopting = true, .log = -1, .last_key = STORE_SETTINGS };
        *entries = (struct saved_entries){ .items = calloc(1 + (count > 0 ? count : 0),
                                                           sizeof(*entries->items)) };
        store->active = entries->items && getenv("NOTIFY_SOCKET") && !(room && strcmp(room, "0") == 0);
        if (entries->items)
                entries->items[entries->count++].key = STORE_SETTINGS;

        for (int i = 0; i < count; i++) {
                int fd = SD_LISTEN_FDS_START + i;
                bool is_log = strncmp(names[i], LOG_PREFIX, strlen(LOG_PREFIX)) == 0;
                char *end;
                uint64_t key = strtoull(names[i] + (is_log ? strlen(LOG_PREFIX) : 0), &end, 16);
                bool ours = !*end && key > 0;

                if (is_log && ours)
                        keep_newest_log(store, fd, key);
                else if (ours && entries->items) {
                        entries->items[entries->count++] =
                                (struct saved_entry){ .key = key, .fds = { fd }, .n_fds = 1 };
                        store->last_key = key > store->last_key ? key : store->last_key;
                } else if (listener < 0 && sd_is_socket_unix(fd, SOCK_SEQPACKET, 1, NULL, 0) > 0)
                        listener = fd;
                else
                        close(fd);
                free(names[i]);
        }

        if (entries->items) {
                merge_saved_entries(entries);
                read_log(store->log, entries);
        }
        /* The old log may end in half a record, so store_settle starts a new one. */
        closep(&store->log);
        return listener;
}

void store_settle(struct store *store, struct saved_entries *entries)
{
        /* If this fails the old log stands, and the next change tries again. */
        if (store->active && store->adopting)
                rewrite_log(store);
        store->adopting = false;

        for (struct saved_entry *entry = entries->items; entry && entry < entries->items + entries->count;
             entry++) {
                if (store->active && entry->key && entry->n_fds > 0)
                        remove_fds("", entry->key);
                for (size_t i = 0; i < entry->n_fds; i++)
                        closep(&entry->fds[i]);
        }
        free(entries->items);
        free(entries->log);
        *entries = (struct saved_entries){ 0 };
}

void store_detach(struct store *store)
{
        store->handed_on |= store->active;
        store->active = false;
        closep(&store->log);
}
