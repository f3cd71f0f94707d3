/*
 * The part of the BPF program for stacks that decides who may have them. Only stacks.bpf.c includes it.
 *
 * A viewer shows an fd of /proc/PID/mem, which the kernel opens only for someone who may attach a debugger.
 * That fd stays valid when the process changes its user, so the rule of ptrace(2) is applied again to each
 * capture. A read of kernel memory that fails gives 0, which allows nothing.
 */
#pragma once

#include <linux/capability.h>
#include <linux/magic.h>

#include "daemon/recorder/entries.h"
#include "daemon/recorder/watching.h"

#define FMODE_READ 1
#define DUMPABLE_MASK 3
#define DUMPABLE_BY_OWNER 1
#define USER_NAMESPACE_DEPTH_MAX 33

/* More fields than kernel.h has. libbpf ignores the part of a name from three underscores on. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct user_namespace {
        struct user_namespace *parent;
        struct kernel_uid owner;
};

struct cred___stacks {
        struct kernel_uid uid, gid, suid, sgid, euid, egid, fsuid, fsgid;
        struct kernel_capabilities {
                __u64 val;
        } cap_permitted, cap_effective;
        struct user_namespace *user_ns;
};

struct mm_struct___stacks {
        unsigned long start_stack, flags;
};

/* Linux 6.18 has wrapped the flags in a struct, and later ones keep the dumpable flag elsewhere. */
struct mm_struct___wrapped {
        struct {
                unsigned long __mm_flags[1];
        } flags;
};

struct task_exec_state {
        enum task_dumpable {
                TASK_DUMPABLE_OFF
        } dumpable;
};

struct hlist_node {
        struct hlist_node *next;
};

struct task_struct___stacks {
        int tgid;
        struct mm_struct___stacks *mm;
        const struct cred___stacks *real_cred;
        struct task_exec_state *exec_state;
        struct hlist_node pid_links[1];
        struct thread_struct {
                unsigned long fsbase; /* x86-64 */
                struct {
                        unsigned long tp_value; /* arm64 */
                } uw;
        } thread;
};

struct pid___stacks {
        struct hlist_head {
                struct hlist_node *first;
        } tasks[1];
};

struct proc_inode {
        struct pid___stacks *pid;
        struct inode vfs_inode;
};

struct dentry {
        struct qstr {
                const unsigned char *name;
        } d_name;
};

struct file___stacks {
        unsigned f_mode;
        struct inode *f_inode;
        struct path {
                struct dentry *dentry;
        } f_path;
        const struct cred___stacks *f_cred;
        void *private_data;
};

#pragma clang attribute pop

INLINE bool is_dumpable(const struct task_struct___stacks *task, const struct mm_struct___stacks *mm)
{
        const struct mm_struct___wrapped *wrapped = (const void *)mm;
        __u64 flags = 0;

        if (bpf_core_field_exists(task->exec_state))
                return BPF_CORE_READ(task, exec_state, dumpable) == DUMPABLE_BY_OWNER;
        if (bpf_core_field_exists(mm->flags))
                bpf_core_read(&flags, sizeof(flags), &mm->flags);
        else
                bpf_core_read(&flags, sizeof(flags), &wrapped->flags);
        return (flags & DUMPABLE_MASK) == DUMPABLE_BY_OWNER;
}

/* The set is 64 bits in every kernel, under different names. */
#define CAPABILITIES(cred, set)                                   \
        ({                                                        \
                __u64 bits = 0;                                   \
                bpf_core_read(&bits, sizeof(bits), &(cred)->set); \
                bits;                                             \
        })

/* Whether the opener has CAP_SYS_PTRACE in that user namespace, as cap_capable() in the kernel decides. */
INLINE bool is_privileged_in(const struct cred___stacks *opener, const struct user_namespace *namespace)
{
        const struct user_namespace *own = BPF_CORE_READ(opener, user_ns);

        for (unsigned depth = 0; namespace && depth < USER_NAMESPACE_DEPTH_MAX; depth++) {
                if (namespace == own)
                        return CAPABILITIES(opener, cap_effective) >> CAP_SYS_PTRACE & 1;

                const struct user_namespace *parent = BPF_CORE_READ(namespace, parent);
                if (parent == own && BPF_CORE_READ(namespace, owner.val) == BPF_CORE_READ(opener, euid.val))
                        return true;
                namespace = parent;
        }
        return false;
}

