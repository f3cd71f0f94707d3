/*
 *   program.bpf.c   what runs in the kernel, with entries.h, kernel.h and state.h
 *   program.c       loading and attaching it
 *   job.c           the work that waits for the kernel, in a thread of its own
 *   processes.c     marking processes, giving them tables, and taking those back
 *   strangers.c     resolving tokens
 *   stacks.bpf.c    what runs in the kernel while somebody takes stacks, with debuggers.h and watching.h
 *   stack_program.c loading and attaching that, and sampling
 *   viewers.c       who takes stacks, and of which processes
 *   recorder.c      starting, stopping, and restarts
 */
#pragma once

#include <pthread.h>

#include "daemon/kernel/perf.h"
#include "daemon/recorder/recorder.h"
#include "daemon/recorder/watching.h"

#define SPARES_MAX 64 /* of the smallest tables, for a burst of forks */
#define JOB_TABLES_MAX 16
#define JOB_PROCESSES_MAX 16

/* The fds of the loaded program, in the order in which they are saved. */
enum {
        FD_STATE,
        FD_TABLES,
        FD_ON_FLOCK,
        FD_ON_FORK,
        FD_ON_EXEC,
        FD_ON_EXIT,
        FD_ON_SWITCH,
        FD_ON_WAKING,
        FD_ON_INTERRUPT,
        FD_ON_HOTPLUG,
        FD_ON_FAULT_EVENT,
        /* From here on, in place of each that is not loaded, there is a copy of FD_ON_FAULT_EVENT. */
        FD_ON_FAULT,
        FD_ON_GET_PAGES, /* this and the rest work only together */
        FD_ON_FIXUP_FAULT,
        FD_ON_DEVICE_FAULT,
        FD_ON_UNMERGE,
        FD_ON_SIGNAL,
        FD_ON_NO_MEMORY,
        FD_ON_FAILED_COPY,
        FD_ON_FAULT_START,
        N_PROGRAM_FDS
};

enum {
        STACK_FD_WATCHING,
        STACK_FD_RINGS,
        STACK_FD_SCRATCHES,
        STACK_FD_ON_SWITCH,
        STACK_FD_ON_EXIT_OR_EXEC,
        STACK_FD_ON_INTERRUPT_END,
        STACK_FD_ON_SAMPLE,
        STACK_FD_ON_PROOF,
        N_STACK_FDS
};

/* The program for stacks. Jobs change it: it is loaded for the first viewer, and then stays as it is. */
struct stack_program {
        int fds[N_STACK_FDS];
        struct page mapping; /* of its struct watching */
        int hooks[4];
};

/* The timers that make the program take samples, one for each of `cpus`. */
struct samplers {
        struct cpus cpus;
        int *fds;
        size_t count;
};

/* A job's part for viewers. */
struct viewer_job {
        bool attaches, detaches;
        uint32_t added, removed; /* their slots, or 0 */
        int ring;                /* of the added one */
        struct pmud_error error;
};

struct table {
        int fd;
        uint16_t slot;
        uint8_t number;
};

/* A process that has or had tables. */
struct recorded {
        TAILQ_ENTRY(recorded) link;
        struct marked_process *marked; /* NULL once the program can no longer reach the tables */
        pid_t pid;
        uid_t uid;
        int fds[RECORDER_TABLES]; /* -1 for those that an earlier daemon gave */
        bool is_kept;             /* somebody still has one of its tables */
        struct charge charge;
};

TAILQ_HEAD(recorded_list, recorded);

/* Its thread touches nothing else of the daemon's, and the main thread leaves it alone until it is done. */
struct job {
        pthread_t thread;
        bool is_running;
        bool attaches;
        int socket; /* the one to close, or -1; afterwards the new one */
        struct pmud_error error;
        struct table made[JOB_TABLES_MAX];
        size_t n_made;
        struct recorded *ended[JOB_PROCESSES_MAX]; /* whose tables are taken from the program */
        size_t n_ended;
        struct viewer_job viewers;
};

struct recorder {
        struct broker *broker;
        struct pmud_error trouble; /* why it serves nobody; its code is 0 if it does */
        int fds[N_PROGRAM_FDS];
        struct page mapping;
        struct recorder_state *state; /* NULL until the program is loaded */
        struct record record;

        int socket;               /* holds the hooks; -1 while they are not attached */
        uint64_t needed_until_ns; /* they stay attached until then, even with no process */
        bool stays_attached; /* the machine has isolated CPUs, which each attach and detach would interrupt */

        struct recorded_list live, ended, retired; /* a process goes through them in this order */
        int retired_tables;                        /* an epoll, which lists those that are still open */
        sd_event_source *timer, *after_reply;      /* both start the work that is due */

