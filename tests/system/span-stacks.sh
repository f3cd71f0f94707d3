#!/bin/bash
# Which stacks a slow span gets, from the kernel to pmuctl's JSON.
# shellcheck disable=SC2016
# shellcheck source=tests/harness/lib.sh
. "$(dirname "$0")/../harness/lib.sh"
install -m 755 "${LONG_SPANS:?}" "$scratch/bin"
export PMUD_TIMEOUT_MS=60000 # so that a forked child has its table by its first span

readonly FILTERS='
        def region($name): .[] | select(.region == $name);
        def places($function): [.causes[].places[] | select(any(.stack[]?; .function == $function))];
        def lost($function): places($function) | map(.excess) | add // 0;
        def adds_up: all(.causes[]?; ([.places[].excess] | add // 0) <= .excess + (.places | length));'

start() {
        ((EUID == 0)) || skip "only root may load the recorder"
        start_daemon
}

# explains MODE FILTER
explains() {
        needs_every_return
        expect 0 pmuctl explain --json -o report -- long-spans "$1"
        out=$(< report)
        json "$FILTERS all(.[]; adds_up)"
        json "$FILTERS $2"
}

test_a_span_of_2_ms_is_placed_and_code_outside_spans_is_not() {
        start
        explains short 'region("request") | lost("rare_work") > 4e6 and lost("outside_spans") == 0'
}

test_an_outer_span_has_the_stacks_of_an_inner_one_and_not_the_reverse() {
        start
        explains nested '(region("request") | lost("first_piece") > 1e7 and lost("last_piece") > 1e7 and
                                              lost("rare_sleep") > 9e7) and
                (region("inner") | lost("rare_sleep") > 9e7 and lost("first_piece") + lost("last_piece") == 0 and
                                   places("rare_sleep")[0].call == "clock_nanosleep")'
}

test_a_task_has_the_stacks_of_its_own_pieces_on_any_thread() {
        start
        explains tasks '(region("request") | lost("first_piece") > 1e7 and lost("last_piece") > 1e7 and
                                             lost("other_task") == 0) and
                (region("inner") | lost("other_task") > 1e7 and lost("first_piece") == 0)'
}

test_first_spans_get_their_stacks_when_pmuctl_judges_them() {
        start
        explains few 'region("few") | lost("rare_sleep") > 9e7 and lost("rare_work") > 1e7 and
                any(.worst[].places[].stack[]?; .function == "rare_sleep")'
}

test_the_first_span_of_a_forked_child_has_its_stack() {
        start
        explains forks '[region("forked") | lost("rare_sleep")] | add > 4.5e8'
}

test_samples_that_found_no_room_are_counted_and_their_time_is_not_placed() {
        start
        explains unread 'region("request") | .lost_stacks > 100 and lost("rare_work") > 3e7 and
                lost("rare_work") < 7e8'
}

test_a_turn_that_loop_drops_does_not_stay_open() {
        start
        explains turns 'region("loop") | .count == 1'
}

has_stacks_since() {
        tail -n "+$1" windows | grep -q '"rare_sleep"'
}

test_windows_have_stacks_also_after_a_restart() {
        ((EUID == 0)) || skip "only root may load the recorder"
        start_daemons_under_fd_store "$PMUD" "$PMUD"
        background long-spans lasting
        background pmuctl explain --json -i 300 --pid $! > windows
        soon has_stacks_since 1
        restart_daemon KILL
        # A window that was under way may still have the first daemon's.
        sleep 1
        soon has_stacks_since $(($(wc -l < windows) + 4))
        out=$(head -n "$(wc -l < windows)" windows)
        json "$FILTERS all(.[]; adds_up)" -s
}

# The hooks lie in the queue of a socket.
is_detached() {
        ! grep -qs 'scm_fds:.[1-9]' "/proc/$daemon/fdinfo/"*
}

test_windows_have_stacks_also_after_the_recorder_is_attached_anew() {
        local program
        start
        background long-spans lasting
        program=$!
        background pmuctl explain --json -i 300 --pid "$program" > windows
        soon has_stacks_since 1
        # A program that ran meanwhile would be refused a table, and go on without one.
        kill -STOP "$program"
        printf '[counters]\nrecorder = no\n' > pmud.conf
        kill -HUP "$daemon"
        soon is_detached
        : > pmud.conf
        kill -HUP "$daemon"
        soon status_is '.scopes_method == "recorder"'
        kill -CONT "$program"
        soon has_stacks_since $(($(wc -l < windows) + 4))
}

test_without_the_recorder_it_says_why_there_are_none() {
        need_level 2
        printf '[counters]\nrecorder = no\n' > pmud.conf
        start_daemon
        background long-spans lasting
        soon status_is '.regions > 0'
        expect 0 pmuctl explain --json -i 300 -n 1 --pid $!
        json '.why_no_stacks | test("recorder")'
}

run_cases "$@"
