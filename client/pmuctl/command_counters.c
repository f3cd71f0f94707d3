#include <limits.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "client/pmuctl/command_counters.h"

struct open_request {
        const char *socket, *events, *label;
};

/* In the child: passes the daemon's answer on to pmuctl, as a reply with the counters' fds. */
static void ask_for_counters(int channel, const void *context)
{
        const struct open_request *request = context;
        CLEANUP(pmud_connection_putp) struct connection *connection = NULL;
        CLEANUP(pmud_frame_clear) struct frame grant = { 0 };
        Pmud__Wire__Open open = PMUD__WIRE__OPEN__INIT;
        struct pmud_error error = { 0 };

        open.events = (char *)request->events;
        open.label = (char *)request->label;
        open.has_command = open.command = true;
        open.has_line = open.line = true;

        int r = pmud_connection_get(&connection, request->socket, &error);
        if (r >= 0)
                r = pmud_connection_open(connection, &open, channel, 0, &grant, &error);
        if (r >= 0) {
                r = pmud_frame_send(channel, grant.message, grant.fds, grant.n_fds);
                if (r >= 0)
                        return;
                pmud_fail_system(&error, r, "pass the counters on");
        }

        Pmud__Wire__Reply reply = PMUD__WIRE__REPLY__INIT;
        Pmud__Wire__Error refusal = PMUD__WIRE__ERROR__INIT;
        refusal.code = r;
        refusal.reason = error.reason;
        refusal.message = error.message;
        reply.error = &refusal;
        pmud_frame_send(channel, &reply.base, NULL, 0);
        _exit(EXIT_FAILURE);
}

static size_t first_fd(const struct command_counters *counters, size_t event)
{
        size_t at = counters->has_line;

        for (size_t i = 0; i < event; i++)
                at += counters->events[i].parts;
        return at;
}

int command_counters_open(struct command_counters *counters, struct child *child,
                          const struct options *options, const char *events, struct pmud_error *error)
{
        struct open_request request = { options->socket, events, "pmuctl stat" };
        int r = child_fork(child, options->command, ask_for_counters, &request, error);

        if (r < 0)
                return r;
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = child->channel, .events = POLLIN }, 1, -1));
        r = pmud_frame_receive(child->channel, &pmud__wire__reply__descriptor, FRAME_MAX, &counters->frame);
        return r < 0 ? pmud_fail_system(error, r, "receive the command's counters")
                     : command_counters_take_grant(counters, error);
}

int command_counters_take_grant(struct command_counters *counters, struct pmud_error *error)
{
        if (counters->frame.fds_cut)
                return pmud_fail_system(error, -EMFILE, "receive the counters");

        const Pmud__Wire__Reply *reply = frame_reply(&counters->frame);
        if (reply->error)
                return pmud_reply_error(reply, error);
        if (!reply->grant ||
            !(counters->events = pmud_counters_of(reply->grant->counters, &counters->n_events)))
                return pmud_fail_protocol(error);
        counters->has_line = reply->grant->line;
        return first_fd(counters, counters->n_events) == counters->frame.n_fds ? 0
                                                                               : pmud_fail_protocol(error);
}

int command_counters_give_back(const struct command_counters *counters, struct connection *connection,
                               struct pmud_error *error)
{
        const Pmud__Wire__Grant *grant = frame_reply(&counters->frame)->grant;
        CLEANUP(pmud_frame_clear) struct frame reply = { 0 };
        Pmud__Wire__Ref ref = PMUD__WIRE__REF__INIT;

        ref.id = grant->id;
        ref.has_token = true;
        ref.token = grant->token;
        return pmud_connection_call(connection, &REQUEST(CLOSE, .close = &ref), -1, 0, &reply, error);
}

static int read_part(int fd, struct perf_reading *part)
{
        ssize_t size = read(fd, part, sizeof(*part));

        return size == sizeof(*part) ? 0 : size < 0 ? -errno : -EIO;
}

bool command_counters_have_run(const struct command_counters *counters)
{
        struct perf_reading part;

        for (size_t i = first_fd(counters, 0); i < counters->frame.n_fds; i++)
                if (read_part(counters->frame.fds[i], &part) < 0 || part.enabled > 0)
                        return true;
        return false;
}

void command_counters_stop(const struct command_counters *counters)
{
        for (size_t i = first_fd(counters, 0); i < counters->frame.n_fds; i++)
                ioctl(counters->frame.fds[i], PERF_EVENT_IOC_DISABLE, 0);
}

bool command_counters_were_revoked(const struct command_counters *counters)
{
        /* A line that has only been closed means that the daemon has gone, which stops no counter. */
        return counters->has_line &&
               recv(counters->frame.fds[0], &(char){ 0 }, 1, MSG_DONTWAIT | MSG_PEEK) > 0;
}

/*
 * The parts are stopped and read one by one, while the task may run. So the time that they have in common
 * ends with the first part's, and starts again with that part's time after all have been read: `resumed`.
 */
static int read_event(const int *fds, size_t n_parts, bool is_last, struct count *sum, uint64_t *resumed)
{
        struct perf_reading part = { 0 };
        int r = 0;

        for (size_t i = 0; i < n_parts && (r = read_part(fds[i], &part)) == 0; i++) {
                sum->value += part.value;
                sum->running += part.running;
                sum->enabled = i == 0 ? part.enabled : sum->enabled;
        }
        if (r == 0 && n_parts > 1 && !is_last)
                r = read_part(fds[0], &part);
        *resumed = part.enabled;
        return r;
}

int command_counters_read(struct command_counters *counters, struct count counts[PMUD_MAX_EVENTS],
                          bool is_last, struct pmud_error *error)
{
        for (size_t i = 0; i < counters->n_events; i++) {
                struct count now = { 0 }, *before = &counters->totals[i];
                uint64_t resumed;
                int r = read_event(counters->frame.fds + first_fd(counters, i), counters->events[i].parts,
                                   is_last, &now, &resumed);

                if (r < 0)
                        return pmud_fail_system(error, r, "read the counters");

                uint64_t enabled = now.enabled - MIN(before->enabled, now.enabled);
                counts[i].value += now.value - before->value;
                counts[i].enabled += enabled;
                counts[i].running += MIN(now.running - before->running, enabled);
                counts[i].has_run |= now.enabled > 0;
                *before = (struct count){ now.value, resumed, now.running };
        }
        return 0;
}

double count_share(const struct count *count)
{
        return count->enabled == 0 ? count->has_run : (double)count->running / (double)count->enabled;
}

/* Finds the file that execvp would run. */
static bool find_program(const char *program, char path[PATH_MAX], struct stat *file)
{
        const char *folder = strchr(program, '/') ? "" : getenv("PATH") ?: "/bin:/usr/bin";

        for (;;) {
                int length = (int)strcspn(folder, ":");

                snprintf(path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", program);
                if (stat(path, file) == 0 && S_ISREG(file->st_mode) && access(path, X_OK) == 0)
                        return true;
                if (!folder[length])
                        return false;
                folder += length + 1;
        }
}

bool exec_detaches_counters(const char *program)
{
        char path[PATH_MAX];
        struct statvfs mount;
        struct stat file;

        if (!find_program(program, path, &file))
                return false;
        if (access(path, R_OK) < 0)
                return true;
        if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 ||
            (statvfs(path, &mount) == 0 && (mount.f_flag & ST_NOSUID)))
                return false;
        return ((file.st_mode & S_ISUID) && file.st_uid != geteuid()) ||
               ((file.st_mode & S_ISGID) && file.st_gid != getegid()) ||
               (geteuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0);
}
