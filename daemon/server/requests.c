/* Serves one request of any kind. Every holding gets to its grant through serve_open() and serve_answer(). */
#include <grp.h>
#include <pwd.h>
#include <sys/random.h>

#include "daemon/cpuwide/cpuwide.h"
#include "daemon/kernel/process.h"
#include "daemon/recorder/recorder.h"
#include "daemon/server/internal.h"
#include "daemon/threads/threads.h"

#define GROUPS_MAX 1024
#define VERSION_MISMATCH "version-mismatch"

static const struct holding_kind *const kinds[] = {
        &lease_kind, &command_kind, &process_kind, &forwarded_kind, &feed_kind, &counting_kind,
};

void restore_holding(struct broker *broker, const Pmud__State__Record *record, struct saved_entry *entry)
{
        for (size_t i = 0; record->holding && i < ARRAY_SIZE(kinds); i++)
                if (strcmp(kinds[i]->name, record->holding->kind) == 0)
                        holding_restore(kinds[i], broker, record, entry);
}

/* So that take_back() can undo the request. */
static void remember(struct exchange *exchange, uint64_t id)
{
        exchange->connection->last_serial = exchange->request->serial;
        exchange->connection->last_id = id;
}

static void drop_pending(struct connection *connection)
{
        if (connection->pending)
                holding_end(take_pointer(&connection->pending));
}

/* Undoes the request with that serial, if it is the latest that opened or granted something. */
static void take_back(struct connection *connection, uint32_t serial)
{
        if (serial != connection->last_serial)
                return;

        struct holding *holding = holding_find(&connection->server->broker, connection->last_id);
        if (holding && !holding->kind->cannot_close)
                holding_end(holding);
        drop_pending(connection);
}

static int grant(struct exchange *exchange, struct holding *holding)
{
        int r = holding_grant(holding, exchange);

        if (r == 0)
                remember(exchange, holding->id);
        return r;
}

static int serve_open(struct exchange *exchange, const struct holding_kind *kind, const char *label,
                      const char *events)
{
        struct connection *connection = exchange->connection;
        struct holding *holding;

        if (kind->needs_challenge)
                drop_pending(connection);

        int r = holding_open(&holding, kind, exchange, label, events);
        if (r < 0)
                return r;
        if (!kind->needs_challenge)
                return grant(exchange, holding);

        if (getrandom(connection->challenge, CHALLENGE_SIZE, GRND_INSECURE) != CHALLENGE_SIZE) {
                pmud_fail_system(&exchange->error, -errno, "make a challenge");
                return holding_refuse(holding, exchange);
        }
        PUT(&exchange->reply, challenge, BYTES(connection->challenge, CHALLENGE_SIZE));
        connection->pending = holding;
        remember(exchange, 0);
        return 0;
}

static int check_answer(struct exchange *exchange, const struct holding *holding, ProtobufCBinaryData answer)
{
        const struct frame *frame = exchange->frame;

        if (frame->fds_cut)
                return pmud_fail_system(&exchange->error, -EMFILE, "receive the lease's status page");
        if (answer.len != CHALLENGE_SIZE ||
            memcmp(answer.data, exchange->connection->challenge, CHALLENGE_SIZE) != 0 || !frame->has_sender ||
            frame->sender.pid != holding->pid || frame->n_fds != 1)
                return pmud_fail(
                        &exchange->error, -EACCES, "bad-answer",
                        "the challenge was not answered by the process that asked, with one fd attached; "
                        "ask through libpmud, on a connection of the process's own");
        return 0;
}

static int serve_answer(struct exchange *exchange, const Pmud__Wire__Answer *answer)
{
        struct holding *holding = take_pointer(&exchange->connection->pending);

        if (!holding)
                return pmud_fail(&exchange->error, -EACCES, "bad-answer",
                                 "no challenge waits for an answer; ask through libpmud");
        if (policy_require(exchange->caller.rights, RIGHT_LEASE, NULL, &exchange->error) < 0 ||
            check_answer(exchange, holding, answer->challenge) < 0)
                return holding_refuse(holding, exchange);
        return grant(exchange, holding);
}

/* A request about something that the asking process holds. */
static int serve_holder(struct exchange *exchange, const Pmud__Wire__Ref *ref)
{
        bool closes = exchange->request->body_case == PMUD__WIRE__REQUEST__BODY_CLOSE;
        struct holding *holding;
        int r = holding_find_own(&holding, exchange->broker, &exchange->caller, ref, &exchange->error);

        if (r < 0)
                return r;
        if (closes ? holding->kind->cannot_close : !holding->kind->serve)
                return holding_fail_request(holding, &exchange->error);
        if (!closes)
                return holding->kind->serve(holding, exchange);
        holding_end(holding);
        return 0;
}

