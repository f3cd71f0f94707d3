# shellcheck shell=bash
# Fetches and unpacks Debian's packages for any suite and architecture. It uses an apt state of its
# own in the cache and runs no package's scripts, so it needs no root and leaves the machine's apt alone.

# The first mirror in the machine's apt sources that carries one of Debian's main suites.
debian_mirror() {
        local mirror=${PMUD_MIRROR-}
        # shellcheck disable=SC2016 # apt's own variables
        [[ $mirror ]] || mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
                awk '$1 ~ /^(bookworm|trixie|forky|sid|(old|un)?stable|testing)$/ && $2 ~ /debian/ && !n++ { print $2 }')
        [[ $mirror ]] || die "this machine's apt sources name no Debian mirror; set PMUD_MIRROR to the address of one"
        echo "$mirror"
}

# in_apt SUITE ARCH FUNCTION ARGUMENT...: runs FUNCTION with apt pointed at that suite and architecture.
in_apt() {
        locked "$CACHE/apt/$1-$2.lock" enter_apt "$@"
}

enter_apt() {
        local state=$CACHE/apt/$1-$2 mirror
        local options=(
                -q -o "APT::Architecture=$2" -o "APT::Architectures=$2" -o "APT::Sandbox::User=$(id -un)"
                -o "Dir::State=$state" -o "Dir::State::status=/dev/null" -o "Dir::Cache=$state"
                -o "Dir::Cache::pkgcache=pkgcache.bin" -o "Dir::Etc::SourceList=$state/sources.list"
                -o "Dir::Etc::SourceParts=$state/none" -o "Dir::Etc::PreferencesParts=$state/none"
                -o Debug::NoLocking=true -o Acquire::Languages=none -o Acquire::Retries=3
        )
        # The machine's hooks would act on the machine's own state.
        options+=(-c "$LAB/lib/apt.conf")
        # A mirror drops superseded files, so old lists name files that are gone.
        if [[ ! -f $state/updated || $(find "$state/updated" -mmin +360) ]]; then
                mirror=$(debian_mirror)
                mkdir -p "$state"/{lists/partial,archives/partial,none}
                echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" \
                        >"$state/sources.list"
                quietly apt-get "${options[@]}" update --error-on=any
                touch "$state/updated"
        fi
        "${@:3}"
}

# The functions that follow run under in_apt.

# depends_of PACKAGE PATTERN: prints the direct dependencies that match, as of a meta package.
depends_of() {
        apt-cache "${options[@]}" depends --important "$1" | sed -n 's/^ *|\?Depends: //p' | grep -E -- "$2"
}

with_dependencies() {
        apt-get "${options[@]}" install --simulate --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }'
}

# download PACKAGE...: prints the paths of the packages' files.
download() (
        cd "$state/archives" || exit
        mkdir -p none
        # From an empty folder, since apt leaves out what is there already.
        files=$(cd none && apt-get "${options[@]}" download --print-uris "$@")
        quietly apt-get "${options[@]}" download "$@"
        awk -v folder="$PWD" '{ print folder "/" $2 }' <<<"$files"
)

# unpack_source PACKAGE FOLDER: the upstream source, with Debian's folder in it and no patch applied.
unpack_source() (
        mkdir -p "$2"
        cd "$2" || exit
        # Only this needs the large index of sources, so it has lists of its own.
        sed 's/^deb /deb-src /' "$state/sources.list" >"$state/source-packages.list"
        mkdir -p "$state/source-lists/partial"
        options+=(-o "Dir::Etc::SourceList=$state/source-packages.list" -o "Dir::State::lists=$state/source-lists"
                -o Dir::Cache::pkgcache=)
        quietly apt-get "${options[@]}" update --error-on=any
        quietly apt-get "${options[@]}" source --download-only "$1"
        tar -x --no-same-owner --strip-components=1 -f "$1"_*.orig.tar.?z
        tar -x --no-same-owner -f "$1"_*.debian.tar.xz
)

# unpack FOLDER [TAR-ARGUMENT]...: unpacks the package files named on standard input.
unpack() {
        local file
        while read -r file; do
                dpkg-deb --fsys-tarfile "$file" |
                        tar -x -C "$1" --keep-directory-symlink --no-same-owner --exclude=./usr/share/{doc,locale,man} "${@:2}"
        done
}

# merge_usr FOLDER: makes bookworm's /lib and trixie's /usr/lib the same place.
merge_usr() {
        local name
        for name in bin sbin lib lib64; do
                mkdir -p "$1/usr/$name"
                ln -s "usr/$name" "$1/$name"
        done
}

# make_root FOLDER SUITE ARCH PACKAGE...: what a guest's files come from, and what cross builds link against.
make_root() {
        local root=$1 packages link
        say "fetching Debian $2 for $3"
        # The C library's headers and link scripts are the cross compiler's.
        packages=$(in_apt "$2" "$3" with_dependencies "${@:4}" | grep -vxE 'libc6-dev|libc-dev-bin|linux-libc-dev')
        merge_usr "$root"
        # shellcheck disable=SC2086 # one word per package
        in_apt "$2" "$3" download $packages | unpack "$root"
        find "$root/usr" -type l -lname '/*' | while read -r link; do
                ln -sfnr "$root$(readlink "$link")" "$link"
        done
}

# make_kernel FOLDER SUITE ARCH FLAVOUR [MODULE]...: leaves FOLDER/image, FOLDER/MODULE.ko and, if the package
# has any, FOLDER/dtbs.
make_kernel() {
        local folder=$1 package trees module
        say "fetching Debian $2's $4 kernel"
        package=$(in_apt "$2" "$3" depends_of "linux-image-$4" '^linux-image-')
        in_apt "$2" "$3" download "$package" | unpack "$folder" --exclude='*/modules/*/kernel'
        mv "$folder"/boot/vmlinu[xz]-* "$folder/image"
        if (($# > 4)); then
                in_apt "$2" "$3" download "$package" | unpack "$folder" --wildcards '*/kernel/arch/*'
                for module in "${@:5}"; do
                        # Debian 13 compresses its modules, and Debian 12 does not.
                        find "$folder" -mindepth 2 -name "$module.ko*" -exec xzcat -f {} + >"$folder/$module.ko"
                done
        fi
        echo "${package#linux-image-}" >"$folder/release"
        for trees in "$folder"/usr/lib/modules/*/dtb "$folder"/usr/lib/linux-image-*; do
                [[ ! -d $trees || -L $trees ]] || mv "$trees" "$folder/dtbs"
        done
        rm -rf "${folder:?}"/{boot,lib,usr}
}
