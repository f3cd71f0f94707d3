/*
 * The command after `--`. It is forked first and waits before its exec, so that pmuctl can open its
 * sources. While it runs, pmuctl survives Ctrl-C and passes on the signals that are sent to pmuctl alone.
 */
#pragma once

#include "base/error.h"

struct child {
        pid_t pid;
        int pidfd;   /* readable once the command has ended */
        int channel; /* SOCK_SEQPACKET, to `prepare` */
        const char *name;
};

#define CHILD_INIT                         \
        {                                  \
                .pidfd = -1, .channel = -1 \
        }

/* `prepare`, unless it is NULL, runs in the child with the other end of the channel. */
int child_fork(struct child *child, char **command, void (*prepare)(int channel, const void *context),
               const void *context, struct pmud_error *error);

/* Names the socket of --socket, unless that is NULL, in the environment that a command will get. */
void child_pass_socket(const char *socket);

/* Makes pmuctl the parent of the command's orphans, and collects each as it ends, so that none stays a
 * zombie. */
void child_adopt_orphans(const struct child *child);

/* Lets the child exec. If it cannot, says why and returns false; child_wait then gives 126 or 127. */
bool child_exec(struct child *child);

/* How long a process, and the children that it has waited for, have run in user mode; 0 if unknown. */
uint64_t process_user_ns(pid_t pid, bool with_children);

/* Its exit code as a shell gives it: 128 and the signal, if one ended it. */
int child_wait(struct child *child);

/* Kills a child that nobody has waited for. */
void child_clear(struct child *child);

/* Whether execvp would find a file to run. */
bool is_program(const char *program);
/* Whether the kernel will detach counters as it execs this program: a setuid one, say. */
bool exec_detaches_counters(const char *program);

#define PRELOAD_NAME "libpmud-preload.so"

/*
 * Names the library in the environment that `program` will get, and with `loop` asks it for spans. Fails with
 * -EOPNOTSUPP for a program that would not load it.
 */
int preload_into(const char *program, bool loop, struct pmud_error *error);
