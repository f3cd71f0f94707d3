#!/bin/bash
# dpdk.sh BUILD-FOLDER [CASE]: client/examples/dpdk-loop.c on Debian's DPDK, with a null device and no huge pages.
# It prints TAP.
# shellcheck source=tests/servers/lib.sh
. "${0%/*}/lib.sh"

# The headers' package depends on every driver, so it comes without its dependencies.
unpack_dpdk() {
        unpack_server "$1" librte-{net-null,mempool-ring}23
        in_apt bookworm "$(dpkg --print-architecture)" download lib{dpdk,bsd}-dev | unpack "$1" --exclude='*.a'
}

dpdk=$(cached dpdk unpack_dpdk)/usr
multiarch=$(gcc -print-multiarch)

# explain_loop CFLAG...: builds the example, and has `pmuctl explain` run it on the last CPU.
explain_loop() {
        local libraries=$dpdk/lib/$multiarch cpu
        ((EUID == 0)) || skip "only root may count context switches and load the recorder"
        cpu=$(grep Cpus_allowed_list /proc/self/status | grep -oE '[0-9]+$')
        cc -O2 -g -march=native -Wall -Werror "$@" -I"$TOP/include" -idirafter "$dpdk/include" -idirafter "$dpdk/include/$multiarch" -isystem "$dpdk/include/dpdk" \
                -isystem "$dpdk/include/$multiarch/dpdk" -include rte_config.h "$TOP/client/examples/dpdk-loop.c" \
                -L"$build/client/libpmud" -lpmud -L"$libraries" -Wl,-rpath-link,"$libraries" \
                -lrte_{eal,ethdev,mbuf,mempool} -o dpdk-loop
        start_daemon
        PMUD_TIMEOUT_MS=60000 expect 0 pmuctl explain --json -o report -- \
                env "LD_LIBRARY_PATH=$libraries:$build/client/libpmud" "RUNTIME_DIRECTORY=$PWD" ./dpdk-loop \
                --lcores "0@$cpu" --no-huge --no-pci --no-shconf --no-telemetry \
                -d librte_mempool_ring.so.23 -d librte_net_null.so.23 --vdev net_null0 -- 2
        out=$(<report)
}

test_a_leases_region_has_causes_and_no_stacks() {
        explain_loop
        json 'length == 1 and (.[0] | .region == "burst" and .count > 20000 and .dropped == 0)'
        json '.[0] | any(.causes[]; .cause != "unknown") and ([.. | .stack? // empty | .[]] == [])'
}

test_a_scope_adds_the_function() {
        needs_every_return
        explain_loop -DWITH_SCOPE
        json 'map(.region) | sort == ["burst", "forward"]'
        json '.[] | select(.region == "forward") | any(.. | .function? == "age_flows"; .)'
}

run_server_cases "${2-}"
