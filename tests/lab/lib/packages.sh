# shellcheck shell=bash disable=SC2034
# The Debian packages that ./run uses. A board names its own emulator, compiler and kernel.

# What the project links against, on the build machine and in each board's root.
LIBRARY_PACKAGES=(libsystemd-dev libpfm4-dev libprotobuf-c-dev libfdt-dev libjson-c-dev libsmartcols-dev
        libinih-dev libcap-dev libmicrohttpd-dev libncurses-dev)

# On the build machine.
TOOL_PACKAGES=(gcc libc6-dev meson ninja-build pkgconf protobuf-c-compiler)
BUILD_PACKAGES=("${TOOL_PACKAGES[@]}" "${LIBRARY_PACKAGES[@]}" scdoc)
TEST_PACKAGES=(libcmocka-dev g++ clang libclang-rt-dev jq curl device-tree-compiler linux-perf locales
        python3 tmux)
LINT_PACKAGES=(clang-format clang-tidy flake8 mypy shellcheck)
DEBIAN_PACKAGES=(build-essential debhelper dh-dkms libcmocka-dev lintian)
SHIPPING_PACKAGES=("${DEBIAN_PACKAGES[@]}" ccache clang cmake git jq procps python3)
FETCH_PACKAGES=(debian-archive-keyring)
LAB_PACKAGES=("${TOOL_PACKAGES[@]}" "${FETCH_PACKAGES[@]}" cpio device-tree-compiler make xz-utils)
X86_QEMU_PACKAGES=(jq libfdt-dev libglib2.0-dev libpixman-1-dev patch python3 zlib1g-dev)

# In every guest. Of these packages it gets only the files below, and the libraries that those need.
GUEST_PACKAGES=("${LIBRARY_PACKAGES[@]}" libcmocka-dev base-passwd bash bsdutils busybox jq libgcc-s1
        libpam-modules ncurses-base passwd util-linux)
GUEST_FILES=(usr/bin/{bash,busybox,chrt,flock,jq,nsenter,prlimit,script,setpriv,su,taskset,unshare}
        usr/sbin/{groupadd,runuser,useradd,usermod} 'usr/lib/*/security/pam_'{permit,rootok}.so
        'usr/lib/*/lib'{gcc_s.so.1,pfm.so.4} 'usr/*/terminfo/?/'{linux,vt100,xterm,xterm-256color})

# In a guest with --systemd.
SYSTEMD_FILES=(usr/bin/{journalctl,mount,systemctl,umount}
        usr/bin/systemd-{analyze,notify,run,socket-activate,sysusers,tmpfiles}
        usr/lib/systemd/systemd{,-executor,-journald}
        'usr/lib/systemd/system/'{'*.target','*.slice','systemd-journald*.socket',systemd-journald.service}
        usr/lib/os-release 'usr/lib/*/lib'{lz4.so.1,lzma.so.5,zstd.so.1})
