/* Which model a CPU is, from the machine's root and never from the CPU that we run on. */
#include <string.h>

#include "base/machine/internal.h"

#define CPUINFO_LINES_MAX (CPUS_MAX * 64)

enum {
        VENDOR,
        FAMILY,
        MODEL,
        STEPPING,
        IMPLEMENTER,
        PART,
        REVISION,
        MVENDORID,
        MARCHID,
        MIMPID,
        N_FACTS
};

struct facts {
        char text[N_FACTS][64];
};

static void read_cpuinfo(const struct machine *machine, int cpu, struct facts *facts)
{
        static const char *const keys[N_FACTS] = {
                "vendor_id", "cpu family", "model",     "stepping", "CPU implementer",
                "CPU part",  "revision",   "mvendorid", "marchid",  "mimpid",
        };
        CLEANUP(closep) int fd = machine_open(machine, "proc/cpuinfo", 0);
        CLEANUP(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
        bool wanted = false;
        char line[256];

        if (!file)
                return;
        take_fd(&fd);
        for (int n = 0; n < CPUINFO_LINES_MAX && fgets(line, sizeof(line), file); n++) {
                char *value = line, *key = word_trim(strsep(&value, ":"));
                uint64_t number;

                if (!value)
                        continue;
                value = word_trim(value);
                if (strcmp(key, "processor") == 0) {
                        if (wanted)
                                return;
                        wanted = word_to_number(value, &number) == 0 && (cpu < 0 || number == (uint64_t)cpu);
                }
                for (size_t i = 0; wanted && i < N_FACTS; i++)
                        if (strcmp(key, keys[i]) == 0 && !facts->text[i][0])
                                snprintf(facts->text[i], sizeof(facts->text[i]), "%s", value);
        }
}

static unsigned long fact(const struct facts *facts, int which)
{
        return strtoul(facts->text[which], NULL, 0);
}

/* The hex number after `mark`, or -1. */
static long number_after(const char *text, const char *mark)
{
        const char *at = strstr(text, mark);
        char digits[5];

        if (!at)
                return -1;
        snprintf(digits, sizeof(digits), "%s", at + strlen(mark));
        return strtol(digits, NULL, 16);
}

bool machine_read_midr(const struct machine *machine, int cpu, uint64_t *midr)
{
        char path[96], text[64];

        snprintf(path, sizeof(path), CPUS_PATH "/cpu%d/regs/identification/midr_el1", cpu);
        return machine_read(machine, path, text, sizeof(text)) && word_to_hex(text, midr) == 0;
}

/* Tells the model without /proc/cpuinfo, for a capture of sysfs alone. x86's modalias has no stepping. */
static bool identify_by_sysfs(const struct machine *machine, int cpu, char id[CPU_ID_MAX])
{
        char text[64];
        uint64_t midr;

        if (machine_read_midr(machine, cpu, &midr)) {
                snprintf(id, CPU_ID_MAX, "0x%016llx", (unsigned long long)midr & 0xff0ffff0);
                return true;
        }
        if (!machine_read(machine, CPUS_PATH "/modalias", text, sizeof(text)) ||
            !name_after(text, "cpu:type:x86,"))
                return false;

        long vendor = number_after(text, "ven");
        if (vendor != 0 && vendor != 2)
                return false;
        snprintf(id, CPU_ID_MAX, "%s-%ld-%lX", vendor ? "AuthenticAMD" : "GenuineIntel",
                 number_after(text, "fam"), number_after(text, "mod"));
        return true;
}

/* The rest of the first line of a file that starts with `key`, in `line`; or NULL. */
static const char *find_line(const struct machine *machine, const char *path, const char *key, char *line,
                             int size)
{
        CLEANUP(closep) int fd = machine_open(machine, path, 0);
        CLEANUP(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

        if (!file)
                return NULL;
        take_fd(&fd);
        for (int n = 0; n < CPUINFO_LINES_MAX && fgets(line, size, file); n++)
                if (name_after(line, key))
                        return word_trim(line + strlen(key));
        return NULL;
}

/* IBM Z: the machine's type and its counters' version. perf's id also has a model, which no table uses. */
static bool identify_mainframe(const struct machine *machine, char id[CPU_ID_MAX])
{
        char lines[2][128], version[16], authorization[16];
        const char *type = find_line(machine, "proc/sysinfo", "Type:", lines[0], sizeof(lines[0]));
        const char *facility = type ? find_line(machine, "proc/service_levels",
                                                "CPU-MF: Counter facility:", lines[1], sizeof(lines[1]))
                                    : NULL;

        if (!facility || sscanf(facility, "version=%15s authorization=%15s", version, authorization) != 2)
                return false;
        snprintf(id, CPU_ID_MAX, "IBM,%.16s,%s,%s", type, version, authorization);
        return true;
}

bool machine_cpu_id(const struct machine *machine, const struct pmu *core, char id[CPU_ID_MAX])
{
        struct cpus cpus = core->cpus;
        struct facts facts = { 0 };

        pmud_cpus_and(&cpus, &machine->online);
        int cpu = pmud_cpus_next(&cpus, 0);
        id[0] = '\0';
        if (cpu < 0 && !pmud_cpus_empty(&machine->online))
                return false;
        read_cpuinfo(machine, cpu, &facts);

        const char *pvr = strstr(facts.text[REVISION], "(pvr ");
        if (facts.text[VENDOR][0] && facts.text[FAMILY][0])
                snprintf(id, CPU_ID_MAX, "%s-%lu-%lX-%lX", facts.text[VENDOR], fact(&facts, FAMILY),
                         fact(&facts, MODEL), fact(&facts, STEPPING));
        else if (facts.text[IMPLEMENTER][0])
                snprintf(id, CPU_ID_MAX, "0x00000000%02lx0f%03lx0", fact(&facts, IMPLEMENTER),
                         fact(&facts, PART));
        else if (pvr && strlen(pvr) >= strlen("(pvr 004d 0200"))
                snprintf(id, CPU_ID_MAX, "0x%.4s%.4s", pvr + 5, pvr + 10);
        else if (facts.text[MVENDORID][0])
                snprintf(id, CPU_ID_MAX, "%s-%s-%s", facts.text[MVENDORID], facts.text[MARCHID],
                         facts.text[MIMPID]);
        else
                return identify_by_sysfs(machine, cpu, id) || identify_mainframe(machine, id);
        return true;
}

bool cpu_id_matches(const char *patterns, const char *id)
{
        char dashed[CPU_ID_MAX + 1];

        snprintf(dashed, sizeof(dashed), "%s-", id);
        return name_matches(patterns, dashed);
}

/* Kernel modules that nothing loads automatically, so that their PMUs are missing until somebody does. */
static const struct pmu_module {
        const char *name;
        const char *pmus, *cpu_ids; /* patterns */
} pmu_modules[] = {
        { "amd_uncore", "amd_umc*|amd_df|amd_nb|amd_l3|amd_l2", "AuthenticAMD-*|HygonGenuine-*" },
        { 0 },
};

static bool has_pmu(const struct machine *machine, const char *patterns)
{
        for (size_t i = 0; i < machine->n_pmus; i++)
                if (name_matches(patterns, machine->pmus[i]->name))
                        return true;
        return false;
}

const char *machine_missing_module(const struct machine *machine, const char *pmu)
{
        char id[CPU_ID_MAX];

        if (!machine_cpu_id(machine, &(struct pmu){ .cpus = machine->online }, id))
                return NULL;
        for (const struct pmu_module *module = pmu_modules; module->name; module++)
                if (name_matches(module->cpu_ids, id) && (!pmu || name_matches(module->pmus, pmu)) &&
                    !has_pmu(machine, module->pmus))
                        return module->name;
        return NULL;
}
