/*
 * The fields of the kernel's structs that the BPF program reads. libbpf finds each by its name in the running
 * kernel's BTF, so their order here does not matter.
 */
#pragma once

#include <linux/types.h>

#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000
#define TASK_STOPPED_OR_TRACED 0xc
#define RUNTIME_INF (~0ULL)
#define PREEMPT_COUNT_IN_INTERRUPT 0xff0100 /* in an NMI, a hard interrupt or a softirq */
#define PREEMPT_COUNT_IN_SOFTIRQ 0x100
#define X86_STACK_MAX (16 << 10)
#define RISCV_CAUSE_SYSTEM_CALL 8

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
#if defined(KERNEL_x86_64)
        unsigned long orig_ax, di;
#elif defined(KERNEL_aarch64)
        int syscallno;
        __u64 orig_x0;
#else
        unsigned long cause, a7, orig_a0;
#endif
};

struct upid {
        int nr;
        void *ns;
};

struct pid {
        unsigned level;
        struct upid numbers[1];
};

struct kernel_uid {
        __u32 val;
};

struct cred {
        struct kernel_uid uid, euid;
};

struct kernel_atomic {
        int counter;
};

struct signal_struct {
        struct kernel_atomic live;
};

struct mm_struct {
        unsigned long saved_auxv[2];
};

struct kernfs_node {
        __u64 id;
};

struct cgroup {
        struct kernfs_node *kn;
};

struct cgroup_subsys_state {
        struct cgroup *cgroup;
};

struct hrtimer {
        __s64 _softexpires;
};

struct cfs_bandwidth {
        __s64 period;
        __u64 quota, throttled_time;
        struct hrtimer period_timer;
};

struct task_group {
        struct cgroup_subsys_state css;
        struct task_group *parent;
        struct cfs_bandwidth cfs_bandwidth;
};

struct sched_entity {
        __u64 sum_exec_runtime, prev_sum_exec_runtime;
};

struct file {
        struct inode *f_inode;
};

struct fdtable {
        unsigned max_fds;
        struct file **fd;
};

struct files_struct {
        struct fdtable *fdt;
};

struct thread_info {
        unsigned preempt_count; /* it is wider on arm64, and libbpf widens only an unsigned load */
};

struct task_struct {
        struct thread_info thread_info;
        unsigned __state, flags;
        void *stack;
        struct sched_entity se;
        struct task_group *sched_task_group;
        struct mm_struct *mm;
        int pid, tgid;
        struct task_struct *group_leader;
        struct pid *thread_pid;
        unsigned long nvcsw, nivcsw, min_flt, maj_flt;
        __u64 start_time;
        const struct cred *real_cred;
        char comm[16];
        struct files_struct *files;
        struct signal_struct *signal;
        int pagefault_disabled;
};

struct super_block {
        unsigned long s_magic;
};

struct inode {
        unsigned long i_ino;
        struct super_block *i_sb;
};

#pragma clang attribute pop
