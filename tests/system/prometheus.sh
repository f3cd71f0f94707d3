#!/bin/bash
# pmuctl metrics and export, read by the real promtool and Prometheus, on loopback.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"
rules=$tree/client/pmuctl/pmud.rules.yml
dashboard=$tree/client/pmuctl/pmud.dashboard.json
monitor=$tree/client/pmuctl/pmud.servicemonitor.yml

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
        labels="(service=[^,]*,)?(container=[^,]*,)?(pod_uid=[^,]*,)?$labels" # wherever the tests run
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

test_spans_that_a_reset_removes_between_scrapes_are_counted() {
        start
        start_client spans page-faults app rx 9x1 reset 10x1 wait 5x2 reset 3x2 wait reset 1x1 wait 7x1 wait 2x1 wait
        start_exporter pmuctl export
        scrape
        spans_are 10 10
        matches "$out" '^pmud_spans_reset_total 0$' # those 9 were gone before the exporter began
        resume_client
        scrape
        spans_are 13 16
        matches "$out" '^pmud_spans_reset_total 5$'
        resume_client # this reset removes only spans that were served
        scrape
        spans_are 14 17
        matches "$out" '^pmud_spans_reset_total 5$'

        resume_client
        pmuctl regions --reset
        resume_client
        spans page-faults app rx 4x1 reset 6x1 # it begins and ends between two scrapes
        scrape
        spans_are 22 25
        matches "$out" '^pmud_spans_reset_total 16$'
        stop_exporter
}

# slow_spans_are COUNT EXCESS, of the one series in $out.
slow_spans_are() {
        matches "$out" "^pmud_region_slow_spans_total\{.*,cause=\"unknown\"\} $1$"
        matches "$out" "^pmud_region_slow_excess_total\{.*,cause=\"unknown\"\} $2$"
        matches "$out" '^pmud_region_slow_spans_total\{.*,cause="preempted"\} 0$'
}

