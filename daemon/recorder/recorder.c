/* Starts and stops the recorder, and keeps it across a restart. */
#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/arch/arch.h"
#include "base/file.h"
#include "daemon/kernel/log.h"
#include "daemon/kernel/process.h"
#include "daemon/recorder/internal.h"

#define SWEEP_NS (250 * NS_PER_MS)
/* The hooks stay for so long after the last process, so that a series of short ones finds them attached. */
#define LINGER_NS (5 * NS_PER_S)

const char *recorder_why_not(const struct recorder *recorder)
{
        char name[64];

        if (!recorder)
                return "the recorder has not been started; run pmud itself";
        if (!recorder->broker->policy.recorder)
                return "pmud.conf has `recorder = no`; remove that line, and reload pmud";
        if (recorder->trouble.code)
                return recorder->trouble.message;
        if (!pmud_arch_has_ticks() || recorder->broker->time_base.is_unstable ||
            !ring_clocksource_is_inline(
                    hardware_clocksource(&recorder->broker->hardware, name, sizeof(name))))
                return "a scope would need a system call for the kernel's clock; have root choose another clocksource";
        return NULL;
}

void recorder_add_status(const struct broker *broker, Pmud__Wire__Status *status)
{
        status->recorder_note = (char *)recorder_why_not(broker->recorder);
        PUT(status, recorder, !status->recorder_note);
        if (broker->recorder)
                PUT(status, stack_viewers, viewers_count(broker->recorder));
}

void recorder_note_need(struct recorder *recorder)
{
        recorder->needed_until_ns = clock_ns(CLOCK_MONOTONIC) + LINGER_NS;
}

void recorder_go_on(struct recorder *recorder)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC), next_us = 0;

        job_start(recorder);
        if (TAILQ_EMPTY(&recorder->live) && TAILQ_EMPTY(&recorder->ended) &&
            TAILQ_EMPTY(&recorder->retired) && !viewers_exist(recorder)) {
                if (recorder->socket >= 0 && now < recorder->needed_until_ns)
                        timer_start(recorder->timer, recorder->needed_until_ns - now);
                return;
        }
        /* The timer may be set for the end of the lingering. */
        if (sd_event_source_get_time(recorder->timer, &next_us) < 0 || next_us > (now + SWEEP_NS) / 1000 + 1)
                sd_event_source_set_enabled(recorder->timer, SD_EVENT_OFF);
        timer_start(recorder->timer, SWEEP_NS);
}

static int on_timer(sd_event_source *timer, uint64_t due, void *recorder)
{
        processes_sweep(recorder);
        viewers_sweep(recorder);
        recorder_go_on(recorder);
        return 0;
}

static int on_after_reply(sd_event_source *source, void *recorder)
{
        recorder_go_on(recorder);
        return 0;
}

void recorder_save(struct recorder *recorder)
{
        Pmud__State__Recorder saved = PMUD__STATE__RECORDER__INIT;
        Pmud__State__Record record = PMUD__STATE__RECORD__INIT;
        struct store *store = &recorder->broker->store;
        int fds[N_PROGRAM_FDS + 1];

        memcpy(fds, recorder->fds, sizeof(recorder->fds));
        fds[N_PROGRAM_FDS] = recorder->socket;
        saved.checksum = program_checksum();
        record.recorder = &saved;
        record_free(store, &recorder->record);
        record_save(store, &recorder->record, STORE_NO_USER, &record.base, fds,
                    N_PROGRAM_FDS + (recorder->socket >= 0));
}

static int map_state(struct recorder *recorder)
{
        int r = page_map(&recorder->mapping, recorder->fds[FD_STATE], sizeof(*recorder->state), true,
                         &recorder->trouble);

        if (r == 0)
                recorder->state = recorder->mapping.data;
        for (unsigned i = 0; r < 0 && i < N_PROGRAM_FDS; i++)
                closep(&recorder->fds[i]);
        return r;
}

