#include "daemon/store/save.h"
#include "daemon/cpuwide/feed.h"
#include "daemon/regions/region.h"
#include "daemon/store/state.pb-c.h"
#include "daemon/threads/forwarded.h"
#include "daemon/threads/lease.h"
#include "daemon/threads/target_command.h"

/* Version 1.1.0 keeps no more of one record, and the line might be among those that it drops. */
#define COMMAND_FDS_MAX 16

#define NEW(arena, type) message_new(arena, &pmud__state__##type##__descriptor)
#define NEW_ARRAY(arena, type, count) message_array(arena, &pmud__state__##type##__descriptor, count)

static bool is_wanted(const struct store *store, const struct record *record, int fd)
{
        return store->active && (record->key || fd >= 0);
}

static Pmud__State__Encoding *describe_encoding(struct frame *arena, const char *pmu,
                                                const struct pmud_encoding *encoding)
{
        Pmud__State__Encoding *saved = NEW(arena, encoding);

        if (saved)
                *saved = (Pmud__State__Encoding){ saved->base,         (char *)pmu,
                                                  encoding->type,      encoding->config[0],
                                                  encoding->config[1], encoding->config[2],
                                                  encoding->excludes };
        return saved;
}

/* `saved` has the part for the holding's kind, and is `whole` unless the arena was spent. */
static void save_holding(struct holding *holding, Pmud__State__Saved *saved, bool whole, struct frame *arena,
                         const int *fds, size_t n_fds)
{
        saved->holding = whole ? holding_describe_grant(holding, arena) : NULL;
        if (saved->holding && saved->feed)
                PUT(saved->holding, interval_ms, feed_of(holding)->interval_ns / NS_PER_MS);
        PUT(saved, token, holding->token);
        record_save(&holding->broker->store, &holding->record, holding->uid,
                    saved->holding ? &saved->base : NULL, fds, n_fds);
}

static bool describe_assignments(const struct lease *lease, Pmud__State__Lease *saved, struct frame *arena)
{
        if (!(saved->seats = NEW_ARRAY(arena, seat, lease->claim.count)))
                return false;
        for (; saved->n_seats < lease->claim.count; saved->n_seats++) {
                const struct assignment *assignment = &lease->claim.counters[saved->n_seats];
                const struct core *core = &lease->holding.broker->hardware.cores.kinds[assignment->kind];
                Pmud__State__Seat *row = saved->seats[saved->n_seats];
                unsigned fixed = capacity_fixed_event(&core->capacity, &assignment->event);

                row->pmu = (char *)core->name;
                row->counter = assignment->number;
                row->part = assignment->part;
                /* For a daemon of version 1.0.0, which knows no encodings. */
                if (fixed < N_FIXED)
                        PUT(row, fixed, fixed);
                if (!(row->encoding = describe_encoding(arena, core->name, &assignment->event)))
                        return false;
        }
        return true;
}

void save_lease(struct lease *lease, int page, int status)
{
        if (!is_wanted(&lease->holding.broker->store, &lease->holding.record, page))
                return;

        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Lease terms = PMUD__STATE__LEASE__INIT;
        int fds[2 + LEADERS_MAX] = { page, status };

        memcpy(fds + 2, lease->leaders.fds, sizeof(lease->leaders.fds));
        saved.lease = &terms;
        PUT(&terms, resets, lease->resets);
        if (lease->for_scopes)
                PUT(&terms, for_scopes, true);
        save_holding(&lease->holding, &saved, describe_assignments(lease, &terms, &arena), &arena, fds,
                     2 + lease->leaders.count);
}

static bool describe_pages(const struct region_file *file, Pmud__State__SharedFile *saved,
                           struct frame *arena)
{
        const struct region *region;
        size_t count = 0;

        TAILQ_FOREACH(region, &file->regions, in_file)
                count++;
        if (!(saved->pages = NEW_ARRAY(arena, region_page, count)))
                return false;
        TAILQ_FOREACH(region, &file->regions, in_file) {
                Pmud__State__RegionPage *row = saved->pages[saved->n_pages++];

                *row = (Pmud__State__RegionPage){ row->base, region->origin.id, (char *)region->name,
                                                  region->offset };
        }
        saved->number = file->number;
        return true;
}

void save_region_file(struct region_file *file, int fd)
{
        const struct region *newest = TAILQ_LAST(&file->regions, file_regions);

        if (!is_wanted(&newest->broker->store, &file->record, fd))
                return;

        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__SharedFile shared = PMUD__STATE__SHARED_FILE__INIT;

        saved.region = region_describe(newest, &arena);
        saved.shared_file = file->number ? &shared : NULL;
        if (newest->origin.token)
                PUT(&saved, token, newest->origin.token);

        bool whole = saved.region && (!file->number || describe_pages(file, &shared, &arena));
        record_save(&newest->broker->store, &file->record, newest->origin.uid, whole ? &saved.base : NULL,
                    &fd, 1);
}

