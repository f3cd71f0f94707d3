#!/bin/bash
# culprits.sh BUILD-FOLDER [CASE]: plants a stall in Debian's own Redis, nginx, PostgreSQL and Python, and checks that
# the first screen of `explain --loop` names it. It prints TAP, and at the end those screens.
#
# Python has its debug package. The others are stripped, and their functions are named by the symbols that they export.

# A sync needs a disk, and /tmp may be in memory.
export TMPDIR=/var/tmp
# shellcheck source=tests/servers/lib.sh
. "${0%/*}/lib.sh"

readonly SCREEN_LINES=24 STALLS=5

# prepare NAME: leaves the port in $port, and the command in $server.
prepare() {
        need_recorder
        port=$(free_port)
        "prepare_$1" "$1" "$port"
}

# start_explained ARGUMENT...: starts the server with those, under pmuctl.
start_explained() {
        start_daemon
        serve env "LD_PRELOAD=$(echo "$scratch"/bin/libpmud.so.?)" PMUD_TIMEOUT_MS=60000 \
                pmuctl explain --loop -o report -- "${AHEAD[@]}" "${server[@]}" "$@"
}

# read_screen: ends the server, and leaves the report's first screen in $out.
read_screen() {
        stop_explained
        out=$(head -n "$SCREEN_LINES" report)
        printf '%s\n\n' "$out" >>"$scratch/screens"
}

# names CAUSE REGEX: a place of that cause, with the lines that follow it, matches.
names() {
        local places
        places=$(awk '/^ +<?[0-9]+% / { printf "\n" } /^ / { printf "%s", $0 } !/^ / { printf "\n" }' <<<"$out" | tr -s ' ')
        grep -Eq -- "^ <?[0-9]+% ($1) .*$2" <<<"$places" || fail "no place of $1 matches $2 in:" "$out"
}

readonly RUNNING='on-cpu|more-instructions|stalls|page-faults'

redis() {
        timeout 60 "${with_libraries[@]}" "$server_root/usr/bin/redis-cli" -e -h 127.0.0.1 -p "$port" "$@"
}

redis_answers() {
        [[ $(redis PING 2>&1) == PONG ]]
}

# Filling the database is slow too, so an earlier run does that and saves it.
start_large_redis() {
        prepare redis
        background "${server[@]}" --enable-debug-command local &>said-by-server
        local filler=$!
        soon redis_answers
        redis DEBUG POPULATE 500000 >load
        redis SHUTDOWN SAVE
        wait "$filler"
        start_explained
        soon redis_answers
}

# among_quick_requests COMMAND...
among_quick_requests() {
        local i
        for ((i = 0; i < STALLS; i++)); do
                redis -r 200 GET key:1
                "$@"
        done >load
        redis PING >load
}

test_redis_keys_is_named() {
        start_large_redis
        among_quick_requests redis KEYS 'session:*'
        read_screen
        names "$RUNNING" keysCommand
}

has_saved() {
        [[ $(redis INFO persistence) == *rdb_bgsave_in_progress:0* ]]
}

save_in_background() {
        redis BGSAVE
        soon has_saved
}

test_redis_fork_is_named() {
        start_large_redis
        among_quick_requests save_in_background
        read_screen
        names "$RUNNING" '[Ff]ork.*(rdbSaveBackground|bgsaveCommand)'
}

set_large_value() {
        head -c 4M /dev/zero | redis -x SET key:2
}

test_redis_sync_and_its_file_are_named() {
        prepare redis
        start_explained --appendonly yes --appendfsync always
        soon redis_answers
        among_quick_requests set_large_value
        read_screen
        names blocked 'fdatasync.*appendonly[.a-z0-9]*\.aof.*flushAppendOnlyFile'
}

test_nginx_deflate_is_named() {
        local i
        prepare nginx
        seq 500000 >nginx/large.txt
        start_explained
        for ((i = 0; i < STALLS; i++)); do
                load_nginx "$port" 100
                curl --silent --show-error --fail --noproxy '*' --compressed "http://127.0.0.1:$port/large.txt" |
                        cmp - nginx/large.txt
        done >load
        read_screen
        names "$RUNNING" '\bdeflate\b'
}

sql() {
        timeout 60 "${with_libraries[@]}" "$server_root/usr/lib/postgresql/$POSTGRESQL/bin/psql" --host=127.0.0.1 \
                --port="$port" --username=postgres --no-psqlrc --quiet --tuples-only --no-align --set=ON_ERROR_STOP=1 "$@"
}

reader_waits() {
        [[ $(sql --command='SELECT count(*) FROM pg_locks WHERE NOT granted') == 1 ]]
}

# The holder's script, in which each reader is a new connection whose first query waits.
hold_lock() {
        local i
        echo 'SELECT pg_backend_pid() \g holder'
        for ((i = 0; i < STALLS; i++)); do
                echo "BEGIN; LOCK TABLE orders; SELECT 1 \\g locked-$i"
                soon test -s "locked-$i"
                sql --command='SELECT count(*) FROM orders' >load &
                soon reader_waits
                sleep 0.1
                echo 'COMMIT;'
                wait $!
        done
}

test_postgresql_lock_and_its_holder_are_named() {
        prepare postgresql
        start_explained
        soon sql --command='CREATE TABLE orders (id int)' 2>load
        hold_lock | sql --file=-
        read_screen
        names blocked "\\b$(<holder)\\b.*(ProcSleep|LockAcquire)"
}

test_asyncio_blocking_recv_is_named() {
        local i
        prepare asyncio
        start_explained
        for ((i = 0; i < STALLS; i++)); do
                load_asyncio "$port" 100
                curl --silent --show-error --fail --noproxy '*' "http://127.0.0.1:$port/price"
        done >load
        read_screen
        names blocked 'poll.*sock_recv'
}

run_server_cases "${2-}"
