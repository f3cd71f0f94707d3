/*
 * Encodes terms in a PMU's fields. Within one list, overlapping fields are ORed, as in perf. Unlike in perf,
 * a field that the user sets replaces the alias's: cmask=2 on an alias with cmask=1 is 2, not 3.
 */
#include "events/names/catalog.h"

struct fields {
        uint64_t bits[3], mask[3];
};

/* The state of encoding one part. */
struct encoder {
        struct request *request;
        const struct pmu *pmu;
        struct fields alias, user;
        uint32_t parameters; /* the user's terms that filled a parameter of the alias */
        bool sets_ldlat;     /* by that name, since other fields share its bits */
};

#define X86 "GenuineIntel-*|AuthenticAMD-*"

/*
 * Where a core's fields usually are. With these, a table's event can be shown even if the core has no driver
 * to say so, as in a virtual machine without a PMU. The first row that matches wins.
 */
/* clang-format off */
static const struct usual_field {
        const char *cpus; /* patterns for machine_cpu_id() */
        struct pmu_format format;
} usual_fields[] = {
        { "AuthenticAMD-*", { "event",       0, 0xf000000ff } },
        { X86,              { "event",       0, 0xff } },
        { X86,              { "umask",       0, 0xff00 } },
        { X86,              { "edge",        0, 1 << 18 } },
        { X86,              { "inv",         0, 1 << 23 } },
        { X86,              { "cmask",       0, 0xff000000 } },
        { "GenuineIntel-*", { "any",         0, 1 << 21 } },
        { "GenuineIntel-*", { "ldlat",       1, 0xffff } },
        { "GenuineIntel-*", { "frontend",    1, 0xffffff } },
        { "GenuineIntel-*", { "offcore_rsp", 1, UINT64_MAX } },
        { "?*",             { "event",       0, UINT64_MAX } },
        { 0 },
};
/* clang-format on */

static const struct pmu_format *find_usual_field(struct catalog *catalog, const struct pmu *pmu,
                                                 const char *name)
{
        if (pmu->kind != PMU_CORE || pmu->has_type || pmu->n_formats)
                return NULL;
        for (const struct usual_field *row = usual_fields; row->cpus; row++)
                if (name_is(row->format.name, name) &&
                    name_matches(row->cpus, catalog_files(catalog)->cpu_id))
                        return &row->format;
        return NULL;
}

static int set_field(struct encoder *encoder, struct fields *fields, const char *name, const char *text)
{
        const struct pmu *pmu = encoder->pmu;
        const struct pmu_format *format = pmu_find_format(pmu, name);
        struct pmud_error *error = encoder->request->error;
        uint64_t value = 1;

        if (!format && fields == &encoder->alias)
                format = find_usual_field(encoder->request->catalog, pmu, name);
        if (!format)
                return suggest_term(encoder->request->catalog, pmu, name, error);
        if (!format->mask)
                return fail_syntax(
                        error, "the field %s of %s is not within config, config1 or config2; leave it out",
                        name, pmu->name);

        unsigned long long most = UINT64_MAX >> (64 - __builtin_popcountll(format->mask));
        int r = text ? word_to_number(text, &value) : 0;
        if (r == -EINVAL)
                return fail_syntax(error, "%s=%s is not a number; write it in decimal, or in hex after 0x",
                                   name, text);
        if (r < 0 || value > most)
                return fail_syntax(error,
                                   "%s=%s is too big for its field on %s; the maximum is %llu (0x%llx)", name,
                                   text, pmu->name, most, most);

        if (name_is(name, "ldlat"))
                encoder->sets_ldlat = value != 0;
        for (uint64_t left = format->mask; value; left &= left - 1, value >>= 1)
                if (value & 1)
                        fields->bits[format->word] |= left & -left;
        fields->mask[format->word] |= format->mask;
        return 0;
}

static int find_term(const struct terms *terms, const char *name)
{
        for (size_t i = 0; i < terms->count; i++)
                if (name_is(terms->items[i].name, name))
                        return (int)i;
        return -1;
}

/* An alias asks the user for a value with "core=?", or in old kernels as "starting_index=core". */
static const char *parameter_of(const struct term *term)
{
        if (!term->value || strchr(DIGITS, *term->value))
                return NULL;
        return strcmp(term->value, "?") == 0 ? term->name : term->value;
}

/* The first kernels for Diamond Rapids and Nova Lake call their offmodule_rsp by its forerunner's name. */
static const char *field_of(const struct pmu *pmu, const struct term *term)
{
        return name_is(term->name, "offmodule_rsp") && !pmu_find_format(pmu, term->name) ? "offcore_rsp"
                                                                                         : term->name;
}

static int set_alias(struct encoder *encoder, const struct pmu_alias *alias)
{
        const struct terms *given = &encoder->request->terms;
        char text[ALIAS_TEXT_MAX], missing[ALIAS_TEXT_MAX] = "";
        struct terms terms;
        const char *bad;
        size_t used = 0;

        if (snprintf(text, sizeof(text), "%s", alias->terms) >= (int)sizeof(text) ||
            terms_split(text, &terms, &bad) < 0)
                return fail_syntax(encoder->request->error,
                                   "\"%s\" is not a list of terms; correct its definition", alias->terms);

        for (const struct term *term = terms.items; term < terms.items + terms.count; term++) {
                const char *parameter = parameter_of(term), *field = field_of(encoder->pmu, term);
                int at = parameter ? find_term(given, parameter) : -1, r = 0;

                if (!pmu_find_format(encoder->pmu, field) && encoder->pmu->has_type) {
                        r = pmud_fail(encoder->request->error, -EOPNOTSUPP, "no-such-counter",
                                      "%s needs the field %s, which the driver of %s does not offer; "
                                      "choose an event without it",
                                      alias->name, term->name, encoder->pmu->name);
                } else if (!parameter) {
                        r = set_field(encoder, &encoder->alias, field, term->value);
                } else if (at >= 0) {
                        encoder->parameters |= 1U << at;
                        r = set_field(encoder, &encoder->alias, field, given->items[at].value);
                } else if (find_term(given, term->name) < 0 && used < sizeof(missing)) {
                        used += snprintf(missing + used, sizeof(missing) - used, ",%s=N", parameter);
                }
                if (r < 0)
                        return r;
        }
        if (used)
                return fail_syntax(encoder->request->error, "%s lacks a parameter (%s); write %s/%s%s/",
                                   alias->name, missing + 1, encoder->pmu->name, alias->name, missing);
        return 0;
}

