/* pmud: reads its options and policy, starts the server on one event loop, and runs until a signal. */
#include <systemd/sd-daemon.h>

#include "daemon/command.h"
#include "daemon/kernel/log.h"
#include "daemon/kernel/process.h"
#include "daemon/listener.h"
#include "daemon/options.h"
#include "daemon/server/server.h"

struct daemon {
        struct options options;
        struct inheritance inheritance;
        sd_event *loop;
        struct server *server;
        struct listener listener;
        pid_t command;
};

static void reload(struct daemon *daemon)
{
        struct pmud_error error;
        struct policy policy;

        if (options_policy(&daemon->options, &policy, &error) < 0) {
                log_message(LOG_ERR, "the old policy stays: %s", error.message);
                return;
        }
        broker_set_policy(&daemon->server->broker, &policy);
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
                /* Signals are served first, so a request that follows a reload meets the new policy. */
                r = sd_event_source_set_priority(source, SD_EVENT_PRIORITY_IMPORTANT);
                sd_event_source_set_floating(source, true);
                sd_event_source_unref(source);
        }
        return r < 0 || daemon->options.command ? r : sd_event_set_watchdog(daemon->loop, true);
}

static int start(struct daemon *daemon, const struct policy *policy, struct pmud_error *error)
{
        const struct options *options = &daemon->options;
        struct server_options wanted = { policy, options->sysroot, !options->no_switch };
        struct saved_entries entries = { 0 };
        const char *usual_socket = options->command ? NULL : PMUD_DEFAULT_SOCKET;
        int r = make_loop(daemon), fd = -1;

        if (r < 0)
                return pmud_fail_system(error, r, "set up the event loop");
        privilege_settle();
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

        if (options->command)
                return daemon->command = command_start(options->command, daemon->listener.path,
                                                       &daemon->inheritance, error);
        log_message(LOG_INFO, "version " PMUD_VERSION " is ready");
        sd_notify(false, "READY=1");
        return 0;
}

/* What only root can do for the service. Each step is of use without the other. */
static int prepare_for_service(const struct options *options, struct pmud_error *error)
{
        int copied = tracefs_copy_ids(error);

        return access_prepare(options->switch_user, error) ?: copied;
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
