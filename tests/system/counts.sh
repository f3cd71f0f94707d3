#!/bin/bash
# The verbs that count: stat, watch and bandwidth.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

# Touches 16 MiB, a small page at a time.
readonly TOUCH='dd if=/dev/zero bs=16M count=1 conv=swab status=none | tail -c 16000000 > /dev/null'

test_stat_follows_children() {
        need_level 2
        start_daemon
        expect 0 pmuctl stat -e page-faults,task-clock --json -- sh -c "$TOUCH"
        rows_have event value unit scope
        json 'map([.event, .unit, .scope, .state]) ==
                [["page-faults", "", "command", "whole"], ["task-clock", "ns", "command", "whole"]]'
        local one
        one=$(jq '.[0].value' <<< "$out")
        expect 0 pmuctl stat -e page-faults --json -- sh -c "for i in 1 2 3 4; do ($TOUCH) & done; wait"
        json ".[0].value / $one | . > 3 and . < 5"
}

test_stat_leaves_the_command_its_output_and_its_exit_code() {
        need_level 2
        start_daemon
        expect 42 pmuctl stat -- sh -c 'echo mine; exit 42'
        [[ $out == mine ]] || fail "the command's output is changed:" "$out"
        matches "$err" '^task-clock +[0-9.]+ [mun]?s .* command'
        matches "$err" '^elapsed: '

        # shellcheck disable=SC2016
        expect 137 pmuctl stat -e page-faults -o report --json -- sh -c 'kill -KILL $$'
        [[ -z $out$err ]] || fail "not all of the report is in the file:" "$out$err"
        out=$(< report)
        json '.[0].value > 0'

        expect 127 pmuctl stat -e task-clock -- ./nothing
        matches "$err" 'cannot run ./nothing'
        lacks "$err" task-clock
        expect 126 pmuctl stat -e task-clock -- /
}

test_stat_leaks_no_fd_into_the_command() {
        need_level 2
        start_daemon
        expect 0 pmuctl stat -e task-clock -o report -- ls /proc/self/fd
        [[ $out == $(ls /proc/self/fd) ]] || fail "the command has other fds:" "$out"
}

test_stat_passes_a_signal_on_and_reports() {
        need_level 2
        start_daemon
        background pmuctl stat -e page-faults -o report -- sh -c 'touch running; exec sleep 600'
        local stat=$!
        soon test -e running
        kill -TERM "$stat"
        expect 143 wait "$stat"
        matches "$(< report)" '^page-faults +[0-9]'
}

test_stat_prints_no_ratio_that_was_not_asked_for() {
	start_daemon
	expect 0 pmuctl stat -e ticks -- true
	lacks "$err" unavailable
}

test_stat_shows_the_modes_of_each_row() {
	need_level 1
	start_daemon
	expect 0 pmuctl stat -e '{page-faults}:k,page-faults:u,page-faults:uk,faults,ticks' --json -- true
	json 'map(.modes) == ["kernel", "user", "user,kernel", "user,kernel", null]'
	expect 0 pmuctl stat -e page-faults -- true
	matches "$err" '^page-faults .* command +user,kernel'
}

# dd touches its buffer only in read(2). Huge pages may make its faults few, but never none.
test_faults_include_those_in_system_calls() {
	need_level 1
	start_daemon
	expect 0 pmuctl stat --json -e page-faults,page-faults:u,page-faults:k -- dd if=/dev/zero of=/dev/null bs=1M count=1
	json 'map(.value) | .[0] == .[1] + .[2] and .[2] > 0'
}

test_stat_runs_nothing_that_it_cannot_count() {
        start_daemon
        expect 2 pmuctl stat -e task-clock,page-fualts -- touch ran
        matches "$err" page-faults
        [[ ! -e ran ]] || fail "the command ran"
}

