#!/bin/bash
# pauses.sh BUILD-FOLDER [CASE]: plants pauses in a service on Debian's own aiohttp and gunicorn, and checks that
# `explain` names each with its request's tag. It prints TAP, and at the end what `explain` said.
# shellcheck disable=SC2016 # jq's variables
# shellcheck source=tests/servers/lib.sh
. "${0%/*}/lib.sh"

mkdir "$scratch/site"
cp -r "$TOP/client/python/pmud" "$TOP/tests/servers/paused_service.py" "$scratch/site"
cp "$build/client/python/_native.abi3.so" "$scratch/site/pmud"

readonly COLLECTION='garbage collection' INTERPRETER="the interpreter's lock"
readonly COLLECTS=4711 BLOCKS=4712 WAITS=4713

# prepare: leaves the port in $port, and the commands in $aiohttp and $gunicorn.
prepare() {
        need_recorder
        local root python
        root=$(cached python-servers unpack_python_servers)
        port=$(free_port)
        python=(env "PYTHONPATH=$scratch/site:$root/usr/lib/python3/dist-packages" "LD_LIBRARY_PATH=$build/client/libpmud"
                "${AHEAD[@]}" "$root/usr/bin/python$PYTHON" -S)
        aiohttp=("${python[@]}" -m paused_service "$port")
        gunicorn=("${python[@]}" -m gunicorn --bind "127.0.0.1:$port" --timeout 0 paused_service:application)
        start_daemon
}

# get WHAT/TAG...
get() {
        curl --silent --show-error --fail --noproxy '*' --max-time 120 "${@/#/http://127.0.0.1:$port/}" >load
}

has_all_counters() {
        get 'quick/[1-50]'
        pmuctl --json explain | jq -e 'any(.typical | has("task-clock"))' >load
}

# By default a thread gets all its counters only after a while. Its first spans are then judged in another way.
warm_up() {
        soon has_all_counters
        get 'quick/[1-100]'
}

# A request's span has ended by the time that the next is answered. The JSON is then in $out, and the text in $text.
explain() {
        get quick/1
        text=$(pmuctl explain request | tr -s ' \n' ' ')
        pmuctl explain | sed -n '1,/In all that/p' >>"$scratch/screens"
        expect 0 pmuctl --json explain request
}

# span_has TAG FILTER: the filter is true of the worst span with that tag.
span_has() {
        json "[.[].worst[] | select(.tag == $1)] | length == 1 and (.[0] | $2)" \
                --arg collection "$COLLECTION" --arg interpreter "$INTERPRETER"
}

readonly NAMES_COLLECTION='.values["task-clock"] as $ran | [.places[] | select(.object == $collection) | .excess] |
        length == 1 and .[0] > $ran / 2 and .[0] <= $ran * 1.01'
readonly HAS_LITTLE_COLLECTION='.values["task-clock"] as $ran | all(.places[]; .object != $collection or .excess < $ran / 2)'

names_both_pauses() {
        span_has "$COLLECTS" "$NAMES_COLLECTION"
        span_has "$BLOCKS" 'any(.places[]; .cause == "blocked" and (.call | test("poll")) and .excess > 50e6)'
        matches "$text" "in $COLLECTION: "
        matches "$text" 'in p?poll'
        matches "$text" " $COLLECTS .* $BLOCKS | $BLOCKS .* $COLLECTS "
}

test_aiohttp_shows_a_collection_and_a_blocking_call() {
        prepare
        serve "${aiohttp[@]}"
        warm_up
        background get "wait/$WAITS"
        local waiter=$!
        soon test -e waiting
        get "collect/$COLLECTS" "block/$BLOCKS"
        wait "$waiter"
        explain
        names_both_pauses
        # The collection was another task's.
        span_has "$WAITS" "$HAS_LITTLE_COLLECTION"
}

test_gunicorn_shows_a_collection_and_a_blocking_call() {
        prepare
        serve "${gunicorn[@]}"
        warm_up
        get "collect/$COLLECTS" "block/$BLOCKS" "finalise/$WAITS"
        explain
        names_both_pauses
        span_has "$WAITS" "$HAS_LITTLE_COLLECTION"
}

test_the_interpreters_lock_and_its_holder_are_named() {
        prepare
        serve "${gunicorn[@]}"
        warm_up
        get "interpreter/$WAITS" "lock/$BLOCKS"
        explain
        # That is far more than the last 8 waits of 5 ms.
        span_has "$WAITS" "[.places[] | select(.object == \$interpreter)] | length == 1 and .[0].waker.tid == $(<holder) and
                .[0].excess > 100e6"
        span_has "$BLOCKS" 'any(.places[]; .call == "futex" and .object != $interpreter and .excess > 100e6)'
        matches "$text" "on $INTERPRETER, which thread [^ ]+ \($(<holder)\) (or another )?held"
}

test_stacks_do_not_show_a_collection_again() {
        prepare
        serve pmuctl explain --save saved -o report -- "${aiohttp[@]}"
        warm_up
        get "collect/$COLLECTS" quick/1
        stop_explained
        expect 0 pmuctl --json explain --load saved --folded folded
        json 'any(.lost_stacks != null)'
        span_has "$COLLECTS" "$NAMES_COLLECTION"
        span_has "$COLLECTS" '([.places[] | select(.cause != "preempted" and .cause != "blocked") | .excess] | add) <=
                .values["task-clock"] * 1.01'
        matches "$(<folded)" "\[$COLLECTION\]"
}

run_server_cases "${2-}"
