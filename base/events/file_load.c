/*
 * Finds and reads the event files of a machine, once, when a name first needs them. A file that cannot be
 * read costs only itself, and a bad event only itself; either way there is one warning for the file.
 */
#include <fcntl.h>
#include <iconv.h>
#include <malloc.h>
#include <regex.h>
#include <string.h>
#include <sys/stat.h>

#include "base/events/files.h"
#include "base/events/shipped.h"
#include "base/machine/files.h"

#define EVERY_CORE UINT64_MAX
#define FOLDER_DEPTH_MAX 4

struct loader {
        const struct catalog *catalog;
        struct event_files *files;
        json_object *standard; /* what ArchStdEvent refers to, by folded name */
        unsigned n_files;
        size_t n_cores;
        char ids[PMUD_MAX_KINDS][CPU_ID_MAX];
};

/* A file or folder, and what its events are for. */
struct place {
        const char *path;
        uint64_t cores;
        bool only_standard; /* definitions for other files, not events */
        bool mapped;        /* a mapfile chose it */
};

static void json_putp(json_object **object)
{
        json_object_put(*object);
}

bool regex_matches(const char *expression, const char *text)
{
        regex_t compiled;
        regmatch_t match;

        if (regcomp(&compiled, expression, REG_EXTENDED | REG_ICASE) != 0)
                return false;

        bool found = regexec(&compiled, text, 1, &match, 0) == 0 && match.rm_so == 0 &&
                     (!text[match.rm_eo] || text[match.rm_eo] == '-');
        regfree(&compiled);
        return found;
}

static uint64_t cores_matching(const struct loader *loader, const char *expression)
{
        uint64_t cores = 0;

        for (size_t i = 0; i < loader->n_cores; i++) {
                const char *model = loader->catalog->pmus[i]->model;

                if ((loader->ids[i][0] && regex_matches(expression, loader->ids[i])) ||
                    (model && regex_matches(expression, model)))
                        cores |= UINT64_C(1) << i;
        }
        return cores;
}

static json_object *parse_json(const struct loader *loader, const char *path, const char *text, size_t size)
{
        json_tokener *tokener = json_tokener_new();

        if (!tokener)
                return NULL;

        json_object *root = json_tokener_parse_ex(tokener, text, (int)size + 1);
        enum json_tokener_error failure = json_tokener_get_error(tokener);
        size_t end = json_tokener_get_parse_end(tokener), line = 1, line_start = 0;
        json_tokener_free(tokener);
        if (root && end >= size)
                return root;

        json_object_put(root);
        end = end < size ? end : size;
        for (size_t i = 0; i < end; i++)
                if (text[i] == '\n')
                        line++, line_start = i + 1;
        machine_warn(loader->catalog->machine,
                     "%s:%zu:%zu: %s; the file is left out until it is one JSON list of events", path, line,
                     end - line_start + 1, failure ? json_tokener_error_desc(failure) : "unexpected text");
        return NULL;
}

static int add_entry(struct loader *loader, const struct place *place, json_object *object, char *problem,
                     size_t size)
{
        const char *name = json_text(object, "EventName") ?: json_text(object, "MetricName");
        char folded[EVENT_NAME_MAX + 1];
        struct file_entry entry, *slot;

        if (place->only_standard) {
                if (name && name_fold_copy(folded, sizeof(folded), name, strlen(name)))
                        json_object_object_add(loader->standard, folded, json_object_get(object));
                return 0;
        }

        int r = metric_file_add(loader->files, object, loader->standard, place->cores, place->mapped, problem,
                                size)
                        ?: file_entry_read(&entry, object, loader->standard, problem, size);
        if (r <= 0)
                return r;
        entry.cores = place->cores;
        entry.mapped = place->mapped;
        entry.order = loader->files->count;
        slot = APPEND(loader->files->entries, loader->files->count);
        if (!slot) {
                file_entry_clear(&entry);
                return -ENOMEM;
        }
        *slot = entry;
        return 0;
}

/*
 * A file is a list of events, one event, or an object with "Events" and perhaps the "Cpus" that they
 * are for.
 */
