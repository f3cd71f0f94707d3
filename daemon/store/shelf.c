#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"
#include "daemon/store/shelf.h"

/* Each message takes room in the socket's buffer, and a removal must find room for one more. */
#define MESSAGES_MAX 32

union control {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(SHELF_FDS_MAX * sizeof(int))];
};

struct shelf *shelf_new(void)
{
        struct shelf *shelf = calloc(1, sizeof(*shelf));
        int ends[2];

        if (!shelf || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) < 0) {
                free(shelf);
                return NULL;
        }
        shelf->in = ends[0];
        shelf->out = ends[1];
        return shelf;
}

static void close_all(const int *fds, size_t count)
{
        for (size_t i = 0; i < count; i++)
                close(fds[i]);
}

void shelf_free(struct shelf *shelf)
{
        close_all(shelf->fds, shelf->n_fds);
        close(shelf->in);
        close(shelf->out);
        free(shelf);
}

/* Sends the fds from that position on. */
static int send_from(struct shelf *shelf, size_t first)
{
        size_t count = shelf->n_fds - first;
        struct iovec keys = { shelf->keys + first, count * sizeof(*shelf->keys) };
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
        memcpy(CMSG_DATA(&control.header), shelf->fds + first, count * sizeof(int));
        if (sendmsg(shelf->in, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
                return -errno;
        shelf->n_messages++;
        return 0;
}

/* A reader that gives no room for fds makes the kernel close them. */
static bool drop_message(int out)
{
        return recv(out, NULL, 0, MSG_DONTWAIT) >= 0;
}

/*
 * Replaces the queue with one message. The old ones go even if that cannot be sent, since they may hold a
 * leader that has to close; and that frees what a second try needs.
 */
static int send_afresh(struct shelf *shelf)
{
        size_t old = shelf->n_messages;
        int r = send_from(shelf, 0);

        for (; old > 0; old--, shelf->n_messages--)
                drop_message(shelf->out);
        return r < 0 ? send_from(shelf, 0) : 0;
}

int shelf_add(struct shelf *shelf, uint64_t key, const int *fds, size_t n_fds)
{
        size_t first = shelf->n_fds;
        int r = 0;

        if (shelf->n_messages >= MESSAGES_MAX)
                send_afresh(shelf);
        for (size_t i = 0; r == 0 && i < n_fds; i++) {
                int copy = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);

                if (copy < 0)
                        r = -errno;
                else {
                        shelf->keys[shelf->n_fds] = key;
                        shelf->fds[shelf->n_fds++] = copy;
                }
        }
        /* A queue that a failure has left empty gets its items back. */
        if (r == 0)
                r = send_from(shelf, shelf->n_messages > 0 ? first : 0);
        if (r < 0) {
                close_all(shelf->fds + first, shelf->n_fds - first);
                shelf->n_fds = first;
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

const int *shelf_find(const struct shelf *shelf, uint64_t key)
{
        for (size_t i = 0; i < shelf->n_fds; i++)
                if (shelf->keys[i] == key)
                        return shelf->fds + i;
        return NULL;
}

void shelf_remove(struct shelf *shelf, uint64_t key)
{
        const int *fds = shelf_find(shelf, key);

        if (!fds)
                return;

        size_t first = fds - shelf->fds, size = item_size(shelf->keys, first, shelf->n_fds);
        close_all(fds, size);
        shelf->n_fds -= size;
        memmove(shelf->keys + first, shelf->keys + first + size, (shelf->n_fds - first) * sizeof(key));
        memmove(shelf->fds + first, fds + size, (shelf->n_fds - first) * sizeof(*fds));
        send_afresh(shelf);
}

/* The only other socket that a daemon stores is a command's line, which is a stream. */
bool shelf_is_one(int fd)
{
        int type = 0;

        return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) == 0 &&
               type == SOCK_DGRAM;
}

void shelf_read(int out, void (*take)(void *context, uint64_t key, const int *fds, size_t n_fds),
                void *context)
{
        /* With an offset, each peek goes on to the next message. A daemon that crashed may have moved it. */
        if (setsockopt(out, SOL_SOCKET, SO_PEEK_OFF, &(int){ 0 }, sizeof(int)) < 0)
                return;

        for (;;) {
                uint64_t keys[SHELF_FDS_MAX];
                int fds[SHELF_FDS_MAX];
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
                        n_fds = n_fds < SHELF_FDS_MAX ? n_fds : SHELF_FDS_MAX;
                        memcpy(fds, CMSG_DATA(rights), n_fds * sizeof(int));
                }
                /* At its limit on fds the daemon gets only the first ones, and takes no part of an item. */
                for (size_t n; at < n_keys && at + (n = item_size(keys, at, n_keys)) <= n_fds; at += n)
                        take(context, keys[at], fds + at, n);
                close_all(fds + at, n_fds - at);
        }
}

void shelf_clear(int out)
{
        while (drop_message(out))
                continue;
}
