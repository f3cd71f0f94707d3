# shellcheck shell=bash
# What the tests of real servers share. Each of them is `SCRIPT BUILD-FOLDER [CASE]`, and prints TAP.
# shellcheck source=tests/lab/lib/common.sh
. "${BASH_SOURCE[0]%/*}/../lab/lib/common.sh"
. "$LAB/lib/debian.sh"
# shellcheck source=tests/lab/lib/servers.sh
. "$LAB/lib/servers.sh"

build=$(realpath "$1")
export PMUD=$build/daemon/pmud PMUCTL=$build/client/pmuctl/pmuctl HOLD=$build/tests/system/hold
# shellcheck source=tests/harness/lib.sh
. "$TOP/tests/harness/lib.sh"
# Copies, which other users can load wherever the build is.
install -m 755 "$build"/client/{preload/libpmud-preload.so,libpmud/libpmud.so.?} "$scratch/bin"

# Where that is allowed, a server runs ahead of whatever else keeps the machine busy.
AHEAD=(chrt --fifo 1)
"${AHEAD[@]}" true 2>/dev/null || AHEAD=()

# For a case that needs the causes and places of a few planted spans.
need_recorder() {
        ((EUID == 0)) || skip "only root may load the recorder"
        needs_every_return
}

# serve COMMAND...: waits until it listens on $port. Its pid is in $served, and its output in ./said-by-server.
serve() {
        # In a process group of its own, since workers outlive a master that is killed.
        background setsid "$@" &>>said-by-server
        served=$!
        echo "-$served" >>started
        soon is_listening "${port:?}"
}

# For a server under pmuctl, which passes the signal on and then writes ./report.
stop_explained() {
        kill -TERM "$served"
        wait "$served" || fail "pmuctl ended with $?" "$(cat said-by-server report)"
}

# run_server_cases [CASE]: after the TAP, it shows what the cases have added to $scratch/screens.
run_server_cases() {
        local status
        set +e
        run_cases "${1-}"
        status=$?
        [[ ! -e $scratch/screens ]] || sed 's/^/# /' "$scratch/screens"
        return "$status"
}
