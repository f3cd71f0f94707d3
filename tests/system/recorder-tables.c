/* The recorder's tables, as a client sees them that asks for them without the library. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "proto/recorder.h"
#include "tests/system/instance.h"

#define OTHER_USER 65533
#define TABLE_SIZE(number) (RECORDER_ENTRIES(number) * sizeof(struct recorder_entry))

static struct recorder_entry *tables[RECORDER_TABLES];
static unsigned n_tables;

static void need_recorder(void)
{
        if (!daemon_status()->recorder)
                skip(daemon_status()->recorder_note);
}

static void start_recorder(void)
{
        spawn_instance("recorder = yes\n", NULL);
        await_instance();
        need_recorder();
}

static void send_table_request(int socket, unsigned number)
{
        Pmud__Wire__Request request = *wire_status_request();
        Pmud__Wire__Table table = PMUD__WIRE__TABLE__INIT;

        table.has_number = true;
        table.number = number;
        request.body_case = PMUD__WIRE__REQUEST__BODY_TABLE;
        request.table = &table;
        wire_send(socket, &request, -1);
}

/* Returns its fd, or -1 if the daemon gives none. */
static int ask_for_table(unsigned number)
{
        CLEANUP(closep) int socket = wire_connect();

        for (;;) {
                CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

                send_table_request(socket, number);
                const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
                check(reply && !reply->error);
                if (!reply->has_retry_ms)
                        return reply->table ? take_fd(&frame.fds[0]) : -1;
                sleep_ms(reply->retry_ms);
        }
}

