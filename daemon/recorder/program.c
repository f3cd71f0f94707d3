/* Loads the BPF program, which is part of the daemon's file, and attaches it to the kernel's hooks. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/array.h"
#include "base/file.h"
#include "daemon/kernel/log.h"
#include "daemon/recorder/internal.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define FIRST_PID_NAMESPACE 0xeffffffcU /* its inode's number */

static const unsigned char object_file[] __attribute__((aligned(8))) = {
#include "daemon/recorder/program.inc"
};

static const char *const names[N_PROGRAM_FDS] = {
        [FD_STATE] = ".bss",
        [FD_TABLES] = "tables",
        [FD_ON_FLOCK] = "on_flock",
        [FD_ON_FORK] = "on_fork",
        [FD_ON_EXEC] = "on_exec",
        [FD_ON_EXIT] = "on_exit",
        [FD_ON_SWITCH] = "on_switch",
        [FD_ON_WAKING] = "on_waking",
        [FD_ON_INTERRUPT] = "on_interrupt",
        [FD_ON_HOTPLUG] = "on_hotplug",
        [FD_ON_FAULT_EVENT] = "on_fault_event",
        [FD_ON_FAULT] = "on_fault",
        [FD_ON_GET_PAGES] = "on_get_pages",
        [FD_ON_FIXUP_FAULT] = "on_fixup_fault",
        [FD_ON_DEVICE_FAULT] = "on_device_fault",
        [FD_ON_UNMERGE] = "on_unmerge",
        [FD_ON_SIGNAL] = "on_signal",
        [FD_ON_NO_MEMORY] = "on_no_memory",
        [FD_ON_FAILED_COPY] = "on_failed_copy",
        [FD_ON_FAULT_START] = "on_fault_start",
};

/* The fds that keep the program attached. */
struct hooks {
        int *fds;
        size_t count;
};

uint64_t program_checksum(void)
{
        uint64_t sum = 0;

        for (size_t i = 0; i < sizeof(object_file); i++)
                sum = sum * 1099511628211 + object_file[i];
        return sum;
}

static int fail_kernel(struct pmud_error *error, int code, const char *action)
{
        return pmud_fail(
                error, code, "no-recorder", "the kernel refused to %s the recorder: %s; %s", action,
                strerror(-code),
                code == -EPERM
                        ? "run pmud as root, or with CAP_BPF and CAP_PERFMON"
                        : "it needs Linux 6.1 or later, with BPF tracing and net.core.bpf_jit_enable = 1");
}

/* A refusal may be expected, so libbpf's messages are shown only on request. */
__attribute__((format(printf, 2, 0))) static int print_libbpf(enum libbpf_print_level level,
                                                              const char *format, va_list arguments)
{
        return level == LIBBPF_WARN && getenv("LIBBPF_LOG_LEVEL") ? vfprintf(stderr, format, arguments) : 0;
}

static int fd_in(const struct bpf_object *object, const char *name)
{
        const struct bpf_map *map = bpf_object__find_map_by_name(object, name);

        return map ? bpf_map__fd(map) : bpf_program__fd(bpf_object__find_program_by_name(object, name));
}

int object_load(struct bpf_object *object, const char *const *wanted, int *fds, unsigned count)
{
        int r = bpf_object__load(object);

        for (unsigned i = 0; r == 0 && i < count; i++)
                if ((fds[i] = fcntl(fd_in(object, wanted[i]), F_DUPFD_CLOEXEC, 0)) < 0)
                        r = -errno;
        for (unsigned i = 0; r < 0 && i < count; i++)
                closep(&fds[i]);
        bpf_object__close(object);
        /* libbpf has read and freed the kernel's BTF, which is several MiB. */
        malloc_trim(0);
        return r;
}

/* Leaves out the hooks from number `end` on. */
static int load(int fds[N_PROGRAM_FDS], unsigned end)
{
        struct bpf_object *object = bpf_object__open_mem(object_file, sizeof(object_file), NULL);
        const char *wanted[N_PROGRAM_FDS];

        if (!object)
                return -errno;
        for (unsigned i = 0; i < N_PROGRAM_FDS; i++)
                wanted[i] = names[i < end ? i : FD_ON_FAULT_EVENT];
        for (unsigned i = end; i < N_PROGRAM_FDS; i++)
                bpf_program__set_autoload(bpf_object__find_program_by_name(object, names[i]), false);
        return object_load(object, wanted, fds, N_PROGRAM_FDS);
}

