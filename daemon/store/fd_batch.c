#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"
#include "daemon/store/store.h"

/* Each message takes room in the socket's buffer, and a removal must find room for one more. */
#define MESSAGES_MAX 32

union control {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(FD_BATCH_MAX * sizeof(int))];
};

struct fd_batch *fd_batch_new(void)
{
        struct fd_batch *batch = calloc(1, sizeof(*batch));
        int ends[2];

        if (!batch || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) < 0) {
                free(batch);
                return NULL;
        }
        batch->in = ends[0];
        batch->out = ends[1];
        return batch;
}

static void close_all(const int *fds, size_t count)
{
        for (size_t i = 0; i < count; i++)
                close(fds[i]);
}

void fd_batch_free(struct fd_batch *batch)
{
        close_all(batch->fds, batch->n_fds);
        close(batch->in);
        close(batch->out);
        free(batch);
}

/* Sends the fds from that position on. */
static int send_from(struct fd_batch *batch, size_t first)
{
        size_t count = batch->n_fds - first;
        struct iovec keys = { batch->keys + first, count * sizeof(*batch->keys) };
        union control control;
        struct msghdr message = { .msg_iov = &keys,
                                  .msg_iovlen = 1,
                                  .msg_control = &control,
                                  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

        if (count == 0)
                return 0;
        memset(&control, 0, message.msg_controllen);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(CMSG_DATA(&control.header), batch->fds + first, count * sizeof(int));
        if (sendmsg(batch->in, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
                return -errno;
        batch->n_messages++;
        return 0;
}

/* A reader that gives no room for fds makes the kernel close them. */
static bool drop_message(int out)
{
        return recv(out, NULL, 0, MSG_DONTWAIT) >= 0;
}

/*
 * Replaces the queue with one message. The old ones are dropped even if that cannot be sent, since they may
 * hold a leader that has to close. Dropping them also frees the room that a second try needs.
 */
static int resend_all(struct fd_batch *batch)
{
        size_t old = batch->n_messages;
        int r = send_from(batch, 0);

        for (; old > 0; old--, batch->n_messages--)
                drop_message(batch->out);
        return r < 0 ? send_from(batch, 0) : 0;
}

int fd_batch_add(struct fd_batch *batch, uint64_t key, const int *fds, size_t n_fds)
{
        size_t first = batch->n_fds;
        int r = 0;

        if (batch->n_messages >= MESSAGES_MAX)
                resend_all(batch);
        for (size_t i = 0; r == 0 && i < n_fds; i++) {
                int copy = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);

                if (copy < 0)
                        r = -errno;
                else {
                        batch->keys[batch->n_fds] = key;
                        batch->fds[batch->n_fds++] = copy;
                }
        }
        /* If an earlier failure left the queue empty, send all the items and not only the new one. */
        if (r == 0)
                r = send_from(batch, batch->n_messages > 0 ? first : 0);
        if (r < 0) {
                close_all(batch->fds + first, batch->n_fds - first);
                batch->n_fds = first;
        }
        return r;
}

static size_t item_size(const uint64_t *keys, size_t first, size_t count)
{
        size_t end = first;

        while (end < count && keys[end] == keys[first])
                end++;
        return end - first;
}

void fd_batch_remove(struct fd_batch *batch, uint64_t key)
{
        size_t first = 0;

        while (first < batch->n_fds && batch->keys[first] != key)
                first++;
        if (first == batch->n_fds)
                return;

        size_t size = item_size(batch->keys, first, batch->n_fds);
        int *fds = batch->fds + first;
        close_all(fds, size);
        batch->n_fds -= size;
        memmove(batch->keys + first, batch->keys + first + size, (batch->n_fds - first) * sizeof(key));
        memmove(fds, fds + size, (batch->n_fds - first) * sizeof(*fds));
        resend_all(batch);
}

void fd_batch_read(int out, void (*take)(void *context, uint64_t key, const int *fds, size_t n_fds),
                   void *context)
{
        /* With an offset, each peek goes on to the next message. A daemon that crashed may have moved it. */
        if (setsockopt(out, SOL_SOCKET, SO_PEEK_OFF, &(int){ 0 }, sizeof(int)) < 0)
                return;

        for (;;) {
                uint64_t keys[FD_BATCH_MAX];
                int fds[FD_BATCH_MAX];
                union control control;
                struct iovec bytes = { keys, sizeof(keys) };
                struct msghdr message = { .msg_iov = &bytes,
                                          .msg_iovlen = 1,
                                          .msg_control = &control,
                                          .msg_controllen = sizeof(control) };
                ssize_t size = recvmsg(out, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

                if (size <= 0)
                        return;

                const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
                size_t n_keys = size / sizeof(*keys), n_fds = 0, at = 0;
                if (rights && rights->cmsg_type == SCM_RIGHTS) {
                        n_fds = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
                        n_fds = n_fds < FD_BATCH_MAX ? n_fds : FD_BATCH_MAX;
                        memcpy(fds, CMSG_DATA(rights), n_fds * sizeof(int));
                }
                /*
                 * At its limit on fds the daemon receives only the first ones. An incomplete item is left
                 * out.
                 */
                for (size_t n; at < n_keys && at + (n = item_size(keys, at, n_keys)) <= n_fds; at += n)
                        take(context, keys[at], fds + at, n);
                close_all(fds + at, n_fds - at);
        }
}

void fd_batch_clear(int out)
{
        while (drop_message(out))
                continue;
}
