#include <elf.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/text.h"
#include "tests/stacks/traced.h"

_Static_assert(offsetof(struct traced, bytes) ==
                       offsetof(struct traced, capture) + sizeof(struct stack_capture),
               "the bytes follow the capture");

static uint64_t stack_pointer(const struct stack_capture *capture)
{
        return capture->registers[strcmp(PMUD_ARCH_NAME, "x86-64") == 0  ? 19
                                  : strcmp(PMUD_ARCH_NAME, "arm64") == 0 ? 31
                                                                         : 2];
}

/* Lets the thread run, and passes signals on until `wanted` comes. */
static void await_signal(struct traced *traced, int wanted)
{
        for (int status;;) {
                check_call(traced->tid = waitpid(-traced->pid, &status, __WALL));
                check(WIFSTOPPED(status));

                siginfo_t info;
                check_call(ptrace(PTRACE_GETSIGINFO, traced->tid, 0, &info));
                /* A new thread starts with a SIGSTOP that no process has sent. */
                if (WSTOPSIG(status) == wanted && (wanted != SIGSTOP || info.si_pid != 0))
                        return;
                check_call(
                        ptrace(PTRACE_SETOPTIONS, traced->tid, 0, PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL));
                check_call(ptrace(PTRACE_CONT, traced->tid, 0, WSTOPSIG(status) == SIGSEGV ? SIGSEGV : 0));
        }
}

static void capture_at(struct traced *traced, int signal)
{
        struct stack_capture *capture = &traced->capture;
        struct iovec registers = { capture->registers, sizeof(capture->registers) };

        await_signal(traced, signal);
        check_call(ptrace(PTRACE_GETREGSET, traced->tid, NT_PRSTATUS, &registers));

        CLEANUP(closep) int memory = open(text("/proc/%d/mem", traced->pid), O_RDONLY | O_CLOEXEC);
        ssize_t size = pread(memory, traced->bytes, sizeof(traced->bytes), (off_t)stack_pointer(capture));
        check_call(size);
        capture->n_bytes = (uint32_t)size;
}

void traced_start(struct traced *ret, const char *command)
{
        CLEANUP(closep) int regions = memfd_create("regions", MFD_CLOEXEC);
        struct stat status;

        check_call(fstat(regions, &status));
        *ret = (struct traced){ fork() };
        check_call(ret->pid);
        if (ret->pid == 0) {
                setpgid(0, 0);
                dup2(regions, STDIN_FILENO);
                ptrace(PTRACE_TRACEME, 0, 0, 0);
                execl("/bin/sh", "sh", "-c", text("exec %s", command), NULL);
                _exit(1);
        }
        setpgid(ret->pid, ret->pid);
        ret->space = (struct address_space){ (uint32_t)ret->pid, status.st_ino };
        capture_at(ret, SIGSTOP);
}

void traced_continue(struct traced *traced)
{
        check_call(ptrace(PTRACE_CONT, traced->tid, 0, 0));
        capture_at(traced, SIGSTOP);
}

bool traced_step(struct traced *traced)
{
        if (ptrace(PTRACE_SINGLESTEP, traced->tid, 0, 0) < 0)
                return false;
        capture_at(traced, SIGTRAP);
        return true;
}

void traced_interrupt(struct traced *traced, unsigned us)
{
        check_call(ptrace(PTRACE_CONT, traced->tid, 0, 0));
        usleep(us);
        check_call(kill(traced->pid, SIGSTOP));
        capture_at(traced, SIGSTOP);
}

void traced_kill(struct traced *traced)
{
        kill(traced->pid, SIGKILL);
        while (waitpid(-traced->pid, NULL, __WALL) > 0)
                continue;
        traced->pid = 0;
}

void traced_end(struct traced *traced)
{
        if (traced->pid)
                traced_kill(traced);
        address_space_clear(&traced->space);
}

const struct stack_frame *traced_stack(struct traced *traced)
{
        return address_space_unwind(&traced->space, &traced->capture);
}

const char *stack_text(const struct stack_frame *stack)
{
        static char buffer[1 << 14];

        buffer[0] = '\0';
        for (const struct stack_frame *frame = stack; frame; frame = frame->caller) {
                pmud_text_join(buffer, sizeof(buffer), " < ", "%s",
                               frame->is_cut        ? "cut"
                               : frame->function[0] ? frame->function
                                                    : "?");
                if (strstr(frame->file, "subject.c") && frame->line > 1000 &&
                    (frame->line % 100 == 1 || frame->line / 10 == 200))
                        pmud_text_join(buffer, sizeof(buffer), ":", "%u", frame->line);
                if (frame->is_inlined)
                        pmud_text_join(buffer, sizeof(buffer), "", "*");
        }
        return buffer;
}

bool stack_is_whole(const struct stack_frame *stack)
{
        while (stack && stack->caller)
                stack = stack->caller;
        return stack && !stack->is_cut;
}
