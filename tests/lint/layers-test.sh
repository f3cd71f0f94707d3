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
        add client/libpmud/inspect.h '#include <pmud.h>'
        add client/pmuctl/verb.h '#include "proto/frame.h"' '#include "client/libpmud/inspect.h"'
        add events/names/names.h '#include "base/util.h"'
        add proto/connection.h '#include "proto/frame.h"'
        add client/report/report.h '#include "events/names/names.h"' '/* No pmud_connection_call() here. */'
        add client/pmuctl/output/table.h '#include "client/report/report.h"' 'pmud_summary_quantile(s, q);'
        add client/pmuctl/ask.h '#include "proto/connection.h"'
        add client/pmuctl/sources/source.h '#include "client/pmuctl/ask.h"' '#include "client/pmuctl/verb.h"'
        add client/pmuctl/verbs/verbs.h '#include "client/pmuctl/sources/source.h"' '#include "../sources/source.h"'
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

test_the_daemon_does_not_sleep() {
        finds daemon/feeds/sampler.c 'usleep(100);' 'may not call usleep'
}

test_events_lie_between_base_and_the_programs() {
        finds base/text.c '#include "events/names/names.h"' 'may not include events/'
        finds proto/frame.c '#include "events/names/names.h"' 'may not include events/'
        finds events/names/list.c '#include "proto/frame.h"' 'may not include proto/'
        finds events/names/list.c '#include "daemon/kernel/log.h"' 'may not include daemon/'
        finds events/names/list.c '#include "client/report/report.h"' 'may not include client/'
}

test_no_folder_includes_one_that_includes_it() {
        finds client/pmuctl/sources/run.c '#include "client/pmuctl/verbs/verbs.h"' 'sources/ -> .*verbs/ -> .*sources/$'
        finds client/pmuctl/main.c '#include "client/pmuctl/sources/source.h"' 'pmuctl/ -> .*sources/ -> .*pmuctl/$'
        finds client/pmuctl/main.c '#include "client/pmuctl/verbs/verbs.h"' 'pmuctl/ -> .*verbs/ -> .*sources/ -> '
}

test_reports_and_outputs_do_not_talk_to_the_daemon() {
        local file
        for file in client/report/feed.c client/pmuctl/output/table.c; do
                finds "$file" '#include "proto/connection.h"' 'does not talk to the daemon'
                finds "$file" '#include "client/pmuctl/ask.h"' 'does not talk to the daemon'
                finds "$file" 'r = pmud_feed_open(&feed);' 'may not call pmud_feed_open'
                finds "$file" 'r = pmud_connection_call(connection);' 'may not call pmud_connection_call'
        done
}

run_cases "$@"
