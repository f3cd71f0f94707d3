#!/bin/bash
# The Python package. Each case runs classes of the files beside this one, with the interpreter's checks of memory and
# warnings. Some run in Debian 13's Python too, which has eager tasks.

# shellcheck source=tests/lab/lib/common.sh
. "$(dirname "$0")/../lab/lib/common.sh"
# shellcheck source=tests/lab/lib/debian.sh
. "$LAB/lib/debian.sh"
set +e
# shellcheck source=tests/languages/lib.sh
. "$(dirname "$0")/lib.sh"

mkdir "$scratch/site"
cp -r "$top/client/python/pmud" "$scratch/site"
cp "$BUILD/client/python/_native.abi3.so" "$scratch/site/pmud"

readonly NEWER=python3.13
read -ra python <<<"${PYTHON:-/usr/bin/python3}"

# run_class CLASS [FILE]
run_class() {
        PYTHONPATH=${site:-$scratch/site} "${python[@]}" -B -X dev -W error "$top/tests/languages/${2:-cases.py}" "$1"
}

# Under the recorder, a span has only its ticks now and then, by chance. These cases must tell when the package does that.
start_without_recorder() {
        need_level 2
        printf '[counters]\nrecorder = no\n' >pmud.conf
        start_daemon
}

unpack_newer_python() {
        local arch packages
        arch=$(dpkg --print-architecture)
        packages=$(in_apt trixie "$arch" with_dependencies "$NEWER" python3-{anyio,gevent,trio,uvloop})
        merge_usr "$1"
        # shellcheck disable=SC2086 # one word per package
        in_apt trixie "$arch" download $packages "lib$NEWER-dev" | unpack "$1" --exclude='*.a'
}

# Sets $root, and $python to a command that runs that Python with its own C library.
use_newer_python() {
        local libraries
        root=$(cached newer-python unpack_newer_python)
        libraries=$root/usr/lib/$(gcc -print-multiarch)
        python=("$libraries"/ld-linux*.so.? --library-path "$libraries:$LD_LIBRARY_PATH" "$root/usr/bin/$NEWER")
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

test_a_decorator_goes_by_what_the_call_returns() {
        start_without_recorder
        run_class Results suspensions.py
}

test_blocks_around_an_await_or_a_yield() {
        start_without_recorder
        run_class Blocks suspensions.py
}

test_results_on_a_newer_python() {
        use_newer_python
        test_a_decorator_goes_by_what_the_call_returns
}

test_blocks_on_a_newer_python() {
        use_newer_python
        test_blocks_around_an_await_or_a_yield
}

test_uvloop_trio_and_eager_tasks() {
        use_newer_python
        start_without_recorder
        run_class Schedulers suspensions.py
}

test_greenlets() {
        use_newer_python
        start_without_recorder
        run_class Greenlets suspensions.py
}

# Python 3.12 and 3.13.0 return None without a reference, whichever version a module is built for. Debian has neither,
# so the headers here are its newer ones with that macro.
test_a_build_with_newer_headers_runs_on_an_older_python() {
        local root site=$PWD/site older=("${python[@]}")
        use_newer_python
        python=("${older[@]}")
        mkdir headers site
        printf '%s\n' '#include_next <Python.h>' '#undef Py_RETURN_NONE' '#define Py_RETURN_NONE return Py_None' \
                >headers/Python.h
        cp -r "$top/client/python/pmud" site
        gcc -shared -fPIC -Iheaders -I"$root/usr/include/$NEWER" -idirafter "$root/usr/include" -I"$top/include" \
                "$top"/client/python/native/*.c -L"$LD_LIBRARY_PATH" -lpmud -o site/pmud/_native.abi3.so
        start_without_recorder
        run_class Versions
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
