/* Keeps `struct hardware` up to date with the access switch, the NMI watchdog, hotplug and drivers. */
#include <fcntl.h>
#include <pwd.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "daemon/kernel/hardware.h"
#include "daemon/kernel/log.h"

#define PROBE_PAUSE_NS NS_PER_S
#define CLOCKSOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
#define MODULE_WIDTH 32 /* of the ARMv7 module's registers, for which the kernel publishes none */
#define MODULE_CPUS "/sys/module/pmud/parameters/cpus"
#define POSSIBLE_CPUS "/sys/devices/system/cpu/possible"

/* A switch at 0 is off, and at 1 allows what pmud needs. At 2 it allows more, and pmud leaves it so. */
static enum access_state read_switch(int fd)
{
        char value[8];

        if (fd < 0 || pread(fd, value, sizeof(value), 0) <= 0)
                return ACCESS_UNKNOWN;
        return value[0] == '0' ? ACCESS_OFF : ACCESS_ON;
}

/* Finds the switch, and turns it on if that is allowed. */
static void access_open(struct access *access, bool may_switch)
{
        const struct arch_traits *traits = pmud_arch_traits(pmud_arch.method);

        *access = (struct access){ .fd = -1, .may_switch = may_switch };
        for (size_t i = 0; !access->path && i < ARRAY_SIZE(traits->switches); i++)
                if (traits->switches[i] && faccessat(AT_FDCWD, traits->switches[i], F_OK, 0) == 0)
                        access->path = traits->switches[i];
        if (!access->path)
                return;

        access->fd = open(access->path, O_RDONLY | O_CLOEXEC);
        if (may_switch && read_switch(access->fd) == ACCESS_OFF &&
            pmud_file_write(AT_FDCWD, access->path, "1") == 0)
                log_message(LOG_INFO, "set %s to 1", access->path);
}

static void access_close(struct access *access)
{
        closep(&access->fd);
}

static enum access_state update_module(const struct access *access, const struct cpus *off)
{
        char text[CPUS_TEXT_MAX + 1];
        struct cpus now, on;

        if (pmud_file_read(AT_FDCWD, MODULE_CPUS, text, sizeof(text)) < 0)
                return ACCESS_NO_MODULE;
        /*
         * Offline CPUs are switched on too: a reader may be moved to one before the daemon notices that it is
         * back.
         */
        if (pmud_cpus_parse(&now, text) < 0 ||
            pmud_file_read(AT_FDCWD, POSSIBLE_CPUS, text, sizeof(text)) < 0 || pmud_cpus_parse(&on, text) < 0)
                return ACCESS_MODULE_LOCKED;
        pmud_cpus_remove(&on, off);
        if (pmud_cpus_equal(&now, &on))
                return ACCESS_MODULE;

        /* The newline makes an empty list of CPUs a write of one byte, which reaches the module. */
        memcpy(text + strlen(pmud_cpus_format(&on, text, sizeof(text) - 1)), "\n", 2);
        return access->may_switch && pmud_file_write(AT_FDCWD, MODULE_CPUS, text) == 0 ? ACCESS_MODULE
                                                                                       : ACCESS_MODULE_LOCKED;
}

/* Whether registers can be read now. The ARMv7 module, if there is one, is first set to every CPU but `off`.
 */
static enum access_state access_update(struct access *access, const struct cpus *off)
{
        if (!access->path && pmud_arch_traits(pmud_arch.method)->needs_module)
                return update_module(access, off);
        return read_switch(access->fd);
}

/* Fills `why` with the reason that no register can be read in that state, and the fix. */
static void access_explain(const struct access *access, enum access_state state, const char *pmu,
                           struct pmud_error *why)
{
        if (state == ACCESS_NO_MODULE)
                pmud_fail(why, -EOPNOTSUPP, "no-module",
                          "the ARMv7 driver lets no program read a register without the pmud module; "
                          "install pmud-dkms (or build it with `./run module`), load it, and restart pmud");
        else if (state == ACCESS_MODULE_LOCKED)
                pmud_fail(why, -EOPNOTSUPP, "access-off",
                          "pmud may not write " MODULE_CPUS
                          "; run `systemctl restart pmud`, or run pmud as root");
        else if (state == ACCESS_OFF || (state == ACCESS_UNKNOWN && access->path))
                pmud_fail(why, -EOPNOTSUPP, "access-off",
                          "%s %s 0, so no program may read a register; "
                          "run `systemctl restart pmud`, or write 1 to it as root",
                          access->path, state == ACCESS_OFF ? "is" : "seems to be");
        else
                pmud_fail(why, -EOPNOTSUPP, "no-inline",
                          "a register of %s could not be read from user mode, or disagreed with the kernel; "
                          "leases use read(2) here",
                          pmu);
}

int access_prepare(const char *user, struct pmud_error *error)
{
        CLEANUP(access_close) struct access access;

        access_open(&access, true);
        if (read_switch(access.fd) == ACCESS_OFF)
                return pmud_fail(error, -EACCES, "access-off", "cannot set %s; run this as root",
                                 access.path);

        struct stat file;
        bool hidden = access.path && fstat(access.fd, &file) == 0 && !(file.st_mode & S_IROTH);
        bool module = faccessat(AT_FDCWD, MODULE_CPUS, F_OK, 0) == 0;
        if (!user || (!hidden && !module))
                return 0;

        const struct passwd *owner = getpwnam(user);
        if (!owner)
                return pmud_fail(error, -ENOENT, "bad-option", "there is no user %s; run systemd-sysusers",
                                 user);
        /* Only root may read x86's switch. The service must see it go off, and still may not write it. */
        if (hidden &&
            (fchown(access.fd, -1, owner->pw_gid) < 0 || fchmod(access.fd, file.st_mode | S_IRGRP) < 0))
                return pmud_fail_system(error, -errno, "let the service read the access switch");
        if (module && chown(MODULE_CPUS, owner->pw_uid, -1) < 0)
                return pmud_fail_system(error, -errno, "hand over " MODULE_CPUS);
        return 0;
}

