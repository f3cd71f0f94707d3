/*
 * The BPF program that sends viewers the records of proto/stacks.h. It shares `state` and `tables` with
 * program.bpf.c, and is attached only while there is a viewer. Its hooks are attached after that program's,
 * so they run after them, and find a thread's wait complete in its entry.
 *
 * A thread's memory can be read only while it is on its CPU. So its stack is copied each time that it blocks
 * in a span, and is sent at its return if the span has become long by then.
 *
 * A process can write to its entries, but that decides only what its own viewers get, and whether they do.
 */
#include "daemon/recorder/debuggers.h"

#define SCRATCH_PROBES 16
#define ROOM_FOR_NOTES (256 << 10) /* captures leave so much of a ring free */

/* The indexes of some words in struct pt_regs, and how many of its first are the thread's own registers. */
#if defined(KERNEL_x86_64)
#define N_REGISTERS 21
#define PC 16
#define SP 19
#elif defined(KERNEL_aarch64)
#define N_REGISTERS 33
#define PC 32
#define SP 31
#else
#define N_REGISTERS 32
#define PC 0
#define SP 2
#define TP 4
#endif

char program_license[] SEC("license") = "Dual MIT/GPL";

struct {
        __uint(type, BPF_MAP_TYPE_ARRAY);
        __uint(map_flags, BPF_F_MMAPABLE);
        __uint(max_entries, 1);
        __uint(key_size, sizeof(__u32));
        __uint(value_size, sizeof(struct watching));
} watching SEC(".maps");

struct ring {
        __uint(type, BPF_MAP_TYPE_RINGBUF);
        __uint(max_entries, 64 << 10);
};

struct {
        __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
        __uint(max_entries, VIEWER_SLOTS);
        __type(key, __u32);
        __array(values, struct ring);
} rings SEC(".maps");

struct scratch_array {
        __uint(type, BPF_MAP_TYPE_ARRAY);
        __uint(map_flags, BPF_F_INNER_MAP);
        __uint(max_entries, 1);
        __uint(key_size, sizeof(__u32));
        __uint(value_size, sizeof(struct scratch));
};

struct {
        __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
        __uint(max_entries, VIEWER_SLOTS);
        __type(key, __u32);
        __array(values, struct scratch_array);
} scratches SEC(".maps");

/* A thread of a watched process. Each hook fills one in. */
struct thread {
        __u32 slot, tid, number; /* its process's slot, its id in its own namespace, and its capture's */
        __s32 call;
        __u32 flags;
        __u64 task; /* an address */
};

#define WATCHES_FOREACH(index, process)                     \
        for (__u32 index = 0; index < WATCHES_MAX; index++) \
                if ((process)->watches[index].viewer)

INLINE struct watching *get_watching(void)
{
        return bpf_map_lookup_elem(&watching, &(__u32){ 0 });
}

INLINE struct process_watches *watches_at(struct watching *all, __u32 slot)
{
        barrier_var(slot);
        return &all->processes[slot % PROCESS_SLOTS];
}

INLINE struct process_watch *watch_at(__u32 slot, __u32 index)
{
        struct watching *all = get_watching();

        barrier_var(index);
        return all ? &watches_at(all, slot)->watches[index % WATCHES_MAX] : NULL;
}

INLINE struct watching_cpu *this_cpu(struct watching *all)
{
        return &all->cpus[bpf_get_smp_processor_id() % WATCHING_CPUS];
}

INLINE struct scratch *scratch_at(__u32 viewer, __u32 place)
{
        void *array = bpf_map_lookup_elem(&scratches, &viewer);

        return array ? bpf_map_lookup_elem(array, &place) : NULL;
}

/* Only for hooks that run with interrupts off. */
INLINE __u32 place_of_cpu(void)
{
        return BLOCKED_THREADS_MAX + bpf_get_smp_processor_id();
}

