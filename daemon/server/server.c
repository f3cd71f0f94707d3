#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/un.h>

#include "daemon/cpuwide/cpuwide.h"
#include "daemon/kernel/log.h"
#include "daemon/kernel/process.h"
#include "daemon/recorder/recorder.h"
#include "daemon/server/internal.h"
#include "daemon/threads/threads.h"

#define LISTENER_PAUSE_US 100000
/* After so many connections in a row the socket's queue may have been full, if net.core.somaxconn is low. */
#define LONG_QUEUE 128
#define SEARCH_DELAY_NS (100 * NS_PER_MS)
#define SEARCH_SHARE 100 /* searching gets this fraction of the daemon's time */

static int open_spare(void)
{
        return open("/", O_PATH | O_CLOEXEC);
}

int server_new(struct server **ret, sd_event *loop, const struct server_options *options,
               struct pmud_error *error)
{
        struct server *server = calloc(1, sizeof(*server));

        if (!server)
                return pmud_fail_memory(error);
        server->started_ns = clock_ns(CLOCK_REALTIME);
        server->spare = open_spare();
        server->may_record = options->may_record;

        int r = broker_open(&server->broker, loop, options->policy, options->sysroot, options->may_switch,
                            error);
        if (r < 0)
                server_free(server);
        else
                *ret = server;
        return r;
}

int server_start(struct server *server, struct saved_entries *entries, struct pmud_error *error)
{
        struct broker *broker = &server->broker;
        struct saved_entries none = { 0 };
        int r = feeds_open(broker);

        if (r < 0 || (r = regions_open(broker, watch_tell, server)) < 0)
                return pmud_fail_system(error, r, "set up feeds and regions");
        entries = entries ?: &none;
        broker_restore_settings(broker, entries);
        hardware_refresh(&broker->hardware, &broker->ledger);

        /* Three passes, since a feed may be older than its events, and a region file needs its lease. */
        broker_restore(broker, entries, feeds_restore_event);
        broker_restore(broker, entries, restore_holding);
        broker_restore(broker, entries, leases_restore_regions);
        if (server->may_record && (r = recorder_open(broker, entries)) < 0)
                return pmud_fail_system(error, r, "set up the recorder");

        broker_set_policy(broker, &broker->policy);
        feeds_resume(broker);
        store_settle(&broker->store, entries);
        return 0;
}

void server_free(struct server *server)
{
        if (!server)
                return;
        store_detach(&server->broker.store);
        connections_close(server);
        while (!TAILQ_EMPTY(&server->broker.holdings))
                holding_end(TAILQ_FIRST(&server->broker.holdings));
        recorder_close(&server->broker);
        regions_close(&server->broker);
        feeds_close(&server->broker);
        broker_close(&server->broker);
        sd_event_source_disable_unref(server->listener);
        sd_event_source_disable_unref(server->listener_pause);
        sd_event_source_disable_unref(server->search_timer);
        closep(&server->spare);
        free(server);
}

int server_adopt(struct server *server, int fd)
{
        struct pmud_error error;
        int r = connection_new(server, fd, &error);

        if (r < 0) {
                send_error(fd, 0, &error);
                close(fd);
        }
        return r;
}

static int resume_listening(sd_event_source *pause, uint64_t now, void *context)
{
        struct server *server = context;

        if (sd_event_source_set_enabled(server->listener, SD_EVENT_ON) < 0) {
                sd_event_source_set_time_relative(pause, LISTENER_PAUSE_US);
                sd_event_source_set_enabled(pause, SD_EVENT_ONESHOT);
        }
        return 0;
}

static bool refuse_with_spare(struct server *server, int listener, int code)
{
        struct pmud_error error;

        closep(&server->spare);

        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
                pmud_fail_system(&error, code, "take another connection");
                send_error(fd, 0, &error);
                close(fd);
        }
        server->spare = open_spare();
        return fd >= 0;
}

void server_search(struct server *server)
{
        uint64_t since = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        struct sockaddr_un address = { 0 };

        if (getsockname(sd_event_source_get_io_fd(server->listener), (struct sockaddr *)&address,
                        &(socklen_t){ sizeof(address) }) == 0 &&
            address.sun_path[0] && !address.sun_path[sizeof(address.sun_path) - 1])
                regions_search(&server->broker, address.sun_path);
        server->search_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - since;
}

static int on_search(sd_event_source *timer, uint64_t now, void *server)
{
        server_search(server);
        return 0;
}

/* A process that finds the socket's queue full cannot share its scopes, so look for such processes later. */
static void note_accepted(struct server *server, int listener)
{
        if (++server->accepted_in_a_row >= LONG_QUEUE)
                timer_start(server->search_timer, MAX(SEARCH_DELAY_NS, SEARCH_SHARE * server->search_ns));
        if (server->accepted_in_a_row == SOCKET_BACKLOG && geteuid() != 0)
                log_message(LOG_WARNING, "the socket's queue may have been full, and only root can find the "
                                         "scopes of the processes that it turned away; restart pmud");
        if (poll(&(struct pollfd){ listener, POLLIN }, 1, 0) == 0)
                server->accepted_in_a_row = 0;
}

/* This never returns an error: sd-event would switch the listener off, and leave a live daemon that accepts
 * nobody. */
static int on_listener(sd_event_source *source, int listener, uint32_t events, void *context)
{
        struct server *server = context;
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK), code = -errno;

        interrupt_begin();
        if (fd >= 0) {
                note_accepted(server, listener);
                server_adopt(server, fd);
        } else if (code != -EAGAIN && code != -ECONNABORTED &&
                   !((code == -EMFILE || code == -ENFILE) && refuse_with_spare(server, listener, code))) {
                sd_event_source_set_enabled(source, SD_EVENT_OFF);
                sd_event_source_set_time_relative(server->listener_pause, LISTENER_PAUSE_US);
                sd_event_source_set_enabled(server->listener_pause, SD_EVENT_ONESHOT);
        }
        interrupt_end();
        return 0;
}

int server_listen(struct server *server, int fd, struct pmud_error *error)
{
        sd_event *loop = server->broker.loop;
        int r = fcntl(fd, F_SETFL, O_NONBLOCK) < 0
                        ? -errno
                        : sd_event_add_io(loop, &server->listener, fd, EPOLLIN, on_listener, server);

        if (r < 0)
                close(fd);
        else {
                sd_event_source_set_io_fd_own(server->listener, true);
                r = sd_event_add_time(loop, &server->listener_pause, CLOCK_MONOTONIC, UINT64_MAX, 1,
                                      resume_listening, server);
        }
        if (r >= 0)
                r = timer_add(loop, &server->search_timer, on_search, server);
        return r < 0 ? pmud_fail_system(error, r, "listen") : 0;
}
