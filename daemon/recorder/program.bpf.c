/*
 * The recorder's BPF program. It keeps the entries of proto/recorder.h for the threads of marked processes.
 *
 * A process can write to its tables at any time. So nothing that is read from an entry decides more than what
 * is written to that same table, and nothing is stored there, even briefly, that the process may not know.
 */
#include <linux/magic.h>

#include "daemon/recorder/entries.h"

#define CGROUP_DEPTH_MAX 12

/* The kernel gives tracing helpers only to a program whose licence is compatible with its own. */
char program_license[] SEC("license") = "Dual MIT/GPL";

/* The bits of a little-endian word of text that come before its first NUL; all if it has none. */
INLINE __u64 bits_before_nul(__u64 word)
{
        __u64 nuls = (word - 0x0101010101010101) & ~word & 0x8080808080808080;

        return (nuls - 1) & ~nuls;
}

/* The kernel leaves parts of an earlier name after the NUL, which this does not copy. */
INLINE void copy_name(char *name, const struct task_struct *task)
{
        const __u64 *from = (const __u64 *)task->comm;
        __u64 first = from[0], second = from[1], kept = bits_before_nul(first), *to = (__u64 *)name;

        to[0] = first & kept;
        to[1] = (__s64)kept < 0 ? second & bits_before_nul(second) : 0;
}

INLINE __u64 token_of(const struct task_struct *task)
{
        __u32 tid = task->pid;
        struct stranger *stranger = &state.strangers[tid % STRANGER_SLOTS];

        if (stranger->tid != tid || stranger->started_ns != task->start_time) {
                /* It is never 0, and without the top bit it never looks like a kernel address. */
                stranger->token = ((__u64)bpf_get_prandom_u32() << 31 ^ bpf_get_prandom_u32()) | 1;
                stranger->started_ns = task->start_time;
                stranger->tgid = task->tgid;
                stranger->tid = tid;
        }
        stranger->uid = task->real_cred->euid.val;
        __builtin_memcpy(stranger->name, task->comm, sizeof(stranger->name));
        return stranger->token;
}

INLINE bool is_same_user(const struct task_struct *a, const struct task_struct *b)
{
        const struct cred *first = a->real_cred, *second = b->real_cred;

        return first->uid.val == second->uid.val && first->euid.val == second->euid.val;
}

/* Writes what `viewer` may know of `task`. */
INLINE void describe(struct recorder_thread *ret, const struct task_struct *task,
                     const struct task_struct *viewer)
{
        struct own_id id = own_id(task);

        /* A thread that is ending may have lost its ids, and would seem to be in the first namespace. */
        if (!(task->flags & PF_EXITING) &&
            (task->tgid == viewer->tgid ||
             (is_same_user(task, viewer) && id.namespace == own_id(viewer).namespace))) {
                ret->pid = id.namespace ? own_id(task->group_leader).number : (__u32)task->tgid;
                ret->tid = id.number;
                copy_name(ret->name, task);
        } else
                *ret = (struct recorder_thread){ .token = token_of(task) };
}

INLINE void clear_thread(struct recorder_thread *thread)
{
        __builtin_memset(thread, 0, sizeof(*thread));
}

/* For a thread that comes back from blocking. It is still in the call in which it blocked. */
INLINE void note_call(struct recorder_wait *wait, const struct task_struct *task)
{
        struct system_call call = call_of(task);

        if (call.number >= 0) {
                wait->call = (__s16)call.number;
                wait->argument = call.argument;
                wait->flags &= ~RECORDER_WAIT_IN_FAULT;
        }
}

/* Whether an interrupt runs this code, and `current` only happened to be on the CPU. */
INLINE bool is_in_interrupt(const struct task_struct *current, const void *on_stack)
{
        if (current->pid == 0)
                return true;
#if defined(KERNEL_x86_64)
        /*
         * x86 has no count in the task. An interrupt of kernel code, and any softirq, runs on a stack of its
         * own. One of user code runs on the task's stack, and has no system call's number.
         */
        return address_of(on_stack) - address_of(current->stack) >= X86_STACK_MAX ||
               (!(current->flags & PF_KTHREAD) && (__s32)registers_of(current)->orig_ax < 0);
#else
        return current->thread_info.preempt_count & PREEMPT_COUNT_IN_INTERRUPT;
#endif
}

