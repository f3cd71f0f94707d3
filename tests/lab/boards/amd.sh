# shellcheck shell=bash disable=SC2034
# Zen 4: six general counters, one of them the NMI watchdog's, and no fixed ones.
like intel
CPU=zen4 CPU_MODELS=([zen4]='EPYC-Milan,-hypervisor,-svm,model=17,xlevel=0x80000022')
