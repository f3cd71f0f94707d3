/*
 * The source of libpfm4's names. Event files take precedence over libpfm4, but know each name in one spelling
 * only. The other spellings (with a model's prefix, with libpfm4's modifiers, by an alias or a default unit
 * mask) arrive here, and get the file's code too.
 */
#include <inttypes.h>

#include "events/names/pfm.h"

#define INTEL_EVENT_SELECT 0x00ff

/* Refuses modifiers that libpfm4 accepts but that leave no trace in the code, and so would be ignored. */
static int check_attributes(const char *name, struct pmud_error *error)
{
        char copy[EVENT_NAME_MAX + 1], *rest = copy;
        unsigned modes = 0;

        snprintf(copy, sizeof(copy), "%s", name);
        strsep(&rest, ":.");
        for (char *word; (word = strsep(&rest, ":."));) {
                if (modifier_to_modes(word, &modes))
                        return fail_syntax(
                                error,
                                "the modifier \"%s\" of %s is out of place; put it last, after a colon", word,
                                name);
                if (modifier_word_refusal(word))
                        return modifier_fail(word, error);
        }
        return 0;
}

/* Keeps the bits that a box's fields cover. Returns false if that would lose part of a filter. */
static bool fit_box(const struct pmu *pmu, const struct binding *binding, uint64_t codes[PFM_CODES_MAX])
{
        if (binding->packed_filters) {
                codes[1] |= codes[2] << 32;
                codes[2] = 0;
        }
        codes[0] &= pmu_format_bits(pmu, 0) ?: UINT64_MAX;
        return !(codes[1] & ~pmu_format_bits(pmu, 1)) && !(codes[2] & ~pmu_format_bits(pmu, 2));
}

/* What the kernel takes for a name: libpfm4's codes without the control bits. 0 if the model lacks it. */
static int encode(const struct binding *binding, const struct pmu *pmu, const char *name,
                  struct pfm_encoding *ret, struct pmud_error *error)
{

        const char *problem;
        int r = pfm_encode(binding->model, name, ret, &problem);

        if (r < 0)
                return fail_syntax(error, "libpfm4 refuses %s: %s; check its unit masks and modifiers", name,
                                   problem);
        if (r == 0 || (r = check_attributes(name, error)) < 0)
                return r;

        if (!binding->is_box)
                ret->codes[0] &= ~binding->control_bits;
        else if (!fit_box(pmu, binding, ret->codes))
                return fail_syntax(
                        error,
                        "%s needs a filter that the driver of %s does not offer; choose an event without one",
                        name, pmu->name);
        return 1;
}

/*
 * Copies the event and unit masks of `name` to `bare`, and leaves out the modifiers that `encoding` lists.
 * Adds the bits of config that the modifiers c, e and i among them stand for to `modified`.
 */
static void strip_modifiers(const struct pmu *pmu, const char *name, const struct pfm_encoding *encoding,
                            char bare[PFM_NAME_MAX], uint64_t *modified)
{
        static const struct term fields[] = { { ":c=", "cmask" }, { ":e=", "edge" }, { ":i=", "inv" } };
        char copy[PFM_NAME_MAX], key[PFM_NAME_MAX], *rest = copy;
        uint64_t mask[3];

        snprintf(copy, sizeof(copy), "%s", name);
        bare[0] = '\0';
        for (char *word; (word = strsep(&rest, ":."));) {
                snprintf(key, sizeof(key), ":%.*s=", (int)strcspn(word, "="), word);
                if (!strcasestr(encoding->full_name, key))
                        pmud_text_join(bare, PFM_NAME_MAX, ":", "%s", word);
                for (size_t i = 0; modified && i < ARRAY_SIZE(fields); i++)
                        if (name_is(key, fields[i].name) && pmu_field_mask(pmu, fields[i].value, mask))
                                *modified |= mask[0];
        }
}

