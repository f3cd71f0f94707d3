#!/bin/bash
# Saved reports and pmuctl diff. Page faults stand in for instructions, since they too can be counted exactly.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"
readonly KEPT=$tree/tests/report/saved

start() {
        need_level 2
        start_daemon
}

# save FILE STEP...: of the region rx.
save() {
        expect 0 pmuctl regions --save "$1" -- spans page-faults app rx "${@:2}"
}

# edit FILTER [FILE]: leaves the result in ./edited.
edit() {
        jq "$1" "${2:-$KEPT/1-regions.json}" > edited
}

# refused MESSAGE: what is said of ./edited.
refused() {
        expect 1 pmuctl regions --load edited
        matches "$err" "^pmuctl: edited.*$1.*; "
        [[ -z $out ]] || fail "it printed: $out"
}

# loads_alike VERB-AND-OPTIONS ARGUMENTS...: what the verb shows live, it shows from the file.
loads_alike() {
        local verb
        read -ra verb <<< "$1"
        expect 0 pmuctl "${verb[@]}" -o live --save file "${@:2}"
        expect 0 pmuctl "${verb[@]}" -o loaded --load file
        [[ -s live ]] || fail "nothing from: $*"
        diff -a live loaded
}

test_a_saved_report_shows_what_the_live_one_did() {
        local verb program=(spans 'ticks,page-faults,task-clock' "$NASTY" "$NASTY" 30:spin:0 1:fault:50 +9x3 drop more=2)
        start
        for verb in 'regions --histogram' 'regions --json --histogram' 'regions --merge' explain 'explain --json'; do
                loads_alike "$verb" -- "${program[@]}"
        done
        loads_alike 'regions --json' -r 3 -- "${program[@]}"
        loads_alike 'explain --json' -r 3 -- "${program[@]}"
        is_harmless "$(< file)"
        for verb in stat 'stat --json'; do
                loads_alike "$verb" -e page-faults,task-clock,ticks -- true
                loads_alike "$verb" -r 3 -- true
        done
        start_client spans page-faults app rx wait
        for verb in stat 'stat --json' 'stat -x ,'; do
                loads_alike "$verb" -p "$client" --per-thread -- true
                loads_alike "$verb" -t "$client" -r 2 -- true
        done
        lacks "$(< file)" "\"$HOSTNAME\"|$PWD"
}

test_one_file_serves_every_verb() {
        start
        start_client spans page-faults,ticks app rx name=first 300x2 2x50 +300x2 more=1 wait
        expect 0 pmuctl regions --merge --save file
        expect 0 pmuctl explain --json
        jq 'map(del(.time_ns, .service, .container))' <<< "$out" > live
        pmuctl metrics | sed -n '/^pmud_region/s/\(service\|container\|pod_uid\)="[^"]*",//g; /^pmud_region_/p' | sort > scrape
        kill -KILL "$client"
        stop_daemon

        expect 0 pmuctl explain --json --load - < file
        jq 'map(del(.time_ns, .service, .container))' <<< "$out" | diff live -
        expect 0 pmuctl explain --load file rx
        matches "$out" " $client first +unknown +50 "
        pmuctl metrics --load file | grep ^pmud_region_ | sort | diff scrape -
        expect 2 pmuctl stat --load file
        matches "$err" 'holds regions; show them with pmuctl regions --load'
}

test_metrics_are_kept_or_worked_out_from_the_file() {
        mkdir events
        printf %s '[{ "MetricName": "twice", "MetricExpr": "2 * page\\-faults" }]' > events/twice.json
        export PMUD_EVENTS_DIR=$PWD/events
        start
        save file 10x3 +10x5
        expect 0 pmuctl regions --load file --merge -M twice --json
        json '.[-1] | .metric == "twice" and .value == 160'
        expect 0 pmuctl regions -r 2 -M twice --json -- spans page-faults app rx 10x3
        json '.[-1].value == 120'
        loads_alike 'stat --json -M twice' -- true
        expect 0 pmuctl stat --json -M twice -r 2 -o live --save file -- true

        edit '.machine.cpu_id = "another"' file
        expect 6 pmuctl stat --load edited -M twice
        matches "$err" 'another kind of machine'
        PMUD_EVENTS_DIR='' pmuctl stat --load edited --json | diff live -
}

