#include <fcntl.h>
#include <fnmatch.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/text.h"

#define ID_DIGITS 64
#define SHORT_ID_DIGITS 12

/* Containers that have a name in place of an id. */
static const struct {
        const char *prefix, *suffix;
} named_containers[] = { { "lxc.payload.", "" },
                         { "machine-", ".scope" },
                         { "systemd-nspawn@", ".service" } };

/* Units that hold whatever a user starts, and so name no service. */
static const char *const general_units[] = { "session-*.scope", "init.scope", "user@*.service" };

static bool matches(const char *pattern, const char *name)
{
        return fnmatch(pattern, name, 0) == 0;
}

/* Docker, podman, containerd and CRI-O name the cgroup by the id, alone or after a prefix. */
static bool find_container(char *container, size_t size, const char *name)
{
        for (const char *at = name; *at && !strstr(name, "-conmon-");) {
                size_t digits = strspn(at, "0123456789abcdef");

                if (digits == ID_DIGITS)
                        return snprintf(container, size, "%.*s", SHORT_ID_DIGITS, at) > 0;
                at += digits ?: 1;
        }
        for (size_t i = 0; i < ARRAY_SIZE(named_containers); i++) {
                const char *prefix = named_containers[i].prefix, *suffix = named_containers[i].suffix;
                int length = (int)strlen(name) - (int)strlen(prefix) - (int)strlen(suffix);

                if (length > 0 && strncmp(name, prefix, strlen(prefix)) == 0 &&
                    strcmp(name + strlen(prefix) + length, suffix) == 0)
                        return snprintf(container, size, "%.*s", length, name + strlen(prefix)) > 0;
        }
        return false;
}

static void take_name(struct cgroup_names *names, const char *name)
{
        bool is_container = find_container(names->container, sizeof(names->container), name);

        if (!matches("?*.service", name) && (is_container || !matches("?*.scope", name)))
                return;
        for (size_t i = 0; i < ARRAY_SIZE(general_units); i++)
                if (matches(general_units[i], name))
                        return;
        text_copy(names->service, sizeof(names->service), name);
}

static void take_names(struct cgroup_names *names, const char *path, const char *end)
{
        for (const char *slash = strchrnul(path, '/'); slash < end;) {
                const char *next = strchrnul(slash + 1, '/');
                char name[sizeof(names->service)];

                snprintf(name, sizeof(name), "%.*s", (int)((next < end ? next : end) - slash - 1), slash + 1);
                take_name(names, name);
                slash = next;
        }
}

void pmud_cgroup_names_of_path(struct cgroup_names *ret, const char *path)
{
        *ret = (struct cgroup_names){ 0 };
        take_names(ret, path, path + strlen(path));
}

void pmud_cgroup_names_parse(struct cgroup_names *ret, const char *text)
{
        *ret = (struct cgroup_names){ 0 };

        /* Beside the unified hierarchy, systemd keeps one of its own on machines with cgroup v1. */
        for (const char *end; *text; text = *end ? end + 1 : end) {
                const char *kind = text + strspn(text, "0123456789");

                end = strchrnul(text, '\n');
                if (strncmp(kind, "::", 2) == 0 || strncmp(kind, ":name=systemd:", 14) == 0)
                        take_names(ret, kind, end);
        }
}

void pmud_cgroup_names_of(struct cgroup_names *ret, pid_t pid)
{
        char path[40], text[16384];

        snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
        pmud_cgroup_names_parse(ret, pmud_file_read(AT_FDCWD, path, text, sizeof(text)) < 0 ? "" : text);
}
