#include "daemon/server/requests.h"
#include "daemon/cpuwide/counting.h"
#include "daemon/cpuwide/sampler.h"
#include "daemon/cpuwide/subscribe.h"
#include "daemon/kernel/process.h"
#include "daemon/regions/parking.h"
#include "daemon/server/check.h"
#include "daemon/server/queries.h"
#include "daemon/store/admit.h"
#include "daemon/threads/target_forwarded.h"

/* Passes `code` on, and notes a refusal. */
static int refused(struct exchange *exchange, int code, const char *kind, const char *label,
                   const char *events)
{
        if (code < 0)
                refusals_add(&exchange->server->refusals, &exchange->caller, kind, label, events,
                             &exchange->error);
        return code;
}

/* So that take_back() can undo the request. */
static void remember(struct exchange *exchange, uint64_t id)
{
        exchange->connection->last_serial = exchange->request->serial;
        exchange->connection->last_id = id;
}

static void take_back(struct connection *connection, uint32_t serial)
{
        if (serial != connection->last_serial)
                return;

        struct holding *holding = holding_find(&connection->server->broker, connection->last_id);
        /* A forwarded counter is charged for as long as it is open, whatever its holder says. */
        if (holding && !forwarded_of(holding))
                holding_end(holding);
        pending_free(take_pointer(&connection->pending));
}

static int serve_open(struct exchange *exchange, const Pmud__Wire__Open *open)
{
        struct pending **pending = &exchange->connection->pending;

        pending_free(take_pointer(pending));

        const struct target_steps *steps = open->command ? &command_steps : &thread_steps;
        if (open->running)
                steps = open->running->inherit ? &process_steps : &lone_thread_steps;

        int r = pending_make(pending, steps, exchange->broker, &exchange->caller, open,
                             &exchange->connection->helper, &exchange->error);
        if (r == -EINPROGRESS)
                return r;
        if (r == 0) {
                PUT(&exchange->reply, challenge,
                    ((ProtobufCBinaryData){ CHALLENGE_SIZE, (*pending)->challenge }));
                remember(exchange, 0);
        }
        return refused(exchange, r, steps->holding_kind->name, open->label, open->events);
}

static int serve_forward(struct exchange *exchange, const Pmud__Wire__Forward *forward)
{
        struct pending **pending = &exchange->connection->pending;
        struct forward_plan plan;

        pending_free(take_pointer(pending));

        int r = forward_make(pending, &plan, exchange->broker, &exchange->caller, forward, exchange->frame,
                             &exchange->error);
        if (r == 0) {
                PUT(&exchange->reply, challenge,
                    ((ProtobufCBinaryData){ CHALLENGE_SIZE, (*pending)->challenge }));
                remember(exchange, 0);
        }
        return refused(exchange, r, forwarded_kind.name, forward->label, plan.counter.name);
}

static int serve_answer(struct exchange *exchange, const Pmud__Wire__Answer *answer)
{
        struct pending *pending = take_pointer(&exchange->connection->pending);

        if (!pending)
                return pmud_fail(&exchange->error, -EACCES, "bad-answer",
                                 "no challenge waits for an answer; ask through libpmud");

        int r = policy_require(exchange->caller.rights, RIGHT_LEASE, NULL, &exchange->error)
                        ?: (pending->steps->confirm ? pending->steps->confirm(pending, &exchange->caller, &exchange->error) : 0)
                        ?: pending_accept(pending, exchange->frame, &answer->challenge,
                                          &exchange->connection->ties, &exchange->grant, &exchange->arena,
                                          &exchange->error);
        if (r == 0) {
                exchange->reply.grant = &exchange->grant;
                remember(exchange, exchange->grant.id);
        }
        if (r < 0)
                refused(exchange, r, pending->steps->holding_kind->name, pending->holding->description->label,
                        pending->events);
        pending_free(pending);
        return r;
}

static int serve_subscribe(struct exchange *exchange, const Pmud__Wire__Subscribe *request)
{
        struct feed *feed = NULL;
        int r = subscribe(&feed, exchange->arena.fds, &exchange->server->feeds, &exchange->caller, request,
                          &exchange->error);

        if (feed) {
                holding_tie(&feed->holding, &exchange->connection->ties);
                PUT(&exchange->grant, id, feed->holding.id);
                PUT(&exchange->grant, token, feed->holding.token);
                exchange->reply.grant = &exchange->grant;
                exchange->arena.n_fds = 1;
                remember(exchange, feed->holding.id);
        }
        return refused(exchange, r, "feed", request->label, request->events);
}

