#!/bin/bash
# The Python package. Each case runs a class of cases.py, with the interpreter's checks of memory and warnings.

# shellcheck source=tests/languages/lib.sh
. "$(dirname "$0")/lib.sh"

mkdir "$scratch/site"
cp -r "$top/client/python/pmud" "$scratch/site"
cp "$BUILD/client/python/_native.abi3.so" "$scratch/site/pmud"

run_class() {
        PYTHONPATH=$scratch/site "${PYTHON:-/usr/bin/python3}" -X dev -W error "$top/tests/languages/cases.py" "$1"
}

test_leases() {
        start
        run_class Leases
}

test_feeds() {
        need_tsc_feed
        start
        run_class Feeds
}

test_scopes() {
        start
        run_class Scopes
}

test_tasks() {
        start
        run_class Tasks
}

test_misuse_crashes_nothing() {
        start
        run_class Misuse
}

test_without_a_daemon() {
        run_class NoDaemon
}

run_cases "$@"
