#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "base/file.h"
#include "daemon/host/log.h"
#include "daemon/host/page.h"
#include "daemon/host/perf.h"
#include "daemon/host/tracefs.h"
#include "daemon/policy/ring.h"

#define TRACEFS "/sys/kernel/tracing"
#define COPY_FOLDER "/run/pmud"
/* It has a line "SYSTEM/NAME ID" for each tracepoint. */
#define COPY COPY_FOLDER "/tracepoints"
#define COPY_SIZE_MAX 1024

#define TRIAL_TIMER_NS 50000
#define TRIAL_TIMERS_MAX 20

/*
 * The first of each sum exists on every machine, and the others where an architecture takes an interrupt
 * without a registered handler. Each is an fd in every thread, so the rare ones, such as x86's thermal and
 * error interrupts, are left out. Those that would count twice are too: powerpc:irq_entry comes before a
 * handler, and Arm's ipi:ipi_entry within one.
 */
static const char *const names[N_TRACED][SUM_PARTS_MAX] = {
        [TRACED_INTERRUPTS] = {
                "irq/irq_handler_entry",
                "irq_vectors/local_timer_entry",
                "irq_vectors/reschedule_entry",
                "irq_vectors/call_function_entry",
                "irq_vectors/call_function_single_entry",
                "irq_vectors/irq_work_entry",
                "powerpc/timer_interrupt_entry",
                "powerpc/doorbell_entry",
        },
        [TRACED_SOFTIRQS] = { "irq/softirq_entry" },
};

/* Both return -ENOENT for a tracepoint that this kernel lacks. */
static int id_in_tracefs(const char *name, long *id)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), TRACEFS "/events/%s/id", name);
        return pmud_file_read_long(AT_FDCWD, path, id);
}

static int id_in_copy(const char *name, long *id)
{
        char text[COPY_SIZE_MAX], *rest = text;
        int r = pmud_file_read(AT_FDCWD, COPY, text, sizeof(text));

        for (char *line; r >= 0 && (line = strsep(&rest, "\n"));)
                if (strcmp(strsep(&line, " "), name) == 0 && line) {
                        *id = strtol(line, NULL, 10);
                        return *id > 0 ? 0 : -EINVAL;
                }
        return r < 0 ? r : -ENOENT;
}

static int find_ids(struct tracepoints *found, int (*find)(const char *name, long *id))
{
        *found = (struct tracepoints){ 0 };
        for (unsigned sum = 0; sum < N_TRACED; sum++)
                for (unsigned i = 0; i < SUM_PARTS_MAX && names[sum][i]; i++) {
                        long id;
                        int r = find(names[sum][i], &id);

                        if (r >= 0)
                                found->sums[sum].ids[found->sums[sum].count++] = id;
                        else if (r != -ENOENT || i == 0)
                                return r;
                }
        return 0;
}

static int fail_no_ids(struct pmud_error *error, int code, const char *event)
{
        if (code == -ENOENT)
                return pmud_fail(error, -EOPNOTSUPP, "no-tracefs",
                                 "\"%s\" is counted by tracepoints, and " TRACEFS " has none; "
                                 "have root run `mount -t tracefs tracefs " TRACEFS "`, and restart pmud",
                                 event);
        if (code == -EACCES || code == -EPERM)
                return pmud_fail(error, -EOPNOTSUPP, "no-tracefs",
                                 "\"%s\" is counted by tracepoints, which only root may look up in " TRACEFS
                                 "; run pmud under sudo, or `systemctl restart pmud`",
                                 event);
        return pmud_fail_system(error, code, "look up a tracepoint");
}

static struct perf_event_attr attr_of(uint64_t id)
{
        return encoding_attr(&(struct encoding){ PERF_TYPE_TRACEPOINT, 0, { id } });
}

static int keep_events(struct tracefs *tracefs, const struct tracepoints *found)
{
        for (const struct tracepoint_sum *sum = found->sums; sum < found->sums + N_TRACED; sum++)
                for (unsigned i = 0; i < sum->count; i++) {
                        struct perf_event_attr attr = attr_of(sum->ids[i]);

                        attr.disabled = 1;
                        int fd = perf_open(&attr, 0, -1, -1);
                        if (fd < 0)
                                return fd;
                        tracefs->kept[tracefs->n_kept++] = fd;
                }
        return 0;
}

/* A sum on the daemon's own thread, whose parts all write into one ring. */
struct trial {
        int fds[SUM_PARTS_MAX];
        unsigned count;
        struct page ring;
};

static void trial_end(struct trial *trial)
{
        page_unmap(&trial->ring);
        while (trial->count > 0)
                close(trial->fds[--trial->count]);
}

