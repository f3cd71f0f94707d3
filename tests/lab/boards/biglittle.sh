# shellcheck shell=bash disable=SC2034
# Two kinds of core, each with its own PMU: a Cortex-A53's on CPU 0 and a Cortex-A72's on CPU 1.
like arm64
MACHINE=virt,gic-version=3 FIXED_CPUS=2 EXACT_CPUS=2 EDIT_TREE=split_pmu EDIT_TREE_CPU=''

split_pmu() {
        local tree=$1 gic=/intc@8000000 cpu=0 node cells core partition
        # A fourth cell in every interrupt names the CPUs that it is wired to.
        fdtput -r "$tree" /pcie@10000000 /pmu
        fdtput "$tree" $gic '#interrupt-cells' 4
        for node in $(fdtget -l "$tree" /); do
                cells=$(fdtget -t x "$tree" "/$node" interrupts 2>/dev/null) || continue
                # shellcheck disable=SC2046,SC2086 # one word per cell
                fdtput -t x "$tree" "/$node" interrupts $(printf '%s %s %s 0 ' $cells)
        done
        for core in cortex-a53 cortex-a72; do
                partition=$gic/ppi-partitions/interrupt-partition-$cpu
                fdtput -p "$tree" $partition affinity "$(fdtget "$tree" /cpus/cpu@$cpu phandle)"
                fdtput "$tree" $partition phandle $((100 + cpu))
                fdtput -p -t s "$tree" /pmu-$core compatible arm,$core-pmu
                fdtput "$tree" /pmu-$core interrupts 1 7 4 $((100 + cpu))
                cpu=$((cpu + 1))
        done
}
