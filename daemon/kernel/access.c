#include <fcntl.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arch/arch.h"
#include "base/arch/traits.h"
#include "base/file.h"
#include "daemon/kernel/hardware.h"
#include "daemon/kernel/log.h"

#define MODULE_CPUS "/sys/module/pmud/parameters/cpus"
#define POSSIBLE_CPUS "/sys/devices/system/cpu/possible"

/* A switch at 0 is off, and at 1 allows what pmud needs. At 2 it allows more, and pmud leaves it so. */
static enum access_state read_switch(int fd)
{
        char value[8];

        if (fd < 0 || pread(fd, value, sizeof(value), 0) <= 0)
                return ACCESS_UNKNOWN;
        return value[0] == '0' ? ACCESS_OFF : ACCESS_ON;
}

void access_open(struct access *access, bool may_switch)
{
        const struct arch_traits *traits = pmud_arch_traits(pmud_arch.method);

        *access = (struct access){ .fd = -1, .may_switch = may_switch };
        for (size_t i = 0; !access->path && i < ARRAY_SIZE(traits->switches); i++)
                if (traits->switches[i] && faccessat(AT_FDCWD, traits->switches[i], F_OK, 0) == 0)
                        access->path = traits->switches[i];
        if (!access->path)
                return;

        access->fd = open(access->path, O_RDONLY | O_CLOEXEC);
        if (may_switch && read_switch(access->fd) == ACCESS_OFF &&
            pmud_file_write(AT_FDCWD, access->path, "1") == 0)
                log_message(LOG_INFO, "set %s to 1", access->path);
}

void access_close(struct access *access)
{
        closep(&access->fd);
}

static enum access_state update_module(const struct access *access, const struct cpus *off)
{
        char text[CPUS_TEXT_MAX + 1];
        struct cpus now, on;

        if (pmud_file_read(AT_FDCWD, MODULE_CPUS, text, sizeof(text)) < 0)
                return ACCESS_NO_MODULE;
        /* Offline CPUs are switched on too: a reader may be moved to one before the daemon hears that it is
         * back. */
        if (pmud_cpus_parse(&now, text) < 0 ||
            pmud_file_read(AT_FDCWD, POSSIBLE_CPUS, text, sizeof(text)) < 0 || pmud_cpus_parse(&on, text) < 0)
                return ACCESS_MODULE_LOCKED;
        pmud_cpus_remove(&on, off);
        if (pmud_cpus_equal(&now, &on))
                return ACCESS_MODULE;

        /* The newline makes an empty list of CPUs a write of one byte, which reaches the module. */
        memcpy(text + strlen(pmud_cpus_format(&on, text, sizeof(text) - 1)), "\n", 2);
        return access->may_switch && pmud_file_write(AT_FDCWD, MODULE_CPUS, text) == 0 ? ACCESS_MODULE
                                                                                       : ACCESS_MODULE_LOCKED;
}

enum access_state access_update(struct access *access, const struct cpus *off)
{
        if (!access->path && pmud_arch_traits(pmud_arch.method)->needs_module)
                return update_module(access, off);
        return read_switch(access->fd);
}

void access_explain(const struct access *access, enum access_state state, const char *pmu,
                    struct pmud_error *why)
{
        if (state == ACCESS_NO_MODULE)
                pmud_fail(why, -EOPNOTSUPP, "no-module",
                          "the ARMv7 driver lets no program read a register without the pmud module; "
                          "install pmud-dkms (or build it with `./run module`), load it, and restart pmud");
        else if (state == ACCESS_MODULE_LOCKED)
                pmud_fail(why, -EOPNOTSUPP, "access-off",
                          "pmud may not write " MODULE_CPUS
                          "; run `systemctl restart pmud`, or run pmud as root");
        else if (state == ACCESS_OFF || (state == ACCESS_UNKNOWN && access->path))
                pmud_fail(why, -EOPNOTSUPP, "access-off",
                          "%s %s 0, so no program may read a register; "
                          "run `systemctl restart pmud`, or write 1 to it as root",
                          access->path, state == ACCESS_OFF ? "is" : "seems to be");
        else
                pmud_fail(why, -EOPNOTSUPP, "no-inline",
                          "a register of %s could not be read from user mode, or disagreed with the kernel; "
                          "leases use read(2) here",
                          pmu);
}

int access_prepare(const char *user, struct pmud_error *error)
{
        CLEANUP(access_close) struct access access;

        access_open(&access, true);
        if (read_switch(access.fd) == ACCESS_OFF)
                return pmud_fail(error, -EACCES, "access-off", "cannot set %s; run this as root",
                                 access.path);

        struct stat file;
        bool hidden = access.path && fstat(access.fd, &file) == 0 && !(file.st_mode & S_IROTH);
        bool module = faccessat(AT_FDCWD, MODULE_CPUS, F_OK, 0) == 0;
        if (!user || (!hidden && !module))
                return 0;

        const struct passwd *owner = getpwnam(user);
        if (!owner)
                return pmud_fail(error, -ENOENT, "bad-option", "there is no user %s; run systemd-sysusers",
                                 user);
        /* Only root may read x86's switch. The service must see it go off, and still may not write it. */
        if (hidden &&
            (fchown(access.fd, -1, owner->pw_gid) < 0 || fchmod(access.fd, file.st_mode | S_IRGRP) < 0))
                return pmud_fail_system(error, -errno, "let the service read the access switch");
        if (module && chown(MODULE_CPUS, owner->pw_uid, -1) < 0)
                return pmud_fail_system(error, -errno, "hand over " MODULE_CPUS);
        return 0;
}
