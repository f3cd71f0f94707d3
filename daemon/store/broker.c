#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/kernel/log.h"
#include "daemon/kernel/process.h"
#include "daemon/store/holding.h"

int broker_open(struct broker *broker, sd_event *loop, const struct policy *policy, const char *sysroot,
                bool may_switch, struct pmud_error *error)
{
        broker->loop = loop;
        broker->policy = *policy;
        broker->store.log = -1;
        TAILQ_INIT(&broker->holdings);
        TAILQ_INIT(&broker->polled);
        /* The first call may measure the time base for 10 ms, which no client should wait for. */
        pmud_ticks_hz();

        int r = hardware_open(&broker->hardware, sysroot, may_switch, error);
        if (r >= 0 && (r = timer_add(loop, &broker->stall_timer, holdings_check_stall, broker)) < 0)
                return pmud_fail_system(error, r, "set a timer");
        return r;
}

void broker_close(struct broker *broker)
{
        record_free(&broker->store, &broker->settings);
        sd_event_source_disable_unref(broker->poll_timer);
        sd_event_source_disable_unref(broker->stall_timer);
        refusals_clear(&broker->refusals);
        hardware_close(&broker->hardware);
        assert(LIST_EMPTY(&broker->accounts) && LIST_EMPTY(&broker->ledger.threads));
}

/* Saves what `pmuctl access` has set, and what has been measured of the cores. */
static void save_settings(struct broker *broker)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        Pmud__State__Settings settings = PMUD__STATE__SETTINGS__INIT;
        Pmud__State__Record record = PMUD__STATE__RECORD__INIT;
        const struct cores *cores = &broker->hardware.cores;

        if (!(settings.capacities = message_array(&arena, &pmud__state__capacity__descriptor, cores->count)))
                return;
        for (; settings.n_capacities < cores->count; settings.n_capacities++) {
                const struct core *core = &cores->kinds[settings.n_capacities];
                Pmud__State__Capacity *row = settings.capacities[settings.n_capacities];

                *row = (Pmud__State__Capacity){ row->base,
                                                (char *)core->name,
                                                core->capacity.counters,
                                                core->capacity.fixed,
                                                core->capacity.fixed_only,
                                                core->watchdog == WATCHDOG_TAKES_NONE };
        }
        settings.access_off = message_cpus(&arena, &cores->no_access);
        settings.configured_off = message_cpus(&arena, &broker->configured_off);
        record.settings = &settings;
        record_save(&broker->store, &broker->settings, STORE_NO_USER, &record.base, NULL, 0);
}

/* NULL for an entry that has been adopted already, or has no readable record. */
static const Pmud__State__Record *decode(struct frame *arena, const struct saved_entry *entry)
{
        if (!entry->key || !entry->bytes ||
            pmud_frame_decode(&pmud__state__record__descriptor, entry->bytes, entry->size, arena) < 0)
                return NULL;
        return (const Pmud__State__Record *)arena->message;
}

void broker_restore(struct broker *broker, struct saved_entries *entries, restore_function *restore)
{
        broker->restoring = true;
        for (size_t i = 0; i < entries->count; i++) {
                CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
                const Pmud__State__Record *record = decode(&arena, &entries->items[i]);

                if (record)
                        restore(broker, record, &entries->items[i]);
        }
        broker->restoring = false;
}

void broker_restore_settings(struct broker *broker, struct saved_entries *entries)
{
        CLEANUP(pmud_frame_clear) struct frame arena = { 0 };
        const Pmud__State__Record *record = entries->count > 0 ? decode(&arena, entries->items) : NULL;
        const Pmud__State__Settings *settings = record ? record->settings : NULL;
        struct cores *cores = &broker->hardware.cores;

        if (!settings)
                return;
        for (size_t i = 0; i < settings->n_capacities; i++) {
                const Pmud__State__Capacity *row = settings->capacities[i];
                int kind = cores_find_named(cores, row->pmu);

                if (kind < 0)
                        continue;
                cores->kinds[kind].capacity = (struct capacity){ row->counters, row->fixed, row->fixed_only };
                if (row->watchdog_takes_none)
                        cores->kinds[kind].watchdog = WATCHDOG_TAKES_NONE;
        }
        pmud_cpus_parse(&cores->no_access, settings->access_off ?: "");
        pmud_cpus_parse(&broker->configured_off, settings->configured_off ?: "");
}

/* Packs a core's measurements into one number, so that a change of them is easy to notice. */
static unsigned measures_of(const struct core *core)
{
        return core->capacity.counters << 8 | core->capacity.fixed << 2 | core->watchdog;
}

void broker_refresh(struct broker *broker)
{
        hardware_refresh(&broker->hardware, &broker->ledger);
        for (unsigned kind = 0; kind < broker->hardware.cores.count; kind++)
                if (measures_of(&broker->hardware.cores.kinds[kind]) != broker->saved_measures[kind]) {
                        broker->saved_measures[kind] = measures_of(&broker->hardware.cores.kinds[kind]);
                        save_settings(broker);
                }
}

/* Turning access off under a reader would make its next read trap. */
static int check_no_reader(struct broker *broker, const struct cpus *off, struct pmud_error *error)
{
        struct cpus newly = *off;
        struct holding *holding;
        char shown[128];

        pmud_cpus_remove(&newly, &broker->hardware.cores.no_access);
        TAILQ_FOREACH(holding, &broker->holdings, link) {
                struct cpus used;

                if (!holding_reads_registers(holding) ||
                    pmud_cpus_get_affinity(&used, holding->target.tid) < 0)
                        continue;
                pmud_cpus_and(&used, &newly);
                if (!pmud_cpus_empty(&used))
                        return pmud_fail(error, -EBUSY, "in-use",
                                         "lease %" PRIu64 " reads inline, and its thread may run on CPU %s; "
                                         "close or revoke it, or keep thread %d to other CPUs",
                                         holding->id, pmud_cpus_format(&used, shown, sizeof(shown)),
                                         holding->target.tid);
        }
        return 0;
}

void broker_set_policy(struct broker *broker, const struct policy *policy)
{
        struct pmud_error error;

        broker->policy = *policy;
        broker->ledger.reserve = policy->reserve;

        /* What `pmuctl access` has set is kept until the setting in pmud.conf changes. */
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
