/*
 * Evaluates formulas and metrics for metrics.py, which has no other way to choose what the events count.
 *
 *      evaluate                 reads "SEED FORMULA" from each line, and prints its value or its error
 *      evaluate ROOT SEED...    prints, for each seed, the name and the value of every metric of that machine
 *      evaluate --sockets ...   the same, with the metrics bound for a feed and not for a command
 *
 * What a leaf counts follows from its name and the seed, by a rule that metrics.py has too.
 */
#include <err.h>
#include <string.h>

#include "base/machine/words.h"
#include "events/metrics/metrics.h"

#define TSC_HZ 2.5e9
#define LEAVES_MAX FORMULA_NODES_MAX

/* FNV-1a. One in 32 counts nothing. */
static uint32_t draw(const char *seed, const char *name)
{
        uint32_t hash = 2166136261U;

        for (const char *at = seed; *at; at++)
                hash = (hash ^ (unsigned char)*at) * 16777619U;
        for (const char *at = name; *at; at++)
                hash = (hash ^ name_fold(*at)) * 16777619U;
        return hash >> 27 ? hash >> 4 & 0xfffff : 0;
}

struct leaves {
        const char *seed;
        struct formula *bound;
        double inputs[LEAVES_MAX];
        uint16_t count;
};

static int bind_leaf(void *context, const struct formula_node *leaf, struct pmud_error *error)
{
        struct leaves *leaves = context;
        uint32_t drawn = draw(leaves->seed, leaf->name);
        struct formula_node node = { FORMULA_NUMBER,
                                     .number = leaf->kind == FORMULA_SOURCE_COUNT ? drawn % 7 : drawn % 2 };

        if (leaf->kind == FORMULA_NAME) {
                leaves->inputs[leaves->count] = drawn;
                node = (struct formula_node){ FORMULA_INPUT, { leaves->count++ } };
        }
        return formula_add(leaves->bound, node, error);
}

static void evaluate_formula(const char *seed, const char *text)
{
        CLEANUP(formula_clear) struct formula parsed = { 0 };
        CLEANUP(formula_clear) struct formula bound = { 0 };
        struct leaves leaves = { seed, &bound };
        struct pmud_error error;

        int node = formula_parse(&parsed, text, &error)
                           ?: formula_bind(&bound, &parsed, bind_leaf, &leaves, &error);
        if (node < 0)
                printf("%s: %s\n", error.reason, error.message);
        else
                printf("%.17g\n", formula_evaluate(&bound, (size_t)node, leaves.inputs));
}

static void evaluate_metrics(enum metric_target target, const char *root, char **seeds)
{
        CLEANUP(metric_list_clear) struct metric_list list = { 0 };
        struct pmud_error error;
        struct machine *machine;
        struct catalog *catalog;

        if (machine_load(&machine, &(struct machine_source){ .sysroot = root }, &error) < 0 ||
            catalog_new(&catalog, machine, &error) < 0 ||
            catalog_all_metrics(catalog, &(struct metric_request){ target, TSC_HZ }, &list, &error) < 0)
                errx(1, "%s", error.message);
        for (; *seeds; seeds++)
                for (size_t n = 0; n < list.count; n++) {
                        const struct metric *metric = &list.metrics[n];
                        double inputs[METRIC_INPUTS_MAX];

                        for (size_t i = 0; i < metric->n_inputs; i++)
                                inputs[i] = draw(*seeds, metric->inputs[i].name);
                        if (!metric->why)
                                printf("%s\t%s\t%s\t%.17g\n", *seeds, metric->source, metric->name,
                                       metric_evaluate(metric, inputs));
                }
        catalog_free(catalog);
        machine_free(machine);
}

int main(int argc, char **argv)
{
        CLEANUP(freep) char *line = NULL;
        size_t size = 0;

        if (argc > 2 && strcmp(argv[1], "--sockets") == 0)
                evaluate_metrics(METRIC_OF_SOCKETS, argv[2], argv + 3);
        else if (argc > 1)
                evaluate_metrics(METRIC_OF_COMMAND, argv[1], argv + 2);
        while (argc == 1 && getline(&line, &size, stdin) > 0) {
                char *text = line, *seed = strsep(&text, " ");

                evaluate_formula(seed, text ?: "");
        }
        return 0;
}
