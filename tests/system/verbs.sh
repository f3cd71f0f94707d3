#!/bin/bash
# What pmuctl shows of the daemon and its clients: tables, JSON keys and exit codes.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

has_pmu() {
        status_is '.cores != []'
}

test_status_counts_what_is_held() {
        need_level 2
        start_daemon
        expect 0 pmuctl --json
        json ".leases == 0 and .feeds == 0 and .clients == 0 and .pid == $daemon and .ticks_hz > 0"
        json '(.cores | length > 0) or (.note | length > 0)'

        start_holder hold lease task-clock one 3
        start_holder hold lease ticks two
        expect 0 pmuctl status --json
        json '.leases == 4 and .clients == 2 and .grants == 4'
        json "[.accounts[] | select(.uid == $EUID) | .leases] == [4]"
        expect 0 pmuctl
        matches "$out" '^ *Leases: 4$'
        matches "$out" '^USER +CONNECTIONS +LEASES +FEEDS +MEMORY'
}

test_selftest_without_a_pmu_says_so_and_does_not_pass() {
        start_daemon
        ! has_pmu || skip "this machine has a core PMU"
        expect 6 pmuctl selftest
        matches "$out" '^ *Result: no count could be checked'
        matches "$out" '^cycles .* skipped .*PMU'
        matches "$err" '^pmuctl: no count could be checked: .*PMU.*; '

        expect 6 pmuctl selftest --json
        json '.ok == false and .passed == 0 and .cores == [] and (.checks | map(.result)) == ["skipped"]'
        json ".kernel == \"$(uname -r)\" and .architecture == \"$(uname -m)\" and .version == .pmuctl_version"
}

test_list_and_show_describe_a_lease() {
        need_level 2
        start_daemon
        expect 0 pmuctl list
        matches "$out" '^No leases or feeds'

        start_holder hold lease cpu-clock,page-faults fwd
        expect 0 pmuctl list --json
        json "map({id, kind, uid, pid, tid, \"label\", events, method, state}) == [{id: $id, kind: \"lease\",
                uid: $EUID, pid: $holder, tid: $holder, \"label\": \"fwd\", events: \"cpu-clock,page-faults\",
                method: \"mixed\", state: \"running\"}]"
        local listed=$out
        expect 0 pmuctl list
        matches "$out" '^ *ID +KIND +USER +PID +TID +LABEL +METHOD +STATE +EVENTS'
        matches "$out" "^ *$id +lease +[^ ]+ +$holder +$holder +fwd +mixed +running +cpu-clock,page-faults"

        expect 0 pmuctl show "$id" --json
        json ". == $listed"
        json '.[0].counters | map([.event, .type, .config]) == [["cpu-clock", 1, "0x0"], ["page-faults", 1, "0x2"]]'
        expect 0 pmuctl show "$id"
        matches "$out" '^ *LABEL: fwd$'
        matches "$out" '^page-faults +software +1 +0x2 +user,kernel +ring'
        matches "$out" '^cpu-clock +software +1 +0x0 +user,kernel +read'

        expect 1 pmuctl show $((id + 1))
        matches "$err" 'pmuctl list'
}

test_a_long_list_comes_whole() {
        start_daemon
        start_holder hold lease ticks "$(printf '%0120d' 0)" 400
        expect 0 pmuctl list --json
        json 'length == 400 and (map(.id) | unique | length) == 400'
}

test_a_label_stays_text() {
        start_daemon
        start_holder hold lease ticks $'a"b\\\n\e[2J\xff\xc2\x9b\xe2\x80\xae\xc3\xa9%s'
        for words in list "show $id"; do
                # shellcheck disable=SC2086
                expect 0 pmuctl $words
                matches "$out" 'a"b\\\\x0a\\x1b\[2J\\xff\\xc2\\x9b\\xe2\\x80\\xae'$'\xc3\xa9%s'
        done
        expect 0 pmuctl list --json
        json '.[0].label == "a\"b\\\n\u001b[2J\\xff\u009b\u202e\u00e9%s"'
        lacks "$out" $'[\e\xff\x9b\xae]'
        lacks "$(< log)" $'[\e\xff\x9b\xae]'
}

test_others_are_only_counted() {
        need_root
        start_daemon
        start_holder "${ALICE[@]}" hold lease task-clock secret 2
        expect 1 "${ALICE[@]}" hold lease secret-event

        expect 0 "${BOB[@]}" pmuctl list
        matches "$out" '^Other users hold 2 leases and 0 feeds'
        expect 0 "${BOB[@]}" pmuctl refusals
        matches "$out" "other users': 1"
        for verb in list refusals; do
                expect 0 "${BOB[@]}" pmuctl "$verb" --json
                json '. == []'
        done
        expect 0 "${BOB[@]}" pmuctl status --json
        json '.leases == 2 and all(.accounts[]; .uid == 61002)'
        expect 4 "${BOB[@]}" pmuctl show "$id"
        lacks "$out$err" secret

        "${BOB[@]}" pmuctl revoke "$id" && fail "one user revoked another's lease"
        expect 4 "${BOB[@]}" pmuctl access off 0
        expect 0 "${ALICE[@]}" pmuctl list --json
        json 'map(.label) == ["secret", "secret"]'
        expect 0 pmuctl list --json
        json 'map(.uid) == [61001, 61001]'
}

test_revoke_ends_a_lease() {
        need_level 2
        start_daemon
        start_holder hold lease task-clock
        expect 0 pmuctl revoke "$id" --json
        json "map([.id, .state]) == [[$id, \"revoked\"]]"
        expect 125 wait "$holder" # ECANCELED
        status_is '.leases == 0'
        expect 1 pmuctl revoke "$id"
}

