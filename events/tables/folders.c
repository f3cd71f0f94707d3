/*
 * Chooses the event files that are for this machine, and loads them.
 *
 *   mapfile    mapfile.csv, whose lines are "CPU expression,version,path,type". In perf's, the path is a
 *              folder and a core takes its first match. In Intel's, the path is a file, a core takes every
 *              match, and a seventh column says which kind of core the file is for
 *   standard   the files beside perf's mapfile, which define what the tables refer to by ArchStdEvent
 *   sys        perf's folders for PMUs outside the cores, which are chosen by the PMU's identifier
 */
#include <fcntl.h>
#include <malloc.h>
#include <sys/stat.h>

#include "events/tables/internal.h"

#define TABLES_FOLDER PMUD_DATADIR "/pmud/events"
#define FOLDER_DEPTH_MAX 4
#define STANDARD_FILES "common-and-microarch.json|recommended.json|sbsa.json|riscv-sbi-firmware.json"
/* Beside the architectures, Linux keeps made-up events for its tests, and perf's own. */
#define NOT_ARCHITECTURES "test|common"
/* Intel's other types of file hold no events. */
#define INTEL_EVENT_TYPES "core|hybridcore|uncore*"

enum {
        MAP_CPU,
        MAP_PATH = 2,
        MAP_TYPE,
        MAP_ROLE = 6,
        N_MAP_COLUMNS
};

typedef void folder_visitor(struct loader *loader, struct origin origin, int depth);

static bool has_file(const char *folder, const char *name)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/%s", folder, name);
        return access(path, F_OK) == 0;
}

/* Visits each folder within a folder or, without a visitor, loads each JSON file. */
static void load_each(struct loader *loader, struct origin origin, folder_visitor *visit, int depth)
{
        CLEANUP(dir_listing_clear) struct dir_listing listing = { 0 };
        const char *folder = origin.path;
        int r = dir_listing_read(&listing, AT_FDCWD, folder);
        char path[PATH_MAX];

        if (r < 0 && !visit)
                machine_warn(loader->files->machine, "cannot list %s: %s; it is left out", folder,
                             strerror(-r));
        for (int i = 0; i < listing.count; i++) {
                const char *name = listing.entries[i]->d_name;
                struct origin inner = origin;
                struct stat status;

                inner.path = path;
                inner.only_standard |= name_matches(STANDARD_FILES, name) && has_file(folder, "mapfile.csv");
                snprintf(path, sizeof(path), "%s/%s", folder, name);
                bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
                if (visit && is_folder && depth < FOLDER_DEPTH_MAX &&
                    !(name_matches(NOT_ARCHITECTURES, name) && has_file(folder, "x86/mapfile.csv")))
                        visit(loader, inner, depth + 1);
                else if (!visit && !is_folder && name_matches("*.json", name) &&
                         !name_is(name, "metricgroups.json"))
                        loader_load_file(loader, inner);
        }
}

static void load_system(struct loader *loader, struct origin origin, int depth)
{
        origin.system = strcmp(strrchr(origin.path, '/'), "/sys") == 0;
        load_each(loader, origin, origin.system ? NULL : load_system, depth);
}

static bool has_identifier(const struct machine *machine)
{
        for (size_t i = 0; i < machine->n_pmus; i++)
                if (machine->pmus[i]->identifier[0])
                        return true;
        return false;
}

static void load_intel_file(struct loader *loader, struct origin origin, char *const columns[N_MAP_COLUMNS])
{
        if (!name_matches(INTEL_EVENT_TYPES, columns[MAP_TYPE]))
                return;
        /* Without a role, the file's name may still tell the kind. */
        origin.kind_known =
                *columns[MAP_ROLE] || (loader->n_cores == 1 && name_is(columns[MAP_TYPE], "core"));
        if (*columns[MAP_ROLE])
                origin.cores &= loader_cores_of_role(loader, columns[MAP_ROLE]);
        if (!origin.cores) {
                machine_warn(
                        loader->files->machine,
                        "%s is for the cores of the role \"%.32s\", and no PMU here is known to be theirs; "
                        "it is left out",
                        origin.path, columns[MAP_ROLE]);
                return;
        }
        loader_load_file(loader, origin);
        loader->files->has_table = true;
}

static void load_folder(struct loader *loader, struct origin origin, int depth);

/* Loads the standard files once. In the top folder, load_folder() has read them already. */
static void load_standard(struct loader *loader, const char *folder, int depth, bool *loaded)
{
        if (!*loaded && depth > 0)
                load_each(loader, (struct origin){ folder, EVERY_CORE, .only_standard = true }, NULL, depth);
        *loaded = true;
}

