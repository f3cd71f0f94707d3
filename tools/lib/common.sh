# shellcheck shell=bash
# What every command of ./run starts from: paths, messages, and the build machine's packages.

set -euo pipefail
shopt -s inherit_errexit nullglob

TOP=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/pmud-lab
# Meson uses ccache if it is there. Otherwise each miss would run the preprocessor twice, which costs a quarter more.
export CCACHE_DEPEND=1

# shellcheck source=tools/lib/packages.sh
. "$TOP/tools/lib/packages.sh"

say() {
        printf 'run: %s\n' "$*" >&2
}

die() {
        say "$@"
        exit 1
}

die_usage() {
        say "$@"
        exit 2
}

# Runs a command, and shows its output only if it fails.
quietly() {
        local output status=0
        output=$("$@" 2>&1) || status=$?
        ((status == 0)) || printf '%s\n' "$output" >&2
        return "$status"
}

as_root() {
        if ((EUID == 0)); then
                "$@"
        else
                command -v sudo >/dev/null || die "'$*' needs root, and there is no sudo; run that as root"
                sudo "$@"
        fi
}

# locked FILE COMMAND...: runs COMMAND in a subshell, one caller at a time.
locked() {
        mkdir -p "${1%/*}"
        (
                flock 9
                "${@:2}"
        ) 9>>"$1"
}

missing_packages() {
        # shellcheck disable=SC2016 # dpkg-query's own variables
        comm -23 <(printf '%s\n' "$@" | sort -u) \
                <(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u)
}

install_packages() {
        local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=600)
        mapfile -t missing < <(missing_packages "$@")
        ((${#missing[@]})) || return 0
        say "installing ${missing[*]}"
        # One broken third-party source fails the update, though Debian's lists are then fresh.
        quietly as_root "${apt[@]}" update || say "apt-get update failed; trying with the lists at hand"
        quietly as_root "${apt[@]}" install -y --no-install-recommends "${missing[@]}" ||
                die "apt-get could not install these packages; see its messages above"
}

# need PACKAGE...: installs the packages that the build machine lacks.
need() {
        if ! command -v apt-get >/dev/null; then
                say "there is no apt here; if a step fails, install what Debian calls: $*"
        elif [[ $(missing_packages "$@") ]]; then
                locked "$CACHE/install.lock" install_packages "$@"
        fi
}

# copy_tree FOLDER: the sources as they are now, committed or not.
copy_tree() {
        mkdir -p "$1"
        # Entry by entry, since tar fails if a build folder appears in the top one while it reads that.
        find "$TOP" -mindepth 1 -maxdepth 1 ! -name .git ! -name build ! -name 'build-*' -printf '%P\0' |
                tar -C "$TOP" --null -T - -c | tar -C "$1" --no-same-owner -x
}

# configure FOLDER OPTION...: sets a meson build up, afresh if it was set up with other options.
configure() {
        local folder=$1 wanted="${CC-} ${*:2}"
        [[ -f $folder/build.ninja && -f $folder/.options && $(<"$folder/.options") == "$wanted" ]] && return
        rm -rf "$folder/meson-private"
        quietly meson setup "${@:2}" "$folder" "$TOP" || return
        echo "$wanted" >"$folder/.options"
}
