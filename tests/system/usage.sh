#!/bin/bash
# pmuctl's command line, its manual and its completion, and what it says when no daemon answers.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

top=$(realpath "$(dirname "$0")/../..")

verbs() {
        pmuctl --help | sed -n 's/^  \([a-z]\+\) .*/\1/p'
}

test_version() {
        expect 0 pmuctl --version
        matches "$out" '^pmuctl [0-9]+\.[0-9]+'
}

test_every_verb_has_help_and_a_manual_entry() {
        local verb option
        (($(verbs | wc -l) >= 15)) || fail "too few verbs:" "$(verbs)"
        for verb in $(verbs); do
                expect 0 pmuctl "$verb" --help
                matches "$out" "^Usage: pmuctl $verb"
                grep -q "^\*$verb\*" "$top/docs/man/pmuctl.1.scd" || fail "pmuctl(1) lacks $verb"
                while read -r option; do
                        grep -qF -- "*$option*" "$top/docs/man/pmuctl.1.scd" || fail "pmuctl(1) lacks $option"
                done < <(sed -n '/^Options:/,$p' <<< "$out" | grep -Eo -- '^ +(-., )?--[a-z-]+' | grep -Eo -- '--.*')
        done
}

test_help_groups_the_verbs_as_the_manual_does() {
        local help manual
        help=$(pmuctl --help | sed -n -e '/^Options:/q' -e 's/^\([A-Z].*\):$/\U\1/p' -e 's/^  \([a-z]\+\) .*/\1/p')
        manual=$(sed -n -e '/^# FIND/,/^# SAVED/!d' -e '/^# SAVED/d' -e 's/^# //p' -e 's/^\*\([a-z]\+\)\*.*/\1/p' \
                "$top/docs/man/pmuctl.1.scd" | uniq)
        [[ $(verbs | head -n 1) == explain ]] || fail "explain is not first:" "$help"
        # A build without ncurses or libmicrohttpd lacks a verb.
        [[ $help == "$(grep -Fx "$help" <<< "$manual")" ]] || fail "not in the order of pmuctl(1):" "$help"
}

test_bad_usage_exits_with_2_and_names_the_cause() {
        local words cause
        while IFS='|' read -r words cause; do
                # shellcheck disable=SC2086
                expect 2 pmuctl $words
                matches "$err" "^pmuctl: .*$cause.*; "
                [[ -z $out ]] || fail "pmuctl $words printed:" "$out"
        done << 'END'
frobnicate|unknown verb "frobnicate"
--frob|unknown option "--frob"
status --json=1|--json takes no value
status extra|unexpected argument "extra"
status -i 5|status does not take --interval
status -- true|status runs no command
selftest cycles|unexpected argument "cycles"
show|argument is missing
show twelve|bad id "twelve"
show 99999999999999999999|bad id
revoke 1x|bad id "1x"
watch|no events
watch a -e b|named twice
watch a -i|--interval lacks its value
watch a -i 0|bad interval "0"
watch a -i -5|bad interval "-5"
watch a -i 1.5|bad interval "1.5"
watch a -n 1 -n 2|--count is given twice
access maybe 0|neither on nor off
access on 3-1|bad list of CPUs
stat -e task-clock --unit a/b|no unit.s name
stat -e task-clock --unit a --cgroup b|both given
stat -e task-clock --cgroup /sys/fs/cgroup|the whole machine
cpus -C x|bad list of CPUs
check --user no.such.user|no user "no.such.user"
stat|no command
stat --topdown true|perf's --topdown
stat -I 10 -n 3 true|-n is --null here
stat -i 5 true|perf's -i
stat -r 2 -I 10 true|-I follows one run
stat -a -p 1|two kinds of target
stat -e ticks -p 1,x|bad pid "x"
stat --per-thread true|is for a running process
check -p 1,2|bad pid "1,2"
list cache|shows leases and feeds
stat -g true|does not take perf.s -g
END
}

test_an_error_does_not_echo_control_characters() {
        expect 2 pmuctl $'\e[2J\n'
        matches "$err" '"\\x1b\[2J\\x0a"'
}

test_without_a_daemon_verbs_exit_with_3() {
        local words
        for words in '' list 'show 1' cpus 'access on 0' counters refusals 'revoke 1' 'watch ticks' bandwidth \
                bench selftest 'stat -e ticks -- touch ran' 'stat -- touch ran'; do
                # shellcheck disable=SC2086
                expect 3 pmuctl $words
                matches "$err" "$PMUD_SOCKET.*; .*(systemctl|pmud)"
        done
        [[ ! -e ran ]] || fail "stat ran its command uncounted"

        expect 3 pmuctl check --json
        json '.[0] | .ok == false and .reason == "no-daemon" and (.fix | test("pmud"))'
}

test_options_go_before_or_after_the_verb() {
        local socket=$PMUD_SOCKET
        start_daemon
        export PMUD_SOCKET=$PWD/nothing
        expect 0 pmuctl --json --socket "$socket" list
        json '. == []'
        expect 0 env POSIXLY_CORRECT=1 pmuctl list --socket="$socket" -j
        json '. == []'
}

test_a_report_that_cannot_be_written_is_a_failure() {
        start_daemon
        expect 1 bash -c 'pmuctl status > /dev/full'
        matches "$err" 'No space left'
        expect 1 pmuctl stat -o no/such/folder -- touch ran
        [[ ! -e ran ]] || fail "the command ran for nothing"
}

# complete_line LINE: what bash would offer at the end of it, in $out.
complete_line() {
        # shellcheck disable=SC2016
        expect 0 bash -c 'source "$1"; COMP_LINE=$2 COMP_POINT=${#2}; _pmuctl pmuctl
                printf "%s\n" "${COMPREPLY[@]}"' - "$top/client/pmuctl/completion.bash" "$1"
}

test_completion_knows_verbs_options_events_and_ids() {
        complete_line 'pmuctl '
        [[ $(sort <<< "$out") == $(verbs | sort) ]] || fail "not the verbs:" "$out"
        complete_line 'pmuctl --json watch --in'
        matches "$out" '^--interval$'
        complete_line 'pmuctl status --in'
        lacks "$out" .
        complete_line 'pmuctl stat -e ticks,page-f'
        matches "$out" '^ticks,page-faults$'
        complete_line 'pmuctl stat --events=ticks:u,page-f'
        matches "$out" '^u,page-faults$'
        complete_line 'pmuctl check task-'
        matches "$out" '^task-clock$'
        complete_line 'pmuctl selftest --j'
        matches "$out" '^--json$'
        complete_line 'pmuctl access o'
        matches "$out" '^off$'

        start_daemon
        start_holder hold lease ticks
        complete_line 'pmuctl revoke '
        matches "$out" "^$id$"
}

run_cases "$@"
