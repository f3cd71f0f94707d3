#!/bin/bash
# A program and a daemon with different protocol numbers. opens.c is the program; $BUILD is meson's folder.

# shellcheck source=tests/harness/lib.sh
. "$(dirname "$0")/../harness/lib.sh"

export PMUD_TIMEOUT_MS=60000 PMUD_EVENTS=ticks

# start_program NAME: runs it up to its wait. Its pid is in $program, and what it printed in $out.
start_program() {
        background "${BUILD:?}/tests/ship/$1" > printed
        program=$!
        soon grep -q '^feed' printed
        out=$(< printed)
}

runs_to_its_end() {
        kill -USR1 "$program"
        expect 0 wait "$program"
}

test_with_the_same_number_all_works() {
        need_level 0
        start_daemon
        start_program same-protocol
        matches "$out" '^lease: ok'
        matches "$out" '^feed: ok'
        expect 0 pmuctl regions --json
        json 'map(.count) == [100]'
        runs_to_its_end
}

test_a_program_with_another_number_runs_and_gets_nothing() {
        start_daemon
        start_program other-protocol
        matches "$out" '^lease: version-mismatch: .*; restart the program, or rebuild it'
        matches "$out" '^feed: version-mismatch: .*; restart the program, or rebuild it'
        expect 1 pmuctl regions --json
        json 'map([.loss, .lost, .label]) == [["refused_processes", 1, "other-protocol"]]'
        expect 0 pmuctl status --json
        json '.grants == 0'
        expect 1 pmuctl check --pid "$program" --json
        json '.[0].reason == "version-mismatch"'
        runs_to_its_end
}

# This daemon refuses nothing: its answer to a first request has only the serial 1 and the version 1.
test_the_program_compares_the_number_too() {
        background python3 -c 'if True:
            import os, socket
            server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            server.bind(os.environ["PMUD_SOCKET"])
            server.listen()
            open("listening", "w").close()
            while True:
                with server.accept()[0] as client:
                    client.recv(65536)
                    client.send(bytes([1 << 3, 1, 2 << 3, 1]))'
        soon test -e listening
        start_program same-protocol
        matches "$out" '^lease: version-mismatch: .*pmud uses protocol 1; restart pmud, or rebuild the program'
        matches "$out" '^feed: version-mismatch: '
        runs_to_its_end
}

run_cases "$@"
