/*
 * The definitions of metrics in the event files, and which of them a name means.
 *
 * The user's and pmud's own definitions go before those of perf's tables, so that `ipc` is the same
 * everywhere. But inside a formula of the tables, a name means what it does in perf.
 */
#include "base/text.h"
#include "events/metrics/metric_internal.h"

static void definition_clear(struct metric_definition *definition)
{
        char *texts[] = { definition->name, definition->text, definition->groups, definition->description,
                          definition->unit, definition->pmu,  definition->compat, definition->absence };

        for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
                free(texts[i]);
}

static bool copy_text(char **copy, const char *text)
{
        return !text || (*copy = strdup(text));
}

int metric_file_add(struct event_files *files, struct members *members, const struct entry_context *context,
                    uint64_t cores, bool mapped, char *problem, size_t size)
{
        const char *text = members_text(members, "MetricExpr"), *unit = "";
        const char *absence = members_text(members, "MetricUnavailable");
        struct metric_definition definition = { .scale = 1, .cores = cores, .mapped = mapped };

        if (!text && !absence)
                return 0;

        const char *name = members_text(members, "MetricName");
        const char *scale = members_text(members, "ScaleUnit");
        if (!name || strlen(name) > EVENT_NAME_MAX / 2) {
                snprintf(problem, size, "a metric needs a MetricName of at most %d bytes",
                         EVENT_NAME_MAX / 2);
                return -EINVAL;
        }
        if (scale && word_to_scale(scale, &definition.scale, &unit) < 0) {
                snprintf(problem, size, "ScaleUnit is \"%.40s\", not a positive number and a unit", scale);
                return -EINVAL;
        }

        if (!copy_text(&definition.name, name) || !copy_text(&definition.text, text) ||
            !copy_text(&definition.absence, text ? NULL : absence) ||
            !copy_text(&definition.unit, unit + strspn(unit, BLANKS)) ||
            !copy_text(&definition.groups, members_text(members, "MetricGroup")) ||
            !copy_text(&definition.description,
                       context->no_description ? NULL : members_text(members, "BriefDescription")) ||
            !copy_text(&definition.pmu, members_text(members, "Unit")) ||
            !copy_text(&definition.compat, members_text(members, "Compat")) ||
            !APPEND(files->metrics, files->n_metrics)) {
                definition_clear(&definition);
                return -ENOMEM;
        }
        files->metrics[files->n_metrics - 1] = definition;
        return 0;
}

void metric_file_drop(struct event_files *files, size_t count)
{
        while (files->n_metrics > count)
                definition_clear(&files->metrics[--files->n_metrics]);
}

/* A bit for each kind of core that the definition is for; none if the machine lacks its PMU. */
static uint64_t cores_of(const struct catalog *catalog, const struct metric_definition *definition)
{
        bool names_core = definition->pmu && name_after(definition->pmu, "cpu_");
        bool compatible = !definition->compat;
        uint64_t cores = 0;

        for (size_t i = 0; i < catalog->n_pmus && !compatible; i++)
                compatible = catalog->pmus[i]->identifier[0] &&
                             regex_matches(definition->compat, catalog->pmus[i]->identifier);
        /* With its E cores switched off, a hybrid chip has a PMU named cpu. */
        for (size_t i = 0; i < catalog->n_cores && i < 64 && compatible; i++)
                if (!names_core || name_is(definition->pmu, catalog->pmus[i]->name) ||
                    (name_is(definition->pmu, "cpu_core") && name_is(catalog->pmus[i]->name, "cpu")))
                        cores |= UINT64_C(1) << i;
        return cores & definition->cores;
}

const struct pmu *metric_definition_core(const struct catalog *catalog,
                                         const struct metric_definition *definition)
{
        uint64_t cores = cores_of(catalog, definition);

        return catalog->n_cores > 1 && __builtin_popcountll(cores) == 1
                       ? catalog->pmus[__builtin_ctzll(cores)]
                       : NULL;
}

static bool is_for(const struct catalog *catalog, const struct metric_definition *definition,
                   const struct pmu *core)
{
        const struct pmu *own = metric_definition_core(catalog, definition);

        return own ? !core || own == core : cores_of(catalog, definition) != 0;
}

