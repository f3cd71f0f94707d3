#include <sys/mman.h>

#include "client/libpmud/lease.h"
#include "proto/page.h"
#include "tests/harness/fixtures/root.h"
#include "tests/model/arch.h"
#include "tests/model/grant.h"

unsigned slow_reads;

static struct machine *machine;
static struct catalog *catalog;
static struct cores cores;
static char *root;

int __real_pmud_read_slow(struct pmud_lease *lease, uint64_t *values);
int __wrap_pmud_read_slow(struct pmud_lease *lease, uint64_t *values);
int __real_pmud_read_one_slow(struct pmud_lease *lease, unsigned counter, uint64_t *value);
int __wrap_pmud_read_one_slow(struct pmud_lease *lease, unsigned counter, uint64_t *value);

int __wrap_pmud_read_slow(struct pmud_lease *lease, uint64_t *values)
{
        slow_reads++;
        return __real_pmud_read_slow(lease, values);
}

int __wrap_pmud_read_one_slow(struct pmud_lease *lease, unsigned counter, uint64_t *value)
{
        slow_reads++;
        return __real_pmud_read_one_slow(lease, counter, value);
}

static void check_ok(int r, const struct pmud_error *error)
{
        if (r < 0)
                fail("%s: %s", error->reason, error->message);
}

void grant_boot(const char *description, const struct model_pmu *pmus, unsigned count)
{
        struct pmud_error error;

        model_boot(pmus, count);
        root = root_new();
        root_write(root, description, strlen(description));
        int r = machine_load(&machine, &(struct machine_source){ .sysroot = root }, &error);
        if (r == 0)
                r = catalog_new(&catalog, machine, &error);
        root_free(root);
        check_ok(r, &error);

        cores = (struct cores){ .count = count, .online = machine->online };
        for (unsigned kind = 0; kind < count; kind++) {
                struct core *core = &cores.kinds[kind];

                for (size_t i = 0; i < machine->n_pmus; i++)
                        if (machine->pmus[i]->type == pmus[kind].type)
                                core->pmu = machine->pmus[i];
                check(core->pmu && core->pmu->kind == PMU_CORE);
                core->capacity.counters = pmus[kind].counters;
                core->filter = pmus[kind].no_interrupt ? FILTER_NONE : FILTER_MODES;
                core->method = pmud_arch.method;
        }
}

int grant_plan(const struct plan **ret, const char *events, const char *cpus, unsigned flags,
               struct pmud_error *error)
{
        static struct event_list list;
        static struct target thread;
        static struct plan_request request;
        static struct plan plan;

        request = (struct plan_request){ &list,
                                         { RIGHT(LEASE), true },
                                         &thread,
                                         flags,
                                         .same_arch = true,
                                         .has_ticks = true,
                                         .ticks_hz = NS_PER_S };
        check_equal(pmud_cpus_parse(&thread.cpus, cpus), 0);
        event_list_clear(&list);
        *ret = &plan;

        int r = catalog_parse(catalog, events, &list, error);
        return r < 0 ? r : plan_make(&plan, &request, &cores, error);
}

static int write_lease_page(const struct plan *plan)
{
        struct pmud_lease_page header = {
                .version = PROTOCOL_VERSION,
                .flags = plan->page_flags,
                .n_counters = plan->request->events->n_events,
        };
        int fd = memfd_create("lease", MFD_CLOEXEC);

        check_call(write(fd, &header, sizeof(header)));
        check_call(write(fd, plan->counters, sizeof(plan->counters)));
        return fd;
}

struct pmud_lease *grant_lease(const char *events, const char *cpus, unsigned flags)
{
        struct frame grant = { 0 };
        struct perf_event_attr attr;
        struct pmud_error error;
        const struct plan *plan;
        struct lease *lease;

        check_ok(grant_plan(&plan, events, cpus, flags, &error), &error);
        grant.fds[grant.n_fds++] = write_lease_page(plan);
        for (unsigned counter = 0; counter < plan->request->events->n_events; counter++)
                for (unsigned group = 0; group < N_GROUPS; group++)
                        if (plan_attr(plan, counter, group, &attr))
                                grant.fds[grant.n_fds++] = model_open(&attr, group, counter + 1);

        check_ok(pmud_lease_new(&lease, flags, &error), &error);
        check_ok(pmud_page_create((void **)&lease->status, "status", sizeof(*lease->status), &error), &error);
        check_ok(pmud_lease_adopt(lease, &grant, &error), &error);
        trap_install();
        check_ok(pmud_lease_begin(lease, &error), &error);
        return (struct pmud_lease *)lease->handle;
}

void check_read_at(const char *file, int line, struct pmud_lease *lease, int status, uint64_t work)
{
        uint64_t values[PMUD_MAX_EVENTS];
        int r = pmud_read(lease, values);

        if (r != status)
                fail_at(file, line, "the read returned %d, not %d", r, status);
        for (unsigned i = 0; r >= 0 && i < pmud_lease_counters(lease); i++)
                if (values[i] != work * (i + 1))
                        fail_at(file, line, "counter %u is %#jx, not %#jx", i, (uintmax_t)values[i],
                                (uintmax_t)(work * (i + 1)));
}
