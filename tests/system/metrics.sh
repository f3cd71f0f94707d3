#!/bin/bash
# -M in every verb, with metrics of our own over software events, whose counts the tests choose.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"

start() {
        need_level 2
        mkdir events
        export PMUD_EVENTS_DIR=$PWD/events
        jq -Rn '[inputs | split(" = ") | { MetricName: .[0], MetricExpr: .[1] }]' > events/own.json <<'END'
inverse = 1000 / page\-faults
minor_share = minor\-faults / page\-faults
by_zero = page\-faults / emulation\-faults
lacking = page\-faults / no_such_event
per_cpu = cpus_utilized / #num_cpus_online
all_faults = page\-faults + minor\-faults + major\-faults + alignment\-faults + emulation\-faults
switches = cs + migrations
END
        start_daemon
}

# value METRIC FILTER: the filter must be true of that metric's only row in $out.
value() {
        json -s "flatten | map(select(.metric == \"$1\")) | length == 1 and (.[0] | $2)"
}

is_unavailable() {
        value "$1" ".value == null and .state == \"unavailable\" and (.note | contains(\"$2\"))"
}

test_stat_evaluates_what_it_counted() {
        start
        expect 7 pmuctl stat --json -e faults -M inverse,by_zero,lacking -- sh -c 'exit 7'
        json 'map(.event | values) == ["faults", "emulation-faults"]'
        json '(.[0].value * .[2].value - 1000 | fabs) < 1e-6'
        value inverse '.modes == "user,kernel" and .state == "whole"'
        is_unavailable by_zero 'a divisor is 0'
        is_unavailable lacking no_such_event
        expect 0 pmuctl stat -M minor_share,by_zero -- true
        matches "$err" '^command +minor_share +[01]\.[0-9]{2} +user'
        matches "$err" '^command +by_zero +unavailable'
}

test_what_cannot_be_had_is_refused_before_the_command_runs() {
        start
        for verb in stat regions explain; do
                expect 2 pmuctl "$verb" -M inverse,nothing -- touch ran
                matches "$err" 'unknown metric "nothing"; .pmuctl events --metrics'
                expect 6 pmuctl "$verb" -M lacking -- touch ran
                matches "$err" 'lacking is unavailable: .*no_such_event'
        done
        expect 2 pmuctl stat -M page-faults -- touch ran
        matches "$err" 'is an event, not a metric'
        expect 2 pmuctl stat -M inverse:x -- touch ran
        expect 2 pmuctl stat -M , -- touch ran
        expect 2 pmuctl stat --passes -- touch ran
        expect 127 pmuctl stat -M inverse -- ./no-such-program
        expect 6 pmuctl top -M lacking
        [[ ! -e ran ]]
}

test_too_many_events_take_passes_only_when_asked() {
        local metrics=all_faults:u,all_faults:k,all_faults:uk,switches
        need_root
        start
        expect 5 pmuctl stat -M "$metrics" -- sh -c 'echo >> runs'
        matches "$err" 'take 17 events.*add --passes to run the command 2 times'
        expect 0 pmuctl stat -M "$metrics" --passes -- sh -c 'echo >> runs'
        (($(wc -l < runs) == 2))
        matches "$err" '^passes: 2 '
        matches "$err" '^cs .* 2$'
        lacks "$err" unavailable
        expect 2 pmuctl regions -M "$metrics" -- true
        matches "$err" 'takes [0-9]+ events, and a list may have at most 16'
}

# The mean of the two threads' values would be 58.
test_a_regions_metric_comes_from_its_sums() {
        start
        # shellcheck disable=SC2016
        local command=(sh -c 'exec spans "$PMUD_EVENTS" app rx 10x1 +20x3')
        expect 0 pmuctl regions --json -e ticks -M inverse -- "${command[@]}"
        json 'map(select(.metric) | [.count, (.value | round)]) | sort == [[10, 100], [20, 17]]'
        for verb in 'regions --merge' explain; do
                # shellcheck disable=SC2086
                expect 0 pmuctl $verb --json -M inverse,minor_share,cpus_utilized -- "${command[@]}"
                value inverse '.region == "rx" and .count == 30 and (.value * 70 | round) == 1000'
                value minor_share '.value == 1'
                value cpus_utilized '.value > 0'
        done
        expect 0 pmuctl regions -M minor_share -- "${command[@]}"
        matches "$err" ' app +rx +minor_share +1\.00 +user'
}

