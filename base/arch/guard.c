/*
 * The guard: a signal handler that turns a trap in a reader into a failed read, and passes every other
 * signal on.
 *
 * A program may put its own handler in front of ours and pass signals on to it, and a later lease puts ours
 * in front again. Each such layer is a function of its own, so that the chain cannot loop.
 */
#include <pthread.h>

#include "base/arch/arch.h"
#include "base/util.h"

#define LAYERS 4

static struct sigaction replaced[LAYERS]; /* the action that each layer replaced */
static unsigned layers_used;

/* Does what would have happened to the signal without the guard. */
static void pass_on(struct sigaction *next, int number, siginfo_t *info, void *context)
{
        struct sigaction action = *next;
        bool sent = info->si_code <= 0;

        if (action.sa_handler == SIG_IGN && sent)
                return;
        if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
                /* A fault comes again when we return, and the core shows where. */
                sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
                if (sent)
                        raise(number);
                return;
        }

        if (action.sa_flags & SA_RESETHAND)
                *next = (struct sigaction){ .sa_handler = SIG_DFL };
        if (action.sa_flags & SA_SIGINFO)
                action.sa_sigaction(number, info, context);
        else
                action.sa_handler(number);
}

static void handle(unsigned layer, int number, siginfo_t *info, void *context)
{
        uintptr_t *pc = (uintptr_t *)((char *)context + pmud_arch.pc_offset);

        /* Inside a restartable sequence, the kernel has moved the thread to `abort` already. */
        if (info->si_code > 0 && *pc >= (uintptr_t)pmud_arch.start && *pc <= (uintptr_t)pmud_arch.abort)
                *pc = (uintptr_t)pmud_arch.abort;
        else
                pass_on(&replaced[layer], number, info, context);
}

#define LAYER(n)                                                         \
        static void layer##n(int number, siginfo_t *info, void *context) \
        {                                                                \
                handle(n, number, info, context);                        \
        }
LAYER(0)
LAYER(1)
LAYER(2)
LAYER(3)

static int install(void)
{
        static void (*const layers[LAYERS])(int, siginfo_t *, void *) = { layer0, layer1, layer2, layer3 };
        struct sigaction current;
        unsigned layer = layers_used;

        if (sigaction(pmud_arch.trap_signal, NULL, &current) < 0)
                return -errno;
        for (unsigned i = 0; i < layers_used; i++) {
                if (current.sa_sigaction == layers[i])
                        return 0;
                if (current.sa_sigaction == replaced[i].sa_sigaction)
                        layer = i;
        }
        if (layer == LAYERS)
                return -ENOSPC;

        /* The program's handler runs with the mask and the stack that it asked for. */
        struct sigaction ours = current;
        ours.sa_sigaction = layers[layer];
        ours.sa_flags = (current.sa_flags & (SA_ONSTACK | SA_NODEFER | SA_RESTART)) | SA_SIGINFO;
        replaced[layer] = current;
        if (sigaction(pmud_arch.trap_signal, &ours, NULL) < 0)
                return -errno;
        layers_used += layer == layers_used;
        return 0;
}

/*
 * A scope in a signal handler or in a fork handler may come here, so this takes no lock that its own thread
 * could hold. Signals are blocked meanwhile, and the lock holds a process's id, so that it is free in a
 * forked child.
 */
static int install_under_lock(void)
{
        static pid_t lock;
        pid_t pid = getpid();
        sigset_t all, before;

        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &before);
        while (__atomic_exchange_n(&lock, pid, __ATOMIC_ACQUIRE) == pid)
                nanosleep(&(struct timespec){ .tv_nsec = 10000 }, NULL);

        int r = install();
        __atomic_store_n(&lock, 0, __ATOMIC_RELEASE);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        return r;
}

int pmud_guard_install(void)
{
        sigset_t trap;

        if (!pmud_arch.abort)
                return 0;

        int r = install_under_lock();

        /* A fault kills a thread that blocks its signal. */
        sigemptyset(&trap);
        sigaddset(&trap, pmud_arch.trap_signal);
        return r < 0 ? r : -pthread_sigmask(SIG_UNBLOCK, &trap, NULL);
}