static void load_text(struct loader *loader, struct place place, const char *text, size_t size)
{
        CLEANUP(json_putp) json_object *root = parse_json(loader, place.path, text, size);
        json_object *events = json_object_object_get(root, "Events") ?: root;
        bool listed = json_object_is_type(events, json_type_array);
        size_t count = listed ? json_object_array_length(events) : root != NULL, bad = 0;
        char problem[160], first[256];

        if (json_text(root, "Cpus"))
                place.cores &= cores_matching(loader, json_text(root, "Cpus"));
        for (size_t i = 0; i < count && place.cores; i++) {
                json_object *object = listed ? json_object_array_get_idx(events, i) : events;
                int r = add_entry(loader, &place, object, problem, sizeof(problem));

                if (r < 0 && bad++ == 0)
                        snprintf(first, sizeof(first), "event %zu (%.64s): %s", i + 1,
                                 json_text(object, "EventName") ?: "no name",
                                 r == -EINVAL ? problem : strerror(-r));
        }
        if (bad)
                machine_warn(loader->catalog->machine, "%s: %s; %zu of its %zu events %s left out",
                             place.path, first, bad, count, bad == 1 ? "is" : "are");
}

/* Editors on Windows put a byte order mark in front, and may write UTF-16. */
static int decode(char **text, size_t *size)
{
        if (strncmp(*text, "\xef\xbb\xbf", 3) == 0) {
                *size -= 3;
                memmove(*text, *text + 3, *size + 1);
        }
        if (strncmp(*text, "\xff\xfe", 2) != 0 && strncmp(*text, "\xfe\xff", 2) != 0)
                return 0;

        size_t room = 2 * *size, left = *size;
        CLEANUP(freep) char *plain = calloc(room + 1, 1);
        char *in = *text, *out = plain;
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)converter == -1)
                return -EILSEQ;

        bool done = plain && iconv(converter, &in, &left, &out, &room) != (size_t)-1;
        iconv_close(converter);
        if (!done)
                return -EILSEQ;
        *size = out - plain;
        free(*text);
        *text = take_pointer(&plain);
        return 0;
}

static char *read_text(struct loader *loader, const char *path, size_t *size)
{
        CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        CLEANUP(freep) char *text = NULL;
        int r = fd < 0 ? -errno : file_slurp(fd, EVENT_FILE_MAX, &text, size);

        if (r >= 0 && text)
                r = decode(&text, size);
        if (r >= 0)
                return take_pointer(&text);
        if (r == -EFBIG)
                machine_warn(loader->catalog->machine, "%s is over the limit of %d MiB; split it", path,
                             EVENT_FILE_MAX >> 20);
        else
                machine_warn(loader->catalog->machine, "cannot read %s: %s; it is left out", path,
                             strerror(-r));
        return NULL;
}

static void load_file(struct loader *loader, struct place place)
{
        size_t size = 0;

        if (loader->n_files++ == EVENT_FILES_MAX)
                machine_warn(loader->catalog->machine,
                             "%s and later files are over the limit of %d; they are left out", place.path,
                             EVENT_FILES_MAX);
        if (loader->n_files > EVENT_FILES_MAX)
                return;

        CLEANUP(freep) char *text = read_text(loader, place.path, &size);
        if (text)
                load_text(loader, place, text, size);
}

static void load_folder(struct loader *loader, struct place place, int depth);

