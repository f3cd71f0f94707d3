#include <sys/param.h>

#include "client/pmuctl/sources/stack_stream.h"
#include "client/pmuctl/sources/stacks.h"
#include "client/report/addresses.h"

#define REOPEN_NS (10 * NS_PER_S) /* after a refusal, since each goes into the daemon's log */
#define RECONNECT_NS NS_PER_S
#define RECHECK_NS NS_PER_S
/* A process gets its table soon after its file is known. The pause between tries doubles, up to 4 s. */
#define FIRST_RETRY_NS NS_PER_MS
#define MAX_TRIES 13
/* However fast records come, the caller gets to its other work after so long. */
#define MAX_TAKING_NS (200 * NS_PER_MS)

static void settle(struct mapped_file *file, const char *why_not)
{
        free(file->watch.why_not);
        file->watch.why_not = why_not ? strdup(why_not) : NULL;
        file->watch.is_settled = true;
}

static bool has_scopes(const struct mapped_file *file)
{
        return !file->is_of_lease && !file->is_sum && !file->ended && file->reader.header;
}

static uint32_t progress_of(const struct mapped_file *file)
{
        return PMUD_LOAD(file->reader.header->invitations.progress);
}

static bool needs_stream(const struct stack_watch *watch, const struct region_set *set)
{
        for (size_t i = 0; i < set->n_files; i++)
                if (has_scopes(set->files[i]))
                        return true;
        return watch->opens_ahead;
}

static void open_stream(struct stack_watch *watch, struct region_set *set)
{
        int r = stack_stream_open(&watch->stream, set->socket, &watch->error);

        if (r < 0)
                watch->stream = NULL;
        watch->open_ns = clock_ns(CLOCK_MONOTONIC) + (r < 0 && r != -ECONNREFUSED ? REOPEN_NS : RECONNECT_NS);
        watch->files_ns = 0;
        for (size_t i = 0; i < set->n_files; i++) {
                set->files[i]->watch.is_settled = false;
                set->files[i]->watch.n_tries = 0;
        }
}

static void watch_file(struct stack_watch *watch, struct mapped_file *file, uint64_t now_ns)
{
        struct file_watch *state = &file->watch;
        struct pmud_error error;

        if (file->is_of_lease)
                settle(file,
                       "they are taken only of scopes, and this is a region on a lease; use PMUD_SCOPE to get them");
        else if (!has_scopes(file))
                settle(file, NULL);
        else if (!watch->stream)
                settle(file, watch->error.message);
        if (state->is_settled || now_ns < state->retry_ns)
                return;

        state->progress = progress_of(file);

        int r = stack_stream_watch(watch->stream, file->id, file->target.pid, &error);
        if (r == -EAGAIN && state->n_tries < MAX_TRIES) {
                state->retry_ns = now_ns + (FIRST_RETRY_NS << state->n_tries++);
                return;
        }
        settle(file, r < 0 && r != -ESRCH ? error.message : NULL);
        state->is_on |= r >= 0;
        /* The process may end before its first capture is read. */
        if (r >= 0 && place_names_space(file))
                address_space_refresh(place_names_space(file));
}

static int take_records(struct stack_watch *watch, struct region_set *set)
{
        uint64_t until_ns = clock_ns(CLOCK_MONOTONIC) + MAX_TAKING_NS;

        for (const struct stack_record *record; (record = stack_stream_next(watch->stream));) {
                size_t at = region_set_position(set, record->file);

                if (at == set->n_files || set->files[at]->id != record->file)
                        continue;
                if (record->kind == STACK_REFUSED)
                        settle(set->files[at],
                               "the process has changed its user or forbidden debugging; run pmuctl as root");
                else if (captures_add(&watch->captures, set->files[at], record) < 0)
                        return -ENOMEM;
                /* What an ended process has left is read to the end, since its file is about to be freed. */
                if (!set->any_ended && clock_ns(CLOCK_MONOTONIC) > until_ns)
                        return 0;
                if (clock_ns(CLOCK_MONOTONIC) > until_ns + 10 * MAX_TAKING_NS)
                        break;
        }
        if (stack_stream_has_ended(watch->stream))
                stack_stream_close(take_pointer(&watch->stream));
        return 0;
}

static void watch_files(struct stack_watch *watch, struct region_set *set, uint64_t now_ns)
{
        watch->files_ns = now_ns + RECHECK_NS;
        for (size_t i = 0; i < set->n_files; i++) {
                struct file_watch *state = &set->files[i]->watch;

                /* A watch ends when the recorder stops. A new table then comes by an invitation. */
                if (watch->stream && state->is_on && has_scopes(set->files[i]) &&
                    state->progress != progress_of(set->files[i])) {
                        state->is_settled = false;
                        state->n_tries = 0;
                }
                if (!state->is_settled)
                        watch_file(watch, set->files[i], now_ns);
                if (!state->is_settled)
                        watch->files_ns = MIN(watch->files_ns, state->retry_ns);
        }
}

int stack_watch_update(struct stack_watch *watch, struct region_set *set, size_t n_news)
{
        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

        if (!watch->stream && now_ns >= watch->open_ns && needs_stream(watch, set))
                open_stream(watch, set);
        if (n_news != watch->n_news || now_ns >= watch->files_ns)
                watch_files(watch, set, now_ns);
        watch->n_news = n_news;
        return watch->stream ? take_records(watch, set) : 0;
}

int stack_watch_wait_on(const struct stack_watch *watch, uint64_t *wake_ns)
{
        if (watch->files_ns)
                *wake_ns = MIN(*wake_ns, watch->files_ns);
        return watch->stream ? stack_stream_wait_on(watch->stream, wake_ns) : -1;
}

void stack_watch_clear(struct stack_watch *watch)
{
        stack_stream_close(watch->stream);
        captures_clear(&watch->captures);
        *watch = (struct stack_watch){ 0 };
}