test_stat_has_no_total_for_a_setuid_program() {
        need_root
        [[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "this folder is mounted nosuid"
        start_daemon
        install -o 61001 -m 4700 /bin/true setuid
        expect 0 pmuctl stat -e task-clock --json -- ./setuid
        json '.[0] | .value == null and .state == "not-counted"'
        matches "$err" 'setuid'
}

test_stat_has_no_total_if_a_setuid_child_does_the_work() {
        need_root
        [[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "this folder is mounted nosuid"
        start_daemon
        install -m 700 /bin/bash plain
        install -o 61001 -m 4700 /bin/bash setuid
        # It computes until the kernel has charged it 0.3 s in user mode.
        # shellcheck disable=SC2016
        local work='until read -ra stat < /proc/$$/stat; ((stat[13] >= 30)); do for _ in {1..2000}; do :; done; done'
        expect 0 pmuctl stat -e task-clock --json -- env ./plain -c "$work"
        json '.[0].state == "whole"'
        expect 0 pmuctl stat -e task-clock --json -- env ./setuid -c "$work"
        json '.[0] | .value == null and .state == "partial" and .share < 0.5'
        matches "$err" 'setuid'
        # shellcheck disable=SC2016
        expect 0 pmuctl stat -e task-clock --json -I 50 -- sh -c './setuid -c "$0"; true' "$work"
        json 'any(.state == "partial")' -s

        [[ -e /proc/$$/task/$$/children ]] || skip "this kernel does not list a thread's children"
        mkfifo go finished
        # shellcheck disable=SC2016
        background sh -c ': > ready; read -r _ < go; ./setuid -c "$0"; echo > finished; read -r _ < go' "$work"
        soon test -e ready
        expect 0 pmuctl stat -e task-clock --json -p $! sh -c 'echo > go; read -r _ < finished'
        json '.[0].state == "partial"'
}

test_stat_counts_a_socket_once() {
        need_tsc_feed
        start_daemon
        local rate
        rate=$(pmuctl status --json | jq ".ticks_hz * $(getconf _NPROCESSORS_ONLN)")
        expect 0 pmuctl stat -e 'task-clock,msr/event=0,name=tsc/,ticks' --json -- \
                sh -c 'for i in 1 2 3 4; do sleep 2 & done; wait'
        json 'map([.event, .scope]) == [["task-clock", "command"], ["tsc", "socket"], ["ticks", "clock"]]'
        json ".[1] | (.rate / $rate - 1 | fabs) < 0.01 and .value == ([.domains[].value] | add)"
        json '.[1].elapsed_ns >= .[0].elapsed_ns'
        expect 0 pmuctl stat -e msr/tsc/ -- true
        matches "$err" '^msr/tsc/ +[0-9,]+ .* socket-wide'
}

test_stat_finds_the_uncore_events_in_any_list() {
        need_tsc_feed
        start_daemon
        local list
        for list in $'msr/tsc/\ntask-clock,msr/tsc/' '{msr/tsc/,task-clock},msr/tsc/,' ' msr/tsc/ , {task-clock}:u , {msr/tsc/}'; do
                expect 0 pmuctl stat -e "$list" --json -- sleep 0.05
                json 'map([.scope, .unit == "ns"]) == [["socket", false], ["command", true], ["socket", false]]'
                json '.[0].value > 0 and .[0].value == .[2].value'
        done
}

test_watch_gives_the_rate_of_each_cpu() {
        need_tsc_feed
        start_daemon
        local hz
        hz=$(pmuctl status --json | jq .ticks_hz)
        expect 0 pmuctl watch msr/tsc/ -C 0 -i 200 -n 5 --json
        [[ $(wc -l <<< "$out") == 5 ]] || fail "not an object on each line:" "$out"
        json 'all(.event == "msr/tsc/" and .domain == 0 and .domain_kind == "cpu" and .value > 0)' -s
        json 'map(.time_ns) | . == unique' -s
        json "(map(.rate) | sort[2]) / $hz - 1 | fabs < 0.01" -s

        expect 0 pmuctl watch -e msr/tsc/ -i 20 -n 3
        [[ $(grep -c '^ *TIME  DOMAIN  *EVENT  *VALUE  *RATE' <<< "$out") == 1 ]] || fail "not one title:" "$out"
        matches "$out" '^ +0\.[0-9]{3} +socket 0 +msr/tsc/ +[0-9,]+ +[0-9.]+ [MG]/s'
        soon status_is '.feeds == 0 and .feed_counters == 0'
}

start_watch() {
        background pmuctl watch msr/tsc/ -i 20 > rows 2> complaint
        watch=$!
        soon test -s rows
}

test_watch_ends_when_it_is_revoked() {
        need_tsc_feed
        start_daemon
        start_watch
        expect 0 pmuctl revoke "$(pmuctl list --json | jq '.[0].id')"
        expect 1 wait "$watch"
        matches "$(< complaint)" revoked
}

test_watch_ends_with_the_daemon() {
        need_tsc_feed
        start_daemon
        start_watch
        stop_daemon
        expect 3 wait "$watch"
}

test_bandwidth_counts_bytes_or_says_why_not() {
        start_daemon
        if pmuctl encode mem-read &> /dev/null; then
                need_level 0
                expect 0 pmuctl bandwidth -i 50 -n 1 --json
                json 'all(.unit == "B" and .rate >= 0) and (map(.event) | unique) == ["mem-read", "mem-write"]' -s
        else
                expect 6 pmuctl bandwidth -n 1
                matches "$err" 'mem-read.*; '
        fi
}

run_cases "$@"
