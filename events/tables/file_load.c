/*
 * Reads the event files of a machine, once, when a name first needs them. A file that cannot be read costs
 * only itself, and a bad event only itself; both are warned about. A bad event keeps its name, so that asking
 * for it gives the reason, and not another source's idea of that name.
 */
#include <fcntl.h>
#include <iconv.h>
#include <malloc.h>
#include <regex.h>
#include <string.h>

#include "base/machine/files.h"
#include "events/tables/file_loader.h"
#include "events/tables/models.h"
#include "events/tables/shipped.h"

#define WARNINGS_MAX 10 /* for the events of one file */

/* One file in the reading. Its latest warning is held back, since the last one also gives the total. */
struct progress {
        size_t events, bad;
        char warning[320];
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

uint64_t loader_cores_matching(const struct loader *loader, const char *expression)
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

uint64_t loader_cores_named(const struct loader *loader, const char *name)
{
        uint64_t cores = 0;

        for (size_t i = 0; i < loader->n_cores; i++)
                if (name_is(loader->catalog->pmus[i]->name, name))
                        cores |= UINT64_C(1) << i;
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

static int keep_entry(struct loader *loader, const struct place *place, struct file_entry *entry)
{
        struct file_entry *slot = APPEND(loader->files->entries, loader->files->count);

        if (!slot) {
                file_entry_clear(entry);
                return -ENOMEM;
        }
        *slot = *entry;
        slot->cores = place->cores;
        slot->mapped = place->mapped;
        slot->order = loader->files->count;
        return 0;
}

static void add_members(struct loader *loader, const struct place *place, struct members *members,
                        struct progress *progress)
{
        const struct entry_context context = { name_after(loader->ids[0], "GenuineIntel"), place->system,
                                               loader->catalog->no_descriptions };
        struct file_entry entry;
        char problem[200];
        int r = metric_file_add(loader->files, members, &context, place->cores, place->mapped, problem,
                                sizeof(problem))
                        ?: file_entry_read(&entry, members, &context, problem, sizeof(problem));

        progress->events++;
        if (r > 0)
                r = keep_entry(loader, place, &entry);
        if ((r >= 0 && !problem[0]) || progress->bad++ >= WARNINGS_MAX)
                return;
        if (progress->warning[0])
                machine_warn(loader->catalog->machine, "%s: %s; it is left out", place->path,
                             progress->warning);
        snprintf(progress->warning, sizeof(progress->warning), "event %zu (%.64s): %s", progress->events,
                 members_text(members, "EventName") ?: members_text(members, "MetricName") ?: "no name", r == -ENOMEM ? strerror(-r) : problem);
}

static void warn_of_rest(const struct loader *loader, const char *path, const struct progress *progress)
{
        if (progress->bad)
                machine_warn(
                        loader->catalog->machine, "%s: %s; %zu of its %zu events %s left out%s", path,
                        progress->warning, progress->bad, progress->events, progress->bad == 1 ? "is" : "are",
                        progress->bad > WARNINGS_MAX ? ", and `pmuctl events --json` gives each reason" : "");
}

static void add_entry(struct loader *loader, const struct place *place, json_object *object,
                      struct progress *progress)
{
        const char *name = json_text(object, "EventName") ?: json_text(object, "MetricName");
        const char *reference = json_text(object, "ArchStdEvent");
        char folded[EVENT_NAME_MAX + 1];
        struct members members = { 0 };

        if (place->only_standard) {
                if (name && name_fold_copy(folded, sizeof(folded), name, strlen(name)))
                        json_object_object_add(loader->standard, folded, json_object_get(object));
                return;
        }
        members_add(&members, object);
        if (reference && name_fold_copy(folded, sizeof(folded), reference, strlen(reference)))
                members_add(&members, json_object_object_get(loader->standard, folded));
        add_members(loader, place, &members, progress);
}

/*
 * Intel publishes a file for each kind of core of a hybrid chip, and nothing in it says which. Narrows the
 * place to the kind that the file's name tells. False, after a warning, if its events might go to another
 * kind.
 */
static bool choose_kind(const struct loader *loader, struct place *place, json_object *first)
{
        const struct core_kind *kind = core_kinds;

        if (place->kind_known || !place->cores || !json_text(first, "EventName") || json_text(first, "Unit"))
                return true;
        while (kind->pmu && !name_matches(kind->files, basename(place->path)))
                kind++;
        if (kind->pmu)
                place->cores &= loader_cores_named(loader, kind->pmu);
        if (kind->pmu ? place->cores : loader->n_cores == 1)
                return true;
        machine_warn(loader->catalog->machine,
                     "%s is for one kind of core, and pmud cannot tell that it is one of this machine's; "
                     "it is left out until a mapfile.csv above it says so, as Intel's does",
                     place->path);
        return false;
}

/*
 * A file is a list of events, one event, or an object with "Events" and perhaps the "Cpus" that they
 * are for. Intel's have a "Header".
 */
static void load_text(struct loader *loader, struct place place, const char *text, size_t size)
{
        CLEANUP(json_putp) json_object *root = parse_json(loader, place.path, text, size);
        json_object *events = json_object_object_get(root, "Events") ?: root;
        bool listed = json_object_is_type(events, json_type_array);
        size_t count = listed ? json_object_array_length(events) : root != NULL;
        struct progress progress = { 0 };

        if (json_text(root, "Cpus"))
                place.cores &= loader_cores_matching(loader, json_text(root, "Cpus"));
        if (listed && count && json_object_object_get(root, "Header") &&
            !choose_kind(loader, &place, json_object_array_get_idx(events, 0)))
                return;
        for (size_t i = 0; i < count && place.cores; i++)
                add_entry(loader, &place, listed ? json_object_array_get_idx(events, i) : events, &progress);
        warn_of_rest(loader, place.path, &progress);
}

/* Adds the object that starts at `at`, and returns what follows it; NULL if it is no JSON. */
static char *add_next(struct loader *loader, const struct place *place, char *at, const char *end,
                      struct progress *progress)
{
        struct members members;
        char *after = members_scan(&members, at);

        if (after) {
                add_members(loader, place, &members, progress);
                return after;
        }

        json_tokener *tokener = *at == '{' ? json_tokener_new() : NULL;
        if (!tokener)
                return NULL;

        CLEANUP(json_putp) json_object *object = json_tokener_parse_ex(tokener, at, (int)(end - at));
        if (object) {
                after = at + json_tokener_get_parse_end(tokener);
                add_entry(loader, place, object, progress);
        }
        json_tokener_free(tokener);
        return after;
}

/*
 * Reads one of perf's tables object by object, which is several times as fast as load_text() and takes little
 * memory. Cuts the text up. False, with no entry added, unless it is strictly a list of objects.
 */
static bool load_table(struct loader *loader, const struct place *place, char *text, size_t size)
{
        struct event_files *files = loader->files;
        const size_t before = files->count, metrics_before = files->n_metrics;
        struct progress progress = { 0 };
        char *at = text + strspn(text, BLANKS);

        for (char mark = '['; at && *at == mark; mark = ',') {
                at = add_next(loader, place, at + 1 + strspn(at + 1, BLANKS), text + size, &progress);
                at = at ? at + strspn(at, BLANKS) : NULL;
        }
        if (progress.events && at && *at == ']' && at + 1 + strspn(at + 1, BLANKS) == text + size) {
                warn_of_rest(loader, place->path, &progress);
                return true;
        }
        while (files->count > before)
                file_entry_clear(&files->entries[--files->count]);
        metric_file_drop(files, metrics_before);
        return false;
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

char *loader_read_text(struct loader *loader, const char *path, size_t *size)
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

void loader_load_file(struct loader *loader, struct place place)
{
        size_t size = 0;

        if (loader->n_files++ == EVENT_FILES_MAX)
                machine_warn(loader->catalog->machine,
                             "%s and later files are over the limit of %d; they are left out", place.path,
                             EVENT_FILES_MAX);
        if (loader->n_files > EVENT_FILES_MAX)
                return;

        CLEANUP(freep) char *text = loader_read_text(loader, place.path, &size);
        if (text && place.mapped && !place.only_standard) {
                if (load_table(loader, &place, text, size))
                        return;
                free(text);
                text = loader_read_text(loader, place.path, &size);
        }
        if (text)
                load_text(loader, place, text, size);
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

        memcpy(loader.files->cpu_id, loader.ids[0], CPU_ID_MAX);

        loader_load_dropped(&loader);
        for (const struct shipped_file *file = shipped_files; file->name; file++)
                load_text(&loader, (struct place){ file->name, EVERY_CORE }, file->text, strlen(file->text));
        loader_load_packaged(&loader);
        if (loader.files->count)
                qsort(loader.files->entries, loader.files->count, sizeof(struct file_entry), compare_entries);
        /* The parsed JSON was many times the size of what is kept. */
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
        metric_file_drop(files, 0);
        free(files->metrics);
        free(files);
}
