#!/usr/bin/env python3
"""A region around Python code, through ctypes: regions.py [EVENTS]

Every inline function of pmud.h is also a symbol of the library. A call through
ctypes costs far more than the read itself, and part of that is in each span.
"""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_uint, c_uint64, c_void_p


class Error(ctypes.Structure):
    """struct pmud_error"""

    _fields_ = (
        ("code", c_int),
        ("reason", ctypes.c_char * 32),
        ("message", ctypes.c_char * 1024),
    )


def load() -> ctypes.CDLL:
    """Load libpmud and declare the calls, or ctypes would cut pointers to an int."""
    library = ctypes.CDLL("libpmud.so.2")
    handle, out, error = c_void_p, POINTER(c_void_p), POINTER(Error)
    for name, result, arguments in (
        ("pmud_lease_open", c_int, [out, c_char_p, c_void_p, error]),
        ("pmud_lease_close", None, [handle]),
        ("pmud_region_open", c_int, [out, handle, c_char_p, error]),
        ("pmud_region_begin", None, [handle]),
        ("pmud_region_end", None, [handle]),
        ("pmud_summary_new", c_int, [out]),
        ("pmud_summary_add", c_int, [handle, handle, c_uint]),
        ("pmud_summary_count", c_uint64, [handle]),
        ("pmud_summary_quantile", c_uint64, [handle, c_double]),
        ("pmud_summary_free", None, [handle]),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def main() -> None:
    """Measure a thousand sorts, and print the first event's median and p99."""
    events = sys.argv[1] if len(sys.argv) > 1 else "ticks"
    pmud = load()
    lease, region, summary, error = c_void_p(), c_void_p(), c_void_p(), Error()

    if (
        pmud.pmud_lease_open(byref(lease), events.encode(), None, byref(error)) < 0
        or pmud.pmud_region_open(byref(region), lease, b"sort", byref(error)) < 0
    ):
        sys.exit(error.message.decode(errors="replace"))

    numbers = [i * 7919 % 1000 for i in range(1000)]
    for _ in range(1000):
        pmud.pmud_region_begin(region)
        sorted(numbers)
        pmud.pmud_region_end(region)

    if (
        pmud.pmud_summary_new(byref(summary)) < 0
        or pmud.pmud_summary_add(summary, region, 0) < 0
    ):
        sys.exit("cannot summarise the region")
    count = pmud.pmud_summary_count(summary)
    p50, p99 = (pmud.pmud_summary_quantile(summary, q) for q in (0.5, 0.99))
    print(f"{count} sorts; first event per sort: p50 {p50}, p99 {p99}")
    pmud.pmud_summary_free(summary)
    pmud.pmud_lease_close(lease)


if __name__ == "__main__":
    main()
