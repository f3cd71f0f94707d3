#!/bin/bash
# `pmuctl run` and `--loop`, from the command line. The build's own pmuctl is used, since it finds the library.
# shellcheck source=tests/harness/lib.sh
. "${0%/*}/../harness/lib.sh"

export PMUD_TIMEOUT_MS=60000

test_each_kind_of_wait_ends_a_turn() {
        local wait
        need_level 2
        start_daemon
        needs_every_return
        for wait in epoll_wait epoll_pwait epoll_pwait2 poll ppoll __poll_chk __ppoll_chk select pselect failure lease; do
                expect 0 "$PMUCTL" regions --json --loop -e page-faults -- "$TURNS" "$wait"
                json 'map([.label, .region, .count, .dropped, .min >= 20]) == [["turns", "loop", 10, 0, true]]'
        done
}

# Rings count every fault, whereas the recorder may lose sight of a thread on a busy machine.
start_counting_faults() {
        need_level 2
        printf '[counters]\nrecorder = no\n' > pmud.conf
        start_daemon
}

# turns_are 'STEPS' FILTER: runs those steps of nested.c. The filter gets the number of turns, and the most
# marks in one.
turns_are() {
        # shellcheck disable=SC2086 # one word per step
        expect 0 "$PMUCTL" regions --json --merge --loop -e page-faults -- "$NESTED" $1
        json "{ steps: \"$1\", turns: (map(.count) | add), marks: (map(.max) | max / 1000 | round) } | $2"
}

# repeat N STEPS...
repeat() {
        local i
        for ((i = 0; i < $1; i++)); do
                echo -n "${*:2} "
        done
}

test_a_handlers_wait_is_part_of_the_turn() {
        local pair loop handler
        start_counting_faults
        # In the last ones, the handler's wait is less deep than the loop's.
        for pair in {epoll,poll,list,select}1,{poll,list,select,other}2 epoll1,look2 epoll2,{poll,list}1 \
                {list,select}2,poll1; do
                loop=${pair%,*} handler=${pair#*,}
                turns_are "$(repeat 5 "$loop" mark "$handler" mark) $loop" '.turns == 5 and .marks == 2'
        done
        for loop in epoll poll; do
                turns_are "thread $(repeat 5 "${loop}1" mark coroutine mark) ${loop}1" '.turns == 5 and .marks == 2'
        done
}

test_a_handler_that_waits_often_hides_no_stall() {
        start_counting_faults
        turns_are "$(repeat 3 epoll1 mark poll2 poll2 poll2 mark) epoll1" '.turns >= 3 and .marks == 2'
        turns_are "epoll1 mark $(repeat 100 poll2) mark epoll1" '.marks == 2'
        turns_are "epoll1 mark $(repeat 100 other2) mark epoll1" '.marks == 2'
        turns_are "epoll1 poll2 epoll1 mark second2 poll2 mark epoll1" '.marks == 2'
}

test_waits_before_and_after_a_loop_make_no_slow_turn() {
        local before
        start_counting_faults
        for before in {poll,list,select,other}{1,3} 'poll0 poll1' 'poll0 list0 other1 poll3'; do
                turns_are "$before mark mark mark $(repeat 10 epoll2 mark poll4) epoll2 mark mark mark" \
                        '.turns >= 10 and .marks == 1'
        done
        turns_are "poll1 $(repeat 10 epoll2 mark) epoll2 poll1" '.turns == 10 and .marks == 1'
        turns_are "poll1 $(repeat 10 list2 mark poll3 mark) list2" '.turns == 10 and .marks == 2'
}

test_a_deeper_loop_is_found_after_one_that_ran_for_long() {
        start_counting_faults
        turns_are "$(repeat 10 other1) $(repeat 40 poll2) mark poll2" '.marks == 1'
        turns_are "other1 poll2 other1 second3 mark poll3" '.marks == 1'
}

test_a_loop_may_end_or_change() {
        start_counting_faults
        turns_are 'epoll1 mark epoll1 mark mark renew epoll2 look2 mark look2' '.turns == 3 and .marks == 1'
        turns_are "$(repeat 5 renew epoll1 mark) renew epoll1" '.turns == 5 and .marks == 1'
        turns_are 'epoll1 mark epoll2 mark epoll1' '.turns == 2 and .marks == 1'
        turns_are 'same1 mark same3 mark same2' '.turns == 2 and .marks == 1'
        turns_are "$(repeat 10 epoll1) fork poll2 mark poll2" '.turns == 10 and .marks == 1'
}

# As a backend of PostgreSQL does whose client is quick, and whose first query waits for a lock.
test_a_forked_handlers_first_or_last_wait_may_be_a_stall() {
        start_counting_faults
        turns_are 'select1 accept fork watch other3 mark epoll2 epoll2' '.turns == 2 and .marks == 1'
        turns_are 'select1 accept fork watch other3 mark' '.turns == 1 and .marks == 1'
        turns_are 'select1 accept fork watch epoll2 mark other3 mark' '.turns == 2 and .marks == 2'
        turns_are 'select1 accept fork watch epoll2 mark' '.turns == 1 and .marks == 0'
        turns_are 'select1 accept watch mark epoll2 epoll2 mark other3 mark' '.turns == 1 and .marks == 0'
}

test_a_command_that_never_waits_is_told_so() {
        need_level 2
        start_daemon
        expect 0 "$PMUCTL" explain --loop -- "$NESTED" look1
        matches "$err" 'loop saw no wait.*pmuctl stat'
        lacks "$err" PMUD_SCOPE
        expect 0 "$PMUCTL" explain --loop -- "$NESTED" epoll1
        lacks "$err" 'saw no wait'
}

test_explain_runs_a_program_that_is_no_regions_name() {
        need_level 2
        start_daemon
        # shellcheck disable=SC2016 # for the script
        printf '%s\n' '#!/bin/sh' 'echo "ran with $*"' | tee server > shutdown
        chmod +x server shutdown
        expect 0 pmuctl explain ./server --port 80
        matches "$out" '^ran with --port 80$'
        PATH=$PWD:$PATH expect 0 "$PMUCTL" explain --loop server -x
        matches "$out" '^ran with -x$'
        PATH=$PWD:$PATH expect 1 pmuctl explain shutdown
        expect 1 pmuctl explain /api/users
        expect 0 "$PMUCTL" explain --json --loop loop -- "$TURNS"
        json 'map(.region) == ["loop"]'

        # A thread's name gives a region whose name is a program's path.
        mkdir loop:a
        cp server loop:a/b
        background env PMUD_LOOP=1 "LD_PRELOAD=$(dirname "$PMUCTL")/../preload/libpmud-preload.so" \
                "$NESTED" name=a/b epoll1 epoll1 pause
        soon has_a_turn
        expect 0 pmuctl explain loop:a/b --json
        json 'map(.region) == ["loop:a/b"]'
}

has_a_turn() {
        [[ $(pmuctl regions --json | jq 'any(.count > 0)') == true ]]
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
