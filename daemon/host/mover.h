/*
 * Before Linux 6.2 a thread keeps its software and hardware events apart. A leader is a software event, so
 * its first counter makes the kernel move it over, and perf_event_open sleeps for an RCU grace period
 * meanwhile: 10 ms or more. No other leader would do, since a hardware event would take a counter.
 *
 * A "mover" takes that sleep on a thread of its own. It opens a leader for each kind of core, and adds a
 * counter that it closes again. The leader stays where it was moved to, and takes further counters at once.
 *
 * The kernel sleeps as long for the machine's first event on a thread, so a mover also runs before the
 * request opens any other.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <systemd/sd-event.h>

struct mover;

bool mover_is_needed(void);

/* For leaders on that thread. NULL without memory. */
struct mover *mover_new(pid_t tid);
/* Asks for a leader on that kind of core. `counter` is any event of its PMU. */
void mover_add(struct mover *mover, unsigned kind, const struct perf_event_attr *counter);
/* Unless this fails, the loop calls `on_done` later. */
int mover_start(struct mover *mover, sd_event *loop, void (*on_done)(void *context), void *context);
bool mover_is_running(const struct mover *mover);
/* The leader's fd, which stays the mover's. -1 if it has none for that thread and kind, or is NULL. */
int mover_leader(const struct mover *mover, pid_t tid, unsigned kind);
/* Waits for it, if it is running. */
void mover_free(struct mover *mover);
