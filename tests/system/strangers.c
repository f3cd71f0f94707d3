/* A connection with another protocol number, one that changes hands, and fds whose close would block the
 * daemon. */
#include <netinet/in.h>
#include <sys/wait.h>

#include "tests/system/instance.h"

#define LINGER_S 3600

struct attempt {
        int socket;
        uint64_t id;
        const char *reason;
};

static void check_version_is_refused(bool has_version, uint32_t version)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        CLEANUP(closep) int socket = wire_connect();
        Pmud__Wire__Request request = *wire_status_request();

        request.has_version = has_version;
        request.version = version;
        check_equal(pmud_frame_send(socket, &request.base, NULL, 0), 0);

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        check(reply && reply->error && !reply->status);
        check_equal(reply->serial, request.serial);
        check_equal(reply->version, PROTOCOL_VERSION);
        check_text(reply->error->reason, "version-mismatch");
        check(strstr(reply->error->message, "rebuild") && strstr(reply->error->message, "restart"));
        check(!wire_receive(socket, &frame));
}

static bool check_blames_the_version(void)
{
        return strstr(output_of("$PMUCTL check --pid %d -e ticks 2>&1 || true", getpid()), "uses protocol");
}

static void another_protocol_number_is_refused_and_check_says_so(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        start_instance();
        check(!check_blames_the_version());
        check_version_is_refused(true, PROTOCOL_VERSION - 1);
        check_version_is_refused(true, PROTOCOL_VERSION + 1);
        check_version_is_refused(false, 0);
        check(check_blames_the_version());

        /* As after an exec of the rebuilt program, a new connection has the right number. */
        const Pmud__Wire__Status *status = wire_status(wire_connect(), &frame);
        check_equal(status->n_refusals, 1);
        check_text(status->refusals[0]->reason, "version-mismatch");
        check_equal(status->refusals[0]->count, 3);
        check(!check_blames_the_version());
        stop_instance();
}

static void revoke_as_alice(void *context)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Ref ref = PMUD__WIRE__REF__INIT;
        const struct attempt *attempt = context;

        become(ALICE);
        ref.id = attempt->id;
        request.body_case = PMUD__WIRE__REQUEST__BODY_REVOKE;
        request.revoke = &ref;
        wire_send(attempt->socket, &request, -1);

        const Pmud__Wire__Reply *reply = wire_receive(attempt->socket, &frame);
        check(reply && reply->error);
        check_text(reply->error->reason, attempt->reason);
}

static void connect_and_drop_root(void *context)
{
        struct attempt *attempt = context;

        attempt->socket = wire_connect();
        revoke_as_alice(attempt);
}

static void roots_connection_gives_nobody_else_its_rights(void)
{
        if (geteuid() != 0)
                skip("only root can play other users");
        start_instance();

        struct pmud_lease *lease = must_open("ticks", 0);
        in_child(revoke_as_alice,
                 &(struct attempt){ wire_connect(), pmud_lease_id(lease), "not-your-socket" });
        in_child(connect_and_drop_root, &(struct attempt){ -1, pmud_lease_id(lease), "not-root" });
        check_equal(leases_held(), 1);
        stop_instance();
}

/* Connected to a listener of the case's own that never reads, with data left to send. */
static int lingering_socket(void)
{
        struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
        int listener = socket(AF_INET, SOCK_STREAM, 0), sender = socket(AF_INET, SOCK_STREAM, 0);
        static const char bytes[65536];

        check_call(bind(listener, (struct sockaddr *)&address, sizeof(address)));
        check_call(listen(listener, 1));
        check_call(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }));
        check_call(connect(sender, (struct sockaddr *)&address, sizeof(address)));
        while (send(sender, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
                continue;
        check_call(setsockopt(sender, SOL_SOCKET, SO_LINGER, &(struct linger){ true, LINGER_S },
                              sizeof(struct linger)));
        return sender;
}

static void a_lingering_socket_inside_another_holds_nobody_up(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        int pair[2];

        need_own_counts();
        start_instance();

        int socket = wire_connect(), lingering = lingering_socket();
        check_call(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
        wire_send(pair[0], wire_status_request(), lingering);
        close(lingering);

        /* So that the last close is the daemon's. */
        check_call(kill(daemon_pid, SIGSTOP));
        check_call(waitpid(daemon_pid, NULL, WUNTRACED));
        wire_send(socket, wire_status_request(), pair[1]);
        close(pair[0]);
        close(pair[1]);
        check_call(kill(daemon_pid, SIGCONT));

        check(wire_receive(socket, &frame));
        check_served();
        stop_instance();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(another_protocol_number_is_refused_and_check_says_so),
                SYSTEM_CASE(roots_connection_gives_nobody_else_its_rights),
                SYSTEM_CASE(a_lingering_socket_inside_another_holds_nobody_up),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
