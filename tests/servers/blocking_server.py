"""blocking_server.py PORT: an HTTP server on asyncio, whose handler for /price blocks the loop for 50 ms."""
import asyncio
import contextlib
import signal
import socket
import sys

backend, silent_peer = socket.socketpair()
backend.settimeout(0.05)


async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
        if (await reader.readuntil(b"\r\n\r\n")).startswith(b"GET /price "):
            with contextlib.suppress(TimeoutError):
                backend.recv(1)
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nhello\n")


async def main() -> None:
    ended = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ended.set)
    async with await asyncio.start_server(handle, "127.0.0.1", int(sys.argv[1])):
        await ended.wait()


asyncio.run(main())
