# shellcheck shell=bash
# The linters, over every source file of the tree, tests included. They run in $TOP.

# sources FIND-TEST...: prints the tree's files that pass these tests of find(1).
sources() {
        find . \( -path './build*' -o -path ./.git -o -path './obj-*' -o -path './debian/*/usr' \) -prune -o \
                -type f \( "$@" \) -printf '%P\n' | sort
}

each_batch() {
        xargs -r -d '\n' "$@"
}

check_format() {
        sources -name '*.[ch]' -o -name '*.cc' -o -name '*.[ch]pp' | each_batch clang-format --dry-run --Werror
}

check_shell() {
        sources -true | each_batch awk 'FNR == 1 && /^#!.*sh( |$)|^# shellcheck shell=/ { print FILENAME } { nextfile }' |
                each_batch shellcheck
}

# These run under Debian's own Python, since that is the one that Debian's flake8 and mypy are installed for.
check_python() {
        sources -name '*.py' -o -name '*.pyi' | each_batch /usr/bin/python3 -m flake8 --per-file-ignores '*.pyi:E302,E704' --max-line-length 110 &&
                sources -name '*.py' | each_batch /usr/bin/python3 -m mypy --strict --cache-dir build-test/mypy
}

check_rust() {
        sources -name '*.rs' | each_batch rustfmt --check --edition 2021 --config-path client/rust &&
                cargo clippy --quiet --locked --all-targets --manifest-path client/rust/Cargo.toml \
                        --target-dir build-test/clippy -- -D warnings
}

# A kernel module cannot be parsed without its kernel's build, nor the x86 PMU without QEMU's, nor bench-libperf without
# Linux's source, nor dpdk-loop without DPDK. Those builds have -Werror. The BPF program has a check of its own.
user_space_sources() {
        local file
        sources -name '*.c' -o -path './tests/languages/*.cpp' | while read -r file; do
                [[ -e ${file%/*}/Kbuild || -e ${file%/*}/hook-in || $file == tests/bench/libperf.c || $file == */dpdk-loop.c ||
                        $file == *.bpf.c ]] || echo "$file"
        done
}

generate_headers() {
        local headers
        headers=$(ninja -C "$1" -t targets all | sed -n 's/^\(.*\.\(h\|inc\)\): CUSTOM_COMMAND$/\1/p')
        # shellcheck disable=SC2086 # one word per header
        quietly ninja -C "$1" $headers
}

# Prints "FILE<tab>BUILD" for each file that a build folder compiles.
compiled_in() {
        jq -r '.[].file' "$1/compile_commands.json" | (cd "$1" && each_batch realpath -m --relative-to "$TOP") |
                awk -v build="$1" '{ print $0 "\t" build }'
}

# clang-tidy checks each file once: natively if it can be, else for the first board that compiles it.
check_tidy() {
        local native=$TOP/build-test/lint build board builds=()
        CC=clang configure "$native" -Dboard_tests=true -Dfuzz=true -Dtests=enabled || return
        generate_headers "$native" || return
        for board in $(list_boards); do
                load_board "$board"
                build=$native-$ARCH
                [[ " ${builds[*]} " != *" $build "* ]] || continue
                # shellcheck disable=SC2034 # cross.sh reads it
                ROOT=$(board_root) && configure_cross "$build" && generate_headers "$build" || return
                builds+=("$build")
        done
        for build in "$native" "${builds[@]}"; do
                compiled_in "$build"
        done >"$native/builds"
        user_space_sources | awk -F '\t' -v native="$native" '
                NR == FNR { if (!($1 in build)) build[$1] = $2; next }
                { print "-p=" ($1 in build ? build[$1] : native); print }' "$native/builds" - |
                each_batch -n 2 -P "$(nproc)" clang-tidy --quiet 2>&1 | sed '/^[0-9]* warnings\? generated\.$/d'
}

# A BPF program makes pointers of numbers, and shares the kernel's names.
check_bpf() {
        clang-tidy --quiet --checks=-performance-no-int-to-ptr,-bugprone-reserved-identifier daemon/recorder/*.bpf.c -- \
                -target bpf -mcpu=v3 -g -I. "-DKERNEL_$(uname -m)" -idirafter "/usr/include/$(uname -m)-linux-gnu" 2>&1 |
                sed '/^[0-9]* warnings\? generated\.$/d'
}

lint() {
        check_job 'lint: clang-format' check_format || true
        check_job 'lint: shellcheck' check_shell || true
        check_job 'lint: flake8 and mypy' check_python || true
        check_job 'lint: rustfmt and clippy' check_rust || true
        check_job 'lint: layers' /usr/bin/python3 tests/lint/layers.py . || true
        tap_job 'lint: the check of layers' tests/lint/layers-test.sh || true
        check_job 'lint: the BPF program' check_bpf || true
        check_job 'lint: clang-tidy' check_tidy || true
}
