#!/bin/bash
# pmuctl explain --folded and --trace. The flame graph is drawn by Brendan Gregg's flamegraph.pl.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"

# The server that tests/report/stack-output.c makes up. One of its functions has every awkward byte in its name.
readonly KEPT=$tree/tests/fuzz/seeds/report/stacks.json
readonly FLAMEGRAPH=/usr/share/perl5/Devel/NYTProf/flamegraph.pl

# adds_up FOLDED: to the excess in $out, which is a report or a series of windows. Each cause is rounded.
adds_up() {
        # shellcheck disable=SC2016
        json -s 'flatten | map(.causes[]?.excess) | (add - $sum | fabs) <= length and add > 0' \
                --argjson sum "$(awk '{ sum += $NF } END { printf "%.0f", sum }' "$1")"
}

test_flamegraph_pl_draws_a_saved_report() {
        expect 0 pmuctl explain --json --load "$KEPT" --folded folded
        adds_up folded
        is_harmless "$(< folded)"
        expect 0 perl "$FLAMEGRAPH" --countname ns folded
        [[ -z $err ]] || fail "$err"
        matches "$out" '<title>all \(710,000,000 ns, 100%\)</title>'
        matches "$out" '<title>look_up_session \(400,000,000 ns, 56\.34%\)</title>'
        matches "$out" '<title>a\\x3bb\\x0ac.* \(290,000,000 ns, '
        matches "$out" '<title>\[no stack\] \(20,000,000 ns, '
}

test_a_saved_report_gives_a_trace() {
        expect 0 pmuctl explain --load "$KEPT" --trace trace
        out=$(< trace)
        json '[.traceEvents[] | select(.ph == "X")] | (map(select(.name == "request")) | length) == 10 and
              any(.args.waker.name == "flusher" and .args.stack[2].line == 88 and .dur == 10000)'
        expect 1 pmuctl explain --load "$KEPT" --trace trace --folded folded other
        [[ ! -s folded && $(jq -c .traceEvents trace) == '[]' ]]
}

test_a_command_and_its_saved_report_give_the_same_files() {
        need_level 2
        start_daemon
        expect 0 pmuctl explain --json --save saved --folded folded --trace trace -- \
                spans auto "$NASTY" "$NASTY" 30:spin:0 1:sleep:50000 2:spin:0
        adds_up folded
        is_harmless "$(< folded)"
        expect 0 pmuctl explain --load saved --folded folded-again --trace trace-again
        diff <(sort folded) <(sort folded-again)
        diff trace trace-again
        out=$(< trace)
        json 'any(.traceEvents[]; .ph == "X" and .args.tag == 31 and .dur >= 49000)'
}

test_the_files_cover_every_window() {
        need_level 2
        start_daemon
        expect 0 pmuctl explain --json -i 30 --folded folded --trace trace -- \
                spans auto app request 300:spin:0 1:sleep:100000 20:spin:0 1:sleep:100000
        adds_up folded
        out=$(< trace)
        json '[.traceEvents[] | select(.name == "request" and .dur >= 99000) | .args.tag] | contains([301, 322])'
}

test_a_bad_file_is_refused_before_the_run() {
        local option
        cp "$KEPT" saved
        for option in --folded --trace; do
                expect 1 pmuctl explain "$option" absent/file -- touch ran
                matches "$err" 'cannot write absent/file'
                expect 1 pmuctl explain --load saved "$option" /dev/full
                expect 2 pmuctl explain --load saved "$option" ./saved
                expect 2 pmuctl explain --load saved "$option" -
        done
        expect 2 pmuctl explain --load saved --folded same --trace same
        cmp saved "$KEPT"
        [[ ! -e ran ]]
}

# refused FILTER REGEX: the saved report, once jq has edited it.
refused() {
        jq "$1" "$KEPT" > edited
        expect 1 pmuctl explain --load edited
        matches "$err" "$2"
}

test_bad_frames_are_refused() {
        refused '.frames[0][0] = 1' 'frames\[0\] refers to a frame that does not come before it'
        refused '.frames[1][1] = 999' 'frames\[1\] refers to a text'
        refused '.frames[1] |= .[:3]' 'frames\[1\] has 3 items'
        refused '.frames = [range(300) | [., 0, 0, 0, 0, 0, 0]]' 'frames\[256\] has 256 callers'
        refused '.texts[0] = "x" * 5000' 'texts\[0\] is longer than'
        refused 'del(.frames)' 'stack refers to a frame'
        refused '.rows[0].slow.stacks[0][2] = 999' 'stacks\[0\]\[2\] refers to a frame'
        refused '.rows[0].slow.worst[0].timeline |= [.[range(33) * 0]]' 'timeline has 33 items'
}

run_cases "$@"
