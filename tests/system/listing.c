#include <sys/mman.h>

#include "proto/connection.h"
#include "proto/page.h"
#include "tests/system/listing.h"

#define FILE_SIZE (1 << 20)

static void add_file(struct listed *listed, const Pmud__Wire__Reply *reply, int fd)
{
        CLEANUP(pmud_region_reader_close) struct region_reader reader = { 0 };
        uint64_t budget = reply->memory_quota;
        struct checked_record record;

        check_equal(fcntl(fd, F_GETFL) & O_ACCMODE, O_RDONLY);
        check_equal(pmud_region_reader_open(&reader, fd), 0);
        for (unsigned why = 0; why < N_UNPLACED; why++)
                listed->unplaced += reader.header->unplaced[why];
        while (pmud_region_reader_next(&reader, reply->ticks_hz, &budget, &record) > 0)
                if (!pmud_region_reader_awaits_reset(&reader, record.page_at))
                        listed->spans += pmud_region_reader_page(&reader, record.page_at)->count;
}

static void add_reply(struct listed *listed, const struct frame *frame)
{
        const Pmud__Wire__Reply *reply = frame_reply(frame);
        size_t n_fds = 0;

        check_equal(pmud_reply_error(reply, NULL), 0);
        for (size_t i = 0; i < reply->n_region_files; i++) {
                const Pmud__Wire__RegionFile *row = reply->region_files[i];

                listed->pid = (pid_t)row->pid;
                listed->uid = row->uid;
                if (row->refusal) {
                        listed->refused += row->processes;
                        listed->refusal_rows++;
                        pmud_fail(&listed->refusal, row->refusal->code, row->refusal->reason, "%s",
                                  row->refusal->message);
                        continue;
                }
                check(n_fds < frame->n_fds);
                add_file(listed, reply, frame->fds[n_fds++]);
                listed->files++;
                listed->live_files += !row->ended;
                listed->sums += row->is_sum;
                listed->summed += row->processes;
        }
        check_equal(frame->n_fds, n_fds);
        listed->ends += reply->n_ended_files;
        listed->missed |= reply->missed != NULL;
        listed->next = reply->has_next ? reply->next : 0;
}

static void add_replies(struct listed *listed, int socket, Pmud__Wire__Request *request)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

        wire_send(socket, request, -1);
        do {
                check(wire_receive(socket, &frame));
                add_reply(listed, &frame);
        } while (frame_reply(&frame)->serial == 0);
}

void list_page(struct listed *listed, int socket, Pmud__Wire__Query query)
{
        query.topic = PMUD__WIRE__QUERY__TOPIC__REGIONS;
        query.has_ended = query.ended = query.has_after = true;
        query.after = listed->next;
        add_replies(listed, socket, &REQUEST(QUERY, .query = &query));
}

struct listed list_regions(pid_t pid)
{
        CLEANUP(closep) int socket = wire_connect();
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;
        struct listed listed = { 0 };

        query.has_pid = true;
        query.pid = pid;
        do
                list_page(&listed, socket, query);
        while (listed.next);
        return listed;
}

int watch_regions(bool descendants)
{
        Pmud__Wire__Query query = PMUD__WIRE__QUERY__INIT;
        int socket = wire_connect();

        query.has_watch = query.watch = query.has_descendants = true;
        query.descendants = descendants;
        list_page(&(struct listed){ 0 }, socket, query);
        return socket;
}

void take_news(struct listed *listed, int socket)
{
        add_replies(listed, socket, wire_status_request());
}

int make_region_file(struct region_file_header **header)
{
        int fd = pmud_memfd_create("pmud-test", FILE_SIZE, &(uint64_t){ FILE_SIZE }, NULL);

        check_call(fd);
        check_call(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL));
        *header = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        check(*header != MAP_FAILED);
        (*header)->version = PROTOCOL_VERSION;
        return fd;
}

int share_by_wire(Pmud__Wire__Ref *lease, int fd)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        CLEANUP(closep) int socket = wire_connect();
        Pmud__Wire__Share share = PMUD__WIRE__SHARE__INIT;

        share.lease = lease;
        wire_send(socket, &REQUEST(SHARE, .share = &share), fd);
        check(wire_receive(socket, &frame));
        return pmud_reply_error(frame_reply(&frame), NULL);
}

void run_spans(unsigned count)
{
        while (count-- > 0) {
                struct pmud_span span;

                pmud_span_begin(&span, "work");
                pmud_span_end(&span);
        }
}
