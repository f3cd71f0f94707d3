/*
 * The recorder: a BPF program that keeps, for each thread of a process with scopes, its totals and its latest
 * waits, in tables that only that process maps (proto/recorder.h).
 *
 * The program is loaded when the daemon starts, and attached while some process needs it. One socket holds
 * its hooks, and goes into the fd store, so the counts go on during a restart.
 */
#pragma once

#include "daemon/store/exchange.h"

struct viewer;

/* Sets up `broker->recorder`, with what the last daemon left. That the kernel refuses it is no failure. */
int recorder_open(struct broker *broker, struct saved_entries *entries);
/* The rest also take a broker whose recorder was never opened. */
void recorder_close(struct broker *broker);
/* Starts or stops it, as the broker's policy now says. */
void recorder_apply_policy(struct broker *broker);

/*
 * Answers with the caller's table of that number, or with `retry_ms`, or with a `note` that says why there is
 * none. `gid` is that of the caller's connection.
 */
void recorder_give_table(struct exchange *exchange, gid_t gid, unsigned number);
int recorder_resolve(struct exchange *exchange, const Pmud__Wire__Resolve *resolve);

/* `*own` is the connection's viewer, which is NULL at first. This answers with its ring, or with `retry_ms`.
 */
int recorder_open_stacks(struct exchange *exchange, struct viewer **own);
/* Sends the viewer that process's stacks, if the request's fd proves its right to debug it. */
int recorder_watch_stacks(struct exchange *exchange, struct viewer *viewer, uint64_t file, pid_t pid);
/* Takes NULL too. */
void recorder_close_stacks(struct broker *broker, struct viewer *viewer);

void recorder_add_status(const struct broker *broker, Pmud__Wire__Status *status);
