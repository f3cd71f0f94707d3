/* pmud: reads its options and policy, starts the server on one event loop, and runs until a signal. */
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

#include "base/text.h"
#include "daemon/config.h"
#include "daemon/kernel/log.h"
#include "daemon/kernel/process.h"
#include "daemon/recorder/recorder.h"
#include "daemon/regions/regions.h"
#include "daemon/server/server.h"

/* The socket that the daemon makes itself, where systemd has passed none. */
struct listener {
        char path[sizeof(((struct sockaddr_un *)0)->sun_path)]; /* "" until it is ours to remove */
        char folder[32];
};

/* What the daemon changes for itself, and a private instance's command must get back. */
struct inheritance {
        sigset_t blocked;
        struct sigaction broken_pipe, child;
        struct rlimit files, locked_memory;
};

struct daemon {
        struct options options;
        struct inheritance inheritance;
        sd_event *loop;
        struct server *server;
        struct listener listener;
        pid_t command;
};

static int fail_path(struct pmud_error *error, int code, const char *path)
{
        return pmud_fail(error, code, "no-socket",
                         "cannot listen at %s: %s; %schoose another path with --socket", path,
                         strerror(-code),
                         code == -EACCES ? "run pmud as root or as `pmud -- COMMAND`, or " : "");
}

/* Removes what is at the path only if it is a socket at which nobody listens. */
static int clear_path(const struct sockaddr_un *address, struct pmud_error *error)
{
        CLEANUP(closep) int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        struct stat file;

        if (lstat(address->sun_path, &file) < 0)
                return 0;
        if (!S_ISSOCK(file.st_mode))
                return fail_path(error, -EEXIST, address->sun_path);
        if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno != ECONNREFUSED)
                return pmud_fail(
                        error, -EADDRINUSE, "no-socket",
                        "a daemon listens at %s already; stop it, or choose another path with --socket",
                        address->sun_path);
        return unlink(address->sun_path) < 0 ? fail_path(error, -errno, address->sun_path) : 0;
}

static int bind_to(int fd, const struct sockaddr_un *address)
{
        /* The socket is open to all users, and the policy decides who is served. */
        mode_t mask = umask(0);
        char folder[sizeof(address->sun_path)];

        memcpy(folder, address->sun_path, sizeof(folder));
        mkdir(dirname(folder), 0755);
        umask(0111);

        int r = bind(fd, (const struct sockaddr *)address, sizeof(*address)) < 0 ? -errno : 0;
        umask(mask);
        return r;
}

/* With no path, the socket goes into a new folder. Returns its fd. */
static int listener_open(struct listener *listener, const char *path, struct pmud_error *error)
{
        struct sockaddr_un address = { .sun_family = AF_UNIX };

        if (!path) {
                /* The folder is not under $TMPDIR, which the users of --allow often cannot enter. */
                char folder[] = "/tmp/pmud-XXXXXX";

                if (!mkdtemp(folder))
                        return fail_path(error, -errno, "a new folder in /tmp");
                chmod(folder, 0755);
                snprintf(listener->folder, sizeof(listener->folder), "%s", folder);
                snprintf(address.sun_path, sizeof(address.sun_path), "%s/pmud.sock", folder);
        } else if (!path[0] || strlen(path) >= sizeof(address.sun_path))
                return fail_path(error, path[0] ? -ENAMETOOLONG : -ENOENT, path);
        else
                text_copy(address.sun_path, sizeof(address.sun_path), path);

        int r = clear_path(&address, error);
        if (r < 0)
                return r;

        CLEANUP(closep) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if ((r = fd < 0 ? -errno : bind_to(fd, &address)) < 0)
                return fail_path(error, r, address.sun_path);
        memcpy(listener->path, address.sun_path, sizeof(listener->path));
        if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) < 0 ||
            listen(fd, SOCKET_BACKLOG) < 0)
                return fail_path(error, -errno, address.sun_path);
        return take_fd(&fd);
}

static void listener_remove(struct listener *listener)
{
        if (listener->path[0])
                unlink(listener->path);
        if (listener->folder[0])
                rmdir(listener->folder);
}

static void command_note_inheritance(struct inheritance *inheritance)
{
        sigprocmask(SIG_SETMASK, NULL, &inheritance->blocked);
        sigaction(SIGPIPE, NULL, &inheritance->broken_pipe);
        sigaction(SIGCHLD, NULL, &inheritance->child);
        getrlimit(RLIMIT_NOFILE, &inheritance->files);
        getrlimit(RLIMIT_MEMLOCK, &inheritance->locked_memory);
}

/*
 * Starts a private instance's command as it would have started without pmud, but for PMUD_SOCKET. Returns its
 * pid. A command that cannot be run says so, and exits as in a shell.
 */
static pid_t command_start(char **command, const char *socket, const struct inheritance *inheritance,
                           struct pmud_error *error)
{
        CLEANUP(freep) char *absolute = realpath(socket, NULL);
        pid_t pid = fork();

        if (pid != 0)
                return pid < 0 ? pmud_fail_system(error, -errno, "start the command") : pid;

        sigaction(SIGPIPE, &inheritance->broken_pipe, NULL);
        sigaction(SIGCHLD, &inheritance->child, NULL);
        sigprocmask(SIG_SETMASK, &inheritance->blocked, NULL);
        setrlimit(RLIMIT_NOFILE, &inheritance->files);
        setrlimit(RLIMIT_MEMLOCK, &inheritance->locked_memory);
        if (setenv("PMUD_SOCKET", absolute ?: socket, true) == 0)
                execvp(command[0], command);

