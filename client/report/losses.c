/* Adding up what reports lack. */
#include "base/text.h"
#include "client/report/report.h"

const char *loss_name(enum loss kind)
{
        static const char *const names[N_LOSSES] = {
                [LOSS_UNMAPPED_REGIONS] = "unmapped_regions",
                [LOSS_MISSED_REGIONS] = "missed_regions",
                [LOSS_CONNECTIONS] = "connections",
                [LOSS_INVALID_REGIONS] = "invalid_regions",
                [LOSS_OVER_QUOTA] = "regions_over_quota",
                [LOSS_BAD_NAME] = "bad_name",
                [LOSS_TOO_MANY_NAMES] = "too_many_names",
                [LOSS_NO_ROOM] = "no_room",
                [LOSS_REFUSED_PROCESSES] = "refused_processes",
                [LOSS_NAMED_EVENTS] = "named_events",
                [LOSS_UNSTABLE_TICKS] = "unstable_ticks",
                [LOSS_NO_SERIES] = "no_series",
                [LOSS_STALLED] = "stalled",
                [LOSS_RESET] = "reset",
        };

        return names[kind];
}

bool losses_of_regions(const struct losses *lost)
{
        for (size_t i = 0; i < N_LOSSES; i++)
                if (lost->counts[i] > 0)
                        return true;
        return false;
}

bool losses_are_failures(const struct losses *lost)
{
        for (size_t i = 0; i < N_LOSSES; i++)
                if (lost->counts[i] > 0 && i != LOSS_RESET)
                        return true;
        return false;
}

/* A program's losses of one kind share a note, which keeps the first detail. */
static void add_note(struct losses *lost, const struct loss_note *added)
{
        for (struct loss_note *note = lost->notes; note < lost->notes + lost->n_notes; note++)
                if (note->kind == added->kind && note->uid == added->uid &&
                    strcmp(note->label, added->label) == 0) {
                        add_saturating(&note->count, added->count);
                        return;
                }
        if (lost->n_notes < MAX_LOSS_NOTES)
                lost->notes[lost->n_notes++] = *added;
}

void losses_add(struct losses *lost, enum loss kind, uint64_t count, const struct target *program,
                const char *detail)
{
        if (count == 0)
                return;

        struct loss_note note = { kind, count, true, program->uid };
        text_copy(note.label, sizeof(note.label), program->label);
        text_copy(note.detail, sizeof(note.detail), detail);
        add_saturating(&lost->counts[kind], count);
        add_note(lost, &note);
}

void losses_merge(struct losses *lost, const struct losses *other, unsigned kinds)
{
        for (size_t i = 0; i < N_LOSSES; i++)
                if (kinds & 1U << i)
                        add_saturating(&lost->counts[i], other->counts[i]);
        for (size_t i = 0; i < other->n_notes; i++)
                if (kinds & 1U << other->notes[i].kind)
                        add_note(lost, &other->notes[i]);
}

size_t losses_list(const struct losses *lost, struct loss_note list[MAX_LISTED_LOSSES])
{
        size_t n = 0;

        for (enum loss kind = 0; kind < N_LOSSES; kind++) {
                uint64_t rest = lost->counts[kind];

                for (const struct loss_note *note = lost->notes; note < lost->notes + lost->n_notes; note++)
                        if (note->kind == kind) {
                                list[n++] = *note;
                                rest -= rest < note->count ? rest : note->count;
                        }
                if (rest > 0)
                        list[n++] = (struct loss_note){ kind, rest };
        }
        return n;
}
