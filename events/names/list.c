/*
 * Lists of events, such as "a, {b,pmu/x=1,y/}:u,". The text is untrusted, so the whole of it is checked
 * against the syntax and the limits before any name is looked up.
 */
#include "events/names/catalog.h"

/* One event's text within the list. */
struct item {
        const char *start;
        size_t length;
        unsigned group_modes;
};

struct scanner {
        const char *text, *at;
        struct item items[PMUD_MAX_EVENTS];
        size_t count;
        struct pmud_error *error;
};

static int fail_at(const struct scanner *scanner, const char *place, const char *problem, const char *advice)
{
        char excerpt[25], printable[100];

        if (!*place)
                return fail_syntax(scanner->error, "%s at the end of the list; %s", problem, advice);
        snprintf(excerpt, sizeof(excerpt), "%s", place);
        return fail_syntax(scanner->error, "%s at column %td (\"%s\"); %s", problem,
                           place - scanner->text + 1, pmud_text_escape(excerpt, printable, sizeof(printable)),
                           advice);
}

/* Inside an event, blanks are allowed only next to these characters. */
static bool allows_blanks(char c)
{
        return c == '+' || c == '/';
}

/* Moves to the end of the event that starts here. */
static int scan_name(struct scanner *scanner)
{
        const char *at = scanner->at, *slash = NULL;
        unsigned slashes = 0;
        unsigned char quote = 0;

        for (; *at; at++) {
                unsigned char c = *at;
                bool inside = slashes == 1;

                if (c > '~' || (c < ' ' && !strchr(BLANKS, c)))
                        return fail_at(scanner, at, "a character that is not plain ASCII",
                                       "type the name again");
                if (quote) {
                        if (c == quote)
                                quote = 0;
                } else if (c == '/') {
                        slash = at;
                        if (++slashes > 2)
                                return fail_at(scanner, at, "a third slash", "put a comma between events");
                } else if (inside) {
                        if (c == '\'' || c == '"')
                                quote = c;
                } else if (c == ',' || c == '{' || c == '}' || c == '\n' || c == '\r') {
                        break;
                } else if (c == ' ' || c == '\t') {
                        size_t blanks = strspn(at, " \t");

                        if (at[-1] != '+' && !allows_blanks(at[blanks]))
                                break;
                        at += blanks - 1;
                }
        }
        if (slashes == 1)
                return fail_at(scanner, slash,
                               quote ? "a quote is not closed after the slash" : "a slash is not closed",
                               "write PMU/TERMS/");
        scanner->at = at;
        return 0;
}

static int scan_event(struct scanner *scanner)
{
        const char *start = scanner->at;
        int r = scan_name(scanner);
        size_t length = scanner->at - start;

        if (r < 0)
                return r;
        if (length == 0)
                return fail_at(scanner, start, "an event is missing",
                               "write a list such as cycles,instructions");
        if (length > EVENT_NAME_MAX)
                return pmud_fail(scanner->error, -E2BIG, "too-long",
                                 "event %zu is %zu bytes long, and the limit is %d; shorten it",
                                 scanner->count + 1, length, EVENT_NAME_MAX);
        if (scanner->count == PMUD_MAX_EVENTS)
                return pmud_fail(scanner->error, -E2BIG, "too-many-events",
                                 "a list may have at most %d events; ask for fewer", PMUD_MAX_EVENTS);
        scanner->items[scanner->count++] = (struct item){ start, length };
        return 0;
}

/* Moves past a comma or a line break, if there is one, and the blanks round it. */
static bool scan_separator(struct scanner *scanner)
{
        size_t blanks = strspn(scanner->at, BLANKS);
        bool found = memchr(scanner->at, '\n', blanks) != NULL;

        scanner->at += blanks;
        if (*scanner->at != ',')
                return found;
        scanner->at += 1 + strspn(scanner->at + 1, BLANKS);
        return true;
}

