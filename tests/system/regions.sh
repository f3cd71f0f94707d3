#!/bin/bash
# pmuctl regions and top, and the examples, which are in the folder $EXAMPLES.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"

start() {
        need_level 2
        start_daemon
}

test_a_live_region_has_its_figures() {
        start
        start_client spans page-faults app rx 980x2 15x20 5x200 drop wait
        expect 0 pmuctl regions --json
        rows_have pid tid label region event unit count dropped min mean p50 p99 p999 max
        json ". | length == 1 and (.[0] | .pid == $client and .tid == $client and .label == \"app\" and
              .region == \"rx\" and .event == \"page-faults\" and .count == 1000 and .dropped == 1 and
              .min == 2 and .mean == 3.26 and .p50 == 2 and .p99 == 20 and .max == 200 and
              (.p999 - 200 | fabs) <= 6.4 and .overhead == 0)"
        expect 0 pmuctl regions --histogram
        matches "$out" 'app +rx +page-faults +1,000 +1 +2 +3\.3 +2 +20 +20. +200 +0$'
        matches "$out" '^ +2 - +[0-9]+ +980 #+ p50$'
        matches "$out" ' - 200 +5 \| p99.9$'
        [[ $(grep -cE '^ +[0-9]+ - +[0-9]+ +0 $' <<< "$out") == 2 ]] # a run of empty bars is one line
        expect 0 pmuctl regions --histogram --json
        json '.[0].buckets | map([.low, .high, .count]) == [[2, 2, 980], [20, 20, 15], [200, 207, 5]]'
}

test_kernel_counts_are_never_added_to_user_counts() {
        need_level 1
        start
        start_client spans '{page-faults}:k,page-faults' app rx 10x3 wait
        start_client spans '{page-faults}:k' app rx 5x3 wait
        expect 0 pmuctl regions --merge --json
        json 'map([.modes, .count, .sum]) == [["kernel", 15, 0], ["user,kernel", 10, 30]]'
        expect 0 pmuctl regions --merge
        matches "$out" ' page-faults +kernel +15 '
        expect 0 pmuctl top --merge
        matches "$out" ' page-faults:k +15 '
        expect 0 pmuctl metrics
        matches "$out" '^pmud_region_span_count.*event="page-faults",modes="kernel"} 15$'
        matches "$out" '^pmud_region_span_count.*event="page-faults"} 10$'
}

test_no_regions_and_no_daemon() {
        expect 3 pmuctl regions
        expect 3 pmuctl regions -- touch ran
        [[ ! -e ran ]]
        start
        expect 0 pmuctl regions --json
        json '. == []'
        expect 0 pmuctl regions
        matches "$err" 'no regions'
        expect 2 pmuctl regions --pid 1 -- true
}

test_ticks_are_shown_as_time() {
        start
        local began=${EPOCHREALTIME/./}
        start_client spans ticks app nap nap nap nap wait
        expect 0 pmuctl regions --json
        json ".[0] | .unit == \"ns\" and .min >= 19.8e6 and .sum <= $((${EPOCHREALTIME/./} - began)) * 1000"
        expect 0 pmuctl regions
        matches "$out" 'nap +ticks +3 +0( +[0-9.]+ m?s){6} +[0-9.]+ [nu]s$'
}

test_merging_takes_in_ended_threads_and_other_processes() {
        start
        start_client spans page-faults,page-faults app rx 10x1 +20x3 +30x5 wait
        local first=$client
        start_client spans page-faults app rx 40x7 wait
        expect 0 pmuctl regions --json
        json 'map(.count) == [10, 40]'
        expect 0 pmuctl regions --json --merge
        json 'map([.pid, .tid, .threads, .count, .min, .p50, .max]) == [[null, null, 4, 100, 1, 5, 7]]'
        expect 0 pmuctl regions --json --merge --pid "$first"
        json "map([.pid, .count, .max]) == [[$first, 60, 5]]"
}

test_a_reset_empties_at_once_and_only_whom_it_names() {
        start
        start_client spans page-faults other rx 5x1 wait
        start_client spans page-faults app rx 10x9 drop wait 3x2 wait reset wait
        expect 0 pmuctl regions --reset --pid "$client"
        expect 0 pmuctl regions --json
        json 'map([.label, .count, .dropped, .max]) == [["app", 0, 0, null], ["other", 5, 0, 1]]'
        resume_client
        expect 0 pmuctl regions --json
        json 'map([.count, .max]) == [[3, 2], [5, 1]]'
        resume_client
        expect 0 pmuctl regions --json
        json 'map(.count) == [0, 5]'
}

