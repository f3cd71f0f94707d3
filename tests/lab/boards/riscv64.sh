# shellcheck shell=bash disable=SC2034
# RISC-V with eight programmable counters and the overflow interrupt (Sscofpmf).
ARCH=riscv64 SUITE=trixie KERNEL=riscv64 KERNEL_SUITES=trixie CONSOLE=ttyS0
TRIPLET=riscv64-linux-gnu CPU_FAMILY=riscv64
QEMU=qemu-system-riscv64 QEMU_PACKAGES=(qemu-system-misc) MACHINE=virt CPU=rv64,sscofpmf=true,pmu-num=8