test_each_run_is_kept_once() {
        start
        # shellcheck disable=SC2016
        expect 0 pmuctl regions -r 3 --save file --json -- sh -c 'echo >> n; spans page-faults app rx "10x$(wc -l < n)"'
        json 'map([.count, .sum]) == [[30, 60]]'
        out=$(< file)
        json '.rows[0].spans.runs | map([.count, .sum, .p50]) == [[10, 10, 1], [10, 20, 2], [10, 30, 3]]'

        # The first run leaves an orphan, whose region is still there in the others.
        # shellcheck disable=SC2016
        expect 0 pmuctl regions -r 3 --json -- sh -c '[ -e orphan ] && exit
                spans page-faults app rx 5x1 wait > orphan & echo $! >> started; until [ -s orphan ]; do sleep 0.02; done'
        json '.[0].count == 5'

        expect 3 pmuctl regions -r 5 --json -- sh -c 'spans page-faults app rx 10x1; [ -e ran ] && exit 3; touch ran'
        json '.[0].count == 10'
        matches "$err" 'ended with 3 in run 2 of 5'
}

test_runs_are_added_to_a_file() {
        local add=(--add-runs --json -o /dev/null --save)
        start
        save file 10x1
        pmuctl regions "${add[@]}" file -- spans page-faults app rx 10x2
        pmuctl regions "${add[@]}" file -r 2 -- spans page-faults app rx 10x3
        expect 3 pmuctl regions "${add[@]}" file -- sh -c 'spans page-faults app rx 10x9; exit 3'
        out=$(< file)
        json '.exit_code == 3 and (.rows[0].spans.runs | map(.sum)) == [10, 20, 30, 30]'
        expect 2 pmuctl regions "${add[@]}" file -- true
        matches "$err" 'a command that failed'

        pmuctl stat -e page-faults "${add[@]}" counts -- true
        pmuctl stat -e page-faults "${add[@]}" counts -r 2 -- spans page-faults app rx 1x500
        expect 1 pmuctl stat -e task-clock "${add[@]}" counts -- true
        expect 2 pmuctl regions "${add[@]}" counts -- true
        out=$(< counts)
        json '.rows[0].runs | map(. > 500) == [false, true, true]'
}

test_the_gate_fails_a_small_rise_that_no_quantile_shows() {
        start
        save old 50x10
        save same +25x10 +25x10
        save new 49x10 1x20
        expect 0 pmuctl diff old same --fail-over 0
        matches "$out" '^app +rx +page-faults +50 +10 +10 +0% +~ +~ +~ +no change$'
        expect 7 pmuctl diff old new --fail-over 1% --json
        json '.gate == "failed" and (.rows[0] | .verdict == "regression" and .mean.new == 10.2 and (.p50.changed | not))'
        expect 7 pmuctl diff old new --fail-over 1.9 --markdown
        matches "$out" '^\| .app. \| .rx. \| .page-faults. \| 50 \| 10 \| 10.2 \| \+2.00% \| .* \*\*REGRESSION\*\* \|$'
        expect 0 pmuctl diff old new --fail-over 2%
        expect 0 pmuctl diff old new
        expect 0 pmuctl diff new old --fail-over 0
        matches "$out" ' -1.96% .* lower$'
}

test_a_change_within_the_noise_is_none() {
        local least
        start
        for least in 10 11 20; do
                rm -f n
                # shellcheck disable=SC2016
                expect 0 pmuctl regions -r 5 --save "$least" -- \
                        sh -c 'echo >> n; spans page-faults app rx "2x$(($0 + $(wc -l < n)))"' "$least"
        done
        # Each side has the variance 2.5, so the noise is t for 8 degrees, 3.355, of a mean of 13.
        expect 0 pmuctl diff 10 11 --fail-over 20% --json
        json '.rows[0].verdict == "no-change" and (.rows[0].mean.noise_percent * 100 | round) == 2581 and
              .remarks[0].kind == "too-noisy" and .old.runs == 5'
        expect 7 pmuctl diff 10 20 --fail-over 1%
}

