# shellcheck shell=bash
# Completion for pmuctl. Verbs, options, events, regions and ids come from pmuctl itself.

_pmuctl_offer() {
        local word
        while IFS= read -r word; do
                [[ $word == "$current"* ]] && COMPREPLY+=("$before$word")
        done
        return 0
}

# Only the last of a list's events, or with --metrics of its metrics, is completed.
_pmuctl_events() {
        [[ $current == *,* ]] && before+=${current%,*},
        current=${current##*,}
        compopt -o nospace 2> /dev/null
        _pmuctl_offer < <("$program" events --names "$@" "${machine[@]}" 2> /dev/null)
}

_pmuctl_value() {
        case $1 in
        -e | --events) _pmuctl_events ;;
        -M | --metric) _pmuctl_events --metrics ;;
        -u | --user) _pmuctl_offer < <(compgen -u) ;;
        -p | --pid | -t | --tid) _pmuctl_offer < <(cd /proc && compgen -G '[0-9]*') ;;
        -o | --output | --socket | --dtb | --save | --load | --folded | --trace) compopt -o default 2> /dev/null ;;
        --unit) _pmuctl_offer < <(cd /sys/fs/cgroup 2> /dev/null && compgen -G '*.slice/*.service' | cut -d / -f 2) ;;
        -G | --cgroup | --cgroups) _pmuctl_offer < <(find /sys/fs/cgroup -mindepth 1 -type d -printf '/%P\n' 2> /dev/null) ;;
        --cgroup-events) _pmuctl_events ;;
        --judge) _pmuctl_offer <<< $'mean\np99\ncount' ;;
        --sysroot) compopt -o dirnames 2> /dev/null ;;
        esac
}

_pmuctl_argument() {
        case $verb/$arguments in
        /0 | help/0) _pmuctl_offer < <("$program" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p') ;;
        stat/0) _pmuctl_offer < <(compgen -c -- "$current") ;;
        stat/*) compopt -o default 2> /dev/null ;;
        access/0) _pmuctl_offer <<< $'on\noff' ;;
        bench/0 | check/0 | encode/0 | events/0 | watch/0) _pmuctl_events ;;
        diff/[01]) compopt -o default 2> /dev/null ;;
        explain/0)
                _pmuctl_offer < <("$program" regions --json "${daemon[@]}" 2> /dev/null |
                        grep -o '"region":"[[:alnum:]_./-]*"' | cut -d '"' -f 4 | sort -u)
                ;;
        revoke/0 | show/0)
                _pmuctl_offer < <("$program" list "${daemon[@]}" 2> /dev/null | awk '$1 ~ /^[0-9]+$/ { print $1 }')
                ;;
        esac
}

_pmuctl() {
        local program=$1 line=${COMP_LINE:0:COMP_POINT} verb='' arguments=0 option='' before='' current i
        local -a words machine=() daemon=()

        # Bash's own words are split at the colons and equals signs that events hold.
        read -ra words <<< "$line"
        [[ $line == *[[:space:]] ]] && words+=('')
        current=${words[-1]}
        COMPREPLY=()

        for ((i = 1; i < ${#words[@]} - 1; i++)); do
                case $option in
                --sysroot | --dtb) machine+=("$option" "${words[i]}") ;;
                --socket) daemon=("$option" "${words[i]}") ;;
                esac
                if [[ $option ]]; then
                        option=
                        continue
                fi
                case ${words[i]} in
                --)
                        compopt -o default 2> /dev/null
                        ((i == ${#words[@]} - 2)) && _pmuctl_offer < <(compgen -c -- "$current")
                        return 0
                        ;;
                -n) [[ $verb == stat ]] || option=-n ;;
                -[eMCiopu] | --events | --metric | --cpus | --interval | --count | --output | --pid | --user | --listen | \
                        --sysroot | --dtb | --socket | --save | --load | --fail-over) option=${words[i]} ;;
                -[rtIx] | --repeat | --tid | --interval-print | --interval-count | --field-separator) option=${words[i]} ;;
                -G | --unit | --cgroup | --cgroups | --cgroup-events | --folded | --trace | --judge | --floor) option=${words[i]} ;;
                -*) ;;
                *) [[ $verb ]] && arguments=$((arguments + 1)) || verb=${words[i]} ;;
                esac
        done

        if [[ -z $option && $current == --*=* ]]; then
                option=${current%%=*}
                before=$option=
                current=${current#*=}
        fi
        if [[ $option ]]; then
                _pmuctl_value "$option"
        elif [[ $current == -* ]]; then
                _pmuctl_offer < <("$program" ${verb:+"$verb"} --help 2> /dev/null |
                        sed -n '/^Options:/,/^$/s/^ *\(-., \)\?\(--[a-z-]*\).*/\2/p')
        else
                _pmuctl_argument
        fi

        # Bash replaces only what follows the last of those signs.
        COMPREPLY=("${COMPREPLY[@]#"${words[-1]%"${words[-1]##*[:=]}"}"}")
}

complete -F _pmuctl pmuctl
