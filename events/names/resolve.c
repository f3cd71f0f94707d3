/*
 * Finds what one name means, by asking the catalog's sources in order until one knows it. internal.h defines
 * source, meaning and part.
 *
 *   bare name      "cycles:u", "INST_RETIRED:ANY_P:c=1": looked for on every PMU
 *   slashed name   "cpu/event=0x3c/u": looked for on the PMUs that the text before the slash stands for
 *   scope          those PMUs: one by its name, a family, or all that match a pattern
 *   modifier       what follows a colon or the last slash: a mode such as "u", or a term in short form
 */
#include <string.h>

#include "events/names/internal.h"

/* The PMUs on which a name is looked for: all, or those that the text before the slash stands for. */
struct scope {
        const char *text;
        enum {
                EVERY_PMU,
                BY_NAME,
                BY_FAMILY,
                BY_PATTERN,
                NO_PMU
        } match;
};

static bool names_pmu(const char *text, const char *name, bool pattern)
{
        const char *brief = name_after(name, "uncore_");

        if (pattern)
                return name_matches(text, name) || (brief && name_matches(text, brief));
        return name_is(text, name) || (brief && name_is(text, brief));
}

static bool scope_has(const struct scope *scope, const struct pmu *pmu)
{
        if (scope->match == EVERY_PMU)
                return !pmu->traces;
        if (scope->match == BY_PATTERN)
                return !pmu->traces && strpbrk(scope->text, "*?") && names_pmu(scope->text, pmu->name, true);
        return names_pmu(scope->text, scope->match == BY_NAME ? pmu->name : pmu->family, false);
}

/* Picks the narrowest reading of `text`, and returns its first PMU. */
static const struct pmu *scope_choose(const struct catalog *catalog, const char *text, struct scope *scope)
{
        for (*scope = (struct scope){ text, BY_NAME }; scope->match != NO_PMU; scope->match++)
                for (size_t i = 0; i < catalog->n_pmus; i++)
                        if (scope_has(scope, catalog->pmus[i]))
                                return catalog->pmus[i];
        return NULL;
}

/* Adds a part for each PMU in scope on which the source knows the name. Returns 1 if there was one. */
static int ask_source(struct request *request, const struct name_source *source, const struct scope *scope,
                      const char *name)
{
        struct catalog *catalog = request->catalog;
        const struct pmu *first = NULL;

        if (source->resolve)
                return scope->match == EVERY_PMU ? source->resolve(request, name) : 0;
        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];
                struct meaning meaning = { .alias = { .name = (char *)name, .scale = 1 } };

                /* A bare name that a core has is a core event. */
                if (first && first->kind != pmu->kind && scope->match == EVERY_PMU)
                        break;
                if (!scope_has(scope, pmu))
                        continue;

                int r = source->find(catalog, pmu, name, &meaning, request->error);
                if (r > 0 && first && scope->match == EVERY_PMU && pmu->kind != PMU_CORE &&
                    strcmp(first->family, pmu->family) != 0)
                        return fail_syntax(
                                request->error,
                                "%s is an event of several kinds of PMU; choose one, as in %s/%s/ or %s/%s/",
                                name, first->family, name, pmu->family, name);
                if (r > 0) {
                        first = first ?: pmu;
                        r = request_add_part(request, pmu, &meaning);
                }
                if (r < 0)
                        return r;
        }
        return first != NULL;
}

static int ask_sources(struct request *request, const struct scope *scope, const char *name)
{
        int r = 0;

        for (const struct name_source *const *source = request->catalog->name_sources; *source && r == 0;
             source++)
                r = ask_source(request, *source, scope, name);
        return r;
}

/* Takes ":u", ":k=1" and their kin out of a name, wherever they stand among its unit masks. */
static void take_modes(char *name, unsigned *modes)
{
        char *prefix = strstr(name, "::");

        for (char *at = strchr(prefix ? prefix + 2 : name, ':'); at && *at;) {
                char *end = strchrnul(at + 1, ':'), after = *end;

                *end = '\0';
                bool taken = modifier_to_modes(at + 1, modes);
                *end = after;
                if (taken)
                        memmove(at, end, strlen(end) + 1);
                else
                        at = end;
        }
}

/* Turns a last ":c1", ":c=1" or ":cmask=1" into a term, for the sources that know no such modifiers. */
static bool take_term(struct terms *terms, char *modifier)
{
        static const struct term brief[] = {
                { "c", "cmask" }, { "e", "edge" }, { "i", "inv" }, { "t", "any" }
        };
        char *equals = strchr(modifier, '=');
        struct term term = { NULL };

        if (terms->count == TERMS_MAX)
                return false;
        if (equals) {
                *equals = '\0';
                term = (struct term){ modifier, equals + 1 };
        }
        for (size_t i = 0; i < ARRAY_SIZE(brief); i++) {
                const char *rest = name_after(modifier, brief[i].name);

                if (rest && equals && !*rest)
                        term.name = brief[i].value;
                else if (rest && !equals && *rest && !rest[strspn(rest, DIGITS)])
                        term = (struct term){ brief[i].value, rest };
        }
        if (!term.name)
                return false;
        terms->items[terms->count++] = term;
        return true;
}

