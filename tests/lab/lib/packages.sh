# shellcheck shell=bash disable=SC2034
# The Debian packages that the tests need, beyond those of tools/lib/packages.sh. A board names its own emulator,
# compiler and kernel.

# On the build machine.
TEST_PACKAGES=(g++ clang libclang-rt-dev jq curl device-tree-compiler dwz linux-perf locales
        libdevel-nytprof-perl libpython3-dev python3 tmux valgrind)
LINT_PACKAGES=(clang-format clang-tidy flake8 mypy shellcheck)
SHIPPING_PACKAGES=("${DEBIAN_PACKAGES[@]}" ccache clang cmake git golang-go jq procps python3
        python3-{pip,setuptools,wheel})
# A Rust of the user's own, as from rustup, is used as it is.
case $(command -v cargo) in
'' | /bin/cargo | /usr/bin/cargo) RUST_PACKAGES=(cargo rust-clippy rustc rustfmt) ;;
*) RUST_PACKAGES=() ;;
esac
FETCH_PACKAGES=(debian-archive-keyring)
LAB_PACKAGES=("${TOOL_PACKAGES[@]}" "${FETCH_PACKAGES[@]}" cpio device-tree-compiler make xz-utils)
X86_QEMU_PACKAGES=(jq libfdt-dev libglib2.0-dev libpixman-1-dev patch python3 zlib1g-dev zstd)

# Of these packages a guest gets only the files below, and the libraries that those files need.
GUEST_PACKAGES=("${LIBRARY_PACKAGES[@]}" base-passwd bash bsdutils busybox jq libgcc-s1
        libpam-modules ncurses-base passwd util-linux)
GUEST_FILES=(usr/bin/{bash,busybox,chrt,flock,jq,nsenter,prlimit,script,setpriv,su,taskset,unshare}
        usr/sbin/{groupadd,runuser,useradd,usermod} 'usr/lib/*/security/pam_'{permit,rootok}.so
        'usr/lib/*/lib'{gcc_s.so.1,pfm.so.4} 'usr/*/terminfo/?/'{linux,vt100,xterm,xterm-256color})

# The files that a guest also gets with --systemd.
SYSTEMD_FILES=(usr/bin/{journalctl,mount,systemctl,umount}
        usr/bin/systemd-{analyze,notify,run,socket-activate,sysusers,tmpfiles}
        usr/lib/systemd/systemd{,-executor,-journald}
        'usr/lib/systemd/system/'{'*.target','*.slice','systemd-journald*.socket',systemd-journald.service}
        usr/lib/os-release 'usr/lib/*/lib'{lz4.so.1,lzma.so.5,zstd.so.1})
