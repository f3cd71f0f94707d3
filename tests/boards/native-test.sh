#!/bin/bash
# When the real-PMU test (native) passes, skips and fails. Stand-ins play pmuctl, the lease suite and the kernel.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

NATIVE=$(realpath "$(dirname "$0")/native")

# stand_in NAME SHELL
stand_in() {
        printf '#!/bin/sh\n%s\n' "$2" > "$1"
        chmod +x "$1"
}

sound_machine() {
        stand_in direct-open true
        stand_in test-lease 'echo "ok 1 - leases $*"; echo 1..1'
        # shellcheck disable=SC2016
        stand_in pmuctl 'if [ "$1" = check ]; then echo "{\"method\": \"inline\"}"; else echo "ran $1"; exit "${SELFTEST-0}"; fi'
}

native_exits_with() {
        expect "$1" "$NATIVE" ./pmuctl ./test-lease ./direct-open
}

test_a_daemon_that_refuses_everything_fails() {
        local code
        sound_machine
        for code in 3 4 5 6; do
                stand_in pmuctl "echo '{\"message\": \"refused\"}'; exit $code"
                native_exits_with 1
                lacks "$out" SKIP
        done
}

test_only_the_kernel_can_skip_it() {
        sound_machine
        stand_in direct-open 'echo no PMU; exit 77'
        native_exits_with 0
        matches "$out" '^1\.\.0 # SKIP no PMU$'
        stand_in direct-open false
        native_exits_with 1
}

test_the_suite_and_the_selftest_must_both_pass() {
        sound_machine
        native_exits_with 0
        matches "$out" '^ok 1 - leases $'
        matches "$out" '^# ran selftest$'
        SELFTEST=1 native_exits_with 1
        stand_in test-lease false
        native_exits_with 1
}

run_cases "$@"
