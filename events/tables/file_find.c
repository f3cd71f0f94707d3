/* Looks a name up among the entries of the event files. */
#include "events/tables/files.h"

const struct file_entry *event_files_find(struct catalog *catalog, const char *name,
                                          const struct file_entry **end)
{
        const struct event_files *files = event_files_get(catalog);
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

bool file_entry_fits(const struct catalog *catalog, const struct file_entry *entry, const struct pmu *pmu)
{
        if (entry->pmus ? !name_matches(entry->pmus, pmu->family) && !name_matches(entry->pmus, pmu->name)
                        : pmu->kind != PMU_CORE)
                return false;
        for (size_t i = 0; i < catalog->n_cores && i < 64; i++)
                if (catalog->pmus[i] == pmu && !(entry->cores >> i & 1))
                        return false;
        return !entry->compat || regex_matches(entry->compat, pmu->identifier);
}

const struct file_entry *file_entry_find(struct catalog *catalog, const struct pmu *pmu, const char *name,
                                         bool with_class)
{
        const struct file_entry *end;

        for (const struct file_entry *entry = event_files_find(catalog, name, &end); entry != end; entry++)
                if (!entry->recipe && (entry->class || !with_class) && file_entry_fits(catalog, entry, pmu))
                        return entry;
        return NULL;
}

/* perf's tables lack bits that uncore events need, such as Broadwell's ExtSel, and libpfm4 has them. */
bool file_entry_may_lack_bits(const struct file_entry *entry, const struct pmu *pmu)
{
        return entry->mapped && pmu->kind != PMU_CORE;
}

int file_entry_fail(const struct file_entry *entry, struct pmud_error *error)
{
        return fail_unknown(error,
                            "unknown event \"%s\": its entry in an event file is left out, since %s; "
                            "correct that file, or give the code from the manual, as in PMU/event=0xNN/",
                            entry->alias.name, entry->problem);
}