test_a_lease_takes_a_metrics_name_and_a_reader_finds_its_counters() {
        start
        start_client spans minor_share app rx 10x2 wait
        expect 0 pmuctl regions --json -M inverse,inverse:k,by_zero
        json 'map(.event | values) == ["minor-faults", "page-faults"]'
        value inverse '.value == 50'
        is_unavailable inverse:k 'the lease lacks page-faults:k'
        is_unavailable by_zero 'the lease lacks emulation-faults'
        expect 0 pmuctl regions --json -M inverse -n 1 -i 10
        is_unavailable inverse 'no spans'
        expect 0 pmuctl top -M inverse,lacking
        matches "$out" '^app +rx +[0-9]+ +inverse +50\.00'
        matches "$out" ' all +lacking +unavailable'

        # Another spelling is the same counter, and another counter is not made the same by its name.
        start_client spans faults other rx 1x4 wait
        expect 0 pmuctl regions --json -M inverse --pid "$client"
        value inverse '.value == 250'
        start_client spans software/config=5,name=page-faults/ other rx 1x4 wait
        expect 0 pmuctl regions --json -M inverse --pid "$client"
        is_unavailable inverse 'the lease lacks'
        expect 0 pmuctl regions --json --merge -M inverse
        json 'map(select(.metric) | [.label, .value, .count]) == [["app", 50, 10], ["other", 250, 1]]'
}

# A group's modifier is not in the events' names, as on a PMU that cannot leave the kernel out.
test_a_metric_never_mixes_modes() {
        need_root
        start
        start_client spans '{minor-faults,page-faults}:uk' app rx 1x4 wait
        expect 0 pmuctl regions --json -M minor_share --pid "$client"
        value minor_share '.value == 1 and .modes == "user,kernel"'
        start_client spans '{minor-faults}:u,page-faults' app rx 1x4 wait
        expect 0 pmuctl regions --json -M minor_share --pid "$client"
        is_unavailable minor_share 'the lease lacks page-faults'
}

test_watch_shows_a_metric_for_each_domain_or_for_all() {
        need_level 0
        start
        expect 0 pmuctl watch --json -n 1 -i 100 -C 0 -M cpus_utilized,per_cpu
        json -s 'all(.event == null)'
        value cpus_utilized '.domain == 0 and .domain_kind == "cpu" and .value > 0'
        is_unavailable per_cpu 'whole machine'
        expect 0 pmuctl watch --json -n 1 -i 100 -M per_cpu task-clock
        value per_cpu '.domain == null'
        json -s "(map(select(.event).value) | add) / .[0].interval_ns / $(getconf _NPROCESSORS_ONLN) / .[-1].value - 1 | fabs < 1e-9"
}

test_export_gives_a_sample_only_for_a_number() {
        start
        start_client spans page-faults "$NASTY" rx 10x2 wait 1x8 wait
        start_exporter pmuctl export -M inverse,by_zero,lacking
        matches "$(< exporter.log)" 'lacking is unavailable'
        scrape
        is_harmless "$out"
        matches "$out" '^pmud_region_metric\{.*region="rx",metric="inverse",unit=""\} 50$'
        lacks "$out" 'by_zero|lacking'
        resume_client
        scrape
        matches "$out" '^pmud_region_metric\{.*\} 125$'
        scrape
        lacks "$out" '^pmud_region_metric'
        stop_exporter
}

test_export_takes_metrics_of_cpus_from_its_feed() {
        need_level 0
        start
        start_exporter pmuctl export -C 0 -M cpus_utilized
        soon scrape_has '^pmud_feed_metric\{metric="cpus_utilized",unit="",cpu="0"\} [0-9]'
        stop_exporter
}

run_cases "$@"