test_cpus_has_a_row_for_each() {
        start_daemon
        expect 0 pmuctl cpus --json
        rows_have cpu pmu counters free access
        json "length == $(getconf _NPROCESSORS_ONLN) and all(.free <= .counters)"
        expect 0 pmuctl cpus -C 0
        matches "$out" '^CPU +PMU +COUNTERS +FREE +ACCESS'
        [[ $(wc -l <<< "$out") == 2 ]] || fail "not one CPU:" "$out"
}

test_access_goes_off_and_on() {
        start_daemon
        if ! has_pmu; then
                expect 0 pmuctl access on all --json
                json 'length > 0 and all(.access == false)'
                return 0
        fi
        expect 0 pmuctl access off 0 --json
        json 'map([.cpu, .access]) == [[0, false]]'
        expect 0 pmuctl access on 0
        matches "$out" '^ +0 '
        expect 2 pmuctl access on 4095
}

test_counters_names_a_feed() {
        need_tsc_feed
        start_daemon
        start_holder hold feed msr/tsc/ clock
        expect 0 pmuctl counters --json
        rows_have pmu domain cpus register event kind id uid
        json "any(.pmu == \"msr\" and .kind == \"feed\" and .id == $id and .uid == $EUID and .register == null)"
        expect 0 pmuctl counters
        matches "$out" "^msr .* msr/tsc/ +feed +$id "
        expect 0 pmuctl list --json
        json 'map([.kind, .tid, .method, .interval_ns]) == [["feed", null, "feed", 100000000]]'
}

test_refusals_are_listed() {
        start_daemon
        expect 0 pmuctl refusals
        matches "$out" '^Nobody has been refused'
        expect 1 hold lease $'cycels\e'
        expect 0 pmuctl refusals --json
        rows_have time_ns uid pid events reason message
        json "length == 1 and (.[0] | .uid == $EUID and .events == \"cycels\\u001b\" and
                (.time_ns / 1e9 - now | fabs) < 600)"
        expect 0 pmuctl refusals
        matches "$out" '^TIME +USER +PID +EVENTS +REASON +MESSAGE'
        lacks "$out" $'\e'
}

test_check_sees_a_lease_count() {
        need_level 2
        start_daemon
        expect 0 pmuctl check cpu-clock,major-faults --json
        rows_have ok reason message fix
        json '.[0] | .ok and .reason == "ok" and .method == "read" and .fix == null'
        json '.[0].message | test("major-faults did not occur") and (test("cpu-clock") | not)'
        expect 0 pmuctl check ticks
        matches "$out" '^ *Works: yes'
        status_is '.grants == 2 and .leases == 0'
}

test_check_tries_a_feed_where_one_is_needed() {
        need_tsc_feed
        start_daemon
        expect 0 pmuctl check msr/tsc/ --json
        json '.[0] | .ok and .method == "feed"'
}

test_check_names_a_bad_event() {
        start_daemon
        expect 2 pmuctl check task-clokc --json
        json '.[0] | .ok == false and .reason == "unknown-event" and (.fix | test("task-clock"))'
        expect 2 pmuctl check '' --json
        json '.[0] | .reason == "bad-syntax" and (.fix | length > 0)'
}

test_check_tells_whether_there_is_a_pmu() {
        need_level 2
        start_daemon
        if has_pmu; then
                pmuctl check --json > verdict || true
                out=$(< verdict)
                json '.[0].reason != "no-pmu"'
                return 0
        fi
        expect 6 pmuctl check --json
        json '.[0] | .ok == false and .reason == "no-pmu" and (.fix | length > 0)'
        expect 6 pmuctl check
        matches "$out" '^ *Fix: .'
}

test_check_asks_on_behalf_of_others() {
        need_root
        start_daemon --allow=61001
        expect 0 pmuctl check task-clock --user 61001 --json
        json '.[0] | .ok and .reason == "ok"'
        expect 4 pmuctl check task-clock --user 61002 --json
        json '.[0] | .ok == false and (.fix | test("pmu"))'
        local reason
        reason=$(jq '.[0].reason' <<< "$out")
        expect 4 "${BOB[@]}" pmuctl check task-clock --json
        json ".[0].reason == $reason"
        expect 4 "${BOB[@]}" pmuctl check task-clock --user 61001

        start_holder "${ALICE[@]}" hold lease ticks
        expect 0 pmuctl check task-clock --pid "$holder"
        expect 4 "${BOB[@]}" pmuctl check task-clock --pid "$holder"
}

test_check_tells_of_a_process_with_another_protocol_number() {
        start_daemon
        start_holder hold other-protocol ticks
        expect 1 pmuctl check --pid "$holder" --json
        json '.[0] | .ok == false and .reason == "version-mismatch" and (.fix | test("rebuild"))'
        expect 1 pmuctl check ticks --pid "$holder"
        matches "$out" 'program uses protocol [0-9]+, and pmud uses protocol [0-9]+'

        start_holder hold lease ticks
        expect 0 pmuctl check ticks --pid "$holder"
}

test_bench_times_each_way_of_reading() {
        need_level 2
        start_daemon
        expect 0 pmuctl bench --json
        rows_have operation events method median_ns min_ns
        # A woken figure is a difference, which noise can take down to 0.
        json 'all((.min_ns > 0 or (.operation | endswith("woken"))) and .min_ns >= 0 and .min_ns <= .median_ns)'
        json '["pmud_read, woken", "region, woken"] - map(.operation) == []'
        json '["pmud_read", "region begin and end", "clock_gettime"] - map(.operation) == []'
        json 'any(.operation == "pmud_read by read(2)" and .method == "read")'
        expect 2 pmuctl bench no-such-event
}

run_cases "$@"
