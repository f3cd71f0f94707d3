# shellcheck shell=bash
# libperf, the kernel's own library for counters, which the benchmarks compare with. Debian has no package of it.

# shellcheck source=tests/lab/lib/linux.sh
. "$LAB/lib/linux.sh"

# make_libperf FOLDER SOURCE TRIPLET FLAG...: its Makefile alone would not optimise.
make_libperf() {
        local arch=${3%%-*}
        cp -a "$2/tools" "$1/"
        quietly make -C "$1/tools/lib/perf" CROSS_COMPILE="$3-" ARCH="${arch/aarch64/arm64}" EXTRA_CFLAGS="-O2 ${*:4}" libperf.a
        mv "$1"/tools/lib/perf/{libperf.a,include} "$1/"
        # All that it needs of libapi.
        "$3-gcc" -O2 "${@:4}" -I"$1/tools/include" -c "$1/tools/lib/api/fd/array.c" -o "$1/array.o"
        "$3-ar" rs "$1/libperf.a" "$1/array.o"
        rm -rf "${1:?}"/{tools,array.o}
}

# libperf TRIPLET FLAG...: prints a folder with libperf.a and include/.
libperf() {
        local source
        source=$(linux_source)
        cached "libperf-${1%%-*}" make_libperf "$source" "$@"
}
