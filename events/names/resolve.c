/*
 * Finds what one name means, by asking the catalog's sources in order until one knows it. catalog.h defines
 * source, meaning and part.
 *
 *   bare name      "cycles:u", "INST_RETIRED:ANY_P:c=1": looked for on every PMU
 *   slashed name   "cpu/event=0x3c/u": looked for on one PMU, a family, or all PMUs that match a pattern
 *   modifier       what follows a colon or the last slash: a mode such as "u", or a term in short form
 */
#include "events/names/catalog.h"

/* Until event_check_modes(), `modes` also has those that "u=0" or "k=0" left out, shifted up by this. */
#define LEFT_OUT_SHIFT 2

/* The modifiers that pmud refuses: all but the choice of user and kernel mode. */
static const struct refusal {
        const char *letters; /* perf's */
        const char *words;   /* perf's terms and libpfm4's modifiers */
        const char *reason;
} refusals[] = {
        { "pP", "precise|precise_ip|pebs", "asks for precise sampling, and pmud only counts" },
        { "SR",
          "period|freq|time|call-graph|stack-size|max-stack|branch_type|nr|overwrite|no-overwrite|aux-*|hw_smpl|smpl",
          "asks for sampling, and pmud only counts" },
        { "hGHI", "h|g|mg|mh",
          "filters by hypervisor, guest, host or idle state, and pmud filters only by :u and :k" },
        { "DeWb", "pinned|excl|cpu|inherit|no-inherit|percore",
          "chooses how the event is scheduled, which pmud decides" },
};

const char *modes_modifier(unsigned modes)
{
        if (!(modes & EVENT_KERNEL))
                return modes ? "u" : "";
        return modes & EVENT_USER ? "uk" : "k";
}

bool modifier_to_modes(const char *text, unsigned *modes)
{
        unsigned asked = 0;
        size_t length = strspn(text, "ukUK");

        for (size_t i = 0; i < length; i++)
                asked |= name_fold(text[i]) == 'u' ? EVENT_USER : EVENT_KERNEL;
        /* libpfm4's "k=0" excludes one mode, which implies the other. */
        if (length == 1 && strcmp(text + 1, "=0") == 0)
                asked = (asked ^ BOTH_MODES) | asked << LEFT_OUT_SHIFT;
        else if (length == 0 || (text[length] && (length > 1 || strcmp(text + 1, "=1") != 0)))
                return false;
        *modes |= asked;
        return true;
}

const char *modifier_word_refusal(const char *text)
{
        char word[32];

        snprintf(word, sizeof(word), "%.*s", (int)strcspn(text, "="), text);
        for (size_t i = 0; i < ARRAY_SIZE(refusals); i++)
                if (name_matches(refusals[i].words, word))
                        return refusals[i].reason;
        return NULL;
}

const char *modifier_refusal(const char *text)
{
        if (text[strspn(text, "ukpPSRhGHIDeWb")])
                return modifier_word_refusal(text);
        for (size_t i = 0; i < ARRAY_SIZE(refusals); i++)
                if (strpbrk(text, refusals[i].letters))
                        return refusals[i].reason;
        return NULL;
}

int modifier_fail(const char *text, struct pmud_error *error)
{
        const char *reason = modifier_refusal(text);

        if (reason)
                return fail_syntax(error, "\"%s\" %s; leave it out", text, reason);
        return fail_syntax(error, "\"%s\" is not a modifier; use :u for user mode, :k for the kernel or :uk",
                           text);
}

int event_check_modes(struct event *event, struct pmud_error *error)
{
        if (event->modes & event->modes >> LEFT_OUT_SHIFT)
                return fail_syntax(error, "the modifiers of %s contradict each other; use :u, :k or :uk",
                                   event->name);
        event->modes &= BOTH_MODES;
        if (event->kernel_only && event->modes == EVENT_USER)
                return fail_syntax(
                        error,
                        "%s happens only in the kernel, so user mode would always read 0; leave out the :u",
                        event->name);
        if (event->kind != EVENT_TICKS && event->kind != EVENT_UNCORE)
                return 0;
        if (event->modes == EVENT_USER || event->modes == EVENT_KERNEL)
                return fail_syntax(error, "%s cannot tell user mode from the kernel; leave out the modifier",
                                   event->name);
        event->modes = 0;
        return 0;
}

/* The PMUs on which a name is looked for: all, or those that the text before the slash stands for. */
struct pmu_set {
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
        const char *short_name = name_after(name, "uncore_");

        if (pattern)
                return name_matches(text, name) || (short_name && name_matches(text, short_name));
        return name_is(text, name) || (short_name && name_is(text, short_name));
}

