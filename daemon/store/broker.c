#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/kernel/log.h"
#include "daemon/regions/parking.h"
#include "daemon/store/save.h"
#include "daemon/threads/lease.h"

int broker_open(struct broker *broker, sd_event *loop, const struct policy *policy, const char *sysroot,
                bool may_switch, struct pmud_error *error)
{
        broker->loop = loop;
        broker->policy = *policy;
        broker->store.log = -1;
        TAILQ_INIT(&broker->holdings);
        TAILQ_INIT(&broker->regions);
        TAILQ_INIT(&broker->forwarded);
        /* The first call may measure the time base for 10 ms, which no client should wait for. */
        pmud_ticks_hz();
        return hardware_open(&broker->hardware, sysroot, may_switch, error);
}

void broker_close(struct broker *broker)
{
        store_detach(&broker->store);
        while (!TAILQ_EMPTY(&broker->holdings))
                holding_end(TAILQ_FIRST(&broker->holdings));
        parking_clear(broker);
        regions_clear(broker);
        record_free(&broker->store, &broker->settings);
        sd_event_source_disable_unref(broker->leaderless_check);
        sd_event_source_disable_unref(broker->forwarded_check);
        hardware_close(&broker->hardware);
        assert(LIST_EMPTY(&broker->accounts) && LIST_EMPTY(&broker->ledger.threads));
}

/* What has been measured of a core, in one word, to tell when it must be saved again. */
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
                const struct lease *lease = lease_of(holding);
                struct cpus used;

                if (!lease || !lease_reads_registers(lease) ||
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
