# shellcheck shell=bash disable=SC2034
# Loads a board's description from tests/lab/boards/ (docs/lab.md lists the keys), and fetches what it names.

. "$LAB/lib/debian.sh"
. "$LAB/lib/x86-qemu.sh"

declare -A CPU_MODELS

list_boards() {
        basename -s .sh "$LAB"/boards/*.sh
}

is_board() {
        [[ $1 != */* && -f $LAB/boards/$1.sh ]]
}

# like BOARD: lets a board's description start from that of another board.
like() {
        # shellcheck source=/dev/null
        . "$LAB/boards/$1.sh"
}

load_board() {
        is_board "$1" || die_usage "there is no board '$1'; choose one of: $(list_boards | xargs)"
        BOARD=$1
        ARCH='' SUITE='' TRIPLET='' CPU_FAMILY='' KERNEL='' CONSOLE=''
        KERNEL_SUITES='bookworm trixie' KERNEL_OPTIONS='' UNPACK_KERNEL='' DEBIAN_MODULES=()
        QEMU='' PROVIDE_QEMU=true QEMU_PACKAGES=() MACHINE='' CPU='' CPU_MODELS=() QEMU_OPTIONS=()
        CPUS=2 EXACT_CPUS=1 FIXED_CPUS='' HIDDEN_CPUS=0
        CROSS_CFLAGS=() EXTRA_PACKAGES=() MODULES=() KERNEL_ARCH='' EDIT_TREE='' EDIT_TREE_CPU=''
        like "$BOARD"
        KERNEL_SUITE=$SUITE
}

compiler_packages() {
        [[ $(dpkg --print-architecture 2>/dev/null) == "$ARCH" ]] ||
                printf '%s\n' "gcc-${TRIPLET//_/-}" "libc6-dev-$ARCH-cross"
}

board_packages() {
        compiler_packages
        printf '%s\n' "${LAB_PACKAGES[@]}" "${QEMU_PACKAGES[@]}"
}

board_root() {
        cached "root-$ARCH" make_root "$SUITE" "$ARCH" "${GUEST_PACKAGES[@]}" "${EXTRA_PACKAGES[@]}"
}

board_kernel() {
        cached "kernel-$ARCH" make_kernel "$KERNEL_SUITE" "$ARCH" "$KERNEL" "${DEBIAN_MODULES[@]}"
}
