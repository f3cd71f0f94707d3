# shellcheck shell=bash disable=SC2034
# The Debian packages that building and packaging pmud need.

# What the project links against, on the build machine and in each board's root.
LIBRARY_PACKAGES=(libbpf-dev libsystemd-dev libpfm4-dev libprotobuf-c-dev libfdt-dev libjson-c-dev
        libdw-dev libiberty-dev libinih-dev libcap-dev libmicrohttpd-dev libncurses-dev zlib1g-dev)

# On the build machine.
TOOL_PACKAGES=(clang gcc libc6-dev meson ninja-build pkgconf protobuf-c-compiler)
BUILD_PACKAGES=("${TOOL_PACKAGES[@]}" "${LIBRARY_PACKAGES[@]}" scdoc)
DEBIAN_PACKAGES=(build-essential debhelper dh-dkms dh-python libpython3-dev lintian)
