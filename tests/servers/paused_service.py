"""A service with one decorator, for aiohttp and for gunicorn.

The first is `paused_service.py PORT`, and the second serves `paused_service:application`.
A request is /WHAT/TAG, and WHAT says which pause it has.
"""
import asyncio
import ctypes
import gc
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import pmud

# Long-lived data, which makes a full collection slow.
CACHE: list[list[int]] = [[] for _ in range(1_000_000)]
backend, silent_peer = socket.socketpair()
backend.settimeout(0.1)


def collect() -> None:
    """Sets off a full collection, and then more small ones than a thread keeps apart."""
    gc.collect()
    for _ in range(20):
        gc.collect(0)


def compute() -> None:
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        pass


class SleepsAtItsEnd:
    def __init__(self) -> None:
        self.cycle = self

    def __del__(self) -> None:
        time.sleep(0.1)


def compute_after_finaliser() -> None:
    """Its collection takes long, but hardly any of its time on the CPU."""
    SleepsAtItsEnd()
    gc.collect(1)
    compute()


def call_backend() -> None:
    try:
        backend.recv(1)
    except TimeoutError:
        pass


def wait_for_interpreter() -> None:
    """Another thread holds the interpreter's lock for 0.3 s, in one call. Its id goes to ./holder."""
    has_begun = []

    def hold() -> None:
        has_begun.append(True)
        ctypes.PyDLL(None).usleep(300_000)

    holder = threading.Timer(0.002, hold)
    holder.start()
    while not has_begun:
        time.sleep(0.001)
    holder.join()
    with open("holder", "w") as file:
        print(holder.native_id, file=file)


def wait_for_other_lock() -> None:
    lock = threading.Lock()
    lock.acquire()
    threading.Timer(0.2, lock.release).start()
    lock.acquire()


PAUSES: dict[str, Callable[[], None]] = {
    "quick": lambda: None,
    "collect": collect,
    "finalise": compute_after_finaliser,
    "block": call_backend,
    "interpreter": wait_for_interpreter,
    "lock": wait_for_other_lock,
}


def serve(path: str) -> None:
    _, what, tag = path.split("/")
    pmud.tag(int(tag))
    PAUSES.get(what, PAUSES["quick"])()


@pmud.scope("request")
def application(environment: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    serve(environment["PATH_INFO"])
    start_response("200 OK", [])
    return [b"hello\n"]


def run_aiohttp(port: int) -> None:
    from aiohttp import web  # type: ignore

    collected = asyncio.Event()

    # The pause comes before an await. /wait/TAG is suspended until another request has collected.
    @pmud.scope("request")
    async def handle(request: Any) -> Any:
        serve(request.path)
        if request.path.startswith("/wait/"):
            open("waiting", "w").close()
            await collected.wait()
            compute()
        elif request.path.startswith("/collect/"):
            collected.set()
        await asyncio.sleep(0)
        return web.Response(text="hello\n")

    service = web.Application()
    service.router.add_get("/{what}/{tag}", handle)
    web.run_app(service, host="127.0.0.1", port=port)


if __name__ == "__main__":
    run_aiohttp(int(sys.argv[1]))