test_a_rise_that_the_runs_cannot_settle_is_inconclusive() {
        local faults
        start
        for faults in 1 1 20 1 1 20 1 1 20 1; do
                expect 0 pmuctl regions --add-runs --save new -- spans page-faults app rx "2x$faults"
        done
        save old 2x1
        expect 7 pmuctl diff old new --fail-over 10%
        matches "$out" ' \+570% .* INCONCLUSIVE$'
        matches "$out" '^failed: .* about [0-9]+ runs of each would settle it'
        expect 7 pmuctl diff old new --fail-over 10% --json
        json '.remarks[0].kind == "inconclusive" and (.rows[0] | .verdict == "inconclusive" and .runs_needed > 10)'
        expect 0 pmuctl diff old new
        matches "$out" ' inconclusive$'
        # The mean is lower here, but with such noise it could as well be higher.
        expect 7 pmuctl diff new old --fail-over 10%
}

test_the_tail_is_judged_where_there_are_spans_enough() {
        start
        expect 0 pmuctl regions -r 3 --save old -- spans page-faults app rx 100x10
        expect 0 pmuctl regions -r 3 --save new -- spans page-faults app rx 97x10 3x30
        expect 7 pmuctl diff old new --fail-over 10%
        matches "$out" ' \+6.00% .* \+200% .* REGRESSION in p99$'
        expect 7 pmuctl diff old new --fail-over 10% --json
        json '.rows[0] | .verdict == "regression" and .figure == "p99" and .p99.changed'
        expect 0 pmuctl diff old new --fail-over 10% --judge mean

        save old 100x10
        save new 97x10 3x30
        expect 0 pmuctl diff old new --fail-over 10%
        save old 1000x1
        save new 980x1 20x5
        expect 7 pmuctl diff old new --fail-over 10%
        matches "$out" ' INCONCLUSIVE in p99$'
}

test_a_steady_count_of_spans_is_judged() {
        local spans
        start
        expect 0 pmuctl regions -r 3 --save old -- spans page-faults app rx 20x1
        for spans in 200 1; do
                expect 0 pmuctl regions -r 2 --save new -- spans page-faults app rx "${spans}x1"
                expect 7 pmuctl diff old new --fail-over 10%
                matches "$out" " 20 to $spans .* COUNT CHANGED\$"
                expect 7 pmuctl diff old new --fail-over 10% --json
                json ".rows[0] | .verdict == \"count-changed\" and .count.old == 20 and .count.new == $spans"
                expect 0 pmuctl diff old new --fail-over 10% --judge mean,p99
        done
        save new 22x1
        expect 0 pmuctl diff old new --fail-over 10%

        expect 0 pmuctl regions --add-runs --save new -- spans page-faults app rx 40x1
        expect 0 pmuctl diff old new --fail-over 10% --markdown
        matches "$out" '\| 20 to 31 \|'
        matches "$out" '^- note: .* varies from run to run'
}

test_a_rise_within_the_floor_passes() {
        start
        save old 1000x0
        save new 999x0 1x1
        save more 500x0 500x1
        expect 0 pmuctl diff old new --fail-over 10%
        matches "$out" 'from 0 .* higher, within the floor$'
        expect 7 pmuctl diff old new --fail-over 10% --floor 0
        expect 7 pmuctl diff old more --fail-over 10%
        expect 0 pmuctl diff old more --fail-over 10% --floor 0,page-faults=0.5 --json
        json '.rows[0].floor == 0.5'
        fails_for no-such-event old new --floor page-fault=1
        expect 0 pmuctl diff "$KEPT/1-counts.json" "$KEPT/1-counts.json" --fail-over 1 --floor ticks=2us --json
        json '.rows | map(.floor) == [10000, 10, 2000]'
}

