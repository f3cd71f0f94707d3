#!/bin/bash
# Whatever the user docs show keeps working. docs.py takes the names and the examples from the docs themselves;
# released/ has the names and the files of releases, which never change. $BUILD is meson's folder.

here=$(realpath "$(dirname "$0")")
top=$here/../..
# shellcheck source=tests/harness/lib.sh
. "$here/../harness/lib.sh"

readonly LIBRARY=${BUILD:?}/client/libpmud
export PMUD_TIMEOUT_MS=60000 PMUD_EVENTS_DIR=
python3 "$here/docs.py" names > "$scratch/names"

# documented KIND: the docs' names of that kind, of which there must be some.
documented() {
        grep "^$1 " "$scratch/names" | cut -c "$((${#1} + 2))-"
}

# all_are_among WANTED FOUND COMPLAINT: each line of the first is one of the second.
all_are_among() {
        local missing
        [[ -n $1 ]] || fail "there is nothing to look for"
        missing=$(comm -23 <(sort -u <<< "$1") <(sort -u <<< "$2"))
        [[ -z $missing ]] || fail "$3:" "$missing"
}

# A server of two CPUs, with a core PMU and one other, in ./root.
make_machine() {
        local pmus=root/sys/bus/event_source/devices field
        mkdir -p root/proc root/sys/devices/system/cpu "$pmus"/{cpu/format,uncore_box_0/{format,events}}
        echo 0-1 > root/sys/devices/system/cpu/online
        printf 'processor\t: %s\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 79\nstepping\t: 1\n\n' 0 1 > root/proc/cpuinfo
        echo 4 > "$pmus/cpu/type"
        for field in event=:0-7 umask=:8-15 edge=:18 any=:21 inv=:23 cmask=:24-31 eq=:36 offcore_rsp=1:0-63; do
                echo "config${field#*=}" > "$pmus/cpu/format/${field%=*}"
        done
        echo 100 > "$pmus/uncore_box_0/type"
        echo 0 > "$pmus/uncore_box_0/cpumask"
        echo v1 > "$pmus/uncore_box_0/identifier"
        echo event=4 > "$pmus/uncore_box_0/events/reads"
        for field in event=:0-7,21 umask=:8-15,32-35 ch_mask=:36-39 fc_mask=:40-42 rdwrmask=:43-44 type=:45-47 sliceid=:48-49 \
                threadmask=:50-51 enallcores=:52 enallslices=:53 eventid=:56-63 match=2:0-63; do
                echo "config${field#*=}" > "$pmus/uncore_box_0/format/${field%=*}"
        done
}

test_the_docs_still_have_every_released_name() {
        # shellcheck disable=SC2016
        expect 0 awk -F ': ' '!/^#/ { for (n = split($2, names, " "); n; n--) print $1, names[n] }' "$here/released/names"
        all_are_among "$out" "$(< "$scratch/names")" "the docs have lost"
}

test_every_link_leads_somewhere() {
        local files
        printf '# Here\n[good](#here) [bad](#there) [bad](gone.md)\n' > page.md
        expect 0 python3 "$here/docs.py" links page.md
        [[ $out == $'page.md: page.md has no heading #there\npage.md: there is no gone.md' ]] || fail "it finds:" "$out"

        mapfile -t files < <(grep -rlI '\.md' "$top"/{*.md,run,base,client,daemon,debian,docs,events,include,proto,systemd,tests,tools})
        expect 0 python3 "$here/docs.py" links "${files[@]}"
        [[ ! $out ]] || fail "these lead nowhere:" "$out"
}

test_every_call_is_declared_and_exported() {
        expect 0 nm -D --defined-only --without-symbol-versions --format=just-symbols "$LIBRARY/libpmud.so"
        all_are_among "$(documented call)" "$out" "libpmud.so lacks"
        documented call | sed 's/.*/__typeof__(&) &;/' > calls.c
        cc -fsyntax-only -I "$top/include" -include pmud.h -include pmud/odph_perf.h calls.c
}

