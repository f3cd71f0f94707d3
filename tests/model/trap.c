/*
 * Each signal makes the real kernel abort a restartable sequence. That shows that the library had armed one;
 * the handlers then go back into it, and abort it themselves when the modelled thread is switched.
 */
#include "tests/model/trap.h"
#include "tests/harness/harness.h"
#include "tests/model/arch.h"
#include "tests/model/kernel.h"

struct hook {
        unsigned wait;
        void (*action)(void);
};

static volatile struct hook before_read, after_read, after_steps;
static volatile bool faulted, in_sequence;
static const char *volatile last_in_sequence; /* the last read, if it was in one */
static struct sigaction behind;

static uintptr_t *pc_of(void *context)
{
        return (uintptr_t *)((char *)context + pmud_arch.pc_offset);
}

/* Whether the hook ran, and aborted a restartable sequence. */
static bool run_hook(volatile struct hook *hook, ucontext_t *context)
{
        void (*action)(void) = hook->action;
        unsigned switches = model.switches;

        if (!action || hook->wait-- > 0)
                return false;
        hook->action = NULL;
        action();
        if (!in_sequence || model.switches == switches)
                return false;
        *pc_of(context) = (uintptr_t)pmud_arch.abort;
        in_sequence = false;
        return true;
}

static void step(ucontext_t *context)
{
#ifdef ARCH_STEP_FLAG
        run_hook(&after_steps, context);
        if (after_steps.action)
                return;
        context->uc_mcontext.gregs[REG_EFL] &= ~ARCH_STEP_FLAG;
#endif
        in_sequence = false;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
        uintptr_t *pc = pc_of(context);
        const char *instruction = arch_find_read(info, context);
        uint64_t value = 0;

        if (!instruction)
                fail("a fault at %#jx that is no counter read", (uintmax_t)*pc);
        /* The kernel aborts a sequence only once, but one sequence may read several registers in turn. */
        in_sequence |= *pc == (uintptr_t)pmud_arch.abort ||
                       (last_in_sequence && instruction > last_in_sequence && instruction < pmud_arch.end);
        last_in_sequence = in_sequence ? instruction : NULL;
        if (run_hook(&before_read, context))
                return;

        if (!model_register(arch_read_index(context, instruction), &value)) {
                if (behind.sa_handler == SIG_DFL || !(behind.sa_flags & SA_SIGINFO))
                        fail("register %#x cannot be read on this CPU: the program would have died",
                             arch_read_index(context, instruction) - 1);
                in_sequence = false;
                behind.sa_sigaction(number, info, context);
                return;
        }
        arch_finish_read(context, instruction, value);
        *pc = (uintptr_t)instruction + ARCH_READ_SIZE;
        run_hook(&after_read, context);
        step(context);
}

static void on_probe(int number, siginfo_t *info, void *context)
{
        faulted = true;
        *pc_of(context) += ARCH_READ_SIZE;
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), struct sigaction *old)
{
        check_call(sigaction(number, &(struct sigaction){ .sa_sigaction = handler, .sa_flags = SA_SIGINFO },
                             old));
}

void trap_probe(void)
{
        handle(pmud_arch.trap_signal, on_probe, NULL);
        arch_try_read();
        signal(pmud_arch.trap_signal, SIG_DFL);
        if (!faulted)
                skip("every process may read this machine's PMU (rdpmc is 2), so no model can stand in for "
                     "it");
}

void trap_install(void)
{
        handle(pmud_arch.trap_signal, on_fault, &behind);
}

void trap_before_read(unsigned n, void (*action)(void))
{
        before_read = (struct hook){ n, action };
}

void trap_after_read(unsigned n, void (*action)(void))
{
        after_read = (struct hook){ n, action };
}

#ifdef ARCH_STEP_FLAG
static void on_step(int number, siginfo_t *info, void *context)
{
        const char *next = info->si_addr;
        uintptr_t *pc = pc_of(context);

        in_sequence =
                (in_sequence || *pc != (uintptr_t)next) && next >= pmud_arch.start && next < pmud_arch.end;
        *pc = (uintptr_t)next;
        step(context);
}

__attribute__((noinline)) void trap_steps_begin(unsigned steps, void (*action)(void))
{
        handle(SIGTRAP, on_step, NULL);
        after_steps = (struct hook){ steps, action };
        __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | ARCH_STEP_FLAG);
}

bool trap_steps_end(void)
{
        return !__atomic_exchange_n(&after_steps.action, NULL, __ATOMIC_RELAXED);
}
#endif
