#include <dirent.h>
#include <inttypes.h>
#include <limits.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/addresses.h"
#include "client/report/modules.h"
#include "client/report/unwind.h"

#define DELETED " (deleted)"
#define MAX_MAPPINGS 8192
#define RETRY_FACTOR 20 /* reads of the mappings that find nothing new take at most 1/20 of the time */

/* A range of the process that has code. */
struct code_mapping {
        uint64_t start, end, bias;
        struct module *module;       /* NULL for code that was made at run time */
        uint64_t path_hash, version; /* of its path as /proc gives it, and module_version() */
        bool is_unmapped;            /* it is kept for captures from before that */
};

/* Parses a line of /proc/PID/maps, and returns the hash of its path. */
static uint64_t parse_range(char *line, struct mapped_range *ret)
{
        char *rest = line;

        line[strcspn(line, "\n")] = '\0';
        ret->start = strtoull(strsep(&rest, "-"), NULL, 16);
        ret->end = strtoull(strsep(&rest, " ") ?: "", NULL, 16);
        ret->is_code = strchr(strsep(&rest, " ") ?: "", 'x');
        ret->offset = strtoull(strsep(&rest, " ") ?: "", NULL, 16);
        ret->device = strtoull(strsep(&rest, ":") ?: "", NULL, 16) << 32;
        ret->device |= strtoull(strsep(&rest, " ") ?: "", NULL, 16);
        ret->inode = strtoull(strsep(&rest, " ") ?: "", NULL, 10);
        ret->path = rest ? rest + strspn(rest, " ") : "";

        uint64_t hash = text_hash(TEXT_HASH_START, ret->path);
        size_t length = rest ? strlen(rest) : 0;
        if (length > strlen(DELETED) && strcmp(rest + length - strlen(DELETED), DELETED) == 0)
                rest[length - strlen(DELETED)] = '\0';
        return hash;
}

static void add_mapping(struct address_space *space, const struct mapped_range *range, uint64_t path_hash)
{
        struct code_mapping *mapping =
                space->n_mappings < MAX_MAPPINGS ? APPEND(space->mappings, space->n_mappings) : NULL;

        if (!mapping)
                return;
        *mapping = (struct code_mapping){ range->start, range->end, .path_hash = path_hash };
        if ((range->inode != 0 || strcmp(range->path, VDSO_PATH) == 0) &&
            (mapping->module = module_get(range))) {
                mapping->bias = module_bias(mapping->module, range);
                mapping->version = module_version(mapping->module);
        }
}

/* Fills in an empty space. Fails with -ESRCH if the thread has gone, or does not map the file of regions. */
static int read_mappings_of(struct address_space *space, uint32_t tid)
{
        struct mapped_range range = { space->tid = tid };
        CLEANUP(freep) char *line = NULL;
        bool is_same_process = false;
        size_t room = 0;
        char path[32];

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/maps", tid);

        CLEANUP(fclosep) FILE *file = fopen(path, "re");
        if (!file)
                return errno == ENOENT ? -ESRCH : -errno;
        while (getline(&line, &room, file) > 0) {
                uint64_t path_hash = parse_range(line, &range);

                is_same_process |=
                        range.inode == space->region_file && strncmp(range.path, "/memfd:", 7) == 0;
                space->highest = range.end - 1;
                if (range.is_code)
                        add_mapping(space, &range, path_hash);
        }
        return is_same_process ? 0 : -ESRCH;
}

/* A main thread that has ended shows no mappings, but the other threads do. */
static int read_mappings(struct address_space *space)
{
        int r = read_mappings_of(space, space->pid);
        char path[32];

        snprintf(path, sizeof(path), "/proc/%" PRIu32 "/task", space->pid);

        CLEANUP(closedirp) DIR *threads = space->highest ? NULL : opendir(path);
        for (const struct dirent *entry; threads && !space->highest && (entry = readdir(threads));)
                if (entry->d_name[0] != '.')
                        r = read_mappings_of(space, strtoul(entry->d_name, NULL, 10));
        return r;
}

/* Ranges that overlap are equal. */
static int compare_mappings(const void *left, const void *right)
{
        const struct code_mapping *a = left, *b = right;

        return (a->start >= b->end) - (a->end <= b->start);
}

static struct code_mapping *find_mapping(struct code_mapping *mappings, size_t count, uint64_t start,
                                         uint64_t end)
{
        struct code_mapping key = { start, end };

        return count > 0 ? bsearch(&key, mappings, count, sizeof(key), compare_mappings) : NULL;
}

