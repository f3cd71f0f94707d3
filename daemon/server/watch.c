/*
 * A "watch" is a connection's standing request for "news": each region that is new, reset or ended. News
 * waits in the watch's backlog, and goes from there into the socket, in batches, as fast as the client reads.
 * News of a region file holds a reference to it, so the file reaches the watcher even if its process has
 * ended meanwhile.
 *
 * Once a backlog has "missed" something it takes nothing more until the watcher has been told. So the new
 * files that it missed are a range of ids, and the watcher can work out how many a listing has made up for.
 */
#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/kernel/process.h"
#include "daemon/server/internal.h"

/* One packet of news. A last file may go beyond the bytes. */
#define BATCH_FILES 128
#define BATCH_ENDS 1024
#define BATCH_BYTES 32768
/* No news is sent while this much is unread, which leaves room for answers, and fds for the user's grants. */
#define UNREAD_BYTES 32768
#define UNREAD_FDS 256

#define USER_NEWS_MAX 262144 /* in all of one user's backlogs */
#define TURN_PACKETS 8
#define RETRY_US 100000

struct news {
        TAILQ_ENTRY(news) link;
        struct shared_file *file; /* NULL if the news is of its end */
        uint64_t id;
        uint64_t bytes; /* a file's size is known only at its end, so that news carries it */
        uid_t uid;
};

struct missed {
        bool any;
        uint64_t regions, first_id, last_id; /* of new files */
};

struct backlog {
        TAILQ_HEAD(news_queue, news) queue;
        struct missed missed;
        struct backlog_size size, *user_total, *total;
};

struct watch {
        LIST_ENTRY(watch) link;
        struct connection *connection;
        struct region_filter filter;
        uid_t uid;   /* the user that its process was when last looked at */
        int process; /* a pidfd, or -1 for a process outside the daemon's PID namespace */
        struct backlog backlog;
        bool waiting;           /* for the client to read */
        sd_event_source *retry; /* after a shortage that the client's reading would not end */
};

struct batch {
        Pmud__Wire__RegionFile *rows[BATCH_FILES];
        int fds[BATCH_FILES];
        size_t n_fds;
        uint64_t ends[BATCH_ENDS];
};

/* `sign` is 1 for news that comes, and -1 for news that goes. */
static void account(struct backlog *backlog, const struct news *news, int64_t sign)
{
        struct backlog_size *sizes[] = { &backlog->size, backlog->user_total, backlog->total };

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                sizes[i]->news += sign;
                sizes[i]->bytes += sign * (int64_t)news->bytes;
                sizes[i]->fds += sign * (news->file && !news->file->refusal);
        }
}

static void remove_news(struct backlog *backlog, struct news *news)
{
        account(backlog, news, -1);
        TAILQ_REMOVE(&backlog->queue, news, link);
        shared_file_unref(news->file);
        free(news);
}

static void miss(struct missed *missed, uint64_t id, bool is_new)
{
        missed->any = true;
        if (!is_new)
                return;
        if (missed->regions++ == 0 || id < missed->first_id)
                missed->first_id = id;
        if (id > missed->last_id)
                missed->last_id = id;
}

/* Adds the file, or its end. What cannot be added is missed. */
static void backlog_add(struct backlog *backlog, struct shared_file *file)
{
        struct news *news = backlog->missed.any ? NULL : malloc(sizeof(*news));

        if (!news) {
                miss(&backlog->missed, file->origin.id, !file->ended);
                return;
        }
        *news = (struct news){ .id = file->origin.id, .uid = file->origin.uid };
        if (!file->ended)
                news->file = shared_file_ref(file);
        else if (file->references > 1)
                news->bytes = shared_file_memory(file);
        TAILQ_INSERT_TAIL(&backlog->queue, news, link);
        account(backlog, news, 1);
}

static void backlog_drop_newest(struct backlog *backlog)
{
        struct news *news = TAILQ_LAST(&backlog->queue, news_queue);

        miss(&backlog->missed, news->id, news->file);
        remove_news(backlog, news);
}

static void backlog_clear(struct backlog *backlog)
{
        for (struct news *news = TAILQ_FIRST(&backlog->queue), *next; news; news = next) {
                next = TAILQ_NEXT(news, link);
                remove_news(backlog, news);
        }
}

static bool descends_from(struct lineage *lineage, pid_t pid, pid_t ancestor)
{
        long parent = pid;

        if (lineage->pid != pid) {
                *lineage = (struct lineage){ .pid = pid, .walks = lineage->walks + 1 };
                while (lineage->count < GENERATIONS_MAX &&
                       thread_status((pid_t)parent, "PPid", &parent) == 0 && parent > 0)
                        lineage->ancestors[lineage->count++] = (pid_t)parent;
        }
        for (unsigned i = 0; i < lineage->count; i++)
                if (lineage->ancestors[i] == ancestor)
                        return true;
        return false;
}

