# shellcheck shell=bash
# Boots the loaded board, and turns its console back into the output and status of the guest's command.

# The status of ./run guest when the guest itself failed, as with timeout(1) and env(1).
GUEST_FAILED=125

# read_console LOG: replays the frames of guest/relay.c, logs all else, and sets GUEST_STATUS.
read_console() {
        local line frame LC_ALL=C
        while IFS= read -r line; do
                line=${line//$'\r'/}
                frame=${line#*@lab:}
                if [[ $frame == "$line" ]]; then
                        printf '%s\n' "$line" >>"$1"
                elif [[ $frame == x* ]]; then
                        GUEST_STATUS=${frame:1}
                        return
                elif [[ $frame == 1* ]]; then
                        printf '%b' "${frame:1}"
                else
                        printf '%b' "${frame:1}" >&2
                fi
        done
}

# boot WORK KERNEL: runs WORK/initramfs, and returns the status of its command.
boot() {
        local work=$1 console status=0
        local qemu=("$QEMU" -M "$MACHINE" -smp "$((CPUS + HIDDEN_CPUS))${SOCKETS:+,sockets=$SOCKETS}" -m "$MEMORY"
                -nic none -display none -monitor none -serial stdio -no-reboot "${QEMU_OPTIONS[@]}")
        [[ ! $CPU ]] || qemu+=(-cpu "${CPU_MODELS[$CPU]-$CPU}")
        [[ ! $SHIFT ]] || qemu+=(-icount "shift=$SHIFT,sleep=off")
        if [[ $EDIT_TREE ]]; then
                quietly "${qemu[@]}" -M "dumpdtb=$work/tree.dtb" </dev/null
                "$EDIT_TREE" "$work/tree.dtb"
                qemu+=(-dtb "$work/tree.dtb")
        fi
        # The crypto self-tests and the tracing files take a good part of an emulated boot.
        local quick='cryptomgr.notests initcall_blacklist=tracer_init_tracefs'
        qemu+=(-kernel "$2/image" -initrd "$work/initramfs"
                -append "console=$CONSOLE quiet panic=-1 oops=panic $quick $KERNEL_OPTIONS")

        GUEST_STATUS=''
        : >"$work/console"
        exec {console}< <(exec timeout --foreground -k 5 "$TIMEOUT" "${qemu[@]}" </dev/null 2>>"$work/console")
        EMULATOR=$!
        read_console "$work/console" <&"$console"
        [[ ! $GUEST_STATUS ]] || return "$GUEST_STATUS"

        wait "$EMULATOR" || status=$?
        EMULATOR=''
        tail -n 60 "$work/console" >&2
        if ((status == 124)); then
                say "$BOARD did not finish in $TIMEOUT s (--timeout changes that); the end of its console is above"
        else
                say "$BOARD stopped before its command had ended; the end of its console is above"
        fi
        return "$GUEST_FAILED"
}

stop_emulator() {
        [[ ${EMULATOR-} ]] || return 0
        kill "$EMULATOR" 2>/dev/null || true
        wait "$EMULATOR" || true
}
