/* From made-up records of the recorder's stream to the stacks of an explanation. */
#include <sys/param.h>
#include <sys/syscall.h>

#include "tests/harness/harness.h"
#include "tests/report/pages.h"
#include "tests/report/writer.h"

#define US UINT64_C(1000)
#define MS NS_PER_MS
#define SAMPLE_US (STACK_SAMPLE_NS / US)
#define TYPICAL_NS (10 * US)
#define NS_PER_TICK 2
#define N_THREADS 3

static struct region_set set = { .with_places = true };
static struct region_report regions = { .merge = true, .explain = true };
static struct captures captures;
static struct page page;
static uint32_t n_captures[N_THREADS];
static const struct stack_frame *next_stack;

/* The linker puts this in the place of address_space_unwind(). */
const struct stack_frame *unwind_to_next_stack(void *space,
                                               const void *capture) __asm__("__wrap_address_space_unwind");
const struct stack_frame *unwind_to_next_stack(void *space, const void *capture)
{
        return next_stack;
}

/* Each letter is a function, the outermost first. "" is a stack that could not be unwound. */
static const struct stack_frame *stack_of(const char *letters)
{
        const struct stack_frame *stack = NULL;

        for (; *letters; letters++)
                stack = stack_frame_get(&(struct stack_frame){ stack, (char[]){ *letters, '\0' } });
        return stack;
}

static void send_record(struct stack_record *record)
{
        record->file = page.file->id;
        check_equal(captures_add(&captures, page.file, record), 0);
}

static void send_samples(uint32_t tid, const char *stack, unsigned count, uint32_t flags)
{
        next_stack = stack_of(stack);
        while (count-- > 0)
                send_record(&(struct stack_capture){ { STACK_SAMPLE, tid, 0, n_captures[tid]++, flags },
                                                     .call = RECORDER_NO_CALL }
                                     .head);
}

static struct recorder_wait send_sleep(uint32_t tid, const char *stack, uint64_t ns)
{
        struct stack_capture capture = { { STACK_WAIT, tid, 0, n_captures[tid]++ },
                                         .wait = { .woken_ns = ns,
                                                   .back_ns = ns,
                                                   .call = SYS_clock_nanosleep,
                                                   .flags = RECORDER_WAIT_BLOCKED } };

        next_stack = stack_of(stack);
        send_record(&capture.head);
        return capture.wait;
}

static void send_note(uint32_t tid, const struct span_note *note)
{
        send_record(&(struct stack_note){ { STACK_NOTE, tid }, *note }.head);
}

/* Records a span as the library does, which completes `off->note` if the span is slow. */
static void record_span(uint64_t running_ns, uint64_t faults, struct off_cpu *off)
{
        for (unsigned i = 0; i < off->n_waits; i++)
                off->blocked_ns += off->waits[i].woken_ns;
        off->sees_wakeups = true;

        uint64_t values[] = { (running_ns + off->blocked_ns + off->paused_ns) / NS_PER_TICK, running_ns,
                              off->n_waits, faults };
        page_record(&page, 1, values);
        writer_add(values, off);
        if (off->note)
                off->note->region = (char *)page.head - (char *)page.header;
}

static void record_quick_spans(unsigned count)
{
        while (count-- > 0)
                record_span(TYPICAL_NS, 0, &(struct off_cpu){ 0 });
}

/* Ends a span of thread 0 with the captures from `first` on. It began at 1 ns, and so before they arrived. */
static void end_span(uint32_t first, uint64_t running_ns, uint64_t faults, const struct recorder_wait *waits,
                     unsigned n_waits)
{
        struct span_note note = { .first = first, .end = n_captures[0] };

        record_span(running_ns, faults,
                    &(struct off_cpu){ .n_waits = n_waits, .waits = waits, .note = &note });
        note.end_ns = 1 + note.length * NS_PER_TICK;
        if (note.kind != SPAN_NOTE_PIECE)
                send_note(0, &note);
}

static void start(void)
{
        page = page_add(&set, "request", NULL, PAGE_TICKS | PAGE_TASK_CLOCK | PAGE_SWITCHES | PAGE_FAULTS);
        page.file->target.pid = getpid();
        writer_start(page.head);
        record_quick_spans(1000);
}

/* Also checks that no cause has more at its places, or at its stacks, than it lost. */
static const struct explanation *explain(void)
{
        uint64_t at_places[PMUD_CAUSES] = { 0 }, at_stacks[PMUD_CAUSES] = { 0 };

        region_report_clear(&regions);
        check_equal(region_report_add_all(&regions, &set), 0);

        const struct explanation *explanation = regions.report.rows[0]->explanation;
        for (size_t i = 0; i < explanation->places.count; i++)
                add_saturating(&at_places[explanation->places.list[i].cause],
                               explanation->places.list[i].excess);
        for (size_t i = 0; i < explanation->stacks.count; i++)
                add_saturating(&at_stacks[explanation->stacks.list[i].cause],
                               explanation->stacks.list[i].excess);
        for (size_t cause = 0; cause < PMUD_CAUSES; cause++) {
                check(at_places[cause] <= explanation->causes[cause].excess);
                check(at_stacks[cause] <= explanation->causes[cause].excess);
        }
        return explanation;
}