/* Wakes the viewer as proto/stacks.h says. False if the record would not leave `room` bytes free. */
INLINE bool send(__u32 viewer, void *record, __u64 size, __u64 room)
{
        void *ring = bpf_map_lookup_elem(&rings, &viewer);
        struct watching *all = get_watching();

        if (!ring || !all)
                return false;

        __u64 unread = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA), now = bpf_ktime_get_ns();
        __u64 *woken_ns = &all->woken_ns[viewer % VIEWER_SLOTS], flags = BPF_RB_NO_WAKEUP;

        if (unread + size + room > STACK_RING_SIZE)
                return false;
        if (now - *woken_ns >= STACK_WAKE_NS && stack_record_is_urgent(record)) {
                *woken_ns = now;
                flags = BPF_RB_FORCE_WAKEUP;
        }
        if ((unread ^ (unread + size)) >= STACK_RING_SIZE / 4)
                flags = BPF_RB_FORCE_WAKEUP;
        return bpf_ringbuf_output(ring, record, size, flags) == 0;
}

/* Sends the note, or with NULL counts so many as lost. The viewer hears of losses as soon as there is room.
 */
__noinline int send_note(const struct thread *thread, __u32 index, const struct span_note *note, __u32 n_lost)
{
        struct process_watch *watch = thread ? watch_at(thread->slot, index) : NULL;

        if (!watch)
                return 0;

        struct stack_note record = { .head = { STACK_NOTE, thread->tid, watch->file } };
        if (note) {
                record.note = *note;
                n_lost += !send(watch->viewer, &record, sizeof(record), 0);
        }
        if (watch->n_lost)
                n_lost += __sync_lock_test_and_set(&watch->n_lost, 0);
        record.head.kind = STACK_LOST;
        record.head.number = n_lost;
        if (n_lost && !send(watch->viewer, &record.head, sizeof(record.head), 0))
                __sync_fetch_and_add(&watch->n_lost, n_lost);
        return 0;
}

/* Notes hold only what a region file would, so they need no right to debug. */
static __noinline void forward_notes(const struct thread *thread, const struct process_watches *process,
                                     struct recorder_watch *own)
{
        __u32 end = own->n_notes, n_unsent = end - own->n_notes_sent;
        /* The thread may be in the middle of overwriting the oldest. */
        __u32 n_whole = n_unsent < RECORDER_NOTES ? n_unsent : RECORDER_NOTES - 1;

        own->n_notes_sent = end;
        /* Those were for an earlier viewer. */
        if (own->seen_ns < process->since_ns)
                return;
        for (__u32 i = 0; i < RECORDER_NOTES - 1 && i < n_whole; i++) {
                __u32 number = end - n_whole + i;

                barrier_var(number);
                WATCHES_FOREACH(index, process) {
                        send_note(thread, index, &own->notes[number % RECORDER_NOTES],
                                  i == 0 ? n_unsent - n_whole : 0);
                }
        }
}

/* Whether the viewer may have a capture of the thread now. It is told once when that changes to no. */
INLINE bool is_allowed(struct process_watch *watch, const struct thread *thread)
{
        struct stack_record refusal = { STACK_REFUSED, thread->tid, watch->file };
        const struct task_struct___stacks *task = (void *)thread->task;

        /* A thread that is in exit or exec has left that memory. Its watch is ending, which is no refusal. */
        if ((__u64)BPF_CORE_READ(task, mm) != watch->mm)
                return false;

        bool is_refused = !may_debug(thread->task, watch->mm, watch->opener);
        if (is_refused != watch->is_refused)
                watch->is_refused = is_refused && send(watch->viewer, &refusal, sizeof(refusal), 0);
        return !is_refused;
}

/*
 * How far above `sp` the stack can reach. The main thread's ends at `start_stack`, and the C libraries put
 * another thread's own data just above its stack. Reading beyond the end would cost a fault for each page.
 */
INLINE __u64 stack_size(const struct task_struct___stacks *task, const __u64 *registers)
{
#if defined(KERNEL_x86_64)
        __u64 own_data = BPF_CORE_READ(task, thread.fsbase);
#elif defined(KERNEL_aarch64)
        __u64 own_data = BPF_CORE_READ(task, thread.uw.tp_value);
#else
        __u64 own_data = registers[TP];
#endif
        __u64 to_start = BPF_CORE_READ(task, mm, start_stack) - registers[SP];
        __u64 to_data = own_data - registers[SP], size = to_start < to_data ? to_start : to_data;

        return size < STACK_BYTES_MAX ? size : STACK_BYTES_MAX;
}

