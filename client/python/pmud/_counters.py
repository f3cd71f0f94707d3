"""Leases and feeds, and the readings that they give."""

from __future__ import annotations

import enum
import errno
import math
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, NoReturn, TypeVar

from . import _native
from ._errors import GapError, fail

_H = TypeVar("_H", bound="_Holder")
_LONGEST_MS = 2**31 - 1


class Flag(enum.IntFlag):
    """The flags of a lease, as in libpmud(3)."""

    NONE = 0
    REQUIRE_INLINE = 1 << 0
    NO_INLINE = 1 << 1
    PIN = 1 << 2
    GUARD = 1 << 3
    NO_GUARD = 1 << 4
    NO_RECOVER = 1 << 5


class Counter(NamedTuple):
    """What a counter is. A value times `scale` is in `unit`. A `snapshot` is a level, not a total."""

    name: str
    pmu: str
    method: str
    unit: str
    scale: float
    config: int
    type: int
    user: bool
    kernel: bool
    snapshot: bool


class Domain(NamedTuple):
    """A feed's socket or CPU, and the counters that count there. Any other is 0 and means nothing."""

    kind: str
    id: int
    counters: tuple[Counter, ...]


def _find(counters: tuple[Counter, ...], key: int | str) -> int:
    if not isinstance(key, str):
        if not -len(counters) <= key < len(counters):
            raise IndexError(f"there is no counter {key}; choose from 0 to {len(counters) - 1}")
        return key % len(counters)
    for number, counter in enumerate(counters):
        if counter.name == key:
            return number
    raise KeyError(f"there is no counter {key}; choose from {', '.join(c.name for c in counters)}")


class Counts:
    """A raw value for each counter, by its number or its name."""

    __slots__ = ("counters", "values")

    def __init__(self, counters: tuple[Counter, ...], values: tuple[int, ...]) -> None:
        self.counters = counters
        self.values = values

    def __getitem__(self, key: int | str) -> int:
        return self.values[_find(self.counters, key)]

    def __iter__(self) -> Iterator[int]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        pairs = ", ".join(f"{counter.name}={value}" for counter, value in zip(self.counters, self.values))
        return f"{type(self).__name__}({pairs})"


class Reading(Counts):
    """The counters at one moment. `later - earlier` is what they counted between, or raises GapError."""

    __slots__ = ("epoch", "_source")

    def __init__(
        self, counters: tuple[Counter, ...], values: tuple[int, ...], epoch: int, source: object
    ) -> None:
        self.counters = counters
        self.values = values
        self.epoch = epoch
        self._source = source

    def __sub__(self, earlier: Reading) -> Counts:
        if not isinstance(earlier, Reading):
            return NotImplemented
        if earlier._source is not self._source:
            raise ValueError("the readings are of different leases, feeds or domains; subtract two of one")
        if earlier.epoch != self.epoch:
            raise GapError(errno.EAGAIN, "counting had a gap, a stop or a write between the readings; "
                                         "start again from the later one")
        return Counts(self.counters, tuple(
            now if counter.snapshot else now - then
            for counter, now, then in zip(self.counters, self.values, earlier.values)
        ))


class Sample(Reading):
    """A feed's reading, which the daemon took at `time_ns` on the clock of time.monotonic_ns()."""

    __slots__ = ("time_ns",)
    time_ns: int


def _join(events: str | Iterable[str]) -> str:
    return events if isinstance(events, str) else ",".join(events)


def _path(socket: str | os.PathLike[str] | None) -> str | None:
    return None if socket is None else os.fspath(socket)


def _milliseconds(what: str, seconds: float | None) -> int:
    if seconds is None:
        return 0
    if not 0 < seconds * 1000 <= _LONGEST_MS:
        raise ValueError(f"the {what} is {seconds} s; give more than 0 and at most {_LONGEST_MS // 1000}")
    return max(1, math.ceil(round(seconds * 1000, 3)))


class _Holder:
    _handle: _native.Handle
    id: int
    counters: tuple[Counter, ...]

    def close(self) -> None:
        """Gives the counters back, as the end of a `with` block and garbage collection do. Any thread may."""
        self._handle.close()

    def __enter__(self: _H) -> _H:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; open another")

    def __repr__(self) -> str:
        return f"<pmud.{type(self).__name__} {self.id}: {','.join(c.name for c in self.counters)}>"


class Lease(_Holder):
    """Counters of the thread that makes it, such as "cycles,instructions". Others may only close it."""

    def __init__(
        self,
        events: str | Iterable[str],
        *,
        flags: Flag = Flag.NONE,
        label: str | None = None,
        socket: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._handle, self.id, self.is_inline, counters = _native.open_lease(
            _join(events), flags, label, _path(socket), _milliseconds("timeout", timeout)
        )
        self.counters = tuple(Counter(*fields) for fields in counters)
        self._source = object()

    def read(self) -> Reading:
        """The counts since the lease was opened."""
        values, epoch = self._handle.read_lease()
        return Reading(self.counters, values, epoch, self._source)

    def write(self, counter: int | str, value: int) -> None:
        """Makes a counter go on from this value."""
        self._handle.write(_find(self.counters, counter), value)

    def stop(self) -> None:
        """Holds all values until start()."""
        self._handle.stop()

    def start(self) -> None:
        """Goes on from the values that stop() held."""
        self._handle.start()

    def recover(self) -> None:
        """Tries now to win lost counters back, and raises what a read would if it cannot."""
        self._handle.recover()


class Feed(_Holder):
    """Counters of sockets or CPUs, such as "mem-read", which the daemon samples. Any thread may use it."""

    def __init__(
        self,
        events: str | Iterable[str],
        *,
        interval: float | None = None,
        cpus: str | None = None,
        label: str | None = None,
        socket: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._handle, self.id, counters, kind, domains = _native.open_feed(
            _join(events), 0, label, _path(socket), _milliseconds("timeout", timeout),
            _milliseconds("interval", interval), cpus,
        )
        self.counters = tuple(Counter(*fields) for fields in counters)
        self.domains = tuple(
            Domain(kind, number, tuple(c for bit, c in enumerate(self.counters) if mask >> bit & 1))
            for number, mask in domains
        )

    def _sample(self, values: tuple[int, ...], epoch: int, source: object, time_ns: int) -> Sample:
        sample = Sample(self.counters, values, epoch, source)
        sample.time_ns = time_ns
        return sample

    def read(self) -> Sample:
        """The latest sample: the totals of all domains since the feed was opened."""
        time_ns, domains = self._handle.read_feed()
        live = [domain for domain in domains if domain is not None]
        if not live or len(live) < len(domains):
            fail(errno.EBUSY)
        totals = tuple(map(sum, zip(*(values for values, _ in live))))
        # Epochs only rise, so their sum rises at a gap in any domain.
        return self._sample(totals, sum(epoch for _, epoch in live), self.domains, time_ns)

    def read_domains(self) -> dict[int, Sample | None]:
        """The latest sample of each socket or CPU, by its number. None where the counters are lost."""
        time_ns, found = self._handle.read_feed()
        return {
            domain.id: None if each is None else self._sample(*each, domain, time_ns)
            for domain, each in zip(self.domains, found)
        }

    def refresh(self) -> None:
        """Has the daemon take a sample now, and waits for it."""
        self._handle.refresh()
