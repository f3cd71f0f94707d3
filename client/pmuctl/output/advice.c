/* What a cause means and what to try about it, for a reader who has never heard of a PMU. */
#include <inttypes.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

/* What happened, and then what to try: by changing the code, or without that. A part may be NULL. */
struct advice {
        const char *meaning, *in_code, *unmodified;
};

/* The advice on a cause of running is about collections if they took this part of its time. */
#define COLLECTION_ONE_IN 3

#define BY_SETTING "See which requests or settings lead the program there."

static const struct {
        struct advice advice;
        enum meaning shown_by; /* the counter that is its evidence, and the words around that one's value */
        const char *before, *after;
} causes[PMUD_CAUSES] = {
        [PMUD_CAUSE_PREEMPTED] = { { "The thread was ready to run, but had to wait for a CPU. Raise its priority "
                                     "(nice, chrt), or run fewer busy threads." } },
        [PMUD_CAUSE_THROTTLED] = { { "The thread was ready to run, but its cgroup had used up its CPU quota. Raise or remove "
                                     "the limit (cpu.max, CPUQuota= in systemd, a container's CPU limit), allow a burst "
                                     "(cpu.max.burst), or move other busy work out of that cgroup." } },
        [PMUD_CAUSE_BLOCKED] = { { "The thread waited for something: a lock, a disk, the network or a sleep.",
                                   "Look for calls that can wait in this code, and move them out of it." } },
        [PMUD_CAUSE_PAUSED] = { { "The task was paused: it awaited something, or its turn on the thread. See whether other "
                                  "tasks compute or block for long on the same event loop, and move that work to an executor. "
                                  "Otherwise, a scope around each await shows which one is slow." } },
        [PMUD_CAUSE_OFF_CPU] = { { "The thread was not running, and the kernel's records do not tell whether "
                                   "it waited or was pushed aside. They hold only a span's last switches, and need task-clock to be "
                                   "read inline (pmuctl check task-clock).",
                                   "Try a region around a smaller part of the code." } },
        [PMUD_CAUSE_PAGE_FAULTS] = { { "The thread touched memory that the kernel first had to provide.",
                                       "Reuse buffers, or prefault the heap at start-up: write to it once, keep malloc from giving it "
                                       "back (M_TRIM_THRESHOLD and M_MMAP_MAX in mallopt), and lock it (mlockall).",
                                       "If it uses glibc's malloc, MALLOC_TRIM_THRESHOLD_=4000000000 and MALLOC_MMAP_MAX_=0 in its "
                                       "environment make it keep the memory that it frees." },
                                     MEANS_FAULTS,
                                     "",
                                     " faults" },
        [PMUD_CAUSE_INTERRUPTS] = { { "Devices, timers or other CPUs interrupted the thread. /proc/interrupts shows which." },
                                    MEANS_INTERRUPTS,
                                    "",
                                    " interrupts" },
        [PMUD_CAUSE_MORE_INSTRUCTIONS] = { { "The program itself did more work in these spans, as for a larger input or a rare path "
                                             "such as growing a table. Find out what they were asked to do." },
                                           MEANS_INSTRUCTIONS,
                                           "",
                                           " instructions" },
        [PMUD_CAUSE_STALLS] = { { "The processor took longer over the same work, as it does when data is not in its caches. "
                                  "Keep the thread on one CPU (taskset), and busy neighbours off that core.",
                                  "Or make its data smaller." },
                                MEANS_CYCLES,
                                "",
                                " cycles" },
        [PMUD_CAUSE_ON_CPU] = { { "The thread was running, not waiting, and these counters do not tell on what. It may be more "
                                  "work, system calls or, in a virtual machine, time that the host took." },
                                MEANS_TIME_ON_CPU,
                                "running for ",
                                "" },
        [PMUD_CAUSE_UNKNOWN] = { { "These counters do not tell why." } },
};

