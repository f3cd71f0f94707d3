# shellcheck shell=bash disable=SC2034
# A stand-in for an FU540 whose firmware has the PMU node of docs/processors.md. QEMU's own FU540 has no counters 3 and 4.
like riscv64
CPU=rv64,sscofpmf=false,pmu-num=2 CPUS=1 EDIT_TREE=add_pmu_node

add_pmu_node() {
        local source
        fdtput -t s "$1" /cpus/cpu@0 compatible sifive,u54-mc riscv
        fdtput -r "$1" /pmu 2>/dev/null || fdtput -r "$1" /soc/pmu
        # shellcheck disable=SC2016 # Markdown's backquotes
        source=$(dtc -q -I dtb -O dts "$1" && sed -n '/^```dts$/,/^```$/{/^```/!p}' "$TOP/docs/processors.md")
        dtc -q -I dts -O dtb -o "$1" <<<"$source"
}