static void identity_clear(struct identity *who)
{
        free(who->groups);
}

/* The credentials that the user would have after logging in anew. */
static int identity_of_user(uid_t uid, struct identity *who)
{
        const struct passwd *user = getpwuid(uid);
        int count = GROUPS_MAX;

        identity_clear(who);
        *who = (struct identity){ .credentials = { .uid = uid, .gid = user ? user->pw_gid : (gid_t)-1 } };
        if (!user)
                return 0;
        if (!(who->groups = calloc(GROUPS_MAX, sizeof(gid_t))))
                return -ENOMEM;
        getgrouplist(user->pw_name, user->pw_gid, who->groups, &count);
        who->n_groups = count < GROUPS_MAX ? count : GROUPS_MAX;
        return 0;
}

static int find_subject(struct exchange *exchange, const Pmud__Wire__Check *check, struct caller *subject)
{
        CLEANUP(identity_clear) struct identity who = { 0 };
        const struct caller *caller = &exchange->caller;
        struct pmud_error *error = &exchange->error;
        bool other_user = check->has_uid && check->uid != caller->uid;

        *subject = *caller;
        if (check->pid && (check->pid > INT32_MAX || thread_identity((pid_t)check->pid, &who) < 0))
                return pmud_fail(error, -ESRCH, "no-thread",
                                 "pmud sees no process or thread %u; give its number as the host sees it",
                                 check->pid);
        if ((other_user || (check->pid && who.credentials.uid != caller->uid)) &&
            policy_require(caller->rights, RIGHT_ADMINISTER, NULL, error) < 0)
                return -EACCES;
        if (other_user && identity_of_user(check->uid, &who) < 0)
                return pmud_fail_memory(error);

        if (other_user || check->pid)
                *subject = (struct caller){ who.credentials.uid, who.credentials.pid,
                                            policy_rights(&exchange->broker->policy, &who) };
        return 0;
}

static bool needs_feed(struct broker *broker, const char *events)
{
        CLEANUP(event_list_clear) struct event_list list = { 0 };
        bool uncore = false;

        broker_refresh(broker);
        catalog_parse(broker->hardware.catalog, events, &list, NULL);
        for (size_t i = 0; i < list.n_events; i++)
                uncore |= list.events[i].kind == EVENT_UNCORE;
        return uncore;
}

/* The process's last refusal for its protocol number, unless it has sent the right one since. */
static struct refusal *find_mismatch(struct refusals *refusals, pid_t pid)
{
        for (size_t i = refusals->count; pid && i-- > 0;) {
                struct refusal *refusal = &refusals->latest[i];

                if (refusal->pid == pid && strcmp(refusal->reason, VERSION_MISMATCH) == 0)
                        return refusal->superseded || thread_started_after(pid, refusal->boot_ns) ? NULL
                                                                                                  : refusal;
        }
        return NULL;
}

/* What an open would get, for the caller or for another user or thread. It is tried as a dry run. */
static int serve_check(struct exchange *exchange, const Pmud__Wire__Check *check)
{
        const Pmud__Wire__Request *asked = exchange->request;
        Pmud__Wire__Request tried = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Subscribe subscribe = PMUD__WIRE__SUBSCRIBE__INIT;
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        struct caller subject;
        int r = find_subject(exchange, check, &subject);

        if (r < 0)
                return r;

        const struct refusal *mismatch = find_mismatch(&exchange->broker->refusals, subject.pid);
        if (mismatch)
                return pmud_fail(&exchange->error, -EPROTO, VERSION_MISMATCH, "%s", mismatch->message ?: "");

        hardware_recheck_access(&exchange->broker->hardware);
        bool feed = needs_feed(exchange->broker, check->events);
        subscribe.events = open.events = check->events;
        open.tid = check->pid;
        open.rings = open.ring_clock = true;
        if (feed)
                tried.subscribe = &subscribe;
        else
                tried.open = &open;

        exchange->caller = subject;
        exchange->request = &tried;
        exchange->dry_run = true;
        r = holding_open(NULL, feed ? &feed_kind : &lease_kind, exchange, NULL, NULL);
        exchange->request = asked;
        return r;
}

static const struct holding_kind *kind_of(const Pmud__Wire__Open *open)
{
        return open->running ? &process_kind : open->command ? &command_kind : &lease_kind;
}

