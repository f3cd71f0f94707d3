/* The service and the container that a process runs in, as far as the names of its cgroups tell. */
#pragma once

#include <sys/types.h>

/* Each is "" for none. They may hold any bytes, since users name the cgroups that are delegated to them. */
struct cgroup_names {
        char service[256];  /* the innermost unit of systemd's, such as "memcached.service" */
        char container[64]; /* the first 12 digits of its id, as docker ps shows them, or its name */
};

/* `text` is what /proc/PID/cgroup holds. */
void pmud_cgroup_names_parse(struct cgroup_names *ret, const char *text);
/* A process that has gone, or is hidden, has no names. */
void pmud_cgroup_names_of(struct cgroup_names *ret, pid_t pid);