/*
 * Throttling is found from each limit's total of throttled time, which grows when the limit lets a CPU's
 * threads run again. That works wherever the thread is queued, and also where the kernel throttles by task.
 */

INLINE bool has_cpu_limits(void)
{
        return bpf_core_field_exists(struct task_group, cfs_bandwidth.quota);
}

/* The lower bits of the total, in units of 1024 ns. */
INLINE __u32 throttled_us_of(const struct task_group *group)
{
        return group->cfs_bandwidth.throttled_time >> 10;
}

/* Visits the cgroups above the thread that have a limit, nearest first, and numbers them in `limit`. */
#define FOR_EACH_LIMIT(group, limit, task)                                             \
        for (__u32 depth = ((group) = (task)->sched_task_group, (limit) = 0);          \
             depth < CGROUP_DEPTH_MAX && (limit) < RECORDER_LIMITS && (group)->parent; \
             depth++, (group) = (group)->parent)                                       \
                if ((group)->cfs_bandwidth.quota != RUNTIME_INF)

INLINE void note_limits(struct recorder_entry *entry, const struct task_struct *task)
{
        const struct task_group *group;
        __u32 limit;

        if (!has_cpu_limits())
                return;
        FOR_EACH_LIMIT(group, limit, task)
        {
                entry->throttled_us[limit++] = throttled_us_of(group);
        }
        /* A limit that is set during the wait has no total to compare with. */
        entry->pending.cgroup = limit;
}

/* Returns how much of the time from `ready_ns` to `now` a limit held the thread back, and notes which. */
INLINE __u64 find_throttling(struct recorder_entry *entry, const struct task_struct *task, __u64 ready_ns,
                             __u64 now)
{
        __u64 n_noted = entry->pending.cgroup, longest = 0;
        const struct task_group *group;
        __u32 limit;

        entry->pending.cgroup = 0;
        if (!has_cpu_limits() || !n_noted)
                return 0;
        FOR_EACH_LIMIT(group, limit, task)
        {
                const struct cfs_bandwidth *bandwidth = &group->cfs_bandwidth;
                __u64 grown = (__u64)(throttled_us_of(group) - entry->throttled_us[limit++]) << 10;
                __u64 refill_ns = bandwidth->period_timer._softexpires - bandwidth->period;

                /* The total has other CPUs' time too, and the time before the thread was ready. */
                __u64 most = (refill_ns > ready_ns && refill_ns < now ? refill_ns : now) - ready_ns;
                __u64 held = grown < most ? grown : most;

                if (limit <= n_noted && held > longest) {
                        longest = held;
                        entry->pending.cgroup = group->css.cgroup->kn->id;
                }
        }
        return longest;
}

INLINE void leave_cpu(const struct task_struct *task, const struct task_struct *next, bool is_preempted)
{
        struct recorder_entry *entry = find_entry(task);

        if (!entry)
                return;

        struct recorder_wait *wait = &entry->pending;
        __u64 now = bpf_ktime_get_ns();

        /* The kernel's figure for a running thread is up to a tick old. Only now is it known by how much. */
        if (entry->running_behind_ns == BEHIND_UNKNOWN) {
                __s64 behind =
                        (__s64)(task->se.sum_exec_runtime - entry->running_ns - (now - entry->back_ns));

                entry->running_behind_ns = behind > 0 && behind < BEHIND_UNKNOWN ? behind : 0;
        }
        entry->sequence += RECORDER_STEP;
        /* For a compound literal, clang would clear two bytes at a time. */
        __builtin_memset(wait, 0, sizeof(*wait));
        barrier();
        wait->left_ns = wait->woken_ns = now;
        wait->call = RECORDER_NO_CALL;
        if (!is_preempted && task->__state) {
                /* Unless it was stopped, it is in a fault or a call. Only a wait that is kept is told apart.
                 */
                wait->flags = RECORDER_WAIT_BLOCKED |
                              (task->__state & TASK_STOPPED_OR_TRACED ? 0 : RECORDER_WAIT_IN_FAULT);
                return;
        }
        note_limits(entry, task);
        if (next->pid)
                describe(&wait->rival, next, task);
}

/*
 * Of the threads that had the CPU first and last, the last is the rival unless it ran only briefly. The first
 * is the one that took the CPU, or a waker that ran on it. One that had next to none of the time is not
 * named.
 */