static int scan_group(struct scanner *scanner)
{
        const char *open = scanner->at;
        size_t first = scanner->count;
        unsigned modes = 0;
        bool more;

        scanner->at += 1 + strspn(open + 1, BLANKS);
        do {
                int r = scan_event(scanner);

                if (r < 0)
                        return r;
                more = scan_separator(scanner);
        } while (more && *scanner->at && *scanner->at != '}');
        if (*scanner->at != '}')
                return fail_at(scanner, open, "a brace is not closed", "write {a,b}");

        for (scanner->at++; *scanner->at == ':';) {
                size_t length = strcspn(++scanner->at, ":,{}" BLANKS);
                char word[32], printable[128];

                snprintf(word, sizeof(word), "%.*s", (int)length, scanner->at);
                if (length >= sizeof(word) || !modifier_to_modes(word, &modes))
                        return modifier_fail(pmud_text_escape(word, printable, sizeof(printable)),
                                             scanner->error);
                scanner->at += length;
        }
        for (size_t i = first; i < scanner->count; i++)
                scanner->items[i].group_modes = modes;
        return 0;
}

static int scan_list(struct scanner *scanner)
{
        if (strnlen(scanner->text, EVENT_LIST_MAX + 1) > EVENT_LIST_MAX)
                return pmud_fail(scanner->error, -E2BIG, "too-long",
                                 "the list of events is longer than the limit of %d bytes; shorten it",
                                 EVENT_LIST_MAX);

        scanner->at = scanner->text + strspn(scanner->text, BLANKS);
        if (!*scanner->at)
                return fail_syntax(scanner->error, "the list of events is empty; name one, such as cycles");
        while (*scanner->at) {
                int r = *scanner->at == '{' ? scan_group(scanner) : scan_event(scanner);

                if (r < 0)
                        return r;
                if (!scan_separator(scanner) && *scanner->at)
                        return fail_at(scanner, scanner->at, "unexpected text", "put a comma between events");
        }
        return 0;
}

int event_list_pick(const char *text, unsigned wanted, char picked[EVENT_PICKED_MAX],
                    struct pmud_error *error)
{
        static const char *const endings[] = { "}", "}:u", "}:k", "}:uk" };
        struct scanner scanner = { .text = text, .error = error };
        int r = scan_list(&scanner);

        picked[0] = '\0';
        for (const struct item *item = scanner.items; r >= 0 && item < scanner.items + scanner.count; item++)
                if (wanted & 1U << (item - scanner.items))
                        pmud_text_join(picked, EVENT_PICKED_MAX, ",", "%s%.*s%s",
                                       item->group_modes ? "{" : "", (int)item->length, item->start,
                                       item->group_modes ? endings[item->group_modes & BOTH_MODES] : "");
        return r;
}

/* Copies the value of an item's name= term, or else its whole text. */
static void name_item(const struct item *item, char name[EVENT_NAME_MAX + 1])
{
        char text[EVENT_NAME_MAX + 1];

        snprintf(text, sizeof(text), "%.*s", (int)item->length, item->start);
        text_copy(name, EVENT_NAME_MAX + 1, text);
        for (const char *at = strchr(text, '/'); at; at = strchr(at + 1, ',')) {
                const char *value = name_after(at + 1 + strspn(at + 1, BLANKS), "name=");

                if (!value)
                        continue;

                bool is_quoted = *value == '\'' || *value == '"';
                size_t length = strcspn(value + is_quoted, is_quoted ? (char[]){ *value, '\0' } : ",/");
                snprintf(name, EVENT_NAME_MAX + 1, "%.*s", (int)length, value + is_quoted);
                return;
        }
}

int event_list_names(const char *text, char names[PMUD_MAX_EVENTS][EVENT_NAME_MAX + 1])
{
        struct scanner scanner = { .text = text };
        int r = scan_list(&scanner);

        for (size_t i = 0; r >= 0 && i < scanner.count; i++)
                name_item(&scanner.items[i], names[i]);
        return r < 0 ? r : (int)scanner.count;
}

