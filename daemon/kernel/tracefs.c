#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/util.h"
#include "daemon/kernel/hardware.h"
#include "daemon/kernel/perf.h"

#define TRACEFS "/sys/kernel/tracing"
#define COPY_FOLDER "/run/pmud"
/* It has a line "SYSTEM/NAME ID" for each tracepoint. */
#define COPY COPY_FOLDER "/tracepoints"
#define COPY_SIZE_MAX 1024

/*
 * The first of each sum exists on every machine, and the others where an architecture takes an interrupt
 * without a registered handler. Each is a ring in every thread, so the rare ones, such as x86's thermal and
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

const char *tracefs_name(unsigned sum, unsigned part)
{
        return part < SUM_PARTS_MAX ? names[sum][part] : NULL;
}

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
        return encoding_attr(&(struct pmud_encoding){ PERF_TYPE_TRACEPOINT, 0, { id } });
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

int tracefs_load(struct tracefs *tracefs, const char *event, struct pmud_error *error)
{
        struct tracepoints found;

        if (tracefs->n_kept > 0)
                return 0;

        int r = find_ids(&found, id_in_tracefs);
        if (r < 0 && (r == -ENOENT || find_ids(&found, id_in_copy) < 0))
                return fail_no_ids(error, r, event);
        if ((r = keep_events(tracefs, &found)) < 0) {
                tracefs_close(tracefs);
                return perf_fail(error, r, event, "the kernel");
        }
        tracefs->found = found;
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

        /*
         * Write the copy under another name first, since one with a line missing would make a sum too small.
         */
        CLEANUP(fclosep) FILE *file = fopen(COPY ".new", "we");
        int r = file ? write_ids(file) : -errno;
        if (r == 0 && rename(COPY ".new", COPY) < 0)
                r = -errno;
        return r < 0 ? pmud_fail_system(error, r, "write " COPY) : 0;
}
