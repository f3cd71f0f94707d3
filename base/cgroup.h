/* The service and the container that a process runs in, as far as the names of its cgroups tell. */
#pragma once

#include <sys/types.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define CGROUP_ROOT_ID 1 /* the inode of that folder, where it shows the whole machine */
/* With its NUL. What runs in a cgroup with a longer path is counted for the deepest ancestor that fits. */
#define CGROUP_PATH_SIZE 512

/* Each is "" for none. They may hold any bytes, since users name the cgroups that are delegated to them. */
struct cgroup_names {
        char service[256]; /* the innermost unit of systemd's, such as "memcached.service" */
        /* The first 12 digits of its id, as docker ps shows them; its name; or in an unknown layout its path.
         */
        char container[64];
        char pod_uid[37]; /* of the container's pod, under Kubernetes */
};

/* `text` is what /proc/PID/cgroup holds. */
void pmud_cgroup_names_parse(struct cgroup_names *ret, const char *text);
/* `path` is such as "/system.slice/memcached.service". Unknown names count only above a unit. */
void pmud_cgroup_names_of_path(struct cgroup_names *ret, const char *path);
/* A process that has gone, or is hidden, has no names. */
void pmud_cgroup_names_of(struct cgroup_names *ret, pid_t pid);
