#include <inttypes.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/text.h"
#include "client/report/addresses.h"
#include "client/report/objects.h"
#include "client/report/regions.h"

#define MAX_KNOWN 256

enum known_kind {
        KNOWN_LOCK,
        KNOWN_FD,
        KNOWN_CGROUP,
        KNOWN_TOKEN,
};

/* The result of one look-up. */
struct known {
        enum known_kind kind;
        uint64_t key;
        char object[sizeof((struct place){ 0 }.object)];
        struct named_thread thread;
};

/* What has been looked up for one file's process. */
struct place_names {
        struct address_space space;
        struct known *known;
        size_t n_known, n_replaced;
};

static bool is_same_thread(const struct named_thread *a, const struct named_thread *b)
{
        return a->pid == b->pid && a->tid == b->tid && a->is_foreign == b->is_foreign &&
               (a->tid || strcmp(a->name, b->name) == 0);
}

static bool is_same(const struct place *a, const struct place *b)
{
        return a->cause == b->cause && !((a->flags ^ b->flags) & PLACE_KINDS) &&
               stack_is_same_code(a->stack, b->stack) && strcmp(a->call, b->call) == 0 &&
               strcmp(a->object, b->object) == 0 &&
               (a->cause == PMUD_CAUSE_BLOCKED || is_same_thread(&a->thread, &b->thread));
}

/* A timer that ends the longest wait must not hide who ended the others. */
static void merge(struct place *place, const struct place *more)
{
        bool is_longer = more->longest > place->longest;

        place->flags |=
                more->flags | (is_same_thread(&place->thread, &more->thread) ? 0 : PMUD_PLACE_OTHER_WAKERS);
        if (!named_thread_is_set(&place->thread) || (is_longer && named_thread_is_set(&more->thread)))
                place->thread = more->thread;
        if (is_longer) {
                place->longest = more->longest;
                place->stack = more->stack;
        }
        add_saturating(&place->excess, more->excess);
        add_saturating(&place->count, more->count);
}

int places_add(struct places *places, const struct place *more)
{
        struct place place = *more;
        size_t at = 0;

        if (more->excess == 0)
                return 0;
        while (at < places->count && !is_same(&places->list[at], more))
                at++;
        if (at < places->count)
                merge(&place, &places->list[at]);
        else if (at < MAX_PLACES && !APPEND(places->list, places->count))
                return -ENOMEM;
        else if (at == MAX_PLACES && places->list[--at].excess >= more->excess)
                return 0;
        for (; at > 0 && places->list[at - 1].excess < place.excess; at--)
                places->list[at] = places->list[at - 1];
        places->list[at] = place;
        return 0;
}

void places_take_stackless(struct places *places, const struct place *like)
{
        struct place left = *like;
        size_t at = 0;

        left.stack = NULL;
        while (at < places->count && !is_same(&places->list[at], &left))
                at++;
        if (at == places->count || like->excess == 0)
                return;

        left = places->list[at];
        memmove(&places->list[at], &places->list[at + 1], (--places->count - at) * sizeof(left));
        /* The two are measured apart, so a small rest is only rounding. */
        if (left.excess - left.excess / 100 <= like->excess)
                return;
        left.excess -= like->excess;
        left.count = left.count > like->count ? left.count - like->count : 1;
        left.longest = MIN(left.longest, left.excess);
        places_add(places, &left);
}

static int compare_stack_totals(const void *left, const void *right)
{
        const struct stack_total *a = left, *b = right;

        return COMPARE((uintptr_t)a->stack, (uintptr_t)b->stack) ?: COMPARE(a->cause, b->cause) ?: strcmp(a->call, b->call);
}

static int compare_largest_first(const void *left, const void *right)
{
        const struct stack_total *a = left, *b = right;

        return COMPARE(b->excess, a->excess);
}

