# shellcheck shell=bash
# For tests that drive a real pmud on a scratch socket. It prints TAP.
#
# A case is a function whose name begins with test_. run_cases runs each in a subshell, in a folder of its
# own, and ends what the case started. A command that fails, fails the case.
# $PMUD, $PMUCTL and $HOLD name the programs, else PATH has them. Arguments to the script choose cases by pattern.

harness_folder=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"

# Copies, which other users can run wherever the build is.
if [[ -v PMUD ]]; then
        mkdir -m 755 "$scratch/bin"
        install -m 755 "${PMUCTL:?}" "${HOLD:?}" "$scratch/bin"
        ln -s "$(realpath "${PMUD:?}")" "$scratch/bin/pmud"
        PATH=$scratch/bin:$PATH
fi
export LC_ALL=C

readonly SKIPPED=77 PATIENCE=600 # tenths of a second

fail() {
        printf '%s\n' "$@" >&2
        exit 1
}

skip() {
        echo "$1" > "$case_folder/skipped"
        exit "$SKIPPED"
}

# For a case that needs all of the recorder's counts in each span. Some kernels miss a thread's return to its CPU about
# once in 10,000, and scopes then rightly record only ticks. So if the case fails from here on, that is shown as a
# comment and it runs again, three times in all.
needs_every_return() {
        touch "$case_folder/may-run-again"
}

# expect CODE COMMAND...: its stdout is then in $out, and its stderr in $err.
expect() {
        local wanted=$1 code=0
        shift
        "$@" > "$case_folder/out" 2> "$case_folder/err" || code=$?
        out=$(< "$case_folder/out")
        err=$(< "$case_folder/err")
        [[ $code == "$wanted" ]] || fail "exit code $code, not $wanted, from: $*" "$out" "$err"
}

# matches TEXT REGEX, and lacks TEXT REGEX: line by line.
matches() {
        grep -aEq -- "$2" <<< "$1" || fail "no line matches $2 in:" "$1"
}

lacks() {
        ! grep -aEq -- "$2" <<< "$1" || fail "a line matches $2 in:" "$1"
}

# json FILTER [JQ-OPTIONS...]: the filter must be true of $out. With -s, of a stream as an array.
json() {
        [[ $(jq "$@" <<< "$out") == true ]] || fail "not true: $1" "$out"
}

# rows_have KEY...: $out is an array that is not empty, and each object in it has these keys.
rows_have() {
        # shellcheck disable=SC2016
        json 'type == "array" and length > 0 and all($ARGS.positional - keys == [])' --args "$@"
}

# soon COMMAND...: tries until it succeeds.
soon() {
        local tries
        for ((tries = 0; tries < 5 * PATIENCE; tries++)); do
                "$@" && return
                sleep 0.02
        done
        fail "never true: $*"
}

status_is() {
        [[ $(pmuctl --json status | jq "$1") == true ]]
}

# background COMMAND...: it is ended with the case. Its pid is in $!.
background() {
        "$@" &
        echo $! >> "$case_folder/started"
}

answers_or_ended() {
        pmuctl status &> /dev/null || ! kill -0 "$daemon" 2> /dev/null
}

# start_daemon [OPTIONS...]: by default everyone may do everything. The policy is in ./pmud.conf, the log in
# ./log and the pid in $daemon.
start_daemon() {
        (($#)) || set -- --allow=all
        touch pmud.conf
        pmud --no-switch --socket "$PMUD_SOCKET" --config "$PWD/pmud.conf" "$@" 2> log &
        daemon=$!
        soon answers_or_ended
        kill -0 "$daemon" || fail "pmud did not start"
}

# start_daemons_under_fd_store PMUD...: each follows the one before it, as after a restart by systemd. The n-th
# leaves its pid in ./ready-n.
start_daemons_under_fd_store() {
        touch pmud.conf
        python3 "$harness_folder/fd_store.py" "$@" -- --no-switch --config "$PWD/pmud.conf" --allow=all 2> log &
        daemon=$!
        soon test -s ready-1
}

# restart_daemon SIGNAL [N]: ends the first of those, or the N-th, and waits for the next.
restart_daemon() {
        kill "-$1" "$(< "ready-${2:-1}")"
        soon test -s "ready-$((${2:-1} + 1))"
}

# A sanitizer's finding in the daemon shows in its exit code.
stop_daemon() {
        local pid=$daemon code
        daemon=
        kill -CONT "$pid"
        kill -TERM "$pid"
        wait "$pid" && return
        code=$?
        rm -f "$case_folder/may-run-again"
        fail "pmud ended with $code"
}

# Prefixes that run a command as two other users, in no group but their own.
# shellcheck disable=SC2034
readonly ALICE=(setpriv --reuid 61001 --regid 61001 --clear-groups) \
        BOB=(setpriv --reuid 61002 --regid 61002 --clear-groups)

# start_holder [PREFIX...] hold ARGUMENTS...: leaves the pid in $holder, and the last id in $id.
start_holder() {
        local said
        said=$(mktemp -p "$case_folder")
        background "$@" > "$said"
        # shellcheck disable=SC2034
        holder=$!
        soon test -s "$said"
        id=$(< "$said")
        [[ $id =~ ^[0-9]+$ ]] || fail "refused: $*" "$id"
}

need_root() {
        ((EUID == 0)) || skip "only root can play other users"
}

# need_level LEVEL: the kernel must let this user count at all (2), or count a whole CPU (0).
need_level() {
        ((EUID == 0 || $(< /proc/sys/kernel/perf_event_paranoid) <= $1)) ||
                skip "perf_event_paranoid keeps these counters from this user"
}

need_tsc_feed() {
        [[ -e /sys/bus/event_source/devices/msr/events/tsc ]] || skip "this machine has no msr/tsc/"
        need_level 0
}

end_case() {
        local code=$? pid
        set +e
        while read -r pid; do
                kill -KILL "$pid" 2> /dev/null
        done < "$case_folder/started"
        [[ -z ${daemon-} ]] || stop_daemon
        exit "$code"
}

run_case() {
        set -eEuo pipefail
        trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
        trap end_case EXIT
        cd "$case_folder"
        touch started
        export PMUD_SOCKET=$case_folder/socket
        # No case depends on whether the vendors' tables are installed, unless it unsets this.
        export PMUD_TABLES_DIR=
        "$1"
}

show_failure() {
        tail -n 40 "$case_folder/said" "$case_folder/log" 2> /dev/null | sed 's/^/# /'
}

run_cases() {
        local name title code run number=0 failures=0
        for name in $(compgen -A function test_); do
                # shellcheck disable=SC2053
                [[ $name == test_${1:-*} ]] || continue
                number=$((number + 1))
                title=${name#test_}
                for run in 1 2 3; do
                        case_folder=$scratch/$number.$run
                        mkdir -m 755 "$case_folder"
                        (run_case "$name") &> "$case_folder/said"
                        code=$?
                        [[ $code != 0 && $code != "$SKIPPED" && $run != 3 && -e $case_folder/may-run-again ]] || break
                        echo "# $title runs again after:"
                        show_failure
                done
                if ((code == 0)); then
                        echo "ok $number - $title"
                elif ((code == SKIPPED)); then
                        echo "ok $number - $title # SKIP $(< "$case_folder/skipped")"
                else
                        echo "not ok $number - $title"
                        show_failure
                        failures=$((failures + 1))
                fi
        done
        echo "1..$number"
        ((number > 0 && failures == 0))
}
