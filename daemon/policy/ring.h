/*
 * The method "ring", by which a thread reads events of the operating system with no system call. This file
 * does no I/O.
 *
 * A software event has no register, but it can be told to write a record with its total at each count. Its
 * thread maps the ring of those records read-only, so that the kernel overwrites them and never drops one,
 * and reads the newest. The "clock" is task-clock by the same means: an event that writes down each context
 * switch (struct pmud_switch), from which the thread knows how long it had run when it last came back.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

/* The kernel's page for the event, and one of records. */
#define RING_PAGES 2

/* Whether the kernel adds to this event by ones, so that a record for each time is a record for each count.
 */
bool ring_can_count(const struct perf_event_attr *attr);
/* Makes a counting event write those records. */
void ring_attr_count(struct perf_event_attr *attr);
/* The clock's kernel event. */
struct perf_event_attr ring_attr_clock(void);
/* For the leader and every other event of a group that holds rings. */
void ring_attr_join(struct perf_event_attr *attr);

/* Whether clock_gettime needs no system call under the clocksource of that name. */
bool ring_clocksource_is_inline(const char *name);
