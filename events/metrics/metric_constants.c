/* What formulas ask about the machine: their #constants, and strcmp_cpuid_str(). */
#include <fcntl.h>
#include <math.h>

#include "base/file.h"
#include "events/metrics/metric_internal.h"

#define CPU_FOLDER "sys/devices/system/cpu/"
#define MIDR_VERSION 0x00f0000fU /* the variant and the revision */

static bool read_text(const struct machine *machine, const char *path, char *text, size_t size)
{
        char full[PATH_MAX];

        return machine->root &&
               snprintf(full, sizeof(full), "%s/%s", machine->root, path) < (int)sizeof(full) &&
               pmud_file_read(AT_FDCWD, full, text, size) > 0;
}

static double read_number(const struct machine *machine, const char *path)
{
        uint64_t number;
        char text[32];

        return read_text(machine, path, text, sizeof(text)) && word_to_number(text, &number) == 0
                       ? (double)number
                       : NAN;
}

static double count_places(const struct machine *machine, bool dies)
{
        struct cpus left = machine->online;
        unsigned count = 0;

        for (int first; (first = pmud_cpus_next(&left, 0)) >= 0; count++) {
                struct cpus same = { 0 };

                CPUS_FOREACH(cpu, &left)
                        if (machine_socket(machine, cpu) == machine_socket(machine, first) &&
                            (!dies || machine_die(machine, cpu) == machine_die(machine, first)))
                                pmud_cpus_add(&same, cpu);
                pmud_cpus_remove(&left, &same);
        }
        return count ? (double)count : NAN;
}

static double count_cores(const struct machine *machine)
{
        struct cpus left = machine->online, siblings;
        unsigned count = 0;

        for (int first; (first = pmud_cpus_next(&left, 0)) >= 0; count++) {
                char path[96], text[256];

                snprintf(path, sizeof(path), CPU_FOLDER "cpu%d/topology/thread_siblings_list", first);
                if (!read_text(machine, path, text, sizeof(text)) || pmud_cpus_parse(&siblings, text) < 0)
                        return NAN;
                pmud_cpus_add(&siblings, first);
                pmud_cpus_remove(&left, &siblings);
        }
        return count ? (double)count : NAN;
}

static double count_present(const struct machine *machine)
{
        struct cpus present;
        char text[256];

        if (!read_text(machine, CPU_FOLDER "present", text, sizeof(text)) ||
            pmud_cpus_parse(&present, text) < 0)
                return NAN;
        return pmud_cpus_count(&present);
}

static double smt_is_on(const struct machine *machine)
{
        double active = read_number(machine, CPU_FOLDER "smt/active"), cores;

        if (!isnan(active))
                return active != 0;
        cores = count_cores(machine);
        return isnan(cores) ? NAN : cores < pmud_cpus_count(&machine->online);
}

/* A core that does not say how wide it is has 0 there. */
static double count_slots(const struct machine *machine, const struct pmu *core)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "sys/bus/event_source/devices/%s/caps/slots", core->name);

        double slots = read_number(machine, path);
        return slots > 0 ? slots : NAN;
}

static bool has_persistent_memory(const struct machine *machine)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/sys/firmware/acpi/tables/NFIT", machine->root ?: "");
        return machine->root && access(path, F_OK) == 0;
}

bool metric_constant(const struct catalog *catalog, const struct pmu *core,
                     const struct metric_request *request, const char *name, double *value)
{
        const struct machine *machine = catalog->machine;

        if (name_is(name, "smt_on"))
                *value = smt_is_on(machine);
        else if (name_is(name, "core_wide")) /* pmud never counts for a core's other hardware thread */
                *value = 1 - smt_is_on(machine);
        else if (name_is(name, "system_wide"))
                *value = request->target == METRIC_OF_SOCKETS || request->target == METRIC_OF_CPUS;
        else if (name_is(name, "num_cpus"))
                *value = count_present(machine);
        else if (name_is(name, "num_cpus_online"))
                *value = pmud_cpus_count(&machine->online);
        else if (name_is(name, "num_cores"))
                *value = count_cores(machine);
        else if (name_is(name, "num_dies") || name_is(name, "num_packages"))
                *value = count_places(machine, name_is(name, "num_dies"));
        else if (name_is(name, "slots"))
                *value = count_slots(machine, core);
        else if (name_is(name, "has_pmem"))
                *value = has_persistent_memory(machine);
        else if (name_is(name, "system_tsc_freq"))
                *value = request->tsc_hz;
        else
                return false;
        return true;
}

double metric_is_cpu(const struct catalog *catalog, const struct pmu *core, const char *id)
{
        char path[96], own[CPU_ID_MAX];
        uint64_t wanted, midr;

        if (!name_after(id, "0x") || word_to_hex(id, &wanted) < 0)
                return machine_cpu_id(catalog->machine, core, own) ? (double)regex_matches(id, own) : NAN;
        snprintf(path, sizeof(path), CPU_FOLDER "cpu%d/regs/identification/midr_el1",
                 pmud_cpus_next(&core->cpus, 0));
        if (!read_text(catalog->machine, path, own, sizeof(own)) || word_to_hex(own, &midr) < 0)
                return NAN;
        return (midr | MIDR_VERSION) == (wanted | MIDR_VERSION) && midr >= wanted;
}
