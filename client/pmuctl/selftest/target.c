#include <sched.h>
#include <string.h>

#include "client/pmuctl/selftest/target.h"

struct choice {
        struct target *target;
        struct cpus allowed;
        int here;
        uint64_t rank, second_rank;
};

static int rank_cpus(struct frame *page, void *context, struct pmud_error *error)
{
        struct choice *choice = context;
        struct target *target = choice->target;

        for (size_t i = 0; i < frame_reply(page)->n_cpus; i++) {
                const Pmud__Wire__Cpu *row = frame_reply(page)->cpus[i];
                int cpu = (int)row->cpu;

                if (!row->pmu || strcmp(row->pmu, target->core->pmu) != 0 ||
                    !pmud_cpus_has(&choice->allowed, cpu))
                        continue;

                /* Among equals, the CPU that the scheduler chose is unlikely to be an isolated one. */
                uint64_t rank = (uint64_t)row->access << 40 | (uint64_t)row->free << 2 |
                                (cpu == choice->here ? 2 : 1);
                if (rank > choice->rank) {
                        target->second_cpu = target->cpu;
                        choice->second_rank = choice->rank;
                        target->cpu = cpu;
                        choice->rank = rank;
                } else if (rank > choice->second_rank) {
                        target->second_cpu = cpu;
                        choice->second_rank = rank;
                }
        }
        return 0;
}

int target_choose_cpus(struct target *target, struct pmud_error *error)
{
        const struct machine *machine = target->inspection->machine;
        const struct pmu *pmu = machine_find_pmu(machine, target->core->pmu);
        struct choice choice = { .target = target, .here = sched_getcpu() };
        int r = pmud_cpus_get_affinity(&choice.allowed, 0);

        if (r < 0)
                return pmud_fail_system(error, r, "find the CPUs that pmuctl may use");
        if (pmu)
                machine_cpu_id(machine, pmu, target->cpu_id);
        target->cpu = target->second_cpu = -1;
        return ask_pages(target->options, QUERY(CPUS), rank_cpus, &choice, error);
}

struct ledger_query {
        const struct target *target;
        struct ledger_view *view;
};

/* Takes a page of CPUs or one of held counters. */
static int add_to_view(struct frame *page, void *context, struct pmud_error *error)
{
        const Pmud__Wire__Reply *reply = frame_reply(page);
        const struct ledger_query *query = context;
        const struct target *target = query->target;

        for (size_t i = 0; i < reply->n_cpus; i++)
                if ((int)reply->cpus[i]->cpu == target->cpu)
                        query->view->free = reply->cpus[i]->free;

        for (size_t i = 0; i < reply->n_counters; i++) {
                const Pmud__Wire__Counter *row = reply->counters[i];
                struct cpus cpus;

                if (strcmp(row->pmu, target->core->pmu) != 0 || !row->cpus ||
                    pmud_cpus_parse(&cpus, row->cpus) < 0 || !pmud_cpus_has(&cpus, target->cpu))
                        continue;
                query->view->reserved += strcmp(row->kind, "reserved") == 0;
                query->view->feeds += strcmp(row->kind, "feed") == 0;
                query->view->watchdog |= strcmp(row->kind, "watchdog") == 0;
        }
        return 0;
}

int target_read_ledger(const struct target *target, struct ledger_view *ret, struct pmud_error *error)
{
        struct ledger_query query = { target, ret };

        *ret = (struct ledger_view){ 0 };
        int r = ask_pages(target->options, QUERY(CPUS), add_to_view, &query, error);
        return r < 0 ? r : ask_pages(target->options, QUERY(COUNTERS), add_to_view, &query, error);
}
