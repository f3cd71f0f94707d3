/* Describes the machine, chooses the CPUs on which the checks run, and reads their ledger. */
#include <fcntl.h>
#include <math.h>
#include <sched.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "client/pmuctl/selftest/selftest.h"

#define TREE "/sys/firmware/devicetree/base/"
#define DMI "/sys/class/dmi/id/"
#define MODULE_SWITCH "/sys/module/pmud/parameters/cpus"

/* The line of /proc/cpuinfo that names the processor: on x86 and ARMv7, on POWER, and on RISC-V. */
static const char *const processor_keys[] = { "model name", "cpu", "uarch" };

/* Parts of a board's name that only a virtual machine has. */
static const char *const virtual_boards[] = { "qemu", "kvm", "virt", "vmware", "xen" };

static bool read_text(const char *path, char *text, size_t size)
{
        if (pmud_file_read(AT_FDCWD, path, text, size) < 0)
                text[0] = '\0';
        return text[0] != '\0';
}

static double read_number(const char *path)
{
        long value;

        return pmud_file_read_long(AT_FDCWD, path, &value) < 0 ? NAN : (double)value;
}

static void read_cpuinfo(struct host *host)
{
        CLEANUP(fclosep) FILE *file = fopen("/proc/cpuinfo", "re");
        CLEANUP(freep) char *line = NULL;
        size_t size = 0;

        /* Up to the empty line that ends the first CPU. */
        while (file && getline(&line, &size, file) > 1) {
                char *value = strchr(line, ':');

                if (!value)
                        continue;
                value += strspn(value, ": ");
                value[strcspn(value, "\n")] = '\0';
                line[strcspn(line, "\t:")] = '\0';

                for (size_t i = 0; i < ARRAY_SIZE(processor_keys); i++)
                        if (strcmp(line, processor_keys[i]) == 0)
                                text_copy(host->processor, sizeof(host->processor), value);
                if (strcmp(line, "flags") == 0 && strstr(value, " hypervisor"))
                        host->is_virtual = true;
        }
}

static void read_board(struct host *host)
{
        char vendor[64], product[64];

        if (!read_text(TREE "model", host->board, sizeof(host->board)) &&
            read_text(DMI "sys_vendor", vendor, sizeof(vendor)) &&
            read_text(DMI "product_name", product, sizeof(product)))
                snprintf(host->board, sizeof(host->board), "%s %s", vendor, product);

        host->is_qemu_virt = strcmp(host->board, "linux,dummy-virt") == 0;
        for (size_t i = 0; i < ARRAY_SIZE(virtual_boards); i++)
                host->is_virtual |= strcasestr(host->board, virtual_boards[i]) != NULL;
        host->is_virtual |= access(TREE "hypervisor", F_OK) == 0 || access("/sys/hypervisor/type", F_OK) == 0;
}

void host_read(struct host *host, const Pmud__Wire__Status *status)
{
        const struct arch_traits *traits = pmud_arch_traits(pmud_arch.method);
        const char *switches[] = { traits->switches[0], traits->switches[1], MODULE_SWITCH };

        *host = (struct host){ .costs = status_costs(status) };
        host->is_virtual = pmud_costs_reads_trap(&host->costs);
        uname(&host->system);
        read_cpuinfo(host);
        read_board(host);
        host->watchdog = read_number("/proc/sys/kernel/nmi_watchdog");
        host->paranoid = read_number("/proc/sys/kernel/perf_event_paranoid");

        for (size_t i = 0; i < ARRAY_SIZE(switches) && !host->switch_path; i++)
                if (switches[i] && access(switches[i], F_OK) == 0) {
                        host->switch_path = switches[i];
                        read_text(switches[i], host->switch_value, sizeof(host->switch_value));
                }
}

struct choice {
        struct tested_core *core;
        struct cpus allowed;
        int here;
        uint64_t rank, second_rank;
};

static int rank_cpus(struct frame *page, void *context, struct pmud_error *error)
{
        struct choice *choice = context;
        struct tested_core *core = choice->core;

        for (size_t i = 0; i < frame_reply(page)->n_cpus; i++) {
                const Pmud__Wire__Cpu *row = frame_reply(page)->cpus[i];
                int cpu = (int)row->cpu;

                if (!row->pmu || strcmp(row->pmu, core->about->pmu) != 0 ||
                    !pmud_cpus_has(&choice->allowed, cpu))
                        continue;

                /* Among equals, the CPU that the scheduler chose is unlikely to be an isolated one. */
                uint64_t rank = (uint64_t)row->access << 40 | (uint64_t)row->free << 2 |
                                (cpu == choice->here ? 2 : 1);
                if (rank > choice->rank) {
                        core->second_cpu = core->cpu;
                        choice->second_rank = choice->rank;
                        core->cpu = cpu;
                        choice->rank = rank;
                } else if (rank > choice->second_rank) {
                        core->second_cpu = cpu;
                        choice->second_rank = rank;
                }
        }
        return 0;
}

int core_choose_cpus(struct tested_core *core, struct pmud_error *error)
{
        const struct machine *machine = core->inspection->machine;
        const struct pmu *pmu = machine_find_pmu(machine, core->about->pmu);
        struct choice choice = { .core = core, .here = sched_getcpu() };
        int r = pmud_cpus_get_affinity(&choice.allowed, 0);

        if (r < 0)
                return pmud_fail_system(error, r, "find the CPUs that pmuctl may use");
        if (pmu)
                machine_cpu_id(machine, pmu, core->cpu_id);
        core->cpu = core->second_cpu = -1;
        return ask_pages(core->options, QUERY(CPUS), rank_cpus, &choice, error);
}

/* Takes a page of either query: of the CPUs, or of the counters in use. */
static int add_to_view(struct frame *page, void *context, struct pmud_error *error)
{
        const Pmud__Wire__Reply *reply = frame_reply(page);
        struct tested_core *core = context;

        for (size_t i = 0; i < reply->n_cpus; i++)
                if ((int)reply->cpus[i]->cpu == core->cpu)
                        core->ledger.free = reply->cpus[i]->free;

        for (size_t i = 0; i < reply->n_counters; i++) {
                const Pmud__Wire__Counter *row = reply->counters[i];
                struct cpus cpus;

                if (strcmp(row->pmu, core->about->pmu) != 0 || !row->cpus ||
                    pmud_cpus_parse(&cpus, row->cpus) < 0 || !pmud_cpus_has(&cpus, core->cpu))
                        continue;
                core->ledger.reserved += strcmp(row->kind, "reserved") == 0;
                core->ledger.feeds += strcmp(row->kind, "feed") == 0;
                core->ledger.watchdog |= strcmp(row->kind, "watchdog") == 0;
        }
        return 0;
}

int core_read_ledger(struct tested_core *core, struct pmud_error *error)
{
        core->ledger = (struct ledger_view){ 0 };
        int r = ask_pages(core->options, QUERY(CPUS), add_to_view, core, error);
        return r < 0 ? r : ask_pages(core->options, QUERY(COUNTERS), add_to_view, core, error);
}
