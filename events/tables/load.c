/*
 * Reads and parses one event file. A bad file or a bad event is warned about, and does not affect the others.
 * A bad event keeps its name, so that asking for it gives the reason, and not another source's event of that
 * name.
 */
#include <fcntl.h>
#include <iconv.h>

#include "events/tables/internal.h"

#define EVENT_FILE_MAX (32 << 20)
#define EVENT_FILES_MAX 1024
#define WARNINGS_MAX 10 /* for the events of one file */

/* The kinds of core of Intel's hybrid chips, as the files that Intel publishes name them. */
static const struct core_kind {
        const char *pmu;
        const char *role;  /* in Intel's mapfile.csv */
        const char *files; /* patterns for its files' names; the first row that matches wins */
} core_kinds[] = {
        { "cpu_lowpower", "LowPower_Atom", "arrowlake_crestmont_*" },
        { "cpu_atom", "Atom", "*_*mont_core*|*_*wolf_core*" },
        { "cpu_core", "Core", "*_*cove_core*" },
        { 0 },
};

/* Counts for the file being read. The latest warning is delayed, so that the last can include the totals. */
struct progress {
        size_t events, bad;
        char warning[320];
};

static const char *json_text(json_object *object, const char *key)
{
        return json_object_get_string(json_object_object_get(object, key));
}

/* Adds the members of a parsed value, which may be anything or NULL. A boolean becomes "0" or "1". */
static void members_add_parsed(struct members *members, json_object *object)
{
        if (!json_object_is_type(object, json_type_object))
                return;

        struct json_object_iterator at = json_object_iter_begin(object), end = json_object_iter_end(object);
        for (; !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
                json_object *value = json_object_iter_peek_value(&at);
                const char *text = json_object_get_string(value);

                if (json_object_is_type(value, json_type_boolean))
                        text = json_object_get_boolean(value) ? "1" : "0";
                if (text)
                        members_add(members, (struct member){ json_object_iter_peek_name(&at), text });
        }
}

static void json_putp(json_object **object)
{
        json_object_put(*object);
}

uint64_t loader_cores_matching(const struct loader *loader, const char *expression)
{
        uint64_t cores = 0;

        for (size_t i = 0; i < loader->n_cores; i++) {
                const char *model = loader->files->cores[i]->model;

                if ((loader->ids[i][0] && regex_matches(expression, loader->ids[i])) ||
                    (model && regex_matches(expression, model)))
                        cores |= UINT64_C(1) << i;
        }
        return cores;
}

static uint64_t cores_named(const struct loader *loader, const char *name)
{
        uint64_t cores = 0;

        for (size_t i = 0; i < loader->n_cores; i++)
                if (name_is(loader->files->cores[i]->name, name))
                        cores |= UINT64_C(1) << i;
        return cores;
}

uint64_t loader_cores_of_role(const struct loader *loader, const char *role)
{
        for (const struct core_kind *kind = core_kinds; kind->pmu; kind++)
                if (name_is(kind->role, role))
                        return cores_named(loader, kind->pmu);
        return 0;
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
        machine_warn(loader->files->machine,
                     "%s:%zu:%zu: %s; the file is left out until it is one JSON list of events", path, line,
                     end - line_start + 1, failure ? json_tokener_error_desc(failure) : "unexpected text");
        return NULL;
}

static void add_members(struct loader *loader, const struct origin *origin, struct members *members,
                        struct progress *progress)
{
        char problem[PROBLEM_SIZE];

        loader_add_object(loader, origin, members, problem);
        progress->events++;
        if (!problem[0] || progress->bad++ >= WARNINGS_MAX)
                return;
        if (progress->warning[0])
                machine_warn(loader->files->machine, "%s: %s; it is left out", origin->path,
                             progress->warning);
        snprintf(progress->warning, sizeof(progress->warning), "event %zu (%.64s): %s", progress->events,
                 members_text(members, "EventName") ?: members_text(members, "MetricName") ?: "no name", problem);
}

