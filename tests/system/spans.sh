# shellcheck shell=bash
# On top of lib.sh, for tests with regions. $SPANS names the client, whose steps spans.c lists.

# shellcheck source=tests/harness/lib.sh
. "$(dirname "$0")/../harness/lib.sh"
install -m 755 "${SPANS:?}" "$scratch/bin"
# shellcheck disable=SC2034
tree=$(realpath "$(dirname "$0")/../..")

# Quotes, a line break, a backslash, escape sequences, a direction override and bad UTF-8.
# shellcheck disable=SC2034
readonly NASTY=$'a"b\nc\\d\e[31m\e]0;x\a\xc2\x9b\xe2\x80\xae\xff%s}'

# is_harmless TEXT: valid UTF-8, and nothing in it steers a terminal.
is_harmless() {
        iconv -f UTF-8 -t UTF-8 <<< "$1" > /dev/null || fail "bad UTF-8 in:" "$1"
        lacks "$1" $'[\x01-\x09\x0b-\x1f\x7f]|\xc2\x9b|\xe2\x80\xae'
}

has_paused() {
        kill -0 "$client" 2> /dev/null || fail "the client has ended" "$(< "$client_said")"
        (($(grep -cE '^(waiting|scribbling)$' "$client_said" || true) >= pauses))
}

# start_client [PREFIX...] spans ARGUMENTS...: runs it up to its first wait. Its pid is in $client.
start_client() {
        client_said=$(mktemp -p "$case_folder")
        background "$@" > "$client_said"
        client=$!
        pauses=1
        soon has_paused
}

# Lets the last client go on to its next wait.
resume_client() {
        pauses=$((pauses + 1))
        kill -USR1 "$client"
        soon has_paused
}

get() {
        curl --noproxy '*' --fail --silent --show-error --max-time 60 "$@"
}

# start_exporter [PREFIX...] pmuctl export [OPTIONS...]: leaves its pid in $exporter, its address in $address.
start_exporter() {
        background "$@" --listen 127.0.0.1:0 2> exporter.log
        exporter=$!
        soon grep -q serving exporter.log
        address=$(grep -o '127.0.0.1:[0-9]*' exporter.log)
}

# A sanitizer's finding shows in its exit code.
stop_exporter() {
        kill "$exporter"
        wait "$exporter" || fail "the exporter ended with $?" "$(< exporter.log)"
}

scrape() {
        expect 0 get "http://$address/metrics"
}

scrape_has() {
        scrape
        grep -Eq -- "$1" <<< "$out"
}

terminal() {
        LC_ALL=C.UTF-8 tmux -S "$case_folder/tmux" -f /dev/null "$@"
}

# The screen may be caught half drawn, so wait for a line that lies below the last one seen.
screen_shows() {
        out=$(terminal capture-pane -p)
        grep -Eq -- "$1" <<< "$out"
}

terminal_is_closed() {
        ! terminal has-session 2> /dev/null
}
