/*
 * The daemon's handling of requests. An input is a script of what four users send, over socket pairs, to a
 * new server on a made-up machine. Each request must get a sound answer within its user's rights, and at the
 * end nothing may be left. Whatever is asked for, the kernel counts only this thread's own task-clock.
 */
#undef NDEBUG
#include <assert.h>
#include <pwd.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "daemon/kernel/log.h"
#include "daemon/kernel/perf.h"
#include "daemon/server/server.h"
#include "proto/connection.h"
#include "proto/page.h"
#include "proto/region_file.h"
#include "tests/fuzz/script.h"
#include "tests/harness/fixtures/root.h"

#define COUNTERS 2
#define FDS_MAX 8
#define IDS_MAX 64
#define STEPS_MAX 64
#define LEAK_CHECK_EVERY 64

/* clang-format off */
static const char made_up_machine[] =
        "#online=0-1\n"
        "#cpu1/topology/physical_package_id=1\n"
        "@software/type=1\n"
        "@cpu/type=4\n"
        "@cpu/format/event=config:0-7\n"
        "@cpu/format/any=config:21\n"
        "@imc/type=10\n"
        "@imc/cpumask=0,1\n"
        "@imc/format/event=config:0-7\n"
        "@imc/events/reads=event=4\n";
/* clang-format on */

static const uid_t uids[N_USERS] = {
        [USER_ROOT] = 0, [USER_TRUSTED] = 1000, [USER_MEMBER] = 1001, [USER_STRANGER] = 1002
};

struct session {
        sd_event *loop;
        struct server *server;
        int sockets[N_USERS];
        int fds[FDS_MAX];
        size_t n_fds;
        uint8_t challenge[64];
        size_t challenge_size;
        uint64_t tokens[IDS_MAX];
};

static char *root;
static enum request_user speaker;

int __real_getsockopt(int fd, int level, int name, void *value, socklen_t *size);
int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size);
int __real_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int leader);
int __wrap_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int leader);
int __wrap_thread_identity(pid_t tid, struct identity *ret);
struct passwd *__wrap_getpwuid(uid_t uid);
int __wrap_cgroups_check_machine(struct pmud_error *error);

int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
        int r = __real_getsockopt(fd, level, name, value, size);

        if (r == 0 && level == SOL_SOCKET && name == SO_PEERCRED)
                ((struct ucred *)value)->uid = uids[speaker];
        return r;
}

static bool group_has_room(int leader)
{
        static uint64_t last_id, members;
        uint64_t id = 0;

        if (ioctl(leader, PERF_EVENT_IOC_ID, &id) < 0 || id != last_id)
                members = 0;
        last_id = id;
        return members++ < COUNTERS;
}

int __wrap_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, int leader)
{
        struct perf_event_attr stand_in = *attr;
        bool samples_cgroups = attr->type == PERF_TYPE_SOFTWARE && tid == -1 &&
                               attr->sample_type == (PERF_SAMPLE_READ | PERF_SAMPLE_CGROUP);

        assert(samples_cgroups || (!attr->sample_period && !attr->sample_type));
        assert(!attr->precise_ip);
        assert(attr->type != PERF_TYPE_TRACEPOINT && attr->type != PERF_TYPE_BREAKPOINT);
        assert(attr->type != PERF_TYPE_RAW || !(attr->config & 1 << 21));
        if (attr->type != PERF_TYPE_SOFTWARE && !group_has_room(leader))
                return -EINVAL;

        stand_in.type = PERF_TYPE_SOFTWARE;
        stand_in.config = PERF_COUNT_SW_TASK_CLOCK;
        stand_in.sample_period = samples_cgroups ? NS_PER_MS : 0;
        stand_in.exclude_kernel = stand_in.exclude_hv = 1;
        return __real_perf_open(&stand_in, 0, -1, leader);
}

/* The made-up machine has no other process, and no names for its users. */
int __wrap_thread_identity(pid_t tid, struct identity *ret)
{
        *ret = (struct identity){ { tid, uids[speaker], getegid() } };
        return tid == getpid() ? 0 : -ENOENT;
}

struct passwd *__wrap_getpwuid(uid_t uid)
{
        return NULL;
}

