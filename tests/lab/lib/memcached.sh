# shellcheck shell=bash
# A server that we did not write: Debian's memcached, built from source with one PMUD_SCOPE and without.

# shellcheck disable=SC2034 # for ./run test and ./run bench
MEMCACHED_PACKAGES=(libevent-dev libmemcached-tools make)

# make_memcached FOLDER: leaves the source there, with the program built as it is.
make_memcached() {
        in_apt bookworm "$(dpkg --print-architecture)" unpack_source memcached "$1"
        cd "$1" || exit
        quietly ./configure --disable-{coverage,dependency-tracking,docs,extstore} CFLAGS=-O2
        quietly make memcached
}

# build_scoped_memcached FOLDER LIBRARY-FOLDER: leaves FOLDER/plain and FOLDER/scoped.
build_scoped_memcached() {
        local source
        source=$(cached memcached make_memcached)
        cp -a "$source" "$1/source"
        cp "$source/memcached" "$1/plain"

        # Each time that a connection has something to read or write: a request, from its read to its reply.
        sed -i -e '/^#include "memcached.h"/a #include <pmud.h>' \
                -e '/^    drive_machine(c);/i \    PMUD_SCOPE("request");' "$1/source/memcached.c"
        [[ $(grep -c PMUD_SCOPE "$1/source/memcached.c") == 1 ]] || die "memcached's source has changed; move the scope"
        quietly make -C "$1/source" memcached CPPFLAGS="-I$TOP/include" LDFLAGS="-L$2 -Wl,-rpath,$2" LIBS='-levent -lpmud'
        cp "$1/source/memcached" "$1/scoped"
}

# unpack_memcached FOLDER: Debian's binary. Installing the package would start a service.
unpack_memcached() {
        in_apt bookworm "$(dpkg --print-architecture)" download memcached | unpack "$1" ./usr/bin/memcached
}

# memcached_command PROGRAM PORT: one worker, on loopback. As root it would change to another user.
memcached_command() {
        printf '%s\n' "$1" --listen=127.0.0.1 "--port=$2" --threads=1 "--user=$(id -un)"
}

# load_memcached PORT REQUESTS [CONNECTIONS]: nine gets to a set, over 16 connections by default. Prints memcaslap's report.
load_memcached() {
        memcaslap --servers="127.0.0.1:$1" --threads=1 --concurrency="${3-16}" --execute_number="$2" --fixed_size=100
}

# The CPUs that this process may use, one on each line.
allowed_cpus() {
        python3 -c 'import os; print(*sorted(os.sched_getaffinity(0)), sep="\n")'
}
