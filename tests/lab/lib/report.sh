# shellcheck shell=bash
# The results of ./run test. Jobs run side by side; each leaves its log and its counts in $RESULTS.

# record NAME STATUS LOG [SECONDS]: judges the TAP in LOG, and prints a line. Anything in LOG.err is shown with it.
record() {
        local passed failed skipped verdict=ok
        awk -v status="$2" -f "$LAB/lib/tally.awk" "$3" >"$3.tally"
        read -r passed failed skipped <"$3.tally"
        if ((failed)); then
                verdict=FAILED
                {
                        printf '\n==== FAILED: %s (status %s)\n' "$1" "$2"
                        cat "$3"
                        [[ ! -s $3.err ]] || cat <(echo '---- its standard error') "$3.err"
                } >"$3.failure"
        fi
        printf '%-6s %4d passed %2d failed %2d skipped %4d s  %.100s\n' \
                "$verdict" "$passed" "$failed" "$skipped" "${4-0}" "$1"
        # A second boot is shown even if it went well.
        grep -as 'booting it once more$' "$3.err" || true
}

new_log() {
        mktemp "$RESULTS/$(tr -cs '[:alnum:]' - <<<"${1:0:60}")XXXX.tap"
}

# tap_job NAME COMMAND...: COMMAND prints TAP.
tap_job() {
        local log start=$SECONDS status=0
        log=$(new_log "$1")
        "${@:2}" >"$log" 2>"$log.err" </dev/null || status=$?
        record "$1" "$status" "$log" $((SECONDS - start))
        return "$status"
}

one_test() {
        echo 1..1
        "${@:2}" >&2 && echo "ok 1 - $1"
}

# check_job NAME COMMAND...: one test, which passes if COMMAND does.
check_job() {
        tap_job "$1" one_test "$@"
}

# record_meson NAME TESTLOG.json: a job for each test that meson ran.
record_meson() {
        local entry name status seconds log
        while IFS= read -r entry; do
                IFS=$'\t' read -r name status seconds < <(jq -r '[(.name | sub("^pmud[^ ]* / "; "")),
                        (if .is_fail then .result else 0 end), (.duration | round)] | @tsv' <<<"$entry")
                log=$(new_log "$1 $name")
                # A test that speaks only through its exit status is given its line of TAP.
                jq -r 'if (.stdout // "") | test("(^|\n)(1\\.\\.[0-9]|(not )?ok )") then .stdout
                        else "\(.stdout // "")\n1..1\n" +
                                (if .is_fail then "not ok 1" elif .result == "SKIP" then "ok 1 # SKIP \(.name)" else "ok 1" end)
                        end' <<<"$entry" >"$log"
                jq -r '.stderr // empty' <<<"$entry" >"$log.err"
                record "$1: $name" "$status" "$log" "$seconds"
        done <"$2"
}

# Prints the failures in full, the reasons for skips and the totals. Fails if a test did, or if none passed.
summarize() {
        cat /dev/null "$RESULTS"/*.failure
        echo
        awk 'FNR > 1' /dev/null "$RESULTS"/*.tally | sort | uniq -c | sed 's/^ *\([0-9]*\) /skipped \1: /'
        awk 'FNR == 1 { passed += $1; failed += $2; skipped += $3 }
                END { printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped; exit failed || !passed }' \
                /dev/null "$RESULTS"/*.tally
}
