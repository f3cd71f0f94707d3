/*
 * Finds a thread's event loop among its calls of epoll_wait, poll and select, the "waits". A "turn" runs from
 * the return of the loop's own wait to the start of its next, and is a span. Any other wait, as of a handler
 * for a database, is part of the turn.
 *
 * The first wait is taken for the loop's, and is known again by its fd or by its depth in the stack. That is
 * a guess, since programs also wait before their loop starts, and loops end. Later waits correct it in two
 * ways:
 *
 * - A wait that is less deep, and at least as broad, shows that the loop has returned. It is forgotten.
 * - Any other may be a new loop's, and after a while gets turns too. The earlier loop's turn stays open
 *   meanwhile. If that loop waits again, the turn is recorded whole; if it never does, it is not recorded.
 */
#include <pmud.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <time.h>

#include "client/preload/internal.h"

#define REGION "loop"
#define THREAD_NAME_SIZE 16
#define LOOPS_MAX 4
#define WAITS_OF_A_LOOP 8 /* start-up code seldom waits so often in one place */
/* A turn with so many other waits, or with other waits for so long, may hold a new loop. */
#define OTHER_WAITS_MAX 32
#define OTHER_WAITS_MS 1000

struct loop {
        struct wait wait;      /* its latest */
        uintptr_t least_depth; /* of its waits */
        enum breadth breadth;  /* the greatest of its waits */
        uint64_t n_waits;
        bool is_confirmed;  /* it has waited again after other waits, so those were its handlers' */
        bool serves_client; /* see turns_note_watched() */
        uint64_t n_others, first_other_ms; /* the other waits in this turn */
        struct pmud_span turn;             /* no scope, since a turn may have to be cancelled */
};

static char process_name[THREAD_NAME_SIZE];

static __thread struct {
        bool busy; /* changing this struct; a signal handler's wait keeps out */
        bool is_main;
        bool is_forked;
        int client; /* the fd that was accepted since the last wait, or 0 */
        unsigned n_loops;
        struct loop loops[LOOPS_MAX]; /* each was found during a turn of the one before it */
        char region[sizeof(REGION ":") + THREAD_NAME_SIZE];
} self __attribute__((tls_model("initial-exec")));

/* A child finds a loop of its own. */
static void after_fork(void)
{
        self.n_loops = 0;
        self.is_forked = true;
}

void turns_start(void)
{
        prctl(PR_GET_NAME, process_name, 0, 0, 0);
        pthread_atfork(NULL, NULL, after_fork);
        self.is_main = true;
}