        int code = errno;
        fprintf(stderr, "pmud: cannot run %s: %s\n", command[0], strerror(code));
        _exit(EXIT_CODE_OF_EXEC(code));
}

/* The exit status as a shell gives it, or -1 while the command runs. */
static int command_status(pid_t pid)
{
        int status;

        return waitpid(pid, &status, WNOHANG) == pid ? EXIT_CODE_OF_STATUS(status) : -1;
}

static void reload(struct daemon *daemon)
{
        struct pmud_error error;
        struct policy policy;

        if (options_policy(&daemon->options, &policy, &error) < 0) {
                log_message(LOG_ERR, "the old policy stays: %s", error.message);
                return;
        }
        broker_set_policy(&daemon->server->broker, &policy);
        recorder_apply_policy(&daemon->server->broker);
        log_message(LOG_INFO, "reloaded the policy");
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *signal, void *context)
{
        struct daemon *daemon = context;
        int number = (int)signal->ssi_signo, status;

        if (number == SIGCHLD) {
                if (daemon->command && (status = command_status(daemon->command)) >= 0)
                        sd_event_exit(daemon->loop, status);
        } else if (number == SIGHUP &&
                   (!daemon->command || (daemon->options.config && signal->ssi_code != SI_KERNEL)))
                reload(daemon);
        else if (!daemon->command)
                sd_event_exit(daemon->loop, EXIT_SUCCESS);
        else if (signal->ssi_code != SI_KERNEL ||
                 number == SIGHUP) /* the terminal's keys reach the command anyway */
                kill(daemon->command, number);
        return 0;
}

static int make_loop(struct daemon *daemon)
{
        static const int numbers[] = { SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGCHLD };
        int r = sd_event_new(&daemon->loop);
        sigset_t set;

        signal(SIGPIPE, SIG_IGN);
        signal(SIGCHLD, SIG_DFL);
        sigemptyset(&set);
        for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(numbers); i++) {
                sd_event_source *source = NULL;

                sigaddset(&set, numbers[i]);
                sigprocmask(SIG_BLOCK, &set, NULL);
                if ((r = sd_event_add_signal(daemon->loop, &source, numbers[i], on_signal, daemon)) < 0)
                        break;
                /* Signals are served first, so a request that follows a reload gets the new policy. */
                r = sd_event_source_set_priority(source, SD_EVENT_PRIORITY_IMPORTANT);
                sd_event_source_set_floating(source, true);
                sd_event_source_unref(source);
        }
        return r < 0 || daemon->options.command ? r : sd_event_set_watchdog(daemon->loop, true);
}

static int start(struct daemon *daemon, const struct policy *policy, struct pmud_error *error)
{
        const struct options *options = &daemon->options;
        struct server_options wanted = { policy, options->sysroot, !options->no_switch, .may_record = true };
        struct saved_entries entries = { 0 };
        const char *usual_socket = options->command ? NULL : PMUD_DEFAULT_SOCKET;
        int r = make_loop(daemon), fd = -1;

        if (r < 0)
                return pmud_fail_system(error, r, "set up the event loop");
        privilege_set_up();
        interrupt_open();
        if ((r = server_new(&daemon->server, daemon->loop, &wanted, error)) < 0)
                return r;

        /* Whatever systemd passes to a private instance is meant for its command. */
        if (!options->command)
                fd = store_open(&daemon->server->broker.store, &entries);
        if (fd < 0)
                fd = listener_open(&daemon->listener, options->socket ?: usual_socket, error);
        r = fd < 0 ? fd : server_listen(daemon->server, fd, error);
        if (r < 0) {
                store_detach(&daemon->server->broker.store);
                store_settle(&daemon->server->broker.store, &entries);
                return r;
        }
        if ((r = server_start(daemon->server, &entries, error)) < 0)
                return r;
        /* No process can know of a socket in a new folder. */
        if (!daemon->listener.folder[0])
                server_search(daemon->server);

        if (options->command)
                return daemon->command = command_start(options->command, daemon->listener.path,
                                                       &daemon->inheritance, error);
        log_message(LOG_INFO, "version " PMUD_VERSION " is ready");
        sd_notify(false, "READY=1");
        return 0;
}

/* What only root can do for the service. All steps run even if one fails. */
static int prepare_for_service(const struct options *options, struct pmud_error *error)
{
        int sent = regions_search_and_send(options->socket ?: PMUD_DEFAULT_SOCKET, error);
        int copied = tracefs_copy_ids(error);

        return access_prepare(options->switch_user, error) ?: copied ?: sent;
}

int main(int argc, char **argv)
{
        static struct daemon daemon;
        const struct options *options = &daemon.options;
        int r = options_parse(&daemon.options, argc, argv);
        struct pmud_error error;
        struct policy policy;

        if (r >= 0)
                return r;
        log_open(options->command && !options->verbose ? LOG_WARNING : LOG_INFO);
        command_note_inheritance(&daemon.inheritance);

        if (options->set_switches)
                r = prepare_for_service(options, &error);
        else if ((r = options_policy(options, &policy, &error)) >= 0 && !options->check_config &&
                 (r = start(&daemon, &policy, &error)) >= 0 && (r = sd_event_loop(daemon.loop)) < 0)
                pmud_fail_system(&error, r, "wait for events");
        if (r < 0)
                log_message(LOG_ERR, "%s", error.message);

        listener_remove(&daemon.listener);
        server_free(daemon.server);
        sd_event_unref(daemon.loop);
        return r < 0 ? EXIT_FAILURE : r;
}
