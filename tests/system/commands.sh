#!/bin/bash
# A command's counters as a holding: listed, charged, revoked, and kept across a restart.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

# Counts a command that ends once the file `stop` exists. Leaves the pids in $stat and $command, and the id in $id.
start_stat() {
        # shellcheck disable=SC2016
        background pmuctl stat -e page-faults,task-clock --json -o report -- \
                sh -c 'echo $$ > pid; while [ -e pid ] && [ ! -e stop ]; do sleep 0.05; done' 2> stat-errors
        stat=$!
        soon test -s pid
        command=$(< pid)
        echo "$command" >> started
        expect 0 pmuctl list --json
        json "map([.kind, .uid, .pid, .label, .method, .state, .events]) ==
                [[\"command\", $EUID, $command, \"pmuctl stat\", \"read\", \"running\", \"page-faults,task-clock\"]]"
        id=$(jq '.[0].id' <<< "$out")
}

# finish_stat STATE: the command ends, and both of its counts must be in that state.
finish_stat() {
        touch stop
        wait "$stat"
        out=$(< report)
        json "map(.state) == [\"$1\", \"$1\"]"
}

# holds_no_counter PID
holds_no_counter() {
        [[ -z $(find "/proc/$1/fd" -lname '*perf_event*') ]]
}

test_a_command_is_listed_until_it_ends() {
        need_level 2
        start_daemon
        start_stat
        expect 0 pmuctl list
        lacks "$out" 'Other users'
        finish_stat whole
        soon status_is '.leases == 0'
        soon holds_no_counter "$daemon"
}

test_a_command_counts_against_the_quota_of_leases() {
        need_level 2
        printf '[quota]\nleases = 1\n' > pmud.conf
        start_daemon
        start_stat
        pmuctl stat -e page-faults -- touch ran 2> refusal && fail "a second command was counted"
        matches "$(< refusal)" 'holds 1 of the 1 leases'
        finish_stat whole
        soon pmuctl stat -e page-faults -- true
}

test_the_counters_end_with_a_killed_pmuctl() {
        need_level 2
        start_daemon
        start_stat
        kill -KILL "$stat"
        soon status_is '.leases == 0'
        soon holds_no_counter "$daemon"
        kill -0 "$command"
}

test_revoked_counts_are_not_shown_as_totals() {
        need_level 2
        start_daemon
        start_stat
        expect 0 pmuctl revoke "$id"
        status_is '.leases == 0'
        kill -0 "$command"
        finish_stat not-counted
        matches "$(< stat-errors)" revoked
}

test_the_counts_outlive_the_daemon() {
        need_level 2
        start_daemon
        start_stat
        stop_daemon
        finish_stat whole
}

# Leaves a command that is counted, under the second of two daemons.
restart_under_stat() {
        local before
        need_level 2
        start_daemons_under_fd_store "$(command -v pmud)" "$(command -v pmud)"
        start_stat
        before=$out
        restart_daemon "$1"
        expect 0 pmuctl list --json
        json ". == $before"
}

test_a_command_outlives_a_restart() {
        restart_under_stat TERM
        finish_stat whole
        soon status_is '.leases == 0'
        soon holds_no_counter "$(< ready-2)"
}

test_a_command_can_be_revoked_after_a_crash() {
        restart_under_stat KILL
        expect 0 pmuctl revoke "$id"
        finish_stat not-counted
}

run_cases "$@"