/* In microseconds. */
static uint64_t at_place(enum pmud_cause cause, const char *stack)
{
        const struct places *places = &explain()->places;

        for (size_t i = 0; i < places->count; i++)
                if (places->list[i].cause == cause && places->list[i].stack == stack_of(stack))
                        return (places->list[i].excess * NS_PER_TICK + US / 2) / US;
        return 0;
}

static void a_span_is_divided_among_its_own_captures(void)
{
        start();
        send_samples(0, "mx", 5, 0);

        uint32_t first = n_captures[0];
        send_samples(0, "mab", 10, 0);
        send_samples(1, "my", 20, 0);
        send_samples(0, "mac", 2, 0);
        send_samples(0, "mad", 2, 0);

        struct recorder_wait waits[] = { send_sleep(0, "ms", 3 * MS), send_sleep(0, "mt", 1 * MS) };
        end_span(first, 16 * SAMPLE_US * US, 0, waits, ARRAY_SIZE(waits));
        check_equal(at_place(PMUD_CAUSE_ON_CPU, "mab"), 10 * SAMPLE_US);
        check_equal(at_place(PMUD_CAUSE_ON_CPU, "ma"), 4 * SAMPLE_US);
        check_equal(at_place(PMUD_CAUSE_BLOCKED, "ms"), 3000);
        check_equal(at_place(PMUD_CAUSE_BLOCKED, "mt"), 1000);
        check_equal(explain()->places.count, 4);
        check_equal(explain()->stacks.count, 5);
        check_equal(explain()->lost_captures, 0);
        check(explain()->worst[0].places[0].stack == stack_of("mab"));
}

static void samples_share_no_more_than_their_span_lost(void)
{
        start();
        send_samples(0, "ma", 4, 0);
        end_span(0, 1 * MS + TYPICAL_NS, 0, NULL, 0);
        /* This leaves time without a stack, which the first span's samples must not take. */
        end_span(n_captures[0], 9 * MS, 0, NULL, 0);
        check_range(at_place(PMUD_CAUSE_ON_CPU, "ma"), 995, 1005);
}

static void lost_captures_are_counted_and_get_no_time(void)
{
        start();
        send_samples(0, "ma", 4, 0);
        n_captures[0] += 3;
        send_samples(0, "", 2, 0);
        end_span(0, 10 * SAMPLE_US * US, 0, NULL, 0);
        check_equal(at_place(PMUD_CAUSE_ON_CPU, "ma"), 4 * SAMPLE_US);
        check_equal(explain()->lost_captures, 5);

        send_record(&(struct stack_record){ STACK_LOST, .number = 2 });
        check_equal(explain()->lost_captures, 7);
}

/* An earlier thread may have had the same id, and its captures the same numbers. */
static void a_lost_capture_is_not_replaced_by_one_from_before_the_span(void)
{
        struct span_note note = { .end = 4 };

        start();
        send_samples(0, "mx", 4, 0);
        record_span(2 * MS, 0, &(struct off_cpu){ .note = &note });
        note.end_ns = clock_ns(CLOCK_MONOTONIC) + NS_PER_S;
        send_note(0, &note);
        check_equal(explain()->places.count, 0);
        check_equal(explain()->lost_captures, 4);
}

static struct span_note piece_of(uint64_t span, uint32_t tid, const char *stack, unsigned count)
{
        struct span_note note = { span, .first = n_captures[tid], .end = n_captures[tid] + count };

        send_samples(tid, stack, count, 0);
        return note;
}

/* The task ends while it is paused, and the viewer reads that note long after the others. */
static void a_task_gets_its_own_pieces_however_late_its_note_is_read(void)
{
        struct span_note last = { 1, .n_earlier = 6 };

        start();
        record_span(8 * SAMPLE_US * US, 0, &(struct off_cpu){ .note = &last, .paused_ns = MS });

        struct span_note pieces[] = { piece_of(1, 1, "ma", 4), piece_of(2, 1, "mx", 8),
                                      piece_of(1, 2, "mb", 2) };
        send_note(1, &pieces[0]);
        send_note(1, &pieces[1]);
        send_note(2, &pieces[2]);
        sleep_ms(50);
        send_note(0, &last);
        check_equal(at_place(PMUD_CAUSE_ON_CPU, "ma"), 4 * SAMPLE_US);
        check_equal(at_place(PMUD_CAUSE_ON_CPU, "mb"), 2 * SAMPLE_US);
        check_equal(explain()->places.count, 2);
        check_equal(explain()->lost_captures, 0);
}

