/*
 * Reads PMUs and CPU topology from sysfs. Drivers have bugs and captures are incomplete, so whatever cannot
 * be read is left out with one warning, and only a lack of memory or of file descriptors fails the whole.
 */
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/machine/internal.h"
#include "base/text.h"

static bool is_fatal(int r)
{
        return r == -ENOMEM || r == -EMFILE || r == -ENFILE;
}

/* Reads FOLDER/NAME+SUFFIX. Text that may have been cut short is an error, since it could still parse. */
static int read_attribute(int dir, const char *folder, const char *name, const char *suffix,
                          char text[ALIAS_TEXT_MAX])
{
        char path[NAME_MAX + 32];

        snprintf(path, sizeof(path), "%s/%s%s", folder, name, suffix);
        int r = pmud_file_read(dir, path, text, ALIAS_TEXT_MAX);
        if (r == -ENAMETOOLONG)
                return -ENOENT;
        return r >= ALIAS_TEXT_MAX - 1 ? -EFBIG : r;
}

static int read_cpus(int dir, const char *path, struct cpus *set)
{
        char text[CPUS_TEXT_MAX];
        int r = pmud_file_read(dir, path, text, sizeof(text));

        return r < 0 ? r : pmud_cpus_parse(set, text);
}

static int read_topology(int dir, int cpu, const char *file)
{
        char path[64];
        long value;

        snprintf(path, sizeof(path), "cpu%d/topology/%s", cpu, file);
        return pmud_file_read_long(dir, path, &value) < 0 || value < 0 || value > INT_MAX ? 0 : (int)value;
}

int sysfs_read_cpus(struct machine *machine)
{
        CLEANUP(closep) int dir = machine_open(machine, CPUS_PATH, O_DIRECTORY);
        int r = dir < 0 ? dir : read_cpus(dir, "online", &machine->online);

        if (is_fatal(r))
                return r;
        if (r < 0 && r != -ENOENT)
                machine_warn(machine, "cannot read the list of online CPUs: %s", strerror(-r));

        CPUS_FOREACH(cpu, &machine->online)
                machine->n_places = cpu + 1;
        if (!machine->n_places)
                return 0;
        machine->topology = calloc(machine->n_places, sizeof(*machine->topology));
        if (!machine->topology)
                return -ENOMEM;
        CPUS_FOREACH(cpu, &machine->online)
                machine->topology[cpu] =
                        (struct cpu_topology){ read_topology(dir, cpu, "physical_package_id"),
                                               read_topology(dir, cpu, "die_id") };
        return 0;
}

/* "config1:0-7,21". Words after config2 are well-formed, but cannot be set. */
static int parse_format(const char *text, unsigned *word, uint64_t *mask)
{
        const char *at = name_after(text, "config");
        struct cpus bits; /* the syntax is that of a list of CPUs */

        if (!at)
                return -EINVAL;
        unsigned number = *at >= '1' && *at <= '9' ? *at++ - '0' : 0;
        if (*at != ':' || pmud_cpus_parse(&bits, at + 1) < 0 || pmud_cpus_empty(&bits) ||
            pmud_cpus_next(&bits, 64) >= 0)
                return -EINVAL;
        if (number > 2)
                return 0;
        *word = number;
        CPUS_FOREACH(bit, &bits)
                *mask |= UINT64_C(1) << bit;
        return 0;
}

static int read_format(const struct machine *machine, struct pmu *pmu, int dir, const char *name)
{
        char text[ALIAS_TEXT_MAX];
        unsigned word = 0;
        uint64_t mask = 0;
        int r = read_attribute(dir, "format", name, "", text);

        if (is_fatal(r))
                return r;
        if ((r < 0 || parse_format(text, &word, &mask) < 0) && pmu->has_type)
                machine_warn(machine, "%s/format/%s: \"%.60s\" is not like config:0-7; the field is left out",
                             pmu->name, name, text);
        return pmu_add_format(pmu, name, word, mask);
}

/* Why an alias's terms can never be encoded, or NULL. */
static const char *check_terms(const struct pmu *pmu, const char *text)
{
        char copy[ALIAS_TEXT_MAX];
        struct terms terms;
        const char *bad;

        snprintf(copy, sizeof(copy), "%s", text);
        if (terms_split(copy, &terms, &bad) < 0 || terms.count == 0)
                return "is not a list of terms";
        for (size_t i = 0; i < terms.count; i++) {
                const char *value = terms.items[i].value;
                uint64_t number;

                if (!pmu_find_format(pmu, terms.items[i].name))
                        return "sets a field that the PMU does not have";
                if (value && strchr(DIGITS "-", *value) && word_to_number(value, &number) < 0)
                        return "has a value that is not a number";
        }
        return NULL;
}

static bool read_flag(int dir, const char *name, const char *suffix)
{
        char text[ALIAS_TEXT_MAX];

        return read_attribute(dir, "events", name, suffix, text) >= 0 && strcmp(text, "0") != 0;
}

