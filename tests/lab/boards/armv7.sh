# shellcheck shell=bash disable=SC2034
# A Cortex-A15. It runs bookworm, because trixie's armhf has a time_t that bookworm's cross compiler has not.
ARCH=armhf SUITE=bookworm KERNEL=armmp CONSOLE=ttyAMA0
TRIPLET=arm-linux-gnueabihf CPU_FAMILY=arm
QEMU=qemu-system-arm QEMU_PACKAGES=(qemu-system-arm) MACHINE=virt,highmem=off CPU=cortex-a15
EDIT_TREE=describe_pmu
MODULES=(daemon/module) KERNEL_ARCH=arm

# QEMU leaves the device tree's PMU node empty on a 32-bit CPU.
describe_pmu() {
        fdtput -p -t s "$1" /pmu compatible arm,cortex-a15-pmu
        fdtput "$1" /pmu interrupts 1 7 $((((1 << CPUS) - 1) << 8 | 4))
}