/* Moves over the old mappings of files that nothing has replaced. */
static void keep_old_mappings(struct address_space *space, struct address_space *old)
{
        size_t n_current = space->n_mappings;

        for (size_t i = 0; i < old->n_mappings; i++) {
                struct code_mapping *was = &old->mappings[i], *kept;

                if (was->module && !find_mapping(space->mappings, n_current, was->start, was->end) &&
                    space->n_mappings < MAX_MAPPINGS && (kept = APPEND(space->mappings, space->n_mappings))) {
                        *kept = *was;
                        kept->is_unmapped = true;
                        was->module = NULL;
                }
        }
        if (space->n_mappings > n_current)
                qsort(space->mappings, space->n_mappings, sizeof(*space->mappings), compare_mappings);
}

void address_space_refresh(struct address_space *space)
{
        struct address_space fresh = { space->pid, space->region_file };
        int result = space->has_ended ? -ESRCH : read_mappings(&fresh);

        if (result < 0) {
                space->has_ended = result == -ESRCH && space->n_mappings > 0;
                address_space_clear(&fresh);
                return;
        }
        keep_old_mappings(&fresh, space);
        fresh.has_unwound = space->has_unwound;
        address_space_clear(space);
        *space = fresh;
}

bool address_space_name(const struct address_space *space, uint64_t address, char *buffer, size_t size)
{
        const struct code_mapping *mapping = NULL;
        uint64_t offset;

        /* A module's variables follow its code. */
        for (size_t i = 0; i < space->n_mappings && space->mappings[i].start <= address; i++)
                if (space->mappings[i].module && !space->mappings[i].is_unmapped)
                        mapping = &space->mappings[i];

        const char *symbol =
                mapping ? module_symbol(mapping->module, address - mapping->bias, &offset) : NULL;
        CLEANUP(freep) char *name = symbol ? symbol_readable(symbol) : NULL;
        if (!name)
                return false;
        text_copy(buffer, size, name);
        if (offset > 0)
                pmud_text_join(buffer, size, "+", "%#" PRIx64, offset);
        return true;
}

/* The frames of a capture before they have names, innermost first. */
struct walk {
        struct step {
                const struct code_mapping *mapping; /* or NULL */
                uint64_t address;
                bool is_signal;
        } steps[MAX_STACK_DEPTH];
        size_t n_steps, n_frames;
        bool is_whole;
        bool met_unknown; /* an address that had no mapping when we last looked, or a stale module */
};

static bool is_vdso(const struct code_mapping *mapping)
{
        return mapping && mapping->module && strcmp(mapping->module->path, VDSO_PATH) == 0;
}

static bool is_at_signal_return(const struct address_space *space, const struct unwinder *unwinder)
{
        const char *wanted = unwind_signal_return_symbol(unwinder);
        const struct code_mapping *mapping =
                wanted ? find_mapping(space->mappings, space->n_mappings, unwinder->pc, unwinder->pc + 1)
                       : NULL;
        const struct code_site *site =
                is_vdso(mapping) ? module_site(mapping->module, unwinder->pc - mapping->bias) : NULL;

        return site && strcmp(site->frames[0].function ?: "", wanted) == 0;
}

/* False if there is no room, beside that for the mark of a cut stack. */
static bool add_step(struct walk *walk, struct step step, size_t n_frames)
{
        if (walk->n_frames + n_frames >= MAX_STACK_DEPTH)
                return false;
        walk->n_frames += n_frames;
        walk->steps[walk->n_steps++] = step;
        return true;
}

/* Adds the unwinder's frame to the walk, and moves on to its caller. */
static enum unwind_result take_step(const struct address_space *space, struct unwinder *unwinder,
                                    struct walk *walk)
{
        /* A return address may belong to the next line or function, so the byte before it is looked up. */
        uint64_t address = unwinder->pc - unwinder->is_return_address;
        const struct code_mapping *mapping =
                find_mapping(space->mappings, space->n_mappings, address, address + 1);
        struct step step = { mapping, address };

        if (is_at_signal_return(space, unwinder))
                return add_step(walk, (struct step){ .is_signal = true }, 1) ? unwind_signal_return(unwinder)
                                                                             : UNWIND_CUT;

        walk->met_unknown |= !mapping || mapping->is_unmapped;
        if (!mapping || !mapping->module) {
                if (mapping || !unwinder->is_return_address)
                        add_step(walk, step, 1);
                return UNWIND_CUT;
        }