/* Where each kind of core has its own definition, a bare name means that of the kind with the first CPU. */
static bool goes_before(const struct catalog *catalog, const struct metric_definition *a,
                        const struct metric_definition *b, bool mapped_first)
{
        const struct pmu *core_a = metric_definition_core(catalog, a),
                         *core_b = metric_definition_core(catalog, b);

        if (!a->absence != !b->absence)
                return !a->absence;
        if (a->mapped != b->mapped)
                return a->mapped == mapped_first;
        return core_a && core_b &&
               (unsigned)pmud_cpus_next(&core_a->cpus, 0) < (unsigned)pmud_cpus_next(&core_b->cpus, 0);
}

/* Unless the spelling is to be exact, neither letter case nor a dash for an underscore matters. */
static bool is_spelt(const char *name, size_t length, const char *typed, bool exact)
{
        for (size_t i = 0; i < length; i++)
                if (name[i] != typed[i] &&
                    (exact || !typed[i] ||
                     (name_fold(name[i]) != name_fold(typed[i]) && (name[i] != '_' || typed[i] != '-'))))
                        return false;
        return !typed[length];
}

static bool is_in_group(const struct metric_definition *definition, const char *typed, bool exact)
{
        for (const char *group = definition->groups ?: ""; *group; group += *group == ';') {
                size_t length = strcspn(group += strspn(group, BLANKS), ";");
                const char *next = group + length;

                while (length > 0 && strchr(BLANKS, group[length - 1]))
                        length--;
                if (length > 0 && is_spelt(group, length, typed, exact))
                        return true;
                group = next;
        }
        return false;
}

/* One way to read a typed name. */
struct reading {
        bool as_group, exact;
};

static bool is_meant(const struct metric_definition *definition, const char *typed, struct reading reading)
{
        return reading.as_group ? is_in_group(definition, typed, reading.exact)
                                : is_spelt(definition->name, strlen(definition->name), typed, reading.exact);
}

static const struct metric_definition *find_best(struct catalog *catalog, const char *typed,
                                                 struct reading reading, const struct pmu *core,
                                                 bool mapped_first)
{
        const struct event_files *files = event_files_get(catalog);
        const struct metric_definition *best = NULL;

        for (size_t i = 0; i < files->n_metrics; i++) {
                const struct metric_definition *definition = &files->metrics[i];

                if (is_meant(definition, typed, reading) && is_for(catalog, definition, core) &&
                    (!best || goes_before(catalog, definition, best, mapped_first)))
                        best = definition;
        }
        return best;
}

const struct metric_definition *
metric_definition_referred(struct catalog *catalog, const struct metric_definition *from, const char *name)
{
        /* A formula has a dash only in an event's name, and `instructions` is never a metric. */
        if (strpbrk(name, "-/") || generic_find(name, &(struct meaning){ 0 }))
                return NULL;

        const struct metric_definition *found = find_best(
                catalog, name, (struct reading){ 0 }, metric_definition_core(catalog, from), from->mapped);
        return found == from ? NULL : found;
}

/* A metric goes before a group, but an exact spelling before both: Power is Intel's group, and power ours. */
static const struct metric_definition *find_item(struct catalog *catalog, const struct metric_item *item,
                                                 struct reading *reading)
{
        static const struct reading readings[] = {
                { false, true }, { true, true }, { false, false }, { true, false }
        };
        const struct metric_definition *absent = NULL;

        for (size_t i = 0; i < ARRAY_SIZE(readings); i++) {
                const struct metric_definition *found =
                        find_best(catalog, item->name, readings[i], item->core, false);

                *reading = readings[i];
                if (found && !found->absence)
                        return found;
                absent = absent ?: found;
        }
        *reading = readings[0];
        return absent;
}

