/*
 * The checks of pmuctl selftest. They run on one CPU of each kind of core, and each in a process of its own,
 * so that it may change its affinity and a crash becomes a row of the printout.
 */
#pragma once

#include <sys/utsname.h>

#include "base/error.h"
#include "base/text.h"
#include "client/libpmud/inspect.h"
#include "client/pmuctl/ask.h"
#include "client/pmuctl/sources/metrics.h"

/* host.c: what the printout says of the machine. It never names the host or a user. Unknown text is "". */

struct host {
        struct utsname system;
        char processor[128];
        char board[128];
        bool is_virtual;           /* false only means that nothing says so */
        bool is_qemu_virt;         /* QEMU's Arm machine, emulated or not */
        double watchdog, paranoid; /* the sysctls; NAN where the kernel has none */
        const char *switch_path;   /* the kernel's switch for inline reads; NULL if it has none */
        char switch_value[64];
        struct machine_costs costs; /* as the daemon has measured them */
};

void host_read(struct host *host, const Pmud__Wire__Status *status);

/* The ledger's account of one CPU. */
struct ledger_view {
        unsigned free;     /* general counters that a new thread could lease */
        unsigned reserved; /* general counters that the policy leaves to other tools */
        unsigned feeds;    /* inputs of feeds, on general or fixed counters */
        bool watchdog;     /* the NMI watchdog counts cycles there */
};

struct tested_core {
        const struct options *options;
        const struct host *host;
        const struct inspection *inspection;
        const Pmud__Wire__Core *about;
        char cpu_id[CPU_ID_MAX];
        int cpu;        /* -1 if pmuctl may run on no CPU of this kind */
        int second_cpu; /* another of this kind, or -1 */
        struct ledger_view ledger;
        bool counts_instructions; /* check_instructions() has passed here */
};

/* Fills in the CPUs and their id. It prefers a CPU with inline reads, then one with more free counters. */
int core_choose_cpus(struct tested_core *core, struct pmud_error *error);
int core_read_ledger(struct tested_core *core, struct pmud_error *error);

/* check.c: what the checks share. A function that returns false or NULL has said why in the outcome. */

#define NO_LIMIT UINT64_MAX

enum check_verdict {
        VERDICT_FAILED, /* first, so that a check which never decides has failed */
        VERDICT_PASSED,
        VERDICT_SKIPPED,
};

/* What one check found. It holds no pointers, since the check's process fills it and the parent prints it. */
struct outcome {
        enum check_verdict verdict;
        bool has_figures;
        uint64_t least, most, seen;
        char note[1024];
        struct pmud_error refusal; /* of the lease that the check needed, if its code is not 0 */
};

/* Records the figures. The check passes if `seen` is in the range, and that is returned. */
bool outcome_compare(struct outcome *outcome, uint64_t least, uint64_t most, uint64_t seen);

/* Each adds a clause to the note. */
#define outcome_note(checked, ...) pmud_text_join((checked)->note, sizeof((checked)->note), "; ", __VA_ARGS__)
#define outcome_fail(checked, ...) ((checked)->verdict = VERDICT_FAILED, outcome_note(checked, __VA_ARGS__))
#define outcome_skip(checked, ...) ((checked)->verdict = VERDICT_SKIPPED, outcome_note(checked, __VA_ARGS__))

/* A lease was refused: a skip if the policy, other holders or a missing event explain it, else a failure. */
void outcome_refused(struct outcome *outcome, const struct pmud_error *refusal);

/* A read through libpmud, between two by read(2). All three count from the kernel's zero. */
struct bracket {
        uint64_t before, value, after;
};

int lease_open(struct pmud_lease **ret, const struct tested_core *core, const char *events, unsigned flags,
               struct pmud_error *error);
/* The same for a lease that the check cannot do without. NULL if it was refused. */
struct pmud_lease *lease_require(const struct tested_core *core, const char *events, struct outcome *outcome);

static inline void lease_closep(struct pmud_lease **lease)
{
        pmud_lease_close(*lease);
}

/* Adds up the values and running times that read(2) gives. */
bool kernel_read(const struct event_fds *event, struct perf_reading *ret, struct outcome *outcome);

/* Fails the check unless `status`, which a read returned, is 0. */
bool read_succeeded(int status, struct outcome *outcome);

/*
 * Reads each counter both alone and with the others, and fails the check unless every value lies between the
 * kernel's. `first` gets the bracket of counter 0.
 */
bool lease_agrees_with_kernel(struct pmud_lease *lease, struct bracket *first, struct outcome *outcome);

/* Confines the calling thread to one CPU. */
bool move_to_cpu(int cpu, struct outcome *outcome);

/* loop.c: runs a loop of 1 or more turns. */
void loop_run(unsigned long turns);
/* Instructions in one turn; 0 on an architecture for which the loop is not written in assembly. */
extern const unsigned loop_turn_length;

/*
 * Two loops are counted, and the least count of the short one is subtracted from the least of the long one.
 * That removes the cost of the reads and whatever interrupts add. The long one is short enough for most runs
 * to meet no interrupt.
 */
#define SHORT_TURNS 1000
#define EXTRA_TURNS 40000
#define RUNS 31
/* One part in this many of the expected instructions, for cores that count a few speculative ones. */
#define TOLERANCE 1000
/* Far beyond any core, so that only a counter that stands still or counts nonsense is outside them. */
#define MOST_TURNS_PER_CYCLE 16
#define MOST_CYCLES_PER_TURN 1000

/* The checks that take a core start on its CPU. */

/* counts.c */
void check_cycles(const struct tested_core *core, struct outcome *outcome);
void check_instructions(const struct tested_core *core, struct outcome *outcome);
void check_user_mode(const struct tested_core *core, struct outcome *outcome);
void check_inline(const struct tested_core *core, struct outcome *outcome);
void check_inline_sleep(const struct tested_core *core, struct outcome *outcome);

/* capacity.c */
void check_general(const struct tested_core *core, struct outcome *outcome);
void check_fixed(const struct tested_core *core, struct outcome *outcome);
void check_one_more(const struct tested_core *core, struct outcome *outcome);
void check_no_spare(const struct tested_core *core, struct outcome *outcome);
void check_pinned_group(const struct tested_core *core, struct outcome *outcome);

/* The CPUs, two or more, between which a lease's thread is moved. */
struct migration {
        const struct tested_core *core; /* of any one of the CPUs */
        int cpus[PMUD_MAX_KINDS];
        unsigned n_cpus;
        bool counts_instructions; /* all of them count instructions exactly, and in user mode only */
};

/* counts.c */
void check_migration(const struct migration *migration, struct outcome *outcome);
void check_migration_in_read(const struct migration *migration, struct outcome *outcome);

/* printout.c */

struct printout {
        struct table *cores, *checks;
        unsigned verdicts[VERDICT_SKIPPED + 1]; /* how many checks had each */
};

void printout_init(struct printout *printout);
void printout_clear(struct printout *printout);

void printout_add_core(struct printout *printout, const struct tested_core *core);
/* `pmu` may be NULL, and `cpus` empty. */
void printout_add_check(struct printout *printout, const char *name, const char *pmu, const struct cpus *cpus,
                        const struct outcome *outcome);

/* `ok` is the verdict on the whole. */
int printout_print(struct printout *printout, const struct options *options, const struct host *host,
                   const char *daemon_version, bool ok, struct pmud_error *error);
