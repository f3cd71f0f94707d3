# shellcheck shell=bash
# QEMU emulates no x86 PMU, so the lab builds its own emulator: Debian's source, with tests/lab/x86-pmu hooked in.

X86_PMU=$LAB/x86-pmu

qemu_compile_command() {
        jq -r --arg name "/$1" 'first(.[] | select(.file | endswith($name))).command' compile_commands.json
}

# make_x86_qemu FOLDER DIGEST: leaves the emulator and its firmware in FOLDER. DIGEST names the cache's entry.
make_x86_qemu() {
        local source=$1/source native patch name
        say "building QEMU with an x86 PMU, for this and all later runs; that takes a few minutes"
        native=$(dpkg --print-architecture)
        in_apt bookworm "$native" download seabios qemu-system-data | unpack "$1" ./usr/share
        in_apt bookworm "$native" unpack_source qemu "$source"
        cd "$source" || exit
        # Debian's other patches are for firmware and programs that are not built here.
        grep -E '^(v[0-9.]+|skip-meson-pc-bios)\.diff$' debian/patches/series | while read -r patch; do
                patch -s -p1 <"debian/patches/$patch"
        done
        "$X86_PMU/hook-in" .

        quietly ./configure --cc="$X86_PMU/cc" --cxx=false --target-list=x86_64-softmmu \
                --without-default-{features,devices} --with-devices-x86_64=lab --enable-{tcg,fdt=system} \
                --disable-{debug-info,install-blobs,stack-protector,werror} --with-git-submodules=ignore
        # A file for the target and one that is not see the header differently, and gcc takes the copy that fits.
        quietly ninja -C build x86_64-softmmu-config-devices.h config-poison.h
        mkdir -p build/precompiled/qemu/osdep.h.gch
        ln -sr include/qemu/osdep.h build/precompiled/qemu/
        (
                cd build || exit
                for name in bus arch_init; do
                        eval "$(qemu_compile_command "$name.c" | sed 's/ -MD .*//')" \
                                -o "precompiled/qemu/osdep.h.gch/$name" -x c-header ../include/qemu/osdep.h
                done
        )
        quietly ninja --quiet -C build qemu-system-x86_64
        # QEMU's own code has warnings at -O1. Ours may have none.
        for name in "$X86_PMU"/*.c; do
                (cd build && eval "$(qemu_compile_command "${name##*/}" | sed 's/^[^ ]*/gcc/') -O1 -Werror")
        done
        mv build/qemu-system-x86_64 "$1"
        rm -rf "$source"
}

# Sets QEMU, and adds the firmware's folders to QEMU_OPTIONS.
provide_x86_qemu() {
        local folder
        folder=$(cached qemu-x86 make_x86_qemu "$(cat "$X86_PMU"/* | sha256sum)")
        # shellcheck disable=SC2034 # the guest command runs it
        QEMU=$folder/qemu-system-x86_64
        QEMU_OPTIONS+=(-L "$folder/usr/share/seabios" -L "$folder/usr/share/qemu")
}

# header_field IMAGE OFFSET BYTES: a number in the header of x86's boot protocol.
header_field() {
        od -An -j "$2" -N "$3" -t "u$3" --endian=little "$1"
}

# unpack_bzimage FOLDER KERNEL: leaves FOLDER/image, the ELF file inside that kernel. QEMU boots it by its PVH entry.
unpack_bzimage() {
        local image=$2/image setup_sectors offset length
        setup_sectors=$(header_field "$image" 0x1f1 1)
        offset=$(header_field "$image" 0x248 4)
        length=$(header_field "$image" 0x24c 4)
        # The last four bytes are the unpacked size. zstd also reads xz, which Debian 12 uses.
        dd if="$image" bs=1M iflag=skip_bytes,count_bytes skip=$(((setup_sectors + 1) * 512 + offset)) \
                count=$((length - 4)) status=none | zstd -dq >"$1/image"
}
