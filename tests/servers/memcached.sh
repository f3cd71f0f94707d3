#!/bin/bash
# memcached.sh BUILD-FOLDER: memcached with one PMUD_SCOPE, under load beside a rival on its CPU. It prints TAP,
# and at the end what `pmuctl explain` said.
# shellcheck source=tests/lab/lib/common.sh
. "${0%/*}/../lab/lib/common.sh"
. "$LAB/lib/debian.sh"
. "$LAB/lib/memcached.sh"

build=$(realpath "$1")
export PMUD=$build/daemon/pmud PMUCTL=$build/client/pmuctl/pmuctl HOLD=$build/tests/system/hold
# shellcheck source=tests/harness/lib.sh
. "$TOP/tests/harness/lib.sh"
build_scoped_memcached "$scratch" "$build/client/libpmud"
set +e

readonly REQUESTS=64000

test_memcached_beside_a_rival_is_explained_as_preempted() {
        local cpus port command server
        ((EUID == 0)) || skip "only root may count context switches"
        mapfile -t cpus < <(allowed_cpus)
        port=$(free_port)
        mapfile -t command < <(memcached_command "$scratch/scoped" "$port")

        start_daemon
        background env PMUD_LABEL=memcached PMUD_TIMEOUT_MS=60000 taskset -c "${cpus[0]}" "${command[@]}"
        server=$!
        soon is_listening "$port"
        background timeout 300 taskset -c "${cpus[0]}" sh -c 'while [ -e started ]; do :; done'
        (taskset -cp "${cpus[-1]}" "$BASHPID" && load_memcached "$port" "$REQUESTS") >load

        expect 0 pmuctl explain --pid "$server" --json
        # One call may serve several of a connection's requests.
        json "length == 1 and (.[0] | .region == \"request\" and .count > $REQUESTS / 20 and .dropped == 0)"
        json '.[0] | .leading_cause == "preempted" and any(.worst[]; .cause == "preempted")'
        expect 0 pmuctl explain --pid "$server"
        matches "$out" '^ +[0-9]+% +preempted '
        echo "$out" >"$scratch/explained"
}

run_cases
status=$?
[[ ! -e $scratch/explained ]] || sed 's/^/# /' "$scratch/explained"
exit "$status"
