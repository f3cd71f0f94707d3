# shellcheck shell=bash disable=SC2034
# The HiFive Unleashed: no overflow interrupt, no mode filter, no PMU node. Hart 0 does not run Linux.
like riscv64
MACHINE=sifive_u CPU='' CONSOLE=ttySIF0 HIDDEN_CPUS=1 EXACT_CPUS=''
EDIT_TREE=disable_hart_0

# Hart 0 is disabled, as in the real board's tree. Otherwise firmware leaves it spinning, on a whole
# processor of the host.
disable_hart_0() {
        fdtput -t s "$1" /cpus/cpu@0 status disabled
}
