#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "base/file.h"
#include "tests/harness/stage.h"
#include "tests/harness/tasks.h"

#define PAUSE_MIN_US 20
#define PAUSE_MAX_US 2000

static bool is_root_process;

void root_serve(int bell)
{
        char ring;

        is_root_process = true;
        /* A real-time priority, where it is allowed, lets this process interrupt a busy reader at once. */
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
