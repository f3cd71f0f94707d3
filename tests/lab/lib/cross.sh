# shellcheck shell=bash
# Cross builds for the loaded board, against its root ($ROOT).

# Set for a build by clang in place of gcc.
CLANG=''

cross_compiler() {
        if [[ $CLANG ]]; then
                printf '%s\n' clang "--target=$TRIPLET"
        else
                echo "$TRIPLET-gcc"
        fi
}

cross_cflags() {
        printf '%s\n' "${CROSS_CFLAGS[@]}" -idirafter "$ROOT/usr/include" -idirafter "$ROOT/usr/include/$TRIPLET"
}

# The root's libraries may need a newer C library than the compiler's; the guest has it.
cross_ldflags() {
        printf '%s\n' "-L$ROOT/usr/lib/$TRIPLET" "-Wl,-rpath-link,/usr/$TRIPLET/lib" \
                "-Wl,-rpath-link,$ROOT/usr/lib/$TRIPLET" -Wl,--allow-shlib-undefined
}

meson_array() {
        echo "[$(sed "s/.*/'&'/" | paste -sd,)]"
}

write_cross_file() {
        cat >"$1/cross.ini" <<<"$2"
}

cross_file() {
        cat <<END
[binaries]
c = $({ command -v ccache || true; cross_compiler; } | meson_array)
ar = '$TRIPLET-ar'
strip = '$TRIPLET-strip'
pkgconfig = 'pkg-config'

[properties]
needs_exe_wrapper = true
sys_root = '$ROOT'
pkg_config_libdir = ['$ROOT/usr/lib/$TRIPLET/pkgconfig', '$ROOT/usr/share/pkgconfig']

[built-in options]
c_args = $(cross_cflags | meson_array)
c_link_args = $(cross_ldflags | meson_array)

[host_machine]
system = 'linux'
cpu_family = '$CPU_FAMILY'
cpu = '$CPU_FAMILY'
endian = 'little'
END
}

# configure_cross FOLDER: sets a meson build up there, for the loaded board.
configure_cross() {
        local settings
        settings=$(cached "cross-$ARCH" write_cross_file "$(cross_file)")
        configure "$1" --cross-file "$settings/cross.ini" --prefix /usr --libdir "lib/$TRIPLET" \
                --sysconfdir /etc --localstatedir /var --werror -Ddebug=false -Doptimization=2 \
                -Dboard_tests=true -Dtests=disabled -Dman=disabled
}

build_and_install() {
        local build=$1 image=$2
        [[ -d $build/meson-private ]] || say "building for $ARCH"
        configure_cross "$build"
        quietly ninja -C "$build"
        quietly meson install -C "$build" --no-rebuild --destdir "$image"
}

# install_project IMAGE: builds the project in build-ARCH/ and installs it in that folder.
install_project() {
        local build=$TOP/build-$ARCH${CLANG:+-clang}
        locked "$build/.lock" build_and_install "$build" "$1"
}

# install_program IMAGE FILE.c: compiles it against the libpmud in that folder, onto the guest's PATH.
install_program() {
        local image=$1 source=$2 library=$1/usr/lib/$TRIPLET compile libraries=(-lm)
        mapfile -t compile < <(cross_compiler && cross_cflags && cross_ldflags)
        [[ ! -e $library/libpmud.so ]] || libraries+=(-lpmud)
        [[ ! -e $ROOT/usr/lib/$TRIPLET/libpapi.so ]] || libraries+=(-lpapi)
        mkdir -p "$image/usr/local/bin"
        "${compile[@]}" -O2 -pthread -I"$image/usr/include" -L"$library" "$source" \
                -o "$image/usr/local/bin/$(basename "$source" .c)" -Wl,--as-needed "${libraries[@]}" >&2 ||
                die "$source does not compile for $ARCH"
}
