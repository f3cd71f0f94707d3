#include "daemon/store/restore.h"
#include "base/array.h"
#include "base/text.h"
#include "daemon/kernel/perf.h"
#include "daemon/regions/parking.h"
#include "daemon/store/state.pb-c.h"
#include "daemon/threads/forwarded.h"
#include "daemon/threads/lease.h"
#include "daemon/threads/target_command.h"

/* The shared events that have been restored, by rising stamp, each with a reference for this list. */
struct restored {
        struct shared_event **events;
        size_t count;
};

/* NULL for an entry that has been taken over already, or has no readable record. */
static const Pmud__State__Saved *unpack(struct frame *arena, const struct saved_entry *entry)
{
        if (!entry->key || !entry->bytes ||
            pmud_frame_decode(&pmud__state__saved__descriptor, entry->bytes, entry->size, arena) < 0)
                return NULL;
        return (const Pmud__State__Saved *)arena->message;
}

static struct pmud_counter_id load_counter(const Pmud__State__Encoding *saved)
{
        struct pmud_counter_id counter = { .encoding = {
                                                   saved->type,
                                                   saved->excludes,
                                                   { saved->config, saved->config1, saved->config2 } } };

        text_copy(counter.pmu, sizeof(counter.pmu), saved->pmu);
        return counter;
}

void restore_settings(struct broker *broker, struct saved_entries *entries)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        const Pmud__State__Saved *saved = entries->count > 0 ? unpack(&arena, entries->items) : NULL;
        struct cores *cores = &broker->hardware.cores;

        if (!saved || !saved->settings)
                return;
        for (size_t i = 0; i < saved->settings->n_capacities; i++) {
                const Pmud__State__Capacity *row = saved->settings->capacities[i];
                int kind = cores_find_named(cores, row->pmu);

                if (kind < 0)
                        continue;
                cores->kinds[kind].capacity = (struct capacity){ row->counters, row->fixed, row->fixed_only };
                if (row->watchdog_takes_none)
                        cores->kinds[kind].watchdog = WATCHDOG_TAKES_NONE;
        }
        pmud_cpus_parse(&cores->no_access, saved->settings->access_off ?: "");
        pmud_cpus_parse(&broker->configured_off, saved->settings->configured_off ?: "");
}

static bool load_holding(struct holding *holding, const Pmud__State__Saved *saved)
{
        const Pmud__Wire__Holding *row = saved->holding;

        holding->token = saved->token;
        holding->since_ns = row->since_ns;
        holding->target.tid = (pid_t)row->tid;
        holding->note = row->note ? strdup(row->note) : NULL;
        return holding_list(holding, row->id, description_load(row->label, row->counters), NULL) == 0;
}

static bool load_assignments(struct lease *lease, const Pmud__State__Lease *saved)
{
        struct broker *broker = lease->holding.broker;

        for (size_t i = 0; i < saved->n_seats; i++) {
                const Pmud__State__Seat *row = saved->seats[i];
                int kind = cores_find_named(&broker->hardware.cores, row->pmu);
                struct assignment *assignment;

                if (kind < 0 || row->counter >= lease->holding.description->n_events ||
                    row->part >= PMUD_MAX_KINDS)
                        continue;
                if (!(assignment = APPEND(lease->claim.counters, lease->claim.count)))
                        return false;

                /* A record of version 1.0.0 says only whether the event may have a fixed counter. */
                const struct capacity *capacity = &broker->hardware.cores.kinds[kind].capacity;
                *assignment = (struct assignment){ kind, capacity->general_event, row->counter, row->part };
                if (row->encoding)
                        assignment->event = load_counter(row->encoding).encoding;
                else if (row->has_fixed && row->fixed < N_FIXED)
                        assignment->event = capacity->fixed_events[row->fixed];
        }
        return lease->claim.count == 0 ||
               ledger_enter(&broker->ledger, &lease->claim, lease->holding.target.tid) == 0;
}

static bool load_lease(struct lease *lease, const Pmud__State__Lease *saved, struct saved_entry *entry)
{
        size_t n_events = lease->holding.description->n_events, size = lease_page_size(n_events);

        /* systemd gives the fds back in any order, so each is known by what it is. */
        for (int *fd = entry->fds; fd < entry->fds + entry->n_fds; fd++)
                if (!lease->page.data && page_is_ours(*fd, size))
                        page_map(&lease->page, *fd, size, true, NULL);
                else if (!lease->status.data && page_is_clients(*fd, sizeof(struct pmud_note_page)))
                        page_map(&lease->status, *fd, sizeof(struct pmud_note_page), false, NULL);
                else if (lease->leaders.count < LEADERS_MAX && perf_is_event(*fd))
                        lease->leaders.fds[lease->leaders.count++] = take_fd(fd);

        lease->resets = saved->resets;
        lease->for_scopes = saved->for_scopes;
        return lease->page.data && lease->status.data && !(lease_status(lease)->flags & PMUD_NOTE_CLOSED) &&
               leaders_map_first(&lease->leaders, NULL) == 0 && !lease_is_over(lease) &&
               holding_charge(&lease->holding, NULL, RESOURCE_LEASES, lease_memory(n_events), NULL) == 0 &&
               load_assignments(lease, saved) && lease_watch(lease, NULL) == 0;
}