# fails_for KIND OLD NEW [OPTIONS...]
fails_for() {
        expect 7 pmuctl diff "${@:2}" --fail-over 1000% --json
        json ".remarks | any(.kind == \"$1\" and .fails)"
}

test_the_gate_fails_where_it_cannot_see() {
        start
        save good 5x1 more=1
        save fewer 5x1
        save idle more=1
        save dropped 5x1 drop more=1
        expect 0 pmuctl regions --save empty -- true
        expect 137 pmuctl regions --save crashed -- spans page-faults app rx 5x1 more=1 crash
        fails_for empty good empty
        fails_for empty empty good
        fails_for empty empty empty
        fails_for missing good fewer
        fails_for missing good idle
        fails_for incomplete good dropped
        fails_for exit-code good crashed
        fails_for no-such-event good good -e page-faults,instructions
        edit '.lost.missed_regions = 1' good
        fails_for lost-regions good edited
        expect 0 pmuctl diff fewer good --fail-over 0
        matches "$out" 'r0 .* new$'
}

test_events_are_picked_and_names_stay_text() {
        start
        expect 0 pmuctl regions --save old -- spans page-faults,major-faults before "$NASTY|\`<b>" 5x1
        expect 0 pmuctl regions --save new -- spans faults,major-faults after "$NASTY|\`<b>" 5x2
        expect 0 pmuctl diff old new --fail-over 1 -e major-faults
        matches "$out" '\+100% .*higher, not judged'
        is_harmless "$out"
        expect 7 pmuctl diff old new --fail-over 1 -e page-faults --markdown
        is_harmless "$out"
        lacks "$out" '<b>'
        [[ $(grep '^|' <<< "$out" | tr -cd '|\n' | sort -u | wc -l) == 1 ]] || fail "a name has split a cell" "$out"
}

test_another_machine_is_pointed_out() {
        edit '.machine.cpu_id = "another" | .rows[].counter.pmu = "another"' "$KEPT/1-counts.json"
        expect 0 pmuctl diff "$KEPT/1-counts.json" edited --fail-over 0
        matches "$out" '^note: the reports are from two kinds of machine, .* another '
}

test_a_failure_leaves_the_earlier_file() {
        start
        save file 5x1
        chmod 640 file
        cp file before
        expect 127 pmuctl regions --save file -- no-such-program
        expect 127 pmuctl regions -r 2 --save file -- no-such-program
        expect 127 pmuctl stat --save file -- no-such-program
        expect 2 pmuctl stat --save file -e no-such-event -- true
        expect 2 pmuctl regions --load file -o ./file
        expect 2 pmuctl diff before file -o file
        # shellcheck disable=SC2016
        expect 1 bash -c 'trap "" XFSZ; ulimit -f 1; pmuctl stat -o /dev/null -e cs,faults,ticks,task-clock --save file -- true'
        matches "$err" 'cannot save file: File too large'
        cmp file before
        lacks "$(ls -A)" pmuctl-

        expect 1 pmuctl stat --save nowhere/file -- touch ran
        [[ ! -e ran ]]
        ln -s file link
        save link 6x1
        [[ -L link && $(stat -c %a file) == 640 && $(jq '.rows[0].spans.count' file) == 6 ]]
}

test_options_that_do_not_fit_are_refused() {
        local line words
        for line in 'regions --load f -- true' 'regions --load f --pid 1' 'stat --load f -e cs' 'regions -r 2' \
                'regions --save f -i 10' 'regions -r 2 -n 1 -- true' 'regions --save -' 'diff a' 'diff a b --fail-over 1,5' \
                'diff a b --fail-over -1' 'diff a b --fail-over nan' 'diff a b --json --markdown' \
                'diff a b --judge mean' 'diff a b --fail-over 1 --judge mean,' 'diff a b --fail-over 1 --floor =1' \
                'diff a b --fail-over 1 --floor ticks=1h' 'diff a b --fail-over 1 --floor -1'; do
                read -ra words <<< "$line"
                expect 2 pmuctl "${words[@]}"
                matches "$err" '; '
        done
}

