/*
 * Formulas, in the language of perf's MetricExpr, and then metrics. A formula knows nothing of a machine.
 *
 *   leaf    a value from outside the formula: a name, a #constant, or a function of a name
 *   input   a leaf's value that is not known until something has been counted
 *
 * A formula is an array of nodes in which operands come before their operator, so the last node is the
 * result. formula_parse() keeps the leaves unresolved. formula_bind() has its caller replace each by a
 * number, an input or another formula, and formula_evaluate() takes what that gives.
 *
 * NAN stands for "unavailable". It is what a zero divisor and an overflow give, and it passes through every
 * operator, comparisons too. Only the branch that an `if` does not take may be NAN without harm.
 */
#pragma once

#include "base/error.h"
#include "events/names/names.h"

#define FORMULA_TEXT_MAX 4096 /* bytes */
#define FORMULA_NAME_MAX 255  /* bytes in a name */
#define FORMULA_NESTING_MAX 64
/* These two limits are for a formula with all that it refers to. */
#define FORMULA_NODES_MAX 4096
#define FORMULA_CHAIN_MAX 512 /* operators that each take the result of the one before */

enum formula_kind {
        FORMULA_NUMBER,
        FORMULA_INPUT,

        FORMULA_NAME,     /* of an event or a metric, with "cpu@a\,b@" turned into "cpu/a,b/" */
        FORMULA_CONSTANT, /* its name is without the # */
        FORMULA_HAS_EVENT,
        FORMULA_SOURCE_COUNT,
        FORMULA_COUNTERS_SUMMED, /* aggr_nr */
        FORMULA_IS_CPU,          /* strcmp_cpuid_str */
        FORMULA_SCALED,

        FORMULA_NEGATE,
        FORMULA_NOT,

        FORMULA_OR,
        FORMULA_XOR,
        FORMULA_AND,
        FORMULA_LESS,
        FORMULA_GREATER,
        FORMULA_ADD,
        FORMULA_SUBTRACT,
        FORMULA_MULTIPLY,
        FORMULA_DIVIDE, /* d_ratio too */
        FORMULA_REMAINDER,
        FORMULA_MIN,
        FORMULA_MAX,

        FORMULA_IF, /* its operands are the condition, the value if so, and the value if not */
};

struct formula_node {
        enum formula_kind kind;
        uint16_t operands[3]; /* indices of nodes; an input has its own index here */
        double number;
        char *name; /* of a leaf */
};

/* Initialise it with zeros. */
struct formula {
        struct formula_node *nodes;
        size_t n_nodes;
        unsigned chain; /* the depth that formula_bind() is at */
};

/* Fails with -EINVAL "bad-formula" and the column, or with -E2BIG "too-long". The caller clears `formula`. */
int formula_parse(struct formula *formula, const char *text, struct pmud_error *error);
void formula_clear(struct formula *formula);

/* Each of these returns the index of a node of the formula that is being added to, or a negative errno. */
int formula_add(struct formula *formula, struct formula_node node, struct pmud_error *error);
typedef int formula_leaf_binder(void *context, const struct formula_node *leaf, struct pmud_error *error);
/* Adds `parsed` to `bound`. Where the condition of an `if` is known, the other branch is never looked at. */
int formula_bind(struct formula *bound, const struct formula *parsed, formula_leaf_binder *bind_leaf,
                 void *context, struct pmud_error *error);

/* The value of one node of a bound formula: finite, or NAN. */
double formula_evaluate(const struct formula *bound, size_t node, const double *inputs);

/*
 * Metrics: named formulas over events, from the same files as the events.
 *
 *   definition   a metric as a file has it; there may be several of one name
 *   group        a name for several metrics, such as topdown
 *   metric       a definition bound to this machine: a formula whose inputs are events
 *
 * A metric's inputs are raw counts, as in perf. `ticks` among them is the time that was measured, in ns.
 */

#define METRIC_INPUTS_MAX 128
#define METRIC_LIST_MAX 1024

/* What is counted. It decides which events are available, and so which branch a formula takes. */
enum metric_target {
        METRIC_OF_THREAD,
        METRIC_OF_COMMAND,
        METRIC_OF_SOCKETS,
        METRIC_OF_CPUS, /* some that the user chose */
};

struct metric_request {
        enum metric_target target;
        double tsc_hz;    /* NAN if it is not known */
        bool only_events; /* it will not be evaluated, and its events need no driver and may be of any kind */
};

static inline bool metric_is_of_feed(const struct metric_request *request)
{
        return request->target == METRIC_OF_SOCKETS || request->target == METRIC_OF_CPUS;
}

/* The value of a #constant, which is NAN if the machine does not tell. False if there is no such constant. */
bool constant_value(const struct catalog *catalog, const struct pmu *core,
                    const struct metric_request *request, const char *name, double *value);
/* 1 if the core is that model, on Arm in that revision or a later one; 0 if not; NAN if that is not known. */
double constant_is_cpu(const struct catalog *catalog, const struct pmu *core, const char *id);
/* Counts the sockets, or the dies, that have an online CPU. */
double constant_count_domains(const struct machine *machine, bool dies);

/* Its strings belong to the catalog, except `name` and `why`. */
struct metric {
        char *name; /* with the PMU and the modifier that it was asked for with */
        const char *unit, *description, *groups, *text, *source;
        struct formula formula;
        size_t result; /* the node that has the value */
        struct event *inputs;
        size_t n_inputs;
        bool is_uncore;         /* it has an input that belongs to no thread */
        bool of_whole_machine;  /* it counts sockets or cores, so it means nothing for one of them */
        struct pmud_error *why; /* if it is unavailable here; it then has no inputs */
};

/* Initialise it with zeros. */
struct metric_list {
        struct metric *metrics;
        size_t count;
};

/*
 * Adds the metrics of "ipc,topdown:uk,cpu_atom/NAME/". One that is unavailable here is added with its `why`.
 * Fails with -ENOENT "unknown-metric", -EINVAL "bad-syntax" or -E2BIG "too-long".
 */
int catalog_metrics(struct catalog *catalog, const char *text, const struct metric_request *request,
                    struct metric_list *list, struct pmud_error *error);
/* Adds every metric that is defined for this machine. */
int catalog_all_metrics(struct catalog *catalog, const struct metric_request *request,
                        struct metric_list *list, struct pmud_error *error);
/* Later metrics move up by one. */
void metric_list_remove(struct metric_list *list, size_t index);
void metric_list_clear(struct metric_list *list);

struct metric_definition;
/* Fills the metric's formula and inputs, or else its `why`. Returns 0 or -ENOMEM. */
int metric_bind(struct metric *metric, struct catalog *catalog, const struct metric_definition *definition,
                unsigned modes, const struct metric_request *request);
void metric_clear(struct metric *metric);

/* `inputs` has a value for each of the metric's, or NAN. The result is in the metric's unit, or NAN. */
double metric_evaluate(const struct metric *metric, const double *inputs);
