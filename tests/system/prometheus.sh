#!/bin/bash
# pmuctl metrics and export, read by the real promtool and Prometheus, on loopback.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"
rules=$tree/client/pmuctl/pmud.rules.yml

start() {
        need_level 2
        start_daemon
}

# spans_are COUNT SUM, of the one series in $out.
spans_are() {
        matches "$out" "^pmud_region_span_count\{.*\} $1$"
        matches "$out" "^pmud_region_span_bucket\{.*,le=\"\+Inf\"\} $1$"
        matches "$out" "^pmud_region_span_sum\{.*\} $2$"
}

is_clean() {
        local findings
        is_harmless "$out"
        findings=$(promtool check metrics <<< "$out" 2>&1) || fail "$findings"
        [[ -z $(grep -v '^#' <<< "$out" | sed 's/ [^ ]*$//' | sort | uniq -d) ]] || fail "a sample is there twice"
}

test_metrics_tell_of_leases_refusals_and_regions() {
        expect 3 pmuctl metrics
        start
        expect 1 hold lease no-such-event
        start_client spans page-faults app rx 10x3 +5x4 +1x48 drop wait
        soon status_is '.leases == 1'
        expect 0 pmuctl metrics
        is_clean
        local labels
        labels="user=\"$(id -un)\",label=\"app\""
        matches "$out" '^pmud_leases 1$'
        matches "$out" "^pmud_user_leases\{$labels,method=\"inline\",state=\"running\"\} 1$"
        matches "$out" '^pmud_refusals_total\{reason="unknown-event"\} 1$'
        labels+=',region="rx",event="page-faults"'
        matches "$out" "^pmud_region_dropped_total\{$labels\} 1$"
        for bucket in '2"\} 0' '3"\} 10' '5"\} 15' '47"\} 15' '63"\} 16'; do
                matches "$out" "^pmud_region_span_bucket\{$labels,le=\"$bucket$"
        done
        spans_are 16 98
}

test_names_stay_text_and_never_make_a_series_twice() {
        start
        start_client spans page-faults "$NASTY" "$NASTY" 1x1 wait
        start_client spans page-faults $'\xff' rx 1x1 wait
        start_client spans page-faults,page-faults '\xff' rx 1x1 wait
        expect 0 pmuctl metrics
        is_clean
        matches "$out" 'region="a\\"b\\\\x0ac'
}

test_histograms_outlast_threads_resets_processes_and_the_daemon() {
        start
        start_client spans page-faults app rx 10x1 +10x1 wait +5x2 wait 3x2 wait 2x2 wait
        start_exporter pmuctl export
        scrape
        spans_are 20 20
        resume_client
        scrape
        spans_are 25 30
        pmuctl regions --reset
        scrape
        spans_are 25 30
        resume_client
        scrape
        spans_are 28 36

        spans page-faults app rx 2x1 # between two scrapes
        scrape
        spans_are 30 38

        stop_daemon
        resume_client
        scrape
        is_clean
        matches "$out" '^pmud_up 0$'
        spans_are 32 42
        start_daemon
        soon scrape_has '^pmud_up 1$'
        spans page-faults app rx 8x1
        scrape
        spans_are 40 50
        stop_exporter
}

test_a_scribbled_page_makes_nothing_fall() {
        local before=
        start
        start_client spans page-faults bad rx scribble
        start_exporter pmuctl export
        for _ in {1..20}; do
                scrape
                before+=$(awk '/^pmud_region_span_count/ { print $2 }' <<< "$out")$'\n'
        done
        matches "$before" '[0-9]'
        sort -nc <<< "${before%$'\n'}"
        is_clean
        stop_exporter
}

