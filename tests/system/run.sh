#!/bin/bash
# `pmuctl run` and `--loop`, from the command line. The build's own pmuctl is used, since it finds the library.
# shellcheck source=tests/harness/lib.sh
. "${0%/*}/../harness/lib.sh"

export PMUD_TIMEOUT_MS=60000

test_each_kind_of_wait_ends_a_turn() {
        local wait
        need_level 2
        start_daemon
        for wait in epoll_wait epoll_pwait epoll_pwait2 poll ppoll __poll_chk __ppoll_chk select pselect failure lease; do
                expect 0 "$PMUCTL" regions --json --loop -e page-faults -- "$TURNS" "$wait"
                json 'map([.label, .region, .count, .dropped, .min >= 20]) == [["turns", "loop", 10, 0, true]]'
        done
}

test_a_named_thread_has_a_region_of_its_own() {
        need_level 2
        start_daemon
        expect 0 "$PMUCTL" explain --json --loop -- "$TURNS" thread
        json 'map([.region, .count]) == [["loop:worker", 10]]'
}

test_run_makes_no_spans_and_a_missing_daemon_fails_no_loop() {
        local library
        start_daemon
        expect 0 "$PMUCTL" regions --json -- "$PMUCTL" run -- "$TURNS"
        json '. == []'
        expect 0 env LD_PRELOAD=libm.so.6 "$PMUCTL" run -- printenv LD_PRELOAD
        matches "$out" '^libm.so.6:/.*/libpmud-preload.so$'
        library=${out#*:}
        stop_daemon
        expect 0 env LD_PRELOAD="$library" PMUD_LOOP=1 "$TURNS" failure
        expect 3 "$PMUCTL" run -- true
}

test_run_says_what_cannot_work() {
        start_daemon
        expect 2 "$PMUCTL" run
        expect 2 "$PMUCTL" explain --loop
        matches "$err" 'PMUD_LOOP=1'
        expect 127 "$PMUCTL" run -- no-such-program
        expect 7 "$PMUCTL" run -- sh -c 'exit 7'

        # The C library's ldconfig is always static.
        expect 6 env PATH=/nowhere:/sbin "$PMUCTL" run -- ldconfig --version
        matches "$err" '/sbin/ldconfig is linked statically.* cannot work; '
        expect 6 "$PMUCTL" explain --loop -- /sbin/ldconfig --version
}

forwarded_are() {
        [[ $(pmuctl list --json | jq -c 'map([.kind, .events])') == "$1" ]]
}

test_perfs_counter_stays_listed_across_a_restart() {
        need_level 2
        command -v perf > /dev/null || fail "perf is missing; install linux-perf"
        start_daemons_under_fd_store "$PMUD" "$PMUD"
        mkfifo go
        background "$PMUCTL" run -- perf stat -x, -o counts -e page-faults:u -- cat go
        local perf=$!
        soon forwarded_are '[["forwarded","page-faults"]]'
        restart_daemon KILL
        forwarded_are '[["forwarded","page-faults"]]'
        : > go
        wait "$perf"
        matches "$(< counts)" '^[1-9][0-9]*,,page-faults'
        soon forwarded_are '[]'
}

run_cases "$@"