/* Adds the record's regions to the file, and places none of them yet. */
static void load_regions(struct broker *broker, struct region_file *file, const Pmud__State__Saved *whole,
                         struct description *description)
{
        const Pmud__Wire__Region *saved = whole->region;
        struct region_origin origin = { saved->id,         saved->lease,  saved->uid,  (pid_t)saved->pid,
                                        (pid_t)saved->tid, saved->resets, whole->token };
        struct region *region;

        file->id = saved->file;
        text_copy(file->runs_in.service, sizeof(file->runs_in.service), saved->service ?: "");
        text_copy(file->runs_in.container, sizeof(file->runs_in.container), saved->container ?: "");
        if (!whole->shared_file)
                region_new(&region, broker, NULL, &origin, description, saved->name ?: "", file, 0, NULL);
        for (size_t i = 0; whole->shared_file && i < whole->shared_file->n_pages; i++) {
                const Pmud__State__RegionPage *page = whole->shared_file->pages[i];

                origin.id = page->id;
                region_new(&region, broker, NULL, &origin, description, page->name, file, page->offset, NULL);
        }
}

static void restore_region_file(struct broker *broker, const Pmud__State__Saved *whole,
                                struct saved_entry *entry)
{
        const Pmud__Wire__Region *saved = whole->region;
        struct lease *lease = lease_of(holding_find(broker, saved->lease));
        CLEANUP(region_file_putp) struct region_file *file = NULL;

        /* A lease that is younger than the region, and has not inherited it, has only been given the same id.
         */
        if (lease &&
            (whole->token ? lease->holding.token != whole->token : lease->holding.token >= saved->id))
                lease = NULL;

        struct description *loaded = description_load(saved->label, saved->counters);
        struct description *description = lease ? lease->holding.description : loaded;
        if (description && entry->n_fds == 1 &&
            region_file_new(&file, entry->fds, whole->shared_file ? whole->shared_file->number : 0,
                            description->n_events, saved->slow_spans, NULL) == 0)
                load_regions(broker, file, whole, description);
        description_put(loaded);
        if (!file || TAILQ_EMPTY(&file->regions))
                return;

        record_adopt(&broker->store, &file->record, saved->uid, entry);
        /* Placing a region frees it if its process has gone. */
        for (struct region *region = TAILQ_FIRST(&file->regions), *next; region; region = next) {
                next = TAILQ_NEXT(region, in_file);
                if (!lease && whole->token)
                        region_park(region);
                else
                        region_place(region, lease);
        }
}

static void restore_shared_event(struct shared_events *all, const Pmud__State__Source *saved,
                                 struct saved_entry *entry, struct restored *restored)
{
        struct shared_key key = { load_counter(saved->encoding), (int32_t)saved->cpu };
        struct shared_event *event =
                entry->n_fds == 1 && saved->cpu < CPUS_MAX ? shared_event_new(all, &key, entry->fds) : NULL;
        struct shared_event **listed = event ? APPEND(restored->events, restored->count) : NULL;

        if (!listed) {
                shared_event_put(event);
                return;
        }
        *listed = event;
        event->stamp = saved->stamp;
        event->read_ns = saved->read_ns;
        event->running_ns = saved->running_ns;
        event->slept_ns = saved->slept_ns;
        record_adopt(&all->broker->store, &event->record, STORE_NO_USER, entry);
}

static int compare_stamps(const void *stamp, const void *event)
{
        return COMPARE(*(const uint64_t *)stamp, (*(struct shared_event *const *)event)->stamp);
}

static bool load_inputs(struct feed *feed, const Pmud__State__Feed *saved, const struct restored *restored)
{
        if (!(feed->inputs = calloc(saved->n_taps + 1, sizeof(*feed->inputs))))
                return false;

        for (size_t i = 0; restored->count > 0 && i < saved->n_taps; i++) {
                const Pmud__State__Tap *row = saved->taps[i];
                struct shared_event **event = bsearch(&row->source, restored->events, restored->count,
                                                      sizeof(struct shared_event *), compare_stamps);

                if (event && row->counter < feed->n_counters && row->domain <= feed->n_domains) {
                        (*event)->references++;
                        feed->inputs[feed->n_inputs++] =
                                (struct feed_input){ *event, row->counter, row->domain };
                }
        }

        /*
         * The last daemon died between losing an event and saving that, so its share of the values is gone.
         */
        if (feed->n_inputs < saved->n_taps) {
                memset(feed->biases, 0, feed_n_values(feed) * sizeof(uint64_t));
                feed->gaps++;
        }
        return feed_charge_inputs(feed, NULL, saved->n_taps, NULL) == 0;
}

