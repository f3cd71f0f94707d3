/* The framing, over a socket pair. Every test ends with as many fds as it began with. */
#include <fcntl.h>
#include <stdalign.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "proto/frame.h"
#include "tests/harness/harness.h"
#include "tests/harness/random.h"

static int pair[2], spare;
static unsigned fds_before;
static struct frame frame;

static unsigned count_fds(void)
{
        unsigned count = 0;

        for (int fd = 0; fd < 1024; fd++)
                count += fcntl(fd, F_GETFD) >= 0;
        return count;
}

static void reset(void)
{
        fds_before = count_fds();
        spare = eventfd(0, 0);
        check_call(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
}

static void finish(void)
{
        pmud_frame_clear(&frame);
        closep(&pair[0]);
        closep(&pair[1]);
        closep(&spare);
        check_equal(count_fds(), fds_before);
}

static int send_note(size_t length, size_t n_fds)
{
        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        CLEANUP(freep) char *note = calloc(1, length + 1);
        int fds[FRAME_MAX_FDS + 1];

        for (size_t i = 0; i < n_fds; i++)
                fds[i] = spare;
        reply.serial = 7;
        reply.note = memset(note, 'x', length);
        return pmud_frame_send(pair[0], &reply.base, fds, n_fds);
}

static int receive(size_t limit)
{
        return pmud_frame_receive(pair[1], &pmud__wire__reply__descriptor, limit, &frame);
}

/* Past pmud_frame_send, which would refuse. */
static void send_bytes(const void *data, size_t size, size_t n_fds)
{
        CLEANUP(freep) struct cmsghdr *control = calloc(1, CMSG_SPACE(n_fds * sizeof(int)));
        struct msghdr header = { .msg_iov = &(struct iovec){ (void *)data, size },
                                 .msg_iovlen = 1,
                                 .msg_control = control,
                                 .msg_controllen = CMSG_SPACE(n_fds * sizeof(int)) };

        control->cmsg_len = CMSG_LEN(n_fds * sizeof(int));
        control->cmsg_level = SOL_SOCKET;
        control->cmsg_type = SCM_RIGHTS;
        for (size_t i = 0; i < n_fds; i++)
                memcpy(CMSG_DATA(control) + i * sizeof(int), &spare, sizeof(int));
        check_equal(sendmsg(pair[0], &header, 0), size);
}

static void test_messages_of_any_size_arrive_with_their_fds(void)
{
        for (int i = 0; i < 500; i++) {
                size_t length = i < 100 ? 450U + i : random_below(FRAME_MAX - 8);
                size_t n_fds = i == 0 ? FRAME_MAX_FDS : random_below(4);

                check_equal(send_note(length, n_fds), 0);
                check_equal(receive(FRAME_MAX), 0);
                check_equal(strlen(((Pmud__Wire__Reply *)frame.message)->note), length);
                check(frame.n_fds == n_fds && !frame.fds_cut && !frame.has_sender);
                check(n_fds == 0 || fcntl(frame.fds[n_fds - 1], F_GETFD) == FD_CLOEXEC);
        }
}

static void test_too_much_is_not_sent(void)
{
        check_equal(send_note(FRAME_MAX, 0), -EMSGSIZE);
        check_equal(send_note(1, FRAME_MAX_FDS + 1), -EMSGSIZE);
        check_equal(receive(FRAME_MAX), -EAGAIN);
}

static void test_a_bad_packet_leaves_no_fd_and_spoils_no_other(void)
{
        check_equal(send_note(FRAME_REQUEST_MAX, 3), 0);
        send_bytes("\xff\xff\xff", 3, 3);
        send_bytes("\x10\x01", 2, 3); /* no serial */
        send_bytes("\x08\x01", 2, 250);
        check_equal(send_note(1, 0), 0);

        check_equal(receive(FRAME_REQUEST_MAX), -EMSGSIZE);
        check_equal(receive(FRAME_REQUEST_MAX), -EBADMSG);
        check_equal(receive(FRAME_REQUEST_MAX), -EBADMSG);
        check_equal(receive(FRAME_REQUEST_MAX), 0);
        check(frame.fds_cut && frame.n_fds == FRAME_MAX_FDS);
        check_equal(receive(FRAME_REQUEST_MAX), 0);
        check(!frame.fds_cut);
}

static void test_fds_that_cannot_be_received_are_told_of(void)
{
        struct rlimit limit;

        check_equal(send_note(1, 100), 0);
        check_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
        check_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 50, limit.rlim_max }), 0);
        int r = receive(FRAME_MAX);
        check_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
        check(r == 0 && frame.fds_cut && frame.n_fds < 50);
}