static int add_metric(struct metric_list *list, struct catalog *catalog,
                      const struct metric_definition *definition, const struct metric_item *item,
                      const struct metric_request *request, struct pmud_error *error)
{
        const struct pmu *core =
                item->core && metric_definition_core(catalog, definition) ? item->core : NULL;
        const char *modifier = modes_modifier(item->modes);
        char name[2 * NAME_MAX];

        if (core)
                snprintf(name, sizeof(name), "%s/%s/%s", core->name, definition->name, modifier);
        else
                snprintf(name, sizeof(name), "%s%s%s", definition->name, *modifier ? ":" : "", modifier);
        for (size_t i = 0; i < list->count; i++)
                if (list->metrics[i].text == definition->text && strcmp(list->metrics[i].name, name) == 0)
                        return 0;
        if (list->count == METRIC_LIST_MAX)
                return pmud_fail(error, -E2BIG, "too-long", "there are more than %d metrics; ask for fewer",
                                 METRIC_LIST_MAX);

        struct metric *metric = APPEND(list->metrics, list->count);
        if (!metric)
                return pmud_fail_memory(error);
        *metric = (struct metric){
                strdup(name),       definition->unit, definition->description,
                definition->groups, definition->text, definition->mapped ? "vendor" : "file"
        };
        if (!metric->name || metric_bind(metric, catalog, definition, item->modes, request) < 0)
                return pmud_fail_memory(error);
        return 0;
}

/* Whether its name means this definition, among those of its own rank and kind of core. */
static bool holds(struct catalog *catalog, const struct metric_definition *definition, bool mapped_first)
{
        return find_best(catalog, definition->name, (struct reading){ .exact = true },
                         metric_definition_core(catalog, definition), mapped_first) == definition;
}

int metric_list_add(struct metric_list *list, struct catalog *catalog, const struct metric_item *item,
                    const struct metric_request *request, struct pmud_error *error)
{
        const struct event_files *files = event_files_get(catalog);
        struct reading reading;
        const struct metric_definition *best = find_item(catalog, item, &reading);
        int r = 0;

        if (!best)
                return -ENOENT;
        if (item->core && catalog->n_cores > 1 && !metric_definition_core(catalog, best))
                return fail_syntax(error, "%s is one metric for all kinds of core; leave out %s/", item->name,
                                   item->core->name);
        if (!reading.as_group)
                return add_metric(list, catalog, best, item, request, error);
        for (size_t i = 0; r == 0 && i < files->n_metrics; i++) {
                const struct metric_definition *member = &files->metrics[i];

                if (is_meant(member, item->name, reading) &&
                    is_for(catalog, member, metric_definition_core(catalog, best)) &&
                    holds(catalog, member, member->mapped))
                        r = add_metric(list, catalog, member, item, request, error);
        }
        return r;
}

int catalog_all_metrics(struct catalog *catalog, const struct metric_request *request,
                        struct metric_list *list, struct pmud_error *error)
{
        const struct event_files *files = event_files_get(catalog);
        int r = 0;

        for (int mapped = 0; mapped < 2; mapped++)
                for (size_t i = 0; r == 0 && i < files->n_metrics; i++) {
                        const struct metric_definition *definition = &files->metrics[i];
                        struct metric_item item = { definition->name };
                        struct reading reading;

                        if (definition->mapped != mapped || definition->absence ||
                            !holds(catalog, definition, false))
                                continue;
                        if (find_item(catalog, &item, &reading) != definition)
                                item.core = metric_definition_core(catalog, definition);
                        r = add_metric(list, catalog, definition, &item, request, error);
                }
        return r;
}

void metric_list_remove(struct metric_list *list, size_t index)
{
        metric_clear(&list->metrics[index]);
        list->count--;
        memmove(&list->metrics[index], &list->metrics[index + 1],
                (list->count - index) * sizeof(struct metric));
}

void metric_list_clear(struct metric_list *list)
{
        while (list->count > 0)
                metric_clear(&list->metrics[--list->count]);
        free(take_pointer(&list->metrics));
}

static int claim_name(struct request *request, const char *name, bool mapped)
{
        struct reading reading;
        const struct metric_definition *found =
                find_item(request->catalog, &(struct metric_item){ name }, &reading);

        return found && found->mapped == mapped ? NAME_IS_METRIC : 0;
}

static int claim_own_name(struct request *request, const char *name)
{
        return claim_name(request, name, false);
}

static int claim_mapped_name(struct request *request, const char *name)
{
        return claim_name(request, name, true);
}

const struct name_source own_metric_source = { .resolve = claim_own_name };
const struct name_source mapped_metric_source = { .resolve = claim_mapped_name };
