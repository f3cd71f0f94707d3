#!/bin/bash
# Plain meson, from a clone of a git URL and from the archive that "meson dist" makes.
# shellcheck source=tests/ship/lib.sh
source "$(dirname "$0")/lib.sh"

readonly PREFIX=$scratch/prefix
# The oldest versions that pmud supports, which admit Ubuntu 22.04 and RHEL 9.
readonly OLDEST_MESON=0.61 OLDEST_JSON_C=0.14 OLDEST_SYSTEMD=247
# Both builds use the same paths, so the second finds what the first has compiled.
export CCACHE_DIR=$scratch/ccache CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
export GIT_CONFIG_GLOBAL=/dev/null

publish() {
        copy_tree origin
        git -C origin init -q
        git -C origin add .
        git -C origin -c user.name=test -c user.email=test@localhost commit -qm 'The tree as it is'
}

# The other suites and the optimiser have their turn in "./run test native". What is installed must not need its source.
build_and_install() {
        rm -rf "$PREFIX"
        meson setup --prefix "$PREFIX" --buildtype plain pmud/build pmud
        meson compile -C pmud/build
        meson test -C pmud/build --suite unit
        meson install -C pmud/build

        echo '# mine' >> "$PREFIX/etc/pmud.conf"
        meson install -C pmud/build --no-rebuild --quiet
        grep -qx '# mine' "$PREFIX/etc/pmud.conf" || fail "a second install overwrote pmud.conf"
        rm -rf pmud
        use_installed "$PREFIX"
}

test_a_clone_installs_and_runs_the_example() {
        git clone -q "file://$scratch/origin" pmud
        build_and_install
        expect 0 pmud --check-config
        matches "$(< "$PREFIX/lib/systemd/system/pmud.service")" "^ExecStart=$PREFIX/bin/pmud$"
        manual_has_every_option
        manual_has_every_key
        needs_no_symbol_after JSONC "$OLDEST_JSON_C"
        needs_no_symbol_after LIBSYSTEMD "$OLDEST_SYSTEMD"
        example_runs
        stop_daemon

        /usr/bin/python3 -m pip install --quiet --no-index --no-build-isolation --no-cache-dir --target site \
                "git+file://$scratch/origin#subdirectory=client/python"
        cp -r "$scratch"/origin/client/{examples/{serve.{c,go},cmake},python/examples/serve.py,rust/examples/serve.rs} .
        every_language_is_explained "$PREFIX" site "git = \"file://$scratch/origin\""
}

test_the_archive_installs_and_runs_the_example() {
        meson setup -Ddaemon=false dist "$scratch/origin"
        meson dist -C dist --no-tests --formats gztar
        mkdir pmud
        tar -x -C pmud --strip-components 1 -f dist/meson-dist/pmud-*.tar.gz
        build_and_install
        example_runs
}

test_the_oldest_versions_are_declared() {
        local control docs
        control=$(< "$TOP/debian/control") docs=$(< "$TOP/docs/operating.md")
        matches "$(< "$TOP/meson.build")" "meson_version: '>= $OLDEST_MESON.0'"
        matches "$control" "^ meson \(>= $OLDEST_MESON.0\),"
        matches "$docs" "meson $OLDEST_MESON"
        meson_asks_for json-c "$OLDEST_JSON_C"
        matches "$control" "^ libjson-c-dev \(>= $OLDEST_JSON_C\),"
        matches "$docs" "json-c $OLDEST_JSON_C"
        meson_asks_for libsystemd "$OLDEST_SYSTEMD"
        matches "$control" "^ libsystemd-dev \(>= $OLDEST_SYSTEMD\),"
        matches "$docs" "libsystemd $OLDEST_SYSTEMD"
}

# meson warns of each feature that is newer than meson_version. The options make it read every meson.build.
test_no_feature_is_newer_than_the_oldest_meson() {
        expect 0 env CC=clang CXX=clang++ meson setup -Dboard_tests=true -Dfuzz=true build "$scratch/origin"
        lacks "$out" 'WARNING: Project'
}

# meson_asks_for LIBRARY VERSION: wherever it asks for the library.
meson_asks_for() {
        expect 0 git -C "$scratch/origin" grep -hoE "dependency\('$1'[^)]*\)" -- '*meson.build'
        [[ $(sort -u <<< "$out") == "dependency('$1', version: '>= $2')" ]] || fail "$1 is not at $2 in:" "$out"
}

# needs_no_symbol_after PREFIX VERSION: a library names each symbol's first release, as in JSONC_0.15.
needs_no_symbol_after() {
        local newest
        expect 0 nm -D --undefined-only "$PREFIX/bin/pmud" "$PREFIX/bin/pmuctl"
        matches "$out" "@$1_"
        newest=$({ sed -n "s/.*@$1_//p" <<< "$out" && echo "$2"; } | sort -V | tail -n 1)
        [[ $newest == "$2" ]] || fail "these are newer than $2:" "$(grep "@$1_$newest" <<< "$out")"
}

manual_has_every_option() {
        local option
        expect 0 pmud --help
        matches "$out" --socket
        grep -oE -- '--[a-z][a-z-]+' <<< "$out" | while read -r option; do
                matches "$(< "$TOP/docs/man/pmud.8.scd")" "^(\*-.\*, )?\*$option\*"
        done
}

# The daemon lists a section's keys when it meets a wrong one.
manual_has_every_key() {
        local section key
        for section in allow counters feeds quota; do
                printf '[%s]\nwrong = 1\n' "$section" > wrong.conf
                expect 1 pmud --config wrong.conf --check-config
                matches "$err" 'it has [a-z]'
                sed -n '/it has /{ s/.*it has //; s/, \| and /\n/g; p }' <<< "$err" | while read -r key; do
                        matches "$(< "$TOP/docs/man/pmud.conf.5.scd")" "^\*$key\* = "
                        matches "$(< "$TOP/systemd/pmud.conf")" "^#$key = "
                done
        done
}

prepare publish
run_cases "$@"