static bool add_table(void)
{
        CLEANUP(closep) int fd = ask_for_table(n_tables);

        if (fd < 0)
                return false;
        tables[n_tables] = mmap(NULL, TABLE_SIZE(n_tables), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        check(tables[n_tables++] != MAP_FAILED);
        return true;
}

static volatile struct recorder_entry *entry_of(uint32_t tid)
{
        for (unsigned number = 0; number < n_tables; number++)
                for (unsigned probe = 0; probe < RECORDER_PROBES; probe++)
                        if (tables[number][(tid + probe) % RECORDER_ENTRIES(number)].tid == tid)
                                return &tables[number][(tid + probe) % RECORDER_ENTRIES(number)];
        return NULL;
}

static volatile struct recorder_entry *own_entry(void)
{
        sleep_ms(1);
        check(entry_of(gettid()));
        return entry_of(gettid());
}

/* For a new process. */
static volatile struct recorder_entry *get_recorded(void)
{
        n_tables = 0;
        check(add_table());
        return own_entry();
}

static void check_counts(volatile struct recorder_entry *entry)
{
        char *pages = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct rusage usage = { 0 };
        uint64_t switches, faults;
        uint32_t sequence;

        sleep_ms(1);
        memset(pages, 1, 1 << 20);
        do {
                sequence = entry->sequence;
                faults = entry->faults;
                switches = entry->switches;
                getrusage(RUSAGE_THREAD, &usage);
        } while (sequence != entry->sequence || faults != entry->faults);
        check_equal(switches, usage.ru_nvcsw + usage.ru_nivcsw);
        check_equal(faults, usage.ru_minflt + usage.ru_majflt);
}

static void count_rightly(void *unused)
{
        check_counts(get_recorded());
}

static void scribbling_harms_no_other(void)
{
        start_recorder();
        become(NOBODY);
        get_recorded();
        for (unsigned round = 0; round < 20; round++) {
                for (size_t i = 0; i < TABLE_SIZE(0); i++)
                        ((uint8_t *)tables[0])[i] = random();
                tables[0][gettid() % RECORDER_ENTRIES(0)].tid = gettid();
                in_child(count_rightly, NULL);
        }
}

static int wake_pipe[2];

static void wake_often(void *user)
{
        if (user)
                become(*(uid_t *)user);
        prctl(PR_SET_NAME, "secret-name");
        for (;;) {
                sleep_ms(2);
                check_call(write(wake_pipe[1], "", 1));
        }
}

static struct recorder_wait wait_for_waker(volatile struct recorder_entry *entry)
{
        for (unsigned tries = 0; tries < 10000; tries++) {
                check_call(read(wake_pipe[0], &(char){ 0 }, 1));

                struct recorder_wait wait = entry->waits[(entry->n_waits - 1) % RECORDER_WAITS];
                if (wait.call == SYS_read && wait.waker.token && wait.inode) {
                        check_equal(wait.argument, wake_pipe[0]);
                        return wait;
                }
        }
        fail("no wait has a waker");
}

static void another_users_thread_is_a_token(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        start_recorder();
        check_call(pipe(wake_pipe));
        pid_t waker = start_child(wake_often, &(uid_t){ OTHER_USER });
        become(NOBODY);

        struct recorder_wait wait = wait_for_waker(get_recorded());
        check_equal(wait.waker.pid | wait.waker.tid, 0);
        check(!memmem(tables[0], TABLE_SIZE(0), "secret", 6));

        Pmud__Wire__Request request = *wire_status_request();
        Pmud__Wire__Resolve resolve = PMUD__WIRE__RESOLVE__INIT;
        uint64_t tokens[] = { wait.waker.token, wait.waker.token + 2 };
        int socket = wire_connect();

        resolve.tokens = tokens;
        resolve.n_tokens = ARRAY_SIZE(tokens);
        request.body_case = PMUD__WIRE__REQUEST__BODY_RESOLVE;
        request.resolve = &resolve;
        wire_send(socket, &request, -1);

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        check_equal(reply->n_strangers, 1);
        check_equal(reply->strangers[0]->pid, waker);
        check_text(reply->strangers[0]->name, "secret-name");
}

static void be_first_in_namespace(void *unused)
{
        volatile struct recorder_entry *entry = get_recorded();

        check_equal(entry->tid, 1);
        check_counts(entry);
        check_call(pipe(wake_pipe));

        pid_t waker = start_child(wake_often, NULL);
        struct recorder_wait wait = wait_for_waker(entry);
        check_equal(wait.waker.pid, waker);
        check_text(wait.waker.name, "secret-name");
}

static void enter_namespace(void *unused)
{
        check_call(unshare(CLONE_NEWPID));
        in_child(be_first_in_namespace, NULL);
}

static void ids_are_of_the_own_namespace(void)
{
        start_recorder();
        in_child(enter_namespace, NULL);
}

/* Leaves its table to a child, which sees it stand still while the new program sleeps. */
static void exec_and_leave_table(void *finished)
{
        volatile struct recorder_entry *entry = get_recorded();
        int ends[2];

        check_call(pipe(ends));
        if (fork() != 0) {
                dup2(ends[1], STDOUT_FILENO);
                execlp("sh", "sh", "-c", "echo; sleep 0.05; echo; sleep 60", NULL);
                fail("exec: %m");
        }
        check_call(read(ends[0], &(char){ 0 }, 1));

        uint32_t sequence = entry->sequence;
        check_call(read(ends[0], &(char){ 0 }, 1));
        sleep_ms(1);
        check_equal(entry->sequence, sequence);
        check(!entry_of(gettid()));
        *(volatile bool *)finished = true;
        pause();
}

static void nothing_is_kept_after_exec_or_of_a_child(void)
{
        volatile bool *finished = shared_memory(sizeof(bool));

        start_recorder();
        start_child(exec_and_leave_table, (void *)finished);
        check_soon(*finished);
}

static uint64_t memory_charged(void)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        CLEANUP(closep) int socket = wire_connect();
        const Pmud__Wire__Status *status = wire_status(socket, &frame);

        return status->n_accounts > 0 ? status->accounts[0]->memory : 0;
}

static void leave_table_to_child(void *keeper)
{
        get_recorded();
        pid_t child = fork();
        if (child == 0)
                pause();
        *(pid_t *)keeper = child;
}

static void ask_and_exit(void *unused)
{
        send_table_request(wire_connect(), 0);
}