static void a_piece_whose_note_has_not_come_is_counted(void)
{
        struct span_note last = { 1, .n_earlier = 4 };

        start();
        record_span(8 * MS, 0, &(struct off_cpu){ .note = &last, .paused_ns = MS });
        piece_of(1, 1, "ma", 4);
        send_note(0, &last);
        check_equal(explain()->lost_captures, 4);
}

static unsigned below(unsigned limit)
{
        return (unsigned)random() % limit;
}

static const char *any_stack(void)
{
        static char letters[8];
        size_t depth = 1 + below(sizeof(letters) - 1);

        for (size_t i = 0; i < depth; i++)
                letters[i] = (char)('a' + below(2));
        letters[depth] = '\0';
        return letters;
}

static uint64_t sum_of_stacks(enum pmud_cause cause)
{
        const struct stack_totals *totals = &explain()->stacks;
        uint64_t sum = 0;

        for (size_t i = 0; i < totals->count; i++)
                sum += totals->list[i].cause == cause ? totals->list[i].excess : 0;
        return sum;
}

/* Every stretch of these spans has a capture, so only rounding may be left without a stack. */
static void the_stacks_of_many_spans_add_up_to_their_causes(void)
{
        static const enum pmud_cause causes[] = { PMUD_CAUSE_ON_CPU, PMUD_CAUSE_PAGE_FAULTS,
                                                  PMUD_CAUSE_BLOCKED };

        srandom(1);
        start();
        n_captures[0] = UINT32_MAX - 100;
        for (unsigned span = 0; span < 300; span++) {
                unsigned running = 1 + below(8), faulting = below(4), n_waits = below(4);
                uint32_t first = n_captures[0];
                struct recorder_wait waits[4];

                for (unsigned i = 0; i < running + faulting; i++)
                        send_samples(0, any_stack(), 1, i < faulting ? STACK_IN_FAULT : 0);
                for (unsigned i = 0; i < n_waits; i++)
                        waits[i] = send_sleep(0, any_stack(), (100 + below(2000)) * US);
                end_span(first, (uint64_t)(running + faulting) * STACK_SAMPLE_NS,
                         faulting * STACK_SAMPLE_NS / WRITER_FAULT_NS / 2, waits, n_waits);
                record_quick_spans(200);
        }
        for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
                uint64_t excess = explain()->causes[causes[i]].excess;

                check(excess > 0);
                check_range(sum_of_stacks(causes[i]), excess - excess / 1000, excess);
        }
        check_equal(explain()->lost_captures, 0);
        for (size_t i = 0; i < explain()->n_worst; i++)
                check(explain()->worst[i].timeline);
}

/* Fills an object with words that are 0, small, near a limit or anything. */
static void scramble(void *object, size_t size)
{
        for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
                uint64_t words[] = { 0, below(8), below(10000000), -(uint64_t)below(8),
                                     (uint64_t)random() << 33 ^ (uint64_t)random() };

                memcpy((char *)object + at, &words[below(ARRAY_SIZE(words))], sizeof(*words));
        }
}

static void wild_notes_and_waits_place_no_more_than_was_lost(void)
{
        srandom(2);
        start();
        end_span(0, 50 * MS, 1000, &(struct recorder_wait){ .woken_ns = 20 * MS, .back_ns = 20 * MS }, 1);
        for (unsigned round = 0; round < 2000; round++) {
                struct stack_capture capture = { { below(2) ? STACK_SAMPLE : STACK_WAIT, 0, 0,
                                                   n_captures[0]++, below(2) },
                                                 .call = (int32_t)random() >> below(32) };
                struct span_note note;

                scramble(&capture.wait, sizeof(capture.wait));
                next_stack = stack_of(any_stack());
                send_record(&capture.head);

                scramble(&note, sizeof(note));
                note.kind = below(4);
                if (below(8) > 0) {
                        note.region = (char *)page.head - (char *)page.header;
                        note.first = n_captures[0] - below(40);
                        note.end = n_captures[0];
                }
                send_note(0, &note);
        }
        check(explain()->stacks.count > 0);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE(a_span_is_divided_among_its_own_captures),
                UNIT_CASE(samples_share_no_more_than_their_span_lost),
                UNIT_CASE(lost_captures_are_counted_and_get_no_time),
                UNIT_CASE(a_lost_capture_is_not_replaced_by_one_from_before_the_span),
                UNIT_CASE(a_task_gets_its_own_pieces_however_late_its_note_is_read),
                UNIT_CASE(a_piece_whose_note_has_not_come_is_counted),
                UNIT_CASE(the_stacks_of_many_spans_add_up_to_their_causes),
                UNIT_CASE(wild_notes_and_waits_place_no_more_than_was_lost),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