static int serve_scopes(struct exchange *exchange, const Pmud__Wire__Share *share)
{
        int r = regions_share_scopes(exchange, share);

        if (r >= 0 && share->table && !share->has_pid)
                recorder_give_table(exchange, exchange->connection->who.credentials.gid, 0);
        return r;
}

static int serve_watch_stacks(struct exchange *exchange, uint64_t id)
{
        const struct shared_file *file = regions_find(exchange->broker->regions, id);

        if (!file || file->ended || file->refusal || file->origin.lease ||
            !caller_sees(&exchange->caller, file->origin.uid))
                return pmud_fail(
                        &exchange->error, -ESRCH, "no-thread",
                        "no running process of yours has that file of scopes; list the regions again");
        return recorder_watch_stacks(exchange, exchange->connection->viewer, id, file->origin.pid);
}

static int dispatch(struct exchange *exchange)
{
        const Pmud__Wire__Request *request = exchange->request;
        struct pmud_error *error = &exchange->error;

        regions_update_charges(exchange->broker->regions);
        switch (request->body_case) {
        case PMUD__WIRE__REQUEST__BODY_OPEN:
                return serve_open(exchange, kind_of(request->open), request->open->label,
                                  request->open->events);
        case PMUD__WIRE__REQUEST__BODY_FORWARD:
                return serve_open(exchange, &forwarded_kind, request->forward->label, NULL);
        case PMUD__WIRE__REQUEST__BODY_ANSWER:
                return serve_answer(exchange, request->answer);
        case PMUD__WIRE__REQUEST__BODY_SUBSCRIBE:
                return serve_open(exchange, &feed_kind, request->subscribe->label,
                                  request->subscribe->events);
        case PMUD__WIRE__REQUEST__BODY_COUNT_CGROUPS:
                return serve_open(exchange, &counting_kind, request->count_cgroups->label,
                                  request->count_cgroups->events);
        case PMUD__WIRE__REQUEST__BODY_READ_CGROUPS:
                return serve_holder(exchange, request->read_cgroups->holding);
        case PMUD__WIRE__REQUEST__BODY_CLOSE:
                return serve_holder(exchange, request->close);
        case PMUD__WIRE__REQUEST__BODY_REFRESH:
                return serve_holder(exchange, request->refresh);
        case PMUD__WIRE__REQUEST__BODY_UNSCHEDULED:
                return serve_holder(exchange, request->unscheduled);
        case PMUD__WIRE__REQUEST__BODY_SHARE:
                return request->share->lease ? serve_holder(exchange, request->share->lease)
                                             : serve_scopes(exchange, request->share);
        case PMUD__WIRE__REQUEST__BODY_TABLE:
                recorder_give_table(exchange, exchange->connection->who.credentials.gid,
                                    request->table->number);
                return 0;
        case PMUD__WIRE__REQUEST__BODY_RESOLVE:
                return recorder_resolve(exchange, request->resolve);
        case PMUD__WIRE__REQUEST__BODY_OPEN_STACKS:
                return recorder_open_stacks(exchange, &exchange->connection->viewer);
        case PMUD__WIRE__REQUEST__BODY_WATCH_STACKS:
                return serve_watch_stacks(exchange, request->watch_stacks);
        case PMUD__WIRE__REQUEST__BODY_ABANDON:
                take_back(exchange->connection, request->abandon);
                return 0;
        case PMUD__WIRE__REQUEST__BODY_QUERY:
                return query_serve(exchange, request->query);
        case PMUD__WIRE__REQUEST__BODY_CHECK:
                return serve_check(exchange, request->check);
        case PMUD__WIRE__REQUEST__BODY_REVOKE:
                return holding_revoke(exchange->broker, &exchange->caller, request->revoke->id, error);
        case PMUD__WIRE__REQUEST__BODY_SET_ACCESS:
                return policy_require(exchange->caller.rights, RIGHT_ADMINISTER, NULL, error)
                               ?: broker_set_access(exchange->broker, request->set_access->cpus,
                                                    request->set_access->on, error);
        case PMUD__WIRE__REQUEST__BODY_RESET_REGIONS:
                regions_reset(exchange->broker->regions, &exchange->caller,
                              (pid_t)request->reset_regions->pid);
                return 0;
        default:
                return pmud_fail(error, -EOPNOTSUPP, "protocol",
                                 "pmud " PMUD_VERSION
                                 " does not know that request; upgrade it, and restart it");
        }
}

