#include <alloca.h>
#include <stdalign.h>
#include <string.h>

#include "base/util.h"
#include "proto/frame.h"

#define ARENA_MAX (2 << 20)
#define BLOCK_SIZE 960   /* small enough for malloc's per-thread cache */
#define SMALL_FRAME 8192 /* is packed on the stack; any list of events fits */

struct frame_block {
        struct frame_block *next;
        size_t used, size;
        alignas(max_align_t) char data[];
};

union control {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(FRAME_MAX_FDS * sizeof(int))];
};

/* Scopes send and receive inside the program's own free(), so they may not even call that with NULL. */
static void free_if_allocated(void **pointer)
{
        if (*pointer)
                free(*pointer);
}

void *pmud_frame_alloc(struct frame *frame, size_t size)
{
        struct frame_block *block = frame->blocks;

        if (size > ARENA_MAX)
                return NULL;
        size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);

        if (!block || size > block->size - block->used) {
                size_t room = size > BLOCK_SIZE ? size : BLOCK_SIZE;

                if (frame->is_fixed || room > ARENA_MAX - frame->allocated ||
                    !(block = malloc(sizeof(*block) + room)))
                        return NULL;
                *block = (struct frame_block){ .next = frame->blocks, .size = room };
                frame->blocks = block;
                frame->allocated += room;
        }
        block->used += size;
        return block->data + block->used - size;
}

void pmud_frame_use_memory(struct frame *frame, void *memory, size_t size)
{
        pmud_frame_clear(frame);
        frame->blocks = memory;
        frame->is_fixed = true;
        *frame->blocks = (struct frame_block){ .size = size - sizeof(*frame->blocks) };
}

static void *arena_alloc(void *frame, size_t size)
{
        return pmud_frame_alloc(frame, size);
}

static void arena_keep(void *context, void *pointer)
{
}

int pmud_frame_decode(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                      struct frame *frame)
{
        ProtobufCAllocator arena = { arena_alloc, arena_keep, frame };

        frame->message = protobuf_c_message_unpack(type, &arena, size, data);
        return frame->message ? 0 : -EBADMSG;
}

void pmud_frame_clear(struct frame *frame)
{
        for (size_t i = 0; i < frame->n_fds; i++) {
                if (frame->fds[i] < 0)
                        continue;
                /* The last close of a peer's lingering socket would block for as long as the peer likes. */
                setsockopt(frame->fds[i], SOL_SOCKET, SO_LINGER, &(struct linger){ 0 },
                           sizeof(struct linger));
                closep(&frame->fds[i]);
        }
        if (frame->is_fixed)
                frame->blocks->used = 0;
        while (frame->blocks && !frame->is_fixed) {
                struct frame_block *block = frame->blocks;

                frame->blocks = block->next;
                free(block);
        }
        frame->message = NULL;
        frame->n_fds = frame->allocated = 0;
        frame->fds_cut = frame->has_sender = false;
}

int pmud_frame_send(int fd, const ProtobufCMessage *message, const int *fds, size_t n_fds)
{
        size_t size = protobuf_c_message_get_packed_size(message);
        CLEANUP(free_if_allocated) void *large = NULL;
        union control control;

        if (size > FRAME_MAX || n_fds > FRAME_MAX_FDS)
                return -EMSGSIZE;
        if (size > SMALL_FRAME && !(large = malloc(size)))
                return -ENOMEM;

        struct iovec vector = { large ?: alloca(size + 1), size };
        struct msghdr header = { .msg_iov = &vector, .msg_iovlen = 1 };
        protobuf_c_message_pack(message, vector.iov_base);

        if (n_fds > 0) {
                header.msg_control = &control;
                header.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
                memset(&control, 0, header.msg_controllen);
                control.header.cmsg_level = SOL_SOCKET;
                control.header.cmsg_type = SCM_RIGHTS;
                control.header.cmsg_len = CMSG_LEN(n_fds * sizeof(int));
                memcpy(CMSG_DATA(&control.header), fds, n_fds * sizeof(int));
        }
        return sendmsg(fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void take_control(struct msghdr *header, struct frame *frame)
{
        frame->fds_cut = header->msg_flags & MSG_CTRUNC;

        for (struct cmsghdr *c = CMSG_FIRSTHDR(header); c; c = CMSG_NXTHDR(header, c)) {
                size_t size = c->cmsg_len - CMSG_LEN(0);

                if (c->cmsg_level != SOL_SOCKET)
                        continue;
                if (c->cmsg_type == SCM_CREDENTIALS && size == sizeof(frame->sender)) {
                        memcpy(&frame->sender, CMSG_DATA(c), size);
                        frame->has_sender = true;
                }
                for (size_t at = 0; c->cmsg_type == SCM_RIGHTS && at < size; at += sizeof(int)) {
                        int fd;

                        memcpy(&fd, CMSG_DATA(c) + at, sizeof(fd));
                        if ((fd = fd_above_stdio(fd)) >= 0 && frame->n_fds < FRAME_MAX_FDS)
                                frame->fds[frame->n_fds++] = fd;
                        else {
                                frame->fds_cut = true;
                                closep(&fd);
                        }
                }
        }
}

int pmud_frame_receive(int fd, const ProtobufCMessageDescriptor *type, size_t limit, struct frame *frame)
{
        pmud_frame_clear(frame);

        CLEANUP(free_if_allocated) void *allocated = frame->is_fixed ? NULL : malloc(limit);
        void *data = frame->is_fixed ? pmud_frame_alloc(frame, limit) : allocated;
        union control control;
        struct iovec vector = { data, limit };
        struct msghdr header = {
                .msg_iov = &vector,
                .msg_iovlen = 1,
                .msg_control = &control,
                .msg_controllen = sizeof(control),
        };

        if (!data)
                return -ENOMEM;

        ssize_t size = recvmsg(fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (size < 0)
                return -errno;
        take_control(&header, frame);
        /* The end of the stream has neither a sender nor fds, as an empty packet may. */
        if (size == 0)
                return header.msg_controllen > 0 ? -EBADMSG : -ECONNRESET;
        if (header.msg_flags & MSG_TRUNC)
                return -EMSGSIZE;
        return pmud_frame_decode(type, data, size, frame);
}

int pmud_fail_protocol(struct pmud_error *error)
{
        pmud_fail(error, -EPROTO, "protocol",
                  "pmud's answer makes no sense to libpmud %s; check that the socket is pmud's",
                  PMUD_VERSION);
        return -EPROTO;
}

int pmud_fail_version(struct pmud_error *error, uint32_t of_program, uint32_t of_daemon)
{
        return pmud_fail(error, -EPROTO, "version-mismatch",
                         "the program uses protocol %u, and pmud uses protocol %u; %s", of_program, of_daemon,
                         of_program < of_daemon
                                 ? "restart the program, or rebuild it with pmud's own libpmud"
                                 : "restart pmud, or rebuild the program with pmud's own libpmud");
}
