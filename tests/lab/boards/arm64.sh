# shellcheck shell=bash disable=SC2034
# A Cortex-A72: six counters of 32 bits and the cycle counter.
ARCH=arm64 SUITE=trixie KERNEL=arm64 CONSOLE=ttyAMA0
TRIPLET=aarch64-linux-gnu CPU_FAMILY=aarch64 CROSS_CFLAGS=(-mbranch-protection=none)
QEMU=qemu-system-aarch64 QEMU_PACKAGES=(qemu-system-arm) MACHINE=virt CPU=cortex-a72
EXTRA_PACKAGES=(systemd libpapi-dev)
MODULES=(tests/lab/test-pmu) KERNEL_ARCH=arm64

# libpfm4 finds a Cortex-A57's events, and so PAPI its presets, only if the PMU has the name that real boards give it.
EDIT_TREE=name_pmu EDIT_TREE_CPU=cortex-a57

name_pmu() {
        fdtput -t s "$1" /pmu compatible arm,cortex-a57-pmu
}
