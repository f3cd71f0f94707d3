/* Unwinding, in what differs between architectures. stacks-subject is on PATH. */
#include "tests/harness/random.h"
#include "tests/stacks/traced.h"

#define PLAIN "kill < inner:1001* < middle:1101* < outer:1201"

static struct traced traced;

static const struct stack_frame *start(const char *scene)
{
        traced_start(&traced, text("stacks-subject %s", scene));
        return traced_stack(&traced);
}

static void end(void)
{
        traced_end(&traced);
}

static void inlined_functions_have_the_lines_of_their_calls(void)
{
        const struct stack_frame *stack = start("plain");

        check_whole(stack, PLAIN " < main:2001 < ");
        check_contains(stack_text(stack), " < __libc_start_main < _start");
        check_contains(stack->module, "/libc.so");
        check_contains(stack->caller->module, "/stacks-subject");
        check_equal(stack->caller->offset, 0);
        check(traced_stack(&traced) == stack);
}

static void a_call_that_ends_its_function_belongs_to_it(void)
{
        check_whole(start("last-call"), " < end_with_call:1301 < main:2002 < ");
}

static void a_signal_handler_leads_to_the_instruction_that_was_interrupted(void)
{
        check_whole(start("signal"), PLAIN " < on_signal < " SIGNAL_FRAME " < crash:1401 < main:2003 < ");
}

static void a_threads_stack_is_whole(void)
{
        check_whole(start("thread"), "raise < run_thread < ");
}

static void a_stack_beyond_the_bytes_is_cut(void)
{
        check_text(stack_text(start("large")), PLAIN " < recurse < recurse < recurse < recurse < cut");
        traced.capture.n_bytes = 0;
        check(!stack_is_whole(traced_stack(&traced)));
        check_text(traced_stack(&traced)->function, "kill");
}

static void a_stack_of_too_many_frames_keeps_the_innermost(void)
{
        const struct stack_frame *stack = start("deep");

        check_equal(stack->depth, MAX_STACK_DEPTH);
        check_contains(stack_text(stack), PLAIN " < recurse < ");
        check_contains(stack_text(stack), " < recurse < cut");
}

/* That takes in prologues, epilogues, the PLT and the vDSO. RISC-V cannot step, and is interrupted instead.
 */
static void every_instruction_has_a_whole_stack(void)
{
        unsigned n_in_vdso = 0;

        /* The dynamic linker runs first, where the way to it has unwind tables. */
        if (strcmp(PMUD_ARCH_NAME, "x86-64") != 0)
                setenv("LD_BIND_NOW", "1", true);
        start("spin");
        for (unsigned i = 0; i < 150 || n_in_vdso == 0; i++) {
                if (i == 50 || !traced_step(&traced))
                        traced_interrupt(&traced, i == 50 ? 20000 : 100);

                const struct stack_frame *stack = traced_stack(&traced);
                bool is_in_vdso = strcmp(stack->module, "[vdso]") == 0;

                check_range(i, 0, 100000);
                /* There, RISC-V has nothing to unwind a function's first and last instructions by. */
                if (is_in_vdso && strcmp(PMUD_ARCH_NAME, "riscv64") == 0 && !stack_is_whole(stack)) {
                        check_text(stack_text(stack->caller), "clock_gettime < cut");
                        continue;
                }
                check_whole(stack, "spin < main:2004 < ");
                n_in_vdso += is_in_vdso;
        }
}

static void it_works_after_the_process_has_ended(void)
{
        traced_start(&traced, "stacks-subject plain");
        address_space_refresh(&traced.space);
        traced_kill(&traced);
        address_space_refresh(&traced.space);
        check_whole(traced_stack(&traced), PLAIN " < main:2001 < ");
}

static void some_captures_have_no_stack(void)
{
        struct address_space other;

        check(start("plain"));
        other = (struct address_space){ traced.space.pid, traced.space.region_file + 1 };
        check(!address_space_unwind(&other, &traced.capture));
        traced.capture = (struct stack_capture){ 0 };
        check(!traced_stack(&traced));
}

/* Words are swapped as well as made up, since only real addresses lead any further. */
static void any_registers_and_bytes_give_a_stack_that_ends(void)
{
        static struct traced original;

        start("signal");
        original = traced;
        for (unsigned round = 0; round < 400; round++) {
                traced.capture = original.capture;
                memcpy(traced.bytes, original.bytes, original.capture.n_bytes);
                for (unsigned i = 0; i <= round % 100; i++) {
                        size_t n_words = STACK_REGISTERS + original.capture.n_bytes / 8;
                        size_t to = random_next() % n_words, from = random_next() % n_words;
                        uint64_t word;

                        memcpy(&word,
                               (char *)&original + offsetof(struct traced, capture.registers) + 8 * from, 8);
                        word += i % 3 == 0 ? random_next() >> (random_next() % 64) : 0;
                        memcpy((char *)&traced + offsetof(struct traced, capture.registers) + 8 * to, &word,
                               8);
                }
                if (round % 4 == 0)
                        traced.capture.n_bytes = (uint32_t)(random_next() % original.capture.n_bytes);

                const struct stack_frame *stack = traced_stack(&traced);
                check(!stack || (!stack->is_cut && stack->depth <= MAX_STACK_DEPTH));
        }
        traced.capture = original.capture;
        memcpy(traced.bytes, original.bytes, sizeof(traced.bytes));
        check_whole(traced_stack(&traced), "crash:1401 < main:2003");
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                UNIT_CASE_WITH(inlined_functions_have_the_lines_of_their_calls, NULL, end),
                UNIT_CASE_WITH(a_call_that_ends_its_function_belongs_to_it, NULL, end),
                UNIT_CASE_WITH(a_signal_handler_leads_to_the_instruction_that_was_interrupted, NULL, end),
                UNIT_CASE_WITH(a_threads_stack_is_whole, NULL, end),
                UNIT_CASE_WITH(a_stack_beyond_the_bytes_is_cut, NULL, end),
                UNIT_CASE_WITH(a_stack_of_too_many_frames_keeps_the_innermost, NULL, end),
                UNIT_CASE_WITH(every_instruction_has_a_whole_stack, NULL, end),
                UNIT_CASE_WITH(it_works_after_the_process_has_ended, NULL, end),
                UNIT_CASE_WITH(some_captures_have_no_stack, NULL, end),
                UNIT_CASE_WITH(any_registers_and_bytes_give_a_stack_that_ends, NULL, end),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
