#!/bin/bash
# The library without the daemon: alone, as a subproject and from CMake.
# shellcheck source=tests/ship/lib.sh
source "$(dirname "$0")/lib.sh"

readonly CONSUMER=$TOP/tests/ship/consumer LIBRARY=$scratch/prefix/lib/libpmud.so

# pkg-config knows of nothing but protobuf-c.
install_alone() {
        mkdir known
        cp "$(pkg-config --variable=pcfiledir libprotobuf-c)/libprotobuf-c.pc" known
        PKG_CONFIG_LIBDIR=$PWD/known meson setup -Ddaemon=false --prefix "$PWD/prefix" --libdir lib build "$TOP"
        meson install -C build
}

# The program was linked and loaded, and the library's code ran.
finds_no_daemon() {
        expect 1 "$1"
        matches "$err" "pmud is not running.*$PMUD_SOCKET"
}

needed_by() {
        objdump -p "$1" | awk '$1 == "NEEDED" && $2 !~ /^ld/ { print $2 }' | sort | xargs
}

test_alone_it_installs_no_daemon() {
        expect 0 ls "$scratch/prefix"
        [[ $(xargs <<< "$out") == 'include lib share' ]] || fail "it installed:" "$out"
}

test_it_links_only_libc_and_protobuf_c() {
        matches "$(needed_by "$LIBRARY")" '^libc\.so\.6 libprotobuf-c\.so\.1$'
}

test_it_links_statically() {
        local flags
        use_installed "$scratch/prefix"
        read -ra flags <<< "$(pkg-config --static --cflags --libs pmud)"
        gcc -static "${STRICT[@]}" "$CONSUMER/main.c" "${flags[@]}" -o static
        finds_no_daemon ./static
}

test_cmake_finds_it_through_pkg_config() {
        cmake -G Ninja -S "$CONSUMER" -B build -DCMAKE_PREFIX_PATH="$scratch/prefix"
        cmake --build build
        finds_no_daemon build/consumer
}

test_cmake_finds_its_package_after_a_move_and_checks_the_version() {
        cp -r "$scratch/prefix" moved
        cp "$CONSUMER/main.c" .
        cat > CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.19)
project(consumer C)
foreach(wrong 2.999 3.0 1.0...1.1)
  find_package(pmud ${wrong} QUIET)
  if(pmud_FOUND)
    message(FATAL_ERROR "pmud passed for version ${wrong}")
  endif()
endforeach()
find_package(pmud 1.2 REQUIRED)
find_package(pmud 2.0 REQUIRED)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE pmud::static)
END
        cmake -G Ninja -B build -DCMAKE_PREFIX_PATH="$PWD/moved"
        lacks "$(< build/build.ninja)" "$scratch/prefix"
        cmake --build build
        finds_no_daemon build/consumer
        lacks "$(needed_by build/consumer)" libpmud
}

test_it_is_a_meson_subproject() {
        cp -r "$CONSUMER" .
        copy_tree consumer/subprojects/pmud
        meson setup --force-fallback-for=pmud build consumer
        meson compile -C build
        finds_no_daemon build/consumer
        matches "$(needed_by build/consumer)" libpmud
        [[ ! -e build/subprojects/pmud/daemon ]] || fail "it built the daemon too"

        meson configure -Dpmud:default_library=static build
        meson compile -C build
        finds_no_daemon build/consumer
        lacks "$(needed_by build/consumer)" libpmud
}

test_its_manual_has_every_function() {
        local name pages=$scratch/prefix/share/man/man3
        expect 0 sed -n '/_slow;/d; s/^ *\([a-z_]*\);$/\1/p' "$TOP/client/libpmud/libpmud.map"
        matches "$out" '^pmud_read$'
        for name in $out; do
                grep -q "[ *]$name(" "$pages/$name.3" || fail "man $name shows no prototype of it"
        done
}

# The compiler compares the synopses with the header.
test_its_manual_agrees_with_the_header() {
        use_installed "$scratch/prefix"
        awk 'BEGIN { print "#include <pmud.h>" } /^```/ { inside = !inside; next } inside && !/^cc /' \
                "$TOP/docs/man/libpmud.3.scd" | sed 's/\\\\/\\/g' > manual.c
        # shellcheck disable=SC2046
        gcc "${STRICT[@]}" manual.c $(pkg-config --cflags --libs pmud) -o manual
        finds_no_daemon ./manual
}

# each_compiler ARGUMENT...: gcc and clang, as C and as C++, with more warnings than the project itself uses.
each_compiler() {
        local compiler
        for compiler in 'gcc -Wvla' 'clang -Wvla' 'g++ -x c++ -Wold-style-cast' 'clang++ -x c++'; do
                # shellcheck disable=SC2086 # a compiler and its flags
                "$1" $compiler "${STRICT[@]}" -Wshadow -Wconversion -I "$scratch/prefix/include" "${@:2}"
        done
}

builds_and_runs() {
        "$@" -o program
        expect 0 ./program
}

test_scopes_run_without_a_daemon_and_compile_out() {
        use_installed "$scratch/prefix"
        each_compiler builds_and_runs -O0 "$CONSUMER/scopes.c" -L"$scratch/prefix/lib" -lpmud
        each_compiler builds_and_runs -O2 "$CONSUMER/scopes.c" -L"$scratch/prefix/lib" -lpmud
        each_compiler builds_and_runs -O0 -DPMUD_DISABLE "$CONSUMER/scopes.c"
        lacks "$(nm -u program)" pmud
}

refuses_the_jump() {
        expect 1 "$@"
        matches "$err" 'jump'
}

test_a_jump_into_a_scope_does_not_compile() {
        printf '%s\n' '#include <pmud.h>' 'void f(int skip) { if (skip) goto out; PMUD_SCOPE("x"); out:; }' > jump.c
        each_compiler refuses_the_jump -c jump.c
}

# gcc compiles a function for size, and puts it into .text.unlikely, if it always calls a cold one.
test_a_scope_does_not_make_its_function_cold() {
        printf '%s\n' '#include <pmud.h>' 'unsigned f(const char *name, unsigned n) { PMUD_SCOPE(name); return n / 7; }' > named.c
        expect 0 gcc -O2 -I "$scratch/prefix/include" -c named.c
        expect 0 objdump -t named.o
        matches "$out" '\.text\s.* f$'
}

prepare install_alone
run_cases "$@"