/* Copies the current thread's registers and stack. A page that cannot be read gives zeros, or ends the copy.
 */
__noinline int copy_stack(__u32 viewer, __u32 place)
{
        struct scratch *scratch = scratch_at(viewer, place);
        struct task_struct *task = bpf_get_current_task_btf();

        if (!scratch)
                return 0;

        __u64 *registers = scratch->capture.registers;
        bpf_probe_read_kernel(registers, N_REGISTERS * sizeof(*registers), registers_of(task));
        scratch->capture.n_bytes = 0;

        /* A large buffer on the stack may have pages that were never touched, with the callers above them. */
        __u64 size = stack_size((void *)task, registers), offset = 0;
#pragma unroll /* Linux 6.1 refuses the loop as clang lays it out */
        for (unsigned i = 0; i <= STACK_BYTES_MAX / COPY_STEP; i++) {
                __u64 address = registers[SP] + offset, step = COPY_STEP - address % COPY_STEP;

                if (step > size - offset)
                        step = size - offset;
                barrier_var(step);
                barrier_var(offset);
                if (step == 0 || step > COPY_STEP || offset > STACK_BYTES_MAX)
                        break;
                if (bpf_probe_read_user(scratch->bytes + offset, step, (void *)address) == 0)
                        scratch->capture.n_bytes = offset + step;
                offset += step;
        }
        return 0;
}

/* Returns the place of the scratch that the thread has, or -1. */
__noinline int find_scratch(__u32 viewer, __u32 tid)
{
        for (__u32 probe = 0; probe < SCRATCH_PROBES; probe++) {
                __u32 place = (tid + probe) % BLOCKED_THREADS_MAX;
                const struct scratch *scratch = scratch_at(viewer, place);

                if (scratch && scratch->tid == tid)
                        return (int)place;
        }
        return -1;
}

/* Returns the place of a scratch that is now the thread's, or -1. */
__noinline int claim_scratch(__u32 viewer, __u32 tid)
{
        for (__u32 probe = 0; probe < SCRATCH_PROBES; probe++) {
                __u32 place = (tid + probe) % BLOCKED_THREADS_MAX;
                struct scratch *scratch = scratch_at(viewer, place);

                if (scratch && (scratch->tid == tid ||
                                (!scratch->tid && __sync_val_compare_and_swap(&scratch->tid, 0, tid) == 0)))
                        return (int)place;
        }
        return -1;
}

/* Keeps the stack of the current thread, which is blocking. */
__noinline int keep_stack(const struct thread *thread, __u32 index)
{
        struct process_watch *watch = thread ? watch_at(thread->slot, index) : NULL;
        const struct task_struct *task = bpf_get_current_task_btf();

        if (!watch || !is_allowed(watch, thread))
                return 0;

        __u32 viewer = watch->viewer, place = claim_scratch(viewer, task->pid);
        struct scratch *scratch = scratch_at(viewer, place);
        if (scratch) {
                scratch->switches = switches_of(task);
                copy_stack(viewer, place);
        }
        return 0;
}

INLINE void send_capture(__u32 viewer, struct scratch *scratch, enum stack_record_kind kind,
                         const struct process_watch *watch, const struct thread *thread)
{
        struct stack_capture *capture = &scratch->capture;
        __u64 n_bytes = capture->n_bytes;

        capture->head =
                (struct stack_record){ kind, thread->tid, watch->file, thread->number, thread->flags };
        capture->call = thread->call;
        barrier_var(n_bytes);
        if (n_bytes <= STACK_BYTES_MAX)
                send(viewer, capture, sizeof(*capture) + n_bytes, ROOM_FOR_NOTES);
}

__noinline int send_sample(const struct thread *thread, __u32 index, __u64 now)
{
        struct process_watch *watch = thread ? watch_at(thread->slot, index) : NULL;

        if (!watch || !is_allowed(watch, thread))
                return 0;

        __u32 viewer = watch->viewer;
        struct scratch *scratch = scratch_at(viewer, place_of_cpu());
        if (scratch) {
                copy_stack(viewer, place_of_cpu());
                __builtin_memset(&scratch->capture.wait, 0, sizeof(scratch->capture.wait));
                scratch->capture.wait.left_ns = scratch->capture.wait.back_ns = now;
                send_capture(viewer, scratch, STACK_SAMPLE, watch, thread);
        }
        return 0;
}

