/* libpfm4 detects only the CPU that it runs on. These tables choose its models for any machine. */
#pragma once

#include "base/machine/machine.h"

/* Patterns are the shell's, separated by '|'. In each table the first match holds, and a zero row ends it. */

struct cpu_model {
        const char *cpus;   /* patterns for machine_cpu_id(), with a '-' after it */
        const char *core;   /* libpfm4's models, of which the first that it has is taken */
        const char *uncore; /* the start of its uncore models' names, or NULL */
        const char *pmu;    /* on a hybrid chip, the core PMU that the row is for */
};

struct box_model {
        const char *family; /* in sysfs */
        const char *suffix; /* in libpfm4, before the box's number */
        int packed_filters; /* two 32-bit filter registers make up config1 */
        int same_name;      /* libpfm4 calls each box as sysfs does, and `suffix` is one of them */
};

/* A kind of core of Intel's hybrid chips, as the files that Intel publishes tell it. */
struct core_kind {
        const char *pmu;
        const char *role;  /* in Intel's mapfile.csv */
        const char *files; /* patterns for its files' names */
};

/* libpfm4 gives whole register values; the kernel sets the enable, interrupt and mode bits itself. */
struct control_bits {
        const char *models;
        uint64_t bits;
};

#define INTEL_EVENT_SELECT 0x00ff
#define INTEL_EVENT_CODE 0xffff /* the event select and the unit mask */

/*
 * On Intel's cores, libpfm4 gives event select 0 to names that it has no real code for. These are the only
 * ones that mean the same to every kernel, which puts them on a fixed counter.
 */
struct fixed_code {
        const char *names;
        uint64_t config;
};

/* Where a core's field is, for showing a table's event on a machine that has no driver to tell. */
struct usual_field {
        const char *cpus;
        struct pmu_format format;
};

extern const struct usual_field usual_fields[];
extern const struct cpu_model cpu_models[];
extern const struct box_model box_models[];
extern const struct core_kind core_kinds[];
extern const struct control_bits control_bits[];
extern const struct fixed_code fixed_codes[];

/* The model that has only the few events that Intel keeps the same on every chip. */
#define FALLBACK_MODEL "ix86arch"
