/*
 * A model of the kernel's side of one lease: its events, their pages, and the registers of each kind of core.
 *
 * libpmud runs unchanged above it. An event's fd is a memfd that holds its page, the linker sends read(2) and
 * ioctl(2) here, and the real read instruction faults and is played by trap.c. Nothing counts but
 * model_work(), so every test is an equality.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#define MODEL_KINDS 2
#define MODEL_REGISTERS 12

struct model_pmu {
        uint32_t type;
        unsigned counters; /* general ones */
        unsigned width;
        bool fixed;        /* cycles and instructions may get Intel's fixed counters */
        bool no_interrupt; /* nor a mode filter, as on RISC-V without Sscofpmf */
};

struct model_counts {
        unsigned system_calls;
        unsigned register_reads;
        unsigned switches;   /* times that the thread's events left the PMU */
        unsigned wraps_lost; /* whole ranges that the kernel's own counts lack */
};

extern struct model_counts model;

/* The thread starts on the first kind of core. Skips the test where the read instruction does not fault. */
void model_boot(const struct model_pmu *pmus, unsigned count);
/*
 * A new, disabled event that counts `rate` for each unit of work. Fails the test if the kernel would
 * refuse.
 */
int model_open(const struct perf_event_attr *attr, unsigned kind, unsigned rate);

/* The thread runs in user mode. */
void model_work(uint64_t units);
/* A context switch, after which each event has another register. */
void model_reschedule(void);
/* The usual context switch, after which each event has the same register and another offset. */
void model_switch_in_place(void);
/* From here on, each event has the same register whenever it runs. */
void model_keep_registers(void);
void model_migrate(unsigned kind);
/* An outsider takes that kind's counters, or gives them back. A group that finds them taken goes to ERROR. */
void model_take(unsigned kind, bool taken);
/* Root turns user access off or on, and the pages go on naming their registers. */
void model_allow(bool allowed);
/* The page of the n-th event that was opened. */
struct perf_event_mmap_page *model_page(unsigned event);

/* What the instruction would return; false if it would fault. */
bool model_register(uint32_t index, uint64_t *value);