static bool has_all_bits(const uint64_t codes[PFM_CODES_MAX], const uint64_t config[3])
{
        return !(config[0] & ~codes[0]) && !(config[1] & ~codes[1]) && !(config[2] & ~codes[2]);
}

/*
 * If an event file defines the event that `name` spells, replaces the codes in `encoding` with the file's,
 * but for the fields that the name's modifiers set. Returns 1 if so. libpfm4's codes are kept if they only
 * add bits that the file may lack.
 */
static int prefer_file(struct catalog *catalog, const struct binding *binding, const struct pmu *pmu,
                       const char *name, struct pfm_encoding *encoding, struct meaning *meaning,
                       struct pmud_error *error)
{
        uint64_t config[3], modified[3] = { 0 }, *codes = encoding->codes;
        struct pfm_encoding unmodified;
        char bare[PFM_NAME_MAX];

        strip_modifiers(pmu, name, encoding, bare, &modified[0]);
        const struct file_entry *entry = file_entry_find(catalog_files(catalog), pmu, bare, false);
        if (!entry) {
                strip_modifiers(pmu, encoding->full_name, encoding, bare, NULL);
                entry = file_entry_find(catalog_files(catalog), pmu, bare, false);
        }
        if (!entry || encode(binding, pmu, bare, &unmodified, NULL) <= 0)
                return 0;
        if (entry->problem)
                return file_entry_fail(entry, error);

        int r = alias_encode(catalog, pmu, &entry->alias, config, error);
        if (file_entry_may_lack_bits(entry, pmu) && (r < 0 || has_all_bits(unmodified.codes, config))) {
                meaning->alias = entry->alias;
                return 0;
        }
        if (r < 0)
                return r;
        for (size_t i = 0; i < pmu->n_formats; i++) {
                const struct pmu_format *field = &pmu->formats[i];

                if (field->mask & (codes[field->word] ^ unmodified.codes[field->word]))
                        modified[field->word] |= field->mask;
        }
        for (size_t i = 0; i < ARRAY_SIZE(config); i++) {
                modified[i] |= codes[i] ^ unmodified.codes[i];
                codes[i] = (config[i] & ~modified[i]) | (codes[i] & modified[i]);
        }
        meaning->alias = entry->alias;
        return 1;
}

/*
 * On Intel's cores, libpfm4 gives event select 0 as a placeholder to names that it has no code for. Unless it
 * stands for a fixed counter, the kernel would count nothing or another event, so it is refused.
 */
static int check_placeholder(const struct pmu *pmu, const char *name, const struct pfm_encoding *encoding,
                             bool from_file, struct pmud_error *error)
{
        uint64_t config = encoding->codes[0];
        const char *fixed_names = fixed_counter_names(config & INTEL_EVENT_CODE);
        char bare[PFM_NAME_MAX];

        if (config & INTEL_EVENT_SELECT)
                return 0;
        strip_modifiers(pmu, encoding->full_name, encoding, bare, NULL);

        bool fixed = fixed_names && (from_file || name_matches(fixed_names, bare));
        if (fixed && config > INTEL_EVENT_CODE)
                return fail_syntax(
                        error,
                        "%s has only a fixed counter, which takes no modifier but :u and :k; leave out the others",
                        name);
        if (fixed || from_file)
                return 0;
        return fail_syntax(
                error,
                "libpfm4 has only a placeholder for %s (0x%llx), which would not count it; "
                "give the code from the manual, as in %s/event=0xNN,umask=0xNN/, " ADVICE_FOR_TABLES,
                name, (unsigned long long)config, pmu->name);
}

static int find(struct catalog *catalog, const struct pmu *pmu, const char *name, struct meaning *meaning,
                struct pmud_error *error)
{
        const struct vendor *vendor = vendor_get(catalog);
        const char *mark = strstr(name, "::"), *event = mark ? mark + 2 : name;
        struct pfm_encoding encoding;
        size_t index = 0;

