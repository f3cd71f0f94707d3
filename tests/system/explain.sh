#!/bin/bash
# pmuctl explain, and what top says of slow spans, with a real daemon and library.
#
# A loaded machine preempts any span, so no case needs a planted cause to be the only one, or the leading one.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"
install -m 755 "${REQUESTS:?}" "${WAITS:?}" "${LONG_SPANS:?}" "$scratch/bin"

start() {
        need_level 2
        start_daemon
}

# Time off the CPU is told apart only where the kernel's records of switches may be had.
start_with_switches() {
        need_level 1
        start_daemon
        export PMUD_TIMEOUT_MS=60000 # so that a command has its counters from its first span
}

test_a_command_is_explained() {
        start_with_switches
        expect 0 pmuctl explain --json -- spans auto app request +10:spin:0 1:sleep:300000 2:spin:0 nap
        rows_have label region count slow causes worst typical finding
        json '.[0] | .label == "app" and .region == "request" and .count == 14 and .threads == 2 and
              .slow == (.causes | map(.count) | add)'
        expect 0 pmuctl explain --json -- spans auto app request 10:spin:0 1:sleep:300000 2:spin:0
        json ".[0].worst[] | select(.tag == 11) | .blocked_ns + .preempted_ns >= 2.9e8 and .tid == .pid and
              .values.ticks >= 2.9e8 and .values[\"context-switches\"] >= 1 and
              (.time_ns / 1e9 - $EPOCHSECONDS | fabs) < 3600"
        expect 137 pmuctl explain -- spans auto app request 10:spin:0 1:sleep:300000 crash
        matches "$err" '^request: 11 spans, p50 .* Of the time lost in the'
        matches "$err" '^ +[0-9:. -]+ [0-9]+( spans)? +11 +(blocked|preempted)'
}

# request_was_slow COUNT TAG: the one with the slow path is among the worst, and its time is in the totals.
request_was_slow() {
        json ".[] | select(.region == \"request\") | .count == $1 and .finding == \"uneven\" and .excess >= 1.9e8 and
              any(.worst[]; .tag == $2 and .values.ticks >= 1.9e8 and (.cause | IN(\"blocked\", \"preempted\")))"
}

test_a_slow_path_with_its_own_scope_makes_the_outer_span_slow() {
        local slow
        start_with_switches
        needs_every_return
        for slow in 3 500; do
                expect 0 pmuctl explain --json -- requests inline 1000 "$slow"
                request_was_slow 1000 "$slow"
        done
}

test_processes_with_one_span_are_judged_together() {
        start_with_switches
        needs_every_return
        expect 0 pmuctl explain --json -- requests forked 100 1
        request_was_slow 100 1
        expect 0 pmuctl explain --save saved.json -- requests forked 20 7
        expect 0 pmuctl explain --json --load saved.json
        request_was_slow 20 7
}

test_a_process_whose_main_thread_has_ended_gets_its_causes() {
        local recorder
        needs_every_return
        for recorder in yes no; do
                printf '[counters]\nrecorder = %s\n' "$recorder" > pmud.conf
                start_with_switches
                expect 0 pmuctl explain --json -- requests thread 1000 500
                request_was_slow 1000 500
                stop_daemon
        done
}

test_places_are_named_after_the_command_has_ended() {
        start_with_switches
        expect 0 pmuctl status --json
        [[ $(jq -r '.scopes_note // ""' <<< "$out") == '' ]] || skip "$(jq -r .scopes_note <<< "$out")"
        mkfifo fifo
        expect 0 pmuctl explain --save saved.json -- waits fifo
        matches "$err" ' on table_lock, which thread flusher \([0-9]+\) released: '
        expect 0 pmuctl explain --json --load saved.json
        json '.[0].blocked_may_be_preempted == false'
        json '.[0].causes[] | select(.cause == "blocked") | .places |
              any(.call == "futex" and .object == "table_lock" and .waker.name == "flusher") and
              any(.call == "read" and (.object | endswith("/fifo")))'
}

test_the_rings_say_that_blocked_may_be_a_wait_for_a_cpu() {
        printf '[counters]\nrecorder = no\n' > pmud.conf
        start_with_switches
        expect 0 pmuctl explain --save saved.json -- requests inline 1000 500
        matches "$(tr -s ' \n' ' ' <<< "$err")" 'blocked cannot be told from a wait for a CPU'
        expect 0 pmuctl explain --json --load saved.json
        json '.[] | select(.region == "request") | .blocked_may_be_preempted and all(.causes[]; .places == [])'
}

test_a_thread_that_is_always_slow_is_named_in_a_saved_report_too() {
        start
        expect 0 pmuctl explain --save saved.json -- spans page-faults app rx 300x2 +50x20
        matches "$err" 'Thread [0-9]+ of process [0-9]+ is slower than the rest: 50 of its spans'
        expect 0 pmuctl explain --json --load saved.json
        json '.[0].slow_thread | .tid != .pid and .count == 50 and .p50 == 20'
}

test_a_live_process_is_explained_with_its_ended_threads() {
        start
        start_client spans page-faults other rx 5x1 wait
        start_client spans page-faults,ticks app rx 300x2 2x50 +300x2 more=1 drop wait
        expect 0 pmuctl explain --json --pid "$client" rx
        json 'map([.count, .dropped, .slow, .excess, .typical["page-faults"], (.worst | map(.values["page-faults"]))]) ==
              [[602, 1, 2, 96, 2, [50, 50]]]'
        expect 0 pmuctl explain
        matches "$out" "^== app \(pid $client, "
        matches "$out" '^r0: 10 spans.* Even: '
        matches "$out" '^  1 span was dropped'
        expect 1 pmuctl explain tx
        matches "$err" 'no region is named "tx"; choose among r0, rx'
        # shellcheck disable=SC2016
        expect 0 bash -c 'source "$0"; COMP_LINE="pmuctl explain r" COMP_POINT=16; _pmuctl pmuctl; echo "${COMPREPLY[*]}"' \
                "$tree/client/pmuctl/completion.bash"
        [[ $out == 'r0 rx' ]]
        pmuctl regions --reset
        expect 0 pmuctl explain --json rx
        json 'map([.count, .slow, .worst]) | unique == [[0, 0, []]]'
}

slow_in_windows() {
        [[ $(jq -s 'map(.slow) | add' windows 2> /dev/null) == "$1" ]]
}

test_windows_hold_each_slow_span_once() {
        start
        start_client spans page-faults app rx 900x2 1x90 wait 2x50 wait reset 300x2 1x70 wait
        background pmuctl explain --json -i 20 > windows
        soon slow_in_windows 0
        resume_client
        soon slow_in_windows 2
        resume_client
        soon slow_in_windows 3
        out=$(< windows)
        json -s 'map(.worst[].values["page-faults"]) == [50, 50, 70] and (map(.excess) | add) == 164'
        expect 0 pmuctl explain -i 1 -n 2
        [[ $(grep -c '^rx: no spans in this window' <<< "$out") == 2 ]]
}

test_a_command_gets_its_events_its_socket_and_patience() {
        local verb socket=$PMUD_SOCKET
        start
        for verb in explain regions; do
                PMUD_SOCKET=/absent expect 0 pmuctl "$verb" --socket socket -e ticks,page-faults -- \
                        printenv PMUD_EVENTS PMUD_SOCKET PMUD_TIMEOUT_MS
                [[ $out == ticks,page-faults$'\n'$(realpath "$socket")$'\n'2000 ]] || fail "$out"
                matches "$err" 'opened no region; .*PMUD_SCOPE.*pmuctl check --pid'
                PMUD_TIMEOUT_MS=5 PMUD_EVENTS=own expect 0 pmuctl "$verb" -- printenv PMUD_EVENTS PMUD_TIMEOUT_MS
                [[ $out == own$'\n'5 ]]
                expect 2 pmuctl "$verb" -e page-fautls -- touch ran
                matches "$err" 'did you mean page-faults'
                [[ ! -e ran ]]
                expect 2 pmuctl "$verb" -e ticks
        done
}

test_a_command_that_opened_no_region_is_told_of_a_refusal() {
        local words
        start
        for words in explain regions 'regions -r 2'; do
                # shellcheck disable=SC2086
                PMUD_EVENTS=page-fautls expect 0 pmuctl $words -- true
                matches "$err" 'scopes with PMUD_EVENTS=page-fautls are refused: .*did you mean page-faults'
                # shellcheck disable=SC2086
                PMUD_EVENTS=ticks expect 0 pmuctl $words -- true
                lacks "$err" refused
        done
        PMUD_EVENTS=page-fautls expect 0 pmuctl explain -- spans page-faults own rx 10x1
        lacks "$err" refused
}

test_no_such_process_is_an_error() {
        local words
        expect 3 pmuctl explain
        start
        for words in explain regions 'regions --reset' 'explain -i 1'; do
                # shellcheck disable=SC2086
                expect 1 pmuctl $words -p 2147483647
                matches "$err" 'no process 2147483647; '
        done
        expect 0 pmuctl explain -p $$
        matches "$err" "pmuctl check --pid $$"
}

test_names_and_noise_stay_text() {
        start
        start_client spans page-faults "$NASTY" "$NASTY" name=$'\e[31m\xff' 300x1 1x50 wait
        start_client spans page-faults,ticks bad rx scribble
        for words in explain 'explain --json' 'explain -i 1 -n 50' top; do
                # shellcheck disable=SC2086
                expect 0 timeout 60 pmuctl $words
                is_harmless "$out"
                matches "$out" 'a\\?"b\\(x0a|n)c'
        done
        matches "$out" ' \\x1b\[31m\\xff '
}

# rows_are REGEX: the regions' rows on the screen, joined by semicolons.
rows_are() {
        screen_shows '^handle' && [[ $(grep '^handle' <<< "$out" | tr -s ' \n' ' ;') =~ ^$1$ ]]
}

test_top_tells_causes_and_threads_apart() {
        local first
        start
        start_client spans page-faults a-label-of-some-length handle_the_request_read name=even 1200x3 wait
        first=$client
        start_client spans page-faults a-label-of-some-length handle_the_request_read name=spiky 1200x2 3x90 wait
        start_client spans page-faults,ticks b-label-of-some-length handle_the_request_write 2000x1 wait
        terminal new-session -d -x 170 -y 30 'pmuctl top -i 50'
        terminal display-message -p '#{pid}' >> started
        soon screen_shows 'q quit'
        terminal send-keys a
        soon screen_shows "handle_the_request_read +$first +even +page-faults .* 3 +even "
        soon screen_shows ' spiky +page-faults .* 90 +unknown '

        terminal resize-window -x 80 -y 30
        soon screen_shows '^REGION +TID .* P99\.9 +MAX +CAUSE$'
        terminal resize-window -x 50 -y 30
        soon rows_are "h[^ ]+read $first page-faults [^;]*;h[^ ]+read [0-9]+ page-faults [^;]*;(h[^ ]+rite $client [^;]*;){2}"

        terminal resize-window -x 80 -y 30
        terminal send-keys e s
        soon rows_are "[^;]* unknown;[^;]* $first [^;]*;[^;]*write [^;]*;"
        terminal send-keys s s s
        soon rows_are "[^;]*write [^;]*;[^;]* unknown;[^;]* $first [^;]*;"
        soon screen_shows 's by spans'

        terminal send-keys Down Enter
        soon screen_shows '^handle_the_request_read: 1,203 spans'
        soon screen_shows '^ +[0-9:. -]+ [0-9]+ spiky +unknown +90$'
        terminal send-keys Enter / S P q BSpace I Enter
        soon rows_are '[^;]* unknown;'
        terminal send-keys Escape
        soon rows_are '([^;]*;){3}'
        # Where this machine or user cannot count cgroups, the reason has the place of the rows.
        terminal resize-window -x 170 -y 30
        terminal send-keys c
        soon screen_shows '^SERVICES?( |$)'
        terminal send-keys c
        soon screen_shows '  c services'
        terminal send-keys q
        soon terminal_is_closed
}

test_top_shows_the_code_in_its_table_and_on_a_regions_page() {
        ((EUID == 0)) || skip "only root may load the recorder"
        start_daemon
        background long-spans lasting
        terminal new-session -d -x 170 -y 50 "pmuctl top -i 500 --pid $!"
        terminal display-message -p '#{pid}' >> started
        soon screen_shows ' request +blocked .*rare_sleep.*, in clock_nanosleep'
        terminal send-keys / r e q u e s t Enter Enter
        soon screen_shows '^ {10,}usleep < rare_sleep'
        lacks "$out" 'To see the code'
        terminal send-keys q
        soon terminal_is_closed
}

run_cases "$@"
