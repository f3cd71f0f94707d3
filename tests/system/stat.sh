#!/bin/bash
# pmuctl stat as perf's users type it: its options, its columns, and its targets beside a command.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

test_runs_have_a_mean_and_a_spread() {
        need_level 2
        start_daemon
        expect 0 pmuctl stat --json -r 3 -e page-faults -e task-clock -M cpus_utilized sh -c 'echo >> ran'
        [[ $(wc -l < ran) == 3 ]] || fail "not three runs"
        # shellcheck disable=SC2016
        json '.[1] | (.runs | map(.value)) as $runs | ($runs | add / 3) as $mean |
                ($runs | map(pow(. - $mean; 2)) | add / 2 | sqrt) as $deviation |
                (.value - $mean | fabs) <= 0.5 and (.stddev / $deviation - 1 | fabs) < 1e-4 and
                (.spread / ($deviation / (3 | sqrt) / $mean) - 1 | fabs) < 1e-4'
        json '.[2] | .metric == "cpus_utilized" and (.runs | length) == 3'

        # shellcheck disable=SC2016
        expect 9 pmuctl stat --json -r 9 -e page-faults sh -c 'echo >> ran; test "$(wc -l < ran)" -lt 6 || exit 9'
        json '.[0].runs | length == 2'
        matches "$err" 'ended with 9 in run 3 of 9'
}

# The shape of each line: its numbers become N, and what perf derives unasked is dropped.
shape() {
        sed -E '/^(#|$)/d; /page-faults/s/,[^,]*,[^,]*$/,,/; s/ *[0-9]+\.[0-9]+/N.N/g; s/[0-9]+/N/g' "$1" | sort -u
}

test_columns_are_those_of_perf() {
        command -v perf > /dev/null || skip "perf is not installed"
        need_level 0
        start_daemon
        background sh -c 'while :; do sleep 0.01; done'
        local words
        for words in '' '-r 2' '-I 5000' -a '-C 0 -A' "-p $!"; do
                # shellcheck disable=SC2086
                perf stat -x, -o theirs -e task-clock,page-faults:u $words sleep 0.2
                # shellcheck disable=SC2086
                expect 0 pmuctl stat -x, -o ours -e task-clock,page-faults:u $words sleep 0.2
                [[ $(shape ours) == "$(shape theirs)" ]] || fail "with $words:" "$(< ours)" "perf:" "$(< theirs)"
        done
}

