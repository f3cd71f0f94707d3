#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/broker/lease.h"
#include "daemon/broker/region.h"
#include "daemon/host/log.h"

int broker_open(struct broker *broker, sd_event *loop, const struct policy *policy, const char *sysroot,
                bool may_switch, struct pmud_error *error)
{
        broker->loop = loop;
        broker->policy = *policy;
        broker->store.log = -1;
        TAILQ_INIT(&broker->holdings);
        TAILQ_INIT(&broker->regions);
        /* Its first call may take a while to measure. */
        pmud_ticks_hz();
        return hardware_open(&broker->hardware, sysroot, may_switch, error);
}

void broker_close(struct broker *broker)
{
        store_detach(&broker->store);
        while (!TAILQ_EMPTY(&broker->holdings))
                holding_end(TAILQ_FIRST(&broker->holdings));
        regions_clear(broker);
        record_free(&broker->store, &broker->settings);
        sd_event_source_disable_unref(broker->leaderless_check);
        hardware_close(&broker->hardware);
        assert(LIST_EMPTY(&broker->accounts) && LIST_EMPTY(&broker->ledger.threads));
}

uint64_t broker_stamp(struct broker *broker)
{
        uint64_t now = clock_ns(CLOCK_BOOTTIME);

        return broker->last_stamp = now > broker->last_stamp ? now : broker->last_stamp + 1;
}

int broker_kind_named(const struct broker *broker, const char *pmu)
{
        for (unsigned kind = 0; kind < broker->hardware.cores.count; kind++)
                if (strcmp(broker->hardware.cores.kinds[kind].name, pmu) == 0)
                        return (int)kind;
        return -1;
}

int broker_kind_at(const struct broker *broker, int cpu)
{
        const struct cores *cores = &broker->hardware.cores;

        for (unsigned kind = 0; kind < cores->count; kind++)
                if (cores->kinds[kind].pmu && pmud_cpus_has(&cores->kinds[kind].pmu->cpus, cpu))
                        return (int)kind;
        return -1;
}

/* What has been measured of a core, in one word, to tell when it must be saved again. */
static unsigned measures_of(const struct core *core)
{
        return core->capacity.counters << 8 | core->capacity.fixed << 2 | core->watchdog;
}

static void save_settings(struct broker *broker)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Settings settings = PMUD__STATE__SETTINGS__INIT;
        Pmud__State__Saved saved = PMUD__STATE__SAVED__INIT;
        struct cores *cores = &broker->hardware.cores;

        if (!(settings.capacities = message_array(&arena, &pmud__state__capacity__descriptor, cores->count)))
                return;
        settings.n_capacities = cores->count;
        for (unsigned kind = 0; kind < cores->count; kind++) {
                const struct capacity *capacity = &cores->kinds[kind].capacity;

                settings.capacities[kind]->pmu = cores->kinds[kind].name;
                settings.capacities[kind]->counters = capacity->counters;
                settings.capacities[kind]->fixed = capacity->fixed;
                settings.capacities[kind]->fixed_only = capacity->fixed_only;
                PUT(settings.capacities[kind], watchdog_takes_none,
                    cores->kinds[kind].watchdog == WATCHDOG_TAKES_NONE);
                broker->saved_measures[kind] = measures_of(&cores->kinds[kind]);
        }
        settings.access_off = message_cpus(&arena, &cores->no_access);
        settings.configured_off = message_cpus(&arena, &broker->configured_off);
        saved.settings = &settings;
        if (record_set(&broker->store, &broker->settings, &saved.base) == 0)
                record_keep(&broker->store, &broker->settings, NULL, 0);
}

static void restore_settings(struct broker *broker, const Pmud__State__Settings *settings)
{
        struct cores *cores = &broker->hardware.cores;

        for (size_t i = 0; i < settings->n_capacities; i++) {
                const Pmud__State__Capacity *saved = settings->capacities[i];
                int kind = broker_kind_named(broker, saved->pmu);

                if (kind < 0)
                        continue;
                cores->kinds[kind].capacity =
                        (struct capacity){ saved->counters, saved->fixed, saved->fixed_only };
                if (saved->watchdog_takes_none)
                        cores->kinds[kind].watchdog = WATCHDOG_TAKES_NONE;
        }
        pmud_cpus_parse(&cores->no_access, settings->access_off ?: "");
        pmud_cpus_parse(&broker->configured_off, settings->configured_off ?: "");
}