/* The CPUs on which the NMI watchdog runs. Root can change that at any time. */
static void watchdog_read(const struct hardware *hardware, struct cpus *ret)
{
        char text[CPUS_TEXT_MAX];

        *ret = (struct cpus){ 0 };
        if (hardware->watchdog_on < 0 || pread(hardware->watchdog_on, text, 2, 0) <= 0 || text[0] == '0')
                return;

        ssize_t length = pread(hardware->watchdog_cpus, text, sizeof(text) - 1, 0);
        if (length > 0)
                text[length - 1] = '\0';
        /*
         * If the list is unreadable, assume every CPU: a counter too few is better than a lease that is
         * pushed out.
         */
        if (length <= 0 || pmud_cpus_parse(ret, text) < 0)
                for (int cpu = 0; cpu < CPUS_MAX; cpu++)
                        pmud_cpus_add(ret, cpu);
}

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

        if (probe.moved && works && !core->costs_are_measured)
                core->costs_are_measured = probe_costs(&probe, core->width, &hardware->costs);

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

/* The CPUs that have no feed, since a probe would find too few counters on the others. */
static struct cpus without_feeds(struct cpus cpus, const struct ledger *ledger)
{
        struct cpus free = { 0 };

        CPUS_FOREACH(cpu, &cpus)
                if (LIST_EMPTY(&ledger->feeds[cpu]))
                        pmud_cpus_add(&free, cpu);
        return free;
}

/*
 * Finds whether the NMI watchdog takes a counter. Another program's counter looks the same, so only the
 * answer WATCHDOG_TAKES_NONE is final.
 */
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
        /* A capacity that was measured by running events already lacks the watchdog's counter. */
        if (core->watchdog == WATCHDOG_TAKES_NONE || !core->capacity.ask_kernel)
                return;

        watchdog_read(hardware, &core->capacity.watchdog);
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
        hardware->costs.has_no_pmu = hardware->cores.count == 0;
        hardware->next_probe = 0;
        return 0;
}

static bool uevents_changed(struct hardware *hardware)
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
        hardware->watchdog_on = open("/proc/sys/kernel/nmi_watchdog", O_RDONLY | O_CLOEXEC);
        hardware->watchdog_cpus = open("/proc/sys/kernel/watchdog_cpumask", O_RDONLY | O_CLOEXEC);
        hardware->uevents = open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
        if (hardware->uevents < 0)
                hardware->uevents = open("/sys/devices/system/cpu/online", O_RDONLY | O_CLOEXEC);
        uevents_changed(hardware);
        hardware->clocksource = open(CLOCKSOURCE, O_RDONLY | O_CLOEXEC);
        costs_measure_system(&hardware->costs);
        return load(hardware, error);
}

void hardware_close(struct hardware *hardware)
{
        if (hardware->machine) {
                catalog_free(take_pointer(&hardware->catalog));
                machine_free(take_pointer(&hardware->machine));
        }
        access_close(&hardware->access);
        closep(&hardware->watchdog_on);
        closep(&hardware->watchdog_cpus);
        tracefs_close(&hardware->tracefs);
        fit_forget();
        closep(&hardware->uevents);
        closep(&hardware->clocksource);
}

void hardware_refresh(struct hardware *hardware, const struct ledger *ledger)
{
        struct pmud_error error;
        bool unproved = false;

        if (uevents_changed(hardware) && machine_changed(hardware->machine) && load(hardware, &error) < 0) {
                log_message(LOG_WARNING, "the machine has changed, and cannot be read anew: %s",
                            error.message);
                hardware->uevents_seen[0] = '\0';
        }
        if (hardware->cores.count == 0)
                return;

        enum access_state before = hardware->access_state;
        hardware->access_state = access_update(&hardware->access, &hardware->cores.no_access);

        /*
         * Repeat a failed probe: the counters may have been busy, or a switch that the daemon cannot read may
         * have changed.
         */
        for (struct core *core = hardware->cores.kinds; core < hardware->cores.kinds + hardware->cores.count;
             core++)
                unproved |= core_is_online(core) && (!core->proved || core->method != pmud_arch.method);
        bool again = unproved && may_probe(hardware);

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

void hardware_recheck_counting(struct hardware *hardware)
{
        int kind = cores_find_at(&hardware->cores, sched_getcpu());
        CLEANUP(probe_end) struct probe probe = { 0 };

        if (kind < 0)
                return;

        struct core *core = &hardware->cores.kinds[kind];
        if (!probe_begin(&probe, hardware->catalog, core, &core->pmu->cpus))
                return;
        if (probe_stands_still(&probe, "cycles")) {
                if (core->proved)
                        log_message(LOG_WARNING, "the counters of %s stand still", core->name);
                hardware->cycles_stood_ns = clock_ns(CLOCK_MONOTONIC);
                core_note_standstill(core);
                return;
        }
        /* The stall is over, so the next request need not be refused. */
        if (strcmp(core->broken.reason, "counts-nothing") == 0)
                hardware->next_probe = 0;
        if (probe_stands_still(&probe, "instructions"))
                hardware->instructions_stood_ns = clock_ns(CLOCK_MONOTONIC);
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