/* Loads each folder, or else each JSON file, within a folder. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void load_each(struct loader *loader, struct place place, bool folders, int depth)
{
        CLEANUP(listing_clear) struct listing listing = { 0 };
        const char *folder = place.path;
        int r = listing_read(&listing, AT_FDCWD, folder);
        char path[PATH_MAX];

        if (r < 0 && !folders)
                machine_warn(loader->catalog->machine, "cannot list %s: %s; it is left out", folder,
                             strerror(-r));
        place.path = path;
        for (int i = 0; i < listing.count; i++) {
                const char *name = listing.entries[i]->d_name;
                struct stat status;

                snprintf(path, sizeof(path), "%s/%s", folder, name);
                bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
                if (folders && is_folder)
                        load_folder(loader, place, depth);
                else if (!folders && !is_folder && name_matches("*.json", name) &&
                         !name_is(name, "metricgroups.json"))
                        load_file(loader, place);
        }
}

/* perf's mapfile.csv: "CPU expression,version,folder,type". Each kind of core takes its first match. */
static void load_mapped(struct loader *loader, const char *folder, const char *mapfile, int depth)
{
        size_t size;
        CLEANUP(freep) char *text = read_text(loader, mapfile, &size);
        uint64_t served = 0;
        char *rest = text;

        for (char *line; (line = strsep(&rest, "\n"));) {
                char *columns[3], path[PATH_MAX];

                for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
                        columns[i] = line ? word_trim(strsep(&line, ",")) : NULL;
                if (!columns[2] || *columns[0] == '#')
                        continue;

                uint64_t cores = cores_matching(loader, columns[0]) & ~served;
                snprintf(path, sizeof(path), "%s/%s", folder, columns[2]);
                if (cores)
                        load_folder(loader, (struct place){ path, cores, .mapped = true }, depth);
                served |= cores;
        }
}

static void load_folder(struct loader *loader, struct place place, int depth) /* NOLINT(misc-no-recursion) */
{
        char mapfile[PATH_MAX];

        snprintf(mapfile, sizeof(mapfile), "%s/mapfile.csv", place.path);
        bool mapped = access(mapfile, F_OK) == 0;

        /* Beside a mapfile, perf keeps the architecture's standard events; at the top, all files count. */
        place.only_standard = mapped && depth > 0;
        load_each(loader, place, false, depth);
        if (depth == FOLDER_DEPTH_MAX)
                return;
        if (mapped)
                load_mapped(loader, place.path, mapfile, depth + 1);
        else
                load_each(loader, place, true, depth + 1);
}

static void load_dropped(struct loader *loader)
{
        const char *chosen = secure_getenv("PMUD_EVENTS_DIR"), *root = loader->catalog->machine->root;
        char path[PATH_MAX];

        if (chosen && *chosen) {
                if (access(chosen, F_OK) < 0)
                        machine_warn(loader->catalog->machine, "PMUD_EVENTS_DIR names %s: %s; correct it",
                                     chosen, strerror(errno));
                load_folder(loader, (struct place){ chosen, EVERY_CORE }, 0);
        } else if (root) {
                root = loader->catalog->machine->live ? "" : root;
                snprintf(path, sizeof(path), "%s" EVENTS_FOLDER, root);
                /* A build for /usr/local, or another machine's root, still finds the usual place. */
                if (access(path, F_OK) < 0)
                        snprintf(path, sizeof(path), "%s/etc/pmud/events", root);
                load_folder(loader, (struct place){ path, EVERY_CORE }, 0);
        }
}

static int compare_entries(const void *a, const void *b)
{
        const struct file_entry *left = a, *right = b;

        return name_compare(left->alias.name, right->alias.name) ?: COMPARE(left->order, right->order);
}

const struct event_files *event_files_get(struct catalog *catalog)
{
        static const struct event_files none;

        if (catalog->files)
                return catalog->files;

        CLEANUP(json_putp) json_object *standard = json_object_new_object();
        struct loader loader = { catalog, standard ? calloc(1, sizeof(struct event_files)) : NULL, standard };
        if (!loader.files)
                return &none;
        for (; loader.n_cores < catalog->n_cores && loader.n_cores < PMUD_MAX_KINDS; loader.n_cores++)
                machine_cpu_id(catalog->machine, catalog->pmus[loader.n_cores], loader.ids[loader.n_cores]);

        load_dropped(&loader);
        for (const struct shipped_file *file = shipped_files; file->name; file++)
                load_text(&loader, (struct place){ file->name, EVERY_CORE }, file->text, strlen(file->text));
        if (loader.files->count)
                qsort(loader.files->entries, loader.files->count, sizeof(struct file_entry), compare_entries);
        /* The parsed JSON was many times the size of what is kept. */
        if (loader.n_files)
                malloc_trim(0);
        return catalog->files = loader.files;
}

void event_files_free(struct event_files *files)
{
        if (!files)
                return;
        for (size_t i = 0; i < files->count; i++)
                file_entry_clear(&files->entries[i]);
        free(files->entries);
        metric_file_clear(files);
        free(files);
}
