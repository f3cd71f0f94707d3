/* What a formula can ask about the machine: its #constants, and which processor it has. */
#include <fcntl.h>
#include <math.h>

#include "events/metrics/metrics.h"
#include "events/names/catalog.h"

#define MIDR_VERSION 0x00f0000fU /* the variant and the revision */

/* The number in a file under the machine's root, or NAN. */
static double read_number(const struct machine *machine, const char *path)
{
        uint64_t number;
        char text[32];

        return machine_read(machine, path, text, sizeof(text)) && word_to_number(text, &number) == 0
                       ? (double)number
                       : NAN;
}

double constant_count_domains(const struct machine *machine, bool dies)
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

                snprintf(path, sizeof(path), CPUS_PATH "/cpu%d/topology/thread_siblings_list", first);
                if (!machine_read(machine, path, text, sizeof(text)) || pmud_cpus_parse(&siblings, text) < 0)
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

        if (!machine_read(machine, CPUS_PATH "/present", text, sizeof(text)) ||
            pmud_cpus_parse(&present, text) < 0)
                return NAN;
        return pmud_cpus_count(&present);
}

static double smt_is_on(const struct machine *machine)
{
        double active = read_number(machine, CPUS_PATH "/smt/active"), cores;

        if (!isnan(active))
                return active != 0;
        cores = count_cores(machine);
        return isnan(cores) ? NAN : cores < pmud_cpus_count(&machine->online);
}

/* The pipeline's width. sysfs has 0 for a core that does not report it. */
static double count_slots(const struct machine *machine, const struct pmu *core)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), PMUS_PATH "/%s/caps/slots", core->name);

        double slots = read_number(machine, path);
        return slots > 0 ? slots : NAN;
}

static bool has_persistent_memory(const struct machine *machine)
{
        CLEANUP(closep) int fd = machine_open(machine, "sys/firmware/acpi/tables/NFIT", O_PATH);

        return fd >= 0;
}

bool constant_value(const struct catalog *catalog, const struct pmu *core,
                    const struct metric_request *request, const char *name, double *value)
{
        const struct machine *machine = catalog->machine;

        if (name_is(name, "smt_on"))
                *value = smt_is_on(machine);
        else if (name_is(name, "core_wide")) /* pmud never counts for a core's other hardware thread */
                *value = 1 - smt_is_on(machine);
        else if (name_matches("system_wide|target_cpu", name))
                *value = metric_is_of_feed(request);
        else if (name_is(name, "num_cpus"))
                *value = count_present(machine);
        else if (name_is(name, "num_cpus_online"))
                *value = pmud_cpus_count(&machine->online);
        else if (name_is(name, "num_cores"))
                *value = count_cores(machine);
        else if (name_is(name, "num_dies") || name_is(name, "num_packages"))
                *value = constant_count_domains(machine, name_is(name, "num_dies"));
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

double constant_is_cpu(const struct catalog *catalog, const struct pmu *core, const char *id)
{
        char own[CPU_ID_MAX];
        uint64_t wanted, midr;

        if (!name_after(id, "0x") || word_to_hex(id, &wanted) < 0)
                return machine_cpu_id(catalog->machine, core, own) ? (double)regex_matches(id, own) : NAN;
        if (!machine_read_midr(catalog->machine, pmud_cpus_next(&core->cpus, 0), &midr))
                return NAN;
        return (midr | MIDR_VERSION) == (wanted | MIDR_VERSION) && midr >= wanted;
}
