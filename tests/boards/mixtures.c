/*
 * Random mixtures of causes, within spans and before them. Each plant measures the time that it really took,
 * and `pmuctl explain` must come to the same totals and name the places. A case changes cgroups and needs a
 * CPU to itself, so it runs only on a board with --exact.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "tests/boards/served.h"
#include "tests/harness/arch.h"
#include "tests/harness/random.h"
#include "tests/harness/wire.h"

#define LIMITED "/limited" /* the cgroup with the limit. The thread is in one below it */
#define MIXTURES 60
#define USUAL_BETWEEN 150 /* so that all mixtures are among the slowest 1% */
#define USUAL_NS 5000
#define QUOTA_NS 1000000 /* the least that the kernel allows */
#define MOST_PAGES 4096

enum plant {
        LOCK,
        SLEEP,
        RIVAL,
        LIMIT,
        FAULTS,
        COMPUTING,
        N_PLANTS
};

/* Nanoseconds. A wait before a span counts only as a late start, so those go elsewhere. */
struct truth {
        int64_t of[N_PLANTS];
};

struct order {
        uint64_t ns;
        bool wakes_first; /* the rival lets the thread block, wakes it, and only then computes */
};

static pthread_mutex_t planted_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t may_lock, has_locked;
static uint64_t hold_ns;
static pid_t holder, rival;
static int to_rival[2], from_rival[2], cpu_max;
static char *fresh;

static uint64_t now(void)
{
        return clock_ns(CLOCK_MONOTONIC);
}

static void compute(uint64_t ns)
{
        spin(ns / SPIN_LENGTH);
}

static void sleep_ns(uint64_t ns)
{
        check_call(nanosleep(&(struct timespec){ .tv_nsec = (long)ns }, NULL));
}

static void *be_holder(void *unused)
{
        check_call(prctl(PR_SET_NAME, "holder"));
        for (holder = gettid(); sem_wait(&may_lock) == 0;) {
                pthread_mutex_lock(&planted_lock);
                sem_post(&has_locked);
                sleep_ns(hold_ns);
                pthread_mutex_unlock(&planted_lock);
        }
        return NULL;
}

static void be_rival(void *unused)
{
        check_call(prctl(PR_SET_NAME, "rival"));
        check_call(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }));
        check_call(write(from_rival[1], "", 1));
        for (struct order order; read(to_rival[0], &order, sizeof(order)) == sizeof(order); compute(order.ns))
                if (order.wakes_first) {
                        sleep_ns(50000);
                        check_call(write(from_rival[1], "", 1));
                }
}

static void start_rival(void)
{
        move_to(0, sched_getcpu());
        check_call(pipe(to_rival));
        check_call(pipe(from_rival));
        rival = start_child(be_rival, NULL);
        check_call(read(from_rival[0], &(char){ 0 }, 1));
}

static void yield_to_rival(uint64_t ns, bool wakes_first)
{
        struct order order = { ns, wakes_first };

        check_call(write(to_rival[1], &order, sizeof(order)));
        if (wakes_first)
                check_call(read(from_rival[0], &(char){ 0 }, 1));
}

/* A period of 0 lifts the limit. */
static void set_limit(uint64_t period_ns)
{
        const char *limit = period_ns ? text("%d %ju", QUOTA_NS / 1000, (uintmax_t)period_ns / 1000) : "max";

        check_call(write(cpu_max, limit, strlen(limit)));
}

/* Asking for the thread's clock has the kernel look at the quota. */
static void run_into_limit(uint64_t ns)
{
        set_limit(QUOTA_NS + 2 * ns);
        for (uint64_t last = now(), at = last; at - last < QUOTA_NS / 4; last = at, at = now())
                clock_ns(CLOCK_THREAD_CPUTIME_ID);
        set_limit(0);
}

/* Overdraws the quota and sleeps. Returns by how much the thread was late, which is 0 if a tick came first.
 */
static int64_t wake_under_limit(uint64_t ns)
{
        set_limit(QUOTA_NS + 2 * ns);
        compute(QUOTA_NS + QUOTA_NS / 10);

        uint64_t due = now() + 100000;
        check_equal(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                                    &(struct timespec){ (time_t)(due / NS_PER_S), (long)(due % NS_PER_S) },
                                    NULL),
                    0);
        int64_t late = (int64_t)(now() - due);
        set_limit(0);
        return late;
}

static void plant(enum plant kind, struct truth *truth)
{
        uint64_t ns = 500000 + random_below(2000000);
        uint64_t start = now(), cpu_start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

        switch (kind) {
        case LOCK:
                hold_ns = ns;
                sem_post(&may_lock);
                sem_wait(&has_locked);
                pthread_mutex_lock(&planted_lock);
                pthread_mutex_unlock(&planted_lock);
                break;
        case SLEEP:
                sleep_ns(ns);
                break;
        case RIVAL:
                yield_to_rival(ns, random_below(2));
                break;
        case LIMIT:
                run_into_limit(ns);
                break;
        case FAULTS:
                for (size_t page = 0; page < MOST_PAGES && (page % 16 || now() - start < ns); page++)
                        ((volatile char *)fresh)[page * getpagesize()] = 1;
                break;
        default:
                compute(ns);
        }

        int64_t on_cpu = (int64_t)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start);
        truth->of[kind] += (int64_t)(now() - start) - on_cpu;
        truth->of[kind == FAULTS ? FAULTS : COMPUTING] += on_cpu;
}

static void run_usual_spans(unsigned count)
{
        for (unsigned i = 0; i < count; i++) {
                PMUD_SCOPE("request");
                compute(USUAL_NS);
        }
}