windows_hold() {
        [[ $(jq -s 'map(.count) | add' windows 2> /dev/null) == "$1" ]]
}

test_windows_hold_each_new_span_once() {
        start
        start_client spans page-faults app rx 100x30 wait 50x4 +7x6 wait reset 9x4 wait
        background pmuctl regions --json --merge -i 20 > windows
        soon windows_hold 0
        resume_client
        soon windows_hold 57
        resume_client
        soon windows_hold 66
        out=$(< windows)
        json -s 'map(select(.count > 0)) | (map(.max) | max) == 6 and (map(.min) | min) == 4 and
                 (map(.sum) | add) == 278'
        expect 0 pmuctl regions --json -i 1 -n 3
        json -s 'length == 3 and all(.count == 0 and .p99 == null and .time_ns > 0)'
}

test_a_command_is_reported_with_its_children_and_nobody_else() {
        start
        start_client spans page-faults outsider rx 1x1 wait +1x1 wait
        expect 7 pmuctl regions --json --merge -o report -- sh -c "
                spans page-faults child rx 3x1 +4x2 && kill -USR1 $client
                until [ \$(wc -l < $client_said) = 2 ]; do sleep 0.02; done
                echo hello; exit 7"
        [[ $out == hello ]]
        out=$(< report)
        json 'map([.label, .count]) == [["child", 7]]'
}

test_a_command_that_crashed_is_reported() {
        start
        expect 137 pmuctl regions -- spans page-faults app rx 12x3 crash
        matches "$err" 'app +rx +page-faults +12 +0 +3 '
        expect 127 pmuctl regions -- ./absent
}

test_no_short_thread_of_a_command_is_missed() {
        local steps
        start
        mapfile -t steps < <(yes +2x1 | head -n 500)
        expect 0 pmuctl regions --json --merge -- spans page-faults app rx "${steps[@]}"
        json 'map([.threads, .count]) == [[501, 1000]]'
        expect 0 pmuctl regions --json -i 5 -- spans page-faults app rx nap "${steps[@]}"
        json -s '(map(.count) | add) == 1001'
}

test_users_see_and_reset_only_their_own() {
        need_root
        start
        start_client "${ALICE[@]}" spans page-faults secret rx 5x1 wait
        for verb in "regions --json" "regions --merge --pid $client" explain metrics top; do
                # shellcheck disable=SC2086
                expect 0 "${BOB[@]}" pmuctl $verb
                lacks "$out" secret
        done
        "${BOB[@]}" pmuctl regions --reset
        "${BOB[@]}" pmuctl regions --reset --pid "$client" || true
        expect 0 "${ALICE[@]}" pmuctl regions --json
        json 'map([.label, .count]) == [["secret", 5]]'
        expect 0 pmuctl regions --json
        json 'map(.uid) == [61001]'
}

test_a_watching_user_is_not_told_of_others() {
        need_root
        start
        start_client "${BOB[@]}" spans page-faults own rx wait 1x1 wait
        background "${BOB[@]}" pmuctl regions --json -i 20 > windows
        soon windows_hold 0
        "${ALICE[@]}" spans page-faults secret rx 5x1
        resume_client
        soon grep -q '"count":1,' windows
        lacks "$(< windows)" secret
}

test_names_stay_text() {
        start
        start_client spans page-faults "$NASTY" "$NASTY" 5x1 wait
        for verb in "regions --histogram" "regions --json" "regions -n 1 -i 1" top; do
                # shellcheck disable=SC2086
                expect 0 pmuctl $verb
                is_harmless "$out"
                matches "$out" 'a\\?"b\\(x0a|n)c'
        done
}

test_a_scribbled_page_hurts_no_reader() {
        start
        start_client spans page-faults good rx 5x1 wait
        start_client spans page-faults,ticks bad rx scribble
        for _ in {1..10}; do
                expect 0 timeout 60 pmuctl regions --histogram
                expect 0 timeout 60 pmuctl regions --json --merge
                json 'map(select(.label == "good") | .count) == [5]'
        done
        expect 0 timeout 60 pmuctl regions --histogram -i 1 -n 200
        expect 0 timeout 60 pmuctl top -i 1 -n 200
        expect 0 timeout 60 pmuctl regions --reset
        status_is '.leases == 2'
}

test_a_page_that_could_shrink_is_refused() {
        start
        start_client spans page-faults app rx shrink wait
        matches "$(< "$client_said")" '^unsealed: refused, shrunk$'
        matches "$(< "$client_said")" '^short: refused, whole$'
        matches "$(< "$client_said")" '^sealed: taken, whole$'
        expect 1 pmuctl regions --json
        json 'map(.region // .loss) == ["rx", "refused_processes"]'
}

