#include <fcntl.h>
#include <string.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/text.h"
#include "daemon/kernel/hardware.h"
#include "daemon/kernel/log.h"

#define PROBE_PAUSE_NS NS_PER_S
#define CLOCKSOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

static void warn(void *context, const char *message)
{
        log_message(LOG_WARNING, "%s", message);
}

static void choose_method(struct hardware *hardware, struct core *core)
{
        enum access_state state = hardware->access_state;
        CLEANUP(probe_end) struct probe probe = { 0 };
        struct cpus cpus = core->pmu->cpus;

        core->width = state == ACCESS_MODULE ? MODULE_WIDTH : pmud_arch_traits(pmud_arch.method)->width;
        if (state == ACCESS_MODULE)
                pmud_cpus_remove(&cpus, &hardware->cores.no_access);

        bool works = pmud_arch.method != PMUD_METHOD_READ && core->proved &&
                     (state == ACCESS_UNKNOWN || state == ACCESS_ON || state == ACCESS_MODULE);
        /* With the module off on all of its CPUs there is nothing to prove, and no grant would rely on it. */
        if (works && !(state == ACCESS_MODULE && pmud_cpus_empty(&cpus)))
                works = probe_begin(&probe, hardware->catalog, core, &cpus) &&
                        probe_prove_inline(&probe, core->width);

        core->method = works ? pmud_arch.method : PMUD_METHOD_READ;
        if (works)
                pmud_error_clear(&core->no_inline);
        else
                access_explain(&hardware->access, state, core->name, &core->no_inline);
}

static void probe_core(struct hardware *hardware, struct core *core)
{
        CLEANUP(probe_end) struct probe probe = { 0 };

        if (!probe_begin(&probe, hardware->catalog, core, &core->pmu->cpus)) {
                pmud_fail(&core->broken, -EOPNOTSUPP, "no-trial",
                          "pmud may not run on any CPU of %s, so it cannot measure it; widen pmud's cpuset",
                          core->name);
                return;
        }
        probe_prove_counting(&probe, core);
        if (!core->broken.code)
                probe_measure(&probe, &core->capacity);
}

/* Feeds would make a probe come out short. */
static struct cpus without_feeds(struct cpus cpus, const struct ledger *ledger)
{
        struct cpus free = { 0 };

        CPUS_FOREACH(cpu, &cpus)
                if (LIST_EMPTY(&ledger->feeds[cpu]))
                        pmud_cpus_add(&free, cpu);
        return free;
}

/* An outsider looks like a watchdog that takes a counter, so only the other answer is final. */
static void probe_watchdog(struct hardware *hardware, struct core *core, const struct ledger *ledger)
{
        struct cpus cpus = without_feeds(core->capacity.watchdog, ledger);
        CLEANUP(probe_end) struct probe probe = { 0 };

        core->watchdog = WATCHDOG_TAKES_COUNTER;
        if (probe_begin(&probe, hardware->catalog, core, &cpus) && probe_gets_all_counters(&probe)) {
                core->watchdog = WATCHDOG_TAKES_NONE;
                core->capacity.watchdog = (struct cpus){ 0 };
        }
}

static void follow_watchdog(struct hardware *hardware, struct core *core, const struct ledger *ledger)
{
        /* A capacity that was measured by running is net of the watchdog already. */
        if (core->watchdog == WATCHDOG_TAKES_NONE || !core->capacity.ask_kernel)
                return;

        watchdog_read(&hardware->watchdog, &core->capacity.watchdog);
        pmud_cpus_and(&core->capacity.watchdog, &core->pmu->cpus);
        if (core->watchdog == WATCHDOG_UNTRIED && !pmud_cpus_empty(&core->capacity.watchdog))
                probe_watchdog(hardware, core, ledger);
}

/* A probe moves the daemon to another CPU and back, so a client must not be able to cause many. */
static bool may_probe(struct hardware *hardware)
{
        uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);

        if (now < hardware->next_probe)
                return false;
        hardware->next_probe = now + PROBE_PAUSE_NS;
        return true;
}

/* Points each kind of core at its PMU in a machine that was just loaded. Returns whether a kind is new. */
static bool match_cores(struct cores *cores, const struct machine *machine)
{
        unsigned known = cores->count;

        cores->online = machine->online;
        for (unsigned kind = 0; kind < cores->count; kind++)
                cores->kinds[kind].pmu = NULL;

        for (size_t i = 0; i < machine->n_pmus; i++) {
                const struct pmu *pmu = machine->pmus[i];
                unsigned kind = 0;

                if (pmu->kind != PMU_CORE || !pmu->has_type)
                        continue;
                while (kind < cores->count && strcmp(cores->kinds[kind].name, pmu->name) != 0)
                        kind++;
                if (kind == PMUD_MAX_KINDS)
                        continue;
                cores->count += kind == cores->count;
                text_copy(cores->kinds[kind].name, sizeof(cores->kinds[kind].name), pmu->name);
                cores->kinds[kind].pmu = pmu;
        }
        return cores->count > known;
}

