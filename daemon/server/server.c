#include <fcntl.h>

#include "daemon/cpuwide/sampler.h"
#include "daemon/kernel/process.h"
#include "daemon/server/scheduler.h"
#include "daemon/server/watch.h"
#include "daemon/store/restore.h"

#define LISTENER_PAUSE_US 100000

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
        server->broker.on_region = watch_tell;
        server->broker.context = server;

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
        struct saved_entries none = { 0 };
        int r = sampler_open(&server->feeds, &server->broker);

        if (r < 0)
                return pmud_fail_system(error, r, "set up the sampler");
        entries = entries ?: &none;
        restore_settings(&server->broker, entries);
        hardware_refresh(&server->broker.hardware, &server->broker.ledger);
        restore_holdings(&server->feeds, entries);
        broker_set_policy(&server->broker, &server->broker.policy);
        sampler_resume(&server->feeds);
        store_settle(&server->broker.store, entries);
        return 0;
}

void server_free(struct server *server)
{
        if (!server)
                return;
        store_detach(&server->broker.store);
        scheduler_clear(server);
        broker_close(&server->broker);
        sampler_close(&server->feeds);
        refusals_clear(&server->refusals);
        sd_event_source_disable_unref(server->listener);
        sd_event_source_disable_unref(server->listener_pause);
        closep(&server->spare);
        free(server);
}

int server_adopt(struct server *server, int fd)
{
        struct pmud_error error;
        int r = scheduler_add(server, fd, &error);

        if (r < 0) {
                connection_turn_away(fd, &error);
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

static bool turn_away_with_spare(struct server *server, int listener, int code)
{
        struct pmud_error error;

        closep(&server->spare);

        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
                pmud_fail_system(&error, code, "take another connection");
                connection_turn_away(fd, &error);
                close(fd);
        }
        server->spare = open_spare();
        return fd >= 0;
}

/* This never returns an error: sd-event would switch the listener off, and leave a live daemon that accepts
 * nobody. */
static int on_listener(sd_event_source *source, int listener, uint32_t events, void *context)
{
        struct server *server = context;
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK), code = -errno;

        interrupt_begin();
        if (fd >= 0)
                server_adopt(server, fd);
        else if (code != -EAGAIN && code != -ECONNABORTED &&
                 !((code == -EMFILE || code == -ENFILE) && turn_away_with_spare(server, listener, code))) {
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
        return r < 0 ? pmud_fail_system(error, r, "listen") : 0;
}