test_an_edited_file_is_read_right_or_refused() {
        local file=$KEPT/1-regions.json size variant
        pmuctl regions --load "$file" --json --histogram > right
        sed 's/$/\r/' "$file" > crlf
        { printf '\xef\xbb\xbf' && cat "$file"; } > marked
        jq -S '.rows |= reverse | .added_later = [1] | .rows[0].spans.added_later = {}' "$file" > sorted
        for variant in crlf marked sorted; do
                pmuctl regions --load "$variant" --json --histogram | diff right -
        done

        size=$(wc -c < "$file")
        for size in 1 30 $((size / 3)) $((size / 2)) $((size - 2)); do
                head -c "$size" "$file" > edited && refused 'is cut short'
        done
        : > edited && refused 'is empty'
        iconv -t UTF-16 "$file" > edited && refused UTF-16
        sed '3i <<<<<<< HEAD' "$file" > edited && refused 'not valid JSON in line 3'
        cat "$file" "$file" > edited && refused 'not valid JSON'
        cp right edited && refused 'not a saved report'
        head -c 40M /dev/zero | tr '\0' ' ' > edited && refused 'too large'
        edit '{ format, version: 2 }' && refused 'newer pmuctl'
        edit 'del(.rows[1].spans.sum)' && refused 'rows\[1\].spans.sum is missing'
        edit '.rows[0].spans.count += 1' && refused 'count that is not that of its buckets'
        edit '.rows[0].spans.sum *= 2' && refused 'sum that its buckets cannot have'
        edit '.rows[0].spans.runs[0].sum += 1' && refused 'not that of its runs'
        edit '.rows[0].spans.dropped = -1' && refused 'dropped is not a whole number'
        edit '.rows[0].spans.buckets[0][1] += 1' && refused 'bounds of a bucket'
        edit '.rows[0].target.kind = "planet"' && refused 'is "planet"'
        edit '.rows[0].target.region = "x" * 128' && refused 'longer than 127 bytes'
        edit '.rows += [.rows[0]]' && refused twice
        edit '.rows[0].count += 5' "$KEPT/1-counts.json" && refused 'not the mean of its runs'
}

# Later versions may show more, but all that the file's own version showed must stay as it was.
test_the_files_of_every_version_open_whole() {
        local shown verb
        for shown in "$KEPT"/*.shown; do
                verb=${shown%.shown}
                verb=("${verb##*.}" --json --load "${verb%.*}.json")
                [[ ${verb[0]} != regions ]] || verb+=(--histogram)
                expect 0 pmuctl "${verb[@]}"
                # shellcheck disable=SC2016
                json '. as $now | $was[0] | length == ($now | length) and
                      ([paths(type != "object" and type != "array") as $path | getpath($path) == ($now | getpath($path))] | all)' \
                        --slurpfile was "$shown"
        done
}

test_spans_saved_without_causes_are_shown_as_unread() {
        edit '.rows[0].slow.not_kept = 7'
        expect 0 pmuctl explain --load edited
        matches "$out" '7 spans were from a thread whose slow spans could not be read'
}

test_faults_of_user_mode_alone_are_compared_with_a_note() {
        edit '.rows[1] |= (.counter.excludes = 0 | .count += 100 | .runs |= map(. + 100))' "$KEPT/1-counts.json"
        expect 0 pmuctl diff "$KEPT/1-counts.json" edited --fail-over 1%
        matches "$out" 'page-faults.* 47 +147 .*higher'
        matches "$out$err" 'only one report counts the page faults of system calls'
        pmuctl diff "$KEPT/1-counts.json" edited --fail-over 1% -e page-faults > named && fail "a named event was not judged"
        matches "$(< named)" 'page-faults.*[Rr](egression|EGRESSION)'
}

run_cases "$@"
