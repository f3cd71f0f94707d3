/* Regions as a source: watcher.c finds them, and client/report/regions.c makes their rows. */
#include <sys/param.h>

#include "client/pmuctl/ask.h"
#include "client/pmuctl/output/output.h"
#include "client/pmuctl/sources/source.h"
#include "client/pmuctl/sources/watcher.h"

#define CATCH_UP_ROUNDS 4096 /* a command's orphans may open regions for ever */
#define CATCH_UP_MS 10       /* for the daemon to send the next part of its backlog */
/* A backlog forms only behind a full socket, and that holds more news than this. */
#define LITTLE_NEWS 16
/* Rows are large, so series take those of ended regions once there are so many, and not only at a scrape. */
#define MAX_WAITING_ROWS 512
/* A command is run to be measured, so its scopes should wait for a busy daemon rather than miss spans. */
#define COMMAND_TIMEOUT_MS "2000"
/* A command's files, sockets and cgroups can be named only while it runs, so that is done this often. */
#define NAMING_PERIOD_NS (100 * NS_PER_MS)
#define NAMING_PAUSE 50 /* times as long as it took, if that is longer */

static void set_environment(int channel, const void *context)
{
        const struct source *source = context;

        child_pass_socket(source->options->socket);
        if (source->events)
                setenv("PMUD_EVENTS", source->events, true);
        setenv("PMUD_TIMEOUT_MS", COMMAND_TIMEOUT_MS, false);
}

static int update_stacks(struct region_source *self, struct pmud_error *error)
{
        return self->with_stacks &&
                               stack_watch_update(&self->stacks, &self->watcher.set, self->watcher.n_news) < 0
                       ? pmud_fail_memory(error)
                       : 0;
}

static int open_regions(struct source *source, struct pmud_error *error)
{
        const struct options *options = source->options;
        struct region_source *self = source->state;
        bool follow = loop_waits(source->loop);

        self->watcher = (struct watcher){
                .socket = options->socket,
                .pid = options->pid,
                .descendants = options->command != NULL,
                .follow = follow,
                .ended = self->series || (self->regions.merge && !follow),
                .set.with_places = self->with_places,
                .set.standstill = standstill_start(options->socket),
        };
        self->stacks.opens_ahead = options->command;
        /* The daemon tells us only of our descendants, which orphans would cease to be. */
        if (options->command)
                child_adopt_orphans(&source->loop->child);

        int r = watcher_list(&self->watcher, error);
        if (r >= 0)
                return update_stacks(self, error);
        if (!self->waits_for_daemon)
                return r;
        source->error = *error;
        self->watcher.set.lost.counts[LOSS_CONNECTIONS] = 1;
        return 0;
}

static int give_rows_to_series(struct region_source *self)
{
        int r = region_report_complete(&self->regions, &self->watcher.set);
        CLEANUP(report_clear) struct report ended = region_report_take_rows(&self->regions);

        series_add(self->series, &ended, false);
        return r;
}

static void give_losses_to_series(struct series_set *series, struct losses *lost)
{
        series_add_losses(series, lost);
        *lost = (struct losses){ 0 };
}

/* Reads the files that have ended for the last time, and unmaps them. */
static int add_ended(struct region_source *self, struct pmud_error *error)
{
        /* The last notes of a process are sent before its end is. */
        if (update_stacks(self, error) < 0)
                return -ENOMEM;

        /* They may have run since the daemon was last asked. */
        self->watcher.set.standstill.is_current = false;

        int r = region_report_add_ended(&self->regions, &self->watcher.set);

        if (self->series) {
                give_losses_to_series(self->series, &self->watcher.set.lost);
                give_losses_to_series(self->series, &self->regions.report.lost);
        }
        if (r == 0 && self->series && self->regions.report.n_rows >= MAX_WAITING_ROWS) {
                r = give_rows_to_series(self);
                baselines_prune(&self->watcher.set.baselines);
        }
        return r < 0 ? pmud_fail_memory(error) : 0;
}

static bool names_ahead(const struct source *source)
{
        const struct region_source *self = source->state;

        return self->with_places && source->options->command && self->watcher.set.n_files > 0;
}

static void set_regions_wait(const struct source *source, struct source_wait *wait)
{
        const struct region_source *self = source->state;

        wait->fds[0] = watcher_wait_on(&self->watcher, &wait->wake_ns);
        wait->fds[1] = stack_watch_wait_on(&self->stacks, &wait->wake_ns);
        if (names_ahead(source))
                wait->wake_ns = MIN(wait->wake_ns, self->naming_ns);
}

static void name_ahead(struct region_source *self)
{
        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
        bool is_due = start_ns >= self->naming_ns;

        place_names_prepare(&self->watcher.set, is_due);
        if (is_due) {
                uint64_t took_ns = clock_ns(CLOCK_MONOTONIC) - start_ns;

                self->naming_ns = start_ns + MAX(NAMING_PERIOD_NS, NAMING_PAUSE * took_ns);
        }
}

static int update_regions(struct source *source, struct pmud_error *error)
{
        struct region_source *self = source->state;

        watcher_take_news(&self->watcher, 0);
        if (names_ahead(source))
                name_ahead(self);
        return add_ended(self, error);
}

static int sample_regions(struct source *source, struct pmud_error *error)
{
        struct region_source *self = source->state;
        struct watcher *watcher = &self->watcher;

        standstill_begin_reading(&watcher->set.standstill);
        /* Regions are freed on the way, since a long backlog could use up the mappings of a process. */
        for (unsigned i = 0; source->loop->has_ended && i < CATCH_UP_ROUNDS &&
                             watcher_take_news(watcher, watcher->n_news < LITTLE_NEWS ? 0 : CATCH_UP_MS);
             i++)
                if (add_ended(self, error) < 0)
                        return -ENOMEM;
        /* A listing arrives after all earlier news, so the last report misses nothing. */
        if (watcher->follow && source->loop->is_last)
                watcher_list(watcher, NULL);
        watcher_end_unlisted(watcher);
        if (add_ended(self, error) < 0 || (self->series && give_rows_to_series(self) < 0) ||
            region_report_add_all(&self->regions, &watcher->set) < 0)
                return pmud_fail_memory(error);
        *source->report = region_report_take(&self->regions);
        /* While there is no connection, the next report misses regions too. Series count each outage once. */
        watcher->set.lost.counts[LOSS_CONNECTIONS] = watcher->is_offline && !self->series;
        return 0;
}

static void close_regions(struct source *source)
{
        struct region_source *self = source->state;

        stack_watch_clear(&self->stacks);
        watcher_clear(&self->watcher);
        region_report_clear(&self->regions);
}

const struct source_kind source_regions = {
        .size = sizeof(struct region_source),
        .prepare_child = set_environment,
        .open = open_regions,
        .sample = sample_regions,
        .close = close_regions,
        .set_wait = set_regions_wait,
        .update = update_regions,
};
