#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "client/pmuctl/ask.h"
#include "tests/system/listing.h"
#include "tests/system/watched.h"

volatile struct target_control *target;
int target_memory;
pid_t target_pid;
uint64_t target_file;
volatile struct recorder_entry *entry;

void spin_for(uint64_t ns)
{
        for (uint64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ns; clock_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
                ;
}

void run_round(void)
{
        char mark[] = MARK;

        keep_on_stack(mark);
        entry->watch.capture_from_ns = target->long_from_ns;
        sleep_ms(1);
        spin_for(NS_PER_MS);
        entry->watch.capture_from_ns = 0;
        target->is_watched = entry->watch.is_watched;
        target->n_captures = entry->watch.n_captures;
        target->n_rounds += mark[0] == MARK[0];
}

void *run_rounds(void *unused)
{
        for (entry = own_entry();; run_round()) {
                void (*action)(void) = target->action;

                if (action) {
                        action();
                        target->action = NULL;
                }
        }
        return NULL;
}

void share_file(void)
{
        struct region_file_header *header;

        check_equal(share_by_wire(NULL, make_region_file(&header)), 0);
}

/* Yama, where there is one, would let only an ancestor debug it. */
void be_debuggable(void)
{
        check_call(prctl(PR_SET_DUMPABLE, 1));
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

static void be_target(void *user)
{
        if (user)
                become(*(uid_t *)user);
        be_debuggable();
        share_file();
        get_recorded();
        run_rounds(NULL);
}

static int note_file(struct frame *page, void *id, struct pmud_error *error)
{
        for (size_t i = 0; i < frame_reply(page)->n_region_files; i++)
                *(uint64_t *)id = frame_reply(page)->region_files[i]->id;
        return 0;
}

uint64_t file_of(pid_t pid)
{
        Pmud__Wire__Query query = QUERY(REGIONS);
        uint64_t id = 0;

        query.has_pid = true;
        query.pid = pid;
        check_equal(ask_pages(&(struct options){ 0 }, query, note_file, &id, NULL), 0);
        check(id);
        return id;
}

void await_rounds(unsigned count)
{
        uint32_t end = target->n_rounds + count;

        check_soon(target->n_rounds >= end);
}

void start_target(uid_t *user)
{
        check_call(target_memory = memfd_create("target", 0));
        check_call(ftruncate(target_memory, sizeof(*target)));
        target = mmap(NULL, sizeof(*target), PROT_READ | PROT_WRITE, MAP_SHARED, target_memory, 0);
        check(target != MAP_FAILED);
        target->long_from_ns = 1;
        target_pid = start_child(be_target, user);
        await_rounds(1);
        target_file = file_of(target_pid);
}

void have_target(void (*action)(void))
{
        target->action = action;
        check_soon(!target->action);
}

struct stack_stream *open_stream(void)
{
        struct stack_stream *stream;
        struct pmud_error error;

        if (stack_stream_open(&stream, NULL, &error) < 0)
                fail("%s", error.message);
        return stream;
}

struct stack_stream *watch_target(void)
{
        struct stack_stream *stream = open_stream();
        struct pmud_error error;

        if (stack_stream_watch(stream, target_file, target_pid, &error) < 0)
                fail("%s", error.message);
        return stream;
}

static void add_capture(struct seen *seen, const struct stack_capture *capture)
{
        bool is_marked = memmem(capture + 1, capture->n_bytes, MARK, sizeof(MARK));
        const struct recorder_wait *wait = &capture->wait;

        check_range(capture->n_bytes, 0, STACK_BYTES_MAX);
        check(seen->captures == 0 || capture->head.number >= seen->next_number);
        seen->gaps += seen->captures++ > 0 && capture->head.number != seen->next_number;
        seen->next_number = capture->head.number + 1;
        if (capture->head.kind == STACK_SAMPLE) {
                check(wait->left_ns);
                check_equal(wait->back_ns, wait->left_ns);
                check_equal(wait->woken_ns | wait->argument | wait->flags | wait->waker.token, 0);
                seen->marked_samples += is_marked;
                seen->samples_in_fault += !!(capture->head.flags & STACK_IN_FAULT);
                seen->samples_in_call += capture->call == SYS_clock_gettime;
                return;
        }
        check_range(wait->back_ns - wait->left_ns, RECORDER_SHORT_NS, INT64_MAX);
        seen->marked_waits += is_marked && wait->call == SYS_clock_nanosleep;
        if (!(wait->flags & RECORDER_WAIT_BLOCKED)) {
                check_equal(capture->n_bytes, 0);
                check_bytes(capture->registers, (uint64_t[STACK_REGISTERS]){ 0 }, sizeof(capture->registers));
        }
}

struct seen *take(struct seen *seen, struct stack_stream *stream)
{
        for (const struct stack_record *record; (record = stack_stream_next(stream));) {
                check_equal(record->file, target_file);
                if (record->kind == STACK_NOTE) {
                        seen->notes++;
                        seen->last_span = ((const struct stack_note *)record)->note.span;
                } else if (record->kind == STACK_LOST)
                        seen->lost += record->number;
                else if (record->kind == STACK_REFUSED)
                        seen->refusals++;
                else
                        add_capture(seen, (const struct stack_capture *)record);
        }
        return seen;
}

void await_records(const struct stack_stream *stream, uint64_t end_ns)
{
        uint64_t wake_ns = end_ns, now_ns = clock_ns(CLOCK_MONOTONIC);
        struct pollfd ring = { stack_stream_wait_on(stream, &wake_ns), POLLIN };

        check_call(poll(&ring, 1, wake_ns > now_ns ? (int)((wake_ns - now_ns) / NS_PER_MS) + 1 : 0));
        check(clock_ns(CLOCK_MONOTONIC) < end_ns);
}

void check_captures_come(struct stack_stream *stream)
{
        struct seen seen = { 0 };

        take(&(struct seen){ 0 }, stream);
        take_until(&seen, stream, seen.marked_samples >= ENOUGH && seen.marked_waits >= ENOUGH);
        check_equal(seen.refusals, 0);
}

unsigned check_no_capture_comes(struct stack_stream *stream)
{
        unsigned refusals = take(&(struct seen){ 0 }, stream)->refusals;
        struct seen seen = { 0 };

        await_rounds(ENOUGH);
        check_equal(take(&seen, stream)->captures, 0);
        return refusals + seen.refusals;
}

int watch_with(int socket, int proof)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        Pmud__Wire__Request request = *wire_status_request();

        request.body_case = PMUD__WIRE__REQUEST__BODY_WATCH_STACKS;
        request.watch_stacks = target_file;
        wire_send(socket, &request, proof);
        return pmud_reply_error(wire_receive(socket, &frame), NULL);
}

int open_by_wire(int socket)
{
        Pmud__Wire__Request request = *wire_status_request();

        request.body_case = PMUD__WIRE__REQUEST__BODY_OPEN_STACKS;
        for (;; sleep_ms(2)) {
                CLEANUP(pmud_frame_clear) struct frame frame = { 0 };

                wire_send(socket, &request, -1);
                check_equal(pmud_reply_error(wire_receive(socket, &frame), NULL), 0);
                if (frame.n_fds == 1)
                        return take_fd(&frame.fds[0]);
        }
}