static const struct advice on_running = {
        "The thread was running in the code above.",
        "Do less there, do it in smaller steps, or move it to another thread.", BY_SETTING
};
static const struct advice on_lock = {
        "The thread waited for a lock or a condition.",
        "Have the thread that released it do less while it holds it, or split the lock.",
        "See what the thread that released it was doing."
};
static const struct advice on_interpreter_lock = {
        "Python runs one thread at a time, and this one waited for its turn.",
        "Move the holder's computing to another process (ProcessPoolExecutor), or use more worker processes with "
        "fewer threads. If the holder runs Python code, a lower sys.setswitchinterval() shortens each wait.",
        "Use more worker processes with fewer threads, and see what the holder was computing."
};
static const struct advice on_collection = {
        "The thread was collecting garbage, which takes longer the more objects are alive.",
        "In Python, call gc.freeze() once the program has loaded its long-lived data, make collections rarer with "
        "gc.set_threshold(), and remove any gc.collect() from this code.",
        "Have the program keep fewer objects, as with smaller caches."
};
static const struct advice on_fault = {
        "The thread touched memory that had to be read from a disk, or that another thread was mapping.",
        "Read mapped files in advance (MAP_POPULATE), and keep them in memory (mlock).",
        "Give it enough memory for its files to stay cached."
};
static const struct advice on_sleep = { "The thread slept.",
                                        "Look for a delay, or a retry with a pause, in this code.",
                                        BY_SETTING };
static const struct advice on_call = {
        "The thread waited in that system call. Find out why the file or the peer was slow.",
        "Or move the call out of this code, or to another thread.", BY_SETTING
};
/* --loop can take a program's second place to idle for a handler's wait. */
static const struct advice on_wait_in_loop = {
        "The thread waited for a peer. If the program also waits there for its next request, this is idle time and "
        "no stall; a PMUD_SCOPE around each request would leave it out. Otherwise find out why the peer was slow.",
        NULL, BY_SETTING
};

static const char *const event_names[N_MEANINGS] = {
        [MEANS_TIME] = "ticks",
        [MEANS_TIME_ON_CPU] = "task-clock",
        [MEANS_SWITCHES] = "context-switches",
        [MEANS_FAULTS] = "page-faults",
        [MEANS_INTERRUPTS] = "interrupts",
        [MEANS_CYCLES] = "cycles",
        [MEANS_INSTRUCTIONS] = "instructions",
};

/* The number of a counter with that meaning that the cause's spans had, or -1. */
static int find(const struct explanation *explanation, const struct cause *total, enum meaning meaning)
{
        int number = meaning == MEANS_OTHER ? -1 : explanation_find(explanation, meaning);

        return number >= 0 && total->values[number].weight > 0 ? number : -1;
}

static void add_comparison(char *buffer, size_t size, const struct explanation *explanation,
                           const struct cause *total, int number, const char *before, const char *after)
{
        const struct named_counter *counter = &explanation->counters[number];
        struct formatted value = format_briefly(counter, mean_of(total->values[number]));
        double own = mean_of(total->typical[number]), overall = mean_of(explanation->typical[number]);
        /* Medians are rounded, so within an eighth, show the same value as the table of the worst spans. */
        bool differs = 8 * own > 9 * overall || 9 * own < 8 * overall;
        const char *whose = total->count == 1 ? " of its thread" : " of their threads";
        int length = (int)strlen(after);

        /* "1 fault" */
        if (strcmp(value.text, "1") == 0 && length > 0 && after[length - 1] == 's' && !strchr(after, '-'))
                length--;
        pmud_text_join(buffer, size, "; ", "%s%s%.*s%s (typical%s: %s)", before, value.text, length, after,
                       total->count == 1 ? "" : " each", differs ? whose : "",
                       format_briefly(counter, differs ? own : overall).text);
}

static void add_by_name(char *buffer, size_t size, const struct explanation *explanation,
                        const struct cause *total, int number)
{
        const struct named_counter *counter = &explanation->counters[number];
        char name[sizeof(counter->name) + 8] = "";

        if (counter_meaning(counter) != MEANS_TIME)
                snprintf(name, sizeof(name), " %s%s", counter->name, named_counter_suffix(counter));
        add_comparison(buffer, size, explanation, total, number, "", name);
}

static double mean_ns(const struct explanation *explanation, const struct mean *means, int number)
{
        return mean_of(means[number]) * explanation->counters[number].scale;
}

static bool add_time_off_cpu(char *buffer, size_t size, const struct explanation *explanation,
                             const struct cause *total)
{
        int time = find(explanation, total, MEANS_TIME), on_cpu = find(explanation, total, MEANS_TIME_ON_CPU);

        if (time < 0 || on_cpu < 0)
                return false;

        double off = mean_ns(explanation, total->values, time) - mean_ns(explanation, total->values, on_cpu);
        if (off > 0)
                snprintf(buffer, size, "off the CPU for %s%s", format_quantity(off, "ns").text,
                         total->count == 1 ? "" : " each");
        return off > 0;
}