int __wrap_cgroups_check_machine(struct pmud_error *error)
{
        return 0;
}

static void remove_root(void)
{
        root_free(root);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
        log_open(LOG_CRIT);
        root = root_new();
        root_write(root, made_up_machine, strlen(made_up_machine));
        return atexit(remove_root);
}

static void start(struct session *session)
{
        struct pmud_error error;
        struct policy policy;

        policy_init(&policy, 0);
        memcpy(policy.quota, (uint64_t[N_RESOURCES]){ 1, 3, 2, 64 << 10, 4 }, sizeof(policy.quota));
        for (unsigned right = 0; right < N_RIGHTS; right++)
                policy.allowed[right] = (struct members){
                        .count = right == RIGHT_LEASE || right == RIGHT_FEEDS ? 2 : 1,
                        .items = { { .id = uids[USER_TRUSTED] }, { .id = uids[USER_MEMBER] } },
                };

        *session = (struct session){ .sockets = { -1, -1, -1, -1 } };
        speaker = USER_ROOT;
        assert(sd_event_new(&session->loop) >= 0);
        assert(server_new(&session->server, session->loop, &(struct server_options){ &policy, root },
                          &error) == 0);
        assert(server_start(session->server, NULL, &error) == 0);
}

/* A region file, whose header has the rest of the step's bytes. */
static int make_region_file(const struct step *step)
{
        int fd = pmud_memfd_create("regions", REGION_FILE_HEADER_SIZE, &(uint64_t){ 1 << 20 }, NULL);

        assert(fd >= 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
        assert(pwrite(fd, step->data + 1, step->size - 1, 0) == (ssize_t)step->size - 1);
        return fd;
}

/* By the step's first byte: a sound note page, a region file, or something that is neither. */
static int make_fd(const struct step *step)
{
        unsigned kind = step->size ? step->data[0] % 8 : 0;
        void *page;

        if (kind > 4)
                return kind % 2 ? eventfd(0, EFD_CLOEXEC) : memfd_create("unsealed", MFD_CLOEXEC);
        if (kind > 0)
                return make_region_file(step);

        int fd = pmud_page_create(&page, "page", sizeof(struct pmud_note_page), NULL);
        assert(fd >= 0);
        munmap(page, sizeof(struct pmud_note_page));
        return fd;
}

static void check_reply(const struct frame *frame)
{
        const Pmud__Wire__Reply *reply = frame_reply(frame);
        const Pmud__Wire__Error *error = reply->error;

        assert(!error || (error->code < 0 && error->reason[0] && error->message[0] && frame->n_fds == 0));
        if (speaker == USER_STRANGER)
                assert(!reply->grant && !reply->has_challenge && frame->n_fds == 0);
        if (speaker == USER_ROOT || speaker == USER_TRUSTED)
                return;

        for (size_t i = 0; i < reply->n_holdings; i++)
                assert(strcmp(reply->holdings[i]->kind, "cgroups") != 0);
        for (size_t i = 0; i < reply->n_holdings; i++)
                assert(reply->holdings[i]->uid == uids[speaker]);
        for (size_t i = 0; i < reply->n_region_files; i++)
                assert(reply->region_files[i]->uid == uids[speaker]);
        for (size_t i = 0; i < reply->n_refusals; i++)
                assert(reply->refusals[i]->uid == uids[speaker]);
        for (size_t i = 0; i < reply->n_counters; i++)
                assert(!reply->counters[i]->label || reply->counters[i]->uid == uids[speaker]);
}

/* If neither an answer nor a hang-up ever comes, libFuzzer's time-out says so. */
static void await_reply(struct session *session)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        for (;;) {
                int r = pmud_frame_receive(session->sockets[speaker], &pmud__wire__reply__descriptor,
                                           FRAME_MAX, &frame);

                if (r == -EAGAIN) {
                        sd_event_run(session->loop, UINT64_MAX);
                        continue;
                }
                if (r == -ECONNRESET) {
                        closep(&session->sockets[speaker]);
                        return;
                }
                assert(r == 0);
                check_reply(&frame);
                if (frame_reply(&frame)->serial != 0)
                        break;
        }

        const Pmud__Wire__Reply *reply = frame_reply(&frame);
        if (reply->grant)
                session->tokens[reply->grant->id % IDS_MAX] = reply->grant->token;
        if (reply->has_challenge) {
                assert(reply->challenge.len <= sizeof(session->challenge));
                memcpy(session->challenge, reply->challenge.data,
                       session->challenge_size = reply->challenge.len);
        }
}

