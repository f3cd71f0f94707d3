/* The places at which slow spans lost their time, in words and in JSON. */
#include <inttypes.h>

#include "base/text.h"
#include "client/pmuctl/output/internal.h"

static const struct column place_columns[] = {
        { "cause" }, { "excess" }, { "count" }, { "longest" }, PLACE_DETAIL_COLUMNS
};
static const struct column thread_columns[] = { { "pid" }, { "tid" }, { "name" } };

/* "thread flusher" within the process `own`, and "gzip (pid 812)" outside it. */
static void add_thread(char *buffer, size_t size, const struct named_thread *thread, uint32_t own)
{
        if (!thread->name[0] && !thread->tid)
                pmud_text_join(buffer, size, " ", "a process that you may not see");
        else if (own != 0 && thread->pid == own)
                pmud_text_join(buffer, size, " ", "thread %s (%" PRIu32 ")", thread->name, thread->tid);
        else if (thread->pid)
                pmud_text_join(buffer, size, " ", "%s (pid %" PRIu32 ")", thread->name, thread->pid);
        else
                pmud_text_join(buffer, size, " ", "%s", thread->name);
}

static void add_blocking(char *buffer, size_t size, const struct place *place, uint32_t own)
{
        bool is_lock = place->flags & PMUD_PLACE_LOCK;

        if (is_lock)
                snprintf(buffer, size, "on %s%s", strncmp(place->object, "0x", 2) == 0 ? "the lock at " : "",
                         place->object);
        else if (place->flags & PMUD_PLACE_IN_FAULT)
                snprintf(buffer, size, "in a page fault%s%s", place->call[0] ? " in " : "", place->call);
        else
                snprintf(buffer, size, "in %s%s%s", place->call[0] ? place->call : "the kernel",
                         place->object[0] ? " on " : "", place->object);
        if (!named_thread_is_set(&place->thread))
                return;
        pmud_text_join(buffer, size, ", ", is_lock ? "which" : "until");
        add_thread(buffer, size, &place->thread, own);
        pmud_text_join(buffer, size, " ", "%s%s", place->flags & PMUD_PLACE_OTHER_WAKERS ? "or another " : "",
                       place_is_interpreter_lock(place) ? "held"
                       : is_lock                        ? "released"
                                                        : "woke it");
}

char *place_describe(const struct place *place, const struct row *row, char *buffer, size_t size)
{
        if (place->cause == PMUD_CAUSE_BLOCKED)
                add_blocking(buffer, size, place, row->target.pid);
        else if (place->flags & PMUD_PLACE_COLLECTION)
                text_copy(buffer, size, "in " COLLECTION);
        else if (!cause_is_waiting(place->cause))
                snprintf(buffer, size, "%s%s", place->call[0] ? "in " : "", place->call);
        else if (place->cause == PMUD_CAUSE_THROTTLED)
                snprintf(buffer, size, "by the limit of %s", place->object[0] ? place->object : "a cgroup");
        else if (named_thread_is_set(&place->thread)) {
                text_copy(buffer, size, "by");
                add_thread(buffer, size, &place->thread, row->target.pid);
        } else
                text_copy(buffer, size, "with no known rival");

        if (place->flags & PMUD_PLACE_LATE)
                pmud_text_join(buffer, size, ", ", "before the span began");
        return buffer;
}

static void table_thread(struct table *table, bool applies, const struct named_thread *thread)
{
        if (!applies || !named_thread_is_set(thread)) {
                table_null(table);
                return;
        }

        CLEANUP(table_freep) struct table *object = TABLE(TABLE_RECORD, thread_columns);
        table_uint_if(object, thread->pid != 0, thread->pid);
        table_uint_if(object, thread->tid != 0, thread->tid);
        table_text(object, unless_empty(thread->name));
        table_nest(table, object);
}

void table_place_details(struct table *table, const struct place *place)
{
        bool is_blocked = place->cause == PMUD_CAUSE_BLOCKED,
             is_throttled = place->cause == PMUD_CAUSE_THROTTLED;

        table_bool(table, place->flags & PMUD_PLACE_LATE);
        table_text(table, unless_empty(place->call));
        table_text(table, is_throttled ? NULL : unless_empty(place->object));
        table_bool(table, place->flags & PMUD_PLACE_IN_FAULT);
        table_thread(table, is_blocked, &place->thread);
        table_bool(table, place->flags & PMUD_PLACE_OTHER_WAKERS);
        table_thread(table, !is_blocked, &place->thread);
        table_text(table, is_throttled ? unless_empty(place->object) : NULL);
        table_stack(table, place->stack);
}

void table_places(struct table *table, const struct place *places, size_t n_places, enum pmud_cause only,
                  const struct named_counter *counter)
{
        CLEANUP(table_freep) struct table *list = TABLE(TABLE_LIST, place_columns);

        for (const struct place *place = places; n_places > 0; n_places--, place++) {
                if (place->excess == 0 || (only != PMUD_CAUSE_NONE && place->cause != only))
                        continue;
                table_text(list, pmud_cause_name(place->cause));
                table_value(list, true, counter, place->excess);
                table_uint(list, place->count);
                table_value(list, true, counter, place->longest);
                table_place_details(list, place);
        }
        table_nest(table, list);
}
