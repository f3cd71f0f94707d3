/*
 * Attaching and detaching the hooks, and each change to the map of all tables, wait for the kernel for
 * milliseconds. So they are done in "jobs", one at a time, each in a thread of its own.
 */
#include <bpf/bpf.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "daemon/kernel/log.h"
#include "daemon/recorder/internal.h"

#define CHANGES_MAX (JOB_TABLES_MAX + JOB_PROCESSES_MAX * RECORDER_TABLES)

static int create_table(unsigned n_entries)
{
        LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE | BPF_F_INNER_MAP);

        return bpf_map_create(BPF_MAP_TYPE_ARRAY, "pmud_table", sizeof(uint32_t),
                              sizeof(struct recorder_entry), n_entries, &options);
}

/*
 * Puts the new tables into their slots, and a tiny one that nobody gets in place of the ended ones: unlike
 * deletions, these changes can share one wait. After that wait no run of the program has an old table.
 */
static int change_tables(struct job *job, int all_tables)
{
        CLEANUP(closep) int filler = job->n_ended > 0 ? create_table(1) : -1;
        uint32_t slots[CHANGES_MAX], count = 0;
        int fds[CHANGES_MAX];

        for (struct table *table = job->made; table < job->made + job->n_made; table++) {
                slots[count] = table->slot;
                if ((fds[count++] = table->fd = create_table(RECORDER_ENTRIES(table->number))) < 0)
                        return table->fd;
        }
        for (size_t i = 0; i < job->n_ended; i++)
                for (unsigned number = 0; number < job->ended[i]->marked->n_tables; number++) {
                        slots[count] = job->ended[i]->marked->tables[number];
                        fds[count++] = filler;
                }
        return count > 0 ? bpf_map_update_batch(all_tables, slots, fds, &count, NULL) : 0;
}

static void run(struct recorder *recorder)
{
        struct job *job = &recorder->job;

        closep(&job->socket);
        if (job->attaches)
                job->socket = program_attach(recorder->fds, recorder->state, &job->error);
        viewers_run(recorder, &job->viewers);

        int r = change_tables(job, recorder->fds[FD_TABLES]);
        if (r < 0 && !job->error.code)
                pmud_fail_system(&job->error, r, "make the recorder's tables");
}

static void *run_in_thread(void *context)
{
        struct recorder *recorder = context;

        run(recorder);
        eventfd_write(recorder->job_done_fd, 1);
        return NULL;
}

/* Larger tables come first, since a process is waiting for each. */
static void plan_tables(struct recorder *recorder, struct job *job)
{
        /* Before Linux 6.8 each table has its own wait, so a batch is small while there are few spares. */
        size_t most = MIN(2 + recorder->n_spares[0], JOB_TABLES_MAX);
        unsigned slot = 1;

        for (unsigned number = RECORDER_TABLES; number-- > 0;)
                for (size_t n = recorder->n_spares[number];
                     n < recorder->n_wanted[number] && job->n_made < most; n++) {
                        while (slot < TABLE_SLOTS && recorder->slot_is_taken[slot])
                                slot++;
                        if (slot == TABLE_SLOTS)
                                return;
                        recorder->slot_is_taken[slot] = true;
                        job->made[job->n_made++] = (struct table){ -1, slot, number };
                }
}

static void plan(struct recorder *recorder, struct job *job)
{
        bool serves = !recorder_why_not(recorder) &&
                      !(recorder->socket >= 0 && program_misses_faults(recorder->state));
        struct recorded *process;

        *job = (struct job){ .socket = -1 };

        bool is_needed = viewers_plan(recorder, &job->viewers, serves) ||
                         (serves && (recorder->stays_attached || !TAILQ_EMPTY(&recorder->live) ||
                                     clock_ns(CLOCK_MONOTONIC) < recorder->needed_until_ns));
        job->attaches = is_needed && recorder->socket < 0;
        if (!is_needed && recorder->socket >= 0) {
                /* The store's copy goes first, so that the thread closes the last one. */
                job->socket = take_fd(&recorder->socket);
                recorder_save(recorder);
        }
        if (serves)
                plan_tables(recorder, job);
        TAILQ_FOREACH(process, &recorder->ended, link) {
                if (job->n_ended == JOB_PROCESSES_MAX)
                        break;
                job->ended[job->n_ended++] = process;
        }
}

/* A failure of the tables may pass, as a lack of memory does. One of attaching lasts until a reload. */
static void take_results(struct recorder *recorder, struct job *job)
{
        if (job->error.code)
                log_message(LOG_WARNING, "%s", job->error.message);
        if (job->attaches && job->socket < 0)
                recorder->trouble = job->error;
        else if (job->attaches) {
                recorder->socket = job->socket;
                recorder_save(recorder);
        }

        viewers_take_results(recorder, &job->viewers);
        for (struct table *table = job->made; table < job->made + job->n_made; table++)
                if (job->error.code) {
                        closep(&table->fd);
                        recorder->slot_is_taken[table->slot] = false;
                } else
                        recorder->spares[table->number][recorder->n_spares[table->number]++] = *table;
        for (size_t i = 0; !job->error.code && i < job->n_ended; i++)
                process_retire(recorder, job->ended[i]);
}

static bool is_empty(const struct job *job)
{
        const struct viewer_job *viewers = &job->viewers;

        return !job->attaches && job->socket < 0 && job->n_made == 0 && job->n_ended == 0 &&
               !viewers->attaches && !viewers->detaches && !viewers->added && !viewers->removed;
}

void job_start(struct recorder *recorder)
{
        struct job *job = &recorder->job;
        sigset_t all, before;

        if (job->is_running || !recorder->state)
                return;
        plan(recorder, job);
        if (is_empty(job))
                return;

        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        job->is_running = pthread_create(&job->thread, NULL, run_in_thread, recorder) == 0;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (!job->is_running) {
                run(recorder);
                take_results(recorder, job);
        }
}

void job_finish(struct recorder *recorder)
{
        if (recorder->job.is_running) {
                pthread_join(recorder->job.thread, NULL);
                /* If that stayed unread, the loop would take the next job for done, and wait for it here. */
                eventfd_read(recorder->job_done_fd, &(eventfd_t){ 0 });
                recorder->job.is_running = false;
                take_results(recorder, &recorder->job);
        }
}

static int on_done(sd_event_source *source, int fd, uint32_t events, void *context)
{
        struct recorder *recorder = context;

        job_finish(recorder);
        /* After a failure, the next request or sweep tries again. */
        if (!recorder->job.error.code)
                recorder_go_on(recorder);
        return 0;
}

int jobs_open(struct recorder *recorder)
{
        if ((recorder->job_done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
                return -errno;
        return sd_event_add_io(recorder->broker->loop, &recorder->job_done, recorder->job_done_fd, EPOLLIN,
                               on_done, recorder);
}

void jobs_close(struct recorder *recorder)
{
        job_finish(recorder);
        sd_event_source_disable_unref(recorder->job_done);
        closep(&recorder->job_done_fd);
        for (unsigned number = 0; number < RECORDER_TABLES; number++)
                while (recorder->n_spares[number] > 0)
                        close(recorder->spares[number][--recorder->n_spares[number]].fd);
}
