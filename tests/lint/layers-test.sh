#!/bin/bash
# layers.py passes a sound tree, and finds each kind of violation that is planted in it.
# shellcheck source=tests/harness/lib.sh
source "$(dirname "$0")/../harness/lib.sh"

LAYERS=$(realpath "$(dirname "$0")/layers.py")

# add FILE [LINE...]
add() {
        mkdir -p "tree/${1%/*}"
        printf '%s\n' "${@:2}" >> "tree/$1"
}

sound_tree() {
        rm -rf tree
        add include/pmud.h
        add base/util.h '#include <pmud.h>' '#include <stdio.h>'
        add base/machine/internal.h '#include "base/util.h"'
        add base/machine/tree.h '#include "base/machine/internal.h"'
        add base/machine/blob.h '#include "tree.h"'
        add proto/frame.h '#include "base/util.h"'
        add client/libpmud/lease.h '#include "proto/frame.h"'
        add client/libpmud/lease.c '#include "client/libpmud/lease.h"'
        add client/pmuctl/verb.h '#include "proto/frame.h"'
        add daemon/kernel/log.h '#include "proto/frame.h"' 'fopen(path, "r");'
        add daemon/policy/plan.c '/* open(2) is not called. */' 'snprintf(why, size, "by read(2)");' 'plan->open(thread());'
        add tests/any.c '#include "client/libpmud/lease.h"' '#include "daemon/kernel/log.h"'
}

# finds FILE LINE COMPLAINT: with that line added to that file, there is this one complaint.
finds() {
        sound_tree
        add "$1" "$2"
        expect 1 python3 "$LAYERS" tree
        matches "$out" "^$1:[0-9]+: .*$3"
        [[ $(wc -l <<< "$out") == 1 ]] || fail "more than one complaint:" "$out"
}

test_a_sound_tree_passes() {
        sound_tree
        expect 0 python3 "$LAYERS" tree
}

test_the_daemon_and_the_clients_stay_apart() {
        finds daemon/main.c '#include "client/pmuctl/verb.h"' 'may not include client/'
        finds client/pmuctl/main.c '#include "daemon/kernel/log.h"' 'may not include daemon/'
        finds client/pmuctl/main.c '# include "../../daemon/kernel/log.h"' 'may not include daemon/'
        finds client/pmuctl/main.c '#include <daemon/kernel/log.h>' 'may not include daemon/'
}

test_shared_code_includes_nothing_above_it() {
        finds include/other.h '#include "base/util.h"' 'may not include base/'
        finds base/text.c '#include "proto/frame.h"' 'may not include proto/'
        finds base/text.c '#include "daemon/kernel/log.h"' 'may not include daemon/'
        finds proto/frame.c '#include "client/pmuctl/verb.h"' 'may not include client/'
        finds daemon/main.c '#include "tests/any.c"' 'may not include tests/'
}

test_a_private_header_stays_in_its_folder() {
        finds events/names/list.c '#include "base/machine/internal.h"' 'private to base/machine/'
        finds daemon/main.c '#include "base/machine/tree.h"' 'private to base/machine/'
        finds daemon/main.c '#include "base/machine/blob.h"' 'private to base/machine/'
        finds client/pmuctl/main.c '#include "client/libpmud/lease.h"' 'private to client/libpmud/'
}

test_policy_does_no_io() {
        local call
        for call in open fopen read fprintf syscall getpwuid pmud_file_read log_message; do
                finds daemon/policy/plan.c "r = $call(what);" "may not call $call"
        done
        finds daemon/policy/plan.c '#include "daemon/kernel/log.h"' 'does no I/O'
}

run_cases "$@"
