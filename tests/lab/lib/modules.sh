# shellcheck shell=bash
# Cross-builds the kernel modules that the loaded board names, against its Debian kernel's headers.

# make_headers FOLDER SUITE ARCH RELEASE: FOLDER/build becomes what /lib/modules/RELEASE/build is.
make_headers() {
        local folder=$1 headers=linux-headers-$4 common kbuild native loader tool
        say "fetching the headers of Linux $4"
        common=$(in_apt "$2" "$3" depends_of "$headers" '^linux-headers-.*-common$') ||
                die "Debian no longer has $headers; remove $CACHE to start from its newest kernel"
        kbuild=$(in_apt "$2" "$3" depends_of "$headers" '^linux-kbuild-')
        native=$(dpkg --print-architecture)
        merge_usr "$folder"
        in_apt "$2" "$3" download "$headers" "$common" | unpack "$folder" --exclude=vmlinux
        in_apt "$2" "$native" download "$kbuild" libc6 | unpack "$folder"
        ln -s "usr/src/$headers" "$folder/build"
        echo "include \$(dir \$(lastword \$(MAKEFILE_LIST)))../$common/Makefile" >"$folder/build/Makefile"

        # A newer suite's modpost needs that suite's C library.
        loader=$(cd "$folder/usr/lib" && echo ./*/ld-linux*)
        for tool in "$folder/usr/lib/$kbuild"/scripts/mod/modpost.real-*; do
                mv "$tool" "$tool.elf"
                cat >"$tool" <<END
#!/bin/sh
lib=\${0%/*}/../../..
exec "\$lib/$loader" --library-path "\$lib/${loader%/*}" "\$0.elf" "\$@"
END
                chmod +x "$tool"
        done
}

# make_module FOLDER HEADERS DIGEST: builds $MODULE_SOURCE, whose digest names the cache's entry.
make_module() {
        cp "$MODULE_SOURCE"/{Kbuild,*.c} "$1"
        # This compiler may be older than the kernel's, and lack the options that the last two turn on.
        quietly make -C "$2/build" M="$1" ARCH="$KERNEL_ARCH" CROSS_COMPILE="$TRIPLET-" CC="$TRIPLET-gcc" \
                KCFLAGS=-Werror CONFIG_CC_HAS_MIN_FUNCTION_ALIGNMENT= CONFIG_DEBUG_INFO_BTF_MODULES= modules
        "$TRIPLET-strip" --strip-debug "$1"/*.ko
}

# board_headers KERNEL: prints the cache's folder with that kernel's headers.
board_headers() {
        cached "headers-$ARCH" make_headers "$KERNEL_SUITE" "$ARCH" "$(<"$1/release")"
}

# board_modules KERNEL: prints the paths of the modules that a guest gets: Debian's own, and the built ones.
board_modules() {
        local module headers built MODULE_SOURCE
        for module in "${DEBIAN_MODULES[@]}"; do
                echo "$1/$module.ko"
        done
        for module in "${MODULES[@]}"; do
                MODULE_SOURCE=$TOP/$module
                headers=$(board_headers "$1")
                built=$(cached "module-$ARCH" make_module "$headers" "$(cat "$MODULE_SOURCE"/{Kbuild,*.c} | sha256sum)")
                printf '%s\n' "$built"/*.ko
        done
}
