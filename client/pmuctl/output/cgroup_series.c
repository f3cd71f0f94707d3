#include <inttypes.h>
#include <search.h>

#include "client/pmuctl/output/cgroup_series.h"
#include "client/pmuctl/prometheus.h"

static int compare_labels(const void *a, const void *b)
{
        return strcmp(a, b);
}

/* Prometheus refuses a repeat. An event may be named twice, and two paths escaped alike; the first holds. */
static void write_sum(FILE *out, const char *name, const struct cgroup_counts *counts,
                      const struct cgroup_sum *sum, void **written)
{
        struct cgroup_names names;

        pmud_cgroup_names_of_path(&names, sum->path ?: "");
        for (unsigned i = 0; i < counts->n_counters; i++) {
                const struct named_counter *counter = &counts->counters[i];
                const char *unit = counter->unit;
                double value = prometheus_convert((double)sum->totals[i] * counter->scale, &unit);
                CLEANUP(freep)
                char *labels = prometheus_labels(
                        "service", names.service[0] ? names.service : NULL, "container",
                        names.container[0] ? names.container : NULL, "cgroup", sum->path, "event",
                        counter->name, "unit", unit[0] ? unit : NULL, "modes",
                        named_counter_hides_kernel(counter) ? named_counter_modes(counter) : NULL, NULL);
                char **kept = labels ? tsearch(labels, written, compare_labels) : NULL;

                if (kept && *kept == labels)
                        fprintf(out, "%s{%s} %.17g\n", name, (char *)take_pointer(&labels), value);
        }
}

void cgroup_series_write(const struct cgroup_counts *counts, FILE *out)
{
        const struct {
                const char *name, *type, *help;
                uint64_t value;
        } figures[] = {
                { "pmud_cgroups_up", "gauge", "Whether the daemon counts cgroups for the exporter.",
                  counts->connection != NULL },
                { "pmud_cgroup_gaps_total", "counter", "Times that some CPUs, or all, were not counted.",
                  counts->all_gaps },
                { "pmud_cgroup_lost_records_total", "counter",
                  "Switches that the daemon missed. Their counts are unattributed.",
                  counts->all_lost_records },
                { "pmud_cgroups_left_out_total", "counter",
                  "Times that a matching cgroup's counts found no room in the exporter.",
                  counts->all_left_out },
        };
        void *written = NULL;

        prometheus_family(out, "pmud_cgroup_total", "counter",
                          "What a cgroup and its descendants have counted.");
        for (size_t i = 0; i < counts->n_sums; i++)
                write_sum(out, "pmud_cgroup_total", counts, counts->sums[i], &written);
        prometheus_family(out, "pmud_cgroup_unattributed_total", "counter",
                          "What was counted for no known cgroup. Any cgroup may lack a part of it.");
        write_sum(out, "pmud_cgroup_unattributed_total", counts, &counts->unattributed, &written);
        tdestroy(written, free);

        for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
                prometheus_family(out, figures[i].name, figures[i].type, figures[i].help);
                fprintf(out, "%s %" PRIu64 "\n", figures[i].name, figures[i].value);
        }
}
