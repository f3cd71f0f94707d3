# shellcheck shell=bash
# The parts of Debian's Linux source that the project uses: the vendors' event tables, and libperf.

# make_linux_source FOLDER: the archive holds over a gigabyte, so it is read once, as a stream, for all its users.
make_linux_source() {
        local native package file
        say "fetching Linux's source, for the event tables and libperf"
        native=$(dpkg --print-architecture)
        package=$(in_apt trixie "$native" depends_of linux-source '^linux-source-')
        file=$(in_apt trixie "$native" download "$package")
        dpkg-deb --fsys-tarfile "$file" | tar -xO "./usr/src/$package.tar.xz" |
                tar -xJ -C "$1" --no-same-owner --strip-components=1 --exclude='*/pmu-events/arch/test' \
                        "$package"/{COPYING,LICENSES,Makefile,tools/{arch,build,include,lib,perf/pmu-events,scripts}}
        rm "$file"
}

# linux_source: prints a folder that is laid out like a Linux tree.
linux_source() {
        cached linux-source make_linux_source
}