test_slow_spans_are_counted_once() {
        need_level 2
        start_daemons_under_fd_store "$PMUD" "$PMUD"
        start_client spans page-faults,ticks app rx 900x2 2x50 wait 1x30 wait reset 300x2 1x12 wait
        expect 0 pmuctl metrics
        slow_spans_are 2 96
        lacks "$out" '^pmud_region_slow.*event="ticks"'
        start_exporter pmuctl export
        scrape
        slow_spans_are 2 96
        restart_daemon TERM
        soon scrape_has '^pmud_connections_lost_total 1$'
        resume_client
        scrape
        slow_spans_are 3 124
        resume_client
        spans page-faults app rx 9x2 1x102 # between two scrapes
        scrape
        is_clean
        slow_spans_are 5 234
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
        matches "$out" '^pmud_region_span_count.*xff1",'
        matches "$out" "^pmud_spans_left_out_total $((100 - $(grep -c '^pmud_region_span_count.*xff' <<< "$out")))$"

        # Once they have been served, the oldest give way.
        spans page-faults "$long" "${long}101" 1x1
        soon scrape_has '^pmud_region_span_count.*xff101",'
        ((${#out} <= 8 << 20))
        matches "$out" '^pmud_region_span_count.*label="app".* 5$'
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

# start_prometheus JOBS
start_prometheus() {
        cat > prometheus.yml <<- EOF
		global: { scrape_interval: 1s, scrape_timeout: 1s }
		rule_files: [$rules]
		scrape_configs: [$1]
	EOF
        background prometheus --config.file=prometheus.yml --storage.tsdb.path=data \
                --web.listen-address=127.0.0.1:0 2> prometheus.log
        soon grep -q 'Listening on' prometheus.log
        server=$(grep 'Listening on' prometheus.log | grep -o '127.0.0.1:[0-9]*')
}

# The dashboard's queries, as Grafana would send them with "All" chosen. For a variable, the series that it reads.
# shellcheck disable=SC2016
dashboard_queries() {
        jq -r '(.panels[].targets[].expr, (.templating.list[].query | capture("^label_values\\((?<s>.*), (?<l>\\w+)\\)$") |
                 "count by (\(.l)) (\(.s))")) |
               gsub("\\$__rate_interval"; "10m") | gsub("\\$(instance|service|label|region)"; ".*")' "$dashboard"
}

test_prometheus_agrees_with_pmuctl_and_fills_the_dashboard() {
        local rows bounds event q key ours queries query tries=0
        start
        start_exporter pmuctl export
        start_client spans page-faults,ticks "$NASTY" rx 900x5 +85x40 +15x300 wait
        start_prometheus "{ job_name: pmud, static_configs: [{ targets: ['$address'] }] }"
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

        start_client spans ticks,page-faults app request 20:spin:0 wait 20:spin:0 2:sleep:20000 wait
        soon ask 'pmud_region_span_count{region="request"} == 20'
        resume_client
        # A rate needs a rise between two scrapes, and on a loaded machine any spans may be the slow ones.
        until ask 'sum(rate(pmud_region_slow_spans_total{region="request"}[10m])) > 0'; do
                spans ticks,page-faults app request 10:spin:0 1:sleep:200000
                ((++tries < 300)) || fail "no slow span has reached Prometheus"
        done
        mapfile -t queries < <(dashboard_queries)
        ((${#queries[@]} == $(grep -cE '"expr"|label_values' "$dashboard")))
        for query in "${queries[@]}"; do
                soon ask "($query) >= 0" # which leaves NaN out
        done
        stop_exporter
}

# There is no cluster here. So the node is a server of files, and has the labels that the operator would give it.
test_the_service_monitor_keeps_our_labels_and_the_pod_gets_its_name() {
        local uid=5c3a9e0f-1b2d-4e6f-8a9b-0c1d2e3f4a5b port relabelings query
        start
        start_client spans page-faults app rx 3x1 wait
        expect 0 pmuctl regions --merge --save file
        mkdir node
        sed -E 's/"service":"[^"]*","container":"[^"]*"(,"pod_uid":"[^"]*")?/RUNS_IN/' file > template
        for names in '"service":"a.service","container":""' '"service":"","container":"c","pod_uid":"'$uid'"'; do
                sed "s/RUNS_IN/$names/" template | pmuctl metrics --load - | grep ^pmud_region_span_count
        done > node/metrics.txt
        echo "kube_pod_info{uid=\"$uid\",namespace=\"shop\",pod=\"web-0\"} 1" > node/pods.txt
        background python3 -u -m http.server --bind 127.0.0.1 --directory node 0 &> node.log
        soon grep -q 'port [0-9]' node.log
        port=$(grep -oP 'port \K[0-9]+' node.log)

        relabelings=$(sed -n "s/sourceLabels/source_labels/; s/targetLabel/target_label/; s/9841/$port/; s/^ *- {/{/p" "$monitor" | paste -sd,)
        start_prometheus "{ job_name: monitor, metrics_path: /metrics.txt, relabel_configs: [$relabelings],
                static_configs: [{ targets: ['127.0.0.1:0'], labels: { job: kubelet, service: kubelet, container: kubelet,
                                   pod: kubelet, namespace: kube-system, endpoint: https-metrics } }] },
                { job_name: pods, metrics_path: /pods.txt, static_configs: [{ targets: ['127.0.0.1:$port'] }] }"
        soon ask 'pmud_region_span_count{job="pmud",service="a.service",container="",namespace=""} == 3'
        soon ask "pmud_region_span_count{service=\"\",container=\"c\",pod_uid=\"$uid\"} == 3"

        query=$(grep -A 1 '^pmud_region_span_count \* on' "$tree/docs/operating.md")
        soon ask "count_values without () (\"spans\", $query) and on (namespace, pod) kube_pod_info"
        json '. == [1]'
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
