/* Writes the note that proto/scope_note.h describes. */
#include <string.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "base/text.h"
#include "client/libpmud/scope.h"
#include "proto/scope_note.h"

static char note[SCOPE_NOTE_MAX + 1];
static void *mapping;
static bool has_bad_name;

/* Without a mapping there is only no note. */
static void replace(const char *text)
{
        CLEANUP(closep) int fd = memfd_create(text, MFD_CLOEXEC);
        void *made = fd < 0 ? MAP_FAILED : mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);

        if (mapping)
                munmap(mapping, 1);
        mapping = made == MAP_FAILED ? NULL : made;
        memcpy(note, text, sizeof(note));
}

static void write_note(int code, const char *reason, const char *message, bool is_bad_name)
{
        DEFER_CANCELLATION;
        char text[sizeof(note)] = "";
        int saved_errno = errno;

        pmud_text_join(text, sizeof(text), "", SCOPE_NOTE_PREFIX "%d %s %s", code, reason, message);
        pmud_process_lock();
        if (!has_bad_name && strcmp(text, note) != 0)
                replace(text);
        PMUD_STORE(has_bad_name, has_bad_name || is_bad_name);
        pmud_process_unlock();
        errno = saved_errno;
}

void pmud_scope_note(const struct pmud_error *outcome)
{
        write_note(outcome->code, outcome->reason, outcome->message, false);
}

void pmud_scope_note_bad_name(const char *message)
{
        if (!PMUD_LOAD(has_bad_name) && !pmud_process_lock_is_mine())
                write_note(-EINVAL, "bad-name", message, true);
}