# Each is a macro of the headers, or the name of a variable or a journal's field in one of the programs.
test_every_variable_is_known() {
        expect 0 grep -raohE 'PMUD_[A-Z_]+' "$top/include" "$PMUD" "$PMUCTL" "$LIBRARY/libpmud.so" "$BUILD"/client/preload/*.so
        all_are_among "$(documented variable)" "$out" "nothing knows"
}

# options_in_help COMMAND...
options_in_help() {
        "$@" --help | grep -E '^ +-' | grep -oE -- ' --?[a-zA-Z][a-z-]*' | tr -d ' '
}

test_every_verb_takes_its_options() {
        local verb taken all
        all=$(options_in_help pmuctl)
        for verb in $(documented verb); do
                taken=$(options_in_help pmuctl "$verb") || fail "there is no verb $verb"
                all_are_among "$(echo --help && sed -n "s/^option $verb //p" "$scratch/names")" "$taken" "$verb does not take"
                all+=$'\n'$taken
        done
        all_are_among "$(documented 'option pmuctl')" "$all" "no verb takes"
}

# Its help shows only the long ones. No short one takes a value.
test_the_daemon_takes_its_options() {
        local option
        all_are_among "$(documented 'option pmud' | grep -e --)" "$(options_in_help pmud)" "pmud does not take"
        for option in $(documented 'option pmud' | grep -v -e --); do
                expect 0 pmud "$option" --help
        done
}

# keep_keys VERB ARGUMENTS...: notes the keys of its JSON. A refusal is printed as JSON too, so the status is free.
keep_keys() {
        { pmuctl --json "$@" || true; } | jq -r 'paths | .[] | strings' >> "keys-$1"
}

has_its_keys() {
        all_are_among "$(documented "key $1")" "$(< "keys-$1")" "the JSON of $1 lacks"
}

test_every_json_key_is_printed() {
        local verb serve=$BUILD/client/examples/serve
        need_root
        make_machine
        start_daemon
        start_holder hold lease page-faults
        start_holder hold feed cpu-clock
        expect 1 hold lease no-such-event
        for verb in status list refusals selftest; do
                keep_keys "$verb"
        done
        keep_keys check page-faults
        keep_keys bench ticks
        keep_keys watch cpu-clock -i 10 -n 1
        keep_keys stat -e page-faults -r 2 true
        keep_keys stat -e cpu-clock -a true
        keep_keys regions -e page-faults --histogram --save saved -- "$serve"
        keep_keys regions -- prlimit --fsize=0 "$serve" # it cannot record, which is a loss
        keep_keys explain -e ticks,page-faults -- "$serve"
        keep_keys diff saved saved --fail-over 1
        keep_keys pmus --sysroot root
        keep_keys encode cycles --sysroot root
        keep_keys events --sysroot root
        keep_keys events --metrics --sysroot root

        stop_daemon
        start_daemon --allow=all --sysroot root
        keep_keys cpus
        for verb in $(documented key | cut -d ' ' -f 1 | uniq | grep -vx counters); do
                has_its_keys "$verb"
        done
}

# It has rows only for counters of the hardware.
test_every_json_key_of_counters_is_printed() {
        need_tsc_feed
        start_daemon
        start_holder hold feed msr/tsc/
        keep_keys counters
        has_its_keys counters
}

# A fragment becomes the body of a function.
test_the_examples_in_c_and_cpp_compile() {
        local example
        python3 "$here/docs.py" examples .
        for example in *.c *.cpp; do
                sed -i '/^ *\.\.\.$/d' "$example"
                grep -qx '{' "$example" ||
                        { grep '^#include' "$example" || true; echo 'void f(void) {'; grep -v '^#include' "$example"; echo '}'; } > "in-$example"
                [[ ! -e in-$example ]] || example=in-$example
                cc -fsyntax-only -Wall -Werror -Wno-unused -I "$top/include" -include "$here/placeholders.h" "$example"
        done
}

test_the_readmes_program_runs() {
        need_level 1
        python3 "$here/docs.py" examples .
        cc -I "$top/include" "$(grep -l 'int main' README-*.c)" -L "$LIBRARY" -lpmud -Wl,-rpath,"$LIBRARY" -o server
        start_daemon
        expect 0 pmuctl explain --json -- ./server
        json 'map([.region, .count]) == [["request", 100000]]'
}

test_the_examples_of_pmud_conf_and_of_event_files_load() {
        local example
        python3 "$here/docs.py" examples .
        for example in *.ini; do
                grep -qF '[allow]' "$example" || continue
                sed -E 's/@[a-z-]+|trader/root/g' "$example" > example.conf
                expect 0 pmud --config example.conf --check-config
        done
        make_machine
        mkdir events
        mv ./*.json events
        PMUD_EVENTS_DIR=events expect 0 pmuctl encode memory_stalls,faults_per_switch --sysroot root
        lacks "$err" warning
}

test_released_configurations_load_whole() {
        local file
        for file in "$here"/released/*-pmud.conf; do
                expect 0 pmud --config "$file" --check-config
                lacks "$err" warning
        done
}

# still_shows FILE: $out has all that this JSON has, and may have more keys.
still_shows() {
        # shellcheck disable=SC2016
        json '. as $now | $was[0] | length == ($now | length) and
              ([paths(type != "object" and type != "array") as $path | getpath($path) == ($now | getpath($path))] | all)' \
                --slurpfile was "$1"
}

test_released_event_files_load_whole() {
        local folder
        make_machine
        for folder in "$here"/released/*-events; do
                export PMUD_EVENTS_DIR=$folder
                expect 0 pmuctl encode "$(jq -r 'map(.event) | join(",")' "$folder.encode.shown")" --sysroot root --json
                lacks "$err" warning
                still_shows "$folder.encode.shown"
                expect 0 pmuctl events --metrics own. --sysroot root --json
                still_shows "$folder.metrics.shown"
        done
}

run_cases "$@"
