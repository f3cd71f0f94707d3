"""The throughput of ThreadingHTTPServer, which starts a thread for each request, with a scope and without.

Rounds of the two take turns, and the figures are their medians.
"""
import http.client
import http.server
import os
import statistics
import threading
import time

import pmud

ROUNDS = 101
REQUESTS = 20


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self) -> None:
        self.send_response_only(204)
        self.end_headers()

    def do_GET(self) -> None:
        if self.path == '/with':
            with pmud.scope('request'):
                self.answer()
        else:
            self.answer()


def requests_a_second(port: int, path: str) -> float:
    start = time.perf_counter()
    for _ in range(REQUESTS):
        connection = http.client.HTTPConnection('127.0.0.1', port)
        connection.request('GET', path)
        connection.getresponse()
        connection.close()
    return REQUESTS / (time.perf_counter() - start)


def load(port: int) -> None:
    rounds = [(requests_a_second(port, '/without'), requests_a_second(port, '/with')) for _ in range(ROUNDS)]
    without, scoped = (statistics.median(column) for column in zip(*rounds))
    ratio = statistics.median(second / first for first, second in rounds)
    print(f'ThreadingHTTPServer serves {without:.0f} requests a second without a scope '
          f'and {scoped:.0f} with: {ratio:.2f} times as many', flush=True)


server = http.server.ThreadingHTTPServer(('127.0.0.1', 0), Handler)
if os.fork() == 0:
    load(server.server_port)
else:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    raise SystemExit(os.wait()[1] != 0)
