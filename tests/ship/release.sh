#!/bin/bash
# The released version and this tree work together in every mix of their four parts: the headers that a program
# was built against, libpmud.so, pmud and pmuctl. Each version's daemon also takes over the other's leases.
# shellcheck source=tests/ship/lib.sh
source "$(dirname "$0")/lib.sh"

readonly RELEASE=908db7c EXAMPLES=(cache-misses count feed-reader packet-loop) VERSIONS=(released current)
readonly CHEAP_BUILD=(-Ddebug=false -Doptimization=0 -D{tests,man,top,export}'=disabled')

# collect SOURCE BUILD FOLDER: builds one version's parts, and leaves them in FOLDER's bin, include, lib and examples.
collect() {
        local targets name
        mapfile -t targets < <(ninja -C "$2" -t targets all | grep -oE '^[^:]*/(pmud|pmuctl|libpmud\.so\.1\.[0-9.]+):' | tr -d :)
        quietly ninja -C "$2" "${targets[@]}"
        mkdir -p "$3"/{bin,examples,lib}
        for name in "${targets[@]}"; do
                case $name in
                *.so.*) cp "$2/$name" "$3/lib/libpmud.so.1" ;;
                *) cp "$2/$name" "$3/bin" ;;
                esac
        done
        cp -r "$1/include" "$3"
        cp "$1/client/examples/regions.py" "$3/examples"
        for name in "${EXAMPLES[@]}"; do
                gcc -O2 -D_GNU_SOURCE -I "$3/include" "$1/client/examples/$name.c" "$3/lib/libpmud.so.1" -o "$3/examples/$name"
        done
}

# make_release FOLDER COMMIT RECIPE: RECIPE only names the cache's entry.
make_release() {
        mkdir "$1/source"
        git -C "$TOP" archive "$2" | tar -x -C "$1/source"
        quietly meson setup "${CHEAP_BUILD[@]}" "$1/source/build" "$1/source"
        collect "$1/source" "$1/source/build" "$1"
        rm -rf "$1/source"
}

build_current() {
        configure "$1" "${CHEAP_BUILD[@]}"
        collect "$TOP" "$1" "$scratch/current"
}

build_versions() {
        local version folder
        folder=$(cached release make_release "$RELEASE" "$(declare -f collect) ${CHEAP_BUILD[*]} ${EXAMPLES[*]} $(gcc --version)")
        cp -r "$folder" released
        locked "$TOP/build-test/current.lock" build_current "$TOP/build-test/current"
        for version in "${VERSIONS[@]}"; do
                gcc -O2 -D_GNU_SOURCE "${STRICT[@]}" -I "$version/include" -iquote "$TOP" "$TOP/tests/ship/known-work.c" \
                        "$version/lib/libpmud.so.1" -o "$version/examples/known-work"
        done
}

