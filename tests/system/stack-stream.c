/* What the recorder sends a viewer of stacks. */
#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/harness/root.h"
#include "tests/system/watched.h"

static void samples_and_waits_have_the_stack(void)
{
        struct seen seen = { 0 };

        start_recorder();
        become(ALICE);
        start_target(NULL);
        check(!target->is_watched);

        struct stack_stream *stream = watch_target();
        take_until(&seen, stream,
                   seen.marked_samples >= ENOUGH && seen.marked_waits >= ENOUGH && seen.samples_in_call > 0);
        check(target->is_watched);
        check_equal(daemon_status()->stack_viewers, 1);
}

static void only_long_spans_are_captured(void)
{
        start_recorder();
        start_target(NULL);

        struct stack_stream *stream = watch_target();
        for (int i = 0; i < 2; i++) {
                target->long_from_ns = i == 0 ? 0 : UINT64_MAX;
                await_rounds(2);
                check_no_capture_comes(stream);
        }
        target->long_from_ns = 1;
        check_captures_come(stream);
}

static void *run_rounds_alone(void *main_thread)
{
        pthread_join(*(pthread_t *)main_thread, NULL);
        target->action = NULL;
        return run_rounds(NULL);
}

static void end_main_thread(void)
{
        static pthread_t main_thread, other;

        main_thread = pthread_self();
        check_equal(pthread_create(&other, NULL, run_rounds_alone, &main_thread), 0);
        pthread_exit(NULL);
}

static void a_process_is_watched_after_its_main_thread_has_ended(void)
{
        start_recorder();
        become(ALICE);
        start_target(NULL);
        have_target(end_main_thread);
        check_captures_come(watch_target());
}

static void run_rounds_below_a_hole(void)
{
        char mark[] = MARK;
        size_t page = getpagesize();
        char *buffer = alloca(2 * page);

        check_call(madvise(buffer + -(uintptr_t)buffer % page, page, MADV_DONTNEED));
        for (entry->watch.capture_from_ns = 1;; target->n_rounds++) {
                keep_on_stack(mark);
                sleep_ms(1);
                spin_for(NS_PER_MS);
        }
}

static void the_copy_goes_on_above_an_untouched_page(void)
{
        if (getpagesize() > STACK_BYTES_MAX / 4)
                skip("a page is too large for a copy to span one");
        start_recorder();
        start_target(NULL);
        target->action = run_rounds_below_a_hole;
        await_rounds(2);
        check_captures_come(watch_target());
}

static void fault_for_good(void)
{
        const size_t size = 1 << 20;
        char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        for (entry->watch.capture_from_ns = 1;; madvise(pages, size, MADV_DONTNEED))
                for (size_t i = 0; i < size; i += getpagesize())
                        pages[i] = 1;
}

static void a_sample_says_that_it_was_in_a_fault(void)
{
        struct seen seen = { 0 };

        start_recorder();
        start_target(NULL);
        target->action = fault_for_good;

        struct stack_stream *stream = watch_target();
        take_until(&seen, stream, seen.samples_in_fault >= ENOUGH);
}

/* The scheduler's tick is less frequent than the samples, so a count that had them would exceed their number.
 */
static void spin_with_few_interrupts(void)
{
        const unsigned n_samples = 200;
        uint64_t before = entry->interrupts;

        entry->watch.capture_from_ns = 1;
        spin_for(n_samples * STACK_SAMPLE_NS);
        note("%ju interrupts in the time of %u samples", (uintmax_t)(entry->interrupts - before), n_samples);
        check_range(entry->interrupts - before, 0, n_samples - 1);
}

static void samples_are_not_counted_as_interrupts(void)
{
        start_recorder();
        start_target(NULL);
        check_captures_come(watch_target());
        have_target(spin_with_few_interrupts);
}

/* The service gives up CAP_SYS_ADMIN at this level of perf_event_paranoid. */
static void guest_the_service_has_the_rights_for_stacks(void)
{
        const struct group *pmu = getgrnam("pmu");

        root_set("/proc/sys/kernel/perf_event_paranoid", "2");
        output_of("systemctl restart pmud");
        check(pmu);
        check_call(setgroups(1, &pmu->gr_gid));
        check_call(setgid(NOBODY));
        check_call(setuid(NOBODY));
        start_target(NULL);
        check_captures_come(watch_target());
}

static void write_note_of(enum span_note_kind kind, uint64_t blocked)
{
        entry->watch.notes[entry->watch.n_notes % RECORDER_NOTES] =
                (struct span_note){ entry->watch.n_notes + 1, .kind = kind, .blocked = blocked };
        entry->watch.n_notes++;
}

static void write_note(void)
{
        write_note_of(SPAN_NOTE_PIECE, 0);
}

static void write_many_notes(void)
{
        for (unsigned i = 0; i < 100; i++)
                write_note();
}

static void write_note_and_exit(void)
{
        write_note();
        syscall(SYS_exit_group, 0);
}

