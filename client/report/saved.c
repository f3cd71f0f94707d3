#include <fcntl.h>
#include <json.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "client/report/codec.h"
#include "client/report/saved.h"

#define MAX_DEPTH 32
#define UTF8_MARK "\xef\xbb\xbf"
#define SAVE_AGAIN "save it again with --save"

#define fail_file(error, ...) pmud_fail(error, -EBADMSG, "bad-report", __VA_ARGS__)

static void putp(json_object **json)
{
        json_object_put(*json);
}

void saved_machine_describe(struct saved_machine *ret, const struct machine *machine)
{
        struct utsname names = { 0 };

        uname(&names);
        *ret = (struct saved_machine){ .cpus = (uint32_t)pmud_cpus_count(&machine->online) };
        text_copy(ret->architecture, sizeof(ret->architecture), names.machine);
        text_copy(ret->kernel, sizeof(ret->kernel), names.release);
        machine_cpu_id(machine, &(struct pmu){ .cpus = machine->online }, ret->cpu_id);
        for (size_t i = 0; i < machine->n_pmus; i++)
                if (machine->pmus[i]->kind == PMU_CORE && machine->pmus[i]->has_type)
                        pmud_text_join(ret->pmus, sizeof(ret->pmus), ",", "%s", machine->pmus[i]->name);
}

bool saved_machines_are_alike(const struct saved_machine *a, const struct saved_machine *b)
{
        return strcmp(a->architecture, b->architecture) == 0 && strcmp(a->cpu_id, b->cpu_id) == 0 &&
               strcmp(a->pmus, b->pmus) == 0;
}

size_t saved_runs(const struct saved_report *saved)
{
        const struct report *report = &saved->report;

        if (saved->kind == SAVED_REGIONS && report->n_rows > 0)
                return report->rows[0]->spans->n_runs ?: 1;
        return report->runs.count ?: 1;
}

void saved_clear(struct saved_report *saved)
{
        report_clear(&saved->report);
        metric_list_clear(&saved->metrics);
}

/* Bounds the memory that parsing will take. Punctuation inside strings counts too, which is safe. */
static bool is_too_large(const char *text, size_t size)
{
        size_t objects = 0, values = 0;

        for (size_t i = 0; i < size; i++) {
                objects += text[i] == '{';
                values += text[i] == ',' || text[i] == '[';
        }
        return size > SAVED_MAX_BYTES || objects > SAVED_MAX_OBJECTS || values > SAVED_MAX_VALUES;
}

static size_t line_at(const char *text, size_t offset)
{
        size_t line = 1;

        for (size_t i = 0; i < offset; i++)
                line += text[i] == '\n';
        return line;
}

static int parse_json(json_object **ret, const char *text, size_t size, const char *path,
                      struct pmud_error *error)
{
        json_tokener *tokener = json_tokener_new_ex(MAX_DEPTH);

        if (!tokener)
                return pmud_fail_memory(error);
        json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
        *ret = json_tokener_parse_ex(tokener, text, (int)size);

        enum json_tokener_error result = json_tokener_get_error(tokener);
        size_t end = json_tokener_get_parse_end(tokener);
        json_tokener_free(tokener);

        if (result == json_tokener_continue)
                return fail_file(error, "%s is cut short, in line %zu; copy all of it, or " SAVE_AGAIN, path,
                                 line_at(text, size));
        if (result != json_tokener_success || end < size)
                return fail_file(error, "%s is not valid JSON in line %zu (%s); correct that, or " SAVE_AGAIN,
                                 path, line_at(text, end < size ? end : size),
                                 result ? json_tokener_error_desc(result) : "more follows the end");
        return 0;
}

int saved_parse(struct saved_report *ret, const char *text, size_t size, const char *path,
                struct pmud_error *error)
{
        CLEANUP(putp) json_object *json = NULL;
        struct codec codec = { .is_reading = true };
        uint32_t version = 0;