INLINE void choose_rival(struct recorder_entry *entry, const struct task_struct *task,
                         const struct task_struct *last, __u64 preempted_ns)
{
        struct recorder_wait *wait = &entry->pending;

        if (preempted_ns < RECORDER_SHORT_NS) {
                clear_thread(&wait->rival);
                return;
        }
        if (wait->waker.token && entry->waker_cpu == bpf_get_smp_processor_id())
                wait->rival = wait->waker;
        if (last->pid && last->se.sum_exec_runtime - last->se.prev_sum_exec_runtime >
                                 preempted_ns / (wait->rival.token ? 4 : 16))
                describe(&wait->rival, last, task);
}

/* A viewer looks the fd up later, and must be able to tell whether it is still the same file. */
INLINE void note_file(struct recorder_wait *wait, const struct task_struct *task)
{
        const struct fdtable *open = task->files->fdt;
        __u64 fd = wait->argument, files = address_of(open->fd);
        const struct file *file;

        if (fd < open->max_fds && bpf_probe_read_kernel(&file, sizeof(void *), (void **)files + fd) == 0 &&
            file)
                wait->inode = BPF_CORE_READ(file, f_inode, i_ino);
}

/* False also if the kernel ran no hook when the thread left its CPU. */
INLINE bool is_waiting(const struct recorder_entry *entry)
{
        return entry->pending.left_ns > entry->back_ns;
}

/* The thread's CPU time tells when it left, and a wake-up since then that it was blocked. It has no place. */
INLINE void rebuild_wait(struct recorder_entry *entry, const struct task_struct *task, __u64 now)
{
        struct recorder_wait *wait = &entry->pending;

        if (entry->running_behind_ns == BEHIND_UNKNOWN)
                entry->running_behind_ns = 0;

        __u64 ran_ns = task->se.sum_exec_runtime - entry->running_behind_ns - entry->running_ns;
        __u64 left_ns = ran_ns < now - entry->back_ns ? entry->back_ns + ran_ns : now;
        bool was_woken = wait->woken_ns > left_ns;

        *wait = (struct recorder_wait){ .left_ns = left_ns,
                                        .woken_ns = wait->woken_ns,
                                        .cgroup = was_woken ? wait->cgroup : 0,
                                        .call = RECORDER_NO_CALL,
                                        .flags = was_woken ? RECORDER_WAIT_BLOCKED : 0 };
}

/* It takes the place of the oldest. */
INLINE void keep_wait(struct recorder_entry *entry, const struct recorder_wait *wait)
{
        __u64 number = entry->n_waits++;
        struct recorder_wait *oldest = &entry->waits[number % RECORDER_WAITS];
        const struct recorder_wait *next = &entry->waits[(number + 1) % RECORDER_WAITS];

        if ((oldest->flags & RECORDER_WAIT_BY_INTERRUPT) && oldest->call == next->call &&
            oldest->argument == next->argument && oldest->inode == next->inode)
                entry->blocked_before_ns += oldest->woken_ns - oldest->left_ns;
        else
                entry->blocked_before_ns = 0;
        *oldest = *wait;
}

INLINE void return_to_cpu(const struct task_struct *task, const struct task_struct *previous)
{
        struct recorder_entry *entry = find_entry(task);

        if (!entry) {
                enrol(process_of(task), task, 0);
                return;
        }

        __u64 now = bpf_ktime_get_ns();
        bool was_seen_leaving = is_waiting(entry);
        if (!was_seen_leaving)
                rebuild_wait(entry, task, now);

        /* A wake-up that came while the thread was still leaving its CPU has left `woken_ns` at `left_ns`. */
        struct recorder_wait *wait = &entry->pending;
        __u64 ready_ns = wait->woken_ns, throttled = 0;

        if (ready_ns < wait->left_ns)
                wait->woken_ns = ready_ns = wait->left_ns;
        if (now - wait->left_ns >= RECORDER_SHORT_NS) {
                wait->back_ns = now;
                if (was_seen_leaving && (wait->flags & RECORDER_WAIT_BLOCKED))
                        note_call(wait, task);
                wait->throttled_ns = throttled = find_throttling(entry, task, ready_ns, now);
                if (ready_ns - wait->left_ns >= RECORDER_FILE_NS && wait->call != RECORDER_NO_CALL)
                        note_file(wait, task);
                choose_rival(entry, task, previous, now - ready_ns - throttled);
                keep_wait(entry, wait);
                entry->throttled_ns += throttled;
        }
        entry->preempted_ns += now - ready_ns - throttled;
        entry->switches = switches_of(task);
        /* A fault that the thread is in the middle of may be in the entry already. */
        if (entry->faults < faults_of(task))
                entry->faults = faults_of(task);
        entry->running_ns = task->se.sum_exec_runtime - entry->running_behind_ns;
        entry->back_ns = now;
        entry->sequence += RECORDER_STEP;
}

