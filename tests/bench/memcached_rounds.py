"""memcached_rounds.py FOLDER scoped|watched SECONDS: what one scope costs memcached, for bench-memcached.

FOLDER has the servers `plain` and `scoped`, and the pmud.conf of the private daemon that runs this.

A machine's speed drifts by more than the servers differ, so they take many short turns. A round is one turn
of each. A turn starts the server anew, so that no lucky placement in memory lasts, and loads it with
memcaslap: over 16 connections, which keep it busy, and then over one, so that it blocks before each request.

In the plain server's turn the recorder is detached, nothing samples, and pmud and pmuctl are stopped. Both
live through all rounds, so pmuctl reads the debug files only once, as it does for a user.
"""
import json
import os
import pwd
import re
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

CONNECTIONS = [int(word) for word in os.environ.get("CONNECTIONS", "16 1").split()]
TURN_MS = 100  # for each load. It is also pmuctl's interval, so each measurement pays for one report
WARM_SECONDS = 0.04
FIRST_ROUNDS = 3  # these are not counted
PATIENCE_SECONDS = 20
TRIMMED = 0.1  # the share of the rounds that a trimmed mean leaves out at each end
ROWS = ("requests a second", "the server's ns per request", "blocks in 100 requests")

FOLDER = Path(sys.argv[1])
USER = pwd.getpwuid(os.getuid()).pw_name
DAEMON = os.getppid()
SERVER_CPU, LOAD_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

Figures = tuple[float, ...]  # one for each of ROWS


class Totals(NamedTuple):
    cpu_ns: int
    blocks: int
    seconds: float
    requests: int