# Sets $lacking. Even a machine with a PMU lacks some of the kernel's generic events.
lacking_event() {
        local event
        for event in cycles stalled-cycles-backend node-prefetch-misses dTLB-prefetch-misses; do
                if [[ $(pmuctl check --json "$event") =~ \"no-(pmu|such-counter)\" ]]; then
                        lacking=$event
                        return
                fi
        done
        skip "this machine counts every event that was tried"
}

test_an_event_that_the_machine_lacks_has_a_row_and_the_command_runs() {
        need_level 2
        start_daemon
        lacking_event
        expect 9 pmuctl stat -x, -o lines -e "$lacking,task-clock,{$lacking}:u,page-faults" sh -c 'exit 9'
        [[ $(cut -d, -f3 lines | xargs) == "$lacking task-clock $lacking page-faults"* ]] || fail "$(< lines)"
        matches "$(head -n 1 lines)" "^<not supported>,,$lacking,0,0.00,,\$"
        expect 0 pmuctl stat -e "ticks,$lacking" true
        matches "$err" "$lacking +<not supported> "
        expect 0 pmuctl stat --json -r 2 -e "$lacking" -M cpus_utilized true
        json '(.[0] | .value == null and .state == "not-supported") and (last | .value > 0)'
        expect 0 pmuctl stat --json -I 10 --interval-count 2 -e "task-clock,$lacking" -p "$BASHPID"
        json 'map(.state == "not-supported") == [false, true, false, true] and (map(.pid) | unique | length) == 1' -s
        expect 0 pmuctl stat --json --per-thread -e "task-clock,$lacking" -p "$BASHPID" true
        json 'map(.state == "not-supported") == [false, true, false, true] and .[0].tid == .[1].tid'

        expect 6 pmuctl stat -e "$lacking" touch ran
        expect 2 pmuctl stat -e "task-clock,$lacking,no.such.event" touch ran
        [[ ! -e ran ]] || fail "the command ran, though nothing was counted"
}

test_an_event_that_the_machine_lacks_has_a_row_for_each_cpu() {
        need_level 0
        start_daemon
        lacking_event
        expect 0 pmuctl stat --json -a -e "$lacking,cpu-clock,$lacking" true
        json 'map([.state, .scope, .cpu]) == [["not-supported", "cpu", null], ["whole", "cpu", null], ["not-supported", "cpu", null]]'
        expect 0 pmuctl stat --json -a -A -e "$lacking,cpu-clock,$lacking" true
        # shellcheck disable=SC2016
        json 'map(select(.event == "cpu-clock").cpu) as $cpus | map(.cpu) == $cpus + $cpus + $cpus and
                .[$cpus | length].event == "cpu-clock"'
}

test_the_gate_takes_an_event_that_the_machine_lacks_for_missing() {
        need_level 2
        start_daemon
        lacking_event
        expect 0 pmuctl stat --save new -e "task-clock,$lacking" true
        expect 0 pmuctl stat --json --load new
        json '.[1] | .value == null and .state == "not-supported"'
        expect 0 pmuctl diff --fail-over 1 new new
        matches "$out$err" "cannot count, such as $lacking"
        expect 7 pmuctl diff --fail-over 1 -e "$lacking" new new

        jq '.rows[1] |= (del(.not_supported) | .share = 1 | .count = 1000)' new > old
        expect 7 pmuctl diff --json --fail-over 1 old new
        json ".rows | map(select(.event == \"$lacking\").verdict) == [\"missing\"]"
        expect 0 pmuctl diff --fail-over 1 new old
}

test_null_counts_only_the_time() {
        need_level 2
        start_daemon
        expect 0 pmuctl stat --json -n true
        json 'map(.event) == ["ticks"]'
        expect 0 pmuctl stat -jnr 2 -e task-clock true
        json 'map([.event, (.runs | length)]) == [["task-clock", 2]]'
}

test_names_stay_text_in_a_spreadsheet() {
        need_level 2
        mkdir events
        printf %s '[{ "MetricName": "below", "MetricExpr": "0 - task\\-clock / task\\-clock", "ScaleUnit": "1@x" }]' > events/own.json
        export PMUD_EVENTS_DIR=$PWD/events
        start_daemon
        local name
        for name in '=1+1' +1 -1 @a; do
                background bash -c "printf %s '$name' > /proc/self/comm; while :; do sleep 0.1; done"
                soon grep -qxFe "$name" "/proc/$!/comm"
                expect 0 pmuctl stat -x, -o - -e task-clock --per-thread -t $! true
                [[ $out == "'$name-$!,"* ]] || fail "not text:" "$out"
        done
        expect 0 pmuctl stat -x, -o - -M below true
        matches "$out" ",-1,'@x below\$"
}

test_intervals_go_with_metrics_and_end_the_command() {
        need_level 2
        start_daemon
        expect 0 pmuctl stat --json -I 20 --interval-count 3 -M cpus_utilized sleep 600
        json 'map(select(.metric)) | length == 3 and (map(.time_ns) | . == unique)' -s
}

test_cpus_are_summed_or_shown_each() {
        need_level 0
        start_daemon
        expect 0 pmuctl stat --json -a -M cpus_utilized sleep 0.1
        json '.[0] | .scope == "cpu" and .value == ([.domains[].value] | add)'
        json ".[1].value | round == $(getconf _NPROCESSORS_ONLN)"
        expect 0 pmuctl stat --json -C 0 -A -M cpus_utilized sleep 0.1
        json 'map(.cpu) == [0, 0] and (.[1].value | round) == 1'
}

start_stat_of_sleeper() {
        background sleep 600
        sleeper=$!
        background pmuctl stat --json -e task-clock "$1" "$sleeper" > report 2> complaint
        stat=$!
        soon status_is '.leases == 1'
}

has_more_lines() {
        (($(wc -l < "$1") > $2))
}

test_under_nohup_a_hangup_ends_nothing() {
        need_level 2
        start_daemon
        background nohup pmuctl stat --json -I 10 -e task-clock -p "$BASHPID" > counts
        soon test -s counts
        kill -HUP $!
        soon has_more_lines counts $(($(wc -l < counts) + 5))
        kill -TERM $!
        expect 0 wait $!
}

test_a_process_is_counted_until_a_signal_or_its_end() {
        need_level 2
        start_daemon
        background sleep 600
        sleeper=$!
        local option
        for option in -p -t; do
                expect 0 pmuctl stat --json -e task-clock "$option" "$sleeper" true
                json ".[0] | .pid == $sleeper and .state == \"whole\""
        done
        background pmuctl stat --json -I 10 -e task-clock -p "$sleeper" > first
        soon test -s first
        kill -TERM $!
        expect 0 wait $!
        background pmuctl stat --json -I 10 -e task-clock -t "$sleeper" > second
        soon test -s second
        kill "$sleeper"
        expect 0 wait $!
        expect 1 pmuctl stat -p "$sleeper"
        matches "$err" "no process $sleeper.*; "
}

test_a_process_is_listed_and_revoked_after_a_restart() {
        need_level 2
        start_daemons_under_fd_store "$(command -v pmud)" "$(command -v pmud)"
        start_stat_of_sleeper -p
        restart_daemon KILL
        expect 0 pmuctl list --json
        json "map([.kind, .pid, .tid]) == [[\"process\", $stat, $sleeper]]"
        expect 0 pmuctl revoke "$(jq '.[0].id' <<< "$out")"
        expect 0 wait "$stat"
        matches "$(< complaint)" revoked
        out=$(< report)
        json '.[0] | .value == null and .state == "not-counted"'
        status_is '.leases == 0'
}

test_new_threads_get_rows_and_the_rest_is_shown() {
        need_level 2
        start_daemon
        mkfifo go
        background python3 -c '
import threading, time
open("ready", "w")
open("go").read()
threading.Thread(target=time.sleep, args=(600,)).start()'
        local python=$!
        soon test -e ready
        # shellcheck disable=SC2016
        expect 0 pmuctl stat --json --per-thread -M cpus_utilized -p "$python" sh -c \
                ': > go; until [ "$(pmuctl list | grep -c process)" = 3 ]; do sleep 0.02; done'
        json "map(select(.event) | [.tid == $python, .tid == null, .late]) | sort ==
                [[false, false, true], [false, true, false], [true, false, false]]"
        json 'map(select(.metric)) | length == 3'
}

test_each_thread_is_charged() {
        need_root
        printf '[quota]\nleases = 1\n' > pmud.conf
        start_daemon
        background "${ALICE[@]}" sleep 600
        local one=$!
        background "${ALICE[@]}" sleep 600
        soon grep -q sleep "/proc/$one/comm"
        soon grep -q sleep "/proc/$!/comm"
        expect 0 "${ALICE[@]}" pmuctl stat -p "$one" true
        expect 4 "${ALICE[@]}" pmuctl stat -p "$one,$!" true
        matches "$err" 'leases'
        expect 4 "${BOB[@]}" pmuctl stat -p "$one" true
        matches "$err" "another user's; .*other-processes"
}

run_cases "$@"
