#!/bin/bash
# The owning types of <pmud.hpp>.

# shellcheck source=tests/languages/lib.sh
. "$(dirname "$0")/lib.sh"

test_a_lease_moves_and_closes_itself() {
        start
        "$BUILD/tests/languages/owners" lease
}

test_a_feed_moves_and_closes_itself() {
        need_tsc_feed
        start
        "$BUILD/tests/languages/owners" feed
}

test_a_failure_has_pmuds_message() {
        "$BUILD/tests/languages/owners" no-daemon
}

test_the_header_needs_no_exceptions() {
        c++ -std=c++17 -fno-exceptions -fsyntax-only -Wall -Wextra -Wshadow -Werror -I "$top/include" -x c++ - \
                <<< '#include <pmud.hpp>
                     bool opens(pmud_error &error) { return bool(pmud::lease("ticks", error)); }'
}

run_cases "$@"
