#!/bin/bash
# The crate's own tests, under a daemon.

# shellcheck source=tests/languages/lib.sh
. "$(dirname "$0")/lib.sh"

export PKG_CONFIG_PATH=$BUILD/meson-uninstalled

# cargo_test ARGUMENT...: at least one test must run.
cargo_test() {
        expect 0 cargo test --locked --manifest-path "$top/client/rust/Cargo.toml" --target-dir "$BUILD/rust" "$@"
        matches "$out" '^test result: ok\. [1-9]'
}

print_layouts() {
        cc -I "$top/include" -x c - -o layouts <<'END'
#include <pmud.h>
#include <stdio.h>
#define SHOW(name) printf("%zu/%zu ", sizeof(struct pmud_##name), _Alignof(struct pmud_##name))
int main(void)
{
        SHOW(error), SHOW(options), SHOW(counter), SHOW(scope), SHOW(span);
        printf("%d %d", PMUD_MAX_EVENTS, PMUD_MAX_NAME);
}
END
        ./layouts
}

test_leases_scopes_and_futures() {
        start
        LAYOUTS=$(print_layouts) cargo_test --test library -- --skip feed_
}

test_feeds() {
        need_tsc_feed
        start
        cargo_test --test library feed_
}

test_a_lease_or_a_scope_that_leaves_its_thread_does_not_compile() {
        cargo_test --doc
}

run_cases "$@"