static int serve_count_cgroups(struct exchange *exchange, const Pmud__Wire__Subscribe *request)
{
        struct holding *holding = NULL;
        int r = counting_start(&holding, exchange->broker, &exchange->caller, request, &exchange->error);

        if (holding) {
                holding_tie(holding, &exchange->connection->ties);
                PUT(&exchange->grant, id, holding->id);
                PUT(&exchange->grant, token, holding->token);
                exchange->grant.has_counters =
                        description_copy(holding->description, &exchange->grant.counters, &exchange->arena);
                exchange->reply.grant = &exchange->grant;
                exchange->reply.note = holding->note;
                remember(exchange, holding->id);
        }
        return refused(exchange, r, counting_kind.name, request->label, request->events);
}

/* The client has found that its new lease does not run, and wants to know why. */
static int serve_unscheduled(struct exchange *exchange, struct lease *lease)
{
        const struct description *description = lease->holding.description;
        int r = admit_explain_unscheduled(lease, &exchange->error);
        char names[1024];

        refused(exchange, r, "lease", description->label,
                description_names(description, names, sizeof(names)));
        holding_end(&lease->holding);
        return r;
}

static int serve_attach(struct exchange *exchange, struct lease *lease)
{
        Pmud__Wire__Attached *attached = message_new(&exchange->arena, &pmud__wire__attached__descriptor);
        int fd = lease_map_pages(lease, &exchange->error) ?: life_page_fd(&exchange->error);

        if (fd < 0)
                return fd;
        if (!attached)
                return pmud_fail_memory(&exchange->error);
        PUT(attached, tid, lease->holding.target.tid);
        PUT(attached, inherited, regions_inherit(lease, exchange->request->attach->earlier));
        exchange->reply.attached = attached;
        exchange->arena.fds[exchange->arena.n_fds++] = fd;
        exchange->borrowed_fds = true;
        return 0;
}

/* A request about something that the asking process holds. */
static int serve_holder(struct exchange *exchange, const Pmud__Wire__Ref *ref)
{
        const Pmud__Wire__Request *request = exchange->request;
        struct holding *holding;
        int r = holding_find_own(&holding, exchange->broker, &exchange->caller, ref, &exchange->error);

        if (r < 0)
                return r;

        if (request->body_case == PMUD__WIRE__REQUEST__BODY_CLOSE && !forwarded_of(holding))
                holding_end(holding);
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_REFRESH && feed_of(holding))
                PUT(&exchange->reply, retry_ms, sampler_hurry(feed_of(holding)));
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_READ_CGROUPS && counting_of(holding))
                r = counting_read(counting_of(holding), request->read_cgroups, &exchange->reply,
                                  &exchange->arena, &exchange->error);
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_UNSCHEDULED && lease_of(holding))
                r = serve_unscheduled(exchange, lease_of(holding));
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_ATTACH && lease_of(holding))
                r = serve_attach(exchange, lease_of(holding));
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_ADD_REGION && lease_of(holding)) {
                r = lease_map_pages(lease_of(holding), &exchange->error)
                            ?: region_add(lease_of(holding), request->add_region, exchange->frame,
                                          &exchange->error);
                refused(exchange, r, "region", request->add_region->name, NULL);
        } else
                r = pmud_fail(&exchange->error, -EINVAL, "protocol",
                              "that request is not for a %s; ask through libpmud", holding->kind->name);
        return r;
}

