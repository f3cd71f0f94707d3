#include <sched.h>
#include <string.h>

#include "client/pmuctl/selftest/core.h"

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

/* Takes a page of CPUs or one of held counters. */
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
