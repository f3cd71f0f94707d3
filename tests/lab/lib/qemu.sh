# shellcheck shell=bash
# Boots the loaded board, and turns its console back into the output and status of the guest's command.

# The status of ./run guest when the guest itself failed, as with timeout(1) and env(1).
GUEST_FAILED=125
# The seconds that a first boot may take to reach guest/init. A second boot has all of $TIMEOUT.
BOOT_TIMEOUT=120
# Self-tests, tracing, the entropy source and BPF's type checks take a good part of an emulated boot.
SHORT_BOOT='cryptomgr.notests initcall_blacklist=init_kprobe_trace,jent_mod_init,bpf_tcp_ca_kfunc_init'
# For --quick. Page table isolation empties the emulator's TLB at each system call, and a program at a new address
# is translated anew.
QUICK_KERNEL='mitigations=off nokaslr norandmaps randomize_kstack_offset=off init_on_alloc=0 rodata=off'

# await_init LOG SECONDS: logs the console until guest/init speaks. Fails if the console ends or the time is up.
await_init() {
        local line end=$((SECONDS + $2)) LC_ALL=C
        while ((SECONDS < end)) && IFS= read -r -t $((end - SECONDS)) line; do
                [[ $line != *@lab:init* ]] || return 0
                printf '%s\n' "${line//$'\r'/}" >>"$1"
        done
        return 1
}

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
                elif [[ $frame == 2* ]]; then
                        printf '%b' "${frame:1}" >&2
                fi
        done
}

# start_emulator LOG COMMAND...: sets EMULATOR, and CONSOLE_FD to what it prints.
start_emulator() {
        : >"$1"
        exec {CONSOLE_FD}< <(exec timeout --foreground -k 5 "$TIMEOUT" "${@:2}" </dev/null 2>>"$1")
        EMULATOR=$!
}

# boot WORK KERNEL: runs WORK/initramfs, and returns the status of its command.
boot() {
        local work=$1 status=0
        local qemu=("$QEMU" -M "$MACHINE" -smp "$((CPUS + HIDDEN_CPUS))${SOCKETS:+,sockets=$SOCKETS}" -m "$MEMORY"
                -nic none -display none -monitor none -serial stdio -no-reboot "${QEMU_OPTIONS[@]}")
        [[ ! $CPU ]] || qemu+=(-cpu "${CPU_MODELS[$CPU]-$CPU}")
        [[ ! $SHIFT ]] || qemu+=(-icount "shift=$SHIFT,sleep=off")
        if [[ $EDIT_TREE && $CPU == "${EDIT_TREE_CPU:-$CPU}" ]]; then
                quietly "${qemu[@]}" -M "dumpdtb=$work/tree.dtb" </dev/null
                "$EDIT_TREE" "$work/tree.dtb"
                qemu+=(-dtb "$work/tree.dtb")
        fi
        local short=$SHORT_BOOT
        ((${TRACING-0})) || short+=,tracer_init_tracefs
        qemu+=(-kernel "$2/image" -initrd "$work/initramfs"
                -append "console=$CONSOLE quiet panic=-1 oops=panic $short ${QUICK:+$QUICK_KERNEL} $KERNEL_OPTIONS")

        GUEST_STATUS=''
        start_emulator "$work/console" "${qemu[@]}"
        # Firmware and kernels now and then hang on a busy host. From guest/init on, a failure may be ours, and stands.
        if ! await_init "$work/console" "$BOOT_TIMEOUT" <&"$CONSOLE_FD"; then
                stop_emulator
                exec {CONSOLE_FD}<&-
                tail -n 20 "$work/console" >&2
                say "$BOARD died or hung before any of our code ran, as its console above shows; booting it once more"
                start_emulator "$work/console" "${qemu[@]}"
        fi
        read_console "$work/console" <&"$CONSOLE_FD"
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
        EMULATOR=''
}
