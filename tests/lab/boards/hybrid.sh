# shellcheck shell=bash disable=SC2034
# Alder Lake. The first half of the CPUs are P cores (8 general and 4 fixed counters), the rest E cores (6 and 3).
like intel
CPU=alderlake CPU_MODELS=([alderlake]='Skylake-Client,-hypervisor,model=151,level=0x20') EXACT_CPUS=2
