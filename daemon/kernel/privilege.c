#include <sys/capability.h>
#include <sys/resource.h>

#include "daemon/kernel/log.h"
#include "daemon/kernel/perf.h"
#include "daemon/kernel/process.h"

static void raise_limit(int resource)
{
        struct rlimit limit;

        if (getrlimit(resource, &limit) == 0) {
                limit.rlim_cur = limit.rlim_max;
                setrlimit(resource, &limit);
        }
}

static bool has(cap_t caps, cap_value_t capability)
{
        cap_flag_value_t value = CAP_CLEAR;

        return cap_get_flag(caps, capability, CAP_EFFECTIVE, &value) == 0 && value == CAP_SET;
}

static bool set_admin(cap_t caps, cap_flag_t set, cap_flag_value_t value)
{
        return cap_set_flag(caps, set, 1, &(cap_value_t){ CAP_SYS_ADMIN }, value) == 0 &&
               cap_set_proc(caps) == 0;
}

/* Debian's and Ubuntu's highest perf_event_paranoid demand CAP_SYS_ADMIN, so a test open decides. */
static void shed_admin(cap_t caps)
{
        if (!has(caps, CAP_SYS_ADMIN) || !has(caps, CAP_PERFMON) ||
            !set_admin(caps, CAP_EFFECTIVE, CAP_CLEAR))
                return;

        CLEANUP(closep) int fd = perf_open_leader(0);
        if (fd == -EACCES || fd == -EPERM) {
                set_admin(caps, CAP_EFFECTIVE, CAP_SET);
                log_message(
                        LOG_INFO,
                        "keeping CAP_SYS_ADMIN, since this kernel.perf_event_paranoid does not take CAP_PERFMON");
                return;
        }
        set_admin(caps, CAP_INHERITABLE, CAP_CLEAR);
        set_admin(caps, CAP_PERMITTED, CAP_CLEAR);
}

void privilege_settle(void)
{
        raise_limit(RLIMIT_NOFILE);
        raise_limit(RLIMIT_MEMLOCK);

        /* A daemon that runs as root keeps its capabilities: it owns the files that matter anyway. */
        cap_t caps = geteuid() == 0 ? NULL : cap_get_proc();
        if (caps) {
                shed_admin(caps);
                cap_free(caps);
        }
}