        while (catalog->pmus[index] != pmu)
                index++;

        const struct binding *binding = vendor ? &vendor->bindings[index] : NULL;
        if (!binding || !binding->model || (mark && name_after(name, binding->prefix) != mark) ||
            strpbrk(event, ", ") || strstr(event, "::"))
                return 0;

        int r = encode(binding, pmu, event, &encoding, error);
        if (r <= 0)
                return r;
        r = prefer_file(catalog, binding, pmu, event, &encoding, meaning, error);
        if (r >= 0 && binding->has_placeholders)
                r = check_placeholder(pmu, name, &encoding, r > 0, error);
        if (r < 0)
                return r;
        snprintf(meaning->text, sizeof(meaning->text),
                 "config=0x%" PRIx64 ",config1=0x%" PRIx64 ",config2=0x%" PRIx64, encoding.codes[0],
                 encoding.codes[1], encoding.codes[2]);
        meaning->alias.terms = meaning->text;
        return 1;
}

struct listener {
        struct catalog *catalog;
        const struct pmu *pmu;
        catalog_visitor *visit;
        void *context;
};

static void list_event(void *context, const char *name, const char *description)
{
        const struct listener *listener = context;
        const struct pmu *pmu = listener->pmu;

        if (file_entry_find(catalog_files(listener->catalog), pmu, name, false))
                return;
        listener->visit(listener->context,
                        &(struct catalog_entry){ name, name, pmu->sources ? pmu->family : NULL, "libpfm4",
                                                 description ?: "" });
}

static void list(struct catalog *catalog, catalog_visitor *visit, void *context)
{
        const struct vendor *vendor = vendor_get(catalog);

        for (size_t i = 0; vendor && i < catalog->n_pmus; i++)
                if (vendor->bindings[i].model && catalog_first_of_family(catalog, i))
                        pfm_list(vendor->bindings[i].model, list_event,
                                 &(struct listener){ catalog, catalog->pmus[i], visit, context });
}

static bool has_prefix(const struct catalog *catalog, const char *name, const char *mark)
{
        for (size_t i = 0; i < catalog->n_pmus; i++)
                if (name_after(name, catalog->vendor->bindings[i].prefix) == mark)
                        return true;
        return name_after(name, "perf") == mark;
}

/* Appends why libpfm4 could not help with a name, if it does not know the CPU or the name's model. */
static void explain(struct catalog *catalog, const char *name, struct pmud_error *error)
{
        const struct vendor *vendor = vendor_get(catalog);
        const char *mark = strstr(name, "::");
        bool has_table = catalog_files(catalog)->has_table;

        /* Generic names have dashes; a vendor's have underscores, dots or capitals. */
        if (!strpbrk(name, "_.:ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
                return;
        if (vendor && !*vendor->unknown_cpu) {
                if (mark && !has_prefix(catalog, name, mark))
                        pmud_error_append(
                                error,
                                " (\"%.*s\" is not one of this machine's models, whose core is %s; leave out the prefix)",
                                (int)(mark - name), name, vendor->bindings[0].prefix);
                else if (!mark && !has_table)
                        pmud_error_append(
                                error,
                                " (libpfm4 spells some of perf's names otherwise; for those, " ADVICE_FOR_TABLES
                                ")");
                return;
        }
        if (has_table && !mark)
                return;
        if (vendor)
                pmud_error_append(
                        error, " (libpfm4 does not know this CPU, %s, and so has none of its vendor's names",
                        vendor->unknown_cpu);
        else
                pmud_error_append(error, " (libpfm4, which has the vendors' names, is not installed");
        pmud_error_append(error,
                          "; give the code from the manual, as in %s/event=0xNN/ or rNNNN, " ADVICE_FOR_TABLES
                          ")",
                          catalog->pmus[0]->name);
}

const struct name_source vendor_source = { find, list, .explain = explain };