static int set_user(struct encoder *encoder)
{
        const struct terms *terms = &encoder->request->terms;

        for (size_t i = 0; i < terms->count; i++) {
                const struct term *term = &terms->items[i];

                if (find_term(terms, term->name) != (int)i)
                        return fail_syntax(encoder->request->error, "the term %s is given twice; keep one",
                                           term->name);
                if (encoder->parameters & 1U << i)
                        continue;

                int r = set_field(encoder, &encoder->user, term->name, term->value);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int encode_terms(struct request *request, const struct meaning *meaning, struct event_part *part)
{
        struct encoder encoder = { .request = request, .pmu = part->pmu };
        int r = meaning ? set_alias(&encoder, &meaning->alias) : 0;

        if (r >= 0)
                r = set_user(&encoder);
        for (size_t i = 0; i < ARRAY_SIZE(part->config); i++)
                part->config[i] = (encoder.alias.bits[i] & ~encoder.user.mask[i]) | encoder.user.bits[i];
        part->type = !part->pmu->has_type && part->pmu->kind == PMU_CORE ? PERF_TYPE_RAW : part->pmu->type;
        part->unsampled =
                sampled_alternative(request->catalog, part->pmu, part->config[0], encoder.sets_ldlat);
        return r;
}

int alias_encode(struct catalog *catalog, const struct pmu *pmu, const struct pmu_alias *alias,
                 uint64_t config[3], struct pmud_error *error)
{
        struct request request = { .catalog = catalog, .error = error };
        struct encoder encoder = { .request = &request, .pmu = pmu };
        int r = set_alias(&encoder, alias);

        memcpy(config, encoder.alias.bits, sizeof(encoder.alias.bits));
        return r;
}

static int encode_generic(struct request *request, const struct meaning *meaning, struct event_part *part)
{
        if (request->terms.count) {
                const char *term = request->terms.items[0].name;

                if (modifier_refusal(term))
                        return modifier_fail(term, request->error);
                return fail_syntax(request->error,
                                   "a generic event has no fields, so it cannot take \"%s\"; "
                                   "use the PMU's own name or code for the event",
                                   term);
        }
        part->type = meaning->type;
        part->config[0] = meaning->config;
        if (request->catalog->hybrid && !type_is_software(meaning->type))
                part->config[0] |= (uint64_t)part->pmu->type << 32;
        return 0;
}

/* The first part decides what kind of event this is. */
static int describe_event(struct event *event, const struct event_part *part, const struct pmu_alias *alias,
                          bool generic)
{
        static const enum event_kind kinds[] = {
                [PMU_CORE] = EVENT_CORE,
                [PMU_UNCORE] = EVENT_UNCORE,
                [PMU_SOFTWARE] = EVENT_SOFTWARE,
        };
        bool software = part->pmu->kind == PMU_SOFTWARE && part->type == PERF_TYPE_SOFTWARE;
        uint64_t config = part->config[0];

        event->kind = kinds[part->pmu->kind];
        event->traced = generic && part->type == PERF_TYPE_TRACEPOINT;
        event->kernel_only = event->traced || (software && software_happens_in_kernel(config));
        event->is_fault = software && software_is_fault(config);
        event->any_mode =
                software && (config == PERF_COUNT_SW_CPU_CLOCK || config == PERF_COUNT_SW_TASK_CLOCK);
        event->scale = alias->scale;
        event->snapshot = alias->snapshot;
        event->per_package = alias->per_package;
        event->unit = strdup(event->any_mode ? "ns" : alias->unit ?: "");
        return event->unit ? 0 : -ENOMEM;
}

int request_add_part(struct request *request, const struct pmu *pmu, const struct meaning *meaning)
{
        static const struct pmu_alias plain = { .scale = 1 };
        const struct pmu_alias *alias = meaning ? &meaning->alias : &plain;
        struct event *event = request->event;
        struct event_part part = { .pmu = pmu }, *slot;
        int r = meaning && meaning->generic ? encode_generic(request, meaning, &part)
                                            : encode_terms(request, meaning, &part);

        if (r < 0)
                return r;
        if (event->n_parts == 0 && describe_event(event, &part, alias, meaning && meaning->generic) < 0)
                return pmud_fail_memory(request->error);
        if (event->n_parts > 0 && (event->scale != alias->scale || event->snapshot != alias->snapshot ||
                                   event->parts[0].pmu->kind != pmu->kind))
                return fail_syntax(
                        request->error,
                        "%s is not measured alike on %s and %s, so they cannot be added; name one PMU",
                        event->name, event->parts[0].pmu->name, pmu->name);

        slot = APPEND(event->parts, event->n_parts);
        if (!slot)
                return pmud_fail_memory(request->error);
        if (pmu->kind == PMU_SOFTWARE && !pmu->sources)
                part.pmu = NULL;
        *slot = part;
        return 0;
}
