# shellcheck shell=bash
# Debian's own nginx, PostgreSQL, Redis and Python, for tests. They are only unpacked, since installing them would
# start services, and they listen on loopback. Each NAME has
#
#   prepare_NAME FOLDER PORT    fills a new FOLDER, and sets $server to the command that serves from it in the foreground
#   load_NAME PORT CONNECTIONS  makes so many connections, with a request or a few on each

readonly POSTGRESQL=15 PYTHON=3.11 # Debian 12's
# PostgreSQL refuses to run as root.
AS_SERVERS_USER=()
((EUID != 0)) || AS_SERVERS_USER=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)

# download_with_libraries PACKAGE...: under in_apt. The C library stays the machine's, and PostgreSQL does without LLVM.
download_with_libraries() {
        local package libraries
        libraries=$(for package; do depends_of "$package" .; done | grep -E '^(lib|zlib)' | grep -v llvm)
        # shellcheck disable=SC2046,SC2086 # one word per package
        download "$@" $(with_dependencies $libraries | grep -E '^(lib|zlib)' | grep -vxE 'libc6|libgcc-s1|libstdc\+\+6')
}

unpack_server() {
        merge_usr "$1"
        in_apt bookworm "$(dpkg --print-architecture)" download_with_libraries "${@:2}" | unpack "$1" --exclude='*/bitcode'
}

# fetch_server FOLDER PACKAGE...: copies them to FOLDER/usr, since other users may not reach the cache. It sets
# $server_root, and $with_libraries to a prefix for their programs.
fetch_server() {
        local unpacked
        unpacked=$(cached "$2" unpack_server "${@:2}")
        mkdir -m 755 "$1"
        cp -a "$unpacked/usr" "$1"
        server_root=$(realpath "$1")
        with_libraries=(env "LD_LIBRARY_PATH=$server_root/usr/lib/$(gcc -print-multiarch)")
}

# A master and two workers. Started by root, the workers change to nobody; and they always clear their environment.
prepare_nginx() {
        fetch_server "$1" nginx
        cat >"$1/nginx.conf" <<-END
		daemon off;
		worker_processes 2;
		pid nginx.pid;
		events {}
		http {
		    access_log off;
		    gzip_types text/plain;
		    $(printf '%s_temp_path temp; ' client_body fastcgi proxy scgi uwsgi)
		    server {
		        listen 127.0.0.1:$2 reuseport;
		        location / { return 200 "hello\n"; }
		        location /large.txt { root .; gzip on; }
		    }
		}
	END
        server=("${with_libraries[@]}" "$server_root/usr/sbin/nginx" -p "$server_root" -c nginx.conf -e stderr)
}

load_nginx() {
        curl --silent --show-error --fail --noproxy '*' --header 'Connection: close' "http://127.0.0.1:$1/[1-$2]"
}

# A master that forks a worker for each connection.
prepare_postgresql() {
        fetch_server "$1" postgresql{,-client}-"$POSTGRESQL"
        local programs=$server_root/usr/lib/postgresql/$POSTGRESQL/bin data=$server_root/data
        mkdir "$data"
        ((EUID != 0)) || chown nobody "$data"
        quietly "${AS_SERVERS_USER[@]}" "${with_libraries[@]}" "$programs/initdb" --no-sync --no-locale --auth=trust \
                --username=postgres "$data"
        # With mmap, a server that is killed leaves nothing in /dev/shm.
        server=("${AS_SERVERS_USER[@]}" "${with_libraries[@]}" "$programs/postgres" -D "$data" -h 127.0.0.1 -p "$2" -k '' -F
                -c jit=off -c autovacuum=off -c dynamic_shared_memory_type=mmap)
}

# A worker waits for its client only if the next message has not come yet, so the client pauses.
load_postgresql() {
        printf 'SELECT %s;\n\\sleep 3 ms\n' {1..10} |
                "${with_libraries[@]}" "$server_root/usr/lib/postgresql/$POSTGRESQL/bin/pgbench" --host=127.0.0.1 \
                        --port="$1" --username=postgres --no-vacuum --connect --client=2 --transactions=$(($2 / 2)) \
                        --file=- postgres
}

prepare_redis() {
        fetch_server "$1" redis-server redis-tools
        # shellcheck disable=SC2034 # for the caller
        server=("${with_libraries[@]}" "$server_root/usr/bin/redis-server" --bind 127.0.0.1 --port "$2" --dir "$server_root"
                --save '')
}

# Without a server, redis-benchmark would try for ever.
load_redis() {
        timeout 60 "${with_libraries[@]}" "$server_root/usr/bin/redis-benchmark" -h 127.0.0.1 -p "$1" -c 1 -k 0 -n "$2" \
                -t set -q
}

# unpack_python FOLDER: the interpreter's debug file goes beside it, under the name in its .gnu_debuglink.
unpack_python() {
        local name
        in_apt bookworm "$(dpkg --print-architecture)" download "python$PYTHON"-{minimal,dbg} "libpython$PYTHON"-{minimal,stdlib} |
                unpack "$1" --exclude="./usr/bin/python${PYTHON}d"
        name=$(readelf --string-dump=.gnu_debuglink "$1/usr/bin/python$PYTHON" | grep -om 1 '[0-9a-f]*\.debug')
        mv "$1"/usr/lib/debug/.build-id/*/"$name" "$1/usr/bin"
        rm -r "$1/usr/lib/debug"
}

prepare_asyncio() {
        mkdir "$1"
        # shellcheck disable=SC2034 # for the caller
        server=("$(cached python unpack_python)/usr/bin/python$PYTHON" -I -B "$TOP/tests/servers/blocking_server.py" "$2")
}

load_asyncio() {
        load_nginx "$@"
}

# unpack_python_servers FOLDER: the interpreter, with aiohttp and gunicorn.
unpack_python_servers() {
        in_apt bookworm "$(dpkg --print-architecture)" download "python$PYTHON-minimal" "libpython$PYTHON"-{minimal,stdlib} \
                python3-{gunicorn,pkg-resources} \
                python3-{aiohttp,aiosignal,async-timeout,attr,charset-normalizer,frozenlist,idna,multidict,yarl} | unpack "$1"
}

free_port() {
        python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

is_listening() {
        (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}
