/*
 * Binds a metric's definition to a machine: follows its references, looks up its #constants, and resolves the
 * events of the branches that remain.
 *
 * perf counts both modes unless a formula says otherwise, and pmud only user mode. A formula that names a
 * mode for one event, as in cycles:k / cycles, relies on perf's default, so its other events count both.
 */
#include <math.h>

#include "events/metrics/metrics.h"
#include "events/names/catalog.h"

#define REFERENCES_DEPTH_MAX 32

struct reference {
        const struct metric_definition *definition;
        int node; /* -1 while its formula is being bound */
};

struct binder {
        struct catalog *catalog;
        const struct metric_request *request;
        struct metric *metric;
        const struct pmu *core; /* the kind of core that the metric is for; NULL if it is for all */
        const struct metric_definition *current;
        struct reference *references;
        size_t n_references;
        unsigned depth;
        char absent[FORMULA_NAME_MAX + 1]; /* an event that has_event() did not find */
};

#define fail_unavailable(error, ...) pmud_fail(error, -EOPNOTSUPP, "no-metric", __VA_ARGS__)

static int add_number(const struct binder *binder, double number, struct pmud_error *error)
{
        return formula_add(&binder->metric->formula,
                           (struct formula_node){ FORMULA_NUMBER, .number = number }, error);
}

static int multiply(const struct binder *binder, int node, double factor, struct pmud_error *error)
{
        int number = node < 0 ? node : add_number(binder, factor, error);
        struct formula_node product = { FORMULA_MULTIPLY, { (uint16_t)node, (uint16_t)number } };

        return number < 0 ? number : formula_add(&binder->metric->formula, product, error);
}

/* Fails for an event that the daemon always refuses, so that a group's other metrics are still counted. */
static int check_countable(const struct binder *binder, const struct event *event, struct pmud_error *error)
{
        for (size_t n = 0; n < event->n_parts; n++) {
                const struct event_part *part = &event->parts[n];
                const struct event_quirk *quirk =
                        event->kind == EVENT_CORE && !type_is_generic(part->type)
                                ? event_quirk_find(part->pmu, part->config, QUIRK_REFUSED)
                                : NULL;

                if (quirk && !(quirk->effects & QUIRK_HAS_LEADER))
                        return pmud_fail(error, quirk->code, quirk->reason, "its event \"%s\" %s",
                                         event->name, quirk->why);
                if (quirk && binder->request->target != METRIC_OF_COMMAND)
                        return pmud_fail(error, quirk->code, quirk->reason,
                                         "its event \"%s\" can be counted only for a command; "
                                         "use pmuctl stat -M, or the metric topdown",
                                         event->name);
                if (part->unsampled)
                        return pmud_fail(error, -EOPNOTSUPP, "only-sampled",
                                         "its event \"%s\" works only when it is sampled; use perf for it",
                                         event->name);
        }
        return 0;
}

/* The caller clears `event` only after a success. */
static int resolve(const struct binder *binder, const char *name, bool needs_driver, struct event *event,
                   struct pmud_error *error)
{
        int r = catalog_resolve_one(binder->catalog, name, needs_driver, event, NULL);
        char narrowed[2 * FORMULA_NAME_MAX];

        /* The first try has no `error`, since finding suggestions for an unknown name is slow. */
        if (r == -ENOENT)
                return fail_unavailable(
                        error, "this machine has no event \"%s\"; `pmuctl events` lists its events", name);
        if (r < 0)
                return catalog_resolve_one(binder->catalog, name, needs_driver, event, error);

        if (binder->core && event->kind == EVENT_CORE && event->n_parts > 1 && !strchr(name, '/')) {
                const char *colon = event->modes ? strrchr(name, ':') : name + strlen(name);

                event_clear(event);
                snprintf(narrowed, sizeof(narrowed), "%s/%.*s/%s", binder->core->name, (int)(colon - name),
                         name, colon + !!*colon);
                if ((r = catalog_resolve_one(binder->catalog, narrowed, needs_driver, event, error)) < 0)
                        return r;
        }
        if ((r = check_countable(binder, event, error)) < 0)
                event_clear(event);
        return r;
}

/* Returns the input's index. */
static int find_input(const struct binder *binder, const char *name, struct pmud_error *error)
{
        struct metric *metric = binder->metric;
        struct event event;
        int r = resolve(binder, name, !binder->request->only_events, &event, error);

        if (r < 0)
                return r;
        for (size_t i = 0; i < metric->n_inputs; i++)
                if (name_is(metric->inputs[i].name, event.name)) {
                        event_clear(&event);
                        return (int)i;
                }
        if (metric->n_inputs == METRIC_INPUTS_MAX)
                r = pmud_fail(error, -E2BIG, "too-long", "it needs more than %d events; split it",
                              METRIC_INPUTS_MAX);
        else if (!APPEND(metric->inputs, metric->n_inputs))
                r = pmud_fail_memory(error);
        if (r < 0) {
                event_clear(&event);
                return r;
        }
        metric->inputs[metric->n_inputs - 1] = event;
        return (int)metric->n_inputs - 1;
}

