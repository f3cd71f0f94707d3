# shellcheck shell=bash disable=SC2034
# Sapphire Rapids, with eight general and four fixed counters; or --cpu skylake, with four and three.
ARCH=amd64 SUITE=trixie KERNEL=amd64 CONSOLE=ttyS0
TRIPLET=x86_64-linux-gnu CPU_FAMILY=x86_64
PROVIDE_QEMU=provide_x86_qemu QEMU_PACKAGES=("${X86_QEMU_PACKAGES[@]}") MACHINE=pc QEMU_OPTIONS=(-nodefaults -vga none)
UNPACK_KERNEL=unpack_bzimage
EXTRA_PACKAGES=(systemd libpapi-dev) DEBIAN_MODULES=(rapl intel-uncore)
# On a busy host Linux would find the TSC unstable, and every feed would show gaps. And it takes QEMU's processor
# for one with every flaw, so each system call would empty the emulator's TLB.
KERNEL_OPTIONS='tsc=reliable mitigations=off'

# Without the hypervisor bit, Linux trusts the PMU and starts the NMI watchdog, as it does on a real machine.
CPU=sapphirerapids
CPU_MODELS=([skylake]='Skylake-Client,-hypervisor' [sapphirerapids]='Skylake-Client,-hypervisor,model=143')
