#!/bin/bash
# Readers of regions that are stopped, cut off or given many rows: no span is lost, or the loss is told.

# shellcheck source=tests/system/spans.sh
. "$(dirname "$0")/spans.sh"

# start [MEMORY]: the quota is also the bound of a user's backlogs.
start() {
        need_level 2
        [[ -z ${1-} ]] || printf '[quota]\nmemory = %s\n' "$1" > pmud.conf
        start_daemon
}

# Room for 500 or so regions of one counter.
start_with_a_small_bound() {
        start "$((22 * 520))K"
}

# run_jobs N: so many processes, one after another, each with 400 more regions and so 4,000 spans.
cat > "$scratch/bin/run_jobs" << 'END'
#!/bin/sh
for _ in $(seq "$1"); do
        spans ticks job idle more=400 || exit 99
        # The daemon frees the quota once it has seen the process end.
        until [ "$(pmuctl regions --json --merge | jq 'map(select(.label == "job")) | length')" = 0 ]; do
                sleep 0.02
        done
done
END
chmod 755 "$scratch/bin/run_jobs"

# Processes without spans, whose news fills a stopped reader's socket. What follows waits in its backlog.
cat > "$scratch/bin/fill_socket" << 'END'
#!/bin/sh
for _ in $(seq 60); do
        spans ticks filler idle || exit 99
done
END
chmod 755 "$scratch/bin/fill_socket"

# total METRIC: the sum of its samples in $out.
total() {
        awk -v name="$1" '$1 == name || index($1, name "{") == 1 { sum += $2 } END { print sum + 0 }' <<< "$out"
}

exporter_counts() {
        scrape
        (($(total pmud_region_span_count) == $1))
}

test_a_stopped_exporter_loses_nothing() {
        start
        start_exporter pmuctl export
        kill -STOP "$exporter"
        fill_socket
        run_jobs 5
        kill -CONT "$exporter"
        soon exporter_counts 20000
        matches "$out" '^pmud_regions_lost_total 0$'
        matches "$out" '^pmud_connections_lost_total 0$'
        lacks "$(< exporter.log)" lost
        stop_exporter
}

# shellcheck disable=SC2016
test_a_stopped_reader_of_a_command_loses_nothing() {
        start
        expect 0 pmuctl regions --json --merge -- sh -c 'kill -STOP $PPID; run_jobs 5; kill -CONT $PPID'
        json '(map(.count) | add) == 20000 and all(.threads == 5)'
        [[ -z $err ]]
}

# shellcheck disable=SC2016
test_beyond_the_bound_a_command_fails_and_says_how_much_is_lost() {
        local lost
        start_with_a_small_bound
        expect 1 pmuctl regions --json -- sh -c 'kill -STOP $PPID; fill_socket; run_jobs 3; kill -CONT $PPID'
        matches "$err" '^pmuctl: lost the regions of [0-9,]+ processes or leases that ended while'
        lost=$(tr -dc 0-9 <<< "$err")
        json ".[-1].lost == $lost and $lost < 3 and (map(select(.label == \"job\")) | length) + $lost * 401 == 3 * 401"
        expect 7 pmuctl regions --json -- sh -c 'kill -STOP $PPID; fill_socket; run_jobs 3; kill -CONT $PPID; exit 7'
}

test_beyond_the_bound_the_exporter_counts_the_lost_and_finds_the_live() {
        local lost spans
        start_with_a_small_bound
        start_exporter pmuctl export
        start_client spans ticks early rx +7x0 wait
        soon exporter_counts 7
        kill -STOP "$exporter"
        fill_socket
        run_jobs 3
        start_client spans ticks late rx 5x0 +3x0 wait
        kill -CONT "$exporter"
        soon scrape_has '^pmud_regions_lost_total [1-9]'
        matches "$out" '^pmud_region_span_count.*label="early".* 7$'
        matches "$out" '^pmud_region_span_count.*label="late".* 8$'
        matches "$out" '^pmud_connections_lost_total 0$'
        lost=$(total pmud_regions_lost_total)
        spans=$(($(total pmud_region_span_count) - 15))
        ((spans + 4000 * lost == 3 * 4000)) || fail "$spans spans, and $lost jobs lost"
        soon grep -q 'lost the regions' exporter.log
        stop_exporter
}

# shellcheck disable=SC2016
test_a_full_backlog_makes_room_for_a_shorter_one() {
        start_with_a_small_bound
        start_exporter pmuctl export
        kill -STOP "$exporter"
        fill_socket
        run_jobs 2
        expect 0 pmuctl regions --json -- sh -c 'kill -STOP $PPID; fill_socket; spans ticks job idle more=150; kill -CONT $PPID'
        json '(map(.count) | add) == 1500'
        kill -CONT "$exporter"
        stop_exporter
}

test_a_lost_daemon_is_no_silent_loss() {
        local reader code=0
        start
        start_exporter pmuctl export
        background pmuctl regions -- sh -c 'touch began; until [ -e over ]; do sleep 0.02; done' 2> told
        reader=$!
        soon test -e began
        stop_daemon
        start_daemon
        touch over
        wait "$reader" || code=$?
        ((code == 1)) || fail "exit code $code"
        matches "$(< told)" 'lost the connection'
        soon scrape_has '^pmud_connections_lost_total 1$'
        soon grep -q 'lost the connection' exporter.log
        stop_exporter
}

has_no_orphans() {
        [[ $(wc -w < "/proc/$1/task/$1/children") == 1 ]]
}

test_orphans_of_a_command_are_collected() {
        local reader
        [[ -e /proc/$$/task/$$/children ]] || skip "this kernel does not list a process's children"
        start
        background pmuctl regions -- sh -c '
                for _ in 1 2 3 4 5 6 7 8; do (true &); done
                touch began; until [ -e over ]; do sleep 0.02; done'
        reader=$!
        soon test -e began
        soon has_no_orphans "$reader"
        touch over
        wait "$reader"
}

# instructions VERB: what pmuctl executes, which unlike its time does not depend on the machine's load.
# Metrics has no room for so many series, and says so.
instructions() {
        valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=profile pmuctl "$1" &> told ||
                grep -q 'histograms there is no room' told || fail "$(tail told)"
        awk '/^summary:/ { print $2 }' profile
}

test_ten_times_the_rows_take_ten_times_the_work() {
        local verb many
        local -A few
        type valgrind &> /dev/null || skip "valgrind is not installed"
        ! grep -q __asan_init "$scratch/bin/pmuctl" || skip "valgrind cannot run a sanitizer's build"
        start
        start_client spans ticks job0 idle more=199 wait
        for verb in regions metrics top; do
                few[$verb]=$(instructions "$verb")
        done
        for i in {1..9}; do
                start_client spans ticks "job$i" idle more=199 wait
        done
        for verb in regions metrics top; do
                many=$(instructions "$verb")
                ((many <= 12 * few[$verb])) || fail "$verb: $many instructions, and ${few[$verb]} for a tenth"
        done
}

run_cases "$@"
