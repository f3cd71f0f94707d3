"""The exceptions, and words for the calls of libpmud that give only a number."""

import errno
import os
from typing import NoReturn

_WORDS = {
    errno.EPERM: ("not-owner", "the lease belongs to another thread or process; open one in this thread"),
    errno.EBUSY: ("busy", "the counters are taken, or their CPUs offline; see pmuctl counters"),
    errno.ECANCELED: ("revoked", "the counters were revoked; open them again"),
    errno.EBADF: ("closed", "the program has closed the lease's file descriptors; open another lease"),
    errno.ESTALE: ("stale", "pmud has stopped sampling; see its log (journalctl -u pmud)"),
    errno.EAGAIN: ("again", "every try met a newer sample; read again"),
}


class Error(OSError):
    """A refusal or a failure. Its text is pmud's message, and `reason` a word that stays the same."""

    reason = ""

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class GapError(Error):
    """Counting had a gap between two readings, so their difference is not known."""

    reason = "gap"


def fail(number: int, reason: bytes = b"", message: bytes = b"") -> NoReturn:
    word, text = reason.decode(errors="replace"), message.decode(errors="replace")
    if not text:
        word, text = _WORDS.get(number, ("system", os.strerror(number)))
    error = Error(number, text)
    error.reason = word
    raise error
