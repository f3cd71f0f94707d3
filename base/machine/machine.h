/*
 * The PMUs and CPUs of one machine, from sysfs and the device tree. Nothing is read but the machine's root:
 * "/", or a folder that holds a captured sys/ and proc/.
 *
 *   box      one of several identical PMUs outside the cores, such as uncore_imc_3
 *   family   all the boxes of one kind, such as uncore_imc
 *   term     a value for a field of an event's encoding: "umask=0x03"
 */
#pragma once

#include <dirent.h>

#include "base/cpus.h"
#include "base/error.h"

#define PMUS_PATH "sys/bus/event_source/devices"
#define CPUS_PATH "sys/devices/system/cpu"

#define CPU_ID_MAX 96
#define EVENT_NAME_MAX 255 /* bytes in one event as typed */
#define ALIAS_TEXT_MAX 512 /* bytes in an alias's terms */

enum pmu_kind {
        PMU_CORE,
        PMU_UNCORE, /* also per-CPU units outside the core PMU, such as msr */
        PMU_SOFTWARE,
};

enum {
        PMU_IN_SYSFS = 1 << 0,
        PMU_IN_TREE = 1 << 1,
};

/* A named field of the encoding. A value's bits fill the mask's, lowest first. */
struct pmu_format {
        char *name;
        unsigned word; /* 0 is config, 1 config1, 2 config2 */
        uint64_t mask; /* 0: a field that cannot be set */
};

/* A name for a list of terms. */
struct pmu_alias {
        char *name;
        char *terms;       /* "event=0x04,umask=0x03" */
        char *unit;        /* or NULL */
        char *description; /* or NULL */
        double scale;
        bool snapshot;
        bool per_package;
};

/* One row of a `riscv,pmu` table. */
struct pmu_route {
        enum {
                ROUTE_SELECTOR, /* SBI event `first` is programmed as `selector` */
                ROUTE_EVENTS,   /* SBI events `first` to `last` may use `counters` */
                ROUTE_RAW,      /* raw events with (config & mask) == selector may use `counters` */
        } kind;
        uint32_t first, last, counters;
        uint64_t selector, mask;
};

struct pmu {
        char *name;
        char *family; /* the name without its box number */
        enum pmu_kind kind;
        unsigned sources; /* where it was found: PMU_IN_SYSFS, PMU_IN_TREE or both */
        bool has_type;    /* false: no driver, so nothing can be opened on it */
        uint32_t type;
        bool traces;      /* tracepoints, probes, breakpoints, trace and sampling units: pmud refuses them */
        bool per_core;    /* reading it interrupts every core */
        bool has_cpumask; /* `cpus` holds one CPU per domain; else every CPU that the PMU covers */
        bool resets_box;  /* opening or closing one event upsets the box's others */
        uint64_t ceiling; /* the count at which a counter stops instead of wrapping, or 0 */
        struct cpus cpus;
        char *compatible;          /* or NULL */
        const char *kernel_option; /* what a PMU without a driver needs, or NULL */
        char *node;                /* its path in the device tree, or NULL */
        const char *model;         /* "SiFive U54" where the tree names only the chip, or NULL */
        char identifier[32];       /* the hardware's version, from the driver, or "" */
        unsigned counters;         /* programmable counters as the device tree tells them; 0 if it does not */
        struct pmu_format *formats;
        size_t n_formats;
        struct pmu_alias *aliases; /* in name_compare()'s order */
        size_t n_aliases;
        struct pmu_route *routes;
        size_t n_routes;
};

/* Whether the PMU serves several cores, and one CPU reads it for all of them. */
static inline bool pmu_is_shared(const struct pmu *pmu)
{
        return pmu && pmu->kind == PMU_UNCORE && pmu->has_cpumask && !pmu->per_core;
}

struct cpu_topology {
        int socket, die;
};

struct machine {
        struct pmu **pmus; /* by kind, family and name */
        size_t n_pmus;
        struct cpus online;
        struct cpu_topology *topology; /* by CPU number */
        size_t n_places;
        char *root; /* NULL when only a device tree was given */
        bool live;  /* this is the machine that we run on */
        uint64_t fingerprint;
        void (*warn)(void *context, const char *message);
        void *context;
};

/* Where a machine is read from. */
struct machine_source {
        const char *sysroot; /* holds sys/ and proc/; NULL is "/", unless `dtb` alone is given */
        const char *dtb;
        /* Gets each warning as one line. It is kept with its context, since event files are read later. */
        void (*warn)(void *context, const char *message);
        void *context;
};

int machine_load(struct machine **ret, const struct machine_source *source, struct pmud_error *error);
void machine_free(struct machine *machine);

/* Whether the online CPUs, the set of PMUs or a PMU's CPUs are no longer what was loaded. */
bool machine_changed(const struct machine *machine);

const struct pmu *machine_find_pmu(const struct machine *machine, const char *name);
/* The socket of a CPU (its chip on POWER); 0 where the machine does not say. */
int machine_socket(const struct machine *machine, int cpu);
int machine_die(const struct machine *machine, int cpu);
/*
 * The model of a core PMU's CPUs, spelt as in perf's mapfile.csv: "GenuineIntel-6-4F-1", a MIDR, a PVR,
 * RISC-V's three numbers, or an IBM Z's type. Reads the root on every call; false, and "", if that does not
 * tell.
 */
bool machine_cpu_id(const struct machine *machine, const struct pmu *core, char id[CPU_ID_MAX]);
/* Whether an id of machine_cpu_id(), with a '-' added, fits patterns such as "GenuineIntel-6-55-*". */
bool cpu_id_matches(const char *patterns, const char *id);
/* Reads an Arm CPU's MIDR_EL1 from sysfs. */
bool machine_read_midr(const struct machine *machine, int cpu, uint64_t *midr);
/*
 * A kernel module that drives PMUs of this machine's processor and is not loaded, or NULL. With a `pmu`, only
 * a module that would add a PMU of that name.
 */
const char *machine_missing_module(const struct machine *machine, const char *pmu);
void machine_warn(const struct machine *machine, const char *format, ...) PRINTF(2, 3);

/* Both lookups ignore case. config, config1 and config2 are fields of every PMU. */
const struct pmu_format *pmu_find_format(const struct pmu *pmu, const char *name);
const struct pmu_alias *pmu_find_alias(const struct pmu *pmu, const char *name);

/* All the bits that the PMU's fields cover in config (word 0), config1 or config2. */
uint64_t pmu_format_bits(const struct pmu *pmu, unsigned word);

/* The bits that a format field takes in config, config1 and config2. False if the PMU has no such field. */
bool pmu_field_mask(const struct pmu *pmu, const char *field, uint64_t mask[3]);

/* Opens a file or folder under the machine's root. Returns the fd or a negative errno. */
int machine_open(const struct machine *machine, const char *path, int flags);
/* Reads a one-line file under the machine's root. False if it is absent or empty. */
bool machine_read(const struct machine *machine, const char *path, char *text, size_t size);

/* Reads to the end, and adds a NUL that `size` does not count. -EFBIG beyond `most` bytes. Free `*ret`. */
int file_read_all(int fd, size_t most, char **ret, size_t *size);

/* A folder's entries in version order, without hidden ones. An absent folder has none. */
struct dir_listing {
        struct dirent **entries;
        int count;
};

int dir_listing_read(struct dir_listing *listing, int dir, const char *path);
void dir_listing_clear(struct dir_listing *listing);