def wait_until(condition: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(failure)
        time.sleep(0.002)


@contextmanager
def running(*command: str, cpu: int = LOAD_CPU, output: Path = Path(os.devnull)) -> Iterator[int]:
    with output.open("a") as file:
        process = subprocess.Popen(["taskset", "-c", str(cpu), *command], stdout=file)
    try:
        yield process.pid
    finally:
        process.kill()
        process.wait()


@contextmanager
def stopped(pids: list[int]) -> Iterator[None]:
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def daemon_fds() -> str:
    """What each of the daemon's fds is, and what the kernel says about it."""
    text = ""
    for fd in os.listdir(f"/proc/{DAEMON}/fd"):
        with suppress(FileNotFoundError):
            text += os.readlink(f"/proc/{DAEMON}/fd/{fd}") + "\n"
            text += Path(f"/proc/{DAEMON}/fdinfo/{fd}").read_text()
    return text


def holds_hooks(fds: str) -> bool:
    """The recorder's hooks lie in the queue of a socket."""
    return re.search(r"scm_fds: [1-9]", fds) is not None


def is_recorder(is_on: bool) -> bool:
    fds = daemon_fds()
    # A second thread attaches and detaches.
    if len(os.listdir(f"/proc/{DAEMON}/task")) > 1:
        return False
    if is_on:
        return holds_hooks(fds)
    return not holds_hooks(fds) and "link_type" not in fds and "[perf_event]" not in fds


def switch_recorder(is_on: bool) -> None:
    (FOLDER / "pmud.conf").write_text("" if is_on else "[counters]\nrecorder = no\n")
    os.kill(DAEMON, signal.SIGHUP)
    wait_until(lambda: is_recorder(is_on), "pmud does not start or stop its recorder; run this as root")


def ask(server: socket.socket, command: bytes) -> bytes:
    server.sendall(command + b"\r\n")
    reply = b""
    while not reply.endswith(b"END\r\n"):
        reply += server.recv(1 << 16) or sys.exit("memcached has ended")
    return reply


def count_requests(server: socket.socket) -> int:
    words = ask(server, b"stats").split()
    return sum(int(words[words.index(name) + 1]) for name in (b"cmd_get", b"cmd_set"))


def read_totals(pid: int, server: socket.socket) -> Totals:
    cpu_ns = blocks = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        cpu_ns += int((thread / "schedstat").read_text().split()[0])
        blocks += int((thread / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])
    return Totals(cpu_ns, blocks, time.monotonic(), count_requests(server))


def measure(pid: int, server: socket.socket, connections: int) -> Figures:
    earlier = count_requests(server)
    with running("memcaslap", "--servers={}:{}".format(*server.getpeername()), "--threads=1",
                 f"--concurrency={connections}", "--time=60s", "--fixed_size=100"):
        wait_until(lambda: count_requests(server) > earlier + 100, "memcaslap sends no requests")
        time.sleep(WARM_SECONDS)
        before = read_totals(pid, server)
        time.sleep(TURN_MS / 1000)
        after = read_totals(pid, server)
    requests = max(after.requests - before.requests, 1)
    return (requests / (after.seconds - before.seconds), (after.cpu_ns - before.cpu_ns) / requests,
            100 * (after.blocks - before.blocks) / requests)


def take_turn(name: str, is_ready: Callable[[int], bool]) -> list[Figures]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = unused.getsockname()
    options = "--listen=127.0.0.1", f"--port={address[1]}", "--threads=1", f"--user={USER}"
    with running(str(FOLDER / name), *options, cpu=SERVER_CPU) as pid, socket.socket() as server:
        wait_until(lambda: server.connect_ex(address) == 0, "memcached does not listen")
        wait_until(lambda: count_requests(server) >= 0 and is_ready(pid),
                   "memcached is not recorded, or not watched; pmuctl check says why")
        # This takes milliseconds. pmuctl reads a process's mappings at its first stack, and only then.
        ask(server, b"get" + b" absent" * 30000)
        return [measure(pid, server, connections) for connections in CONNECTIONS]


def plain_turn(viewers: list[int]) -> list[Figures]:
    switch_recorder(False)
    with stopped([DAEMON, *viewers]):
        return take_turn("plain", lambda pid: True)


def scoped_turn(viewers: list[int]) -> list[Figures]:
    def is_ready(pid: int) -> bool:
        """It has the recorder's table, and the daemon keeps a viewer's fd of its memory."""
        return ("bpf-map" in Path(f"/proc/{pid}/maps").read_text() and
                (not viewers or f"/proc/{pid}/task/{pid}/mem" in daemon_fds()))

    switch_recorder(True)
    return take_turn("scoped", is_ready)


def trimmed_mean(values: list[float], share: float) -> str:
    """With two standard errors, which come from the values with those left out moved to the nearest kept."""
    ordered, n_cut = sorted(values), int(share * len(values))
    kept = ordered[n_cut:len(ordered) - n_cut]
    deviation = statistics.stdev([kept[0]] * n_cut + kept + [kept[-1]] * n_cut)
    return f"{statistics.mean(kept):+.1f}% +- {2 * deviation * len(values) ** 0.5 / len(kept):.1f}"


def show(title: str, rounds: list[tuple[Figures, Figures]]) -> None:
    print(f"{title:<28} {'without':>9} {'with':>9}  {'change':<16} of the middle {1 - 2 * TRIMMED:.0%}")
    for row, name in enumerate(ROWS):
        without, with_scope = (statistics.mean(pair[side][row] for pair in rounds) for side in (0, 1))
        # Unlike the ratio of the two, a difference does not rise with the noise.
        changes = [100 * (scoped[row] - plain[row]) / without for plain, scoped in rounds]
        print(f"{name:<28} {without:9.0f} {with_scope:9.0f}  {trimmed_mean(changes, 0):<16}",
              trimmed_mean(changes, TRIMMED))
    print()


def compare(how: str, seconds: float, viewers: list[int]) -> None:
    rounds: list[tuple[list[Figures], list[Figures]]] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(rounds) < FIRST_ROUNDS + 2:
        rounds.append((plain_turn(viewers), scoped_turn(viewers)))
    del rounds[:FIRST_ROUNDS]
    for load, connections in enumerate(CONNECTIONS):
        show(f"{how}, connections: {connections}", [(plain[load], scoped[load]) for plain, scoped in rounds])
    print(f"{len(rounds)} rounds. A change is the mean of the rounds' own, with two standard errors.")


def check_stacks(reports: Path) -> None:
    """A viewer that got no stacks would have cost less."""
    regions = [json.loads(line) for line in reports.read_text().split("\n")[:-1]]
    n_stacks = sum(place["count"] for region in regions for cause in region["causes"] or []
                   for place in cause["places"] if place.get("stack"))
    if n_stacks == 0:
        sys.exit("pmuctl took no stacks; pmuctl explain -i 1000 says why")
    print(f"pmuctl showed {sum(region['count'] for region in regions)} spans, and {n_stacks} stacks.")


def main() -> None:
    how, seconds, reports = sys.argv[2], float(sys.argv[3]), FOLDER / "reports"
    os.sched_setaffinity(0, {LOAD_CPU})
    # A server that got no table at its first scope would ask later, which keeps the daemon busy for a second.
    os.environ["PMUD_TIMEOUT_MS"] = "2000"
    if how == "watched":
        with running("pmuctl", "explain", "--json", "-i", str(TURN_MS), output=reports) as viewer:
            compare(how, seconds, [viewer])
        check_stacks(reports)
    else:
        compare(how, seconds, [])


main()