/* Apart from its hook, so that the hook saves no registers at other processes' switches. */
static __noinline void note_switch(void **arguments, __u32 mark_of_previous, __u32 mark_of_next)
{
        const struct task_struct *previous = arguments[1], *next = arguments[2];

        if (mark_of_previous & 1)
                leave_cpu(previous, next, (__u64)arguments[0] & 1);
        if (mark_of_next & 1)
                return_to_cpu(next, previous);
}

static __noinline void wake(const struct task_struct *task, const void *on_stack)
{
        struct recorder_entry *entry = find_entry(task);

        if (!entry || (!(entry->pending.flags & RECORDER_WAIT_BLOCKED) && is_waiting(entry)))
                return;

        const struct task_struct *current = bpf_get_current_task_btf();
        struct recorder_wait *wait = &entry->pending;

        wait->woken_ns = bpf_ktime_get_ns();
        note_limits(entry, task);
        if (is_in_interrupt(current, on_stack))
                wait->flags |= RECORDER_WAIT_BY_INTERRUPT;
        else {
                describe(&wait->waker, current, task);
                entry->waker_cpu = bpf_get_smp_processor_id();
        }
}

/* `n_coming` are those that the kernel has yet to count. */
static __noinline void note_faults(const struct task_struct *task, __u64 n_coming)
{
        __u64 switches = switches_of(task);
        int slot = process_of(task);
        struct recorder_entry *entry = find_entry_in(slot, task);

        if (!entry) {
                entry = enrol(slot, task, BEHIND_UNKNOWN);
                /* If this was preempted, the switch may have given the thread an entry too. */
                if (entry && switches_of(task) != switches) {
                        __sync_val_compare_and_swap(&entry->tid, own_id(task).number, 0);
                        entry = find_entry_in(slot, task);
                }
        }
        if (entry)
                entry->faults = faults_of(task) + n_coming;
}

INLINE int note_own_faults(__u64 n_coming)
{
        const struct task_struct *current = bpf_get_current_task_btf();

        if (is_marked(current))
                note_faults(current, n_coming);
        return 0;
}

static __noinline void note_interrupt(const struct task_struct *task)
{
        int slot = process_of(task);
        struct recorder_entry *entry =
                slot >= 0 && process_at(slot)->counts_interrupts ? find_entry_in(slot, task) : NULL;

        if (entry)
                entry->interrupts++;
}

INLINE void unmark_process_of(const struct task_struct *task)
{
        int slot = is_marked(task) ? find_process(task->tgid) : -1;

        if (slot >= 0)
                unmark(process_at(slot), task->tgid);
}

/*
 * The hooks on faults. The daemon attaches the cheapest of three kinds that the kernel takes.
 *
 * The first kind runs at a fault's start, and counts it in advance. A retry writes the same figure again. But
 * the kernel does not count a fault that fails or is given up. So each way that leads from there back to the
 * thread's own code has a hook too, which writes the kernel's figure before the thread can read the other.
 */

#define KERNELS_FAULTS_AT(place, name)     \
        SEC(place) int name(void *context) \
        {                                  \
                return note_own_faults(0); \
        }

SEC("fentry/handle_mm_fault") int on_fault_start(void *context)
{
        return note_own_faults(1);
}

/* A fault of user code ends in a signal, or is repeated when there is memory again. */
KERNELS_FAULTS_AT("fentry/get_signal", on_signal)
KERNELS_FAULTS_AT("fentry/pagefault_out_of_memory", on_no_memory)

/* One in a system call's copy ends here. So do other exceptions, which can come in the middle of a fault. */
SEC("fentry/fixup_exception") int on_failed_copy(void *context)
{
        const struct task_struct *current = bpf_get_current_task_btf();

        if (is_marked(current) && !current->pagefault_disabled && !is_in_interrupt(current, context))
                note_faults(current, 0);
        return 0;
}