        if (is_too_large(text, size))
                return fail_file(error,
                                 "%s is too large: a report has at most %zu MiB, %d objects and %d values; "
                                 "save fewer regions, as with --merge or --pid",
                                 path, SAVED_MAX_BYTES >> 20, SAVED_MAX_OBJECTS, SAVED_MAX_VALUES);
        if (size >= 2 &&
            (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0 || !text[0] || !text[1]))
                return fail_file(
                        error, "%s is UTF-16 or binary, and a report is UTF-8; convert it with iconv", path);
        if (size >= strlen(UTF8_MARK) && memcmp(text, UTF8_MARK, strlen(UTF8_MARK)) == 0) {
                text += strlen(UTF8_MARK);
                size -= strlen(UTF8_MARK);
        }
        if (size == 0)
                return fail_file(error, "%s is empty; " SAVE_AGAIN, path);

        int r = parse_json(&json, text, size, path, error);
        if (r < 0)
                return r;
        if (strcmp(json_object_get_string(json_object_object_get(json, "format")) ?: "", SAVED_FORMAT) != 0)
                return fail_file(error,
                                 "%s is not a saved report: its \"format\" is not \"" SAVED_FORMAT
                                 "\"; make one with --save, and not with --json",
                                 path);

        struct slot root = { &codec, .json = json }, version_slot = slot_at(&root, "version");
        code_u32(version_slot, &version);
        if (version > SAVED_VERSION)
                return fail_file(error,
                                 "%s is from a newer pmuctl: its format has version %u, and this one reads "
                                 "up to %d; upgrade pmuctl, or save it with this one",
                                 path, version, SAVED_VERSION);
        if (version == 0)
                slot_fail(&version_slot, "is 0, and the first is 1");
        saved_code(&root, ret);
        if (codec.lacks_memory)
                return pmud_fail_memory(error);
        return codec.has_failed ? fail_file(error, "%s: %s; correct that, or " SAVE_AGAIN, path, codec.fault)
                                : 0;
}

int saved_read(struct saved_report *ret, const char *path, struct pmud_error *error)
{
        bool is_stdin = strcmp(path, "-") == 0;
        CLEANUP(fclosep) FILE *file = is_stdin ? NULL : fopen(path, "re");
        FILE *in = is_stdin ? stdin : file;
        /* Only the pages that are read into are ever touched. */
        CLEANUP(freep) char *text = in ? malloc(SAVED_MAX_BYTES + 1) : NULL;
        size_t size = text ? fread(text, 1, SAVED_MAX_BYTES + 1, in) : 0;

        if (!text || ferror(in))
                return pmud_fail(error, -errno, "system", "cannot read %s: %m; name a file that --save wrote",
                                 path);
        return saved_parse(ret, text, size, is_stdin ? "standard input" : path, error);
}

static bool print_value(json_object *value, FILE *out)
{
        const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN |
                                                                         JSON_C_TO_STRING_NOSLASHESCAPE);

        return text && fputs(text, out) >= 0;
}

/* Each row gets a line, so that a baseline in version control changes by rows. */
static bool print_root(json_object *root, FILE *out)
{
        const char *before = "{";
        bool is_whole = true;

        json_object_object_foreach(root, key, value)
        {
                size_t n = json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;

                fprintf(out, "%s\n\"%s\":", before, key);
                for (size_t i = 0; i < n; i++) {
                        fputs(i == 0 ? "[\n" : ",\n", out);
                        is_whole &= print_value(json_object_array_get_idx(value, i), out);
                }
                is_whole &= n > 0 ? fputs("\n]", out) >= 0 : print_value(value, out);
                before = ",";
        }
        return fputs("\n}\n", out) >= 0 && is_whole && !ferror(out);
}