static bool file_descends_from(struct lineage *lineage, const struct shared_file *file, pid_t ancestor)
{
        pid_t known = shared_file_ancestor(file);

        /* While its process is there, that decides: it may have been given another parent. */
        if ((!file->ended || file->origin.lease) &&
            (descends_from(lineage, file->origin.pid, ancestor) || lineage->count > 0))
                return descends_from(lineage, file->origin.pid, ancestor);
        return known && (known == ancestor || descends_from(lineage, known, ancestor));
}

bool watch_matches(const struct region_filter *filter, const struct caller *caller,
                   const struct shared_file *file, struct lineage *lineage)
{
        return caller_sees(caller, file->origin.uid) &&
               (!filter->pid || shared_file_is_of(file, filter->pid)) &&
               (!filter->descendants || file_descends_from(lineage, file, caller->pid));
}

static struct caller watch_caller(const struct watch *watch)
{
        struct caller caller = connection_caller(watch->connection);

        return caller.uid == watch->uid ? caller : (struct caller){ watch->uid, caller.pid };
}

/*
 * Does for news what check_sender() does for a request: the right to see others' regions ends when the
 * process that connected changes its user, and does not pass to a process that inherits its socket. News
 * answers no packet whose credentials could tell, so /proc is asked. Where that hides the process, its latest
 * query stands.
 */
static int check_receiver(struct watch *watch)
{
        struct caller connected = connection_caller(watch->connection);
        uid_t real = 0, effective = 0;

        if (!(connected.rights & RIGHT(OBSERVE)) || watch->process < 0)
                return 0;
        if (thread_uids(connected.pid, &real, &effective) == 0)
                watch->uid = effective == connected.uid ? effective : real;
        /* This comes second, since the pid of a process that has ended may be another's. */
        return poll(&(struct pollfd){ .fd = watch->process, .events = POLLIN }, 1, 0) > 0 ? -ESRCH : 0;
}

/* Fills `reply` from the start of the backlog, and returns how many pieces of news that has used up. */
static size_t fill_batch(const struct watch *watch, Pmud__Wire__Reply *reply, struct batch *batch,
                         struct frame *arena)
{
        struct caller caller = watch_caller(watch);
        size_t used = 0, bytes = 0;

        batch->n_fds = 0;
        reply->region_files = batch->rows;
        reply->ended_files = batch->ends;
        for (const struct news *news = TAILQ_FIRST(&watch->backlog.queue);
             news && reply->n_region_files < BATCH_FILES && reply->n_ended_files < BATCH_ENDS &&
             bytes < BATCH_BYTES;
             news = TAILQ_NEXT(news, link), used++) {
                if (!caller_sees(&caller, news->uid))
                        continue;
                if (!news->file) {
                        batch->ends[reply->n_ended_files++] = news->id;
                        continue;
                }

                Pmud__Wire__RegionFile *row = shared_file_describe(news->file, arena);
                if (!row)
                        break;

                /* Its end follows, as news of its own. */
                row->ended = false;
                bytes += protobuf_c_message_get_packed_size(&row->base);
                batch->rows[reply->n_region_files++] = row;
                if (!row->refusal)
                        batch->fds[batch->n_fds++] = news->file->fd;
        }
        return used;
}

static int send_batch(struct watch *watch)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        struct batch batch;
        size_t used = fill_batch(watch, &reply, &batch, &arena);
        int r = used > 0 ? 0 : -ENOMEM;

        regions_describe(&watch->connection->server->broker, &reply);
        if (reply.n_region_files + reply.n_ended_files > 0)
                r = connection_send(watch->connection, &reply, batch.fds, batch.n_fds);
        while (r == 0 && used-- > 0)
                remove_news(&watch->backlog, TAILQ_FIRST(&watch->backlog.queue));
        return r;
}

static int send_missed(struct watch *watch)
{
        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Missed missed = PMUD__WIRE__MISSED__INIT;

        PUT(&missed, regions, watch->backlog.missed.regions);
        PUT(&missed, first_id, watch->backlog.missed.first_id);
        PUT(&missed, last_id, watch->backlog.missed.last_id);
        reply.missed = &missed;

        int r = connection_send(watch->connection, &reply, NULL, 0);
        if (r == 0)
                watch->backlog.missed = (struct missed){ 0 };
        return r;
}

static bool has_news(const struct watch *watch)
{
        return !TAILQ_EMPTY(&watch->backlog.queue) || watch->backlog.missed.any;
}