static void write_note_and_exec(void)
{
        write_note();
        execl("/bin/sleep", "sleep", "1000", NULL);
}

static void each_note_comes_or_is_counted(void)
{
        void (*const ends[])(void) = { write_note_and_exit, write_note_and_exec };

        start_recorder();
        for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
                struct seen seen = { 0 };

                start_target(NULL);
                target->long_from_ns = 0;
                have_target(write_note); /* for nobody */

                struct stack_stream *stream = watch_target();
                await_rounds(2);
                have_target(write_many_notes);
                take_until(&seen, stream, seen.last_span == 101);
                check_equal(seen.notes + seen.lost, 100);
                target->action = ends[i];
                take_until(&seen, stream, seen.last_span == 102);
                check_equal(seen.notes + seen.lost, 101);
        }
}

/* No span of this target becomes long, so the stream has only the notes that a case has it write. */
static struct stack_stream *watch_without_captures(void)
{
        start_recorder();
        start_target(NULL);
        target->long_from_ns = 0;
        await_rounds(2);

        struct stack_stream *stream = watch_target();
        await_rounds(2);
        return stream;
}

/* The second note mostly wakes nobody, since it follows the first too soon. */
static void a_look_at_an_empty_ring_does_not_cancel_the_next(void)
{
        struct stack_stream *stream = watch_without_captures();
        struct seen seen = { 0 };

        for (unsigned n_notes = 1; n_notes <= ENOUGH; n_notes++) {
                target->action = write_note;
                take_until(&seen, stream, seen.notes == n_notes);
                take(&seen, stream);
                check_soon(!target->action);
        }
}

static void note_running(void)
{
        write_note_of(SPAN_NOTE_SLOW, 0);
}

static void note_blocking(void)
{
        write_note_of(SPAN_NOTE_SLOW, 1);
}

/* poll(2) would find an unread record by itself. An epoll has an event only after a wake-up. */
static void only_an_urgent_record_wakes_the_viewer(void)
{
        struct epoll_event event = { EPOLLIN };
        uint64_t wake_ns = UINT64_MAX;
        int epoll = epoll_create1(EPOLL_CLOEXEC);
        struct stack_stream *stream = watch_without_captures();
        struct seen seen = { 0 };

        check_call(epoll_ctl(epoll, EPOLL_CTL_ADD, stack_stream_wait_on(stream, &wake_ns), &event));
        have_target(note_running);
        await_rounds(ENOUGH);
        check_equal(epoll_wait(epoll, &event, 1, 0), 0);
        check_equal(take(&seen, stream)->notes, 1);
        stack_stream_wait_on(stream, &wake_ns);
        check_equal(wake_ns, UINT64_MAX);

        have_target(note_blocking);
        check_equal(epoll_wait(epoll, &event, 1, PATIENCE_MS), 1);
}

/* Freeing this memory takes many samples' time, during which the thread no longer has it. */
static void fill_memory_in_long_span(void)
{
        check(mmap(NULL, 64 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) !=
              MAP_FAILED);
        entry->watch.capture_from_ns = 1;
}

static void exit_in_long_span(void)
{
        fill_memory_in_long_span();
        _exit(0);
}

static void exec_in_long_span(void)
{
        fill_memory_in_long_span();
        execl("/bin/true", "true", NULL);
}

static void an_exit_or_exec_in_a_long_span_is_no_refusal(void)
{
        void (*const ends[])(void) = { exit_in_long_span, exec_in_long_span };

        start_recorder();
        for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
                start_target(NULL);

                struct stack_stream *stream = watch_target();
                target->action = ends[i];
                check_call(waitpid(target_pid, NULL, 0));
                check_equal(take(&(struct seen){ 0 }, stream)->refusals, 0);
        }
}

static void run_deep_rounds(void)
{
        volatile char deep[STACK_BYTES_MAX];

        for (size_t i = 0; i < sizeof(deep); i++)
                deep[i] = 1;
        /* Each round has a wait of the full size. */
        for (unsigned i = 0; i < STACK_RING_SIZE / STACK_BYTES_MAX + ENOUGH; i++) {
                entry->watch.capture_from_ns = 1;
                leave_cpu();
        }
        write_note();
}

static void a_full_ring_leaves_a_gap_and_room_for_notes(void)
{
        struct seen seen = { 0 };

        start_recorder();
        start_target(NULL);

        struct stack_stream *stream = watch_target();
        have_target(run_deep_rounds);
        await_rounds(1);
        check_equal(take(&seen, stream)->notes, 1);
        take_until(&seen, stream, seen.gaps > 0);
}