static bool load_feed(struct feed *feed, const Pmud__State__Saved *whole, struct saved_entry *entry,
                      const struct restored *restored)
{
        const Pmud__State__Feed *saved = whole->feed;

        feed->n_counters = feed->holding.description->n_events;
        feed->interval_ns = whole->holding->interval_ms * NS_PER_MS;
        feed->per_cpu = saved->per_cpu;
        feed->snapshots = saved->snapshots;
        feed->gaps = saved->breaks;
        feed->n_parts = saved->n_parts;
        feed->n_domains = saved->n_domain_ids;
        if (!feed->n_counters || !feed->interval_ns || saved->n_domain_counters != feed->n_domains ||
            saved->n_biases != feed_n_values(feed) ||
            pmud_cpus_parse(&feed->holding.target.cpus, saved->cpus ?: "") < 0 ||
            !(feed->parts = calloc(feed->n_parts + 1, sizeof(*feed->parts))) ||
            !(feed->domains = calloc(feed->n_domains + 1, sizeof(*feed->domains))) ||
            feed_allocate(feed, NULL, NULL) < 0)
                return false;

        for (size_t i = 0; i < feed->n_parts; i++)
                feed->parts[i] = (struct feed_part){ load_counter(saved->parts[i]->encoding),
                                                     saved->parts[i]->counter % feed->n_counters,
                                                     saved->parts[i]->per_package };
        for (unsigned i = 0; i < feed->n_domains; i++)
                feed->domains[i] =
                        (struct pmud_feed_domain){ (int32_t)saved->domain_ids[i], saved->domain_counters[i] };
        memcpy(feed->biases, saved->biases, saved->n_biases * sizeof(uint64_t));
        return load_inputs(feed, saved, restored) && entry->n_fds == 1 &&
               feed_resume(feed, entry->fds[0]) == 0;
}

static bool load_command(struct command *command, const Pmud__State__Command *saved,
                         struct saved_entry *entry)
{
        command->has_line = saved->line;
        command->holding.target.pid = (pid_t)saved->process;
        for (int *fd = entry->fds; fd < entry->fds + entry->n_fds; fd++)
                if (perf_is_event(*fd))
                        command_keep_counter(command, fd);
                else if (!command->end)
                        command_watch(command, fd);
        return command->end && holding_charge(&command->holding, NULL, RESOURCE_LEASES, 0, NULL) == 0;
}

static void restore_holding(struct feeds *feeds, const Pmud__State__Saved *saved, struct saved_entry *entry,
                            const struct restored *restored)
{
        struct broker *broker = feeds->shared.broker;
        struct caller holder = { saved->holding->uid, (pid_t)saved->holding->pid };
        struct holding *holding =
                saved->lease     ? holding_new(&lease_kind, broker, &holder)
                : saved->command ? holding_new(saved->command->process ? &process_kind : &command_kind,
                                               broker, &holder)
                                 : (struct holding *)feed_new(feeds, &holder);

        if (!holding)
                return;
        holding->granted = true;
        if (load_holding(holding, saved) &&
            (saved->lease     ? load_lease(lease_of(holding), saved->lease, entry)
             : saved->command ? load_command(command_of(holding), saved->command, entry)
                              : load_feed(feed_of(holding), saved, entry, restored)))
                record_adopt(&broker->store, &holding->record, holding->uid, entry);
        else
                holding_end(holding);
}

static void restore_forwarded(struct broker *broker, const Pmud__State__Saved *saved,
                              struct saved_entry *entry)
{
        struct caller holder = { saved->holding->uid, (pid_t)saved->holding->pid };
        struct holding *holding = holding_new(&forwarded_kind, broker, &holder);

        if (!holding)
                return;
        holding->granted = true;
        if (entry->n_fds == 1 && load_holding(holding, saved) &&
            holding_charge(holding, NULL, RESOURCE_LEASES, 0, NULL) == 0 &&
            forwarded_track(forwarded_of(holding), entry->fds, saved->forwarded->pinned) == 0)
                record_adopt(&broker->store, &holding->record, holding->uid, entry);
        else
                holding_end(holding);
}

void restore_holdings(struct feeds *feeds, struct saved_entries *entries)
{
        struct restored restored = { 0 };

        /* Entries come oldest first, but a feed may be older than its events, and a region than its lease. */
        for (int pass = 0; pass < 2; pass++)
                for (size_t i = 0; i < entries->count; i++) {
                        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
                        struct saved_entry *entry = &entries->items[i];
                        const Pmud__State__Saved *saved = unpack(&arena, entry);

                        if (saved && saved->holding &&
                            (saved->lease || saved->command ? pass == 0 : saved->feed && pass == 1))
                                restore_holding(feeds, saved, entry, &restored);
                        else if (saved && saved->holding && saved->forwarded && pass == 0)
                                restore_forwarded(feeds->shared.broker, saved, entry);
                        else if (saved && saved->region && pass == 1)
                                restore_region_file(feeds->shared.broker, saved, entry);
                        else if (saved && saved->source && pass == 0)
                                restore_shared_event(&feeds->shared, saved->source, entry, &restored);
                }
        regions_sort(feeds->shared.broker);
        while (restored.count > 0)
                shared_event_put(restored.events[--restored.count]);
        free(restored.events);
}