char *advice_evidence(const struct explanation *explanation, enum pmud_cause cause, const struct cause *total,
                      char *buffer, size_t size)
{
        int number = find(explanation, total, causes[cause].shown_by);
        int risen = explanation_most_risen(explanation, cause);

        buffer[0] = '\0';
        if (total->late > total->excess / 2)
                snprintf(buffer, size, "mostly before the span began");
        else if (number >= 0)
                add_comparison(buffer, size, explanation, total, number, causes[cause].before,
                               causes[cause].after);
        else if (!cause_is_waiting(cause) || !add_time_off_cpu(buffer, size, explanation, total))
                add_by_name(buffer, size, explanation, total, 0);
        if (cause >= PMUD_CAUSE_STALLS && risen > 0)
                add_by_name(buffer, size, explanation, total, risen);
        return buffer;
}

/* A fault gets the cost of the cheapest kind, so the rest of a dearer one is on-cpu. */
static void add_dearer_faults(char *buffer, size_t size, const struct explanation *explanation)
{
        const struct cause *total = &explanation->causes[PMUD_CAUSE_ON_CPU];
        int faults = find(explanation, total, MEANS_FAULTS);

        if (faults >= 0 && mean_of(total->values[faults]) >= mean_of(total->typical[faults]) + 1)
                pmud_text_join(
                        buffer, size, " ",
                        "These spans also had more page faults, and one that clears a huge page or maps a "
                        "file takes longer than page-faults allows for.");
}

static void add_missing_events(char *buffer, size_t size, const struct writer *writer, enum pmud_cause cause)
{
        const struct explanation *explanation = writer->explanation;
        const struct cause *total = &explanation->causes[cause];
        enum meaning first = counter_meaning(&explanation->counters[0]);
        bool has_basics = true, has_pmu = !writer->style->lacks_pmu;
        char missing[128] = "";

        for (enum meaning meaning = MEANS_TIME; meaning < (has_pmu ? N_MEANINGS : MEANS_CYCLES); meaning++)
                if (find(explanation, total, meaning) < 0) {
                        pmud_text_join(missing, sizeof(missing), ",", "%s", event_names[meaning]);
                        has_basics &= meaning >= MEANS_INTERRUPTS;
                }

        if (first != MEANS_TIME && (cause == PMUD_CAUSE_UNKNOWN || !has_basics))
                pmud_text_join(
                        buffer, size, " ",
                        "Spans are judged on their first event. The event list \"auto\" starts with the "
                        "time (ticks), and has the events that tell causes apart.");
        else if (!has_basics)
                pmud_text_join(buffer, size, " ",
                               "The events %s would tell more. The event list \"auto\" has those that this "
                               "machine can count.",
                               missing);
        else if (has_pmu && missing[0])
                pmud_text_join(
                        buffer, size, " ",
                        "Counting %s would tell more; \"pmuctl check %s\" says whether that is possible here.",
                        missing, missing);
        else if (has_pmu)
                pmud_text_join(
                        buffer, size, " ",
                        "The event cycles:k would show the kernel's part (PMUD_EVENTS=auto,cycles:k).");
}

static const struct place *largest_place(const struct explanation *explanation, enum pmud_cause cause)
{
        for (size_t i = 0; i < explanation->places.count; i++)
                if (explanation->places.list[i].cause == cause)
                        return &explanation->places.list[i];
        return NULL;
}

/* Whether the region is one of --loop, whose user may be unable to change the program. */
static bool is_unmodified(const struct row *row)
{
        return strcmp(row->target.region, "loop") == 0 || strncmp(row->target.region, "loop:", 5) == 0;
}

static const struct advice *choose_advice(const struct writer *writer, enum pmud_cause cause)
{
        const struct explanation *explanation = writer->explanation;
        const struct place *place = largest_place(explanation, cause);

        if (place && (place->flags & PMUD_PLACE_COLLECTION))
                return place->excess >= explanation->causes[cause].excess / COLLECTION_ONE_IN
                               ? &on_collection
                               : &causes[cause].advice;
        if (place && (cause == PMUD_CAUSE_ON_CPU || cause == PMUD_CAUSE_MORE_INSTRUCTIONS) &&
            explanation_elsewhere(explanation, cause) <= explanation->causes[cause].excess / 2)
                return &on_running;
        if (!place || cause != PMUD_CAUSE_BLOCKED)
                return &causes[cause].advice;
        if (place->flags & PMUD_PLACE_LOCK)
                return place_is_interpreter_lock(place) ? &on_interpreter_lock : &on_lock;
        if (place->flags & PMUD_PLACE_IN_FAULT)
                return &on_fault;
        if (is_unmodified(writer->row) && (strstr(place->call, "poll") || strstr(place->call, "select")))
                return &on_wait_in_loop;
        return strstr(place->call, "sleep") ? &on_sleep : &on_call;
}