static int bind_event(const struct binder *binder, const char *name, bool scaled, struct pmud_error *error)
{
        int input = find_input(binder, name, error);

        if (input < 0)
                return input;

        int node = formula_add(&binder->metric->formula,
                               (struct formula_node){ FORMULA_INPUT, { (uint16_t)input } }, error);
        return scaled ? multiply(binder, node, binder->metric->inputs[input].scale, error) : node;
}

static int bind_constant(const struct binder *binder, const char *name, struct pmud_error *error)
{
        const struct pmu *core = binder->core ?: binder->catalog->pmus[0];
        double value;

        if (!constant_value(binder->catalog, core, binder->request, name, &value))
                return pmud_fail(error, -EINVAL, "bad-formula",
                                 "there is no constant #%s; correct the formula", name);
        if (isnan(value))
                return fail_unavailable(error, "this machine does not tell #%s; choose another metric", name);
        binder->metric->of_whole_machine |= name_after(name, "num_") != NULL;
        return add_number(binder, value, error);
}

/*
 * How many counters an event's count is the sum of: one for a task, and otherwise one for each PMU on each of
 * its CPUs. That is a figure of the whole machine, so the metric becomes one too.
 */
static double count_summed(const struct binder *binder, const struct event *event)
{
        const struct machine *machine = binder->catalog->machine;
        double count = 0;

        if (event->kind == EVENT_TICKS ||
            (event->kind != EVENT_UNCORE && !metric_is_of_feed(binder->request)))
                return 1;
        for (const struct event_part *part = event->parts; part < event->parts + event->n_parts; part++)
                if (!part->pmu)
                        count += pmud_cpus_count(&machine->online);
                else if (event->per_package && !pmu_is_shared(part->pmu))
                        count += constant_count_domains(machine, false);
                else
                        count += pmud_cpus_count(&part->pmu->cpus);
        binder->metric->of_whole_machine = true;
        return count;
}

/* Replaces has_event(), source_count() or aggr_nr() with its value. */
static int bind_event_query(struct binder *binder, const struct formula_node *leaf, struct pmud_error *error)
{
        bool is_count = leaf->kind != FORMULA_HAS_EVENT;
        struct event event;
        int r = resolve(binder, leaf->name, !is_count, &event, is_count ? error : NULL);

        if (r == -ENOMEM || (r < 0 && is_count))
                return r;
        if (r < 0) {
                snprintf(binder->absent, sizeof(binder->absent), "%s", leaf->name);
                return add_number(binder, 0, error);
        }

        double value = leaf->kind == FORMULA_COUNTERS_SUMMED ? count_summed(binder, &event)
                       : is_count                            ? (double)event.n_parts
                                                             : 1;
        event_clear(&event);
        return add_number(binder, value, error);
}

static int bind_leaf(void *context, const struct formula_node *leaf, struct pmud_error *error);

/* Each definition is bound once, however often it is referred to. */
static int bind_definition(struct binder *binder, const struct metric_definition *definition,
                           struct pmud_error *error)
{
        CLEANUP(formula_clear) struct formula parsed = { 0 };
        const struct metric_definition *outer = binder->current;
        size_t at = 0;

        while (at < binder->n_references && binder->references[at].definition != definition)
                at++;
        if (at < binder->n_references && binder->references[at].node >= 0)
                return binder->references[at].node;
        if (at < binder->n_references)
                return pmud_fail(error, -EINVAL, "bad-formula",
                                 "the formulas of %s and %s refer to each other; correct one",
                                 definition->name, outer->name);
        if (binder->depth == REFERENCES_DEPTH_MAX)
                return pmud_fail(error, -E2BIG, "too-long",
                                 "its references go more than %d metrics deep; shorten them",
                                 REFERENCES_DEPTH_MAX);
        if (definition->unavailable)
                return fail_unavailable(error, "%s", definition->unavailable);
        if (!APPEND(binder->references, binder->n_references))
                return pmud_fail_memory(error);
        binder->references[at] = (struct reference){ definition, -1 };

        binder->current = definition;
        binder->depth++;
        int node = formula_parse(&parsed, definition->text, error)
                           ?: formula_bind(&binder->metric->formula, &parsed, bind_leaf, binder, error);
        binder->depth--;
        binder->current = outer;
        return binder->references[at].node = node;
}