static int dispatch(struct exchange *exchange)
{
        const Pmud__Wire__Request *request = exchange->request;
        struct pmud_error *error = &exchange->error;

        switch (request->body_case) {
        case PMUD__WIRE__REQUEST__BODY_OPEN:
                return serve_open(exchange, request->open);
        case PMUD__WIRE__REQUEST__BODY_FORWARD:
                return serve_forward(exchange, request->forward);
        case PMUD__WIRE__REQUEST__BODY_ANSWER:
                return serve_answer(exchange, request->answer);
        case PMUD__WIRE__REQUEST__BODY_SUBSCRIBE:
                return serve_subscribe(exchange, request->subscribe);
        case PMUD__WIRE__REQUEST__BODY_COUNT_CGROUPS:
                return serve_count_cgroups(exchange, request->count_cgroups);
        case PMUD__WIRE__REQUEST__BODY_READ_CGROUPS:
                return serve_holder(exchange, request->read_cgroups->holding);
        case PMUD__WIRE__REQUEST__BODY_CLOSE:
                return serve_holder(exchange, request->close);
        case PMUD__WIRE__REQUEST__BODY_REFRESH:
                return serve_holder(exchange, request->refresh);
        case PMUD__WIRE__REQUEST__BODY_UNSCHEDULED:
                return serve_holder(exchange, request->unscheduled);
        case PMUD__WIRE__REQUEST__BODY_ADD_REGION:
                return serve_holder(exchange, request->add_region->lease);
        case PMUD__WIRE__REQUEST__BODY_ATTACH:
                return serve_holder(exchange, request->attach->lease);
        case PMUD__WIRE__REQUEST__BODY_ABANDON:
                take_back(exchange->connection, request->abandon);
                return 0;
        case PMUD__WIRE__REQUEST__BODY_QUERY:
                return query_serve(exchange, request->query);
        case PMUD__WIRE__REQUEST__BODY_CHECK:
                return check_serve(exchange, request->check);
        case PMUD__WIRE__REQUEST__BODY_REVOKE:
                return holding_revoke(exchange->broker, &exchange->caller, request->revoke->id, error);
        case PMUD__WIRE__REQUEST__BODY_SET_ACCESS:
                return policy_require(exchange->caller.rights, RIGHT_ADMINISTER, NULL, error)
                               ?: broker_set_access(exchange->broker, request->set_access->cpus,
                                                    request->set_access->on, error);
        case PMUD__WIRE__REQUEST__BODY_RESET_REGIONS:
                leases_reset_regions(exchange->broker, &exchange->caller, (pid_t)request->reset_regions->pid);
                return 0;
        default:
                return pmud_fail(error, -EOPNOTSUPP, "protocol",
                                 "pmud " PMUD_VERSION
                                 " does not know that request; upgrade it, and restart it");
        }
}

static int send_error(struct exchange *exchange)
{
        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Error words;

        reply.serial = exchange->reply.serial;
        reply.has_version = exchange->reply.has_version;
        reply.version = PROTOCOL_VERSION;
        reply_set_error(&reply, &words, &exchange->error);
        return connection_send(exchange->connection, &reply, NULL, 0);
}

static bool is_for_a_holder(const Pmud__Wire__Request *request)
{
        return request->body_case == PMUD__WIRE__REQUEST__BODY_OPEN ||
               request->body_case == PMUD__WIRE__REQUEST__BODY_ANSWER ||
               request->body_case == PMUD__WIRE__REQUEST__BODY_CLOSE ||
               request->body_case == PMUD__WIRE__REQUEST__BODY_ATTACH ||
               request->body_case == PMUD__WIRE__REQUEST__BODY_ADD_REGION;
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

bool request_serve(struct connection *connection, struct frame *frame)
{
        const Pmud__Wire__Request *request = (const Pmud__Wire__Request *)frame->message;
        struct exchange exchange = {
                .connection = connection,
                .server = connection->server,
                .broker = &connection->server->broker,
                .caller = connection_caller(connection),
                .frame = frame,
                .request = request,
                .reply = PMUD__WIRE__REPLY__INIT,
                .grant = PMUD__WIRE__GRANT__INIT,
        };

        /* Fields are only ever added, so any version is served. */
        if (request->serial == 0 || (!connection->greeted && request->version == 0)) {
                pmud_fail(&exchange.error, -EINVAL, "protocol",
                          "a request needs a serial, and the first one a version; ask through libpmud");
                connection_turn_away(connection->fd, &exchange.error);
                connection_hang_up(connection);
                return false;
        }
        connection->greeted = true;
        exchange.reply.serial = request->serial;
        exchange.reply.has_version = request->has_version;
        exchange.reply.version = PROTOCOL_VERSION;

        int r = check_sender(&exchange) ?: dispatch(&exchange);
        if (r == -EINPROGRESS)
                return true;
        if (r >= 0 && (r = connection_send(connection, &exchange.reply, exchange.arena.fds,
                                           exchange.arena.n_fds)) < 0) {
                take_back(connection, request->serial);
                pmud_fail_system(&exchange.error, r == -ETOOMANYREFS ? -EMFILE : r, "send the reply");
        }
        /* The requests of a client that has gone are still served: one of them may close a lease. */
        int sent = r < 0 ? send_error(&exchange) : 0;
        if (sent < 0 && sent != -EPIPE && sent != -ECONNRESET)
                connection_hang_up(connection);

        while (exchange.arena.n_fds > 0 && !exchange.borrowed_fds)
                close(exchange.arena.fds[--exchange.arena.n_fds]);
        exchange.arena.n_fds = 0;
        pmud_frame_clear(&exchange.arena);
        return r >= 0 && is_for_a_holder(request);
}
