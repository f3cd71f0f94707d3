# shellcheck shell=bash
# For tests that build and install the project as a user would, away from the checkout.

# shellcheck source=tests/lab/lib/common.sh
source "$(dirname "$0")/../lab/lib/common.sh"
set +e
shopt -u nullglob
unset PMUD PMUD_SOCKET CC CXX CFLAGS LDFLAGS DESTDIR
# shellcheck source=tests/harness/lib.sh
source "$TOP/tests/harness/lib.sh"

readonly STRICT=(-Wall -Wextra -Werror)

# prepare FUNCTION: what all of a script's cases start from.
prepare() {
        (
                set -e
                cd "$scratch"
                "$1"
        ) &> "$scratch/prepared"
        # shellcheck disable=SC2181 # a condition would turn set -e off
        (($? == 0)) && return
        tail -n 60 "$scratch/prepared" | sed 's/^/# /'
        echo "Bail out! $1 failed"
        exit 1
}

# use_installed PREFIX: programs, pkg-config and the loader look there first.
use_installed() {
        local library
        library=$(dirname "$(find "$1" -name libpmud.so.1)")
        export PATH=$1/bin:$PATH PKG_CONFIG_PATH=$library/pkgconfig LD_LIBRARY_PATH=$library
}

readme_example() {
        awk '/^```/ && inside { exit } inside; /^```c$/ { inside = 1 }' "$TOP/README.md"
}

# build_every_way FILE.c [PREFIX...]: leaves a program here for each compiler and language.
build_every_way() {
        local compiler flags
        read -ra flags <<< "$("${@:2}" pkg-config --cflags --libs pmud)"
        for compiler in gcc clang; do
                "${@:2}" "$compiler" -O2 "${STRICT[@]}" "$1" "${flags[@]}" -o "by-$compiler"
        done
        for compiler in g++ clang++; do
                "${@:2}" "$compiler" -O2 -std=c++17 "${STRICT[@]}" -x c++ "$1" "${flags[@]}" -o "by-$compiler"
        done
}

# run_every_way [PREFIX...]: the daemon, which is new, must have granted each of them something.
run_every_way() {
        local compiler
        for compiler in gcc clang g++ clang++; do
                expect 0 "$@" "./by-$compiler" task-clock,page-faults
        done
        expect 0 "$@" pmuctl status --json
        json '.grants >= 4'
}

# The README's example, against the installation in use.
example_runs() {
        need_level 2
        readme_example > example.c
        build_every_way example.c
        start_daemon --allow=all
        run_every_way env
}