static void warn_of_rest(const struct loader *loader, const char *path, const struct progress *progress)
{
        if (progress->bad)
                machine_warn(
                        loader->files->machine, "%s: %s; %zu of its %zu events %s left out%s", path,
                        progress->warning, progress->bad, progress->events, progress->bad == 1 ? "is" : "are",
                        progress->bad > WARNINGS_MAX ? ", and `pmuctl events --json` gives each reason" : "");
}

static void add_parsed(struct loader *loader, const struct origin *origin, json_object *object,
                       struct progress *progress)
{
        const char *name = json_text(object, "EventName") ?: json_text(object, "MetricName");
        const char *reference = json_text(object, "ArchStdEvent");
        char folded[EVENT_NAME_MAX + 1];
        struct members members = { 0 };

        if (origin->only_standard) {
                if (name && name_fold_copy(folded, sizeof(folded), name, strlen(name)))
                        json_object_object_add(loader->standard, folded, json_object_get(object));
                return;
        }
        members_add_parsed(&members, object);
        if (reference && name_fold_copy(folded, sizeof(folded), reference, strlen(reference)))
                members_add_parsed(&members, json_object_object_get(loader->standard, folded));
        add_members(loader, origin, &members, progress);
}

/*
 * Intel publishes a file for each kind of core of a hybrid chip, and nothing in it says which. This narrows
 * the origin to the kind in the file's name. Returns false, after a warning, if the kind cannot be told.
 */
static bool choose_kind(const struct loader *loader, struct origin *origin, json_object *first)
{
        const struct core_kind *kind = core_kinds;

        if (origin->kind_known || !origin->cores || !json_text(first, "EventName") ||
            json_text(first, "Unit"))
                return true;
        while (kind->pmu && !name_matches(kind->files, basename(origin->path)))
                kind++;
        if (kind->pmu)
                origin->cores &= cores_named(loader, kind->pmu);
        if (kind->pmu ? origin->cores : loader->n_cores == 1)
                return true;
        machine_warn(loader->files->machine,
                     "%s is for one kind of core, and pmud cannot tell that it is one of this machine's; "
                     "it is left out until a mapfile.csv above it says so, as Intel's does",
                     origin->path);
        return false;
}

/*
 * A file is a list of events, one event, or an object with "Events" and perhaps the "Cpus" that they
 * are for. Intel's have a "Header".
 */
void loader_load_text(struct loader *loader, struct origin origin, const char *text, size_t size)
{
        CLEANUP(json_putp) json_object *root = parse_json(loader, origin.path, text, size);
        json_object *events = json_object_object_get(root, "Events") ?: root;
        bool listed = json_object_is_type(events, json_type_array);
        size_t count = listed ? json_object_array_length(events) : root != NULL;
        struct progress progress = { 0 };

        if (json_text(root, "Cpus"))
                origin.cores &= loader_cores_matching(loader, json_text(root, "Cpus"));
        if (listed && count && json_object_object_get(root, "Header") &&
            !choose_kind(loader, &origin, json_object_array_get_idx(events, 0)))
                return;
        for (size_t i = 0; i < count && origin.cores; i++)
                add_parsed(loader, &origin, listed ? json_object_array_get_idx(events, i) : events,
                           &progress);
        warn_of_rest(loader, origin.path, &progress);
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
        int r = fd < 0 ? -errno : file_read_all(fd, EVENT_FILE_MAX, &text, size);

        if (r >= 0 && text)
                r = decode(&text, size);
        if (r >= 0)
                return take_pointer(&text);
        if (r == -EFBIG)
                machine_warn(loader->files->machine, "%s is over the limit of %d MiB; split it", path,
                             EVENT_FILE_MAX >> 20);
        else
                machine_warn(loader->files->machine, "cannot read %s: %s; it is left out", path,
                             strerror(-r));
        return NULL;
}

void loader_load_file(struct loader *loader, struct origin origin)
{
        size_t size = 0;

        if (loader->n_files++ == EVENT_FILES_MAX)
                machine_warn(loader->files->machine,
                             "%s and later files are over the limit of %d; they are left out", origin.path,
                             EVENT_FILES_MAX);
        if (loader->n_files > EVENT_FILES_MAX)
                return;

        CLEANUP(freep) char *text = loader_read_text(loader, origin.path, &size);
        if (text)
                loader_load_text(loader, origin, text, size);
}
