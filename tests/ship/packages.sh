#!/bin/bash
# Debian's packages: built, checked by lintian, and installed into a scratch root.
# shellcheck source=tests/ship/lib.sh
source "$(dirname "$0")/lib.sh"

build_packages() {
        mkdir debs
        "$TOP/run" package | xargs -d '\n' cp -t debs
}

unpack_all() {
        local package
        for package in "$scratch"/debs/*.deb; do
                dpkg-deb -x "$package" root
        done
}

test_unpacked_they_run_the_example() {
        unpack_all
        use_installed "$PWD/root/usr"
        export PKG_CONFIG_SYSROOT_DIR=$PWD/root
        example_runs
}

test_unpacked_they_serve_every_language() {
        unpack_all
        use_installed "$PWD/root/usr"
        export PKG_CONFIG_SYSROOT_DIR=$PWD/root
        local docs=root/usr/share/doc crate=("$PWD"/root/usr/share/cargo/registry/pmud-*)
        cp -r "$docs"/libpmud-dev/examples/{serve.{c,go},cmake} "$docs/python3-pmud/examples/serve.py" \
                "${crate[0]}/examples/serve.rs" .
        every_language_is_explained "$PWD/root/usr" root/usr/lib/python3/dist-packages "path = \"${crate[0]}\""
}

test_they_have_the_projects_version() {
        local version
        unpack_all
        use_installed "$PWD/root/usr"
        version=$(pkg-config --modversion pmud)
        matches "$(pmud --version)" " $version$"
        matches "$(dpkg-deb -f "$scratch"/debs/pmud_*.deb Version)" "^$version$"
        matches "$(< "root/usr/src/pmud-$version/dkms.conf")" "^PACKAGE_VERSION=\"$version\"$"
        matches "$(< "root/usr/share/cargo/registry/pmud-$version/Cargo.toml")" "^version = \"$version\"$"
        matches "$(< "$TOP/client/python/pyproject.toml")" "^version = \"$version\"$"
        diff -r "root/usr/src/pmud-$version" "$TOP/daemon/module"
}

test_the_daemon_depends_on_what_it_opens_late() {
        matches "$(dpkg-deb -f "$scratch"/debs/pmud_*.deb Depends)" '\<libpfm4\>'
}

test_the_tables_are_recommended_and_come_with_their_licence_and_credit() {
        matches "$(dpkg-deb -f "$scratch"/debs/pmud_*.deb Recommends)" '\<pmud-events\>'
        dpkg-deb -x "$scratch"/debs/pmud-events_*.deb root
        matches "$(< root/usr/share/doc/pmud-events/copyright)" '^License: GPL-2$'
        matches "$(< root/usr/share/pmud/events/CREDITS)" 'Linux [0-9]+\.[0-9]+\.[0-9]+ '
        diff -r root/usr/share/pmud/events/x86 "$("$TOP/run" events)/x86"
}

# make_machine FOLDER VENDOR FAMILY MODEL
make_machine() {
        local pmu=$1/sys/bus/event_source/devices/cpu
        mkdir -p "$1/proc" "$pmu/format"
        printf 'processor: 0\nvendor_id: %s\ncpu family: %s\nmodel: %s\nstepping: 1\n' "${@:2}" > "$1/proc/cpuinfo"
        echo 4 > "$pmu/type"
        echo config:0-7,32-35 > "$pmu/format/event"
        echo config:8-15 > "$pmu/format/umask"
}

# new_names_encode [PREFIX...]: names of Zen 5 and Granite Rapids, which only the packaged tables have.
new_names_encode() {
        make_machine zen5 AuthenticAMD 26 2
        make_machine granite GenuineIntel 6 173
        expect 0 "$@" pmuctl --sysroot zen5 encode --json ex_no_retire.load_not_complete
        json 'map(.config) == ["0xa2d6"]'
        expect 0 "$@" pmuctl --sysroot granite encode --json MEM_LOAD_RETIRED.L3_MISS
        json 'map(.config) == ["0x20d1"]'
}

test_unpacked_they_know_new_processors_only_with_the_tables() {
        unpack_all
        use_installed "$PWD/root/usr"
        new_names_encode env -u PMUD_TABLES_DIR
        expect 2 pmuctl --sysroot zen5 encode ex_no_retire.load_not_complete
}

inside() {
        nsenter --target "$first_process" --all --root --wd env -i LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# This machine's root under an overlay in memory, with no network and an empty /run. It lasts as long as $first_process.
start_scratch_root() {
        mkdir memory
        # shellcheck disable=SC2016
        background unshare --mount --net --pid --fork --kill-child sh -ec '
                mount -t tmpfs none memory
                mkdir memory/upper memory/work memory/root
                mount -t overlay -o lowerdir=/,upperdir=memory/upper,workdir=memory/work none memory/root
                mount -t proc none memory/root/proc
                mount --rbind -o ro /sys memory/root/sys
                mount --rbind /dev memory/root/dev
                mount -t tmpfs -o mode=755 none memory/root/run
                mount --bind . memory/root/mnt
                exec unshare --root memory/root --wd /mnt sh -c "touch ready; exec sleep infinity"'
        local parent=$!
        soon eval "[[ -e ready || ! -e /proc/$parent ]]"
        [[ -e ready ]] || fail "could not mount the scratch root"
        first_process=$(pgrep -P "$parent")
}

as_user() {
        inside setpriv --reuid "$1" --regid "$1" --init-groups "${@:2}"
}

test_apt_installs_them_and_a_member_of_pmu_runs_the_example() {
        need_root
        unshare --mount --net --pid --fork true || skip "root may not make namespaces here"
        local apt=(apt-get -y --no-install-recommends -o APT::Sandbox::User=root -o Debug::NoLocking=true)
        mkdir -p archives/partial
        cp "$scratch"/debs/*.deb .
        "${apt[@]}" -o Dir::Cache::archives="$PWD/archives" install --download-only --reinstall ./*.deb

        start_scratch_root
        inside DEBIAN_FRONTEND=noninteractive "${apt[@]}" -o Dir::Cache::archives=/mnt/archives install --reinstall ./*.deb
        inside systemd-analyze verify --man=no pmud.socket pmud.service pmud-export.service
        expect 0 inside systemctl is-enabled pmud.socket
        expect 1 inside systemctl is-enabled pmud-export.service
        matches "$(inside dkms status pmud)" '^pmud/'
        new_names_encode inside

        readme_example > example.c
        build_every_way example.c inside
        inside useradd --user-group --groups pmu pmud-member
        inside useradd --user-group pmud-stranger

        # As the unit starts it: its own user, two capabilities, and the default socket and policy.
        inside install -d -o pmud /run/pmud
        background as_user pmud --{inh,ambient}-caps=+perfmon,+sys_admin pmud --no-switch 2> log
        soon test -s log
        expect 0 inside pmuctl status
        run_every_way as_user pmud-member
        is_explained paused as_user pmud-member env PMUD_TIMEOUT_MS=60000 pmuctl explain --json -- \
                python3 /usr/share/doc/python3-pmud/examples/serve.py
        inside python3 -c 'import pmud'
        expect 4 as_user pmud-stranger pmuctl check task-clock

        inside dpkg --purge {pmud,libpmud2,python3-pmud}{,-dbgsym} pmud-dkms pmud-events lib{,rust-}pmud-dev
        expect 0 inside find /etc /usr /var/lib/dkms -path /usr/local -prune -o -name '*pmud*' -print
        [[ ! $out ]] || fail "a purge leaves:" "$out"
}

prepare build_packages
run_cases "$@"
