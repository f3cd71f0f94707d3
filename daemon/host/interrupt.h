/*
 * A client can pass a socket that lingers for as long as it likes, hidden in another socket's queue, and its
 * last close is then the daemon's. A signal ends that wait, so one keeps coming while the daemon serves.
 * Under load this costs no system call for each request, and an idle daemon is not woken.
 */
#pragma once

/* Takes SIGALRM. Without this call, the other two do nothing. They enclose the serving of one request. */
void interrupt_open(void);
void interrupt_begin(void);
void interrupt_end(void);