static void load_mapfile(struct loader *loader, const char *folder, int depth) /* NOLINT(misc-no-recursion) */
{
        char path[PATH_MAX];
        size_t size;

        snprintf(path, sizeof(path), "%s/mapfile.csv", folder);

        CLEANUP(freep) char *text = loader_read_text(loader, path, &size);
        bool standard_loaded = false;
        uint64_t served = 0;
        char *rest = text;

        for (char *line; (line = strsep(&rest, "\n"));) {
                char *columns[N_MAP_COLUMNS];

                for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
                        columns[i] = line ? word_trim(strsep(&line, ",")) : (char *)"";
                if (!*columns[MAP_PATH] || *columns[MAP_CPU] == '#')
                        continue;

                struct origin origin = { path, loader_cores_matching(loader, columns[MAP_CPU]) & ~served };
                if (!origin.cores)
                        continue;
                snprintf(path, sizeof(path), "%s/%s", folder,
                         columns[MAP_PATH] + (*columns[MAP_PATH] == '/'));
                if (name_matches("*.json", columns[MAP_PATH])) {
                        load_intel_file(loader, origin, columns);
                        continue;
                }
                served |= origin.cores;
                if (access(path, F_OK) < 0) {
                        machine_warn(loader->files->machine,
                                     "%s/mapfile.csv names %s for this CPU: %s; copy that folder too", folder,
                                     columns[MAP_PATH], strerror(errno));
                        continue;
                }
                load_standard(loader, folder, depth, &standard_loaded);
                origin.from_perf = origin.kind_known = loader->files->has_table = true;
                load_folder(loader, origin, depth + 1);
        }
        if (has_identifier(loader->files->machine)) {
                load_standard(loader, folder, depth, &standard_loaded);
                load_each(loader, (struct origin){ folder, EVERY_CORE, .from_perf = true }, load_system,
                          depth);
        }
}

static void load_folder(struct loader *loader, struct origin origin,
                        int depth) /* NOLINT(misc-no-recursion) */
{
        bool has_mapfile = has_file(origin.path, "mapfile.csv");

        if (!has_mapfile || depth == 0)
                load_each(loader, origin, NULL, depth);
        if (!has_mapfile)
                load_each(loader, origin, load_folder, depth);
        else if (depth < FOLDER_DEPTH_MAX)
                load_mapfile(loader, origin.path, depth);
}

static void load_from_variable(struct loader *loader, const char *variable, const char *folder)
{
        if (access(folder, F_OK) < 0)
                machine_warn(loader->files->machine, "%s names %s: %s; correct it", variable, folder,
                             strerror(errno));
        load_folder(loader, (struct origin){ folder, EVERY_CORE }, 0);
}

/* Loads the operator's files. */
static void load_local(struct loader *loader)
{
        const char *chosen = secure_getenv("PMUD_EVENTS_DIR"), *root = loader->files->machine->root;
        char path[PATH_MAX];

        if (chosen && *chosen) {
                load_from_variable(loader, "PMUD_EVENTS_DIR", chosen);
        } else if (root) {
                root = loader->files->machine->live ? "" : root;
                snprintf(path, sizeof(path), "%s" EVENTS_FOLDER, root);
                /* A build for /usr/local, or another machine's root, still finds the usual place. */
                if (access(path, F_OK) < 0)
                        snprintf(path, sizeof(path), "%s/etc/pmud/events", root);
                load_folder(loader, (struct origin){ path, EVERY_CORE }, 0);
        }
}

/*
 * The tables in ../share from the program, as in a checkout's build or a moved installation. That folder must
 * be root's or the program's owner's, or a program in /tmp/bin would trust anybody's /tmp/share.
 */
static bool find_beside_program(char path[PATH_MAX])
{
        CLEANUP(freep) char *program = realpath("/proc/self/exe", NULL);
        struct stat own, share;

        if (!program || stat(program, &own) < 0)
                return false;
        *strrchr(program, '/') = '\0';
        if (*program)
                *strrchr(program, '/') = '\0';
        snprintf(path, PATH_MAX, "%s/share", program);
        if (lstat(path, &share) < 0 || (share.st_uid != 0 && share.st_uid != own.st_uid))
                return false;
        snprintf(path, PATH_MAX, "%s/share/pmud/events", program);
        return access(path, F_OK) == 0;
}

/* Loads the vendors' tables that are installed with pmud. */
static void load_packaged(struct loader *loader)
{
        const char *chosen = secure_getenv("PMUD_TABLES_DIR");
        char path[PATH_MAX];

        /* The operator's files do not count towards the limit for these. */
        loader->n_files = 0;
        if (!chosen)
                load_folder(loader,
                            (struct origin){ find_beside_program(path) ? path : TABLES_FOLDER, EVERY_CORE },
                            0);
        else if (*chosen)
                load_from_variable(loader, "PMUD_TABLES_DIR", chosen);
}

static int compare_entries(const void *a, const void *b)
{
        const struct file_entry *left = a, *right = b;

        return name_compare(left->alias.name, right->alias.name) ?: COMPARE(left->order, right->order);
}

void event_files_load(struct event_files *files)
{
        struct loader loader = { files };

        if (files->loaded || !(loader.standard = json_object_new_object()))
                return;
        for (; loader.n_cores < files->n_cores && loader.n_cores < PMUD_MAX_KINDS; loader.n_cores++)
                machine_cpu_id(files->machine, files->cores[loader.n_cores], loader.ids[loader.n_cores]);
        memcpy(files->cpu_id, loader.ids[0], CPU_ID_MAX);

        load_local(&loader);
        for (const struct shipped_file *file = shipped_files; file->name; file++)
                loader_load_text(&loader, (struct origin){ file->name, EVERY_CORE }, file->text,
                                 strlen(file->text));
        load_packaged(&loader);
        if (files->count)
                qsort(files->entries, files->count, sizeof(struct file_entry), compare_entries);
        files->loaded = true;

        json_object_put(loader.standard);
        /* The parsed JSON was many times the size of what is kept. */
        malloc_trim(0);
}

void event_files_clear(struct event_files *files)
{
        for (size_t i = 0; i < files->n_strings; i++)
                free(files->strings[i]);
        free(files->strings);
        free(files->entries);
        free(files->metrics);
}
