# shellcheck shell=bash
# What every script of the lab starts from: the shell library of tools/, the lab's packages and its cache.

# shellcheck source=tools/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../../tools/lib/common.sh"
LAB=$TOP/tests/lab
# shellcheck source=tests/lab/lib/packages.sh
. "$LAB/lib/packages.sh"

fill_cache() {
        local entry=$1
        [[ ! -e $entry ]] || return 0
        rm -rf "$entry.new"
        mkdir "$entry.new"
        "$2" "$entry.new" "${@:3}" >&2
        mv "$entry.new" "$entry"
}

# cached NAME FUNCTION ARGUMENT...: prints a folder that "FUNCTION FOLDER ARGUMENT..." has filled.
# An entry is named after its recipe and never changes, so checkouts of any age can share the cache.
cached() {
        local recipe entry
        recipe=$({ declare -f "$2" && printf '%s\n' "${@:3}"; } | sha256sum)
        entry=$CACHE/$1-${recipe:0:12}
        [[ -e $entry ]] || locked "$entry.lock" fill_cache "$entry" "${@:2}"
        echo "$entry"
}