static void refusals_say_why(void)
{
        struct stack_stream *stream;
        struct pmud_error error;

        start_recorder();
        start_target(NULL);
        for (unsigned i = 0; i < 4; i++)
                check_captures_come(watch_target());
        stream = open_stream();
        check_equal(stack_stream_watch(stream, target_file, target_pid, &error), -ENOSPC);
        check_contains(error.message, "4 viewers take the stacks");

        share_file();
        check_equal(stack_stream_watch(stream, file_of(getpid()), getpid(), &error), -EAGAIN);
        check_call(kill(target_pid, SIGKILL));
        check_call(waitpid(target_pid, NULL, 0));
        check_equal(stack_stream_watch(stream, target_file, target_pid, &error), -ESRCH);

        check(!stack_stream_has_ended(stream));
        stop_instance();
        check(stack_stream_has_ended(stream));
}

static void recorder_no_is_given_as_the_reason(void)
{
        struct stack_stream *stream;
        struct pmud_error error;

        spawn_instance("recorder = no\n", NULL);
        await_instance();
        check_equal(stack_stream_open(&stream, NULL, &error), -EOPNOTSUPP);
        check_contains(error.message, "recorder = no");
}

static void note_viewer_ms(void *ms)
{
        CLEANUP(pmud_frame_clear) struct frame frame = { 0 };
        int socket = wire_connect();

        send_table_request(socket, 0);

        const Pmud__Wire__Reply *reply = wire_receive(socket, &frame);
        check(reply && reply->table);
        *(unsigned *)ms = reply->table->viewer_ms;
}

static unsigned viewer_ms_of_a_child(void)
{
        unsigned *ms = shared_memory(sizeof(*ms));

        in_child(note_viewer_ms, ms);
        return *ms;
}

static void only_a_viewer_that_has_not_kept_a_child_waiting_is_awaited(void)
{
        unsigned ms;

        start_recorder();
        await_spares();
        start_target(NULL);
        check_equal(viewer_ms_of_a_child(), 0);

        struct stack_stream *stream = open_stream();
        note_viewer_ms(&ms);
        check_equal(ms, 0);
        check(ms = viewer_ms_of_a_child());
        sleep_ms(ms);
        check_equal(viewer_ms_of_a_child(), 0);
        check_equal(stack_stream_watch(stream, target_file, target_pid, NULL), 0);
        check_equal(viewer_ms_of_a_child(), ms);
}

static uint64_t own_memory(void)
{
        return daemon_status()->accounts[0]->memory;
}

static void all_ends_with_the_viewer_and_a_kept_ring_stays_charged(void)
{
        start_recorder();
        start_target(&(uid_t){ ALICE });
        check_call(setresuid(ALICE, ALICE, 0));

        uint64_t before = own_memory();
        int socket = wire_connect(), ring = open_by_wire(socket);
        check_call(setresuid(0, 0, 0));
        check_equal(count_fds(daemon_pid, "/mem") - count_fds(daemon_pid, "/memfd"), 0);

        unsigned events = count_fds(daemon_pid, "perf_event");
        close(socket);
        move_to(target_pid, nth_cpu(0));

        struct stack_stream *stream = watch_target();
        check_equal(count_fds(daemon_pid, "perf_event"), events + 1);
        check_captures_come(stream);
        stack_stream_close(stream);
        check_soon(count_fds(daemon_pid, "perf_event") == events &&
                   count_fds(daemon_pid, "/mem") == count_fds(daemon_pid, "/memfd"));
        await_rounds(2);

        uint32_t n_captures = target->n_captures;
        await_rounds(ENOUGH);
        check_equal(target->n_captures, n_captures);

        become(ALICE);
        check_range(own_memory(), before + STACK_RING_SIZE, INT64_MAX);
        close(ring);
        check_soon(own_memory() == before);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                SYSTEM_CASE(samples_and_waits_have_the_stack),
                SYSTEM_CASE(only_long_spans_are_captured),
                SYSTEM_CASE(a_process_is_watched_after_its_main_thread_has_ended),
                SYSTEM_CASE(the_copy_goes_on_above_an_untouched_page),
                SYSTEM_CASE(a_sample_says_that_it_was_in_a_fault),
                CASE(samples_are_not_counted_as_interrupts, AS_ROOT | EXACT),
                CASE(guest_the_service_has_the_rights_for_stacks, AS_ROOT | BY_NAME),
                SYSTEM_CASE(each_note_comes_or_is_counted),
                SYSTEM_CASE(a_look_at_an_empty_ring_does_not_cancel_the_next),
                SYSTEM_CASE(only_an_urgent_record_wakes_the_viewer),
                SYSTEM_CASE(an_exit_or_exec_in_a_long_span_is_no_refusal),
                SYSTEM_CASE(a_full_ring_leaves_a_gap_and_room_for_notes),
                SYSTEM_CASE(only_a_viewer_that_has_not_kept_a_child_waiting_is_awaited),
                SYSTEM_CASE(refusals_say_why),
                SYSTEM_CASE(recorder_no_is_given_as_the_reason),
                SYSTEM_CASE(all_ends_with_the_viewer_and_a_kept_ring_stays_charged),
        };

        return run_system_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