static int read_alias(const struct machine *machine, struct pmu *pmu, int dir, const char *name)
{
        char terms[ALIAS_TEXT_MAX], scale[ALIAS_TEXT_MAX], unit[ALIAS_TEXT_MAX];
        struct pmu_alias alias = { .name = (char *)name, .terms = terms, .scale = 1 };

        if (name_matches("*.scale|*.unit|*.snapshot|*.per-pkg", name))
                return 0;

        int r = read_attribute(dir, "events", name, "", terms);
        if (is_fatal(r))
                return r;
        const char *problem = r < 0 ? "cannot be read in full" : check_terms(pmu, terms);

        r = read_attribute(dir, "events", name, ".scale", scale);
        if (!problem && r != -ENOENT && (r < 0 || word_to_scale(scale, &alias.scale, NULL) < 0))
                problem = "has a scale that is not a positive number";
        if (problem) {
                if (pmu->has_type)
                        machine_warn(machine, "%s/events/%s: \"%.60s\" %s; the alias is left out", pmu->name,
                                     name, terms, problem);
                return 0;
        }

        if (read_attribute(dir, "events", name, ".unit", unit) > 0)
                alias.unit = unit;
        alias.snapshot = read_flag(dir, name, ".snapshot");
        alias.per_package = read_flag(dir, name, ".per-pkg");
        return pmu_add_alias(pmu, &alias);
}

static int read_folder(const struct machine *machine, struct pmu *pmu, int dir, const char *folder, int most,
                       int (*read_one)(const struct machine *, struct pmu *, int, const char *))
{
        CLEANUP(dir_listing_clear) struct dir_listing listing = { 0 };
        int r = dir_listing_read(&listing, dir, folder);

        if (r < 0 && !is_fatal(r)) {
                machine_warn(machine, "cannot list %s/%s: %s", pmu->name, folder, strerror(-r));
                return 0;
        }
        if (listing.count > most)
                machine_warn(machine, "%s/%s has more than %d files; the rest are left out", pmu->name,
                             folder, most);
        for (int i = 0; r >= 0 && i < listing.count && i < most; i++)
                r = read_one(machine, pmu, dir, listing.entries[i]->d_name);
        return r;
}

static int read_pmu(struct machine *machine, int parent, const char *name)
{
        CLEANUP(closep) int dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        struct cpus cpus;
        long type = -1;

        if (dir < 0) {
                if (is_fatal(-errno))
                        return -errno;
                machine_warn(machine, "cannot open PMU %s: %s; it is left out", name, strerror(errno));
                return 0;
        }

        int r = read_cpus(dir, "cpumask", &cpus);
        bool has_cpumask = r != -ENOENT;
        if (!has_cpumask)
                r = read_cpus(dir, "cpus", &cpus);
        if (is_fatal(r))
                return r;
        if (r < 0 && r != -ENOENT) {
                machine_warn(machine, "%s/%s is not a list of CPUs below %d; the PMU is left out", name,
                             has_cpumask ? "cpumask" : "cpus", CPUS_MAX);
                return 0;
        }

        struct pmu *pmu = machine_add_pmu(machine, name, r == 0 && !has_cpumask);
        if (!pmu)
                return -ENOMEM;
        pmu->sources = PMU_IN_SYSFS;
        if (r == 0) {
                pmu->cpus = cpus;
                pmu->has_cpumask = has_cpumask && pmu->kind != PMU_CORE;
        }
        pmu->has_type = pmud_file_read_long(dir, "type", &type) == 0 && type >= 0 && type <= INT32_MAX;
        if (pmu->has_type)
                pmu->type = (uint32_t)type;
        else
                machine_warn(machine, "%s has no valid type file; nothing can be counted on it", name);

        pmud_file_read(dir, "identifier", pmu->identifier, sizeof(pmu->identifier));
        r = read_folder(machine, pmu, dir, "format", PMU_FORMATS_MAX, read_format);
        if (r >= 0)
                r = read_folder(machine, pmu, dir, "events", PMU_ALIASES_MAX, read_alias);
        pmu_sort_aliases(pmu);
        return r;
}

int sysfs_read_pmus(struct machine *machine)
{
        CLEANUP(closep) int dir = machine_open(machine, PMUS_PATH, O_DIRECTORY);
        CLEANUP(dir_listing_clear) struct dir_listing listing = { 0 };

        if (dir < 0)
                return dir == -ENOENT ? 0 : dir;

        int r = dir_listing_read(&listing, dir, ".");
        if (listing.count > MACHINE_PMUS_MAX)
                machine_warn(machine, "there are more than %d PMUs; the rest are left out", MACHINE_PMUS_MAX);
        for (int i = 0; r >= 0 && i < listing.count && i < MACHINE_PMUS_MAX; i++)
                r = read_pmu(machine, dir, listing.entries[i]->d_name);
        return r;
}

/* Adds a file's path and text to a hash. */
static uint64_t hash_file(uint64_t hash, int dir, const char *folder, const char *name)
{
        char path[PATH_MAX], text[CPUS_TEXT_MAX];

        snprintf(path, sizeof(path), "%s/%s", folder, name);
        hash = text_hash(hash, path);
        return pmud_file_read(dir, path, text, sizeof(text)) > 0 ? text_hash(hash, text) : hash;
}

uint64_t sysfs_fingerprint(const struct machine *machine)
{
        static const char *const files[] = { "type", "cpus", "cpumask" };
        CLEANUP(closep) int cpus = machine_open(machine, CPUS_PATH, O_DIRECTORY);
        CLEANUP(closep) int pmus = machine_open(machine, PMUS_PATH, O_DIRECTORY);
        CLEANUP(dir_listing_clear) struct dir_listing listing = { 0 };
        uint64_t hash = TEXT_HASH_START;

        if (cpus >= 0)
                hash = hash_file(hash, cpus, ".", "online");
        if (pmus < 0 || dir_listing_read(&listing, pmus, ".") < 0)
                return hash;
        for (int i = 0; i < listing.count; i++)
                for (size_t j = 0; j < ARRAY_SIZE(files); j++)
                        hash = hash_file(hash, pmus, listing.entries[i]->d_name, files[j]);
        return hash;
}