static int resolve_bare(struct request *request, char *name)
{
        static const struct scope everywhere = { .match = EVERY_PMU };
        struct event *event = request->event;
        struct meaning meaning;
        char *colon;
        int r;

        take_modes(name, &event->modes);
        if (!*name)
                return fail_syntax(request->error, "\"%s\" names no event; write one before the modifier",
                                   event->name);

        /* A generic name has no unit masks, so a wrong modifier on it is refused without loading anything. */
        colon = strchr(name, ':');
        if (colon) {
                *colon = '\0';
                if (generic_find(name, &meaning) || name_is(name, "ticks"))
                        return modifier_fail(colon + 1, request->error);
                *colon = ':';
        }
        if (name_is(name, "ticks")) {
                if (request->terms.count)
                        return fail_syntax(request->error, "ticks has no fields; leave out the terms");
                event->kind = EVENT_TICKS;
                event->unit = strdup("");
                return event->unit ? 0 : pmud_fail_memory(request->error);
        }

        while ((r = ask_sources(request, &everywhere, name)) == 0) {
                colon = strrchr(name, ':');
                if (colon && (!colon[1] || modifier_refusal(colon + 1)))
                        return modifier_fail(colon + 1, request->error);
                if (!colon || !take_term(&request->terms, colon + 1))
                        return suggest_event(request->catalog, name, request->error);
                *colon = '\0';
        }
        return r;
}

static void remove_term(struct terms *terms, size_t index)
{
        terms->count--;
        memmove(&terms->items[index], &terms->items[index + 1], (terms->count - index) * sizeof(struct term));
}

static int resolve_on_pmus(struct request *request, const struct scope *scope, const struct pmu *first)
{
        struct catalog *catalog = request->catalog;
        struct terms *terms = &request->terms;
        const char *name = NULL;
        int r = 0;

        /* The event's name is the term that has no value and is no field; perf also takes event=NAME. */
        for (size_t i = 0; i < terms->count && !name; i++) {
                const struct term *term = &terms->items[i];

                if (!term->value && !pmu_find_format(first, term->name))
                        name = term->name;
                else if (term->value && name_is(term->name, "event") && pmu_find_alias(first, term->value))
                        name = term->value;
                if (name)
                        remove_term(terms, i);
        }
        if (name) {
                /* A PMU's own alias goes before the generic event of that name, so that it can take terms. */
                r = ask_source(request, &alias_source, scope, name);
                if (r == 0)
                        r = ask_sources(request, scope, name);
                return r ?: suggest_term(catalog, first, name, request->error);
        }

        if (terms->count == 0)
                return fail_syntax(request->error,
                                   "%s// names no event; put an alias or terms between the slashes",
                                   scope->text);
        for (size_t i = 0; i < catalog->n_pmus && r >= 0; i++)
                if (scope_has(scope, catalog->pmus[i]))
                        r = request_add_part(request, catalog->pmus[i], NULL);
        return r;
}

/* Splits the terms and takes out those that only label the event. */
static int read_terms(struct request *request, char *text)
{
        struct terms *terms = &request->terms;
        const char *bad;
        int r = terms_split(text, terms, &bad);

        if (r == -E2BIG)
                return pmud_fail(request->error, r, "too-long",
                                 "an event may have at most %d terms; use config=", TERMS_MAX);
        if (r < 0)
                return fail_syntax(request->error, "%s has %s at \"%s\"; write term=value,term",
                                   request->event->name, *bad ? "a term without its value" : "an empty term",
                                   *bad ? bad : ",");

        for (size_t i = terms->count; i-- > 0;) {
                const struct term *term = &terms->items[i];

                if (!term->value || !(name_is(term->name, "name") || name_is(term->name, "metric-id")))
                        continue;
                if (name_is(term->name, "name")) {
                        free(request->event->name);
                        request->event->name = strdup(term->value);
                        if (!request->event->name)
                                return pmud_fail_memory(request->error);
                }
                remove_term(terms, i);
        }
        return 0;
}

/* PMU/TERMS/MODIFIERS, or EVENT/TERMS/MODIFIERS. */
static int resolve_slashed(struct request *request, char *text, char *open)
{
        struct catalog *catalog = request->catalog;
        char *close = strrchr(open, '/');
        struct scope scope;

        *open = *close = '\0';
        if (close == open || !*(text = word_trim(text)))
                return fail_syntax(request->error, "cannot read \"%s\"; write PMU/TERMS/",
                                   request->event->name);

        char *modifiers = word_trim(close + 1);
        for (char *word; (word = strsep(&modifiers, ":"));)
                if (*word && !modifier_to_modes(word, &request->event->modes))
                        return modifier_fail(word, request->error);

        int r = read_terms(request, open + 1);
        if (r < 0)
                return r;

        const struct pmu *first = scope_choose(catalog, text, &scope);
        /* Recipes written for x86 and POWER say "cpu" for the core PMU, whatever its name is here. */
        if (!first && name_is(text, "cpu") && catalog->n_cores == 1)
                first = scope_choose(catalog, catalog->pmus[0]->name, &scope);
        if (first)
                return resolve_on_pmus(request, &scope, first);

        r = resolve_bare(request, text);
        return r == -ENOENT && !request->event->n_parts ? suggest_pmu(catalog, text, request->error) : r;
}

int resolve_event(struct catalog *catalog, char *text, struct event *event, struct pmud_error *error)
{
        char *slash = strchr(text, '/');
        struct request request = { .catalog = catalog, .event = event, .error = error };

        *event = (struct event){ .name = strdup(text), .scale = 1 };
        if (!event->name)
                return pmud_fail_memory(error);

        int r = slash ? resolve_slashed(&request, text, slash) : resolve_bare(&request, text);
        return r < 0 ? r : 0;
}
