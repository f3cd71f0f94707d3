#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "base/file.h"
#include "tests/harness/root.h"
#include "tests/harness/stage.h"

#define PAUSE_MIN_US 20
#define PAUSE_MAX_US 2000

static bool is_root_process;
static int outsiders[64];
static unsigned n_outsiders;

void root_serve(int bell)
{
        char ring;

        is_root_process = true;
        /* Where it may, it gets the CPU from a busy reader at once. */
        sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ .sched_priority = 1 });
        while (read(bell, &ring, 1) == 1) {
                stage->task(stage->argument);
                stage->busy = false;
                if (ring)
                        check_call(write(bell, &ring, 1));
        }
        _exit(1);
}

static void post(void (*task)(void *), const void *argument, size_t size, char wants_answer)
{
        check(!stage->busy && size <= sizeof(stage->argument));
        if (size > 0)
                memcpy(stage->argument, argument, size);
        stage->task = task;
        stage->reader = gettid();
        stage->busy = true;
        check_call(write(stage_bell, &wants_answer, 1));
}

void as_root(void (*task)(void *), void *argument, size_t size)
{
        char ring;

        if (is_root_process) {
                task(argument);
                return;
        }
        post(task, argument, size, true);
        check_equal(read(stage_bell, &ring, 1), 1);
        if (size > 0)
                memcpy(argument, stage->argument, size);
}

void root_start(void (*task)(void *), const void *argument, size_t size)
{
        post(task, argument, size, false);
}

/* Plain loads and stores: an emulator makes barriers dear, and the reader should spend its time reading. */
bool root_is_busy(void)
{
        unsigned progress = atomic_load_explicit(&stage->progress, memory_order_relaxed);

        atomic_store_explicit(&stage->progress, progress + 1, memory_order_relaxed);
        return atomic_load_explicit(&stage->busy, memory_order_relaxed);
}

/* The pause adapts: one shorter than an emulated context switch never lets a reader on this CPU run. */
void await_reader(void)
{
        static unsigned pause_us = PAUSE_MIN_US;
        unsigned before = stage->progress;

        for (usleep(pause_us); stage->progress - before < 2; usleep(pause_us))
                if (pause_us < PAUSE_MAX_US)
                        pause_us *= 2;
        pause_us -= (pause_us - PAUSE_MIN_US) / 8;
}

pid_t reader_tid(void)
{
        return stage->reader;
}

/*
 * The mover shares the reader's CPU, so its timer stops the reader at any instruction. With one emulated CPU
 * busy at a time, neither waits for a loaded host to run the other.
 */
void force_migrations(void *count)
{
        for (unsigned i = 0; i <= *(unsigned *)count; i++) {
                await_reader();
                move_to(stage->reader, nth_cpu(i % 2));
                move_to(0, nth_cpu(i % 2));
        }
}

static void write_setting(void *argument)
{
        const struct setting *wanted = argument;
        unsigned known = 0;

        while (known < stage->n_settings && strcmp(stage->settings[known].path, wanted->path) != 0)
                known++;
        if (known == stage->n_settings) {
                struct setting *saved = &stage->settings[known];

                check(known < ARRAY_SIZE(stage->settings));
                *saved = *wanted;
                check(pmud_file_read(AT_FDCWD, saved->path, saved->value, sizeof(saved->value)) >= 0);
                stage->n_settings++;
        }
        check_equal(pmud_file_write(AT_FDCWD, wanted->path, wanted->value), 0);
}

void root_set(const char *path, const char *value)
{
        struct setting setting;

        snprintf(setting.path, sizeof(setting.path), "%s", path);
        snprintf(setting.value, sizeof(setting.value), "%s", value);
        as_root(write_setting, &setting, sizeof(setting));
}

void root_restore_settings(void)
{
        for (unsigned i = stage->n_settings; i-- > 0;)
                pmud_file_write(AT_FDCWD, stage->settings[i].path, stage->settings[i].value);
}

void set_cpu_online(int cpu, bool online)
{
        root_set(text("/sys/devices/system/cpu/cpu%d/online", cpu), online ? "1" : "0");
}

static void replace_by_output(void *command)
{
        const char *output = output_of("%s", (char *)command);

        snprintf(command, sizeof(stage->argument), "%s", output);
}

const char *root_output_of(const char *command)
{
        static char buffer[sizeof(stage->argument)];

        snprintf(buffer, sizeof(buffer), "%s", command);
        as_root(replace_by_output, buffer, sizeof(buffer));
        return buffer;
}

struct claim {
        int cpu;
        unsigned count;
        struct perf_event_attr attr;
};

static void pin_counters(void *argument)
{
        struct claim *claim = argument;
        long last = claim->cpu < 0 ? sysconf(_SC_NPROCESSORS_ONLN) - 1 : claim->cpu;

        for (int cpu = claim->cpu < 0 ? 0 : claim->cpu; cpu <= last; cpu++)
                for (unsigned i = 0; i < claim->count; i++) {
                        check(n_outsiders < ARRAY_SIZE(outsiders));
                        check_call(outsiders[n_outsiders++] = open_perf_event(&claim->attr, -1, cpu, -1));
                }
}

void outsider_take(int cpu, unsigned count, uint32_t type, uint64_t config)
{
        struct claim claim = { cpu, count, { .type = type, .config = config, .pinned = 1 } };

        as_root(pin_counters, &claim, sizeof(claim));
}

static void close_counters(void *unused)
{
        while (n_outsiders > 0)
                close(outsiders[--n_outsiders]);
}

void outsider_leave(void)
{
        as_root(close_counters, NULL, 0);
}
