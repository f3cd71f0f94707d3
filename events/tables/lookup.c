/* Looks names up among the loaded entries and definitions. */
#include <regex.h>
#include <string.h>

#include "events/tables/tables.h"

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

const struct file_entry *event_files_find(const struct event_files *files, const char *name,
                                          const struct file_entry **end)
{

        size_t low = 0, high = files->count;

        while (low < high) {
                size_t middle = low + (high - low) / 2;

                if (name_compare(files->entries[middle].alias.name, name) < 0)
                        low = middle + 1;
                else
                        high = middle;
        }
        while (high < files->count && name_is(files->entries[high].alias.name, name))
                high++;
        *end = low == high ? NULL : &files->entries[high];
        return low == high ? NULL : &files->entries[low];
}

bool file_entry_fits(const struct event_files *files, const struct file_entry *entry, const struct pmu *pmu)
{
        if (entry->pmus ? !name_matches(entry->pmus, pmu->family) && !name_matches(entry->pmus, pmu->name)
                        : pmu->kind != PMU_CORE)
                return false;
        for (size_t i = 0; i < files->n_cores && i < 64; i++)
                if (files->cores[i] == pmu && !(entry->cores >> i & 1))
                        return false;
        return !entry->compat || regex_matches(entry->compat, pmu->identifier);
}

const struct file_entry *file_entry_find(const struct event_files *files, const struct pmu *pmu,
                                         const char *name, bool with_class)
{
        const struct file_entry *end;

        for (const struct file_entry *entry = event_files_find(files, name, &end); entry != end; entry++)
                if (!entry->recipe && (entry->class || !with_class) && file_entry_fits(files, entry, pmu))
                        return entry;
        return NULL;
}

/* perf's tables lack bits that uncore events need, such as Broadwell's ExtSel, and libpfm4 has them. */
bool file_entry_may_lack_bits(const struct file_entry *entry, const struct pmu *pmu)
{
        return entry->from_perf && pmu->kind != PMU_CORE;
}

int file_entry_fail(const struct file_entry *entry, struct pmud_error *error)
{
        return pmud_fail(error, -ENOENT, "unknown-event",
                         "unknown event \"%s\": its entry in an event file is left out, since %s; "
                         "correct that file, or give the code from the manual, as in PMU/event=0xNN/",
                         entry->alias.name, entry->problem);
}

static bool is_spelt(const char *name, size_t length, const char *typed, bool exact)
{
        for (size_t i = 0; i < length; i++)
                if (name[i] != typed[i] &&
                    (exact || !typed[i] ||
                     (name_fold(name[i]) != name_fold(typed[i]) && (name[i] != '_' || typed[i] != '-'))))
                        return false;
        return !typed[length];
}

static bool is_in_group(const struct metric_definition *definition, const char *typed, bool exact)
{
        for (const char *group = definition->groups ?: ""; *group; group += *group == ';') {
                size_t length = strcspn(group += strspn(group, BLANKS), ";");
                const char *next = group + length;

                while (length > 0 && strchr(BLANKS, group[length - 1]))
                        length--;
                if (length > 0 && is_spelt(group, length, typed, exact))
                        return true;
                group = next;
        }
        return false;
}

bool metric_definition_matches(const struct metric_definition *definition, const char *typed,
                               struct metric_match match, const struct pmu *core)
{
        if (core && definition->core && definition->core != core)
                return false;
        return match.as_group ? is_in_group(definition, typed, match.exact)
                              : is_spelt(definition->name, strlen(definition->name), typed, match.exact);
}

/* Where each kind of core has its own definition, a bare name means that of the kind with the first CPU. */
static bool goes_before(const struct metric_definition *a, const struct metric_definition *b, bool perf_first)
{
        if (!a->unavailable != !b->unavailable)
                return !a->unavailable;
        if (a->from_perf != b->from_perf)
                return a->from_perf == perf_first;
        return a->core && b->core &&
               (unsigned)pmud_cpus_next(&a->core->cpus, 0) < (unsigned)pmud_cpus_next(&b->core->cpus, 0);
}

const struct metric_definition *metric_definition_best(const struct event_files *files, const char *typed,
                                                       struct metric_match match, const struct pmu *core,
                                                       bool perf_first)
{
        const struct metric_definition *best = NULL;

        for (size_t i = 0; i < files->n_metrics; i++)
                if (metric_definition_matches(&files->metrics[i], typed, match, core) &&
                    (!best || goes_before(&files->metrics[i], best, perf_first)))
                        best = &files->metrics[i];
        return best;
}

/*
 * A metric goes before a group, but an exact spelling before both: Power is Intel's group, and power is
 * pmud's metric. The operator's and pmud's definitions go before perf's, so that `ipc` is the same
 * everywhere.
 */
const struct metric_definition *metric_definition_find(const struct event_files *files, const char *typed,
                                                       const struct pmu *core, struct metric_match *match)
{
        static const struct metric_match order[] = {
                { false, true }, { true, true }, { false, false }, { true, false }
        };
        const struct metric_definition *unavailable = NULL;

        for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
                const struct metric_definition *found =
                        metric_definition_best(files, typed, order[i], core, false);

                *match = order[i];
                if (found && !found->unavailable)
                        return found;
                unavailable = unavailable ?: found;
        }
        *match = order[0];
        return unavailable;
}