        const struct code_site *site = module_site(mapping->module, address - mapping->bias);
        if (!site)
                return UNWIND_CUT;
        walk->met_unknown |= mapping->module->is_stale;
        if (site->rules)
                dwarf_frame_info(site->rules, NULL, NULL, &step.is_signal);
        /* A stub is shown as the call that it serves. */
        if (!(site->is_stub && !unwinder->is_return_address) && !add_step(walk, step, site->n_frames))
                return UNWIND_CUT;
        if (site->rules)
                return unwind_by_rules(unwinder, site->rules);
        if (site->is_stub)
                return unwind_stub(unwinder);
        return is_vdso(mapping) ? unwind_vdso(unwinder, mapping->start, mapping->end) : UNWIND_CUT;
}

/* False if the capture has no stack. */
static bool walk_stack(const struct address_space *space, const struct stack_capture *capture,
                       struct walk *ret)
{
        enum unwind_result result = UNWIND_CALLER;
        struct unwinder unwinder;

        ret->n_steps = ret->n_frames = 0;
        ret->met_unknown = false;
        if (!unwind_start(&unwinder, capture, space->highest ?: UINT64_MAX))
                return false;
        for (unsigned i = 0; i < MAX_STACK_DEPTH && result == UNWIND_CALLER; i++)
                result = take_step(space, &unwinder, ret);
        ret->is_whole = result == UNWIND_OUTERMOST;
        return true;
}

static const struct stack_frame *name_walk(const struct walk *walk)
{
        const struct stack_frame *stack = NULL;

        if (walk->n_steps == 0 ||
            (!walk->is_whole && !(stack = stack_frame_get(&(struct stack_frame){ .is_cut = true }))))
                return NULL;
        for (const struct step *step = walk->steps + walk->n_steps; step > walk->steps;) {
                const struct code_mapping *mapping = (--step)->mapping;

                if (step->is_signal) {
                        stack = stack_frame_get(&(struct stack_frame){ stack, SIGNAL_FRAME });
                } else if (mapping && mapping->module) {
                        struct code_site *site = module_site(mapping->module, step->address - mapping->bias);

                        stack = site ? code_site_stack(site, stack) : NULL;
                } else {
                        stack = stack_frame_get(&(struct stack_frame){ stack, .offset = step->address });
                }
                if (!stack)
                        return NULL;
        }
        return stack;
}

/* After dlclose(3), the next library often gets the same addresses. This costs far less than all mappings. */
static bool has_changed(const struct address_space *space, const struct code_mapping *mapping)
{
        char link[80], path[PATH_MAX + sizeof(DELETED)];

        snprintf(link, sizeof(link), "/proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, space->tid,
                 mapping->start, mapping->end);

        ssize_t length = readlink(link, path, sizeof(path) - 1);
        if (length < 0)
                return errno == ENOENT;
        path[length] = '\0';
        return text_hash(TEXT_HASH_START, path) != mapping->path_hash ||
               module_version(mapping->module) != mapping->version;
}

static bool met_changed(const struct address_space *space, const struct walk *walk)
{
        const struct code_mapping *checked = NULL;

        for (size_t i = 0; i < walk->n_steps; i++) {
                const struct code_mapping *mapping = walk->steps[i].mapping;

                if (!mapping || mapping == checked || !mapping->module || mapping->module->is_permanent ||
                    mapping->is_unmapped)
                        continue;
                if (has_changed(space, mapping))
                        return true;
                checked = mapping;
        }
        return false;
}

const struct stack_frame *address_space_unwind(struct address_space *space,
                                               const struct stack_capture *capture)
{
        struct walk walk;

        /* The first walk reads the C library's tables, and a short command may end before it looks any
         * further. */
        if (!space->has_unwound)
                address_space_refresh(space);
        space->has_unwound = true;
        if (!walk_stack(space, capture, &walk))
                return NULL;

        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
        if (space->has_ended ||
            !((walk.met_unknown && start_ns >= space->retry_ns) || met_changed(space, &walk)))
                return space->n_mappings > 0 ? name_walk(&walk) : NULL;

        /* The capture may be older than the change. It is taken to be, if only the old mappings explain all
         * of it. */
        const struct stack_frame *before = walk.is_whole ? name_walk(&walk) : NULL;
        start_ns = clock_ns(CLOCK_MONOTONIC);
        address_space_refresh(space);

        uint64_t end_ns = clock_ns(CLOCK_MONOTONIC);
        walk_stack(space, capture, &walk);
        if (walk.met_unknown)
                space->retry_ns = end_ns + RETRY_FACTOR * (end_ns - start_ns);
        if (before && !walk.is_whole)
                return before;
        return space->n_mappings > 0 ? name_walk(&walk) : NULL;
}

void address_space_clear(struct address_space *space)
{
        for (size_t i = 0; i < space->n_mappings; i++)
                module_put(space->mappings[i].module);
        free(space->mappings);
        *space = (struct address_space){ space->pid, space->region_file };
}
