#include <fcntl.h>
#include <math.h>

#include "base/file.h"
#include "base/text.h"
#include "base/util.h"
#include "client/pmuctl/selftest/host.h"

#define TREE "/sys/firmware/devicetree/base/"
#define DMI "/sys/class/dmi/id/"

/* The line of /proc/cpuinfo that names the processor: on x86 and ARMv7, on POWER, and on RISC-V. */
static const char *const processor_keys[] = { "model name", "cpu", "uarch" };

static const char *const switches[] = {
        "/proc/sys/kernel/perf_user_access",
        "/sys/bus/event_source/devices/cpu/rdpmc",
        "/sys/bus/event_source/devices/cpu_core/rdpmc",
        "/sys/module/pmud/parameters/cpus",
};

/* Parts of a board's name that only a virtual machine has. */
static const char *const virtual_boards[] = { "qemu", "kvm", "virt", "vmware", "xen" };

static bool read_text(const char *path, char *text, size_t size)
{
        if (pmud_file_read(AT_FDCWD, path, text, size) < 0)
                text[0] = '\0';
        return text[0] != '\0';
}

static double read_number(const char *path)
{
        long value;

        return pmud_file_read_long(AT_FDCWD, path, &value) < 0 ? NAN : (double)value;
}

static void read_cpuinfo(struct host *host)
{
        CLEANUP(fclosep) FILE *file = fopen("/proc/cpuinfo", "re");
        CLEANUP(freep) char *line = NULL;
        size_t size = 0;

        /* Up to the empty line that ends the first CPU. */
        while (file && getline(&line, &size, file) > 1) {
                char *value = strchr(line, ':');

                if (!value)
                        continue;
                value += strspn(value, ": ");
                value[strcspn(value, "\n")] = '\0';
                line[strcspn(line, "\t:")] = '\0';

                for (size_t i = 0; i < ARRAY_SIZE(processor_keys); i++)
                        if (strcmp(line, processor_keys[i]) == 0)
                                text_copy(host->processor, sizeof(host->processor), value);
                if (strcmp(line, "flags") == 0 && strstr(value, " hypervisor"))
                        host->is_virtual = true;
        }
}

static void read_board(struct host *host)
{
        char vendor[64], product[64];

        if (!read_text(TREE "model", host->board, sizeof(host->board)) &&
            read_text(DMI "sys_vendor", vendor, sizeof(vendor)) &&
            read_text(DMI "product_name", product, sizeof(product)))
                snprintf(host->board, sizeof(host->board), "%s %s", vendor, product);

        host->is_qemu_virt = strcmp(host->board, "linux,dummy-virt") == 0;
        for (size_t i = 0; i < ARRAY_SIZE(virtual_boards); i++)
                host->is_virtual |= strcasestr(host->board, virtual_boards[i]) != NULL;
        host->is_virtual |= access(TREE "hypervisor", F_OK) == 0 || access("/sys/hypervisor/type", F_OK) == 0;
}

void host_read(struct host *host)
{
        *host = (struct host){ 0 };
        uname(&host->system);
        read_cpuinfo(host);
        read_board(host);
        host->watchdog = read_number("/proc/sys/kernel/nmi_watchdog");
        host->paranoid = read_number("/proc/sys/kernel/perf_event_paranoid");

        for (size_t i = 0; i < ARRAY_SIZE(switches) && !host->switch_path; i++)
                if (access(switches[i], F_OK) == 0) {
                        host->switch_path = switches[i];
                        read_text(switches[i], host->switch_value, sizeof(host->switch_value));
                }
}
