/* Which cgroups a report has rows for. Each includes its descendants, but for SERVICES. */
#pragma once

#include "base/cgroup.h"
#include "base/error.h"

struct cgroup_choice {
        enum {
                CHOOSE_SERVICES, /* each process counts for its innermost service or container alone */
                CHOOSE_PATTERNS, /* globs: of whole paths if they have a slash, else of the last name */
                CHOOSE_UNITS,    /* the system's units, by name or glob; ".service" may be left out */
        } kind;
        char **items;
        size_t n_items;
};

typedef void cgroup_visitor(void *context, const char *path);

/* `list` has commas between its items. The caller clears `choice` in any case. */
int cgroup_choice_parse(struct cgroup_choice *choice, int kind, const char *list, struct pmud_error *error);
void cgroup_choice_clear(struct cgroup_choice *choice);

bool cgroup_choice_matches(const struct cgroup_choice *choice, size_t item, const char *path);
/* Visits each chosen cgroup that what runs in `path` counts for. */
void cgroup_choice_visit_owners(const struct cgroup_choice *choice, const char *path, cgroup_visitor *visit,
                                void *context);
/* Visits the chosen cgroups that exist now; none in a container, which sees other paths than the daemon. */
void cgroup_choice_visit_existing(const struct cgroup_choice *choice, cgroup_visitor *visit, void *context);
bool cgroup_exists(const char *path);