/*
 * The definition that a name in the current formula refers to, or NULL if it is an event's name. Inside a
 * formula of perf's tables, perf's definitions go first, so that the name means what it does in perf.
 */
static const struct metric_definition *find_referred(const struct binder *binder, const char *name)
{
        const struct metric_definition *from = binder->current, *found;

        /* A formula has a dash only in an event's name, and `instructions` is never a metric. */
        if (strpbrk(name, "-/") || generic_find(name, &(struct meaning){ 0 }))
                return NULL;
        found = metric_definition_best(catalog_files(binder->catalog), name, (struct metric_match){ 0 },
                                       from->core, from->from_perf);
        return found == from ? NULL : found;
}

/* The kind of core in "msr/tsc,cpu=KIND/", or NULL for any other name. */
static const struct pmu *find_kind_of_tsc(const struct catalog *catalog, const char *name)
{
        const char *rest = name_after(name, "msr/tsc,cpu=");

        for (size_t i = 0; rest && i < catalog->n_cores; i++) {
                const char *own = catalog->pmus[i]->name;

                /* With its E cores switched off, a hybrid chip has a PMU named cpu. */
                if (name_is(name_after(rest, own) ?: "", "/") ||
                    (name_is(own, "cpu") && name_is(rest, "cpu_core/")))
                        return catalog->pmus[i];
        }
        return NULL;
}

/*
 * The TSC as counted on one kind of core. For a task that is its reference cycles there, which have the TSC's
 * rate. For whole CPUs it is the time that passed on each of them.
 */
static int bind_tsc_of_kind(struct binder *binder, const struct pmu *kind, struct pmud_error *error)
{
        char name[FORMULA_NAME_MAX + 1];

        if (!metric_is_of_feed(binder->request)) {
                snprintf(name, sizeof(name), "%.64s/ref-cycles/", kind->name);
                return bind_event(binder, name, false, error);
        }
        binder->metric->of_whole_machine = true;
        return multiply(binder, bind_event(binder, "ticks", false, error),
                        pmud_cpus_count(&kind->cpus) * binder->request->tsc_hz / 1e9, error);
}

/*
 * "EVENT:R" and "PMU/EVENT/R" stand for the event's latency at retirement, which perf can sample. This is the
 * mean that the event's table gives for it instead. NAN if there is none, or for any other name.
 */
static double find_mean_latency(const struct binder *binder, const char *name)
{
        struct catalog *catalog = binder->catalog;
        const struct file_entry *found = NULL;
        char text[FORMULA_NAME_MAX + 1], *event = text;
        size_t length = strlen(name);

        if (length < 3 || name[length - 1] != 'R' || !strchr(":/", name[length - 2]))
                return NAN;
        snprintf(text, sizeof(text), "%.*s", (int)length - 2, name);

        const char *pmu = strchr(text, '/') ? strsep(&event, "/") : binder->core ? binder->core->name : NULL;
        for (size_t i = 0; i < catalog->n_cores; i++) {
                if (pmu && catalog->n_cores > 1 && !name_is(pmu, catalog->pmus[i]->name))
                        continue;

                const struct file_entry *entry =
                        file_entry_find(catalog_files(catalog), catalog->pmus[i], event, false);
                if (entry && found)
                        return NAN; /* each kind of core has its own */
                found = found ?: entry;
        }
        return found ? found->mean_latency : NAN;
}

static int bind_name(struct binder *binder, const char *name, struct pmud_error *error)
{
        const struct metric_definition *other = find_referred(binder, name);
        const struct metric_request *request = binder->request;
        const struct pmu *kind = find_kind_of_tsc(binder->catalog, name);
        double latency = find_mean_latency(binder, name);

        if (other)
                return bind_definition(binder, other, error);
        if (kind)
                return bind_tsc_of_kind(binder, kind, error);
        if (isfinite(latency))
                return add_number(binder, latency, error);
        if (name_is(name, "duration_time"))
                return multiply(binder, bind_event(binder, "ticks", false, error), 1e-9, error);
        /* For a task, perf counts the TSC while it runs. pmud has that event only for whole CPUs. */
        if (name_matches("tsc|msr/tsc/", name) && !metric_is_of_feed(request))
                return multiply(binder, bind_event(binder, "task-clock", false, error), request->tsc_hz / 1e9,
                                error);
        return bind_event(binder, name, false, error);
}