test_a_flood_of_names_is_bounded_and_spares_live_regions() {
        local long
        start
        start_client spans page-faults app rx 5x1 wait
        start_exporter pmuctl export
        long=$(printf '\xff%.0s' {1..120})
        for i in {1..100}; do
                spans page-faults "$long" "$long$i" 1x1
        done
        soon status_is '.leases == 1'
        scrape
        ((${#out} <= 8 << 20))
        matches "$out" '^pmud_region_span_count.*label="app".* 5$'
        matches "$out" '^pmud_region_span_count.*xff100",'
        lacks "$out" '^pmud_region_span_count.*xff1",'
        stop_exporter
}

test_the_exporter_serves_only_metrics_and_explains_bad_addresses() {
        start_exporter pmuctl export
        scrape
        matches "$out" '^pmud_up 0$'
        expect 22 get "http://$address/other"
        matches "$err" 404
        expect 22 get --data x "http://$address/metrics"
        matches "$err" 405
        expect 1 pmuctl export --listen "$address"
        matches "$err" 'in use; choose another'
        for bad in 9841 :9841 ::1:9841 127.0.0.1: 127.0.0.1:65536; do
                expect 2 pmuctl export --listen "$bad"
        done
        stop_exporter
}

test_the_exporter_adds_a_feed() {
        need_tsc_feed
        start
        expect 2 pmuctl export --listen 127.0.0.1:0 -e no-such-event
        start_exporter pmuctl export -e msr/tsc/
        scrape
        is_clean
        matches "$out" '^pmud_feeds 1$'
        matches "$out" '^pmud_user_feeds\{.*\} 1$'
        matches "$out" '^pmud_feed_total\{event="msr/tsc/",unit="",socket="0"\} [1-9][0-9]+$'
        stop_daemon
        start_daemon
        scrape
        matches "$out" '^pmud_feed_total'
        stop_exporter
}

# ask QUERY: leaves Prometheus's values in $out, and fails if there are none.
ask() {
        out=$(get "http://$server/api/v1/query" --data-urlencode "query=$1" 2> /dev/null |
                jq -c '.data.result | map(.value[1] | tonumber)') && [[ $out == \[?*\] ]]
}

start_prometheus() {
        cat > prometheus.yml <<- EOF
		global: { scrape_interval: 1s, scrape_timeout: 1s }
		rule_files: [$rules]
		scrape_configs: [{ job_name: pmud, static_configs: [{ targets: ['$address'] }] }]
	EOF
        background prometheus --config.file=prometheus.yml --storage.tsdb.path=data \
                --web.listen-address=127.0.0.1:0 2> prometheus.log
        soon grep -q 'Listening on' prometheus.log
        server=$(grep 'Listening on' prometheus.log | grep -o '127.0.0.1:[0-9]*')
}

test_prometheus_agrees_with_pmuctl() {
        local rows bounds event q key ours
        start
        start_exporter pmuctl export
        start_client spans page-faults,ticks "$NASTY" rx 900x5 +85x40 +15x300 wait
        start_prometheus
        soon ask 'pmud_region_span_count == 1000'
        scrape
        bounds=$(grep -oE ',le="[0-9]+"' <<< "$out" | tr -dc '0-9\n' | jq -cs unique)
        rows=$(pmuctl regions --json --merge)
        for event in page-faults ticks; do
                for q in 0.5:p50 0.99:p99 0.999:p999; do
                        key=${q#*:}
                        ours=$(jq ".[] | select(.event == \"$event\") | .$key" <<< "$rows")
                        # A hair less, so that its rank is ours whichever way the product rounds.
                        soon ask "histogram_quantile(${q%:*} - 1e-9, pmud_region_span_bucket{event=\"$event\"})"
                        echo "$event $key: pmuctl $ours, Prometheus $out"
                        # Within the exported bucket that holds pmuctl's value, which may be 3.2% off.
                        json "length == 1 and .[0] >= ($bounds | map(select(. < $ours * 0.968)) | max) and
                              .[0] <= ($bounds | map(select(. >= $ours * 1.032)) | min)"
                done
        done
        stop_exporter
}

test_the_alert_fires() {
        cp "$rules" "$tree/tests/system/rules-test.yml" .
        expect 0 promtool check rules pmud.rules.yml
        expect 0 promtool test rules rules-test.yml
}

if ! type prometheus promtool &> /dev/null; then
        echo "1..0 # SKIP prometheus and promtool are not installed; ./run test brings them"
        exit
fi
run_cases "$@"
