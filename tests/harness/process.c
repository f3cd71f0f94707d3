/* What a case does to its own process, and the threads, children and commands that it runs. */
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/cpus.h"
#include "tests/harness/harness.h"

#define COMMAND_MAX 2048

#define FORMAT_INTO(buffer, format)                                   \
        do {                                                          \
                va_list arguments;                                    \
                va_start(arguments, format);                          \
                vsnprintf(buffer, sizeof(buffer), format, arguments); \
                va_end(arguments);                                    \
        } while (0)

void install_filter(struct sock_filter *filter, unsigned short length)
{
        check_call(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        check_call(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ length, filter }));
}

/*
 * The filter kills the process even for its exit. That does no harm: by then the verdict is in shared memory.
 */
void forbid_system_calls(void)
{
        install_filter(&(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), 1);
}

void become(uid_t uid)
{
        check_call(setgroups(0, NULL));
        check_call(setgid(uid));
        check_call(setuid(uid));
}

void sleep_ms(unsigned ms)
{
        struct timespec span = { .tv_sec = ms / 1000, .tv_nsec = (long)(ms % 1000 * NS_PER_MS) };

        while (nanosleep(&span, &span) < 0 && errno == EINTR)
                continue;
}

static long switches_so_far(void)
{
        struct rusage usage;

        check_call(getrusage(RUSAGE_THREAD, &usage));
        return usage.ru_nvcsw + usage.ru_nivcsw;
}

void leave_cpu(void)
{
        for (long before = switches_so_far(); switches_so_far() == before;)
                sleep_ms(1);
}

void move_to(pid_t tid, int cpu)
{
        struct cpus set = { 0 };

        pmud_cpus_add(&set, cpu);
        check_equal(pmud_cpus_set_affinity(&set, tid), 0);
}

void *shared_memory(size_t size)
{
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        check(memory != MAP_FAILED);
        return memory;
}

struct call {
        void (*function)(void *);
        void *argument;
};

static void *make_call(void *pointer)
{
        const struct call *call = pointer;

        call->function(call->argument);
        return NULL;
}

void in_thread(void (*function)(void *), void *argument)
{
        struct call call = { function, argument };
        pthread_t thread;

        check_equal(pthread_create(&thread, NULL, make_call, &call), 0);
        check_equal(pthread_join(thread, NULL), 0);
}

pid_t start_child(void (*function)(void *), void *argument)
{
        pid_t pid;

        check_call(pid = fork());
        if (pid == 0) {
                function(argument);
                _exit(0);
        }
        return pid;
}

void await_child(pid_t pid)
{
        int child_status;

        check_call(waitpid(pid, &child_status, 0));
        check_equal(child_status, 0);
}

void in_child(void (*function)(void *), void *argument)
{
        await_child(start_child(function, argument));
}

int signal_of(void (*function)(void *), void *argument)
{
        int status;

        check_call(waitpid(start_child(function, argument), &status, 0));
        check(WIFSIGNALED(status) || WEXITSTATUS(status) == 0);
        return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static int run_command(const char *command, const char **ret)
{
        static char output[16384];
        FILE *pipe = popen(command, "re"); /* NOLINT(cert-env33-c): the commands are the tests' own */
        size_t length;
        int status;

        check(pipe);
        length = fread(output, 1, sizeof(output) - 1, pipe);
        if (length > 0 && output[length - 1] == '\n')
                length--;
        output[length] = '\0';
        *ret = output;
        status = pclose(pipe);
        return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

const char *output_of(const char *format, ...)
{
        char command[COMMAND_MAX];
        const char *output;
        int status;

        FORMAT_INTO(command, format);
        status = run_command(command, &output);
        if (status != 0)
                fail("status %d from: %s\n%s", status, command, output);
        return output;
}

int status_of(const char **output, const char *format, ...)
{
        char command[COMMAND_MAX];
        const char *unwanted;

        FORMAT_INTO(command, format);
        return run_command(text("exec 2>&1; %s", command), output ? output : &unwanted);
}

const char *pmuctl(const char *verb, const char *filter_format, ...)
{
        char filter[COMMAND_MAX];

        FORMAT_INTO(filter, filter_format);
        return output_of("json=$(pmuctl --json %s) && printf %%s \"$json\" | jq -rc '%s'", verb, filter);
}

const char *text(const char *format, ...)
{
        static _Thread_local char buffers[8][COMMAND_MAX];
        static _Thread_local unsigned turn;

        turn = (turn + 1) % ARRAY_SIZE(buffers);
        FORMAT_INTO(buffers[turn], format);
        return buffers[turn];
}