int saved_print(const struct saved_report *saved, char **ret, const char *path, struct pmud_error *error)
{
        CLEANUP(putp) json_object *json = json_object_new_object();
        struct codec codec = { 0 };
        struct slot root = { &codec, .json = json };
        struct saved_report copy = *saved;
        size_t size;

        slot_need(&root, json);
        code_text(slot_at(&root, "format"), (char[]){ SAVED_FORMAT }, sizeof(SAVED_FORMAT));
        code_u32(slot_at(&root, "version"), &(uint32_t){ SAVED_VERSION });
        code_text(slot_at(&root, "made_by"), (char[]){ "pmuctl " PMUD_VERSION }, SIZE_MAX);
        saved_code(&root, &copy);
        if (codec.has_failed && !codec.lacks_memory)
                return fail_file(error, "cannot save %s: %s; save less, as with --merge or --pid", path,
                                 codec.fault);

        FILE *out = codec.has_failed ? NULL : open_memstream(ret, &size);
        bool is_whole = out && print_root(json, out);
        return out && fclose(out) == 0 && is_whole ? 0 : pmud_fail_memory(error);
}

static int fail_save(const char *path, struct pmud_error *error)
{
        return pmud_fail(error, -errno, "system", "cannot save %s: %m; choose a place that you can write to",
                         path);
}

/* The file to replace, so that a symbolic link stays one. NULL without memory. */
static char *follow_links(const char *path)
{
        return realpath(path, NULL) ?: strdup(path);
}

int saved_check_path(const char *path, struct pmud_error *error)
{
        CLEANUP(freep) char *target = follow_links(path);
        struct stat status;
        bool exists = stat(path, &status) == 0;

        if (!exists && errno != ENOENT)
                return fail_save(path, error);
        errno = EISDIR;
        if ((exists && S_ISDIR(status.st_mode)) || path[strlen(path) - 1] == '/' ||
            (exists && access(path, W_OK) < 0))
                return fail_save(path, error);
        if (exists && !S_ISREG(status.st_mode))
                return 0;
        return target && access(dirname(target), W_OK | X_OK) == 0 ? 0 : fail_save(path, error);
}

static bool write_all(int fd, const char *text)
{
        for (size_t left = strlen(text); left > 0;) {
                ssize_t written = TEMP_FAILURE_RETRY(write(fd, text, left));

                if (written < 0)
                        return false;
                text += written;
                left -= (size_t)written;
        }
        return true;
}

static mode_t mode_of_new_files(void)
{
        mode_t mask = umask(0);

        umask(mask);
        return 0666 & ~mask;
}

static int replace_file(const char *path, mode_t mode, const char *text, struct pmud_error *error)
{
        CLEANUP(freep) char *target = follow_links(path);
        char temporary[PATH_MAX + 32];

        if (!target)
                return pmud_fail_memory(error);

        const char *slash = strrchr(target, '/');
        snprintf(temporary, sizeof(temporary), "%.*s.pmuctl-XXXXXX", slash ? (int)(slash + 1 - target) : 0,
                 target);

        CLEANUP(closep) int fd = mkostemp(temporary, O_CLOEXEC);
        if (fd < 0)
                return fail_save(path, error);
        fchmod(fd, mode); /* some file systems have no modes */
        if (write_all(fd, text) && fsync(fd) == 0 && rename(temporary, target) == 0)
                return 0;

        int r = fail_save(path, error);
        unlink(temporary);
        return r;
}

int saved_write(const struct saved_report *saved, const char *path, struct pmud_error *error)
{
        CLEANUP(saved_clear) struct saved_report read_back = { 0 };
        CLEANUP(freep) char *text = NULL;
        struct stat status;
        int r = saved_print(saved, &text, path, error);

        if (r < 0 || !text)
                return r ?: pmud_fail_memory(error);
        /* Never replace a file by one that would not load. */
        r = saved_parse(&read_back, text, strlen(text), "the report to save", error);
        if (r < 0)
                return r;
        if (stat(path, &status) < 0)
                return replace_file(path, mode_of_new_files(), text, error);
        if (S_ISREG(status.st_mode))
                return replace_file(path, status.st_mode & 0777, text, error);

        CLEANUP(closep) int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
        return fd >= 0 && write_all(fd, text) ? 0 : fail_save(path, error);
}