static bool has_room(struct connection *connection)
{
        return (connection->unread_fds < UNREAD_FDS || !connection_has_unread_fds(connection)) &&
               connection_unread_bytes(connection) < UNREAD_BYTES;
}

static int on_retry(sd_event_source *source, uint64_t now, void *watch)
{
        watch_flush(watch);
        return 0;
}

static int retry_later(struct watch *watch)
{
        watch->retry = sd_event_source_disable_unref(watch->retry);
        return sd_event_add_time_relative(watch->connection->server->broker.loop, &watch->retry,
                                          CLOCK_MONOTONIC, RETRY_US, RETRY_US, on_retry, watch);
}

bool watch_flush(struct watch *watch)
{
        struct connection *connection = watch->connection;
        int r = 0;

        if (connection->hung_up)
                return false;
        for (unsigned packets = 0;
             packets < TURN_PACKETS && r == 0 && has_news(watch) && has_room(connection); packets++)
                if ((r = check_receiver(watch)) == 0)
                        r = TAILQ_EMPTY(&watch->backlog.queue) ? send_missed(watch) : send_batch(watch);

        if (r == -EAGAIN || r == -ETOOMANYREFS || r == -ENOMEM || r == -ENOBUFS)
                r = retry_later(watch);
        else if (r == 0 && has_news(watch) && has_room(connection))
                watch->waiting = false; /* its turn is over, and waiting anew gives it another */
        if (r >= 0 && watch->waiting != has_news(watch)) {
                watch->waiting = has_news(watch);
                r = connection_wait_for_reader(connection, watch->waiting);
        }
        if (r < 0)
                connection_hang_up(connection);
        return r >= 0 && !watch->waiting;
}

int watch_begin(struct connection *connection, const struct caller *caller,
                const struct region_filter *filter)
{
        struct server *server = connection->server;
        struct watch *watch = connection->watch;

        if (!watch) {
                CLEANUP(closep) int process = caller->pid ? (int)syscall(SYS_pidfd_open, caller->pid, 0) : -1;

                if (process < 0 && caller->pid && errno != ENOSYS)
                        return -errno;
                if (!(watch = connection->watch = calloc(1, sizeof(*watch))))
                        return -ENOMEM;
                watch->connection = connection;
                watch->process = take_fd(&process);
                watch->backlog.user_total = &connection->user->backlogs;
                watch->backlog.total = &server->backlogs;
                TAILQ_INIT(&watch->backlog.queue);
                LIST_INSERT_HEAD(&server->watches, watch, link);
        }
        watch->filter = *filter;
        watch->uid = caller->uid;
        return 0;
}

void watch_free(struct watch *watch)
{
        if (!watch)
                return;
        LIST_REMOVE(watch, link);
        backlog_clear(&watch->backlog);
        sd_event_source_disable_unref(watch->retry);
        closep(&watch->process);
        free(watch);
}

/* Among one user's, or with NULL among all. */
static struct backlog *longest_backlog(struct server *server, const struct user *user)
{
        struct backlog *longest = NULL;
        struct watch *watch;

        LIST_FOREACH(watch, &server->watches, link)
                if ((!user || watch->connection->user == user) &&
                    (!longest || watch->backlog.size.news > longest->size.news))
                        longest = &watch->backlog;
        return longest;
}

/*
 * The bounds are on all of a user's backlogs, or more connections would be a way round them. The longest
 * backlog gives way, so that a stopped watcher costs one that keeps up nothing.
 */
static void keep_bounds(struct server *server, const struct user *user)
{
        struct rlimit files = { 0 };

        getrlimit(RLIMIT_NOFILE, &files);
        while (user->backlogs.news > USER_NEWS_MAX || user->backlogs.fds > files.rlim_cur / 4 ||
               user->backlogs.bytes > server->broker.policy.quota[RESOURCE_MEMORY])
                backlog_drop_newest(longest_backlog(server, user));
        while (server->backlogs.fds > files.rlim_cur / 2)
                backlog_drop_newest(longest_backlog(server, NULL));
}

void watch_tell(void *context, struct shared_file *file)
{
        struct server *server = context;
        struct lineage lineage = { 0 };
        struct watch *watch;

        LIST_FOREACH(watch, &server->watches, link) {
                struct caller caller = watch_caller(watch);
                /* At its end a file's process may have gone, so all hear of it, and ignore an unknown id. */
                struct region_filter filter = { watch->filter.pid,
                                                watch->filter.descendants && !file->ended };

                if (watch->connection->hung_up || !watch_matches(&filter, &caller, file, &lineage))
                        continue;
                backlog_add(&watch->backlog, file);
                if (watch->waiting || !watch_flush(watch))
                        keep_bounds(server, watch->connection->user);
        }
}