/* These call handle_mm_fault() with no exception, as for MAP_POPULATE, a futex, a GPU and merged pages. */
KERNELS_FAULTS_AT("fexit/__get_user_pages", on_get_pages)
KERNELS_FAULTS_AT("fexit/fixup_user_fault", on_fixup_fault)
KERNELS_FAULTS_AT("fexit/hmm_range_fault", on_device_fault)
KERNELS_FAULTS_AT("fexit/break_ksm", on_unmerge)

/* The second and third kinds run after the kernel has counted the fault. */
KERNELS_FAULTS_AT("fexit/handle_mm_fault", on_fault)
KERNELS_FAULTS_AT("perf_event", on_fault_event)

/* The other hooks. `arguments` are those of the tracepoint. */

SEC("raw_tp") int on_interrupt(void *context)
{
        const struct task_struct *current = bpf_get_current_task_btf();

        if (is_marked(current))
                note_interrupt(current);
        return 0;
}

SEC("tp_btf/sched_switch") int on_switch(void **arguments)
{
        __u32 of_previous = mark_of(arguments[1]), of_next = mark_of(arguments[2]);

        if ((of_previous | of_next) & 1)
                note_switch(arguments, of_previous, of_next);
        return 0;
}

SEC("tp_btf/sched_waking") int on_waking(void **arguments)
{
        if (is_marked(arguments[0]))
                wake(arguments[0], arguments);
        return 0;
}

SEC("tp_btf/sched_process_exit") int on_exit(void **arguments)
{
        const struct task_struct *task = arguments[0];

        if (!is_marked(task))
                return 0;

        struct recorder_entry *entry = find_entry_in(find_process(task->tgid), task);
        if (entry)
                __sync_val_compare_and_swap(&entry->tid, own_id(task).number, 0);
        if (task->signal->live.counter == 0)
                unmark_process_of(task);
        return 0;
}

SEC("tp_btf/sched_process_exec") int on_exec(void **arguments)
{
        unmark_process_of(arguments[0]);
        return 0;
}

/* The daemon may have marked a process just after its end. The next one with that id must not inherit this.
 */
SEC("tp_btf/sched_process_fork") int on_fork(void **arguments)
{
        const struct task_struct *child = arguments[1];

        if (child->pid == child->tgid)
                unmark_process_of(child);
        return 0;
}

static long stop_entry(void *table, __u32 *key, struct recorder_entry *entry, void *context)
{
        __sync_lock_test_and_set(&entry->tid, RECORDER_STOPPED);
        __sync_fetch_and_add(&entry->sequence, RECORDER_STEP);
        return 0;
}

static long stop_table(__u32 index, void *context)
{
        struct marked_process *process = process_at(index / RECORDER_TABLES);
        __u64 number = index % RECORDER_TABLES;

        barrier_var(number);
        if (number >= RECORDER_TABLES || number >= process->n_tables)
                return 0;

        __u32 key = process->tables[number];
        void *table = bpf_map_lookup_elem(&tables, &key);
        if (table)
                bpf_for_each_map_elem(table, stop_entry, NULL, 0);
        if (process->tgid)
                unmark(process, process->tgid);
        return 0;
}

/*
 * All hooks are held by one socket, which the daemon locks once. When the socket's last fd is closed, whoever
 * had it, the kernel removes the lock before it releases the hooks. So the second call is the last chance to
 * tell the processes that their tables stop.
 */
SEC("tp_btf/flock_lock_inode") int on_flock(void **arguments)
{
        const struct inode *inode = arguments[0];

        if (inode->i_ino != state.socket_number || inode->i_sb->s_magic != SOCKFS_MAGIC)
                return 0;
        if (!state.socket_address)
                state.socket_address = (__u64)inode;
        else if (state.socket_address == (__u64)inode)
                bpf_loop(PROCESS_SLOTS * RECORDER_TABLES, stop_table, NULL, 0);
        return 0;
}

/* A CPU that goes offline loses its events for faults, and one that comes online has none. */
SEC("raw_tp") int on_hotplug(void *context)
{
        if (!state.has_lost_events) {
                state.has_lost_events = true;
                bpf_loop(PROCESS_SLOTS * RECORDER_TABLES, stop_table, NULL, 0);
        }
        return 0;
}
