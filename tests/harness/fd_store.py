"""Stands in for systemd across restarts of pmud: fd_store.py PMUD... -- OPTION...

It listens at $PMUD_SOCKET and runs the daemons one after another, each when the one before it has ended.
Each gets the listening socket and the fds that were stored through $NOTIFY_SOCKET (see sd_notify(3)).
When the n-th daemon is ready, its pid is in the file ready-n. SIGTERM ends the daemon and this program.
The file "stored" has the name of each fd in the store, and "requests" a line for each request to change it.
If the file "other-version" appears, the next daemon finds the store as if protocol version 0 had filled it.
"""

import fcntl
import os
import re
import select
import signal
import socket
import sys
from pathlib import Path

FIRST_FD = 3
NOTIFY_SOCKET = os.path.abspath("notify")
Store = list[tuple[str, int]]


def start(command: list[str], store: Store) -> int:
    pid = os.fork()
    if pid:
        return pid
    # Copies above the numbers that they will get, so that placing one closes no other.
    copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_FD + len(store)) for _, fd in store]
    for number, fd in enumerate(copies, FIRST_FD):
        os.dup2(fd, number)
    os.environ.update(
        NOTIFY_SOCKET=NOTIFY_SOCKET,
        LISTEN_PID=str(os.getpid()),
        LISTEN_FDS=str(len(store)),
        LISTEN_FDNAMES=":".join(name for name, _ in store),
    )
    os.execv(command[0], command)


def serve(notify: socket.socket, store: Store, pid: int, ready: Path) -> int:
    """Keeps the store until the daemon has ended and all its messages are read. Returns its exit code."""

    def stop(*_: object) -> None:
        os.kill(pid, signal.SIGTERM)
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    signal.signal(signal.SIGTERM, stop)
    status = None
    while True:
        if not select.select([notify], [], [], 0.02)[0]:
            if status is not None:
                return os.waitstatus_to_exitcode(status)
            ended, result = os.waitpid(pid, os.WNOHANG)
            status = result if ended else None
            continue
        message, fds, _, _ = socket.recv_fds(notify, 4096, 253)
        fields = dict(line.split("=", 1) for line in message.decode().splitlines())
        if "FDSTOREREMOVE" in fields:
            for entry in [entry for entry in store if entry[0] == fields["FDNAME"]]:
                store.remove(entry)
                os.close(entry[1])
        for fd in fds:
            os.set_inheritable(fd, False)
            store.append((fields["FDNAME"], fd))
        if "FDNAME" in fields:
            with open("requests", "a") as requests:
                print(fields["FDNAME"], file=requests)
            Path("stored.new").write_text("".join(f"{name}\n" for name, _ in store))
            os.replace("stored.new", "stored")
        if "READY" in fields:
            ready.write_text(f"{pid}\n")


def main() -> int:
    split = sys.argv.index("--")
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    listener.bind(os.environ["PMUD_SOCKET"])
    listener.listen()
    notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notify.bind(NOTIFY_SOCKET)
    store = [("pmud.socket", listener.fileno())]
    code = 0
    for number, program in enumerate(sys.argv[1:split], 1):
        if os.path.exists("other-version"):
            os.remove("other-version")
            store = [(re.sub(r"^v\d+-", "v0-", name), fd) for name, fd in store]
        pid = start([program, *sys.argv[split + 1:]], store)
        code = serve(notify, store, pid, Path(f"ready-{number}"))
    return code


if __name__ == "__main__":
    sys.exit(main())
