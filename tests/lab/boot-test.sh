#!/bin/bash
# Which boots the lab tries once more. A stand-in plays the emulator.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

LAB=$(realpath "$(dirname "$0")")
readonly WORKS='echo @lab:init; echo "@lab:11..1\\x0aok 1\\x0a"; echo @lab:x0; exec sleep 600'
readonly DIES='echo no firmware'
readonly HANGS='echo handing over; exec sleep 600'

# emulator SHELL...: what it does at each boot in turn. The file "boots" gets a line for each.
emulator() {
        printf '%s\n' "$@" > script
        # shellcheck disable=SC2016
        printf '%s\n' '#!/bin/bash' 'echo >> boots' 'eval "$(sed -n "$(wc -l < boots)p" script)"' > emulator
        chmod +x emulator
}

# in_lab SHELL: runs it with the lab's functions, and a board whose emulator is the stand-in.
in_lab() {
        bash -c ". '$LAB/lib/common.sh'; . '$LAB/lib/qemu.sh'; . '$LAB/lib/report.sh'
                BOARD=toy QEMU=./emulator QEMU_OPTIONS=() CPUS=1 HIDDEN_CPUS=0 MEMORY=1024 TIMEOUT=60 RESULTS=.
                MACHINE= CPU= SHIFT= EDIT_TREE= CONSOLE= KERNEL_OPTIONS=
                guest() ( trap stop_emulator EXIT; boot . . )
                $1"
}

booted() {
        matches "$(wc -l < boots)" "^$1$"
}

test_a_sound_boot_is_the_only_one() {
        emulator "$WORKS"
        expect 0 in_lab guest
        matches "$out" '^ok 1$'
        lacks "$err" .
        booted 1
}

test_an_early_death_is_tried_once_more_and_said() {
        emulator "$DIES" "$WORKS"
        expect 0 in_lab guest
        matches "$out" '^ok 1$'
        matches "$err" '^no firmware$'
        matches "$err" 'toy died or hung .* once more$'
        lacks "$err" init
        booted 2
}

test_an_early_hang_is_tried_once_more() {
        emulator "$HANGS" "$WORKS"
        expect 0 in_lab 'BOOT_TIMEOUT=5; guest'
        matches "$err" 'once more$'
        booted 2
}

test_there_is_no_third_boot() {
        emulator "$DIES" "$DIES" "$WORKS"
        expect 125 in_lab guest
        booted 2
}

test_a_death_after_init_stands() {
        emulator 'echo @lab:init; echo Kernel panic' "$WORKS"
        expect 125 in_lab guest
        matches "$err" '^Kernel panic$'
        lacks "$err" 'once more'
        booted 1
}

test_the_results_show_a_second_boot_that_passed() {
        emulator "$DIES" "$WORKS"
        expect 0 in_lab 'tap_job toy guest'
        matches "$out" '^ok +1 passed'
        matches "$out" 'once more$'
}

run_cases "$@"