test_top_fits_its_terminal_and_obeys_its_keys() {
        start
        start_client spans page-faults a-rather-long-label-for-a-narrow-screen receive 1200x3 wait
        terminal new-session -d -x 140 -y 20 'pmuctl top -i 50; echo $? > code'
        terminal display-message -p '#{pid}' >> started
        soon screen_shows 'receive +[0-9]+ +spans +page-faults +0 /s( +-){5}$'
        matches "$out" '^pmud +leases 1 .* refusals 0$' # also where there is no bandwidth to be had
        soon screen_shows 'lease .*a-rather-long-label-for-a-narrow-screen .*running +page-faults'

        terminal send-keys a m
        soon screen_shows 'screen +receive +page-faults +1.20 k( +3){5} '
        terminal resize-window -x 32 -y 20
        soon screen_shows '^REGION +EVENT +P99 +MAX$'
        soon screen_shows '^receive +page-faults +3 +3$'
        matches "$out" '^pmud  leases 1  feeds [01]$'

        terminal resize-window -x 60 -y 6
        soon screen_shows 'arrows scroll'
        lacks "$out" 'lease .*a-rather'
        terminal send-keys End
        soon screen_shows 'lease .*a-rather'
        terminal resize-window -x 1 -y 1
        terminal resize-window -x 80 -y 20
        stop_daemon
        soon screen_shows '^pmud is not running'
        start_daemon
        soon screen_shows '^pmud +leases'
        terminal send-keys q
        soon terminal_is_closed
        [[ $(< code) == 0 ]]
}

# shows_regions_near LINE: 27 neighbours of the sorted names in $names, which start a little above that line.
shows_regions_near() {
        local shown first
        shown=$(terminal capture-pane -p | awk '$1 ~ /^app/ { print $1, $2 }')
        first=$(grep -nx -m1 -- "${shown%%$'\n'*}" <<< "$names" | cut -d: -f1)
        ((${first:-0} > $1 - 20 && first <= $1)) && [[ $shown == "$(sed -n "$first,+26p" <<< "$names")" ]]
}

test_top_scrolls_through_thousands_of_regions() {
        local label names pages sent=0
        start
        for label in app{1..3}; do
                start_client spans ticks "$label" r more=1000 wait
        done
        names=$(printf '%s\n' app{1..3}\ r{,{0..999}} | LC_ALL=C sort)
        terminal new-session -d -x 140 -y 30 'pmuctl top -i 60000'
        terminal display-message -p '#{pid}' >> started
        soon screen_shows 'arrows scroll'
        for pages in 1 37 38 74 75 110; do
                terminal send-keys -N $((pages - sent)) PageDown
                sent=$pages
                soon shows_regions_near $((27 * pages))
        done
        terminal send-keys End
        soon screen_shows '^app3 +r999 '
        terminal send-keys q
        soon terminal_is_closed
}

test_the_examples_run() {
        start
        expect 0 pmuctl regions --json -o report -- "$EXAMPLES/packet-loop" ticks 0.3
        local packets=${out%% *}
        out=$(< report)
        json "map(.region) == [\"burst\", \"packet\"] and .[1].count == $packets and .[0].count < $packets"
        expect 0 "$EXAMPLES/cache-misses" ticks,page-faults
        matches "$out" '^ticks +[1-9][0-9]* +[1-9][0-9]*$'
        matches "$out" '^page-faults +0 +0$'
}

test_the_feed_example_runs() {
        need_tsc_feed
        start
        expect 0 "$EXAMPLES/feed-reader" msr/tsc/
        [[ $(grep -cE '^msr/tsc/: [0-9]{9,} events/s$' <<< "$out") == 5 ]]
}

# gcc links a library against AddressSanitizer's runtime, and clang leaves that to the program.
sanitizer_runtime() {
        ldd "$LIBPMUD" | awk '/asan/ { print $3; found = 1 } END { exit !found }' ||
                ! grep -q __asan_init "$LIBPMUD" || clang -print-file-name="libclang_rt.asan-$(uname -m).so"
}

test_the_python_example_runs() {
        start
        # A sanitizer's runtime must be loaded first, and Python frees little at its exit.
        expect 0 pmuctl regions --json -o report -- env LD_LIBRARY_PATH="${LIBPMUD%/*}" \
                LD_PRELOAD="$(sanitizer_runtime)" ASAN_OPTIONS=detect_leaks=0 \
                python3 "$tree/client/examples/regions.py"
        matches "$out" '^1000 sorts'
        out=$(< report)
        json 'map([.region, .count]) == [["sort", 1000]]'
}

run_cases "$@"
