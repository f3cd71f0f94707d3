/* Takes the place of this folder's other files in a build without the recorder. */
#include "daemon/recorder/recorder.h"

#define WHY \
        "this pmud has no recorder; that takes x86-64, arm64 or riscv64, and a build with -Drecorder=enabled"

int recorder_open(struct broker *broker, struct saved_entries *entries)
{
        return 0;
}

void recorder_close(struct broker *broker)
{
}

void recorder_apply_policy(struct broker *broker)
{
}

void recorder_give_table(struct exchange *exchange, gid_t gid, unsigned number)
{
        exchange->reply.note = WHY;
}

int recorder_resolve(struct exchange *exchange, const Pmud__Wire__Resolve *resolve)
{
        return 0;
}

int recorder_open_stacks(struct exchange *exchange, struct viewer **own)
{
        return pmud_fail(&exchange->error, -EOPNOTSUPP, "no-recorder", WHY);
}

int recorder_watch_stacks(struct exchange *exchange, struct viewer *viewer, uint64_t file, pid_t pid)
{
        return pmud_fail(&exchange->error, -EOPNOTSUPP, "no-recorder", WHY);
}

void recorder_close_stacks(struct broker *broker, struct viewer *viewer)
{
}

void recorder_add_status(const struct broker *broker, Pmud__Wire__Status *status)
{
        PUT(status, recorder, false);
        status->recorder_note = WHY;
}
