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
        library=$(dirname "$(find "$1" -name libpmud.so.2)")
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

# run_every_way [PREFIX...]: the daemon, which is new, must have granted each of them a lease. Only
# named events take one on every machine.
run_every_way() {
        local compiler
        for compiler in gcc clang g++ clang++; do
                expect 0 "$@" env PMUD_EVENTS=ticks,task-clock PMUD_TIMEOUT_MS=60000 "./by-$compiler"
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

# is_explained CAUSE COMMAND...: it is "pmuctl explain --json" on an example called serve, whose every 200th request
# of 1,000 sleeps for 50 ms.
is_explained() {
        expect 0 "${@:2}"
        out=$(grep -v '^page faults: [0-9]*$' <<< "$out")
        json 'map(select(.region == "request")) | length == 1 and (.[0] | .count == 1000 and .dropped == 0 and
              .max >= 49e6 and any(.worst[]; .tag % 200 == 199 and .'"$1"'_ns > 0))'
}

# every_language_is_explained PREFIX PYTHONPATH CRATE: builds serve.c, cmake/, serve.go and serve.rs, which are here,
# and runs those and serve.py. CRATE says in Cargo.toml where the crate is.
every_language_is_explained() {
        local flags program
        need_level 1
        read -ra flags <<< "$(pkg-config --cflags --libs pmud)"
        gcc -O2 "${STRICT[@]}" serve.c "${flags[@]}" -o serve
        CXXFLAGS=${STRICT[*]} cmake -G Ninja -S cmake -B cmake/build -DCMAKE_PREFIX_PATH="$1"
        cmake --build cmake/build
        GOCACHE=$scratch/go-cache GOPROXY=off go build -o serve-go serve.go

        mkdir -p rust/src
        cp serve.rs rust/src/main.rs
        printf '[package]\nname = "serve"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\npmud = { %s }\n' \
                "$3" > rust/Cargo.toml
        CARGO_HOME=$PWD/rust/home cargo build --quiet --manifest-path rust/Cargo.toml --target-dir rust/target
        [[ -e $2/pmud/py.typed && -e $2/pmud/_native.pyi ]] || fail "the Python package has no types"

        export PMUD_TIMEOUT_MS=60000
        start_daemon --allow=all
        for program in ./serve cmake/build/serve ./serve-go rust/target/debug/serve; do
                is_explained blocked pmuctl explain --json -- "$program"
        done
        # Its sleep is an await.
        PYTHONPATH=$2 is_explained paused pmuctl explain --json -- /usr/bin/python3 serve.py
}