static void set_busy(bool busy)
{
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        self.busy = busy;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* Threads with other names do other work, and get regions of their own. A pool's numbers are left out. */
static void name_region(void)
{
        char name[THREAD_NAME_SIZE] = "";

        prctl(PR_GET_NAME, name, 0, 0, 0);

        size_t length = strcmp(name, process_name) == 0 ? 0 : strlen(name);
        while (length > 0 && strchr("0123456789 #-./:_", name[length - 1]))
                length--;
        snprintf(self.region, sizeof(self.region), REGION "%s%.*s", length ? ":" : "", (int)length, name);
}

static void begin_turn(struct pmud_span *turn)
{
        int saved = errno;

        if (!self.region[0])
                name_region();
        /* One is open if a signal handler has waited during the loop's wait. */
        pmud_span_cancel(turn);
        pmud_span_begin(turn, self.region);
        errno = saved;
}

/* The coarse clock needs no system call. */
static uint64_t coarse_ms(void)
{
        struct timespec now;

        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return now.tv_sec * UINT64_C(1000) + now.tv_nsec / 1000000;
}

/*
 * The main thread's stack lies above all others, and another thread's just below its thread-local variables.
 * The subtraction wraps, so a coroutine's stack is deeper than all of the thread's own, wherever it lies.
 */
static uintptr_t depth_of(const void *stack)
{
        return (self.is_main ? 0 : (uintptr_t)&self) - (uintptr_t)stack;
}

static struct loop *latest_loop(void)
{
        return self.n_loops ? &self.loops[self.n_loops - 1] : NULL;
}

static void forget(struct loop *loop)
{
        pmud_span_cancel(&loop->turn);
        memmove(loop, loop + 1, (latest_loop() - loop) * sizeof(*loop));
        self.n_loops--;
}

/*
 * A loop that has work left only looks at its fds. So may a handler that takes long, as in Redis, but deeper.
 * A handler that blocks on the loop's fds lets the loop's events in, and so ends the turn.
 */
static bool is_wait_of(const struct loop *loop, const struct wait *wait)
{
        const struct wait *last = &loop->wait;
        bool is_same = wait->fd == last->fd &&
                       (wait->caller == last->caller || (wait->breadth == EPOLL && last->breadth == EPOLL));

        if (wait->only_looks)
                return is_same && wait->depth <= last->depth;
        return is_same ||
               (wait->depth == last->depth && (wait->breadth == EPOLL) == (last->breadth == EPOLL));
}

/* A narrower wait may be a handler's though it is less deep, since a loop's wait often has a large frame. */
static bool is_outside(const struct loop *loop, const struct wait *wait)
{
        return wait->depth < loop->least_depth && wait->breadth >= loop->breadth;
}

static bool is_inside(const struct loop *loop, const struct wait *wait)
{
        return wait->depth > loop->least_depth && wait->breadth <= loop->breadth;
}

/* The search stops at a loop whose handler this is, which may well wait as the start-up code did. */
static struct loop *find_loop(const struct wait *wait)
{
        for (unsigned i = self.n_loops; i-- > 0;) {
                if (is_wait_of(&self.loops[i], wait))
                        return &self.loops[i];
                if (is_inside(&self.loops[i], wait))
                        break;
        }
        return NULL;
}

static void end_turn(struct loop *loop)
{
        pmud_span_end(&loop->turn);
        loop->is_confirmed |= loop->n_others > 0;
        loop->n_others = 0;
        while (latest_loop() != loop)
                forget(latest_loop());
}

static void note_other_wait(const struct wait *wait)
{
        struct loop *loop;

        while ((loop = latest_loop()) && is_outside(loop, wait))
                forget(loop);
        if (loop && loop->n_others++ == 0)
                loop->first_other_ms = coarse_ms();
}

void turns_before_wait(struct wait *wait, const void *stack)
{
        if (self.busy)
                return;
        set_busy(true);
        wait->depth = depth_of(stack);
        self.client = 0;

        struct loop *loop = find_loop(wait);
        if (loop)
                end_turn(loop);
        else if (!wait->only_looks)
                note_other_wait(wait);
        set_busy(false);
}

/* Whether a wait during a turn of `loop` is to get turns of its own. */
static bool may_be_new_loop(const struct loop *loop, const struct wait *wait)
{
        if (loop->n_others > 0 && coarse_ms() - loop->first_other_ms >= OTHER_WAITS_MS)
                return true;
        if (loop->is_confirmed)
                return false;
        return !is_inside(loop, wait) || loop->n_others >= OTHER_WAITS_MAX ||
               (wait->breadth == loop->breadth && loop->n_waits < WAITS_OF_A_LOOP);
}

static struct loop *add_loop(const struct wait *wait)
{
        if (self.n_loops == LOOPS_MAX)
                forget(self.loops);
        self.loops[self.n_loops++] = (struct loop){ *wait, wait->depth, wait->breadth };
        return latest_loop();
}

/* Forgets the narrower waits from before a loop began, so that one more at the program's end makes no turn.
 */
static struct loop *forget_start_up(struct loop *loop)
{
        while (loop > self.loops && loop[-1].breadth < loop->breadth && loop[-1].n_waits < WAITS_OF_A_LOOP)
                forget(--loop);
        return loop;
}

void turns_after_wait(const struct wait *wait)
{
        if (self.busy)
                return;
        set_busy(true);

        /* A signal handler's waits may have changed the loops meanwhile. */
        struct loop *loop = find_loop(wait);
        if (!loop && !wait->only_looks && (self.n_loops == 0 || may_be_new_loop(latest_loop(), wait)))
                loop = add_loop(wait);
        if (loop) {
                loop->wait = *wait;
                loop->least_depth = MIN(loop->least_depth, wait->depth);
                loop->breadth = MAX(loop->breadth, wait->breadth);
                if (++loop->n_waits == WAITS_OF_A_LOOP)
                        loop = forget_start_up(loop);
                begin_turn(&loop->turn);
        }
        set_busy(false);
}

/* A loop whose epoll was closed has ended, unless it makes a new epoll for each wait. */
void turns_note_new_epoll(int fd)
{
        if (self.busy)
                return;
        set_busy(true);
        for (unsigned i = self.n_loops; i-- > 0;) {
                struct loop *loop = &self.loops[i];

                if (loop->wait.breadth != EPOLL || loop->wait.fd != fd)
                        continue;
                if (loop->n_waits > 1)
                        forget(loop);
                else
                        loop->n_waits = 0;
        }
        set_busy(false);
}

void turns_note_accepted(int fd)
{
        self.client = fd;
}

/*
 * A child that is forked for a client, as in PostgreSQL, never waits for it if each message has come already.
 * Its only waits may then be its handlers'. So its loop starts when it adds the client to an epoll.
 */
void turns_note_watched(int epoll, int fd)
{
        if (self.busy || !self.is_forked || !self.client || fd != self.client || self.n_loops > 0)
                return;
        set_busy(true);

        struct loop *loop = add_loop(&(struct wait){ .breadth = EPOLL, .fd = epoll });
        loop->serves_client = loop->is_confirmed = true;
        begin_turn(&loop->turn);
        set_busy(false);
}

/* Such a child may also stall on its client's last request. For others, what follows the last wait is no
 * turn. */
static __attribute__((destructor)) void end_last_turn(void)
{
        struct loop *loop = self.loops;

        if (self.busy || self.n_loops == 0 || !loop->serves_client || loop->n_others == 0 ||
            (latest_loop() != loop && latest_loop()->n_waits >= WAITS_OF_A_LOOP))
                return;
        set_busy(true);
        end_turn(loop);
        set_busy(false);
}
