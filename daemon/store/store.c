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
#include "daemon/store/shelf.h"
#include "daemon/store/store.h"

/*
 * In fds. systemd passes all names in one variable, and exec fails beyond 128 KiB. Older versions leave 8 KiB
 * of that free, which is enough for the shelves of this many.
 */
#define ROOM_MAX (96 << 10)
/* A restart has each stored fd open twice, and fds in a queue count against the same limit. */
#define LIMIT_PER_ROOM 4
/* systemd's work to store fds by name grows with the square of their number. */
#define BY_NAME_MAX 512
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

/* A shelf is named as a record is, so that a version which knows no shelves drops it from the store. */
static struct shelf *add_shelf(struct store *store)
{
        struct shelf *shelf = shelf_new();
        struct shelf **listed = shelf ? APPEND(store->shelves, store->n_shelves) : NULL;

        if (listed && send_fds("", ++store->last_key, &shelf->out, 1) > 0)
                return *listed = shelf;
        store->n_shelves -= !!listed;
        if (shelf)
                shelf_free(shelf);
        return NULL;
}

/* Takes the emptiest shelf, since a removal costs least there. NULL on a failure. */
static struct shelf *shelve(struct store *store, uint64_t key, const int *fds, size_t n_fds)
{
        struct shelf *shelf = NULL;

