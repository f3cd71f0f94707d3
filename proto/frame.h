/* The framing that both ends use: one message and its fds per packet, decoded into a bounded arena. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

#include "base/error.h"
#include "proto/pmud.pb-c.h"

/*
 * The one number for messages, shared pages and the records of a restart. Both ends must have the same. It is
 * not the package's version: raise it when the other end would misread something, and not for a new field.
 * The names of stored fds contain it, so it must be a bare decimal number.
 */
#define PROTOCOL_VERSION 2

#define FRAME_MAX 65536
#define FRAME_REQUEST_MAX 16384
#define FRAME_MAX_FDS 160

/* A received packet. Zero it before its first use. */
struct frame {
        ProtobufCMessage *message;
        int fds[FRAME_MAX_FDS]; /* closed with the frame; a caller that takes one leaves -1 */
        size_t n_fds;
        bool fds_cut; /* more were sent than could be received */
        bool has_sender;
        struct ucred sender; /* with SO_PASSCRED */
        struct frame_block *blocks;
        size_t allocated;
        bool is_fixed; /* its one block is the caller's memory */
};

/*
 * Sends one packet. Never blocks or raises SIGPIPE. -EAGAIN when the peer's queue is full, -EMSGSIZE beyond
 * FRAME_MAX.
 */
int pmud_frame_send(int fd, const ProtobufCMessage *message, const int *fds, size_t n_fds);

/*
 * Receives one packet. Never blocks: -EAGAIN when nothing waits, -ECONNRESET at the end, -EMSGSIZE beyond
 * `limit` bytes and -EBADMSG for junk. It clears the frame first; the caller clears it afterwards, after a
 * failure too.
 */
int pmud_frame_receive(int fd, const ProtobufCMessageDescriptor *type, size_t limit, struct frame *frame);
/* Decodes a message that is in memory already into the frame's arena. */
int pmud_frame_decode(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                      struct frame *frame);
/* Frees the message and closes the fds. */
void pmud_frame_clear(struct frame *frame);

/* Makes the frame use this memory, which is aligned for any type, and never call malloc. */
void pmud_frame_use_memory(struct frame *frame, void *memory, size_t size);
/* Memory that lasts until the frame is cleared; NULL when the arena is spent. */
void *pmud_frame_alloc(struct frame *frame, size_t size);

/* Fails with -EPROTO, for an answer or a page of the daemon's that is not well formed. */
int pmud_fail_protocol(struct pmud_error *error);
/* Fails with -EPROTO, for a program and a daemon whose PROTOCOL_VERSION differs. Either end may say it. */
int pmud_fail_version(struct pmud_error *error, uint32_t of_program, uint32_t of_daemon);