/* Where that total is, or would go. */
static size_t find_stack_total(const struct stack_totals *totals, const struct stack_total *like)
{
        size_t low = 0, high = totals->count;

        while (low < high) {
                size_t middle = low + (high - low) / 2;

                if (compare_stack_totals(&totals->list[middle], like) < 0)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low;
}

int stack_totals_add(struct stack_totals *totals, const struct stack_total *more)
{
        size_t at = find_stack_total(totals, more);

        if (!more->stack || more->excess == 0)
                return 0;
        if (at < totals->count && compare_stack_totals(&totals->list[at], more) == 0) {
                add_saturating(&totals->list[at].excess, more->excess);
                return 0;
        }
        if (totals->count == MAX_STACK_TOTALS) {
                qsort(totals->list, totals->count, sizeof(*more), compare_largest_first);
                totals->count /= 2;
                qsort(totals->list, totals->count, sizeof(*more), compare_stack_totals);
                at = find_stack_total(totals, more);
        }
        if (!APPEND(totals->list, totals->count))
                return -ENOMEM;
        memmove(totals->list + at + 1, totals->list + at, (totals->count - 1 - at) * sizeof(*more));
        totals->list[at] = *more;
        return 0;
}

struct timeline *timeline_new(size_t n_steps)
{
        n_steps = MIN(n_steps, MAX_TIMELINE_STEPS);

        struct timeline *timeline = calloc(1, sizeof(*timeline) + n_steps * sizeof(*timeline->steps));
        if (timeline) {
                timeline->references = 1;
                timeline->n_steps = n_steps;
        }
        return timeline;
}

struct timeline *timeline_ref(struct timeline *timeline)
{
        if (timeline)
                timeline->references++;
        return timeline;
}

void timeline_unref(struct timeline *timeline)
{
        if (timeline && --timeline->references == 0)
                free(timeline);
}

/* NULL without memory. */
static struct place_names *names_of(struct mapped_file *file)
{
        if (!file->names && (file->names = calloc(1, sizeof(*file->names))))
                file->names->space = (struct address_space){ file->target.pid, file->inode };
        return file->names;
}

struct address_space *place_names_space(struct mapped_file *file)
{
        return names_of(file) ? &file->names->space : NULL;
}

void place_names_free(struct place_names *names)
{
        if (!names)
                return;
        address_space_clear(&names->space);
        free(names->known);
        free(names);
}

/* Returns the earlier result, or an empty one to fill in, and says which. NULL without memory. */
static struct known *recall(struct mapped_file *file, enum known_kind kind, uint64_t key, bool *is_new)
{
        struct place_names *names = names_of(file);

        *is_new = false;
        if (!names)
                return NULL;
        for (size_t i = 0; i < names->n_known; i++)
                if (names->known[i].kind == kind && names->known[i].key == key)
                        return &names->known[i];

        struct known *known = names->n_known < MAX_KNOWN ? APPEND(names->known, names->n_known)
                                                         : &names->known[names->n_replaced++ % MAX_KNOWN];
        if (known)
                *known = (struct known){ kind, key };
        *is_new = known;
        return known;
}

/*
 * CPython's global lock is two mutexes and two conditions within this variable. No other futex lies there:
 * a thread waits for the runtime's other locks on a semaphore, which is on the heap or on its own stack.
 */
static bool is_in_python_runtime(const char *symbol)
{
        return strncmp(symbol, "_PyRuntime+", strlen("_PyRuntime+")) == 0;
}

static void name_lock(struct place *place, struct mapped_file *file, uint64_t address)
{
        bool is_new;
        struct known *known = recall(file, KNOWN_LOCK, address, &is_new);

        if (is_new) {
                address_space_refresh(&file->names->space);
                address_space_name(&file->names->space, address, known->object, sizeof(known->object));
                if (is_in_python_runtime(known->object))
                        text_copy(known->object, sizeof(known->object), INTERPRETER_LOCK);
        }
        if (known && known->object[0])
                text_copy(place->object, sizeof(place->object), known->object);
        else
                snprintf(place->object, sizeof(place->object), "%#" PRIx64, address);
}

static void name_fd(struct place *place, struct mapped_file *file, const struct pmud_place_total *raw)
{
        uint32_t fd = (uint32_t)raw->place.object, inode = raw->place.inode;
        bool is_new;
        struct known *known = recall(file, KNOWN_FD, (uint64_t)inode << 32 | fd, &is_new);

        /* File systems use an inode's number again, so a path is checked each time. */
        if (known && inode != 0 && (is_new || known->object[0] == '/') &&
            fd_name(file->target.pid, fd, inode, raw->since_ns, known->object, sizeof(known->object)) ==
                    -ESTALE)
                known->object[0] = '\0';
        if (known && known->object[0])
                text_copy(place->object, sizeof(place->object), known->object);
        else
                snprintf(place->object, sizeof(place->object), "fd %" PRIu32, fd);
}

static void name_cgroup(struct place *place, struct mapped_file *file, uint64_t id)
{
        bool is_new;
        struct known *known = recall(file, KNOWN_CGROUP, id, &is_new);

        if (is_new)
                cgroup_name(file->target.pid, id, known->object, sizeof(known->object));
        if (known && known->object[0])
                text_copy(place->object, sizeof(place->object), known->object);
        else
                snprintf(place->object, sizeof(place->object), "cgroup %" PRIu64, id);
}

static void name_thread(struct named_thread *thread, struct mapped_file *file,
                        const struct pmud_place_thread *raw)
{
        uint64_t token;
        bool is_new;

        if (raw->tid != 0) {
                /* Of a container's ids, only those of the process's own threads can be translated. */
                thread->tid = mapped_file_thread(file, raw->tid);
                thread->pid = !file->is_nested ? raw->pid : thread->tid ? file->target.pid : 0;
                text_copy(thread->name, sizeof(thread->name), raw->name);
                return;
        }
        memcpy(&token, raw->name, sizeof(token));

        struct known *known = token ? recall(file, KNOWN_TOKEN, token, &is_new) : NULL;
        if (known && is_new && file->set->resolve)
                file->set->resolve(file->set->socket, token, &known->thread);
        if (known)
                *thread = known->thread;
        thread->is_foreign = token != 0;
}

static void name_blocking(struct place *place, struct mapped_file *file, const struct pmud_place_total *raw)
{
        /* A 32-bit program on a 64-bit machine has other numbers. */
        bool has_our_calls = (raw->place.flags & PMUD_PLACE_32_BIT) == PLACE_OWN_WIDTH;
        const char *call = has_our_calls ? call_name(raw->place.call) : NULL;

        if (call)
                text_copy(place->call, sizeof(place->call), call);
        else if (raw->place.call != PMUD_NO_CALL)
                snprintf(place->call, sizeof(place->call), "system call %u", raw->place.call);

        place->flags = raw->place.flags & (PMUD_PLACE_IN_FAULT | PMUD_PLACE_OTHER_WAKERS);
        if (raw->place.flags & PMUD_PLACE_LOCK) {
                place->flags |= PMUD_PLACE_LOCK;
                name_lock(place, file, raw->place.object);
                /* These spans are counted at another of its futexes. */
                if (place_is_interpreter_lock(place) && (raw->place.flags & PMUD_PLACE_BESIDE_LOCK))
                        place->count = 0;
        } else if (raw->place.flags & PMUD_PLACE_FD)
                name_fd(place, file, raw);
}

void place_name(struct place *ret, struct mapped_file *file, const struct pmud_place_total *raw)
{
        enum pmud_cause cause = raw->place.cause;
        bool is_wait = cause >= PMUD_CAUSE_PREEMPTED && cause <= PMUD_CAUSE_BLOCKED;
        bool is_collection = (raw->place.flags & PMUD_PLACE_COLLECTION) &&
                             cause >= PMUD_CAUSE_MORE_INSTRUCTIONS && cause <= PMUD_CAUSE_ON_CPU;

        *ret = (struct place){ 0 };
        if (!file->set->with_places || raw->place.excess == 0 || !(is_wait || is_collection))
                return;

        *ret = (struct place){ cause, raw->place.flags & PMUD_PLACE_LATE, raw->place.excess, raw->count,
                               MIN(raw->longest, raw->place.excess) };
        if (is_collection) {
                ret->flags = PMUD_PLACE_COLLECTION;
                text_copy(ret->object, sizeof(ret->object), COLLECTION);
                return;
        }
        if (cause == PMUD_CAUSE_BLOCKED)
                name_blocking(ret, file, raw);
        if (cause != PMUD_CAUSE_THROTTLED)
                name_thread(&ret->thread, file, &raw->place.thread);
        else if (raw->place.object != 0)
                name_cgroup(ret, file, raw->place.object);
}

void place_name_of_span(struct place ret[PMUD_SPAN_PLACES], struct mapped_file *file,
                        const struct pmud_slow_span *span)
{
        for (unsigned i = 0; i < PMUD_SPAN_PLACES; i++)
                place_name(&ret[i], file,
                           &(struct pmud_place_total){ span->places[i], 1, span->places[i].excess,
                                                       span->time_ns });
}

void places_join_of_span(struct place places[PMUD_SPAN_PLACES])
{
        _Static_assert(PMUD_SPAN_PLACES == 2, "only two are compared");

        if (!place_is_interpreter_lock(&places[0]) || !place_is_interpreter_lock(&places[1]))
                return;
        merge(&places[0], &places[1]);
        places[0].count = 1;
        places[0].longest = places[0].excess;
        places[1] = (struct place){ 0 };
}

void places_raise_longest(struct places *places, const struct place *of_span)
{
        for (size_t i = 0; place_is_interpreter_lock(of_span) && i < places->count; i++) {
                struct place *place = &places->list[i];

                if (is_same(place, of_span))
                        place->longest = MAX(place->longest, MIN(of_span->excess, place->excess));
        }
}

static void prepare_region(const struct region *region)
{
        struct place unused[PMUD_SPAN_PLACES];
        struct slow_reading slow;

        region_read_all_slow(region, &slow);
        for (unsigned i = 0; i < FIRST_SPANS; i++)
                place_name_of_span(unused, region->file, &slow.kept.first[i].head);
        for (unsigned i = 0; i < slow.kept.n_spans; i++)
                place_name_of_span(unused, region->file, &slow.kept.spans[i].head);
        for (unsigned i = 0; i < PMUD_PLACES; i++)
                place_name(unused, region->file, &slow.kept.places[i]);
}

void place_names_prepare(struct region_set *set, bool all)
{
        for (size_t i = 0; i < set->n_files; i++) {
                struct mapped_file *file = set->files[i];

                if (file->ended || (file->names && !all) || !names_of(file))
                        continue;
                address_space_refresh(&file->names->space);
                if (all && mapped_file_refresh(file, set) == 0)
                        for (size_t j = 0; j < file->n_regions; j++)
                                prepare_region(file->regions[j]);
        }
}
