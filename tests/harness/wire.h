/* The protocol without the library, for cases that ask what libpmud never would. */
#pragma once

#include "proto/frame.h"
#include "tests/harness/harness.h"

#define ADMIT_ALL "[allow]\nlease = all\nfeeds = all\n"

/* For a case that is root: starts a daemon of its own, which the case and its commands use from now on. */
pid_t start_daemon(const char *configuration);

const char *wire_socket_path(void);
int wire_connect(void);

/* Sends the request, with `fd` unless that is -1. */
void wire_send(int socket, Pmud__Wire__Request *request, int fd);
/* Waits for a reply, and returns NULL if the daemon hangs up. The frame holds it and its fds. */
const Pmud__Wire__Reply *wire_receive(int socket, struct frame *frame);

int wire_note_page(void);
void wire_send_open(int socket, const char *events, pid_t tid);
/* Both steps of an open. Returns the grant or the refusal. */
const Pmud__Wire__Reply *wire_open(int socket, const char *events, pid_t tid, struct frame *frame);
/* Fills in an answer to the challenge, which must outlive it. */
void wire_prepare_answer(Pmud__Wire__Request *request, Pmud__Wire__Answer *answer,
                         const Pmud__Wire__Reply *challenge);

Pmud__Wire__Request *wire_status_request(void);
const Pmud__Wire__Status *wire_status(int socket, struct frame *frame);
/* How many leases the daemon holds, for all users. */
unsigned leases_held(void);