static void run_mixture(struct truth *within, struct truth *late)
{
        static const enum plant harmless[] = { LOCK, SLEEP, FAULTS, COMPUTING };
        uint64_t ns = 500000 + random_below(2000000);

        /* What the thread does by its own will before a span must count for nothing. */
        plant(harmless[random_below(ARRAY_SIZE(harmless))], &(struct truth){ 0 });
        check_call(madvise(fresh, MOST_PAGES * getpagesize(), MADV_DONTNEED));

        uint64_t before = random_below(3);
        if (before == 1) {
                yield_to_rival(ns, true);
                late->of[RIVAL] += (int64_t)ns;
        } else if (before == 2)
                late->of[LIMIT] += wake_under_limit(3 * ns);
        {
                PMUD_SCOPE("request");
                compute(USUAL_NS);
                for (unsigned i = 0, first = random_below(N_PLANTS); i < N_PLANTS; i++)
                        if (random_below(4) == 0)
                                plant((first + i) % N_PLANTS, within);
        }
        check_call(madvise(fresh, MOST_PAGES * getpagesize(), MADV_DONTNEED));
}

static void enter_cgroup(void)
{
        if (access(CGROUP_ROOT "/cgroup.procs", F_OK) < 0)
                check_call(mount("none", CGROUP_ROOT, "cgroup2", 0, NULL));
        output_of(
                "cd " CGROUP_ROOT " && mkdir -p ." LIMITED "/server && echo +cpu >cgroup.subtree_control && "
                "echo +cpu >." LIMITED "/cgroup.subtree_control && echo %d >." LIMITED "/server/cgroup.procs",
                getpid());
        check_call(cpu_max = open(CGROUP_ROOT LIMITED "/cpu.max", O_WRONLY | O_CLOEXEC));
}

/* `filter` picks objects from the region's causes, whose excess is added up. */
static void check_total(const char *what, int64_t truth, const char *filter)
{
        int64_t found = strtoll(
                output_of("jq '[.[0].causes[] | %s | .excess] | add // 0 | floor' /tmp/explained", filter),
                NULL, 10);

        note("%s: %jd us of %jd planted", what, (intmax_t)found / 1000, (intmax_t)truth / 1000);
        if (truth < 10 * (int64_t)NS_PER_MS || llabs(found - truth) > truth * 15 / 100)
                fail("%s is not within 15%%: %s", what,
                     output_of("jq -c '.[0].causes[] | del(.mean)' /tmp/explained"));
}

static void each_cause_gets_its_time_and_its_place(void)
{
        struct truth within = { 0 }, late = { 0 };
        pthread_t thread;

        start_rival();
        enter_cgroup();
        check_call(prctl(PR_SET_TIMERSLACK, 1));
        fresh = mmap(NULL, MOST_PAGES * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                     -1, 0);
        check(fresh != MAP_FAILED);
        madvise(fresh, MOST_PAGES * getpagesize(), MADV_NOHUGEPAGE);
        check_call(sem_init(&may_lock, false, 0));
        check_call(sem_init(&has_locked, false, 0));
        check_equal(pthread_create(&thread, NULL, be_holder, NULL), 0);
        await_recorder();

        run_usual_spans(1000);
        for (unsigned i = 0; i < MIXTURES; i++) {
                run_mixture(&within, &late);
                run_usual_spans(USUAL_BETWEEN);
        }

        int64_t preempted = within.of[RIVAL] + late.of[RIVAL], throttled = within.of[LIMIT] + late.of[LIMIT];
        output_of("pmuctl explain --json --pid %d request >/tmp/explained", getpid());
        /* Either part, if it were lost, would take the total out of its bound. */
        check_range(late.of[RIVAL], preempted / 5, preempted * 4 / 5);
        check_range(late.of[LIMIT], throttled / 5, throttled * 4 / 5);
        check_total("blocked", within.of[LOCK] + within.of[SLEEP], "select(.cause == \"blocked\")");
        check_total("preempted", preempted, "select(.cause == \"preempted\")");
        check_total("throttled", throttled, "select(.cause == \"throttled\")");
        check_total("page-faults", within.of[FAULTS], "select(.cause == \"page-faults\")");
        check_total("computing", within.of[COMPUTING],
                    "select(.cause | IN(\"on-cpu\", \"more-instructions\", \"stalls\"))");

        check_total("the lock and its waker", within.of[LOCK],
                    text("select(.cause == \"blocked\").places[] | select(.call == \"futex\" and .object == "
                         "\"planted_lock\" and .waker.tid == %d and .waker.name == \"holder\")",
                         holder));
        check_total(
                "the sleep", within.of[SLEEP],
                "select(.cause == \"blocked\").places[] | select(.call == \"clock_nanosleep\" and .waker == null)");
        check_total(
                "the rival", preempted,
                text("select(.cause == \"preempted\").places[] | select(.rival.pid == %d and .rival.name == "
                     "\"rival\")",
                     rival));
        check_total("the cgroup", throttled,
                    "select(.cause == \"throttled\").places[] | select(.cgroup == \"" LIMITED "\")");

        const char *explained = output_of("pmuctl explain --pid %d request", getpid());
        check_contains(explained, "throttled");
        check_contains(explained, LIMITED + 1);
}

int main(int argc, char **argv)
{
        static const struct test_case cases[] = {
                CASE(each_cause_gets_its_time_and_its_place, AS_ROOT | EXACT),
        };

        return run_cases(argc, argv, cases, ARRAY_SIZE(cases));
}