static void test_a_full_queue_and_a_closed_peer_neither_block_nor_signal(void)
{
        int r;

        while ((r = send_note(1000, 0)) == 0)
                continue;
        check_equal(r, -EAGAIN);
        check_equal(shutdown(pair[0], SHUT_WR), 0);
        check_equal(send_note(1, 0), -EPIPE);
        while ((r = receive(FRAME_MAX)) == 0)
                continue;
        check_equal(r, -ECONNRESET);
}

static void test_the_sender_is_known(void)
{
        check_equal(setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)), 0);
        check_equal(send_note(1, FRAME_MAX_FDS), 0);
        check_equal(receive(FRAME_MAX), 0);
        check(frame.has_sender && frame.sender.pid == getpid() && !frame.fds_cut);
}

static void test_an_empty_packet_is_junk_and_not_the_end(void)
{
        send_bytes("", 0, 2);
        check_equal(receive(FRAME_MAX), -EBADMSG);
        check_equal(frame.n_fds, 2);

        check_equal(setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)), 0);
        send_bytes("", 0, 0);
        closep(&pair[0]);
        check_equal(receive(FRAME_MAX), -EBADMSG);
        check_equal(receive(FRAME_MAX), -ECONNRESET);
}

static void test_a_small_packet_cannot_take_much_memory(void)
{
        static char packet[FRAME_MAX] = "\x08\x01";
        size_t size = 2;

        /* Holdings, each of 6 bytes here and of a struct when decoded. */
        for (; size + 6 <= sizeof(packet); size += 6)
                memcpy(packet + size, (char[]){ 0x4a, 4, 0x08, 1, 0x12, 0 }, 6);
        check_equal(pmud_frame_decode(&pmud__wire__reply__descriptor, packet, 602, &frame), 0);
        check_equal(((Pmud__Wire__Reply *)frame.message)->n_holdings, 100);
        check_equal(pmud_frame_decode(&pmud__wire__reply__descriptor, packet, size, &frame), -EBADMSG);
        check_range(frame.allocated, 1, 2 << 20);
}

static void test_the_arena_gives_aligned_and_separate_memory(void)
{
        unsigned char *pieces[256];
        size_t sizes[256];

        check(!pmud_frame_alloc(&frame, SIZE_MAX));
        for (int i = 0; i < 256; i++) {
                sizes[i] = 1 + random_below(UINT64_C(1) << random_below(12));
                pieces[i] = memset(pmud_frame_alloc(&frame, sizes[i]), i, sizes[i]);
                check_equal((uintptr_t)pieces[i] % alignof(max_align_t), 0);
        }
        for (int i = 0; i < 256; i++)
                check(pieces[i][0] == i && pieces[i][sizes[i] - 1] == i);
}

int main(int argc, char **argv)
{
        const struct test_case cases[] = {
                UNIT_CASE_WITH(test_messages_of_any_size_arrive_with_their_fds, reset, finish),
                UNIT_CASE_WITH(test_too_much_is_not_sent, reset, finish),
                UNIT_CASE_WITH(test_a_bad_packet_leaves_no_fd_and_spoils_no_other, reset, finish),
                UNIT_CASE_WITH(test_fds_that_cannot_be_received_are_told_of, reset, finish),
                UNIT_CASE_WITH(test_a_full_queue_and_a_closed_peer_neither_block_nor_signal, reset, finish),
                UNIT_CASE_WITH(test_the_sender_is_known, reset, finish),
                UNIT_CASE_WITH(test_an_empty_packet_is_junk_and_not_the_end, reset, finish),
                UNIT_CASE_WITH(test_a_small_packet_cannot_take_much_memory, reset, finish),
                UNIT_CASE_WITH(test_the_arena_gives_aligned_and_separate_memory, reset, finish),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
