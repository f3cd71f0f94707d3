# shellcheck shell=bash
# Makes a guest's initramfs: a cached archive of Debian's files, and a fresh one of the project's.
# Neither is compressed, since an emulated CPU copies far faster than it inflates.

archive() {
        (cd "$1" && find . | cpio -o -H newc -R 0:0 --quiet)
}

# Prints the names of the libraries, the loader among them, that the files in a folder ask for.
needed_libraries() {
        { find "$1" -type f -exec "$TRIPLET-readelf" -d {} + 2>/dev/null || true; } |
                sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u
}

# add_libraries IMAGE [BELOW]: copies in from the root what IMAGE needs and neither it nor BELOW has.
add_libraries() {
        local image=$1 below=${2-$1} added=1 name folder
        while ((added)); do
                added=0
                for name in $(needed_libraries "$image"); do
                        for folder in "usr/lib/$TRIPLET"{,/systemd}; do
                                [[ -e $ROOT/$folder/$name && ! -e $image/$folder/$name && ! -e $below/$folder/$name ]] ||
                                        continue
                                mkdir -p "$image/$folder"
                                cp -L "$ROOT/$folder/$name" "$image/$folder/"
                                added=1
                        done
                done
        done
}

# make_base FOLDER ROOT PATTERN...: those files of the root, in FOLDER/tree and FOLDER/cpio.
make_base() {
        local tree=$1/tree pattern file
        merge_usr "$tree"
        cd "$2" || exit
        for pattern in "${@:3}" 'usr/lib*/ld*.so.[0-9]'; do
                # shellcheck disable=SC2086 # a pattern
                for file in $pattern; do
                        cp -L --parents "$file" "$tree"
                done
        done
        add_libraries "$tree"
        archive "$tree" >"$1/cpio"
}

# Debian's standard users and groups; nobody gets a shell, so that a plain su works.
add_accounts() {
        sed 's|:\*:|::|; /^nobody:/s|[^:]*:[^:]*$|/tmp:/bin/sh|' "$ROOT/usr/share/base-passwd/passwd.master" >"$1/etc/passwd"
        cp "$ROOT/usr/share/base-passwd/group.master" "$1/etc/group"
        mkdir -p "$1/etc/pam.d"
        printf '%s\n' 'auth required pam_rootok.so' {account,session}' required pam_permit.so' >"$1/etc/pam.d/other"
}

# add_perf IMAGE: perf has a root of its own, since no other guest needs its many libraries.
add_perf() {
        local ROOT tables
        ROOT=$(cached "perf-$ARCH" make_root "$SUITE" "$ARCH" linux-perf)
        tables=$(linux_source)/tools/perf/pmu-events/arch
        mkdir -p "$1/perf/usr/bin" "$1/usr/share/pmud"
        cp "$ROOT/usr/bin/perf" "$1/perf/usr/bin"
        add_libraries "$1/perf"
        cp -r "$1/perf/usr" "$1"
        rm -r "$1/perf"
        cp -r "$tables" "$1/usr/share/pmud/events"
}

# make_clients FOLDER SUITE ARCH: programs that call perf_event_open themselves, and a container runtime.
make_clients() {
        local ROOT=$1.root programs=(linux-perf papi-tools cpucycles crun) libraries
        say "fetching ${programs[*]} for $3"
        # Of what they depend on, only shared libraries are needed.
        libraries=$(in_apt "$2" "$3" with_dependencies "${programs[@]}" | grep -E '^z?lib' | grep -vE 'stdlib$|minimal$')
        merge_usr "$ROOT"
        # shellcheck disable=SC2086 # one word per package
        in_apt "$2" "$3" download "${programs[@]}" $libraries | unpack "$ROOT"
        mkdir -p "$1/usr/bin"
        cp "$ROOT"/usr/bin/{perf,papi_command_line,cpucycles-info,crun} "$1/usr/bin"
        add_libraries "$1"
        rm -r "$ROOT"
}

# add_clients IMAGE
add_clients() {
        cp -r "$(cached "clients-$ARCH" make_clients "$SUITE" "$ARCH")/usr" "$1"
}

# make_initramfs WORK SHELL: packs WORK/image, where the project is installed, as WORK/initramfs.
make_initramfs() {
        local image=$1/image files=("${GUEST_FILES[@]}") base
        mkdir -p "$image"/{dev,etc,lab,mnt,proc,root,run,sys,tmp,var/log,var/tmp}
        chmod 1777 "$image"/{tmp,var/tmp}
        printf '%s\n' "export LAB_BOARD='$BOARD/$CPU'" "$2" >"$image/lab/shell"
        cp "$LAB/guest/init" "$image/"
        "$TRIPLET-gcc" -O2 -D_GNU_SOURCE "$LAB/guest/relay.c" -o "$image/lab/relay"
        add_accounts "$image"
        if ((SYSTEMD)); then
                files+=("${SYSTEMD_FILES[@]}")
                install -D -m 644 -t "$image/etc/systemd/system" "$LAB/guest/lab.service"
        fi
        base=$(cached "base-$ARCH" make_base "$ROOT" "${files[@]}")
        rm -rf "${image:?}/usr/include" "$image/usr/lib/$TRIPLET"/*.a
        add_libraries "$image" "$base/tree"
        { cat "$base/cpio" && archive "$image"; } >"$1/initramfs"
}
