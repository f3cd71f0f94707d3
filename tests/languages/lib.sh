# shellcheck shell=bash
# What the tests of each language share. $BUILD is meson's folder.

top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=tests/harness/lib.sh
. "$top/tests/harness/lib.sh"

export PMUD_TIMEOUT_MS=60000 PMUD_EVENTS=ticks,page-faults LD_LIBRARY_PATH=${BUILD:?}/client/libpmud

start() {
        need_level 2
        start_daemon
        needs_every_return
}