static bool is_for_a_holder(const Pmud__Wire__Request *request)
{
        return request->body_case == PMUD__WIRE__REQUEST__BODY_OPEN ||
               request->body_case == PMUD__WIRE__REQUEST__BODY_ANSWER ||
               request->body_case == PMUD__WIRE__REQUEST__BODY_CLOSE;
}

/*
 * A socket may be inherited, and a process may give up root. Neither keeps the rights of whoever connected.
 */
static int check_sender(struct exchange *exchange)
{
        const struct ucred *sender = &exchange->frame->sender;
        struct identity now = { 0 };

        if (!exchange->frame->has_sender || sender->pid != exchange->caller.pid)
                return pmud_fail(&exchange->error, -EACCES, "not-your-socket",
                                 "this connection is another process's; make a new one");

        /* A packet carries the real uid, which in a setuid program differs anyway; /proc has the effective
         * one. */
        if (sender->uid != exchange->caller.uid) {
                int r = thread_identity(sender->pid, &now);

                if (r < 0 || now.credentials.uid != exchange->caller.uid)
                        exchange->caller = (struct caller){ sender->uid, sender->pid };
                free(now.groups);
        }
        return 0;
}

/* A connection's first request must have this daemon's protocol number. */
static int check_version(struct exchange *exchange)
{
        const Pmud__Wire__Request *request = exchange->request;
        bool shares = request->body_case == PMUD__WIRE__REQUEST__BODY_SHARE;
        uint32_t version = request->version;

        if (exchange->connection->has_version)
                return 0;
        if (version != PROTOCOL_VERSION) {
                pmud_fail_version(&exchange->error, version, PROTOCOL_VERSION);
                /* Another protocol's scopes may start with any request, but for these. */
                if (request->body_case != PMUD__WIRE__REQUEST__BODY_QUERY &&
                    request->body_case != PMUD__WIRE__REQUEST__BODY_CHECK &&
                    request->body_case != PMUD__WIRE__REQUEST__BODY_ABANDON)
                        regions_refuse(exchange->broker, &exchange->caller, shares ? request->share : NULL,
                                       &exchange->error);
                return exchange_refused(exchange, exchange->error.code, "connection", NULL, NULL);
        }

        /* The process may have been refused before it called exec. */
        struct refusal *earlier = find_mismatch(&exchange->broker->refusals, exchange->caller.pid);
        if (earlier)
                earlier->superseded = true;
        exchange->connection->has_version = true;
        return 0;
}

bool request_serve(struct connection *connection, struct frame *frame)
{
        const Pmud__Wire__Request *request = (const Pmud__Wire__Request *)frame->message;
        struct exchange exchange = {
                .broker = &connection->server->broker,
                .caller = connection_caller(connection),
                .request = request,
                .frame = frame,
                .connection = connection,
                .bound = &connection->bound,
                .helper = &connection->helper,
                .reply = PMUD__WIRE__REPLY__INIT,
                .grant = PMUD__WIRE__GRANT__INIT,
        };
        int r = request->serial ? check_version(&exchange)
                                : pmud_fail(&exchange.error, -EINVAL, "protocol",
                                            "a request needs a serial; ask through libpmud");

        if (r < 0) {
                send_error(connection->fd, request->serial, &exchange.error);
                connection_hang_up(connection);
                return false;
        }
        exchange.reply.serial = request->serial;
        exchange.reply.has_version = request->has_version;
        exchange.reply.version = PROTOCOL_VERSION;

        r = check_sender(&exchange) ?: dispatch(&exchange);
        if (r == -EINPROGRESS)
                return true;

        /* Most senders of a Share do not wait for the answer. */
        bool has_shared = r >= 0 && request->body_case == PMUD__WIRE__REQUEST__BODY_SHARE;
        if (r >= 0 && (r = connection_send(connection, &exchange.reply, exchange.arena.fds,
                                           exchange.arena.n_fds)) < 0) {
                take_back(connection, request->serial);
                pmud_fail_system(&exchange.error, r == -ETOOMANYREFS ? -EMFILE : r, "send the reply");
        }
        /* The requests of a client that has gone are still served: one of them may close a lease. */
        int sent = r < 0 ? send_error(connection->fd, request->serial, &exchange.error) : 0;
        if (sent < 0 && sent != -EPIPE && sent != -ECONNRESET)
                connection_hang_up(connection);

        if (exchange.borrowed_fds)
                exchange.arena.n_fds = 0;
        pmud_frame_clear(&exchange.arena);
        return has_shared || (r >= 0 && is_for_a_holder(request));
}