        struct table spares[RECORDER_TABLES][SPARES_MAX]; /* by their number */
        size_t n_spares[RECORDER_TABLES], n_wanted[RECORDER_TABLES];
        bool slot_is_taken[TABLE_SLOTS];

        struct stack_program stacks;
        bool stacks_are_attached;
        struct samplers samplers;
        struct viewer *viewers[VIEWER_SLOTS];

        struct job job;
        int job_done_fd;
        sd_event_source *job_done;
};

/* program.c */

struct bpf_object;

/* Loads either program, and gets the fds of its maps and hooks with those names. Frees the large object. */
int object_load(struct bpf_object *object, const char *const *wanted, int *fds, unsigned count);
/* Tells this build's program from any other. */
uint64_t program_checksum(void);
int program_load(int fds[N_PROGRAM_FDS], bool is_private, struct pmud_error *error);
/* Returns the socket that holds the hooks. Closing its last fd stops all tables, and detaches the hooks. */
int program_attach(const int fds[N_PROGRAM_FDS], struct recorder_state *state, struct pmud_error *error);
/* Whether the attached hooks no longer see every page fault. They are then detached, and attached anew. */
bool program_misses_faults(const struct recorder_state *state);

/* job.c */

int jobs_open(struct recorder *recorder);
void jobs_close(struct recorder *recorder);
/* Starts whatever is due, unless a job is running: attaching, detaching, making and retiring tables. */
void job_start(struct recorder *recorder);
/* Waits for the running job, if there is one, and takes its results. */
void job_finish(struct recorder *recorder);

/* processes.c */

/* Takes over the processes that the last daemon marked. */
int processes_restore(struct recorder *recorder);
/* Notices which processes have ended, and refunds the tables that nobody has any more. */
void processes_sweep(struct recorder *recorder);
/* NULL if it has no table. */
struct recorded *process_find_live(const struct recorder *recorder, pid_t pid);
/* Called once the program can no longer reach the process's tables. */
void process_retire(struct recorder *recorder, struct recorded *process);
void processes_free(struct recorder *recorder);

/* stack_program.c */

void stack_program_init(struct stack_program *program);
void stack_program_close(struct stack_program *program);
/* Loads it first, if need be. `shared` are the fds of the other program, which must be attached already. */
int stack_program_attach(struct stack_program *program, const int shared[N_PROGRAM_FDS],
                         struct pmud_error *error);
void stack_program_detach(struct stack_program *program);
/* The CPUs that the machine can have. */
int stack_program_count_cpus(void);
/* The bytes of kernel memory that each viewer takes. */
uint64_t stack_program_viewer_size(void);
/* Returns the fd of the viewer's new ring. */
int stack_program_add_viewer(const struct stack_program *program, uint32_t slot, struct pmud_error *error);
/* When this returns, no run of the program that began before it is still going on. */
void stack_program_remove_viewer(const struct stack_program *program, uint32_t slot);
/* Returns an enum proof for the fd that this user has sent. */
int stack_program_check_proof(const struct stack_program *program, int fd, pid_t pid, uid_t uid);

/* A CPU that has a sampler already, or is offline, is no error. */
int samplers_add(struct samplers *samplers, const struct stack_program *program, int cpu);
void samplers_clear(struct samplers *samplers);

/* viewers.c */

/* Returns whether a viewer needs the hooks of both programs. */
bool viewers_plan(struct recorder *recorder, struct viewer_job *job, bool serves);
/* In the job's thread. */
void viewers_run(struct recorder *recorder, struct viewer_job *job);
void viewers_take_results(struct recorder *recorder, struct viewer_job *job);
/* Ends the watches of a process that the program has unmarked. */
void viewers_forget_process(struct recorder *recorder, const struct marked_process *marked);
/* Refunds the rings that nobody has any more, and samples the CPUs that watched threads use, or none. */
void viewers_sweep(struct recorder *recorder);
/* In any state, and so in need of sweeps. */
bool viewers_exist(const struct recorder *recorder);
/* For how many ms a process that has just got its first table should wait to be watched, if at all. */
unsigned viewers_await(struct recorder *recorder, pid_t pid);
/* Those that have a stream. */
unsigned viewers_count(const struct recorder *recorder);
void viewers_free(struct recorder *recorder);

/* recorder.c */

/* Saves the program and its socket for the next daemon, in place of what was saved. */
void recorder_save(struct recorder *recorder);
/* Starts the work that is due, and sets the timer for the rest. */
void recorder_go_on(struct recorder *recorder);
/* Keeps the hooks attached for a while from now. */
void recorder_note_need(struct recorder *recorder);
/* NULL if it serves processes. */
const char *recorder_why_not(const struct recorder *recorder);
