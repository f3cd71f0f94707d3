"""Performance counters from the pmud daemon.

    with pmud.scope("request"):
        handle(request)

`pmuctl explain` then says why the slowest of those were slow. A scope needs no running daemon.
Lease and Feed give a program the counters' values.
"""

from ._counters import Counter, Counts, Domain, Feed, Flag, Lease, Reading, Sample
from ._decorator import measure
from ._errors import Error, GapError
from ._native import Scope, scope, tag
from ._tasks import follow_tasks, span

__all__ = [
    "Counter", "Counts", "Domain", "Error", "Feed", "Flag", "GapError", "Lease", "Reading", "Sample", "Scope",
    "follow_tasks", "measure", "scope", "span", "tag",
]
