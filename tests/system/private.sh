#!/bin/bash
# The private instance: pmud -- COMMAND.
# shellcheck source=tests/harness/lib.sh
# shellcheck disable=SC2016
source "$(dirname "$0")/../harness/lib.sh"

private() {
        env -u PMUD_SOCKET pmud --no-switch --config /dev/null "$@"
}

test_it_serves_its_command_and_leaves_nothing() {
        need_level 2
        expect 0 private -- sh -c 'echo "$PMUD_SOCKET" > path; pmuctl check task-clock --json'
        json '.[0].ok'
        [[ $(< path) == /* && $(< path) != /run/pmud/* ]] || fail "no socket of its own: $(< path)"
        [[ ! -e $(dirname "$(< path)") ]] || fail "its folder is left"
}

test_it_exits_as_its_command_does() {
        expect 42 private -- sh -c 'exit 42'
        expect 137 private -- sh -c 'kill -KILL $$'
        expect 127 private -- ./nothing
        matches "$err" nothing
}

test_its_command_inherits_no_fd_blocked_signal_or_limit() {
        local look='ls /proc/self/fd; grep SigBlk /proc/self/status; ulimit -Sn; umask'
        ulimit -Sn 512
        expect 0 private -- sh -c "$look"
        [[ $out == $(sh -c "$look") ]] || fail "the command starts differently:" "$out"
}

test_it_passes_a_signal_on() {
        background env -u PMUD_SOCKET pmud --no-switch --config /dev/null -- sh -c 'touch running; exec sleep 600'
        local pid=$!
        soon test -e running
        kill -TERM "$pid"
        expect 143 wait "$pid"
}

test_two_do_not_collide() {
        expect 0 private -- sh -c 'pmuctl status --json; pmud --no-switch --config /dev/null -- pmuctl status --json'
        json 'map(.pid) | unique | length == 2' -s
}

test_it_admits_only_whom_allow_names() {
        need_root
        expect 0 private --allow=61001 -- "${ALICE[@]}" pmuctl check page-faults:k
        expect 4 private --allow=61001 -- "${BOB[@]}" pmuctl check task-clock
        expect 0 private --allow=@61002 -- "${BOB[@]}" pmuctl check task-clock
        expect 0 private --allow=all -- "${BOB[@]}" pmuctl check task-clock
}

test_it_needs_no_root() {
        need_root
        (($(< /proc/sys/kernel/perf_event_paranoid) == 2)) || skip "perf_event_paranoid is not 2"
        install -m 755 "$(command -v pmud)" .
        expect 0 "${ALICE[@]}" env -u PMUD_SOCKET ./pmud --no-switch -- pmuctl check task-clock
        expect 0 "${ALICE[@]}" env -u PMUD_SOCKET ./pmud --no-switch -- pmuctl stat --json -e page-faults -- true
        json '.[0] | .modes == "user" and .value > 0'
        expect 0 "${ALICE[@]}" env -u PMUD_SOCKET ./pmud --no-switch -- pmuctl stat -x, -e page-faults -- true
        matches "$err" ',page-faults:u,'
        "${ALICE[@]}" env -u PMUD_SOCKET ./pmud --no-switch -- pmuctl check page-faults:k > verdict &&
                fail "it granted what the kernel keeps from its user"
        matches "$(< verdict)" 'perf_event_paranoid|CAP_PERFMON'
}

test_a_second_daemon_leaves_the_first_its_socket() {
        start_daemon
        expect 1 pmud --no-switch --config /dev/null --socket "$PMUD_SOCKET"
        matches "$err" "$PMUD_SOCKET"
        status_is ".pid == $daemon"
}

test_a_dead_daemons_socket_is_taken_over() {
        start_daemon
        kill -KILL "$daemon"
        wait "$daemon" || true
        expect 3 pmuctl status
        start_daemon
        status_is ".pid == $daemon"
}

run_cases "$@"