/*
 * Whether the kernel forbids all hooks in its functions. A load that finds that out takes 50 ms. This program
 * names no function, so any other kernel calls it invalid.
 */
static bool forbids_function_hooks(void)
{
        static const struct bpf_insn only_exit = { .code = BPF_JMP | BPF_EXIT };
        LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = BPF_TRACE_FENTRY);
        CLEANUP(closep) int fd = bpf_prog_load(BPF_PROG_TYPE_TRACING, NULL, "GPL", &only_exit, 1, &options);

        return fd == -EPERM;
}

int program_load(int fds[N_PROGRAM_FDS], bool is_private, struct pmud_error *error)
{
        struct stat namespace;

        if (access(KERNEL_BTF, R_OK) < 0)
                return pmud_fail(error, -EOPNOTSUPP, "no-recorder",
                                 "the kernel has no BTF (" KERNEL_BTF
                                 "); use one with CONFIG_DEBUG_INFO_BTF");
        /* The program knows processes by their ids there. */
        if (stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != FIRST_PID_NAMESPACE)
                return pmud_fail(error, -EOPNOTSUPP, "no-recorder",
                                 "pmud runs in a PID namespace; run it in the host's, as with --pid=host");

        libbpf_set_print(print_libbpf);

        bool may_hook_functions = !forbids_function_hooks();
        /* Removing the cheapest hooks on faults takes a second, for which a command's caller would wait. */
        int r = may_hook_functions && !is_private ? load(fds, N_PROGRAM_FDS) : -EOPNOTSUPP;
        if (r < 0 && may_hook_functions)
                r = load(fds, FD_ON_GET_PAGES);
        if (r < 0)
                r = load(fds, FD_ON_FAULT);
        return r < 0 ? fail_kernel(error, r, "load") : 0;
}

static void hooks_clear(struct hooks *hooks)
{
        while (hooks->count > 0)
                close(hooks->fds[--hooks->count]);
        free(hooks->fds);
}

/* Takes an fd, or returns the error that is in its place. */
static int hooks_add(struct hooks *hooks, int fd)
{
        int *place = fd < 0 ? NULL : APPEND(hooks->fds, hooks->count);

        if (place)
                *place = fd;
        else if (fd >= 0)
                close(fd);
        return place ? 0 : fd < 0 ? fd : -ENOMEM;
}

/* Attaches the hooks from `first` to `last`, or none of them. */
static int attach_range(struct hooks *hooks, const int fds[N_PROGRAM_FDS], unsigned first, unsigned last)
{
        size_t count = hooks->count;
        int r = 0;

        for (unsigned i = first; r == 0 && i <= last; i++)
                r = hooks_add(hooks, bpf_raw_tracepoint_open(NULL, fds[i]));
        while (r < 0 && hooks->count > count)
                close(hooks->fds[--hooks->count]);
        return r;
}

static int attach_to_event(struct hooks *hooks, int program, int cpu, uint64_t config)
{
        struct perf_event_attr attr = {
                .type = PERF_TYPE_SOFTWARE, .size = sizeof(attr), .config = config, .sample_period = 1
        };
        int fd = (int)syscall(SYS_perf_event_open, &attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);

        if (fd < 0)
                return errno == ENODEV ? 0 : -errno; /* the CPU is offline */
        return hooks_add(hooks, fd) ?: ioctl(fd, PERF_EVENT_IOC_SET_BPF, program) < 0 ? -errno : 0;
}

/* With ftrace off, the kernel accepts hooks in its functions, and never runs them. */
static bool ftrace_is_off(void)
{
        long is_on;

        return pmud_file_read_long(AT_FDCWD, "/proc/sys/kernel/ftrace_enabled", &is_on) >= 0 && !is_on;
}