static bool describe_feed(const struct feed *feed, Pmud__State__Feed *saved, struct frame *arena)
{
        if (!(saved->parts = NEW_ARRAY(arena, part, feed->n_parts)) ||
            !(saved->taps = NEW_ARRAY(arena, tap, feed->n_inputs)) ||
            !(saved->domain_ids = pmud_frame_alloc(arena, 2 * sizeof(uint32_t) * feed->n_domains)) ||
            !(saved->cpus = message_cpus(arena, &feed->holding.target.cpus)))
                return false;

        for (; saved->n_parts < feed->n_parts; saved->n_parts++) {
                const struct feed_part *part = &feed->parts[saved->n_parts];
                Pmud__State__Part *row = saved->parts[saved->n_parts];

                row->counter = part->number;
                PUT(row, per_package, part->per_package);
                if (!(row->encoding = describe_encoding(arena, part->counter.pmu, &part->counter.encoding)))
                        return false;
        }
        for (; saved->n_taps < feed->n_inputs; saved->n_taps++) {
                const struct feed_input *input = &feed->inputs[saved->n_taps];

                *saved->taps[saved->n_taps] =
                        (Pmud__State__Tap){ saved->taps[saved->n_taps]->base, input->event->stamp,
                                            input->number, input->domain };
        }
        saved->n_domain_ids = saved->n_domain_counters = feed->n_domains;
        saved->domain_counters = saved->domain_ids + feed->n_domains;
        for (unsigned i = 0; i < feed->n_domains; i++) {
                saved->domain_ids[i] = feed->domains[i].id;
                saved->domain_counters[i] = feed->domains[i].counters;
        }
        saved->biases = feed->biases;
        saved->n_biases = feed_n_values(feed);
        PUT(saved, per_cpu, feed->per_cpu);
        PUT(saved, snapshots, feed->snapshots);
        PUT(saved, breaks, feed->gaps);
        return true;
}

void save_feed(struct feed *feed, int page)
{
        if (!is_wanted(&feed->holding.broker->store, &feed->holding.record, page))
                return;

        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Feed terms = PMUD__STATE__FEED__INIT;

        saved.feed = &terms;
        save_holding(&feed->holding, &saved, describe_feed(feed, &terms, &arena), &arena, &page, 1);
}

void save_command(struct command *command)
{
        if (!is_wanted(&command->holding.broker->store, &command->holding.record, command->end_fd))
                return;

        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Command terms = PMUD__STATE__COMMAND__INIT;
        int fds[COMMAND_FDS_MAX] = { command->end_fd };
        size_t n_fds = 1;

        /* Counters beyond a record's fds go on counting, and the next daemon cannot stop them. */
        for (size_t i = 0; i < command->n_counters && n_fds < COMMAND_FDS_MAX; i++)
                fds[n_fds++] = command->counters[i];
        saved.command = &terms;
        PUT(&terms, line, command->has_line);
        if (command->holding.target.pid)
                PUT(&terms, process, command->holding.target.pid);
        save_holding(&command->holding, &saved, true, &arena, fds, n_fds);
}

void save_forwarded(struct forwarded *forwarded)
{
        if (!is_wanted(&forwarded->holding.broker->store, &forwarded->holding.record, forwarded->epoll))
                return;

        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Forwarded terms = PMUD__STATE__FORWARDED__INIT;

        saved.forwarded = &terms;
        PUT(&terms, pinned, forwarded->pinned);
        save_holding(&forwarded->holding, &saved, true, &arena, &forwarded->epoll, 1);
}

void save_shared_event(struct shared_event *event)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        Pmud__State__Source source = PMUD__STATE__SOURCE__INIT;

        source.stamp = event->stamp;
        source.encoding = describe_encoding(&arena, event->key.counter.pmu, &event->key.counter.encoding);
        source.cpu = event->key.cpu;
        source.read_ns = event->read_ns;
        source.running_ns = event->running_ns;
        source.slept_ns = event->slept_ns;
        saved.source = &source;
        record_save(&event->all->broker->store, &event->record, STORE_NO_USER,
                    source.encoding ? &saved.base : NULL, &event->fd, 1);
}

void save_settings(struct broker *broker)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Settings settings = PMUD__STATE__SETTINGS__INIT;
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        const struct cores *cores = &broker->hardware.cores;

        if (!(settings.capacities = NEW_ARRAY(&arena, capacity, cores->count)))
                return;
        for (; settings.n_capacities < cores->count; settings.n_capacities++) {
                const struct core *core = &cores->kinds[settings.n_capacities];
                Pmud__State__Capacity *row = settings.capacities[settings.n_capacities];

                *row = (Pmud__State__Capacity){ row->base, (char *)core->name, core->capacity.counters,
                                                core->capacity.fixed, core->capacity.fixed_only };
                PUT(row, watchdog_takes_none, core->watchdog == WATCHDOG_TAKES_NONE);
        }
        settings.access_off = message_cpus(&arena, &cores->no_access);
        settings.configured_off = message_cpus(&arena, &broker->configured_off);
        saved.settings = &settings;
        record_save(&broker->store, &broker->settings, STORE_NO_USER, &saved.base, NULL, 0);
}
