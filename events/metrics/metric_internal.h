/* What the files about metrics share. metric.h defines the terms. */
#pragma once

#include "events/metrics/metrics.h"
#include "events/tables/files.h"

struct metric_definition {
        char *name, *text, *groups, *description, *unit;
        char *pmu, *compat; /* the members Unit and Compat, or NULL */
        char *absence;      /* in place of `text`: why the name has no formula on this machine */
        double scale;
        uint64_t cores; /* a bit for each kind of core that its file is for */
        bool mapped;    /* from one of perf's tables */
};

/* One item of a list of metrics. */
struct metric_item {
        const char *name;
        const struct pmu *core; /* the kind of core that it names, or NULL */
        unsigned modes;
};

/* metric_file.c */
/* The one kind of core, of several, that the definition is for; else NULL. */
const struct pmu *metric_definition_core(const struct catalog *catalog,
                                         const struct metric_definition *definition);
/* The definition that a name in the formula of `from` refers to, or NULL if that is an event's name. */
const struct metric_definition *
metric_definition_referred(struct catalog *catalog, const struct metric_definition *from, const char *name);
/* Adds the metric or the group of that name. -ENOENT, with `error` untouched, if there is neither. */
int metric_list_add(struct metric_list *list, struct catalog *catalog, const struct metric_item *item,
                    const struct metric_request *request, struct pmud_error *error);

/* metric_bind.c: fills the formula and the inputs, or else `why`. 0 or -ENOMEM. */
int metric_bind(struct metric *metric, struct catalog *catalog, const struct metric_definition *definition,
                unsigned modes, const struct metric_request *request);
void metric_clear(struct metric *metric);

/* metric_constants.c */
/* The value of a #constant, which is NAN if the machine does not tell. False if there is no such constant. */
bool metric_constant(const struct catalog *catalog, const struct pmu *core,
                     const struct metric_request *request, const char *name, double *value);
/* 1 if the core is that model, on Arm in that revision or a later one; 0 if not; NAN if that is not known. */
double metric_is_cpu(const struct catalog *catalog, const struct pmu *core, const char *id);
