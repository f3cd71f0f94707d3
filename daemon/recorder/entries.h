/*
 * What the two BPF programs share: finding a thread's entry or giving it one, and its system call.
 *
 * The functions that return an int and are not static are verified once, and not at each call.
 */
#pragma once

#include <linux/auxvec.h>
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "daemon/recorder/kernel.h"
#include "daemon/recorder/state.h"

#define INLINE static inline __attribute__((always_inline))
#define LOAD(value) (*(volatile typeof(value) *)&(value))

#define AUXV_PAIRS_MAX 32
#define TID_CLAIMED (RECORDER_STOPPED - 1) /* of an entry that is being set up */
#define BEHIND_UNKNOWN 0xffffffffU

struct recorder_state state;

struct table {
        __uint(type, BPF_MAP_TYPE_ARRAY);
        __uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
        __uint(max_entries, 1);
        __uint(key_size, sizeof(__u32));
        __uint(value_size, sizeof(struct recorder_entry));
};

struct {
        __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
        __uint(max_entries, TABLE_SLOTS);
        __type(key, __u32);
        __array(values, struct table);
} tables SEC(".maps");

/* The verifier allows no arithmetic on a pointer, but takes a negated one for a plain number. */
INLINE __u64 address_of(const void *pointer)
{
        __u64 negated = (__u64)pointer;

        asm volatile("%0 = -%0" : "+r"(negated));
        return -negated;
}

INLINE struct pt_regs *registers_of(const struct task_struct *task)
{
        return (struct pt_regs *)bpf_task_pt_regs((struct task_struct *)task);
}

struct system_call {
        __s32 number; /* negative if the thread is in none */
        __u64 argument;
};

/* From the registers that were saved when the thread entered the kernel. */
INLINE struct system_call call_of(const struct task_struct *task)
{
        const struct pt_regs *registers = registers_of(task);
#if defined(KERNEL_x86_64)
        __s32 call = (__s32)registers->orig_ax;
        __u64 argument = registers->di;
#elif defined(KERNEL_aarch64)
        __s32 call = registers->syscallno;
        __u64 argument = registers->orig_x0;
#else
        __s32 call = registers->cause == RISCV_CAUSE_SYSTEM_CALL ? (__s32)registers->a7 : RECORDER_NO_CALL;
        __u64 argument = registers->orig_a0;
#endif

        return (struct system_call){ call, argument };
}

/* Written as an offset in bytes, which takes one shift less. */
INLINE __u32 *marks_of(__u32 tgid)
{
        return (__u32 *)((char *)state.marks + (tgid / 8 & (sizeof(state.marks) - sizeof(__u32))));
}

/* The lowest bit is the process's mark. BPF shifts by the count modulo 32, which C cannot say. */
INLINE __u32 mark_of(const struct task_struct *task)
{
        __u32 tgid = task->tgid, marks = *marks_of(tgid);

        asm("%0 >>= %1" : "+w"(marks) : "w"(tgid));
        return marks;
}

INLINE bool is_marked(const struct task_struct *task)
{
        return mark_of(task) & 1;
}

/* Returns its slot, or -1. */
__noinline int search_process(__u32 tgid)
{
        for (__u32 probe = 0; probe < PROCESS_PROBES; probe++)
                if (state.processes[process_slot(tgid, probe)].tgid == tgid)
                        return (int)process_slot(tgid, probe);
        return -1;
}

INLINE struct marked_process *process_at(__u32 slot)
{
        barrier_var(slot); /* or clang drops the bound that the verifier needs */

        struct marked_process *process = &state.processes[slot % PROCESS_SLOTS];
        barrier_var(process); /* or clang works the address out anew for each field */
        return process;
}

/* Returns its slot, or -1. */
INLINE int find_process(__u32 tgid)
{
        __u32 slot = process_slot(tgid, 0);

        return process_at(slot)->tgid == tgid ? (int)slot : search_process(tgid);
}

INLINE void unmark(struct marked_process *process, __u32 tgid)
{
        __sync_fetch_and_and(marks_of(tgid), ~(1U << tgid % 32));
        process->tgid = 0;
}

struct own_id {
        __u32 number;
        __u64 namespace; /* its address; 0 for the first one */
};

/* The thread's id in its own PID namespace. */
INLINE struct own_id own_id(const struct task_struct *task)
{
        const struct pid *pid = task->thread_pid;
        __u64 level = pid->level;
        struct own_id nested;

        if (level == 0)
                return (struct own_id){ task->pid };

        const struct upid *upid =
                (void *)(address_of(pid->numbers) + level * bpf_core_type_size(struct upid));
        bpf_core_read(&nested.number, sizeof(nested.number), &upid->nr);
        bpf_core_read(&nested.namespace, sizeof(nested.namespace), &upid->ns);
        return nested;
}

/* A "position" is one of the entries that a thread could have: table number * RECORDER_PROBES + probe. */
INLINE struct recorder_entry *entry_at(const struct marked_process *process, __u32 tid, __u32 position)
{
        __u64 number = position / RECORDER_PROBES;

        barrier_var(number);
        if (number >= RECORDER_TABLES || number >= process->n_tables)
                return NULL;

        __u32 key = process->tables[number];
        void *table = bpf_map_lookup_elem(&tables, &key);

        key = (tid + position % RECORDER_PROBES) & (RECORDER_ENTRIES(number) - 1);
        return table ? bpf_map_lookup_elem(table, &key) : NULL;
}

