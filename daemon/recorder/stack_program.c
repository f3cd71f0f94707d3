/* Loads the BPF program for stacks, attaches it, and gives it its viewers' maps and its samples. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/array.h"
#include "daemon/recorder/internal.h"

static const unsigned char object_file[] __attribute__((aligned(8))) = {
#include "daemon/recorder/stacks.inc"
};

static const char *const names[N_STACK_FDS] = {
        [STACK_FD_WATCHING] = "watching",
        [STACK_FD_RINGS] = "rings",
        [STACK_FD_SCRATCHES] = "scratches",
        [STACK_FD_ON_SWITCH] = "on_switch",
        [STACK_FD_ON_EXIT_OR_EXEC] = "on_exit_or_exec",
        [STACK_FD_ON_INTERRUPT_END] = "on_interrupt_end",
        [STACK_FD_ON_SAMPLE] = "on_sample",
        [STACK_FD_ON_PROOF] = "on_proof",
};

static int fail_kernel(struct pmud_error *error, int code, const char *action)
{
        return pmud_fail(error, code, "no-stacks",
                         "the kernel refused to %s: %s; start pmud with LIBBPF_LOG_LEVEL=warn to see why",
                         action, strerror(-code));
}

static int load(struct stack_program *program, const int shared[N_PROGRAM_FDS])
{
        struct bpf_object *object = bpf_object__open_mem(object_file, sizeof(object_file), NULL);

        if (!object)
                return -errno;

        int r = bpf_map__reuse_fd(bpf_object__find_map_by_name(object, ".bss"), shared[FD_STATE])
                        ?: bpf_map__reuse_fd(bpf_object__find_map_by_name(object, "tables"),
                                             shared[FD_TABLES]);
        if (r == 0)
                return object_load(object, names, program->fds, N_STACK_FDS);
        bpf_object__close(object);
        return r;
}

void stack_program_init(struct stack_program *program)
{
        *program = (struct stack_program){ 0 };
        memset(program->fds, -1, sizeof(program->fds));
        memset(program->hooks, -1, sizeof(program->hooks));
}

void stack_program_detach(struct stack_program *program)
{
        for (size_t i = 0; i < ARRAY_SIZE(program->hooks); i++)
                closep(&program->hooks[i]);
}

void stack_program_close(struct stack_program *program)
{
        stack_program_detach(program);
        page_unmap(&program->mapping);
        for (unsigned i = 0; i < N_STACK_FDS; i++)
                closep(&program->fds[i]);
}

/* On x86 a timer's interrupt has tracepoints of its own, and elsewhere those of any device. */
static int attach_to_timer_end(int program)
{
        int fd = bpf_raw_tracepoint_open("local_timer_exit", program);

        return fd == -ENOENT ? bpf_raw_tracepoint_open("irq_handler_exit", program) : fd;
}

int stack_program_attach(struct stack_program *program, const int shared[N_PROGRAM_FDS],
                         struct pmud_error *error)
{
        const int *fds = program->fds;
        int *hooks = program->hooks;

        if (!program->mapping.data) {
                int r = load(program, shared);

                r = r < 0 ? fail_kernel(error, r, "load the program for stacks")
                          : page_map(&program->mapping, fds[STACK_FD_WATCHING], sizeof(struct watching), true,
                                     error);
                if (r < 0) {
                        stack_program_close(program);
                        return r;
                }
        }

        hooks[0] = bpf_raw_tracepoint_open(NULL, fds[STACK_FD_ON_SWITCH]);
        hooks[1] = bpf_raw_tracepoint_open("sched_process_exit", fds[STACK_FD_ON_EXIT_OR_EXEC]);
        hooks[2] = bpf_raw_tracepoint_open("sched_process_exec", fds[STACK_FD_ON_EXIT_OR_EXEC]);
        hooks[3] = attach_to_timer_end(fds[STACK_FD_ON_INTERRUPT_END]);
        for (size_t i = 0; i < ARRAY_SIZE(program->hooks); i++)
                if (hooks[i] < 0) {
                        int r = fail_kernel(error, hooks[i], "attach the program for stacks");

                        stack_program_detach(program);
                        return r;
                }
        return 0;
}

int stack_program_count_cpus(void)
{
        int n_cpus = libbpf_num_possible_cpus();

        return n_cpus > 0 ? n_cpus : WATCHING_CPUS;
}

static unsigned count_scratches(void)
{
        return BLOCKED_THREADS_MAX + stack_program_count_cpus();
}

uint64_t stack_program_viewer_size(void)
{
        return STACK_RING_SIZE + count_scratches() * sizeof(struct scratch);
}

int stack_program_add_viewer(const struct stack_program *program, uint32_t slot, struct pmud_error *error)
{
        LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_INNER_MAP);
        CLEANUP(closep)
        int ring = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "pmud_stacks", 0, 0, STACK_RING_SIZE, NULL);
        CLEANUP(closep)
        int scratches = ring < 0 ? ring
                                 : bpf_map_create(BPF_MAP_TYPE_ARRAY, "pmud_scratch", sizeof(uint32_t),
                                                  sizeof(struct scratch), count_scratches(), &options);
        int r = scratches < 0 ? scratches
                              : bpf_map_update_elem(program->fds[STACK_FD_SCRATCHES], &slot, &scratches, BPF_ANY)
                                        ?: bpf_map_update_elem(program->fds[STACK_FD_RINGS], &slot, &ring, BPF_ANY);

        return r < 0 ? pmud_fail_system(error, r, "make a buffer for stacks") : take_fd(&ring);
}

void stack_program_remove_viewer(const struct stack_program *program, uint32_t slot)
{
        bpf_map_delete_elem(program->fds[STACK_FD_RINGS], &slot);
        bpf_map_delete_elem(program->fds[STACK_FD_SCRATCHES], &slot);
}

int stack_program_check_proof(const struct stack_program *program, int fd, pid_t pid, uid_t uid)
{
        uint64_t arguments[] = { fd, pid, uid };
        LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));

        return bpf_prog_test_run_opts(program->fds[STACK_FD_ON_PROOF], &run) ?: (int)run.retval;
}

int samplers_add(struct samplers *samplers, const struct stack_program *program, int cpu)
{
        const struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
                                              .size = sizeof(attr),
                                              .config = PERF_COUNT_SW_CPU_CLOCK,
                                              .sample_period = STACK_SAMPLE_NS,
                                              .exclude_idle = 1 };

        if (pmud_cpus_has(&samplers->cpus, cpu))
                return 0;

        CLEANUP(closep) int fd = perf_open(&attr, -1, cpu, -1);
        if (fd < 0)
                return fd == -ENODEV ? 0 : fd; /* the CPU is offline */
        if (ioctl(fd, PERF_EVENT_IOC_SET_BPF, program->fds[STACK_FD_ON_SAMPLE]) < 0)
                return -errno;

        int *place = APPEND(samplers->fds, samplers->count);
        if (!place)
                return -ENOMEM;
        *place = take_fd(&fd);
        pmud_cpus_add(&samplers->cpus, cpu);
        return 0;
}

void samplers_clear(struct samplers *samplers)
{
        while (samplers->count > 0)
                close(samplers->fds[--samplers->count]);
        free(samplers->fds);
        *samplers = (struct samplers){ 0 };
}
