#define SD_JOURNAL_SUPPRESS_LOCATION
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>

#include "base/text.h"
#include "daemon/kernel/log.h"

#define BURST 50
#define WINDOW_NS (10 * NS_PER_S)
#define USER_SLOTS 61
#define FIELDS_MAX 12
#define LINE_SIZE 2048

static bool to_journal;
static int threshold = LOG_INFO;

struct fields {
        struct iovec items[FIELDS_MAX];
        int count;
};

void log_open(int most_verbose)
{
        const char *stream = getenv("JOURNAL_STREAM");
        char own[64] = "";
        struct stat file;

        if (fstat(STDERR_FILENO, &file) == 0)
                snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
        to_journal = stream && strcmp(stream, own) == 0;
        threshold = most_verbose;
}

static void add_text(struct fields *fields, const char *name, const char *text)
{
        char safe[LINE_SIZE], *field;

        if (!to_journal || !text)
                return;
        int length = asprintf(&field, "%s=%s", name, pmud_text_escape(text, safe, sizeof(safe)));
        if (length >= 0)
                fields->items[fields->count++] = (struct iovec){ field, length };
}

static void add_number(struct fields *fields, const char *name, uint64_t number)
{
        char text[24];

        snprintf(text, sizeof(text), "%" PRIu64, number);
        add_text(fields, name, text);
}

static void emit(int priority, const char *line, struct fields *fields)
{
        char safe[LINE_SIZE];

        add_text(fields, "MESSAGE", line);
        add_number(fields, "PRIORITY", priority);
        if (!to_journal || sd_journal_sendv(fields->items, fields->count) < 0)
                fprintf(stderr, "pmud: %s\n", pmud_text_escape(line, safe, sizeof(safe)));
        while (fields->count > 0)
                free(fields->items[--fields->count].iov_base);
}

void log_message(int priority, const char *format, ...)
{
        char line[LINE_SIZE];
        va_list arguments;

        if (priority > threshold)
                return;
        va_start(arguments, format);
        vsnprintf(line, sizeof(line), format, arguments);
        va_end(arguments);
        emit(priority, line, &(struct fields){ 0 });
}

static bool within_rate(const struct log_entry *entry, const char *action)
{
        static struct {
                uint64_t until, count;
        } windows[N_LOG_ACTIONS][USER_SLOTS];
        typeof(&windows[0][0]) window = &windows[entry->action][entry->uid % USER_SLOTS];
        uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);

        if (now >= window->until) {
                if (window->count > BURST)
                        log_message(LOG_NOTICE, "%" PRIu64 " entries of the kind \"%s\" were left out",
                                    window->count - BURST, action);
                window->until = now + WINDOW_NS;
                window->count = 0;
        }
        return ++window->count <= BURST;
}

void log_action(const struct log_entry *entry)
{
        static const char *const actions[N_LOG_ACTIONS] = { "granted", "refused", "revoked" };
        int priority = entry->action == LOG_GRANT ? LOG_INFO : LOG_NOTICE;
        const char *action = actions[entry->action];
        struct fields fields = { 0 };
        char line[LINE_SIZE], id[24] = "";

        if (priority > threshold || !within_rate(entry, action))
                return;

        if (entry->id) {
                snprintf(id, sizeof(id), " %" PRIu64, entry->id);
                add_number(&fields, "PMUD_ID", entry->id);
        }
        add_text(&fields, "PMUD_ACTION", action);
        add_text(&fields, "PMUD_KIND", entry->kind);
        add_number(&fields, "PMUD_UID", entry->uid);
        add_number(&fields, "PMUD_PID", entry->pid);
        add_text(&fields, "PMUD_LABEL", entry->label);
        add_text(&fields, "PMUD_EVENTS", entry->events);
        add_text(&fields, "PMUD_REASON", entry->reason);

        snprintf(line, sizeof(line), "%s %s%s (%.256s), user %u, process %d%s%s", action, entry->kind, id,
                 entry->events ?: "", entry->uid, entry->pid, entry->message ? ": " : "",
                 entry->message ?: "");
        emit(priority, line, &fields);
}
