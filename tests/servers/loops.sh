#!/bin/bash
# loops.sh BUILD-FOLDER [CASE]: the event loops of Debian's own nginx, PostgreSQL and Redis. All three overwrite their
# process titles, and the first two have workers that come and go. It prints TAP.
# shellcheck source=tests/servers/lib.sh
. "${0%/*}/lib.sh"

readonly CONNECTIONS=40

# start_server NAME PREFIX...: leaves the port in $port, and the pid of the first command in $served.
start_server() {
        port=$(free_port)
        "prepare_$1" "$1" "$port"
        serve "${@:2}" "${server[@]}"
        # PostgreSQL listens before it serves.
        soon "load_$1" "$port" 2 &>load
}

# As in a unit of systemd's, under a daemon that runs already.
start_service() {
        need_level 2
        start_daemon
        start_server "$1" env "LD_PRELOAD=$(echo "$scratch"/bin/libpmud.so.?) $scratch/bin/libpmud-preload.so" PMUD_LOOP=1
}

stop_server() {
        kill -TERM "$served"
        wait "$served"
}

# The series of spans' counts, without their values. Those of causes are left out: they come as slow spans happen.
series() {
        pmuctl metrics | grep -oP '^pmud_region_span_count\{.*event="ticks".*\}' | sort
}

spans_in_metrics() {
        pmuctl metrics | awk '/^pmud_region_span_count\{.*event="ticks"/ { sum += $NF } END { print sum + 0 }'
}

# every_view_has LABEL SPANS: the service is one region with that label, and has at least so many spans.
every_view_has() {
        local one_region="length == 1 and (.[0] | .label == \"$1\" and .region == \"loop\" and .count >= $2)"
        expect 0 pmuctl explain --json
        json "$one_region"
        expect 0 pmuctl explain --pid "$served" --json
        json "$one_region"
        [[ $(series | wc -l) == 1 ]] || fail "not one series:" "$(series)"
        (($(spans_in_metrics) >= $2)) || fail "metrics has $(spans_in_metrics) spans, not $2"
        expect 0 pmuctl metrics
        out=$(grep -o 'label="[^"]*"' <<<"$out" | sort -u)
        [[ $out == "label=\"$1\"" ]] || fail "the labels are:" "$out"
}

workers() {
        xargs -n 1 <"/proc/$served/task/$served/children"
}

have_ended() {
        local pid
        for pid; do
                [[ ! -e /proc/$pid ]] || return
        done
}

# load_and_see_workers_end NAME: nginx replaces its workers at SIGHUP, and PostgreSQL's end with their connections.
load_and_see_workers_end() {
        local before
        "load_$1" "$port" "$CONNECTIONS" >load
        [[ $1 == nginx ]] || return 0
        mapfile -t before < <(workers)
        kill -HUP "$served"
        soon have_ended "${before[@]}"
}

# check_service NAME LABEL SPANS: SPANS is the least that a load gives, in workers that have then ended.
check_service() {
        local first round
        start_service "$1"
        for round in 1 2 3; do
                load_and_see_workers_end "$1"
                every_view_has "$2" $((round * $3))
                [[ $(series) == "${first:=$(series)}" ]] || fail "the series were" "$first" "and are" "$(series)"
        done
        stop_server
}

# A worker's last turn has no end, and a turn may finish one connection and accept the next.
test_nginx_is_one_service_with_its_ended_workers() {
        check_service nginx nginx $((CONNECTIONS / 2))
}

# The master has one turn for each connection and one for each worker's end, which may be shared. So more than two for
# each connection must be its workers'.
test_postgresql_is_one_service_with_its_ended_workers() {
        check_service postgresql postgres $((4 * CONNECTIONS))
}

test_redis_is_one_service() {
        check_service redis redis-server "$CONNECTIONS"
}

# explain_nginx PMUD-OPTION...: leaves the report in $out, and what else was said in $err.
explain_nginx() {
        rm -rf nginx report said-by-server
        start_server nginx env -u PMUD_SOCKET pmud --no-switch --config /dev/null "$@" -- \
                "$PMUCTL" explain --loop --json -o report --
        load_nginx "$port" "$CONNECTIONS" >load
        kill -TERM "$(<nginx/nginx.pid)"
        wait "$served" || true
        out=$(<report) err=$(<said-by-server)
}

test_nginx_under_a_private_daemon_works_or_is_told_what_to_add() {
        local remedy
        need_root
        explain_nginx
        if remedy=$(grep -m 1 -oE -- '--allow[ =]nobody' <<<"$err$out"); then
                # shellcheck disable=SC2086 # one word or two
                explain_nginx $remedy
        fi
        lacks "$err$out" refused
        json "length == 1 and (.[0] | .label == \"nginx\" and .count >= $CONNECTIONS / 2 and .dropped == 0)"
}

run_server_cases "${2-}"