void broker_refresh(struct broker *broker)
{
        hardware_refresh(&broker->hardware, &broker->ledger);
        for (unsigned kind = 0; kind < broker->hardware.cores.count; kind++)
                if (measures_of(&broker->hardware.cores.kinds[kind]) != broker->saved_measures[kind])
                        save_settings(broker);
}

/* Turning access off under a reader would make its next read trap. */
static int check_no_reader(struct broker *broker, const struct cpus *off, struct pmud_error *error)
{
        struct cpus newly = *off;
        struct holding *holding;
        char shown[128];

        pmud_cpus_remove(&newly, &broker->hardware.cores.no_access);
        TAILQ_FOREACH(holding, &broker->holdings, link) {
                const struct lease *lease = lease_of(holding);
                struct cpus used;

                if (!lease || !lease->reads_registers || pmud_cpus_get_affinity(&used, lease->tid) < 0)
                        continue;
                pmud_cpus_and(&used, &newly);
                if (!pmud_cpus_empty(&used))
                        return pmud_fail(error, -EBUSY, "in-use",
                                         "lease %" PRIu64 " reads inline, and its thread may run on CPU %s; "
                                         "close or revoke it, or keep thread %d to other CPUs",
                                         holding->id, pmud_cpus_format(&used, shown, sizeof(shown)),
                                         lease->tid);
        }
        return 0;
}

void broker_set_policy(struct broker *broker, const struct policy *policy)
{
        struct pmud_error error;

        broker->policy = *policy;
        broker->ledger.reserve = policy->reserve;

        /* What `pmuctl access` has set stands until the file says something new. */
        if (!pmud_cpus_equal(&policy->no_access, &broker->configured_off)) {
                if (check_no_reader(broker, &policy->no_access, &error) < 0)
                        log_message(LOG_WARNING, "access per CPU stays as it is until the next reload: %s",
                                    error.message);
                else
                        broker->hardware.cores.no_access = broker->configured_off = policy->no_access;
        }
        hardware_refresh(&broker->hardware, &broker->ledger);
        save_settings(broker);
}

int broker_set_access(struct broker *broker, const char *text, bool on, struct pmud_error *error)
{
        struct cores *cores = &broker->hardware.cores;
        struct cpus cpus, off = cores->no_access;
        char shown[128];

        broker_refresh(broker);
        if (strcmp(text, "all") == 0)
                cpus = cores->online;
        else if (pmud_cpus_parse(&cpus, text) < 0 || pmud_cpus_empty(&cpus))
                return pmud_fail(error, -EINVAL, "bad-cpus",
                                 "\"%.64s\" is no list of CPUs; write one like 0-3,8, or all", text);

        struct cpus known = cores->online;
        pmud_cpus_or(&known, &off);
        if (!pmud_cpus_within(&cpus, &known))
                return pmud_fail(error, -EINVAL, "bad-cpus",
                                 "not all of \"%.64s\" are online; choose among %s", text,
                                 pmud_cpus_format(&cores->online, shown, sizeof(shown)));

        (on ? pmud_cpus_remove : pmud_cpus_or)(&off, &cpus);
        int r = check_no_reader(broker, &off, error);
        if (r < 0)
                return r;

        cores->no_access = off;
        hardware_refresh(&broker->hardware, &broker->ledger);
        save_settings(broker);
        log_message(LOG_NOTICE, "access is now %s on CPU %s", on ? "on" : "off",
                    pmud_cpus_format(&cpus, shown, sizeof(shown)));
        return 0;
}

void broker_start(struct broker *broker, struct saved_entries *saved_entries)
{
        /*
         * The settings come first, and the leases once the cores have been measured. The records are in the
         * order of their age, so a lease is there before its regions.
         */
        for (int pass = 0; pass < 2; pass++) {
                for (size_t i = 0; i < saved_entries->count; i++) {
                        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
                        struct saved_entry *saved_entry = &saved_entries->items[i];
                        const Pmud__State__Saved *saved =
                                (saved_entry->key == STORE_SETTINGS) == (pass == 0)
                                        ? message_unpack(&arena, saved_entry->bytes, saved_entry->size)
                                        : NULL;

                        if (saved && saved->settings)
                                restore_settings(broker, saved->settings);
                        else if (saved && saved->lease && saved->holding)
                                lease_restore(broker, saved, saved_entry);
                        else if (saved && saved->region)
                                region_restore(broker, saved->region, saved_entry);
                }
                if (pass == 0)
                        hardware_refresh(&broker->hardware, &broker->ledger);
        }
        broker_set_policy(broker, &broker->policy);
}
