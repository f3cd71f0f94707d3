/* The threads of a process share one connection, so those that open at once queue for it. */
#include <pthread.h>
#include <signal.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "tests/system/instance.h"

#define THREADS 128
#define TIMEOUT_MS 2000
/* One answer is well within the time-out, and all of them together are not. */
#define ANSWER_MS (2 * TIMEOUT_MS / THREADS)

static int results[THREADS];
static unsigned n_done;

static void *open_lease(void *result)
{
        struct pmud_options options = { .size = sizeof(options), .timeout_ms = TIMEOUT_MS };
        struct pmud_lease *lease;

        *(int *)result = pmud_lease_open(&lease, "task-clock", &options, NULL);
        __atomic_add_fetch(&n_done, 1, __ATOMIC_RELEASE);
        return NULL;
}

static void check_all_opens_return(int wanted)
{
        pthread_t threads[THREADS];

        for (size_t i = 0; i < THREADS; i++)
                check_equal(pthread_create(&threads[i], NULL, open_lease, &results[i]), 0);
        check_soon(__atomic_load_n(&n_done, __ATOMIC_ACQUIRE) == THREADS);
        for (size_t i = 0; i < THREADS; i++) {
                check_equal(pthread_join(threads[i], NULL), 0);
                check_equal(results[i], wanted);
        }
}

static void refuse(int client, uint32_t serial)
{
        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Error refusal = PMUD__WIRE__ERROR__INIT;

        refusal.code = -EDQUOT;
        refusal.reason = refusal.message = "quota";
        reply.serial = serial;
        reply.has_version = true;
        reply.version = PROTOCOL_VERSION;
        reply.error = &refusal;
        pmud_frame_send(client, &reply.base, NULL, 0);
}

/* Plays a daemon that takes its time over each request, and then refuses it with -EDQUOT. */
static void refuse_slowly(void *listener)
{
        for (;;) {
                CLEANUP(closep) int client = accept(*(int *)listener, NULL, NULL);
                CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

                while (recv(client, &(char){ 0 }, 1, MSG_PEEK) > 0 &&
                       pmud_frame_receive(client, &pmud__wire__request__descriptor, FRAME_MAX, &frame) == 0) {
                        sleep_ms(ANSWER_MS);
                        refuse(client, ((const Pmud__Wire__Request *)frame.message)->serial);
                }
        }
}

/*
 * Plays a daemon that answers at once, to a process that gets no processor for longer than its time-out: it
 * is stopped between its first request and the challenge. Each open then ends with -EDQUOT.
 */
static void answer_a_stalled_client(void *listener)
{
        for (bool first = true;;) {
                CLEANUP(closep) int client = accept(*(int *)listener, NULL, NULL);
                CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

                for (; recv(client, &(char){ 0 }, 1, MSG_PEEK) > 0 &&
                       pmud_frame_receive(client, &pmud__wire__request__descriptor, FRAME_MAX, &frame) == 0;
                     first = false) {
                        uint32_t serial = ((const Pmud__Wire__Request *)frame.message)->serial;
                        Pmud__Wire__Reply challenge = PMUD__WIRE__REPLY__INIT;
                        struct ucred peer;

                        if (!first) {
                                refuse(client, serial);
                                continue;
                        }
                        check_call(getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer,
                                              &(socklen_t){ sizeof(peer) }));
                        check_soon(process_status(peer.pid, "Threads") > THREADS);
                        check_call(kill(peer.pid, SIGSTOP));
                        /* Until then it could answer the challenge, and would rightly time out. */
                        check_soon(strstr(output_of("cat /proc/%d/status", peer.pid), "(stopped)"));
                        challenge.serial = serial;
                        challenge.has_version = true;
                        challenge.version = PROTOCOL_VERSION;
                        pmud_frame_send(client, &challenge.base, NULL, 0);
                        sleep_ms(TIMEOUT_MS + 100);
                        check_call(kill(peer.pid, SIGCONT));
                }
        }
}

static void start_stand_in(void (*serve)(void *listener))
{
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

        /* The stand-in takes over the place of a real daemon's socket. */
        start_instance();
        stop_instance();
        snprintf(address.sun_path, sizeof(address.sun_path), "%s", wire_socket_path());
        unlink(address.sun_path);
        check_call(bind(listener, (struct sockaddr *)&address, sizeof(address)));
        check_call(listen(listener, 1));
        start_child(serve, &listener);
}

static void all_are_refused(void *unused)
{
        check_all_opens_return(-EDQUOT);
}

static void a_slow_daemon_answers_every_thread(void)
{
        start_stand_in(refuse_slowly);
        all_are_refused(NULL);
}

static void a_stalled_client_does_not_blame_the_daemon(void)
{
        start_stand_in(answer_a_stalled_client);
        in_child(all_are_refused, NULL);
}

static void a_stopped_daemon_fails_all_threads_together(void)
{
        _Static_assert(THREADS * TIMEOUT_MS > 4 * PATIENCE_MS, "a time-out each must outlast check_soon()");

        need_own_counts();
        start_instance();
        must_open("task-clock", 0);

        struct balance before = daemon_balance();
        check_call(kill(daemon_pid, SIGSTOP));
        check_call(waitpid(daemon_pid, NULL, WUNTRACED));
        check_all_opens_return(-ETIMEDOUT);
        check_call(kill(daemon_pid, SIGCONT));
        check_served();
        check_balance(before);
        stop_instance();
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(a_slow_daemon_answers_every_thread),
                SYSTEM_CASE(a_stalled_client_does_not_blame_the_daemon),
                SYSTEM_CASE(a_stopped_daemon_fails_all_threads_together),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