bool program_misses_faults(const struct recorder_state *state)
{
        return state->counts_faults_by_events ? PMUD_LOAD(state->has_lost_events) : ftrace_is_off();
}

/* Software events cost each fault more, but need no hooks in the kernel's functions. */
static int attach_to_faults(struct hooks *hooks, const int fds[N_PROGRAM_FDS], struct recorder_state *state)
{
        state->has_lost_events = false;
        state->counts_faults_by_events =
                ftrace_is_off() || (attach_range(hooks, fds, FD_ON_GET_PAGES, FD_ON_FAULT_START) < 0 &&
                                    attach_range(hooks, fds, FD_ON_FAULT, FD_ON_FAULT) < 0);
        if (!state->counts_faults_by_events)
                return 0;

        /* This comes first, so that no CPU can change unseen. A kernel for one CPU lacks the tracepoint. */
        int r = hooks_add(hooks, bpf_raw_tracepoint_open("cpuhp_enter", fds[FD_ON_HOTPLUG]));
        if (r == -ENOENT)
                r = 0;

        int n_cpus = libbpf_num_possible_cpus();
        for (int cpu = 0; r == 0 && cpu < n_cpus; cpu++)
                r = attach_to_event(hooks, fds[FD_ON_FAULT_EVENT], cpu, PERF_COUNT_SW_PAGE_FAULTS_MIN)
                            ?: attach_to_event(hooks, fds[FD_ON_FAULT_EVENT], cpu,
                                               PERF_COUNT_SW_PAGE_FAULTS_MAJ);
        return n_cpus < 0 ? n_cpus : r;
}

/* A machine has only some of these tracepoints. */
static int attach_to_interrupts(struct hooks *hooks, int program)
{
        const char *name;

        for (unsigned i = 0; (name = tracefs_name(TRACED_INTERRUPTS, i)); i++) {
                int r = hooks_add(hooks, bpf_raw_tracepoint_open(strchr(name, '/') + 1, program));

                if (r < 0 && r != -ENOENT)
                        return r;
        }
        return 0;
}

/* Returns a socket that has the hooks' fds, unread, in its queue. */
static int put_in_socket(const struct hooks *hooks)
{
        union {
                struct cmsghdr header;
                char bytes[CMSG_SPACE(FD_BATCH_MAX * sizeof(int))];
        } control = { .header = { .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS } };
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) < 0)
                return -errno;

        CLEANUP(closep) int in = ends[0], out = ends[1];
        for (size_t first = 0; first < hooks->count; first += FD_BATCH_MAX) {
                size_t size = MIN(hooks->count - first, FD_BATCH_MAX) * sizeof(int);
                struct msghdr message = { .msg_control = &control, .msg_controllen = CMSG_SPACE(size) };

                control.header.cmsg_len = CMSG_LEN(size);
                memcpy(CMSG_DATA(&control.header), hooks->fds + first, size);
                if (sendmsg(in, &message, MSG_DONTWAIT) < 0)
                        return -errno;
        }
        return take_fd(&out);
}

/* See on_flock() in the program. */
static int show_socket_to_program(int socket, struct recorder_state *state)
{
        struct stat file;

        if (fstat(socket, &file) < 0)
                return -errno;
        state->socket_address = 0;
        state->socket_number = file.st_ino;
        if (flock(socket, LOCK_EX) < 0)
                return -errno;
        return __atomic_load_n(&state->socket_address, __ATOMIC_RELAXED) ? 0 : -EOPNOTSUPP;
}

int program_attach(const int fds[N_PROGRAM_FDS], struct recorder_state *state, struct pmud_error *error)
{
        CLEANUP(hooks_clear) struct hooks hooks = { 0 };
        int r = attach_range(&hooks, fds, FD_ON_FLOCK, FD_ON_WAKING);

        r = r ?: attach_to_interrupts(&hooks, fds[FD_ON_INTERRUPT]) ?: attach_to_faults(&hooks, fds, state);

        CLEANUP(closep) int socket = r ?: put_in_socket(&hooks);
        r = socket < 0 ? socket : show_socket_to_program(socket, state);
        return r < 0 ? fail_kernel(error, r, "attach") : take_fd(&socket);
}