static int load(struct hardware *hardware, struct pmud_error *error)
{
        struct machine *machine = NULL;
        struct catalog *catalog = NULL;
        int r = machine_load(&machine, &hardware->source, error);

        if (r == 0 && (r = catalog_new(&catalog, machine, error)) < 0)
                machine_free(machine);
        if (r < 0)
                return r;

        if (hardware->machine) {
                catalog_free(hardware->catalog);
                machine_free(hardware->machine);
        }
        hardware->machine = machine;
        hardware->catalog = catalog;
        catalog_drop_descriptions(catalog);
        hardware->generation++;
        fit_forget();

        /* A switch exists only once its driver has found a PMU. */
        if (match_cores(&hardware->cores, machine)) {
                access_close(&hardware->access);
                access_open(&hardware->access, hardware->access.may_switch);
        }
        hardware->next_probe = 0;
        return 0;
}

static bool uevents_moved(struct hardware *hardware)
{
        char now[sizeof(hardware->uevents_seen)] = "";

        if (pread(hardware->uevents, now, sizeof(now), 0) <= 0 ||
            memcmp(now, hardware->uevents_seen, sizeof(now)) == 0)
                return false;
        memcpy(hardware->uevents_seen, now, sizeof(now));
        return true;
}

int hardware_open(struct hardware *hardware, const char *sysroot, bool may_switch, struct pmud_error *error)
{
        hardware->source = (struct machine_source){ .sysroot = sysroot, .warn = warn };
        hardware->access = (struct access){ .fd = -1, .may_switch = may_switch && !sysroot };
        watchdog_open(&hardware->watchdog);
        hardware->uevents = open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
        if (hardware->uevents < 0)
                hardware->uevents = open("/sys/devices/system/cpu/online", O_RDONLY | O_CLOEXEC);
        uevents_moved(hardware);
        hardware->clocksource = open(CLOCKSOURCE, O_RDONLY | O_CLOEXEC);
        return load(hardware, error);
}

void hardware_close(struct hardware *hardware)
{
        if (hardware->machine) {
                catalog_free(take_pointer(&hardware->catalog));
                machine_free(take_pointer(&hardware->machine));
        }
        access_close(&hardware->access);
        watchdog_close(&hardware->watchdog);
        tracefs_close(&hardware->tracefs);
        fit_forget();
        closep(&hardware->uevents);
        closep(&hardware->clocksource);
}

void hardware_refresh(struct hardware *hardware, const struct ledger *ledger)
{
        struct pmud_error error;
        bool unsettled = false;

        if (uevents_moved(hardware) && machine_changed(hardware->machine) && load(hardware, &error) < 0) {
                log_message(LOG_WARNING, "the machine has changed, and cannot be read anew: %s",
                            error.message);
                hardware->uevents_seen[0] = '\0';
        }
        if (hardware->cores.count == 0)
                return;

        enum access_state before = hardware->access_state;
        hardware->access_state = access_update(&hardware->access, &hardware->cores.no_access);

        /* A probe that failed may have met a busy moment, or a switch that the daemon cannot read; so it is
         * repeated. */
        for (struct core *core = hardware->cores.kinds; core < hardware->cores.kinds + hardware->cores.count;
             core++)
                unsettled |= core_is_online(core) && (!core->proved || core->method != pmud_arch.method);
        bool again = unsettled && may_probe(hardware);

        for (struct core *core = hardware->cores.kinds; core < hardware->cores.kinds + hardware->cores.count;
             core++) {
                if (!core_is_online(core))
                        continue;
                if (again && !core->proved)
                        probe_core(hardware, core);
                if (hardware->access_state != before || (again && core->method == PMUD_METHOD_READ))
                        choose_method(hardware, core);
                follow_watchdog(hardware, core, ledger);
        }
}

void hardware_recheck_access(struct hardware *hardware)
{
        if (hardware->access_state != ACCESS_UNKNOWN || !hardware->access.path || !may_probe(hardware))
                return;
        for (unsigned kind = 0; kind < hardware->cores.count; kind++)
                if (core_is_online(&hardware->cores.kinds[kind]))
                        choose_method(hardware, &hardware->cores.kinds[kind]);
}

const char *hardware_clocksource(const struct hardware *hardware, char *buffer, size_t size)
{
        ssize_t length = pread(hardware->clocksource, buffer, size, 0);

        if (length <= 0)
                return "unknown";
        buffer[length - 1] = '\0'; /* in place of the newline */
        return buffer;
}

bool hardware_remeasure(struct hardware *hardware, unsigned kind, const struct ledger *ledger)
{
        struct core *core = &hardware->cores.kinds[kind];
        struct cpus cpus = without_feeds(core->pmu->cpus, ledger);
        CLEANUP(probe_end) struct probe probe = { 0 };

        if (core->capacity.ask_kernel) {
                if (pmud_cpus_empty(&core->capacity.watchdog) || !may_probe(hardware))
                        return false;
                probe_watchdog(hardware, core, ledger);
                return core->watchdog == WATCHDOG_TAKES_NONE;
        }
        if (!may_probe(hardware) || !probe_begin(&probe, hardware->catalog, core, &cpus))
                return false;
        probe_measure(&probe, &core->capacity);
        return true;
}
