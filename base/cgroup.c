/*
 * A path is read from the root down. Each name in it is a known container's, a unit of systemd's, or
 * "unknown": some other manager has made that cgroup. Two workloads may differ in nothing but unknown names,
 * so the path up to the last of them stands for the container. That does not hold for the cgroups that a
 * service or a known container makes for its own parts, which would give a new label for each worker.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/text.h"

#define ID_DIGITS 64
#define SHORT_ID_DIGITS 12
#define HASH_LENGTH 17 /* a tilde, and 64 bits in hexadecimal */

/* Containers that have a name in place of an id. */
static const struct {
        const char *prefix, *suffix;
} named_containers[] = { { "lxc.payload.", "" },
                         { "machine-", ".scope" },
                         { "systemd-nspawn@", ".service" } };

/* Paths whose last name is a container's: those of LXC before version 4 and under Proxmox, and of ECS. */
static const char *const container_paths[] = { "/lxc/*", "/ecs/*/*" };

/* The kinds of unit that processes run in. Slices only hold other units. */
static const char *const units[] = { "?*.service", "?*.scope", "?*.socket", "?*.mount", "?*.swap" };

/* Units that hold whatever a user starts, and so name no service. */
static const char *const general_units[] = { "session-*.scope", "init.scope", "user@*.service" };

struct walk {
        struct cgroup_names *names;
        bool in_container, in_unit;
        int unknown_end; /* the length of the path up to its last unknown name, or 0 */
};

static bool matches(const char *pattern, const char *name)
{
        return fnmatch(pattern, name, FNM_PATHNAME) == 0;
}

static bool matches_any(const char *const *patterns, size_t n_patterns, const char *name)
{
        for (size_t i = 0; i < n_patterns; i++)
                if (matches(patterns[i], name))
                        return true;
        return false;
}

/* Sets the container to "outer/name". What does not fit gives way to a hash, so that names stay apart. */
static void name_container(struct cgroup_names *names, const char *outer, const char *name, int length)
{
        char whole[sizeof(names->container) + PATH_MAX];
        size_t size = sizeof(names->container);

        snprintf(whole, sizeof(whole), "%s%s%.*s", outer, outer[0] ? "/" : "", length, name);
        text_copy(names->container, size, whole);
        if (strlen(whole) >= size)
                snprintf(names->container + size - 1 - HASH_LENGTH, HASH_LENGTH + 1, "~%016" PRIx64,
                         text_hash(TEXT_HASH_START, whole));
}

/* Docker, podman, containerd and CRI-O name the cgroup by the id, alone or after a prefix. */
static bool take_id(struct cgroup_names *names, const char *name)
{
        for (const char *at = name; *at && !strstr(name, "-conmon-");) {
                size_t digits = strspn(at, "0123456789abcdef");

                if (digits == ID_DIGITS) {
                        name_container(names, "", at, SHORT_ID_DIGITS);
                        return true;
                }
                at += digits ?: 1;
        }
        return false;
}

/* Unlike an id, a name may be used again in another container, so it follows that one's. */
static bool take_container_name(struct cgroup_names *names, const char *path, const char *name)
{
        for (size_t i = 0; i < ARRAY_SIZE(named_containers); i++) {
                const char *prefix = named_containers[i].prefix, *suffix = named_containers[i].suffix;
                int length = (int)strlen(name) - (int)strlen(prefix) - (int)strlen(suffix);

                if (length > 0 && strncmp(name, prefix, strlen(prefix)) == 0 &&
                    strcmp(name + strlen(prefix) + length, suffix) == 0) {
                        name_container(names, names->container, name + strlen(prefix), length);
                        return true;
                }
        }
        if (!matches_any(container_paths, ARRAY_SIZE(container_paths), path))
                return false;
        name_container(names, "", name, (int)strlen(name));
        return true;
}

/* The kubelet writes "podUID", or under systemd "kubepods-burstable-podUID.slice" with '_' for each '-'. */
static void take_pod(struct cgroup_names *names, const char *path, const char *name)
{
        for (const char *at = name; strstr(path, "kubepods") && (at = strstr(at, "pod"));) {
                size_t length = strspn(at += strlen("pod"), "0123456789abcdef-_");

                /* A static pod's UID has no dashes. */
                if (length != 32 && length != sizeof(names->pod_uid) - 1)
                        continue;
                text_copy(names->pod_uid, length + 1, at);
                for (char *dash; (dash = strchr(names->pod_uid, '_'));)
                        *dash = '-';
        }
}

static void take_unknown_names(struct walk *walk, const char *path)
{
        if (walk->unknown_end > 0)
                name_container(walk->names, "", path + 1, walk->unknown_end - 1);
        walk->unknown_end = 0;
}

/* `name` is the end of `path`. */
static void take_name(struct walk *walk, const char *path, const char *name)
{
        struct cgroup_names *names = walk->names;
        bool is_container = take_id(names, name) || take_container_name(names, path, name);
        bool is_unit = matches_any(units, ARRAY_SIZE(units), name);

        take_pod(names, path, name);
        walk->in_container |= is_container;
        walk->in_unit |= is_unit;
        if (walk->in_container)
                walk->unknown_end = 0;
        else if (is_unit) /* below unknown names, it belongs to a systemd other than the host's */
                take_unknown_names(walk, path);
        else if (name[0] && !matches("?*.slice", name))
                walk->unknown_end = (int)strlen(path);

        if ((matches("?*.service", name) || (!is_container && matches("?*.scope", name))) &&
            !matches_any(general_units, ARRAY_SIZE(general_units), name))
                text_copy(names->service, sizeof(names->service), name);
}

/* Without `has_process`, unknown names at the end of the path may be a mere parent of workloads. */
static void take_path(struct cgroup_names *ret, const char *text, int length, bool has_process)
{
        struct walk walk = { ret };
        char path[PATH_MAX];

        *ret = (struct cgroup_names){ 0 };
        snprintf(path, sizeof(path), "%.*s", length, text);
        for (char *slash = path, *next; *slash == '/'; slash = next) {
                char after = *(next = strchrnul(slash + 1, '/'));

                *next = '\0';
                take_name(&walk, path, slash + 1);
                *next = after;
        }
        if (has_process && !walk.in_unit)
                take_unknown_names(&walk, path);
}

void pmud_cgroup_names_of_path(struct cgroup_names *ret, const char *path)
{
        take_path(ret, path, (int)strlen(path), false);
}

void pmud_cgroup_names_parse(struct cgroup_names *ret, const char *text)
{
        *ret = (struct cgroup_names){ 0 };

        /*
         * Beside the unified hierarchy, systemd keeps one of its own on machines with cgroup v1. The kernel
         * lists that first, and a container's runtime may move processes only there.
         */
        for (const char *end; *text && !ret->service[0] && !ret->container[0]; text = *end ? end + 1 : end) {
                const char *kind = text + strspn(text, "0123456789");

                end = strchrnul(text, '\n');
                if (strncmp(kind, "::", 2) == 0 || strncmp(kind, ":name=systemd:", 14) == 0) {
                        const char *path = strchr(kind + 1, ':') + 1;

                        take_path(ret, path, (int)(end - path), true);
                }
        }
}

void pmud_cgroup_names_of(struct cgroup_names *ret, pid_t pid)
{
        char path[40], text[16384];

        snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
        pmud_cgroup_names_parse(ret, pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0 ? "" : text);
}