# use_mix HEADERS LIBRARY DAEMON PMUCTL: puts these versions of the parts on the search paths.
use_mix() {
        need_level 2
        mkdir bin
        ln -s "$scratch/$1"/examples/* "$scratch/$3/bin/pmud" "$scratch/$4/bin/pmuctl" bin
        export PATH=$PWD/bin:$PATH LD_LIBRARY_PATH=$scratch/$2/lib
        expect 0 ldd -r "$scratch/$1/examples/known-work"
        matches "$out" "$scratch/$2/lib/libpmud.so.1"
}

# Today's inline code calls a function that the released library lacks, so that mix must not even start.
test_the_loader_refuses_the_released_library_to_a_newer_program() {
        LD_LIBRARY_PATH=$scratch/released/lib expect 1 "$scratch/current/examples/known-work" faults 1
        matches "$err" 'version .PMUD_1.[12]. not found'
}

# start_lease: leaves the pid of a client in $holder, and the id of its lease in $id.
start_lease() {
        start_holder known-work lease
}

# pmuctl sees the client's lease.
lease_is_shown() {
        expect 0 pmuctl list --json
        json "map(select(.id == $1) | [.kind, .pid, .label, .events, .state]) ==
                [[\"lease\", $2, \"known\", \"page-faults,ticks\", \"running\"]]"
}

# pmuctl sees that process's regions, with the values that known-work.c describes.
regions_are_shown() {
        expect 0 pmuctl regions --json --pid "$1"
        json 'map(select(.event == "page-faults" and .count > 0) | [.region, .count, .dropped, .min, .p50, .max]) ==
                [["work", 100, 0, 3, 3, 9]]'
}

# revoke_ends ID PID: the client exits with 0 only if its reads were sound until they gave -ECANCELED.
revoke_ends() {
        expect 0 pmuctl revoke "$1" --json
        json "map([.id, .state]) == [[$1, \"revoked\"]]"
        expect 0 wait "$2"
}

leases_work() {
        local few
        use_mix "$@"
        start_daemon
        start_lease
        lease_is_shown "$id" "$holder"
        regions_are_shown "$holder"
        if [[ $4 == current ]]; then
                expect 0 pmuctl explain --json --pid "$holder" work
                json ".[0] | .count == 100 and (.finding == \"not-kept\") == (\"$*\" | contains(\"released\"))"
        fi
        revoke_ends "$id" "$holder"

        # The two commands differ by 5,000 faults, and by the few that depend on where the kernel maps things.
        expect 0 pmuctl stat -e page-faults --json -- known-work faults 1000
        few=$(jq '.[0].value' <<< "$out")
        expect 0 pmuctl stat -e page-faults --json -- known-work faults 6000
        json ".[0] | .event == \"page-faults\" and .state == \"whole\" and (.value - $few - 5000 | fabs) < 50"
}

feeds_work() {
        need_level 0
        use_mix "$@"
        start_daemon
        start_holder known-work feed
        expect 0 pmuctl list --json
        json "map([.id, .kind, .pid, .events]) == [[$id, \"feed\", $holder, \"cpu-clock\"]]"
        expect 0 pmuctl watch cpu-clock -C 0 -i 50 -n 5 --json
        json '(map(.rate) | sort[2]) / 1e9 - 1 | fabs < 0.1' -s
        revoke_ends "$id" "$holder"
}

# Only today's library and daemon together read them from rings, whichever headers the program has.
os_events_work() {
        local method='read'
        need_level 1
        use_mix "$@"
        start_daemon
        [[ $2 == released || $3 == released ]] || method=ring
        expect 0 known-work os "$method"
}

examples_work() {
        use_mix "$@"
        start_daemon
        expect 0 count task-clock,ticks pmuctl list
        matches "$out" '^task-clock +[1-9][0-9]* +(read|ring) '
        matches "$out" '^ticks +[1-9][0-9]* +ticks '
        matches "$out" ' lease .* count .* task-clock,ticks'
        expect 0 packet-loop ticks 0.05
        matches "$out" '^[1-9][0-9]* packets; .* max [1-9]'
        expect 0 cache-misses ticks
        matches "$out" 'ticks .*[1-9]'
        expect 0 python3 bin/regions.py ticks
        matches "$out" '^1000 sorts; .* p50 [1-9]'
        need_level 0
        expect 0 feed-reader cpu-clock
        [[ $(grep -cE '^cpu-clock: [1-9][0-9]* ' <<< "$out") == 5 ]] || fail "not five rates:" "$out"
}

# restart_keeps_all FIRST SECOND SIGNAL: the first version's daemon is ended by the signal, and the second's follows.
restart_keeps_all() {
        local lease client before
        need_level 0
        use_mix "$1" "$1" "$1" "$1"
        start_daemons_under_fd_store "$scratch/$1/bin/pmud" "$scratch/$2/bin/pmud"
        start_lease
        lease=$id client=$holder
        start_holder known-work feed
        before=$(holdings "$lease" "$id")

        restart_daemon "$3"
        out=$(holdings "$lease" "$id")
        json "length == 2 and all(.counters != []) and . == $before"
        lease_is_shown "$lease" "$client"
        if [[ $2 == current ]]; then
                regions_are_shown "$client"
        else
                # The released daemon drops a file that several regions share. It takes later ones, each in its own.
                expect 0 pmuctl regions --json
                json '. == []'
        fi
        kill -USR1 "$client"
        soon test -e region-added
        expect 0 pmuctl regions --json
        json 'map(select(.event == "page-faults" and .region == "late") | .count) == [1]'
        kill -USR1 "$holder"
        soon test -e feed-advanced
        revoke_ends "$id" "$holder"
        revoke_ends "$lease" "$client"

        before=$id
        start_lease
        ((id > before)) || fail "the id $id was given out again"
}

# The released daemon cannot read a shelf, which is all that a crash leaves. It must not leave one in the store
# either, or its leaders would stay open for good.
test_a_downgrade_after_KILL_forgets_leases_and_closes_their_leaders() {
        use_mix current current current current
        start_daemons_under_fd_store "$scratch/current/bin/pmud" "$scratch/released/bin/pmud"
        start_lease
        soon grep -qE '^[0-9a-f]+$' stored
        restart_daemon KILL
        status_is '.leases == 0'
        soon eval '! grep -qE "^[0-9a-f]+$" stored'
        kill -0 "$holder"
        start_lease
        lease_is_shown "$id" "$holder"
}

# commands_are_listed COUNTER VIEWER: one version's pmuctl counts a command, which is the other's pmuctl.
commands_are_listed() {
        local viewer=$scratch/$2/bin/pmuctl
        need_level 2
        use_mix current current current "$1"
        start_daemon
        expect 0 pmuctl stat -e page-faults -o report -- "$viewer" list --json
        json 'map([.kind, .method, .state, .events]) == [["command", "read", "running", "page-faults"]]'
        expect 0 pmuctl stat -e page-faults -o report -- "$viewer" metrics
        expect 0 pmuctl stat -e page-faults -o report -- "$viewer" show 3
        matches "$out" command

        # The released pmuctl would not hear of a revocation, and would show a part of the count as the whole.
        if [[ $1 == released ]]; then
                expect 6 pmuctl stat -e page-faults -o report --json -- "$viewer" revoke 4
                matches "$err" 'kill '
                out=$(< report)
                json '.[0].state == "whole"'
        fi
        soon status_is '.leases == 0'
}

# holdings ID...: all that pmuctl shows of them, but the number of regions, which a downgrade changes.
holdings() {
        local each
        for each; do
                pmuctl show "$each" --json
        done | jq -s 'add | map(del(.regions))'
}

# add_case NAME COMMAND...
add_case() {
        eval "test_$1() { ${*:2}; }"
}

if ! git -C "$TOP" cat-file -e "$RELEASE^{commit}" 2> /dev/null; then
        echo "1..0 # SKIP the release is built from commit $RELEASE, and this tree has no git history with it"
        exit
fi

for headers in "${VERSIONS[@]}"; do
        for library in "${VERSIONS[@]}"; do
                [[ $headers == released || $library == current ]] || continue
                for pmud in "${VERSIONS[@]}"; do
                        mix=${headers}_headers_${library}_library_${pmud}_pmud
                        add_case "examples_with_$mix" examples_work "$headers" "$library" "$pmud" "$headers"
                        add_case "os_events_with_$mix" os_events_work "$headers" "$library" "$pmud" "$headers"
                        for pmuctl in "${VERSIONS[@]}"; do
                                for what in leases feeds; do
                                        add_case "${what}_with_${mix}_${pmuctl}_pmuctl" \
                                                "${what}_work" "$headers" "$library" "$pmud" "$pmuctl"
                                done
                        done
                done
        done
done
add_case the_released_pmuctl_shows_a_command commands_are_listed current released
add_case a_command_of_the_released_pmuctl_is_shown commands_are_listed released current
for signal in TERM KILL; do
        add_case "an_upgrade_after_${signal}_keeps_all" restart_keeps_all released current "$signal"
done
add_case a_downgrade_after_TERM_keeps_all restart_keeps_all current released TERM

prepare build_versions
run_cases "$@"