/* Returns the position of the thread's entry, or -1. */
__noinline int search_entry(__u32 slot, __u32 tid)
{
        const struct marked_process *process = process_at(slot);

        for (__u32 position = 0; position < RECORDER_TABLES * RECORDER_PROBES; position++) {
                const struct recorder_entry *entry = entry_at(process, tid, position);

                if (!entry)
                        break;
                if (entry->tid == tid)
                        return (int)position;
        }
        return -1;
}

/* Takes a free entry. Returns its position, or -1. */
__noinline int claim_entry(__u32 slot, __u32 tid)
{
        struct marked_process *process = process_at(slot);

        for (__u32 position = 0; position < RECORDER_TABLES * RECORDER_PROBES; position++) {
                struct recorder_entry *entry = entry_at(process, tid, position);

                if (!entry)
                        break;
                if (entry->tid == 0 && __sync_val_compare_and_swap(&entry->tid, 0, TID_CLAIMED) == 0)
                        return (int)position;
        }
        process->is_full = true;
        return -1;
}

/* The entry of a thread of the process in that slot, or NULL. */
INLINE struct recorder_entry *find_entry_of(const struct marked_process *process, __u32 slot,
                                            const struct task_struct *task)
{
        __u8 *hint = &state.hints[(__u32)task->pid % HINT_SLOTS];
        __u32 tid = process->is_in_first_namespace ? task->pid : own_id(task).number;
        struct recorder_entry *entry = entry_at(process, tid, *hint);

        if (entry && entry->tid == tid)
                return entry;

        int position = search_entry(slot, tid);
        if (position < 0)
                return NULL;
        *hint = position;
        return entry_at(process, tid, position);
}

/* A thread that is ending has given up its entry, and may have lost its ids. */
INLINE int process_of(const struct task_struct *task)
{
        return task->flags & PF_EXITING ? -1 : find_process(task->tgid);
}

INLINE struct recorder_entry *find_entry_in(int slot, const struct task_struct *task)
{
        return slot < 0 ? NULL : find_entry_of(process_at(slot), slot, task);
}

/* find_entry_in(process_of(task), task), with one look less for a process that is in its first slot. */
INLINE struct recorder_entry *find_entry(const struct task_struct *task)
{
        int slot = (int)process_slot(task->tgid, 0);
        const struct marked_process *process = process_at(slot);

        if (task->flags & PF_EXITING)
                return NULL;
        if (process->tgid != (__u32)task->tgid) {
                if ((slot = search_process(task->tgid)) < 0)
                        return NULL;
                process = process_at(slot);
        }
        return find_entry_of(process, slot, task);
}

/* Whether the exec that filled the auxiliary vector at that address gave privileges. True if unknown. */
__noinline int is_secure_exec(__u64 vector)
{
        for (int i = 0; i < AUXV_PAIRS_MAX; i++) {
                __u64 pair[2];

                if (bpf_probe_read_kernel(pair, sizeof(pair), (void *)vector + i * sizeof(pair)) < 0)
                        break;
                if (pair[0] == AT_SECURE)
                        return pair[1] != 0;
        }
        return true;
}

/* A process could ask for a table, leave its socket to a child, and exec a setuid program before it is
 * marked. */
INLINE bool may_be_recorded(struct marked_process *process, const struct task_struct *task)
{
        __u64 mm = 0;

        if (!process->is_checked && bpf_core_read(&mm, sizeof(mm), &task->mm) == 0 &&
            !is_secure_exec(mm + bpf_core_field_offset(struct mm_struct, saved_auxv)))
                process->is_checked = true;
        return process->is_checked;
}

INLINE __u64 switches_of(const struct task_struct *task)
{
        return LOAD(task->nvcsw) + LOAD(task->nivcsw);
}

INLINE __u64 faults_of(const struct task_struct *task)
{
        return task->min_flt + task->maj_flt;
}

/* Gives the thread an entry, which keeps nothing of the last thread that had it. NULL if there is no room. */
INLINE struct recorder_entry *enrol(int slot, const struct task_struct *task, __u32 running_behind_ns)
{
        if (slot < 0 || !may_be_recorded(process_at(slot), task))
                return NULL;

        __u32 tid = own_id(task).number;
        int position = claim_entry(slot, tid);
        struct recorder_entry *entry = position < 0 ? NULL : entry_at(process_at(slot), tid, position);

        if (!entry)
                return NULL;
        process_at(slot)->is_in_first_namespace = own_id(task).namespace == 0;
        entry->switches = switches_of(task);
        entry->faults = faults_of(task);
        entry->interrupts = entry->preempted_ns = entry->throttled_ns = entry->n_waits = 0;
        entry->running_ns = task->se.sum_exec_runtime;
        entry->running_behind_ns = running_behind_ns;
        entry->back_ns = bpf_ktime_get_ns();
        entry->sequence += RECORDER_STEP;
        __sync_val_compare_and_swap(&entry->tid, TID_CLAIMED, tid);
        return entry;
}
