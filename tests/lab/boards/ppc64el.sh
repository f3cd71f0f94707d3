# shellcheck shell=bash disable=SC2034
# A POWER10 partition; --cpu power8 works too. It counts instructions without --exact.
ARCH=ppc64el SUITE=bookworm KERNEL=powerpc64le CONSOLE=hvc0
TRIPLET=powerpc64le-linux-gnu CPU_FAMILY=ppc64
QEMU=qemu-system-ppc64 QEMU_PACKAGES=(qemu-system-ppc) MACHINE=pseries,x-vof=on CPU=power10
QEMU_OPTIONS=(-vga none) EXACT_CPUS=''