/* Sends the wait unless that is NULL, with the stack if it has been kept, and frees the thread's scratch. */
__noinline int end_wait(const struct thread *thread, __u32 index, const struct recorder_wait *wait,
                        __u64 switches)
{
        struct process_watch *watch = thread ? watch_at(thread->slot, index) : NULL;

        if (!watch)
                return 0;

        const struct task_struct *task = (void *)thread->task;
        __u32 viewer = watch->viewer, tid = BPF_CORE_READ(task, pid);
        struct scratch *kept = scratch_at(viewer, find_scratch(viewer, tid));

        if (wait && is_allowed(watch, thread)) {
                struct scratch *scratch = kept;

                if (!kept || kept->switches != switches) {
                        if (!(scratch = scratch_at(viewer, place_of_cpu())))
                                return 0;
                        __builtin_memset(&scratch->capture, 0, sizeof(scratch->capture));
                }
                scratch->capture.wait = *wait;
                send_capture(viewer, scratch, STACK_WAIT, watch, thread);
        }
        if (kept)
                __sync_lock_test_and_set(&kept->tid, 0);
        return 0;
}

/* The entry of a thread of a marked process, if somebody watches that. */
INLINE struct recorder_entry *find_watched(const struct task_struct *task, struct watching *all,
                                           struct thread *thread)
{
        int slot = process_of(task);

        if (slot < 0 || watches_at(all, slot)->tgid != (__u32)task->tgid)
                return NULL;

        struct recorder_entry *entry = find_entry_in(slot, task);
        if (entry)
                *thread = (struct thread){ slot, entry->tid, .call = RECORDER_NO_CALL,
                                           .task = address_of(task) };
        return entry;
}

/* What every hook does for a watched thread. */
INLINE void visit(const struct thread *thread, const struct process_watches *process,
                  struct recorder_watch *own, __u64 now)
{
        if (own->n_notes != own->n_notes_sent)
                forward_notes(thread, process, own);
        own->seen_ns = now;
        own->is_watched = true;
}

INLINE bool is_long(const struct recorder_watch *own, __u64 now)
{
        return own->capture_from_ns && own->capture_from_ns <= now;
}

static __noinline void leave_cpu(const struct task_struct *task, struct watching *all)
{
        struct thread thread;
        struct recorder_entry *entry = find_watched(task, all, &thread);

        if (!entry)
                return;

        const struct process_watches *process = watches_at(all, thread.slot);
        visit(&thread, process, &entry->watch, entry->pending.left_ns);
        if (!entry->watch.capture_from_ns || !(entry->pending.flags & RECORDER_WAIT_BLOCKED))
                return;
        WATCHES_FOREACH(index, process) {
                keep_stack(&thread, index);
        }
}

static __noinline void return_to_cpu(const struct task_struct *task, struct watching *all)
{
        struct thread thread;
        struct recorder_entry *entry = find_watched(task, all, &thread);

        if (!entry)
                return;

        const struct process_watches *process = watches_at(all, thread.slot);
        visit(&thread, process, &entry->watch, entry->back_ns);
        this_cpu(all)->is_used = true;
        if (!entry->watch.capture_from_ns)
                return;

        /* Only a wait of RECORDER_SHORT_NS or more has `back_ns`. */
        const struct recorder_wait *wait =
                is_long(&entry->watch, entry->pending.back_ns) ? &entry->pending : NULL;
        if (wait)
                thread.number = entry->watch.n_captures++;
        else if (!(entry->pending.flags & RECORDER_WAIT_BLOCKED))
                return;
        WATCHES_FOREACH(index, process) {
                end_wait(&thread, index, wait, switches_of(task));
        }
}

SEC("tp_btf/sched_switch") int on_switch(void **arguments)
{
        const struct task_struct *previous = arguments[1], *next = arguments[2];
        struct watching *all = get_watching();

        if (all && is_marked(previous))
                leave_cpu(previous, all);
        if (all && is_marked(next))
                return_to_cpu(next, all);
        return 0;
}