        for (size_t i = 0; i < store->n_shelves; i++)
                if (!shelf || store->shelves[i]->n_fds < shelf->n_fds)
                        shelf = store->shelves[i];
        if (!shelf || shelf->n_fds + n_fds > SHELF_FDS_MAX)
                shelf = add_shelf(store);
        return shelf && shelf_add(shelf, key, fds, n_fds) == 0 ? shelf : NULL;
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
        if (record->bytes && (!is_new || enlist(store, record, owner, key, n_fds))) {
                protobuf_c_message_pack(message, record->bytes);
                if (save(store, record) == 0 &&
                    (!is_new || n_fds == 0 || (record->shelf = shelve(store, key, fds, n_fds))))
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
        /* If this fails the thing still works, and the next restart forgets it. */
        if ((!entry->by_name && !entry->shelf) || !(record->bytes = malloc(entry->size + 1)) ||
            !enlist(store, record, owner, entry->key, entry->n_fds))
                return;
        memcpy(record->bytes, entry->bytes, entry->size);
        record->size = entry->size;
        record->shelf = entry->shelf;
        record->by_name = entry->by_name;
        entry->key = 0;
}

static void unstore(const struct store *store, uint64_t key, struct shelf *shelf, bool by_name)
{
        if (store->active && shelf)
                shelf_remove(shelf, key);
        if (store->active && by_name)
                remove_fds("", key);
}

void record_free(struct store *store, struct record *record)
{
        struct store_share *share = take_pointer(&record->share);

        free(take_pointer(&record->bytes));
        if (!record->key)
                return;
        unstore(store, record->key, take_pointer(&record->shelf), record->by_name);
        record->by_name = false;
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

static int compare_keys_and_places(const void *a, const void *b)
{
        return compare_keys(a, b)
                       ?: COMPARE(((const struct saved_entry *)b)->by_name,
                                  ((const struct saved_entry *)a)->by_name);
}

static void close_fds(struct saved_entry *entry)
{
        for (size_t i = 0; i < entry->n_fds; i++)
                closep(&entry->fds[i]);
}

/*
 * systemd passes the fds one by one, in any order. This joins those of one key into one entry. An item of a
 * shelf is whole, and is dropped if its key has come before.
 */
static void merge_saved_entries(struct saved_entries *entries)
{
        size_t kept = 0;

        qsort(entries->items, entries->count, sizeof(*entries->items), compare_keys_and_places);
        for (size_t i = 1; i < entries->count; i++) {
                struct saved_entry *last = &entries->items[kept], *entry = &entries->items[i];

                if (entry->key != last->key)
                        entries->items[++kept] = *entry;
                else if (entry->by_name && last->n_fds < STORE_FDS_MAX)
                        last->fds[last->n_fds++] = entry->fds[0];
                else
                        close_fds(entry);
        }
        entries->count = kept + 1;
}

/* Takes the fds, also when it fails. The settings' entry must be there already. */
static struct saved_entry *add_entry(struct saved_entries *entries, uint64_t key, const int *fds,
                                     size_t n_fds)
{
        struct saved_entry *entry =
                entries->items && n_fds <= STORE_FDS_MAX ? APPEND(entries->items, entries->count) : NULL;

        for (size_t i = 0; i < n_fds; i++)
                if (entry)
                        entry->fds[entry->n_fds++] = fds[i];
                else
                        close(fds[i]);
        if (entry)
                entry->key = key;
        return entry;
}

static void add_item(void *entries, uint64_t key, const int *fds, size_t n_fds)
{
        add_entry(entries, key, fds, n_fds);
}

static bool is_shelf(const struct saved_entry *entry)
{
        return entry->by_name && shelf_is_one(entry->fds[0]);
}

/*
 * Adds what is on the last daemon's shelves to the entries, and moves it to new ones. The old shelves go only
 * then, and are emptied here, so that no leader waits for systemd to close.
 */
static void take_over_shelves(struct store *store, struct saved_entries *entries)
{
        for (size_t i = 0, passed = entries->count; i < passed; i++)
                if (is_shelf(&entries->items[i]))
                        shelf_read(entries->items[i].fds[0], add_item, entries);
        merge_saved_entries(entries);
        store->last_key = MAX(store->last_key, entries->items[entries->count - 1].key);
        if (!store->active)
                return;

        struct saved_entry *end = entries->items + entries->count;
        for (struct saved_entry *entry = entries->items; entry < end; entry++)
                if (!entry->by_name && entry->n_fds > 0)
                        entry->shelf = shelve(store, entry->key, entry->fds, entry->n_fds);
        for (struct saved_entry *entry = entries->items; entry < end; entry++)
                if (is_shelf(entry)) {
                        shelf_clear(entry->fds[0]);
                        remove_fds("", entry->key);
                        close_fds(entry);
                        *entry = (struct saved_entry){ .key = entry->key };
                }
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

        for (int i = 0; i < count; i++) {
                int fd = SD_LISTEN_FDS_START + i;
                bool is_log = strncmp(names[i], LOG_PREFIX, strlen(LOG_PREFIX)) == 0;
                char *end;
                uint64_t key = strtoull(names[i] + (is_log ? strlen(LOG_PREFIX) : 0), &end, 16);
                bool ours = !*end && key > 0;

                if (is_log && ours)
                        keep_newest_log(store, fd, key);
                else if (ours) {
                        struct saved_entry *entry = add_entry(entries, key, &fd, 1);

                        if (entry)
                                entry->by_name = true;
                } else if (listener < 0 && sd_is_socket_unix(fd, SOCK_SEQPACKET, 1, NULL, 0) > 0)
                        listener = fd;
                else
                        close(fd);
                free(names[i]);
        }

        if (entries->items) {
                take_over_shelves(store, entries);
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
                if (entry->key)
                        unstore(store, entry->key, entry->shelf, entry->by_name);
                close_fds(entry);
        }
        free(entries->items);
        free(entries->log);
        *entries = (struct saved_entries){ 0 };
}

/* The shelves stay as they are, so a crash in between loses nothing. */
static void store_all_by_name(const struct store *store)
{
        const struct record *record;

        LIST_FOREACH(record, &store->records, link)
                if (record->shelf)
                        send_fds("", record->key, shelf_find(record->shelf, record->key), record->n_fds);
}

void store_detach(struct store *store)
{
        if (store->active && store->room_taken <= BY_NAME_MAX)
                store_all_by_name(store);
        while (store->n_shelves > 0)
                shelf_free(store->shelves[--store->n_shelves]);
        free(take_pointer(&store->shelves));
        store->handed_on |= store->active;
        store->active = false;
        closep(&store->log);
}
