#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <systemd/sd-daemon.h>

#include "daemon/host/log.h"
#include "daemon/state/store.h"

/* systemd passes all names in one environment variable, and exec fails beyond 128 KiB. */
#define NAMES_MAX (120 << 10)
/* Below the unit's FileDescriptorStoreMax, since a surplus is dropped unsaid. */
#define STORED_FDS_MAX 32000
#define LOG_SLACK (256 << 10)
#define LOG_PREFIX "state-"

/* A newer daemon reads the log and the fds' names, so neither may change. */
struct log_header {
        uint64_t key, size;
};

static size_t name_size(uint64_t key)
{
        return snprintf(NULL, 0, "%" PRIx64 ":", key);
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

static void enlist(struct store *store, struct record *record, uint64_t key, size_t n_fds)
{
        record->key = key;
        record->n_fds = n_fds;
        LIST_INSERT_HEAD(&store->records, record, link);
        store->n_fds += n_fds;
        store->names_size += n_fds * name_size(key);
}

int record_set(struct store *store, struct record *record, const ProtobufCMessage *message)
{
        size_t size = protobuf_c_message_get_packed_size(message);
        uint8_t *bytes = malloc(size + 1);

        if (!bytes)
                return -ENOMEM;
        protobuf_c_message_pack(message, bytes);
        free(record->bytes);
        record->bytes = bytes;
        record->size = size;

        /* Better forgotten than remembered wrongly. */
        if (record->key && store->active && save(store, record) < 0)
                record_release(store, record);
        return 0;
}

void record_keep(struct store *store, struct record *record, const int *fds, size_t n_fds)
{
        uint64_t key = n_fds ? store->last_key + 1 : STORE_SETTINGS;

        if (!store->active || record->key)
                return;

        if (store->n_fds + n_fds <= STORED_FDS_MAX &&
            store->names_size + n_fds * name_size(key) <= NAMES_MAX) {
                enlist(store, record, key, n_fds);
                store->last_key += n_fds > 0;
                if (save(store, record) == 0 && (n_fds == 0 || send_fds("", key, fds, n_fds) > 0))
                        return;
                record_release(store, record);
        }
        if (!store->warned)
                log_message(
                        LOG_WARNING,
                        "the fd store takes no more: what is granted now works, but a restart will forget it");
        store->warned = true;
}

int record_adopt(struct store *store, struct record *record, struct saved_entry *saved_entry)
{
        if (!(record->bytes = malloc(saved_entry->size + 1)))
                return -ENOMEM;
        memcpy(record->bytes, saved_entry->bytes, saved_entry->size);
        record->size = saved_entry->size;
        enlist(store, record, saved_entry->key, saved_entry->n_fds);
        saved_entry->key = 0;
        return 0;
}

void record_release(struct store *store, struct record *record)
{
        if (!record->key)
                return;
        if (store->active && record->n_fds > 0)
                remove_fds("", record->key);
        LIST_REMOVE(record, link);
        store->n_fds -= record->n_fds;
        store->names_size -= record->n_fds * name_size(record->key);
        record->key = 0;
}

void record_free(struct store *store, struct record *record)
{
        record_release(store, record);
        free(take_pointer(&record->bytes));
}

static int compare_keys(const void *a, const void *b)
{
        uint64_t left = ((const struct saved_entry *)a)->key, right = ((const struct saved_entry *)b)->key;

        return (left > right) - (left < right);
}

/* They arrive with one fd each, in any order. */
static void merge_saved_entries(struct saved_entries *saved_entries)
{
        size_t kept = 0;

        qsort(saved_entries->items, saved_entries->count, sizeof(*saved_entries->items), compare_keys);
        for (size_t i = 1; i < saved_entries->count; i++) {
                struct saved_entry *last = &saved_entries->items[kept];

                if (saved_entries->items[i].key != last->key)
                        saved_entries->items[++kept] = saved_entries->items[i];
                else if (last->n_fds < STORE_FDS_MAX)
                        last->fds[last->n_fds++] = saved_entries->items[i].fds[0];
                else
                        close(saved_entries->items[i].fds[0]);
        }
        saved_entries->count = kept + 1;
}

/* A crash may have cut the last record short. */
static void read_log(int log, struct saved_entries *saved_entries)
{
        struct log_header header;
        struct stat file;

        if (log < 0 || fstat(log, &file) < 0 || !(saved_entries->log = malloc(file.st_size + 1)) ||
            pread(log, saved_entries->log, file.st_size, 0) != file.st_size)
                return;

        for (size_t at = 0, size = file.st_size; size - at >= sizeof(header); at += header.size) {
                memcpy(&header, saved_entries->log + at, sizeof(header));
                at += sizeof(header);
                if (header.size > size - at)
                        return;

                struct saved_entry *saved_entry =
                        bsearch(&(struct saved_entry){ .key = header.key }, saved_entries->items,
                                saved_entries->count, sizeof(*saved_entry), compare_keys);
                if (saved_entry) {
                        saved_entry->bytes = saved_entries->log + at;
                        saved_entry->size = header.size;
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

int store_open(struct store *store, struct saved_entries *saved_entries)
{
        const char *room = getenv("FDSTORE");
        CLEANUP(freep) char **names = NULL;
        int listener = -1, count = sd_listen_fds_with_names(true, &names);

        *store = (struct store){ .adopting = true, .log = -1, .last_key = STORE_SETTINGS };
        *saved_entries = (struct saved_entries){ .items = calloc(1 + (count > 0 ? count : 0),
                                                                 sizeof(*saved_entries->items)) };
        store->active = saved_entries->items && getenv("NOTIFY_SOCKET") && !(room && strcmp(room, "0") == 0);
        if (saved_entries->items)
                saved_entries->items[saved_entries->count++].key = STORE_SETTINGS;

        for (int i = 0; i < count; i++) {
                int fd = SD_LISTEN_FDS_START + i;
                bool is_log = strncmp(names[i], LOG_PREFIX, strlen(LOG_PREFIX)) == 0;
                char *end;
                uint64_t key = strtoull(names[i] + (is_log ? strlen(LOG_PREFIX) : 0), &end, 16);
                bool ours = !*end && key > 0;

                if (is_log && ours)
                        keep_newest_log(store, fd, key);
                else if (ours && saved_entries->items) {
                        saved_entries->items[saved_entries->count++] =
                                (struct saved_entry){ .key = key, .fds = { fd }, .n_fds = 1 };
                        store->last_key = key > store->last_key ? key : store->last_key;
                } else if (listener < 0 && sd_is_socket_unix(fd, SOCK_SEQPACKET, 1, NULL, 0) > 0)
                        listener = fd;
                else
                        close(fd);
                free(names[i]);
        }

        if (saved_entries->items) {
                merge_saved_entries(saved_entries);
                read_log(store->log, saved_entries);
        }
        /* The old log may end in half a record, so store_settle starts a new one. */
        closep(&store->log);
        return listener;
}

void store_settle(struct store *store, struct saved_entries *saved_entries)
{
        /* If this fails the old log stands, and the next change tries again. */
        if (store->active && store->adopting)
                rewrite_log(store);
        store->adopting = false;

        for (struct saved_entry *saved_entry = saved_entries->items;
             saved_entry && saved_entry < saved_entries->items + saved_entries->count; saved_entry++) {
                if (store->active && saved_entry->key && saved_entry->n_fds > 0)
                        remove_fds("", saved_entry->key);
                for (size_t i = 0; i < saved_entry->n_fds; i++)
                        closep(&saved_entry->fds[i]);
        }
        free(saved_entries->items);
        free(saved_entries->log);
        *saved_entries = (struct saved_entries){ 0 };
}

void store_detach(struct store *store)
{
        store->handed_on |= store->active;
        store->active = false;
        closep(&store->log);
}
