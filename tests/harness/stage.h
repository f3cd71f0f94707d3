/* The memory that the runner, a case and its root process share. Only the harness includes this. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <sys/types.h>

enum verdict {
        VERDICT_NONE,
        VERDICT_PASS,
        VERDICT_FAIL,
        VERDICT_SKIP,
};

struct setting {
        char path[128];
        char value[64];
};

struct stage {
        _Atomic enum verdict verdict;
        char why[2048];
        char notes[4096];
        atomic_bool may_run_again;

        void (*task)(void *argument);
        _Alignas(max_align_t) char argument[8192];
        atomic_bool busy;
        atomic_uint progress;
        pid_t reader;

        struct setting settings[16];
        unsigned n_settings;
};

extern struct stage *stage;
extern int stage_bell; /* the case's end of a socket to the root process */

_Noreturn void root_serve(int bell);
void root_restore_settings(void);