/* What this machine and these counters add to a cause's own advice. */
static void add_specifics(char *buffer, size_t size, const struct writer *writer, enum pmud_cause cause)
{
        const struct explanation *explanation = writer->explanation;
        const struct cause *total = &explanation->causes[cause];
        int risen = explanation_most_risen(explanation, cause);

        if (cause == PMUD_CAUSE_PREEMPTED && !writer->style->has_one_cpu)
                pmud_text_join(buffer, size, " ", "Pin it to a CPU that nothing else uses (taskset).");
        if (cause == PMUD_CAUSE_INTERRUPTS && !writer->style->has_one_cpu)
                pmud_text_join(buffer, size, " ",
                               "Pin the thread to a quieter CPU (taskset), or steer them away from its own "
                               "(/proc/irq/*/smp_affinity).");
        if (cause == PMUD_CAUSE_ON_CPU)
                add_dearer_faults(buffer, size, explanation);
        if (cause == PMUD_CAUSE_PREEMPTED && total->with_wakeups < total->excess)
                pmud_text_join(buffer, size, " ",
                               "Without the recorder a CPU limit looks the same, so first see whether "
                               "nr_throttled rises in the cgroup's cpu.stat.");
        else if (cause == PMUD_CAUSE_STALLS && risen >= 0)
                pmud_text_join(buffer, size, " ", "Of the other counters, %s rose most.",
                               explanation->counters[risen].name);
        else if (cause == PMUD_CAUSE_STALLS)
                pmud_text_join(
                        buffer, size, " ",
                        "To learn what it waited for, count more: PMUD_EVENTS=auto,cache-misses,branch-misses.");
        else if (cause == PMUD_CAUSE_UNKNOWN && explanation_only_timed(explanation) > 0)
                text_copy(
                        buffer, size,
                        "These spans have only their time, as a thread's do in its first 100 ms and 16 spans. "
                        "To have all counters from the first span on, set PMUD_EVENTS=auto and PMUD_TIMEOUT_MS=2000, "
                        "or run the program under \"pmuctl explain --\".");
        else if (cause >= PMUD_CAUSE_ON_CPU)
                add_missing_events(buffer, size, writer, cause);
}

char *advice_next_step(const struct writer *writer, enum pmud_cause cause, const struct worst_span *example,
                       char *buffer, size_t size)
{
        const struct advice *advice = choose_advice(writer, cause);
        const char *step = is_unmodified(writer->row) ? advice->unmodified : advice->in_code;
        bool is_caused_by_program = cause != PMUD_CAUSE_PREEMPTED && cause != PMUD_CAUSE_THROTTLED &&
                                    cause != PMUD_CAUSE_INTERRUPTS;

        snprintf(buffer, size, "%s%s%s", advice->meaning, step ? " " : "", step ?: "");
        if (advice != &on_running && advice != &on_collection)
                add_specifics(buffer, size, writer, cause);
        if (example && example->head.flags & PMUD_SPAN_TAGGED)
                pmud_text_join(buffer, size, " ",
                               is_caused_by_program ? "Look at the span tagged %" PRIu64 "."
                                                    : "The worst has the tag %" PRIu64 ".",
                               example->head.tag);
        else if (example && !is_unmodified(writer->row) &&
                 (cause == PMUD_CAUSE_MORE_INSTRUCTIONS || cause == PMUD_CAUSE_ON_CPU))
                pmud_text_join(buffer, size, " ",
                               "To see which requests these were, give pmud_tag() each one's id.");
        return buffer;
}

char *advice_on_stacks(const struct row *row, char *buffer, size_t size)
{
        bool has_recorder = false;

        for (unsigned i = 0; i < PMUD_CAUSES; i++)
                has_recorder |= row->explanation->causes[i].with_wakeups > 0;
        if (!has_recorder)
                snprintf(
                        buffer, size,
                        "Stacks would show the code. They need scopes and the recorder, which these spans lacked; "
                        "pmuctl status says whether it runs.");
        else if (row->target.pid)
                snprintf(buffer, size,
                         "To see the code, watch while it happens: pmuctl explain -i 5000 --pid %" PRIu32
                         ", or pmuctl top.",
                         row->target.pid);
        else
                snprintf(buffer, size,
                         "To see the code, watch while it happens: pmuctl explain -i 5000, or pmuctl top.");
        return buffer;
}