static int bind_leaf(void *context, const struct formula_node *leaf, struct pmud_error *error)
{
        struct binder *binder = context;

        switch (leaf->kind) {
        case FORMULA_CONSTANT:
                return bind_constant(binder, leaf->name, error);
        case FORMULA_HAS_EVENT:
        case FORMULA_SOURCE_COUNT:
        case FORMULA_COUNTERS_SUMMED:
                return bind_event_query(binder, leaf, error);
        case FORMULA_IS_CPU:
                return add_number(binder,
                                  constant_is_cpu(binder->catalog, binder->core ?: binder->catalog->pmus[0],
                                                  leaf->name),
                                  error);
        case FORMULA_SCALED:
                return bind_event(binder, leaf->name, true, error);
        default:
                return bind_name(binder, leaf->name, error);
        }
}

static bool takes_modes(const struct event *event)
{
        return event->kind == EVENT_CORE ||
               (event->kind == EVENT_SOFTWARE && !event->kernel_only && !event->any_mode);
}

/* Gives the modes to the inputs that name none, and adds them to their names. */
static int set_modes(struct metric *metric, unsigned modes, struct pmud_error *error)
{
        for (size_t i = 0; i < metric->n_inputs; i++) {
                if (!metric->inputs[i].modes)
                        continue;
                if (modes && modes != BOTH_MODES)
                        return fail_syntax(error,
                                           "its formula chooses the modes itself; leave out the modifier");
                modes = BOTH_MODES;
        }
        for (size_t n = 0; n < metric->n_inputs; n++) {
                struct event *input = &metric->inputs[n];
                char *name;

                if (input->modes || !takes_modes(input) || !modes ||
                    (modes == EVENT_USER && !input->is_fault))
                        continue;
                if (asprintf(&name, "%s%s%s", input->name, strchr(input->name, '/') ? "" : ":",
                             modes_modifier(modes)) < 0)
                        return pmud_fail_memory(error);
                free(input->name);
                input->name = name;
                input->modes = modes;
        }
        return 0;
}

/* Checks that the metric means something for the target, given its inputs. */
static int check_inputs(const struct binder *binder, struct pmud_error *error)
{
        struct metric *metric = binder->metric;
        enum metric_target target = binder->request->target;
        bool is_own = false;

        for (size_t i = 0; i < metric->n_inputs; i++) {
                metric->is_uncore |= metric->inputs[i].kind == EVENT_UNCORE;
                is_own |= metric->inputs[i].kind == EVENT_CORE || metric->inputs[i].kind == EVENT_SOFTWARE;
        }
        /* The tables say "X if has_event(X) else 0", and that 0 was not measured. */
        if (metric->n_inputs == 0 && binder->absent[0])
                return fail_unavailable(error,
                                        "this machine has no event \"%s\"; `pmuctl events` lists its events",
                                        binder->absent);
        if (binder->request->only_events)
                return 0;
        if (metric->is_uncore && target == METRIC_OF_THREAD)
                return pmud_fail(error, -EOPNOTSUPP, "needs-feed",
                                 "it belongs to a socket or a CPU, not to a thread; use pmuctl watch -M");
        if (metric->is_uncore && is_own && target == METRIC_OF_COMMAND)
                return pmud_fail(error, -EOPNOTSUPP, "needs-feed",
                                 "it would set the command's events against those of the whole machine; "
                                 "use pmuctl watch -M");
        if (metric->of_whole_machine && target == METRIC_OF_CPUS)
                return fail_unavailable(error, "it is a metric of the whole machine; leave out -C");
        return 0;
}

static void clear_binding(struct metric *metric)
{
        while (metric->n_inputs > 0)
                event_clear(&metric->inputs[--metric->n_inputs]);
        free(take_pointer(&metric->inputs));
        formula_clear(&metric->formula);
}

int metric_bind(struct metric *metric, struct catalog *catalog, const struct metric_definition *definition,
                unsigned modes, const struct metric_request *request)
{
        struct binder binder = { catalog, request, metric, definition->core };
        struct pmud_error error = { 0 };
        int node = multiply(&binder, bind_definition(&binder, definition, &error), definition->scale, &error);
        int r = node < 0 ? node : set_modes(metric, modes, &error) ?: check_inputs(&binder, &error);

        free(binder.references);
        if (r == 0) {
                metric->result = (size_t)node;
                return 0;
        }
        clear_binding(metric);
        if (r == -ENOMEM || !(metric->why = malloc(sizeof(error))))
                return -ENOMEM;
        *metric->why = error;
        return 0;
}

void metric_clear(struct metric *metric)
{
        clear_binding(metric);
        free(metric->name);
        free(metric->why);
}

double metric_evaluate(const struct metric *metric, const double *inputs)
{
        return metric->why ? NAN : formula_evaluate(&metric->formula, metric->result, inputs);
}