INLINE bool is_within(const struct cred___stacks *target, const struct cred___stacks *opener)
{
        __u32 uid = BPF_CORE_READ(opener, fsuid.val), gid = BPF_CORE_READ(opener, fsgid.val);

        return BPF_CORE_READ(target, uid.val) == uid && BPF_CORE_READ(target, euid.val) == uid &&
               BPF_CORE_READ(target, suid.val) == uid && BPF_CORE_READ(target, gid.val) == gid &&
               BPF_CORE_READ(target, egid.val) == gid && BPF_CORE_READ(target, sgid.val) == gid &&
               BPF_CORE_READ(target, user_ns) == BPF_CORE_READ(opener, user_ns) &&
               !(CAPABILITIES(target, cap_permitted) & ~CAPABILITIES(opener, cap_effective));
}

/*
 * Whether the thread still has the memory that was opened, and the opener could open it now. Unlike the
 * kernel, this leaves an undumpable process to the host's root, even in a user namespace.
 */
__noinline int may_debug(__u64 task_address, __u64 mm, __u64 opener_address)
{
        const struct task_struct___stacks *task = (void *)task_address;
        const struct cred___stacks *target = BPF_CORE_READ(task, real_cred), *opener = (void *)opener_address;

        if (!mm || !opener || !target || (__u64)BPF_CORE_READ(task, mm) != mm)
                return false;
        if (!is_dumpable(task, (void *)mm))
                return CAPABILITIES(opener, cap_effective) >> CAP_SYS_PTRACE & 1 &&
                       !BPF_CORE_READ(opener, user_ns, parent);
        return is_within(target, opener) || is_privileged_in(opener, BPF_CORE_READ(target, user_ns));
}

/* A path proves nothing, since a user can mount any file at any place in namespaces of its own. */
INLINE bool is_open_mem_file(const struct file___stacks *file)
{
        char name[4] = { 0 };

        bpf_probe_read_kernel(name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
        return BPF_CORE_READ(file, f_inode, i_sb, s_magic) == PROC_SUPER_MAGIC && name[0] == 'm' &&
               name[1] == 'e' && name[2] == 'm' && !name[3] && BPF_CORE_READ(file, f_mode) & FMODE_READ;
}

/* The thread in whose folder a file of /proc is. Once that has ended, nothing can be read at the result. */
INLINE const struct task_struct___stacks *thread_of(const struct file___stacks *file)
{
        const struct proc_inode *inode =
                (void *)BPF_CORE_READ(file, f_inode) - bpf_core_field_offset(struct proc_inode, vfs_inode);

        return (void *)BPF_CORE_READ(inode, pid, tasks[0].first) -
               bpf_core_field_offset(struct task_struct___stacks, pid_links);
}

/* Judges one of the calling process's fds. If it is good, this fills in `mm` and `opener`. */
INLINE enum proof check_proof(__u64 fd, __u32 tgid, __u32 uid, struct process_watch *ret)
{
        const struct task_struct *daemon = bpf_get_current_task_btf();
        const struct file___stacks *file = NULL;

        bpf_probe_read_kernel(&file, sizeof(void *), (void **)BPF_CORE_READ(daemon, files, fdt, fd) + fd);
        if (!is_open_mem_file(file) || BPF_CORE_READ(file, f_cred, fsuid.val) != uid)
                return PROOF_FORGED;

        const struct task_struct___stacks *task = thread_of(file);
        const struct mm_struct___stacks *mm = BPF_CORE_READ(task, mm);
        if (!mm || BPF_CORE_READ(file, private_data) != mm || (__u32)BPF_CORE_READ(task, tgid) != tgid)
                return PROOF_STALE;

        ret->mm = (__u64)mm;
        ret->opener = (__u64)BPF_CORE_READ(file, f_cred);
        if (!may_debug((__u64)task, ret->mm, ret->opener))
                return PROOF_DENIED;
        return BPF_CORE_READ(mm, start_stack) >> 32 ? PROOF_GOOD : PROOF_32_BIT;
}
