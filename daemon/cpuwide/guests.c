/*
 * The counters of a KVM guest are perf events of the host's. Pinned CPU-wide events outrank them, whatever
 * exclude_guest says. A guest's counter that is pushed out stands still, and the guest cannot tell.
 */
#include "daemon/cpuwide/cpuwide.h"

#define GUEST_TIME_COLUMN 9 /* in /proc/stat; the next has that of guests with a nice value */

/* Each shows that no guest has counters now. A kernel that has KVM built in has no count of its users. */
static const struct {
        const char *path, *value;
} signs_of_none[] = {
        { "sys/module/kvm/parameters/enable_pmu", "N" },
        { "sys/module/kvm_intel/refcnt", "0" },
        { "sys/module/kvm_amd/refcnt", "0" },
};

bool guests_need_counters(const struct machine *machine)
{
        char text[256], *at = text + strlen("cpu");

        for (size_t i = 0; i < ARRAY_SIZE(signs_of_none); i++)
                if (machine_read(machine, signs_of_none[i].path, text, sizeof(text)) &&
                    strcmp(text, signs_of_none[i].value) == 0)
                        return false;

        /* The time that all CPUs have spent in guests since the boot. */
        if (!machine_read(machine, "proc/stat", text, sizeof(text)) || strncmp(text, "cpu ", 4) != 0)
                return false;
        for (unsigned column = 1; column <= GUEST_TIME_COLUMN + 1; column++)
                if (strtoull(at, &at, 10) > 0 && column >= GUEST_TIME_COLUMN)
                        return true;
        return false;
}

bool guests_lose_counters(const struct cpuwide_parts *parts, const struct machine *machine)
{
        PARTS_FOREACH(part, parts)
                if (counter_is_physical(&part->counter, machine))
                        return guests_need_counters(machine);
        return false;
}
