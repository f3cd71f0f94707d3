/*
 * Measures the costs of proto/costs.h, on the daemon's own thread, before it serves.
 *
 * Each is timed in a few short "trials". Whatever else the machine does can only make a trial longer, so the
 * result is their lower quartile. Trials stop at a deadline, which bounds the work on a slow or busy machine.
 */
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "base/arch/arch.h"
#include "base/util.h"
#include "daemon/kernel/hardware.h"
#include "daemon/kernel/perf.h"

#define TRIALS_MIN 5 /* even past the deadline */
#define TRIALS_MAX 16
#define DEADLINE_NS (5 * NS_PER_MS)

#define FAULTS_PER_TRIAL 64 /* enough to include what the kernel does only once for a batch of pages */
#define READS_PER_TRIAL 16
#define READ_ROUNDS 4
#define CALLS_PER_TRIAL 16
#define SWITCHES_PER_TRIAL 4
#define FIRST_TIMER_NS 20000
#define LAST_TIMER_NS (4 * NS_PER_MS)

/* Returns the nanoseconds of one trial, or 0 if it has failed. */
typedef uint64_t trial_function(void *context);

static uint64_t now_ns(void)
{
        return clock_ns(CLOCK_MONOTONIC);
}

static int compare_times(const void *a, const void *b)
{
        return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* The cost of one of the `repeats` in a trial; 0 if every trial has failed. */
static uint32_t measure(trial_function *trial, void *context, unsigned repeats)
{
        uint64_t times[TRIALS_MAX], deadline = now_ns() + DEADLINE_NS;
        size_t count = 0;

        for (unsigned i = 0; i < TRIALS_MIN || (i < TRIALS_MAX && now_ns() < deadline); i++) {
                times[count] = trial(context);
                count += times[count] > 0;
        }
        qsort(times, count, sizeof(times[0]), compare_times);
        return count ? MIN(howmany(times[count / 4], repeats), UINT32_MAX) : 0;
}

/* Writes to the next few pages of a new mapping, and moves the pointer past them. */
static uint64_t time_faults(void *context)
{
        volatile char **next = context;
        size_t page_size = getpagesize();
        uint64_t start = now_ns();

        for (unsigned i = 0; i < FAULTS_PER_TRIAL; i++, *next += page_size)
                **next = 1;
        return now_ns() - start;
}

static uint32_t measure_fault(void)
{
        size_t size = (size_t)TRIALS_MAX * FAULTS_PER_TRIAL * getpagesize();
        void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        volatile char *next = pages;

        if (pages == MAP_FAILED)
                return 0;
        /* Otherwise one fault may bring in several pages. */
        madvise(pages, size, MADV_NOHUGEPAGE);

        uint32_t cost = measure(time_faults, &next, FAULTS_PER_TRIAL);
        munmap(pages, size);
        return cost;
}

struct timer {
        int fd;
        uint64_t delay_ns;
};

/*
 * Polls a timer until it has expired. Its interrupt came during the last two polls, so it took what those
 * took beyond two quick ones. This handler wakes nobody, and a device's does more, so the figure is a low
 * one.
 */
static uint64_t time_interrupt(void *context)
{
        struct timer *timer = context;

        /* On a slow machine a short timer expires before there has been a poll to compare with. */
        for (; timer->delay_ns <= LAST_TIMER_NS; timer->delay_ns *= 2) {
                struct itimerspec expiry = { .it_value.tv_nsec = (long)timer->delay_ns };
                uint64_t quickest = UINT64_MAX, last = 0, expirations;

                if (timerfd_settime(timer->fd, 0, &expiry, NULL) < 0)
                        return 0;

                uint64_t start = now_ns();
                unsigned polls = 0;
                for (; read(timer->fd, &expirations, sizeof(expirations)) < 0; polls++) {
                        if (errno != EAGAIN)
                                return 0;
                        last = now_ns() - start;
                        start += last;
                        quickest = MIN(quickest, last);
                }

                uint64_t last_two = last + now_ns() - start;
                if (polls > 2)
                        return last_two > 2 * quickest ? last_two - 2 * quickest : 0;
        }
        return 0;
}

static uint64_t time_system_calls(void *context)
{
        uint64_t start = now_ns();

        for (unsigned i = 0; i < CALLS_PER_TRIAL; i++)
                syscall(SYS_getppid);
        return now_ns() - start;
}

void costs_measure_system(struct machine_costs *costs)
{
        CLEANUP(closep) int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

        costs->fault_ns = measure_fault();
        costs->syscall_ns = measure(time_system_calls, NULL, CALLS_PER_TRIAL);
        costs->interrupt_ns = measure(time_interrupt, &(struct timer){ fd, FIRST_TIMER_NS }, 1);
}

struct mapped_counter {
        const volatile struct perf_event_mmap_page *page;
        unsigned width;
};

static uint64_t time_reads(void *context)
{
        const struct mapped_counter *counter = context;
        struct pmud_slot slot;
        uint64_t value;

        if (!pmud_slot_from_page(&slot, counter->page, counter->width))
                return 0;

        uint64_t start = now_ns();
        for (unsigned i = 0; i < READS_PER_TRIAL; i++)
                if (!pmud_arch_read_one(&slot, slot.owner, &value))
                        return 0;
        return now_ns() - start;
}

/* A slow read makes the PMU count as virtual, so this takes the least of several results. */
uint32_t costs_measure_read(const void *page, unsigned width)
{
        uint32_t least = UINT32_MAX;

        for (unsigned i = 0; i < READ_ROUNDS; i++) {
                uint32_t cost = measure(time_reads, &(struct mapped_counter){ page, width }, READS_PER_TRIAL);

                least = cost ? MIN(least, cost) : least;
        }
        return least == UINT32_MAX ? 0 : least;
}

/* The two eventfds of a thread that answers each ECHO_AGAIN, until it gets anything else. */
struct echo {
        int question, answer;
};

enum {
        ECHO_AGAIN = 1,
        ECHO_STOP
};

static void *run_echo(void *context)
{
        const struct echo *echo = context;
        eventfd_t value;

        while (TEMP_FAILURE_RETRY(eventfd_read(echo->question, &value)) == 0 && value == ECHO_AGAIN)
                eventfd_write(echo->answer, 1);
        return NULL;
}

static uint64_t time_switches(void *context)
{
        const struct echo *echo = context;
        uint64_t start = now_ns();
        eventfd_t value;

        for (unsigned i = 0; i < SWITCHES_PER_TRIAL; i++)
                if (eventfd_write(echo->question, ECHO_AGAIN) < 0 ||
                    TEMP_FAILURE_RETRY(eventfd_read(echo->answer, &value)) < 0)
                        return 0;
        return now_ns() - start;
}

uint32_t costs_measure_switch(void)
{
        CLEANUP(closep) int question = eventfd(0, EFD_CLOEXEC);
        CLEANUP(closep) int answer = eventfd(0, EFD_CLOEXEC);
        struct echo echo = { question, answer };
        pthread_t thread;

        if (question < 0 || answer < 0 || thread_start(&thread, run_echo, &echo) < 0)
                return 0;

        uint32_t cost = measure(time_switches, &echo, SWITCHES_PER_TRIAL);
        eventfd_write(question, ECHO_STOP);
        pthread_join(thread, NULL);
        return cost;
}