/* Whether the kernel code that a sample interrupted, outside any system call, was working for the thread. */
INLINE bool is_in_fault(const struct task_struct *task, const __u64 *interrupted)
{
#if defined(KERNEL_x86_64)
        /* A softirq has a stack of its own. */
        return interrupted[SP] - address_of(task->stack) < X86_STACK_MAX;
#else
        return !(task->thread_info.preempt_count & PREEMPT_COUNT_IN_SOFTIRQ);
#endif
}

/* The context starts with the registers of the code that was interrupted. */
SEC("perf_event") int on_sample(const __u64 *interrupted)
{
        const struct task_struct *task = bpf_get_current_task_btf();
        struct watching *all = get_watching();
        struct thread thread;

        if (!all || !is_marked(task))
                return 0;
        this_cpu(all)->is_sampled = true;

        struct recorder_entry *entry = find_watched(task, all, &thread);
        if (!entry)
                return 0;

        const struct process_watches *process = watches_at(all, thread.slot);
        __u64 now = bpf_ktime_get_ns();
        visit(&thread, process, &entry->watch, now);
        if (!is_long(&entry->watch, now))
                return 0;

        thread.number = entry->watch.n_captures++;
        if ((__s64)interrupted[PC] < 0) {
                __s32 call = call_of(task).number;

                thread.call = call < 0 ? RECORDER_NO_CALL : call;
                thread.flags = thread.call == RECORDER_NO_CALL && is_in_fault(task, interrupted)
                                       ? STACK_IN_FAULT
                                       : 0;
        }
        WATCHES_FOREACH(index, process) {
                send_sample(&thread, index, now);
        }
        return 0;
}

/* Takes a sample's interrupt off the count. It runs only at the end of interrupts whose start was counted. */
SEC("raw_tp") int on_interrupt_end(void *context)
{
        const struct task_struct *task = bpf_get_current_task_btf();
        struct watching *all = get_watching();
        struct watching_cpu *cpu = all ? this_cpu(all) : NULL;

        if (!cpu || !cpu->is_sampled)
                return 0;
        cpu->is_sampled = false;

        int slot = is_marked(task) ? process_of(task) : -1;
        struct recorder_entry *entry =
                slot >= 0 && process_at(slot)->counts_interrupts ? find_entry_in(slot, task) : NULL;
        if (entry)
                entry->interrupts--;
        return 0;
}

/*
 * At its exit or exec, the other program may already have freed the current thread's entry and unmarked its
 * process. The hint still says where the entry was, and the daemon keeps the tables while there are watches.
 */
__noinline int finish_thread(__u32 slot)
{
        const struct task_struct *task = bpf_get_current_task_btf();
        struct thread thread = { slot, own_id(task).number, .task = address_of(task) };
        struct recorder_entry *entry =
                entry_at(process_at(slot), thread.tid, state.hints[(__u32)task->pid % HINT_SLOTS]);
        struct watching *all = get_watching();

        if (!all)
                return 0;

        const struct process_watches *process = watches_at(all, slot);
        if (entry && (entry->tid == thread.tid || entry->tid == 0))
                forward_notes(&thread, process, &entry->watch);
        WATCHES_FOREACH(index, process) {
                end_wait(&thread, index, NULL, 0);
        }
        return 0;
}

SEC("raw_tp") int on_exit_or_exec(void *context)
{
        const struct task_struct *task = bpf_get_current_task_btf();
        struct watching *all = get_watching();

        for (__u32 probe = 0; all && probe < PROCESS_PROBES; probe++)
                if (watches_at(all, process_slot(task->tgid, probe))->tgid == (__u32)task->tgid)
                        finish_thread(process_slot(task->tgid, probe));
        return 0;
}

/* This is never attached. The daemon runs it, with an fd, a process id and the viewer's user id. */
SEC("raw_tp") int on_proof(const __u64 *arguments)
{
        struct watching *all = get_watching();

        return all ? (int)check_proof(arguments[0], arguments[1], arguments[2], &all->proven) : PROOF_FORGED;
}