/* Another build's program is left to be closed. That stops its tables, and their processes ask again. */
static void restore(struct broker *broker, const Pmud__State__Record *record, struct saved_entry *entry)
{
        struct recorder *recorder = broker->recorder;

        if (!record->recorder || record->recorder->checksum != program_checksum() || recorder->state ||
            entry->n_fds < N_PROGRAM_FDS)
                return;
        for (unsigned i = 0; i < N_PROGRAM_FDS; i++)
                recorder->fds[i] = take_fd(&entry->fds[i]);
        if (map_state(recorder) < 0)
                return;
        if (entry->n_fds > N_PROGRAM_FDS)
                recorder->socket = take_fd(&entry->fds[N_PROGRAM_FDS]);
        record_adopt(&broker->store, &recorder->record, STORE_NO_USER, entry);
}

/* By isolcpus=, by nohz_full=, or by a cpuset partition. */
static bool has_isolated_cpus(void)
{
        static const char *const lists[] = {
                "/sys/devices/system/cpu/isolated",
                "/sys/devices/system/cpu/nohz_full",
                "/sys/fs/cgroup/cpuset.cpus.isolated",
        };
        char cpus[4096];

        for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
                if (pmud_file_read(AT_FDCWD, lists[i], cpus, sizeof(cpus)) >= 0 &&
                    isdigit((unsigned char)cpus[0]))
                        return true;
        return false;
}

void recorder_apply_policy(struct broker *broker)
{
        struct recorder *recorder = broker->recorder;

        if (!recorder)
                return;
        pmud_error_clear(&recorder->trouble);
        recorder->stays_attached = has_isolated_cpus();
        /*
         * The hooks cost every process a little, so the service waits for one that needs them. But attaching
         * interrupts every CPU, so with isolated ones it is done now, ahead of their work. A private daemon
         * attaches now too, so that its command's first span has a table.
         */
        if (broker->policy.recorder && !recorder->state &&
            program_load(recorder->fds, broker->policy.is_private, &recorder->trouble) == 0 &&
            map_state(recorder) == 0 && (broker->policy.is_private || recorder->stays_attached)) {
                recorder_note_need(recorder);
                job_start(recorder);
                job_finish(recorder);
        } else
                recorder_go_on(recorder);
        if (recorder->trouble.code)
                log_message(LOG_INFO, "scopes get rings, since %s", recorder->trouble.message);
}

int recorder_open(struct broker *broker, struct saved_entries *entries)
{
        struct recorder *recorder = broker->recorder = calloc(1, sizeof(*recorder));

        if (!recorder)
                return -ENOMEM;
        recorder->broker = broker;
        recorder->socket = recorder->job_done_fd = -1;
        memset(recorder->fds, -1, sizeof(recorder->fds));
        stack_program_init(&recorder->stacks);
        recorder->n_wanted[0] = SPARES_MAX;
        recorder->n_wanted[1] = 1;
        TAILQ_INIT(&recorder->live);
        TAILQ_INIT(&recorder->ended);
        TAILQ_INIT(&recorder->retired);
        if ((recorder->retired_tables = epoll_create1(EPOLL_CLOEXEC)) < 0)
                return -errno;

        int r = jobs_open(recorder);
        if (r < 0 || (r = timer_add(broker->loop, &recorder->timer, on_timer, recorder)) < 0 ||
            (r = sd_event_add_defer(broker->loop, &recorder->after_reply, on_after_reply, recorder)) < 0)
                return r;

        broker_restore(broker, entries, restore);
        if (recorder->state && (r = processes_restore(recorder)) < 0)
                return r;
        recorder_apply_policy(broker);
        return 0;
}

void recorder_close(struct broker *broker)
{
        struct recorder *recorder = broker->recorder;

        if (!recorder)
                return;
        jobs_close(recorder);
        viewers_free(recorder);
        record_free(&broker->store, &recorder->record);
        closep(&recorder->socket);
        processes_free(recorder);
        sd_event_source_disable_unref(recorder->timer);
        sd_event_source_disable_unref(recorder->after_reply);
        closep(&recorder->retired_tables);
        page_unmap(&recorder->mapping);
        for (unsigned i = 0; i < N_PROGRAM_FDS; i++)
                closep(&recorder->fds[i]);
        free(take_pointer(&broker->recorder));
}
