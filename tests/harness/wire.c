#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <pmud/layout.h>

#include "tests/harness/root.h"
#include "tests/harness/wire.h"

static void exec_daemon(void *directory)
{
        check_call(dup2(open(text("%s/log", (char *)directory), O_WRONLY | O_CREAT | O_CLOEXEC, 0644), 2));
        check_call(execlp("pmud", "pmud", "--socket", wire_socket_path(), "--config",
                          text("%s/pmud.conf", (char *)directory), NULL));
}

static void use_socket_in(void *directory)
{
        check_call(setenv("PMUD_SOCKET", text("%s/pmud.sock", (char *)directory), 1));
}

pid_t start_daemon(const char *configuration)
{
        char directory[] = "/tmp/pmud.XXXXXX";
        pid_t pid;

        check(mkdtemp(directory));
        output_of("cd %s && chmod 755 . && echo '%s' >pmud.conf", directory, configuration);
        as_root(use_socket_in, directory, sizeof(directory));
        use_socket_in(directory);
        pid = start_child(exec_daemon, directory);
        while (status_of(NULL, "pmuctl status") != 0) {
                if (waitpid(pid, NULL, WNOHANG) == pid)
                        fail("pmud did not start: %s", output_of("cat %s/log", directory));
                sleep_ms(20);
        }
        return pid;
}

const char *wire_socket_path(void)
{
        return getenv("PMUD_SOCKET") ?: PMUD_DEFAULT_SOCKET;
}

int wire_connect(void)
{
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        int fd;

        snprintf(address.sun_path, sizeof(address.sun_path), "%s", wire_socket_path());
        check_call(fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
        check_call(connect(fd, (struct sockaddr *)&address, sizeof(address)));
        return fd;
}

void wire_send(int socket, Pmud__Wire__Request *request, int fd)
{
        request->serial = 1;
        request->has_version = true;
        request->version = PROTOCOL_VERSION;
        check_equal(pmud_frame_send(socket, &request->base, &fd, fd >= 0), 0);
}

const Pmud__Wire__Reply *wire_receive(int socket, struct frame *frame)
{
        int r;

        check_equal(poll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, PATIENCE_MS), 1);
        r = pmud_frame_receive(socket, &pmud__wire__reply__descriptor, FRAME_MAX, frame);
        if (r == -ECONNRESET)
                return NULL;
        check(r >= 0);
        return (const Pmud__Wire__Reply *)frame->message;
}

void wire_send_open(int socket, const char *events, pid_t tid)
{
        Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;

        open.events = (char *)events;
        open.tid = (uint32_t)tid;
        request.body_case = PMUD__WIRE__REQUEST__BODY_OPEN;
        request.open = &open;
        wire_send(socket, &request, -1);
}

void wire_prepare_answer(Pmud__Wire__Request *request, Pmud__Wire__Answer *answer,
                         const Pmud__Wire__Reply *challenge)
{
        check(challenge && challenge->has_challenge);
        pmud__wire__request__init(request);
        pmud__wire__answer__init(answer);
        answer->challenge = challenge->challenge;
        request->serial = 2;
        request->body_case = PMUD__WIRE__REQUEST__BODY_ANSWER;
        request->answer = answer;
}

int wire_note_page(void)
{
        struct pmud_note_page page = { .version = PROTOCOL_VERSION };
        int fd;

        check_call(fd = memfd_create("note", MFD_CLOEXEC | MFD_ALLOW_SEALING));
        check_equal(write(fd, &page, sizeof(page)), sizeof(page));
        check_call(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL));
        return fd;
}

const Pmud__Wire__Reply *wire_open(int socket, const char *events, pid_t tid, struct frame *frame)
{
        CLEANUP(closep) int note_page = wire_note_page();
        const Pmud__Wire__Reply *reply;
        Pmud__Wire__Request request;
        Pmud__Wire__Answer answer;

        wire_send_open(socket, events, tid);
        check(reply = wire_receive(socket, frame));
        if (reply->error)
                return reply;
        wire_prepare_answer(&request, &answer, reply);
        wire_send(socket, &request, note_page);
        check(reply = wire_receive(socket, frame));
        return reply;
}

Pmud__Wire__Request *wire_status_request(void)
{
        static Pmud__Wire__Request request = PMUD__WIRE__REQUEST__INIT;
        static Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;

        query.topic = PMUD__WIRE__QUERY__TOPIC__STATUS;
        request.has_version = true;
        request.version = PROTOCOL_VERSION;
        request.serial = 1;
        request.body_case = PMUD__WIRE__REQUEST__BODY_QUERY;
        request.query = &query;
        return &request;
}

const Pmud__Wire__Status *wire_status(int socket, struct frame *frame)
{
        const Pmud__Wire__Reply *reply;

        wire_send(socket, wire_status_request(), -1);
        reply = wire_receive(socket, frame);
        check(reply && reply->status);
        return reply->status;
}

unsigned leases_held(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        CLEANUP(closep) int socket = wire_connect();

        return wire_status(socket, &frame)->leases;
}