static void send_packet(struct session *session, const void *data, size_t size)
{
        if (session->sockets[speaker] < 0) {
                int pair[2];

                assert(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) == 0);
                session->sockets[speaker] = pair[0];
                server_adopt(session->server, pair[1]);
        }
        script_send(session->sockets[speaker], data, size, session->fds, session->n_fds);
        session->n_fds = 0;
        await_reply(session);
}

/* Fills in what no input could guess: the thread, the challenge and the token. */
static void send_fitted(struct session *session, const struct step *step)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__Ref *ref = NULL;

        if (pmud_frame_decode(&pmud__wire__request__descriptor, step->data, step->size, &frame) < 0)
                return;

        Pmud__Wire__Request *request = (Pmud__Wire__Request *)frame.message;
        if (request->body_case == PMUD__WIRE__REQUEST__BODY_OPEN)
                request->open->tid = gettid();
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_FORWARD)
                request->forward->tid = gettid();
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_ANSWER)
                request->answer->challenge =
                        (ProtobufCBinaryData){ session->challenge_size, session->challenge };
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_SHARE)
                ref = request->share->lease;
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_READ_CGROUPS)
                ref = request->read_cgroups->holding;
        else if (request->body_case == PMUD__WIRE__REQUEST__BODY_CLOSE ||
                 request->body_case == PMUD__WIRE__REQUEST__BODY_REFRESH ||
                 request->body_case == PMUD__WIRE__REQUEST__BODY_UNSCHEDULED)
                ref = request->close;
        if (ref) {
                ref->has_token = true;
                ref->token = session->tokens[ref->id % IDS_MAX];
        }

        CLEANUP(freep) uint8_t *packed = malloc(protobuf_c_message_get_packed_size(frame.message));
        uint64_t *memory = &session->server->broker.policy.quota[RESOURCE_MEMORY], usual = *memory;

        /* Counting cgroups takes more than the small quota, and a reading that comes too soon is put off. */
        if (request->body_case == PMUD__WIRE__REQUEST__BODY_COUNT_CGROUPS)
                *memory = 64 << 20;
        if (request->body_case == PMUD__WIRE__REQUEST__BODY_READ_CGROUPS)
                usleep(1000);
        send_packet(session, packed, protobuf_c_message_pack(frame.message, packed));
        *memory = usual;
}

static void play(struct session *session, const struct step *step)
{
        unsigned choice = step->size ? step->data[0] : 0;

        if (step->verb == REQUEST_BYTES)
                send_packet(session, step->data, step->size);
        else if (step->verb == REQUEST_FITTED)
                send_fitted(session, step);
        else if (step->verb == REQUEST_FD && session->n_fds < FDS_MAX)
                session->fds[session->n_fds++] = make_fd(step);
        else if (step->verb == REQUEST_AS)
                speaker = choice % N_USERS;
        else if (step->verb == REQUEST_HANG_UP) {
                closep(&session->sockets[speaker]);
                sd_event_run(session->loop, 0);
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
        struct script script = { data, size };
        size_t fds = count_fds();
        struct session session;
        struct step step;
        static unsigned runs;

        start(&session);
        for (int i = 0; i < STEPS_MAX && script_next(&script, N_REQUEST_VERBS, &step); i++)
                play(&session, &step);

        /* It asserts that every account and the ledger are empty. */
        server_free(session.server);
        sd_event_unref(session.loop);
        for (unsigned user = 0; user < N_USERS; user++)
                closep(&session.sockets[user]);
        while (session.n_fds > 0)
                close(session.fds[--session.n_fds]);
        /* Stray fds are closed by a thread. */
        for (int waited_ms = 0; count_fds() != fds; waited_ms++, usleep(1000))
                assert(waited_ms < 30000);
        assert(runs++ % LEAK_CHECK_EVERY != 0 || count_shared_mappings() == 0);
        return 0;
}
