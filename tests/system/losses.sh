#!/bin/bash
# What scopes lose shows in every output and fails the gate, and the spans of ended workers are not lost.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"
install -m 755 "${SCOPED:?}" "$scratch/bin"
export PMUD_TIMEOUT_MS=60000 # so that the daemon has a process by its first span

start() {
        need_level 2
        start_daemon
}

# shows_everywhere KIND COUNT WORDS SERIES: of the running client. WORDS and SERIES are patterns.
shows_everywhere() {
        local verb
        for verb in 'regions --merge' explain metrics 'top --merge'; do
                [[ $verb != top* || $1 != refused_processes ]] || continue
                # shellcheck disable=SC2086
                expect 1 pmuctl $verb
                matches "$err" "$3"
        done
        expect 1 pmuctl metrics
        matches "$out" "^$4 $2\$"
        for verb in 'regions --merge' explain; do
                # shellcheck disable=SC2086
                expect 1 pmuctl $verb --json
                json "map(select(.loss)) | length == 1 and (.[0] | .loss == \"$1\" and .lost == $2 and .label == \"scoped\")"
        done

        expect 1 pmuctl regions --merge --save lost.json
        expect 1 pmuctl regions --load lost.json
        matches "$err" "$3"
        expect 1 pmuctl metrics --load lost.json
        matches "$out" "^$4 $2\$"
        expect 7 pmuctl diff lost.json lost.json --fail-over 10%
        matches "$out" "^failed: .*$3"
        expect 7 pmuctl diff lost.json lost.json --fail-over 10% --markdown
        matches "$out" '^- failed: regions were lost.*scoped'
}

test_a_name_that_is_too_long() {
        start
        start_client env PMUD_EVENTS=ticks scoped 10 long long wait long wait
        shows_everywhere bad_name 2 'lost 2 spans whose name is empty or too long, such as "xxx.*; give each' \
                'pmud_spans_unplaced_total.reason="bad-name".'
        expect 1 pmuctl top
        matches "$out" '^scoped .*lost 2 spans'
        expect 1 pmuctl check --pid "$client" --json
        json '.[0].reason == "bad-name"'

        expect 0 pmuctl regions -i 1 -n 2
        start_exporter pmuctl export
        scrape_has 'reason="bad-name". 2$'
        resume_client
        scrape_has 'reason="bad-name". 3$'
        scrape_has 'reason="bad-name". 3$'
        soon grep -q 'scoped .*name is empty or too long' exporter.log
        stop_exporter
}

test_too_many_names() {
        start
        expect 1 env PMUD_EVENTS=ticks pmuctl regions --json -- scoped names=1030
        matches "$err" 'lost 6 spans whose name came after the process.s first 1024, such as "n1024"; use fewer'
        json '(map(.count) | add) == 1024 and .[-1].lost == 6'
}

test_named_events_that_a_thread_lacked() {
        start
        start_client env PMUD_EVENTS=no-such-event scoped 10 wait
        shows_everywhere named_events 1 'lacked the events of PMUD_EVENTS 1 times.*no-such-event' \
                pmud_named_events_missed_total
}

test_workers_that_are_refused() {
        need_root
        start_daemon --allow=0
        start_client env PMUD_EVENTS=ticks scoped 10 user=65534 workers=4 wait
        shows_everywhere refused_processes 4 'scoped .user nobody.: lost all spans of 4 processes that were refused: .' \
                pmud_processes_refused_total
        expect 1 pmuctl regions -- scoped 10 user=65534 workers=3
        matches "$err" 'lost all spans of 3 processes'
}

merges() {
        expect 0 pmuctl regions --merge --json
        jq -e "map(select(.event == \"ticks\") | .count) == [$1]" <<< "$out" > /dev/null
}

test_ended_workers_count_once() {
        local series
        start
        start_client env PMUD_EVENTS=ticks scoped 1 workers=30 wait workers=30 wait
        soon merges 301
        expect 0 pmuctl explain --json --pid "$client"
        json 'map(.count) == [301]'
        expect 0 pmuctl metrics
        matches "$out" '^pmud_region_span_count.* 301$'

        start_exporter pmuctl export
        scrape_has '^pmud_region_span_count.* 301$'
        series=$(grep -c ^pmud_region_ <<< "$out")
        resume_client
        soon scrape_has '^pmud_region_span_count.* 601$'
        (($(grep -c ^pmud_region_ <<< "$out") == series))
        stop_exporter
}

test_a_file_that_a_new_daemon_finds_counts_once() {
        start
        start_exporter pmuctl export
        start_client env PMUD_EVENTS=ticks scoped 10 wait 5 wait
        soon scrape_has '^pmud_region_span_count.* 10$'
        stop_daemon
        start_daemon
        soon merges 10
        soon scrape_has '^pmud_up 1$'
        resume_client
        scrape_has '^pmud_region_span_count.* 15$'
        stop_exporter
}

test_threads_in_a_container_have_the_viewers_ids() {
        need_root
        unshare --pid --fork true || skip "this machine has no PID namespaces"
        start
        start_client env PMUD_EVENTS=ticks unshare --pid --kill-child scoped 10 wait
        expect 0 pmuctl regions --json
        json 'map(.pid > 1 and .tid == .pid) == [true]'
}

has_reason() {
        expect "$1" pmuctl check --pid "$client" --json
        json ".[0].reason == \"$2\""
}

test_check_of_a_process_whose_main_thread_has_ended() {
        need_level 2
        start_client env PMUD_EVENTS=ticks scoped 10 leave 10 wait
        soon grep -q '^State:.Z' "/proc/$client/status"
        has_reason 3 no-daemon
        json '.[0].scopes == "not all are recording"'
        start_daemon
        soon merges 20
        has_reason 0 ok
        json '.[0].events == "ticks"'
}

run_cases "$@"
