#!/bin/bash
# The shared library in the programs of hosts/, and the order of its files. $BUILD is meson's folder.

# shellcheck source=tests/harness/lib.sh
. "$(dirname "$0")/../harness/lib.sh"

HERE=$(realpath "$(dirname "$0")")
readonly HERE LIBRARY=${BUILD:?}/client/libpmud
readonly FLAGS=(-D_GNU_SOURCE -pthread -I "$HERE/../../include")
readonly LOOP=(PMUD_LOOP=1 "LD_PRELOAD=$BUILD/client/preload/libpmud-preload.so")

test_memory_sanitizer_sees_every_result_as_initialised() {
        local level
        need_level 2
        for level in -O0 -O2; do
                clang "$level" -g -fsanitize=memory "${FLAGS[@]}" "$HERE/hosts/outputs.c" -L "$LIBRARY" -lpmud \
                        -Wl,-rpath,"$LIBRARY" -o "outputs$level"
        done
        # Older sanitizers cannot start where addresses are as random as newer kernels make them.
        expect 0 setarch -R ./outputs-O0
        start_daemon
        expect 0 setarch -R ./outputs-O0
        PMUD_TIMEOUT_MS=60000 expect 0 setarch -R ./outputs-O2
        need_tsc_feed
        expect 0 setarch -R ./outputs-O2 msr/tsc/
}

waits_in_handler() {
        expect 0 timeout 60 env LC_ALL=C.UTF-8 LANGUAGE=de "${LOOP[@]}" "$@" ./handler ./holds-lock.so
}

test_a_loop_in_a_signal_handler_neither_allocates_nor_takes_the_loaders_lock() {
        need_level 2
        cc -rdynamic "${FLAGS[@]}" "$HERE/hosts/handler.c" -o handler
        cc -shared -fPIC -x c -o holds-lock.so - <<< \
                'void hold_lock(void); __attribute__((constructor)) static void run(void) { hold_lock(); }'
        waits_in_handler
        # The message for this error comes from the C library.
        ln -s loop loop
        waits_in_handler PMUD_SOCKET="$PWD/loop"
        start_daemon
        waits_in_handler
        waits_in_handler PMUD_TIMEOUT_MS=60000
        expect 0 pmuctl regions --json -- env "${LOOP[@]}" ./handler ./holds-lock.so
        json '.[0].count == 799'
}

has_label() {
        expect 0 pmuctl regions --json -- ./server "$LIBRARY/libpmud.so" "$2"
        json "map([.label, .count]) | unique == [[\"$1\", 1]]"
}

test_a_label_survives_a_new_title_and_a_cleared_environment() {
        need_level 2
        cc "${FLAGS[@]}" "$HERE/hosts/title.c" -o server
        start_daemon
        has_label server before
        has_label server after
        PMUD_LABEL=shop has_label shop before
}

# Leases and feeds are at the bottom, then come regions, and then scopes.
test_each_file_calls_only_those_below_it() {
        local order='options rings measure read refresh registry lease feed odph region_file slow region region_open
                scope_settings scope_names scope_lease scope_process scope_thread scope_quick scope span exported'
        expect 0 nm -A "$LIBRARY/libpmud.a"
        # shellcheck disable=SC2016 # for awk
        expect 0 awk -v order="$(xargs <<< "$order")" '
                BEGIN { for (i = split(order, files, " "); i > 0; i--) level[files[i] ".c.o"] = i }
                { split($1, place, ":"); file = place[2] }
                $2 == "U" { uses[file, $3] }
                $2 ~ /^[TDBR]$/ && file in level { home[$3] = file; seen[file] }
                END {
                        for (file in level) if (!(file in seen)) print file " is missing"
                        for (use in uses) {
                                split(use, part, SUBSEP)
                                if (part[1] in level && part[2] in home && level[home[part[2]]] > level[part[1]])
                                        print part[1] " calls " part[2] " of " home[part[2]]
                        }
                }' <<< "$out"
        [[ -z $out ]] || fail "$out"
}

run_cases "$@"
