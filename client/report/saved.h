/*
 * A report in a file. The format is stored, so every later version must read all that this one writes:
 * pmuctl(1) describes it and how it may grow, and tests/report/saved/ holds samples. Nothing in a
 * file is trusted.
 *
 *   saved_format.c   what the JSON holds
 *   saved.c          the file around it: limits, syntax, and replacing it safely
 */
#pragma once

#include "base/machine/machine.h"
#include "client/report/report.h"

#define SAVED_FORMAT "pmud-report"
#define SAVED_VERSION 1

/* A later version may raise these, and never lower them. */
#define SAVED_MAX_BYTES ((size_t)32 << 20)
#define SAVED_MAX_ROWS 20000
#define SAVED_MAX_RUNS 100000
/* json-c takes up to a kilobyte for an object, and far less for any other value. */
#define SAVED_MAX_OBJECTS 400000
#define SAVED_MAX_VALUES 4000000

/* What tells kinds of machine apart. It holds no host name. */
struct saved_machine {
        char architecture[65], kernel[65];
        char cpu_id[CPU_ID_MAX]; /* as machine_cpu_id() has it; "" if that is not known */
        char pmus[256];          /* the core PMUs, with commas between them */
        uint32_t cpus;
};

enum saved_kind {
        SAVED_REGIONS,
        SAVED_COUNTS,
};

/* It starts as zeros. */
struct saved_report {
        enum saved_kind kind;
        struct saved_machine machine;
        uint32_t exit_code; /* of the command's last run; 0 without a command */
        bool is_merged;     /* its regions are merged by name */
        struct report report;
        struct metric_list metrics; /* of a loaded report's metric rows: each only gives its saved value */
};

void saved_machine_describe(struct saved_machine *ret, const struct machine *machine);
/* Whether they have one kind of processor. The kernel and the number of CPUs may differ. */
bool saved_machines_are_alike(const struct saved_machine *a, const struct saved_machine *b);

/* Fails if saved_write() could not write there, so that no command is run for nothing. */
int saved_check_path(const char *path, struct pmud_error *error);
/* Replaces the file in one step, and leaves it as it was after any failure. */
int saved_write(const struct saved_report *saved, const char *path, struct pmud_error *error);
/* "-" is standard input. The caller clears `ret`, after a failure too. */
int saved_read(struct saved_report *ret, const char *path, struct pmud_error *error);
void saved_clear(struct saved_report *saved);
/* How often its command was run: 1 without -r. */
size_t saved_runs(const struct saved_report *saved);

/* As saved_write() and saved_read(), in memory. `path` is only for messages, and the caller frees `*ret`. */
int saved_print(const struct saved_report *saved, char **ret, const char *path, struct pmud_error *error);
int saved_parse(struct saved_report *ret, const char *text, size_t size, const char *path,
                struct pmud_error *error);

/* Writes or reads all keys of the root but "format" and "version". */
struct slot;
void saved_code(const struct slot *root, struct saved_report *saved);