void event_list_trim(char copy[EVENT_LIST_MAX + 1], const char *text)
{
        text_copy(copy, EVENT_LIST_MAX + 1, text);
        for (size_t end = strlen(copy); end > 0 && strchr("," BLANKS, copy[end - 1]);)
                copy[--end] = '\0';
}

/*
 * `auto` stands for the events that tell why a span was slow. A machine or a policy may lack the optional
 * ones, and whoever opens the list then leaves them out.
 */
static const struct {
        const char *name;
        bool optional;
} auto_events[] = {
        { "ticks" },
        { "task-clock" },
        { "context-switches" },
        { "page-faults" },
        { "interrupts", true },
        { "cycles", true },
        { "instructions", true },
};

bool events_are_same(const struct event *a, const struct event *b)
{
        if (a->kind != b->kind || a->n_parts != b->n_parts || event_modes(a) != event_modes(b))
                return false;
        for (size_t i = 0; i < a->n_parts; i++)
                if (a->parts[i].pmu != b->parts[i].pmu || a->parts[i].type != b->parts[i].type ||
                    memcmp(a->parts[i].config, b->parts[i].config, sizeof(a->parts[i].config)) != 0)
                        return false;
        return true;
}

static bool is_typed(const struct event *event)
{
        return !event->from_auto && !event->from_metric;
}

static bool drop_last_optional(struct event_list *list)
{
        for (size_t i = list->n_events; i-- > 0;)
                if (list->events[i].optional) {
                        event_list_remove(list, i);
                        return true;
                }
        return false;
}

int event_list_add(struct event_list *list, struct event *event, struct pmud_error *error)
{
        for (struct event *other = list->events; other < list->events + list->n_events; other++) {
                if ((is_typed(event) && is_typed(other)) || !events_are_same(event, other))
                        continue;
                /*
                 * A duplicate stays at its first position. A typed event replaces the other, to keep the
                 * user's spelling, and a metric's replaces one of `auto`, which may be optional.
                 */
                bool replaces = is_typed(event) || (event->from_metric && other->from_auto);
                event_clear(replaces ? other : event);
                if (replaces)
                        *other = *event;
                return 0;
        }

        if (list->n_events < PMUD_MAX_EVENTS || (!event->optional && drop_last_optional(list))) {
                list->events[list->n_events++] = *event;
                return 0;
        }
        event_clear(event);
        return event->optional ? 0
                               : pmud_fail(error, -E2BIG, "too-many-events",
                                           "a list may have at most %d events, and auto is four or more; "
                                           "ask for fewer",
                                           PMUD_MAX_EVENTS);
}

static int add_auto(struct event_list *list, struct catalog *catalog, struct pmud_error *error)
{
        int r = 0;

        for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(auto_events); i++) {
                struct event event;

                if ((r = resolve_event(catalog, auto_events[i].name, &event, error)) < 0) {
                        event_clear(&event);
                        break;
                }
                event.from_auto = true;
                event.optional = auto_events[i].optional;
                r = event_list_add(list, &event, error);
        }
        return r;
}

static int add_item(struct catalog *catalog, const struct scanner *scanner, unsigned number,
                    struct event_list *list)
{
        const struct item *item = &scanner->items[number];
        char text[EVENT_NAME_MAX + 1];
        struct event event;

        /* Line breaks between terms become spaces, so that a name is always one printable line. */
        for (size_t i = 0; i < item->length; i++)
                text[i] = (char)(item->start[i] < ' ' ? ' ' : item->start[i]);
        text[item->length] = '\0';

        char *name = word_trim(text);
        if (name_after(name, "auto:") || (name_is(name, "auto") && item->group_modes))
                return fail_syntax(scanner->error, "auto takes no modifier; name the events one by one");
        if (name_is(name, "auto"))
                return add_auto(list, catalog, scanner->error);

