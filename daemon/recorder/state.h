/* The memory that the daemon and its BPF program share. No client ever gets it. */
#pragma once

#include "proto/recorder.h"

#define TGID_LIMIT (1 << 22) /* the kernel's PID_MAX_LIMIT */
#define PROCESS_BITS 14
#define PROCESS_SLOTS (1 << PROCESS_BITS)
#define PROCESS_PROBES 16
#define TABLE_SLOTS 32768 /* of the map that holds all tables. Slot 0 is not used */
#define HINT_SLOTS 65536
#define STRANGER_SLOTS 4096

/* A process whose threads are recorded. The daemon takes and frees the slot. */
struct marked_process {
        __u32 tgid; /* the program clears it at an exec, at the process's end, and when it stops */
        __u32 uid;  /* who is charged for the tables */
        __u16 tables[RECORDER_TABLES]; /* their slots */
        __u8 n_tables;                 /* 0 in a free slot */
        __u8 counts_interrupts;
        __u8 is_full;               /* a thread has found no room since the last table was added */
        __u8 is_checked;            /* the program has seen that no exec gave it privileges */
        __u8 is_in_first_namespace; /* of process ids; once the program has seen that, it looks no id up */
        __u8 unused[9];             /* a size that is a power of two makes indexing cheap */
};

/* What a token stands for. A thread takes the slot of its id from whichever had it. */
struct stranger {
        __u64 token, started_ns;
        __u32 tgid, tid, uid;
        char name[16];
};

struct recorder_state {
        __u32 marks[TGID_LIMIT / 32]; /* a bit for each marked process, which is all that others look at */
        struct marked_process processes[PROCESS_SLOTS];
        __u8 hints[HINT_SLOTS]; /* by thread id: where its entry was last found */
        struct stranger strangers[STRANGER_SLOTS];

        /* The socket that holds the hooks: its inode's number, and then its address as the program saw it. */
        __u64 socket_number, socket_address;

        __u8 counts_faults_by_events; /* on each CPU, and not by hooks in the kernel's functions */
        __u8 has_lost_events;         /* a CPU has come or gone since those were opened */
};

/* A process is in one of PROCESS_PROBES slots. Neighbouring ids are spread out, since they come in runs. */
static inline __u32 process_slot(__u32 tgid, __u32 probe)
{
        return ((tgid * 2654435761U >> (32 - PROCESS_BITS)) + probe) % PROCESS_SLOTS;
}
