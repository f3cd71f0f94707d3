#!/bin/bash
# memcached.sh BUILD-FOLDER [CASE]: memcached with one PMUD_SCOPE, under load beside a rival on its CPU. Then Debian's
# own binary, under `--loop`. It prints TAP, and at the end what `pmuctl explain` said.
# shellcheck source=tests/servers/lib.sh
. "${0%/*}/lib.sh"
. "$LAB/lib/memcached.sh"

build_scoped_memcached "$scratch" "$build/client/libpmud"
debian=$(cached memcached-binary unpack_memcached)/usr/bin/memcached

readonly REQUESTS=64000

test_memcached_beside_a_rival_is_explained_as_preempted() {
        local cpus port command
        ((EUID == 0)) || skip "only root may count context switches"
        mapfile -t cpus < <(allowed_cpus)
        port=$(free_port)
        mapfile -t command < <(memcached_command "$scratch/scoped" "$port")

        start_daemon
        serve env PMUD_LABEL=memcached PMUD_TIMEOUT_MS=60000 taskset -c "${cpus[0]}" "${command[@]}"
        background timeout 300 taskset -c "${cpus[0]}" sh -c 'while [ -e started ]; do :; done'
        (taskset -cp "${cpus[-1]}" "$BASHPID" && load_memcached "$port" "$REQUESTS") >load

        expect 0 pmuctl explain --pid "$served" --json
        # One call may serve several of a connection's requests.
        json "length == 1 and (.[0] | .region == \"request\" and .count > $REQUESTS / 20 and .dropped == 0)"
        json '.[0] | .leading_cause == "preempted" and any(.worst[]; .cause == "preempted")'
        expect 0 pmuctl explain --pid "$served"
        matches "$out" '^ +[0-9]+% +preempted '
        echo "$out" >>"$scratch/screens"
}

# serve_under_load PORT PMUCTL-ARGUMENT...: leaves the report in $out.
serve_under_load() {
        local port=$1 command
        mapfile -t command < <(memcached_command "$debian" "$port")
        serve env PMUD_TIMEOUT_MS=60000 "$PMUCTL" "${@:2}" --loop -o report -- timeout 300 "${command[@]}" --threads=2
        load_memcached "$port" $((REQUESTS / 4)) >load
        stop_explained
        out=$(<report)
}

test_debians_memcached_has_its_workers_loops_explained() {
        need_level 2
        start_daemon
        serve_under_load "$(free_port)" explain --json
        # A turn serves at most a worker's 8 connections, each with at most 20 requests.
        json "map(select(.region == \"loop:mc-worker\")) | length == 1 and
                (.[0] | .label == \"memcached\" and .count > $REQUESTS / 4 / 160 and .dropped == 0 and .worst != [])"
        serve_under_load "$(free_port)" regions --json
        json 'map(select(.region == "loop:mc-worker") | .tid) | unique | length == 2'
        serve_under_load "$(free_port)" explain
        matches "$out" 'loop:mc-worker.* spans'
        echo "$out" >>"$scratch/screens"
}

run_server_cases "${2-}"
