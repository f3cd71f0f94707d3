/* A real pmud on a scratch socket, for cases of the boards' harness. It ends with its case. */
#pragma once

#include "tests/harness/leases.h"
#include "tests/harness/wire.h"

#define TSC "msr/tsc/"
#define ALICE 61001
#define BOB 61002

/* Natively a case stays the user who runs the tests. */
#define SYSTEM_CASE(function) CASE(function, AS_ROOT)

extern pid_t daemon_pid;

/* run_cases, with a scratch folder around it. $PMUD names the daemon. */
int run_system_cases(int argc, char **argv, const struct test_case *cases, size_t n_cases);

/*
 * Everyone may do everything, within `policy`. `prepare` (or NULL) runs in the daemon's process first. The
 * recorder is off unless `policy` turns it on, since its fds come and go in the background.
 */
void spawn_instance(const char *policy, void (*prepare)(void));
void await_instance(void);
void start_instance(void);
/* It must end well, which a sanitizer's finding prevents. */
void stop_instance(void);

/* Up to five daemons, one after another, under tests/harness/fd_store.py. */
void start_with_fd_store(void);
void start_policy_with_fd_store(const char *policy);
/* The pid of the n-th of those, once it is ready. */
pid_t nth_daemon(unsigned n);
/* Kills the n-th, and waits for the next. */
void crash_daemon(unsigned n);

/* These skip the case where the kernel or the machine would not let it count. */
void need_own_counts(void);
void need_tsc_feed(void);
bool has_tsc_feed(void);

/* Valid until the next call. */
const Pmud__Wire__Status *daemon_status(void);
/* A process's fds, or only those whose link holds `kind`. */
unsigned count_fds(pid_t pid, const char *kind);
/* Its mappings of counters and shared pages. */
unsigned count_pages(pid_t pid);
/* A number in /proc/PID/status. */
uint64_t process_status(pid_t pid, const char *key);

/* All that the daemon holds for clients, by its own account and by the kernel's. */
struct balance {
        char text[512];
};

struct balance daemon_balance(void);
/* Waits for the daemon to notice what has ended. */
#define check_balance(wanted) check_balance_at(__FILE__, __LINE__, (wanted).text)
void check_balance_at(const char *file, int line, const char *wanted);

/* A new lease must be granted, and count. */
void check_served(void);