static bool trial_begin(struct trial *trial, const struct tracepoint_sum *sum)
{
        for (unsigned i = 0; i < sum->count; i++) {
                struct perf_event_attr attr = attr_of(sum->ids[i]);

                ring_attr_count(&attr);
                attr.disabled = i == 0;

                int fd = perf_open(&attr, 0, -1, i == 0 ? -1 : trial->fds[0]);
                if (fd < 0)
                        return false;
                trial->fds[trial->count++] = fd;
                if ((i == 0 ? page_map(&trial->ring, fd, (size_t)RING_PAGES * getpagesize(), false, NULL)
                            : ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, trial->fds[0])) < 0)
                        return false;
        }
        return trial->count > 0;
}

/* Stays on the CPU until a timer has gone off there. Returns the count so far, with the events stopped. */
static uint64_t trial_take_interrupt(const struct trial *trial)
{
        CLEANUP(closep) int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
        struct perf_reading reading;
        uint64_t count = 0;

        ioctl(trial->fds[0], PERF_EVENT_IOC_ENABLE, 0);
        if (timerfd_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = TRIAL_TIMER_NS }, NULL) == 0)
                while (poll(&(struct pollfd){ timer, POLLIN }, 1, 0) == 0)
                        ;
        ioctl(trial->fds[0], PERF_EVENT_IOC_DISABLE, 0);

        for (unsigned i = 0; i < trial->count; i++)
                count += perf_read(trial->fds[i], &reading) == 0 ? reading.value : 0;
        return count;
}

/*
 * From Linux 6.3 until a fix in 6.14, which stable kernels have too, a tracepoint's record keeps room for its
 * fields though nobody asked for them. Only a trial tells which kind of kernel this is.
 */
static void try_rings(struct tracefs *tracefs)
{
        CLEANUP(trial_end) struct trial trial = { 0 };
        uint64_t count = 0;

        if (!trial_begin(&trial, &tracefs->found.sums[TRACED_INTERRUPTS]))
                return;
        for (unsigned i = 0; count == 0 && i < TRIAL_TIMERS_MAX; i++)
                count = trial_take_interrupt(&trial);

        uint64_t bytes = ((const volatile struct perf_event_mmap_page *)trial.ring.data)->data_head;
        tracefs->tried_rings = true;
        tracefs->found.fit_rings = count > 0 && bytes == count * PMUD_RING_RECORD;
        if (!tracefs->found.fit_rings)
                log_message(LOG_NOTICE,
                            "interrupts and softirqs go by read(2): this kernel wrote %" PRIu64
                            " bytes for %" PRIu64 " interrupts",
                            bytes, count);
}

int tracefs_load(struct tracefs *tracefs, const char *event, struct pmud_error *error)
{
        if (tracefs->n_kept == 0) {
                struct tracepoints found;
                int r = find_ids(&found, id_in_tracefs);

                if (r < 0 && (r == -ENOENT || find_ids(&found, id_in_copy) < 0))
                        return fail_no_ids(error, r, event);
                if ((r = keep_events(tracefs, &found)) < 0) {
                        tracefs_close(tracefs);
                        return perf_fail(error, r, event, "the kernel");
                }
                tracefs->found = found;
        }
        if (!tracefs->tried_rings)
                try_rings(tracefs);
        return 0;
}

void tracefs_close(struct tracefs *tracefs)
{
        while (tracefs->n_kept > 0)
                close(tracefs->kept[--tracefs->n_kept]);
}

static int write_ids(FILE *file)
{
        for (unsigned sum = 0; sum < N_TRACED; sum++)
                for (unsigned i = 0; i < SUM_PARTS_MAX && names[sum][i]; i++) {
                        long id;
                        int r = id_in_tracefs(names[sum][i], &id);

                        if (r >= 0)
                                fprintf(file, "%s %ld\n", names[sum][i], id);
                        else if (r != -ENOENT)
                                return r;
                }
        return fflush(file) == 0 && fchmod(fileno(file), 0644) == 0 ? 0 : -errno;
}

int tracefs_copy_ids(struct pmud_error *error)
{
        if (id_in_tracefs(names[0][0], &(long){ 0 }) < 0)
                return 0;
        if (mkdir(COPY_FOLDER, 0755) == 0)
                chmod(COPY_FOLDER, 0755);

        /* A copy with a line missing would make a sum too small, so it gets its name only when it is whole.
         */
        CLEANUP(fclosep) FILE *file = fopen(COPY ".new", "we");
        int r = file ? write_ids(file) : -errno;
        if (r == 0 && rename(COPY ".new", COPY) < 0)
                r = -errno;
        return r < 0 ? pmud_fail_system(error, r, "write " COPY) : 0;
}
