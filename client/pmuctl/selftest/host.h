/* What the printout says of the machine. Nothing here names the host or a user. Unknown text is "". */
#pragma once

#include <stdbool.h>
#include <sys/utsname.h>

struct host {
        struct utsname system;
        char processor[128];
        char board[128];
        bool is_virtual;           /* false only means that nothing says so */
        bool is_qemu_virt;         /* QEMU's Arm machine, emulated or not */
        double watchdog, paranoid; /* the sysctls; NAN where the kernel has none */
        const char *switch_path;   /* the kernel's switch for inline reads; NULL if it has none */
        char switch_value[64];
};

void host_read(struct host *host);
