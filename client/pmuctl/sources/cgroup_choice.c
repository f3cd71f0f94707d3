#include <fnmatch.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/text.h"
#include "client/pmuctl/sources/cgroups.h"

/* The kinds of unit that have a cgroup. */
static const char *const unit_suffixes[] = { ".service", ".scope", ".slice", ".socket", ".mount", ".swap" };

static bool ends_with(const char *text, size_t length, const char *end)
{
        return length >= strlen(end) && memcmp(text + length - strlen(end), end, strlen(end)) == 0;
}

static int add_item(struct cgroup_choice *choice, const char *text, size_t length, struct pmud_error *error)
{
        const char *before = "", *after = "";
        bool is_path = memchr(text, '/', length);

        if (length == 0 || length + sizeof(".service") > CGROUP_PATH_SIZE)
                return pmud_fail(
                        error, -EINVAL, "usage",
                        "a name is empty, or longer than %zu bytes; give names with commas between them",
                        CGROUP_PATH_SIZE - sizeof(".service"));
        if (choice->kind == CHOOSE_UNITS) {
                if (is_path)
                        return pmud_fail(error, -EINVAL, "usage",
                                         "\"%.*s\" is no unit's name; give a path to --cgroup", (int)length,
                                         text);
                after = ".service";
                for (size_t i = 0; i < ARRAY_SIZE(unit_suffixes); i++)
                        after = ends_with(text, length, unit_suffixes[i]) ? "" : after;
        } else if (is_path) {
                size_t root = strlen(CGROUP_ROOT);

                if (length >= root && memcmp(text, CGROUP_ROOT, root) == 0 &&
                    (length == root || text[root] == '/')) {
                        text += root;
                        length -= root;
                }
                while (length > 0 && text[length - 1] == '/')
                        length--;
                if (length == 0)
                        return pmud_fail(error, -EINVAL, "usage",
                                         "the root cgroup is the whole machine, with its idle time; "
                                         "count that with pmuctl stat -a, or its children with \"/*\"");
                before = text[0] == '/' ? "" : "/";
        }

        char **item = APPEND(choice->items, choice->n_items);
        if (item && asprintf(item, "%s%.*s%s", before, (int)length, text, after) >= 0)
                return 0;
        choice->n_items -= item != NULL;
        return pmud_fail_memory(error);
}

int cgroup_choice_parse(struct cgroup_choice *choice, int kind, const char *list, struct pmud_error *error)
{
        *choice = (struct cgroup_choice){ kind };
        for (;;) {
                size_t length = strcspn(list, ",");
                int r = add_item(choice, list, length, error);

                if (r < 0 || !list[length])
                        return r;
                list += length + 1;
        }
}

void cgroup_choice_clear(struct cgroup_choice *choice)
{
        while (choice->n_items > 0)
                free(choice->items[--choice->n_items]);
        free(take_pointer(&choice->items));
}

/* A system unit has only slices above it. Elsewhere a user or a container may have reused the name. */
static bool has_only_slices_above(const char *path)
{
        for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/'))
                if (!ends_with(path, (size_t)(slash - path), ".slice"))
                        return false;
        return true;
}

bool cgroup_choice_matches(const struct cgroup_choice *choice, size_t item, const char *path)
{
        const char *pattern = choice->items[item], *name = pattern[0] == '/' ? path : strrchr(path, '/') + 1;

        /* FNM_NOESCAPE, since the names of units hold backslashes. */
        return fnmatch(pattern, name, FNM_PATHNAME | FNM_NOESCAPE) == 0 &&
               (choice->kind != CHOOSE_UNITS || has_only_slices_above(path));
}

static bool is_chosen(const struct cgroup_choice *choice, const char *path)
{
        for (size_t i = 0; i < choice->n_items; i++)
                if (cgroup_choice_matches(choice, i, path))
                        return true;
        return false;
}

void cgroup_choice_visit_owners(const struct cgroup_choice *choice, const char *path, cgroup_visitor *visit,
                                void *context)
{
        struct cgroup_names names, names_above;
        char owner[CGROUP_PATH_SIZE];

        text_copy(owner, sizeof(owner), path);
        if (choice->kind != CHOOSE_SERVICES) {
                for (char *slash; owner[0] && owner[1] && (slash = strrchr(owner, '/')); *slash = '\0')
                        if (is_chosen(choice, owner))
                                visit(context, owner);
                return;
        }

        /* Go up to the highest cgroup of the same service and container. One in neither counts for itself. */
        pmud_cgroup_names_of_path(&names, owner);
        for (char *slash; (names.service[0] || names.container[0]) && (slash = strrchr(owner, '/'));) {
                *slash = '\0';
                pmud_cgroup_names_of_path(&names_above, owner);
                if (strcmp(names.service, names_above.service) != 0 ||
                    strcmp(names.container, names_above.container) != 0) {
                        *slash = '/';
                        break;
                }
        }
        visit(context, owner);
}

static bool find_folder(const char *path, struct stat *folder, char full[static PATH_MAX])
{
        snprintf(full, PATH_MAX, CGROUP_ROOT "%s", path);
        return stat(CGROUP_ROOT, folder) == 0 && folder->st_ino == CGROUP_ROOT_ID && stat(full, folder) == 0;
}

bool cgroup_exists(const char *path)
{
        char full[PATH_MAX];

        return find_folder(path, &(struct stat){ 0 }, full);
}

void cgroup_choice_visit_existing(const struct cgroup_choice *choice, cgroup_visitor *visit, void *context)
{
        CLEANUP(freep) char **queue = NULL;
        size_t n_queued = 0;

        for (char *path = strdup(""); path; path = n_queued > 0 ? queue[--n_queued] : NULL) {
                char full[PATH_MAX];
                struct stat folder;
                CLEANUP(closedirp)
                DIR *dir = find_folder(path, &folder, full) && folder.st_nlink > 2 ? opendir(full) : NULL;

                for (const struct dirent *entry; dir && (entry = readdir(dir));) {
                        CLEANUP(freep) char *child = NULL;

                        if (entry->d_type != DT_DIR || strcmp(entry->d_name, ".") == 0 ||
                            strcmp(entry->d_name, "..") == 0 ||
                            snprintf(full, sizeof(full), "%s/%s", path, entry->d_name) >= CGROUP_PATH_SIZE)
                                continue;
                        if (is_chosen(choice, full))
                                visit(context, full);
                        if ((child = strdup(full)) && APPEND(queue, n_queued))
                                queue[n_queued - 1] = take_pointer(&child);
                }
                free(path);
        }
}