        int r = resolve_event(catalog, name, &event, scanner->error);
        if (r == NAME_IS_METRIC || (r == -ENOENT && strchr(name, '/'))) {
                int added =
                        event_list_add_metric(list, catalog, name, item->group_modes, number, scanner->error);

                event_clear(&event);
                if (added != -ENOENT)
                        return added;
                return r == NAME_IS_METRIC
                               ? fail_syntax(scanner->error,
                                             "%s is a metric, and takes no terms; write its name alone", name)
                               : r;
        }
        event.item = number;
        event.modes |= item->group_modes;
        if (r < 0 || (r = event_check_modes(&event, scanner->error)) < 0) {
                event_clear(&event);
                return r;
        }
        return event_list_add(list, &event, scanner->error);
}

int catalog_encode(struct catalog *catalog, const char *text, struct event_list *ret,
                   struct pmud_error *error)
{
        struct scanner scanner = { .text = text ?: "", .error = error };
        int r = scan_list(&scanner);

        ret->n_events = 0;
        for (unsigned i = 0; r >= 0 && i < scanner.count; i++)
                r = add_item(catalog, &scanner, i, ret);
        if (r < 0)
                event_list_clear(ret);
        return r;
}

/*
 * Drops the parts whose PMU has no driver or lacks the event. Fails if none is left, or if an uncore part is
 * dropped, since the sum would then be wrong.
 */
static int keep_countable(struct event *event, struct pmud_error *error)
{
        const struct pmu *absent = NULL;
        size_t kept = 0;

        for (size_t i = 0; i < event->n_parts; i++)
                if (!event->parts[i].pmu ||
                    (event->parts[i].pmu->has_type && !part_is_absent(&event->parts[i])))
                        event->parts[kept++] = event->parts[i];
                else
                        absent = absent ?: event->parts[i].pmu;
        event->n_parts = kept;
        if (absent && !event->optional && (kept == 0 || event->kind != EVENT_CORE))
                return fail_absent(absent, event->name, error);
        return 0;
}

int catalog_parse(struct catalog *catalog, const char *text, struct event_list *ret, struct pmud_error *error)
{
        int r = catalog_encode(catalog, text, ret, error);

        for (size_t i = 0; r >= 0 && i < ret->n_events; i++)
                r = keep_countable(&ret->events[i], error);
        for (size_t i = ret->n_events; i-- > 0;)
                if (ret->events[i].optional && ret->events[i].n_parts == 0)
                        event_list_remove(ret, i);
        if (r < 0)
                event_list_clear(ret);
        return r;
}

int catalog_resolve_one(struct catalog *catalog, const char *text, bool needs_driver, struct event *event,
                        struct pmud_error *error)
{
        struct scanner scanner = { .text = text, .error = error };
        int r = scan_list(&scanner);

        if (r < 0)
                return r;
        if (scanner.items[0].length != strlen(text))
                return fail_syntax(error, "\"%.64s\" is not one event; name one", text);
        r = resolve_event(catalog, text, event, error) ?: event_check_modes(event, error);
        if (r == 0 && needs_driver)
                r = keep_countable(event, error);
        if (r < 0)
                event_clear(event);
        return r == NAME_IS_METRIC ? fail_unknown(error, "%s is a metric; name an event", text) : r;
}

void event_clear(struct event *event)
{
        free(event->name);
        free(event->unit);
        free(event->parts);
}

void event_list_remove(struct event_list *list, size_t index)
{
        event_clear(&list->events[index]);
        list->n_events--;
        memmove(&list->events[index], &list->events[index + 1],
                (list->n_events - index) * sizeof(struct event));
}

void event_list_clear(struct event_list *list)
{
        while (list->n_events > 0)
                event_clear(&list->events[--list->n_events]);
}