static bool pmu_set_has(const struct pmu_set *set, const struct pmu *pmu)
{
        if (set->match == EVERY_PMU)
                return !pmu->traces;
        if (set->match == BY_PATTERN)
                return !pmu->traces && strpbrk(set->text, "*?") && names_pmu(set->text, pmu->name, true);
        return names_pmu(set->text, set->match == BY_NAME ? pmu->name : pmu->family, false);
}

/* Tries `text` as a PMU's name, a family and a pattern, in this order. Returns the first PMU that matches. */
static const struct pmu *pmu_set_choose(const struct catalog *catalog, const char *text, struct pmu_set *set)
{
        for (*set = (struct pmu_set){ text, BY_NAME }; set->match != NO_PMU; set->match++)
                for (size_t i = 0; i < catalog->n_pmus; i++)
                        if (pmu_set_has(set, catalog->pmus[i]))
                                return catalog->pmus[i];
        return NULL;
}

/* Adds a part for each PMU in the set on which the source knows the name. Returns 1 if there was one. */
static int ask_source(struct request *request, const struct name_source *source, const struct pmu_set *set,
                      const char *name)
{
        struct catalog *catalog = request->catalog;
        const struct pmu *first = NULL;

        if (source->resolve)
                return set->match == EVERY_PMU ? source->resolve(request, name) : 0;
        for (size_t i = 0; i < catalog->n_pmus; i++) {
                const struct pmu *pmu = catalog->pmus[i];
                struct meaning meaning = { .alias = { .name = (char *)name, .scale = 1 } };

                /* A bare name that a core has is a core event. */
                if (first && first->kind != pmu->kind && set->match == EVERY_PMU)
                        break;
                if (!pmu_set_has(set, pmu))
                        continue;

                int r = source->find(catalog, pmu, name, &meaning, request->error);
                if (r > 0 && first && set->match == EVERY_PMU && pmu->kind != PMU_CORE &&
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

static int ask_sources(struct request *request, const struct pmu_set *set, const char *name)
{
        int r = 0;

        for (const struct name_source *const *source = request->catalog->name_sources; *source && r == 0;
             source++)
                r = ask_source(request, *source, set, name);
        return r;
}

/* Takes ":u", ":k=1" and the like out of a name, wherever they are among its unit masks. */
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
        static const struct term short_forms[] = {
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
        for (size_t i = 0; i < ARRAY_SIZE(short_forms); i++) {
                const char *rest = name_after(modifier, short_forms[i].name);

                if (rest && equals && !*rest)
                        term.name = short_forms[i].value;
                else if (rest && !equals && *rest && !rest[strspn(rest, DIGITS)])
                        term = (struct term){ short_forms[i].value, rest };
        }
        if (!term.name)
                return false;
        terms->items[terms->count++] = term;
        return true;
}

static int resolve_bare(struct request *request, char *name)
{
        static const struct pmu_set everywhere = { .match = EVERY_PMU };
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

static int resolve_on_pmus(struct request *request, const struct pmu_set *set, const struct pmu *first)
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
                r = ask_source(request, &alias_source, set, name);
                if (r == 0)
                        r = ask_sources(request, set, name);
                return r ?: suggest_term(catalog, first, name, request->error);
        }

        if (terms->count == 0)
                return fail_syntax(request->error,
                                   "%s// names no event; put an alias or terms between the slashes",
                                   set->text);
        for (size_t i = 0; i < catalog->n_pmus && r >= 0; i++)
                if (pmu_set_has(set, catalog->pmus[i]))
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
        struct pmu_set set;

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

        const struct pmu *first = pmu_set_choose(catalog, text, &set);
        /* Recipes written for x86 and POWER say "cpu" for the core PMU, whatever its name is here. */
        if (!first && name_is(text, "cpu") && catalog->n_cores == 1)
                first = pmu_set_choose(catalog, catalog->pmus[0]->name, &set);
        if (first)
                return resolve_on_pmus(request, &set, first);

        r = resolve_bare(request, text);
        return r == -ENOENT && !request->event->n_parts ? suggest_pmu(catalog, text, request->error) : r;
}

int resolve_event(struct catalog *catalog, const char *name, struct event *event, struct pmud_error *error)
{
        struct request request = { .catalog = catalog, .event = event, .error = error };
        char text[EVENT_NAME_MAX + 1]; /* a copy that is split in place */

        *event = (struct event){ .name = strdup(name), .scale = 1 };
        if (!event->name)
                return pmud_fail_memory(error);
        text_copy(text, sizeof(text), name);

        char *slash = strchr(text, '/');
        int r = slash ? resolve_slashed(&request, text, slash) : resolve_bare(&request, text);
        return r < 0 ? r : 0;
}
