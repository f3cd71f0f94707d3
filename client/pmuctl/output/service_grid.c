#include "client/pmuctl/output/service_grid.h"
#include "client/pmuctl/output/format.h"

#define HARDWARE(event) GENERIC_ID(PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event)

/* MPKI is misses per thousand instructions. */
static const struct grid_column columns[] = {
        { "SERVICE", true, 0, CUT_MIDDLE }, { "CONTAINER", true, 3 }, { "CPU", false, 0 },
        { "INSTRUCTIONS", false, 4 },       { "IPC", false, 1 },      { "CACHE-MPKI", false, 2 },
        { "BRANCH-MPKI", false, 5 },
};

static const struct grid_column message_column[] = { { "SERVICES", true } };

/* Top takes the daemon's choice of events, which starts with the CPU time. */
static uint64_t cpu_ns(const struct cgroup_sum *sum)
{
        return sum->counts[0];
}

/* NULL if that is not counted. */
static const uint64_t *find_count(const struct cgroup_counts *counts, const struct cgroup_sum *sum,
                                  uint32_t generic)
{
        for (unsigned i = 0; i < counts->n_counters; i++)
                if (counts->counters[i].generic == generic)
                        return &sum->counts[i];
        return NULL;
}

static void add_ratio(struct grid *grid, const uint64_t *dividend, const uint64_t *divisor, double factor)
{
        if (dividend && divisor && *divisor > 0)
                grid_add(grid, "%.2f", factor * (double)*dividend / (double)*divisor);
        else
                grid_add(grid, "%s", dividend && divisor ? "-" : "");
}

static void add_row(struct grid *grid, const struct cgroup_counts *counts, const struct cgroup_sum *sum)
{
        const uint64_t *instructions = find_count(counts, sum, HARDWARE(INSTRUCTIONS));
        const char *at_least = counts->has_gap && sum->path ? ">=" : "";
        double seconds = (double)counts->elapsed_ns / (double)NS_PER_S;
        struct cgroup_names names;

        pmud_cgroup_names_of_path(&names, sum->path ?: "");
        if (!sum->path || !sum->path[1])
                grid_add(grid, "%s", sum->path ? "(idle, and the kernel's threads)" : "(unattributed)");
        else
                grid_add(grid, "%s",
                         counts->choice.kind == CHOOSE_SERVICES && names.service[0] ? names.service
                                                                                    : sum->path);
        grid_add(grid, "%s", names.container);
        grid_add(grid, "%s%.1f%%", at_least, 100 * (double)cpu_ns(sum) / (double)counts->elapsed_ns);
        grid_add(grid, "%s%s", instructions ? at_least : "",
                 instructions ? format_rate((double)*instructions / seconds, "").text : "");
        add_ratio(grid, instructions, find_count(counts, sum, HARDWARE(CPU_CYCLES)), 1);
        add_ratio(grid, find_count(counts, sum, HARDWARE(CACHE_MISSES)), instructions, 1000);
        add_ratio(grid, find_count(counts, sum, HARDWARE(BRANCH_MISSES)), instructions, 1000);
}

/* The root comes last, since its time is mostly idle. */
static int compare_sums(const void *left, const void *right)
{
        const struct cgroup_sum *a = *(struct cgroup_sum *const *)left,
                                *b = *(struct cgroup_sum *const *)right;

        return COMPARE(!a->path[1], !b->path[1]) ?: COMPARE(cpu_ns(b), cpu_ns(a)) ?: strcmp(a->path, b->path);
}

struct grid service_grid_empty(void)
{
        return GRID(columns);
}

void service_grid_fill(struct grid *grid, const struct cgroup_monitor *monitor)
{
        const struct cgroup_counts *counts = &monitor->counts;
        CLEANUP(freep) struct cgroup_sum **busy = calloc(counts->n_sums + 1, sizeof(struct cgroup_sum *));
        size_t n_busy = 0;

        if (!counts->connection || counts->elapsed_ns == 0) {
                *grid = GRID(message_column);
                grid_add(grid, "%s", counts->connection ? "counting..." : monitor->error.message);
                return;
        }
        *grid = GRID(columns);
        for (size_t i = 0; busy && i < counts->n_sums; i++)
                if (cpu_ns(counts->sums[i]) > 0)
                        busy[n_busy++] = counts->sums[i];
        if (n_busy > 0)
                qsort(busy, n_busy, sizeof(struct cgroup_sum *), compare_sums);
        for (size_t i = 0; i < n_busy; i++)
                add_row(grid, counts, busy[i]);
        if (counts->unattributed_ns > 0)
                add_row(grid, counts, &counts->unattributed);
}