static void a_table_is_charged_until_nobody_has_it(void)
{
        pid_t *keeper = shared_memory(sizeof(pid_t));

        start_recorder();
        become(NOBODY);
        in_child(leave_table_to_child, keeper);
        for (unsigned i = 0; i < 100; i++)
                in_child(i % 2 ? ask_and_exit : count_rightly, NULL);
        check_soon(memory_charged() == TABLE_SIZE(0));
        sleep_ms(600);
        check_equal(memory_charged(), TABLE_SIZE(0));
        kill(*keeper, SIGKILL);
        check_soon(memory_charged() == 0);
}

static void wait_often(void *tid)
{
        volatile struct recorder_entry *entry = own_entry();

        for (unsigned i = 0; i < 20; i++)
                sleep_ms(1);
        check(entry->n_waits >= 20);
        *(pid_t *)tid = gettid();
}

static void check_fresh_entry(void *unused)
{
        volatile struct recorder_entry *entry = own_entry();
        uint64_t n_waits = entry->n_waits;

        check(n_waits <= entry->switches);
        check_counts(entry);
}

/* So many threads come and go that each entry is used again. */
static void an_entry_is_freed_and_starts_afresh(void)
{
        pid_t tid;

        start_recorder();
        get_recorded();
        in_thread(wait_often, &tid);
        check_soon(!entry_of(tid));
        for (unsigned i = 0; i < 3 * RECORDER_ENTRIES(0); i++)
                in_thread(check_fresh_entry, NULL);
        check(!add_table());
}

static pthread_barrier_t barrier;

static void *keep_meeting(void *tid)
{
        *(pid_t *)tid = gettid();
        for (;;)
                pthread_barrier_wait(&barrier);
        return NULL;
}

static void tables_are_added_for_many_threads(void)
{
        static pid_t tids[1500];
        size_t n_found = 0;
        pthread_attr_t small;

        start_recorder();
        get_recorded();
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 256 << 10);
        pthread_barrier_init(&barrier, NULL, ARRAY_SIZE(tids) + 1);
        for (size_t i = 0; i < ARRAY_SIZE(tids); i++)
                check_equal(pthread_create(&(pthread_t){ 0 }, &small, keep_meeting, &tids[i]), 0);
        for (unsigned round = 0; round < 20 && n_found < ARRAY_SIZE(tids); round++) {
                add_table();
                pthread_barrier_wait(&barrier);
                pthread_barrier_wait(&barrier);
                n_found = 0;
                for (size_t i = 0; i < ARRAY_SIZE(tids); i++)
                        n_found += !!entry_of(tids[i]);
        }
        check_equal(n_found, ARRAY_SIZE(tids));
}

static void the_kernel_marks_the_stop_of_a_killed_daemon(void)
{
        start_recorder();

        volatile struct recorder_entry *entry = get_recorded();
        kill(daemon_pid, SIGKILL);
        check_soon(entry->tid == RECORDER_STOPPED);
}

static void counts_go_on_across_a_crash(void)
{
        start_policy_with_fd_store("recorder = yes\n");
        need_recorder();

        volatile struct recorder_entry *entry = get_recorded();
        for (unsigned n = 1; n <= 2; n++) {
                crash_daemon(n);
                check_equal(entry->tid, gettid());
                check_counts(entry);
                in_child(count_rightly, NULL);
                check_soon(memory_charged() == TABLE_SIZE(0));
        }
}

static void the_policy_turns_it_off(void)
{
        start_instance();
        check(!daemon_status()->recorder);
        check(!add_table());
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(scribbling_harms_no_other),
                SYSTEM_CASE(another_users_thread_is_a_token),
                SYSTEM_CASE(ids_are_of_the_own_namespace),
                SYSTEM_CASE(nothing_is_kept_after_exec_or_of_a_child),
                SYSTEM_CASE(a_table_is_charged_until_nobody_has_it),
                SYSTEM_CASE(an_entry_is_freed_and_starts_afresh),
                SYSTEM_CASE(tables_are_added_for_many_threads),
                SYSTEM_CASE(the_kernel_marks_the_stop_of_a_killed_daemon),
                SYSTEM_CASE(counts_go_on_across_a_crash),
                SYSTEM_CASE(the_policy_turns_it_off),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
